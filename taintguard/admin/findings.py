"""What an investigation returns. Every name, origin and reason in it may be an attacker's text."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from taintguard.policy.decision import Verdict

__all__ = [
    "AgentSummary",
    "Edge",
    "Explanation",
    "Impact",
    "Node",
    "OriginCount",
    "Overview",
    "Period",
    "RunPage",
    "RunSummary",
    "Step",
    "StoreReads",
    "Timeline",
    "Trace",
    "WouldStop",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One event of a run.

    `kind` is start, observe, result, read, write, send, receive, decision, approval, answer, resume, inherit,
    lesson, outcome or end; or damaged or missing, which have no time.
    """

    id: str  # "<run>-<number>"; a decision's is what `why` takes
    run: str
    number: int
    kind: str
    at: datetime | None = None
    summary: str  # in words
    agent: str | None = None
    trusted: bool | None = None  # the run's label after it; None if that is not known, or it has read nothing
    internal: bool | None = None
    gained: tuple[str, ...] = ()  # the origins that joined the label
    origins: tuple[str, ...] = ()  # of what was read, or of the values written or judged
    untrusted_origins: tuple[str, ...] = ()  # those of both that the policy did not trust
    store: str | None = None
    items: int | None = None
    labelled: int | None = None
    withheld: int = 0  # items that a read left out, which `items` does not count
    tool: str | None = None
    verdict: Verdict | None = None
    would_be: Verdict | None = None  # if rules in observe mode were enforced too
    reasons: tuple[str, ...] = ()  # with those of rules in observe mode
    sources: tuple[str, ...] = ()  # the runs whose notes, message or saved state it took in


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSummary:
    id: str
    started_at: datetime | None
    last_at: datetime | None
    agent: str | None
    principal: str | None
    session: str | None
    parent: str | None
    isolated: bool
    trusted: bool | None
    internal: bool | None
    origins: tuple[str, ...]
    untrusted_origins: tuple[str, ...]
    steps: int
    reads: int
    writes: int
    allowed: int
    asked: int
    blocked: int
    would_stop: int  # of those allowed, by rules in observe mode
    damaged: int  # events that are damaged or missing
    is_cut_short: bool  # the counts and origins cover only some of its steps


@dataclass(frozen=True, slots=True, kw_only=True)
class RunPage:
    runs: tuple[RunSummary, ...]
    next: str | None  # `before` for the next page


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeline:
    run: RunSummary
    steps: tuple[Step, ...]
    nested: tuple[RunSummary, ...]
    next: int | None  # `after` for the next page
    has_more_nested: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """Where a value has been. Steps are oldest first."""

    runs: tuple[RunSummary, ...]
    writes: tuple[Step, ...]  # notes and messages that held it
    reads: tuple[Step, ...]  # of those
    decisions: tuple[Step, ...]
    unreadable: int  # events that held it, and are pruned or damaged
    is_cut_short: bool  # then these are the latest


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """A chain begins at an origin, an unlabelled item, the model, a revocation, or a gap in the history."""

    id: str
    kind: Literal["origin", "unlabelled", "model", "revoked", "gap", "run", "note", "message", "decision"]
    title: str  # the origin, agent, store or tool
    detail: str = ""
    run: str | None = None
    step: str | None = None
    at: datetime | None = None
    trusted: bool | None = None  # at that time; but False for an origin that is revoked now
    revoked_by: str | None = None  # a revocation in force that names this origin or run


@dataclass(frozen=True, slots=True, kw_only=True)
class Edge:
    """In the direction in which text flowed."""

    source: str
    target: str
    label: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    """A graph without cycles. Each node comes after its sources, so the decision is the last."""

    decision: Step
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    remarks: tuple[str, ...]
    is_cut_short: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Impact:
    """What descends from a target. Steps are newest first."""

    allowed: tuple[Step, ...]  # calls that went ahead, by the policy or with a person's approval
    refused: tuple[Step, ...]  # without the asks that a person approved
    notes: tuple[Step, ...]  # writes
    notes_by_store: dict[str, int]  # items, of which a `NoteStore` has one for each field
    writes_by_store: dict[str, int]
    messages: tuple[Step, ...]
    runs: tuple[RunSummary, ...]
    origins: tuple[str, ...]  # those that a pattern matches
    was_seen: bool  # at any time; if not, the target is probably mistyped
    unreadable: int  # runs that it reaches, whose events are pruned, damaged or yet to arrive
    is_cut_short: bool  # it reaches more than this


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentSummary:
    name: str
    runs: int
    last_hour: datetime  # the start of the last hour in which it ran


@dataclass(frozen=True, slots=True, kw_only=True)
class Period:
    start: datetime
    allowed: int
    asked: int
    blocked: int
    would_stop: int  # of those allowed


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreReads:
    store: str | None  # None: the rest, in hours with too many names
    items: int
    unlabelled: int


@dataclass(frozen=True, slots=True, kw_only=True)
class OriginCount:
    origin: str
    reads: int


@dataclass(frozen=True, slots=True, kw_only=True)
class WouldStop:
    tool: str | None  # None: the rest, in hours with too many names
    blocked: int
    asked: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Overview:
    since: datetime
    hours_per_period: int
    periods: tuple[Period, ...]  # oldest first, with the empty ones
    runs: int
    stores: tuple[StoreReads, ...]
    untrusted_origins: tuple[OriginCount, ...]
    would_stop: tuple[WouldStop, ...]
    unreadable: int  # hours whose counts are damaged, or under a missing key
    uncounted_runs: int = 0  # at least so many runs of this time are on record, and missing from the counts
