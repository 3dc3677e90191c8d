"""What a run knows: its label, where it saw each value, and what it has handed to tools."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from taintguard.descent import Descent
from taintguard.errors import ContentError, report
from taintguard.family import Family, Recalled
from taintguard.folding import Origins, fold_provenance, fold_via
from taintguard.journal import Echoing, Entry, Learned, Leaves, Restored, Said
from taintguard.knowledge import Knowledge, retell_via
from taintguard.labels import (
    ISOLATED,
    NOTHING_READ,
    REVOKED,
    UNKNOWN,
    UNKNOWN_LABEL,
    USER,
    Label,
    Provenance,
    is_folded,
    kind_of,
    unite,
)
from taintguard.ledger import Ledger
from taintguard.ledger.events import MAX_VALUE_LENGTH, Event
from taintguard.ledger.records import Claim, new_id
from taintguard.ledger.trails import Draft, Ground
from taintguard.lineage import Author
from taintguard.policy import Policy
from taintguard.policy.model import Caller
from taintguard.policy.patterns import ToolList
from taintguard.policyfile import PolicyFile
from taintguard.redaction import Redactor
from taintguard.revoking import marked, voided
from taintguard.telemetry import Telemetry
from taintguard.values.content import leaves_seen
from taintguard.values.places import Place, locate
from taintguard.values.snapshots import Uncopied


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    """The parts of one guard."""

    policy_file: PolicyFile
    checks: Mapping[str, Callable[[Any], object]]
    approver: Callable[[Any], object] | None
    approval_timeout: float
    ledger: Ledger
    redactor: Redactor
    redacts_writes: bool
    telemetry: Telemetry
    require_run: bool

    @property
    def policy(self) -> Policy:
        """As it was at the last `policy_file.refresh()`, with which each call into the guard begins."""
        return self.policy_file.policy


class WrappedStore(Uncopied):
    """Marks the proxy of a store."""

    __slots__ = ()


class RunState:
    def __init__(
        self,
        services: Services,
        *,
        agent: str | None = None,
        principal: str | None = None,
        session: str | None = None,
        parent: "RunState | None" = None,
        limits: Sequence[Sequence[str]] = (),
        is_isolated: bool = False,
        is_stand_in: bool = False,
    ) -> None:
        self.id = new_id()
        self.services = services
        self.agent = agent
        self.principal: str | None = principal or (parent.principal if parent else None)
        self.session: str | None = session or (parent.session if parent else None)
        self.family: Family = parent.family if parent else Family(None if is_stand_in else self.id, principal)
        self.callers: tuple[Caller, ...] = parent.callers if parent else ()
        self.callers += (Caller(agent, tuple(map(ToolList, limits))),)
        # It adds to the last. An isolated run sees its parent's values, and keeps its own apart.
        self.knowledge: tuple[Knowledge, ...] = parent.knowledge if parent else (self.family.knowledge,)
        if is_isolated:
            self.knowledge += (Knowledge(self.family.principal),)
        self.is_isolated = is_isolated
        self._parent = parent
        self._within: tuple[str, ...] = (*parent._within, parent.id) if parent else ()
        self._event_numbers = itertools.count()
        self.has_read = False
        self._trusted, self._internal = NOTHING_READ.trusted, NOTHING_READ.internal
        self.origins = Origins()
        self._gained: set[str] = set()  # since its last event
        # Built on demand: the origins may be very many.
        self._label: Label | None = NOTHING_READ
        self._brief_label: Label | None = NOTHING_READ
        self.descent: Descent = Descent(
            self.id,
            self.principal,
            self.origins.all,
            self.knowledge[-1],
            self.family,
            services.ledger,
            parent.descent if parent else None,
        )
        self.catch_up_with_parent()
        who = {"agent": agent, "principal": self.principal, "session": self.session}
        self.log("start", {**who, "parent": parent.id if parent else None, "isolated": is_isolated})

    @property
    def influenced(self) -> bool:
        return not self._trusted or bool(self.descent.marks())

    @property
    def acting_agent(self) -> str | None:
        """A nested run with no name of its own acts for the agent around it."""
        return next((agent for agent, _ in reversed(self.callers) if agent), None)

    @property
    def outermost(self) -> "RunState":
        return self._parent.outermost if self._parent else self

    def tool_lists(self) -> list[list[str]]:
        """As code has narrowed them: a tool must be in each."""
        return [[*tools.patterns] for caller in self.callers for tools in caller.limits]

    @property
    def label(self) -> Label:
        with self.family.lock:
            return marked(self._label_as_read, self.descent.marks())

    @property
    def _label_as_read(self) -> Label:
        with self.family.lock:
            if self._label is None:
                self._label = Label(self._trusted, self._internal, frozenset(self.origins.all))
            return self._label

    @property
    def brief_label(self) -> Label:
        """Its label with only the first origins of each kind."""
        with self.family.lock:
            if self._brief_label is None:
                self._brief_label = Label(self._trusted, self._internal, frozenset(self.origins.named))
            return marked(self._brief_label, self.descent.marks())

    def shown_label(self) -> tuple[Label, int]:
        """For a span: its brief label, and how many origins that leaves out."""
        with self.family.lock:
            return self.brief_label, len(self.origins.rest)

    def trace(self, value: str, *, kind: str | None = None) -> Provenance:
        with self.family.lock:
            is_marked = self.descent.marks()
            found = []
            for each in self.knowledge:
                found.append(each.values.trace_as(kind, value) if kind else each.values.trace(value))
        provenance = unite(found) if len(found) > 1 else found[0]
        if is_marked and self.descent.revocations.in_force.value_in([value]):
            provenance = voided(provenance, provenance.proven, REVOKED)
        return provenance.retold(self.family.principal, self.principal)

    def requests(self) -> list[str]:
        """What this run's principal has said."""
        with self.family.lock:
            self.descent.marks()
            return [text for k in self.knowledge for speaker, text in k.requests if speaker == self.principal]

    def log(
        self,
        kind: str,
        details: dict[str, Any],
        values: Collection[str] = (),
        written_at: int | None = None,
        *,
        origins: Collection[str] = (),
        authors: Sequence[Author] = (),
        grounds: Sequence[Ground] = (),
    ) -> Event:
        """`values` were in a call or, with `written_at`, in what the run wrote then.

        The event holds the label, so log a step once the run has taken it in. `Trail` explains the rest.
        """
        events, label_of = self.services.ledger.events, self.services.policy.label_of
        values = values and [value for value in values if len(value) <= MAX_VALUE_LENGTH]
        with self.family.lock:
            marks, gained, self._gained = self.descent.marks(), self._gained, set()
            trusted, internal = self._trusted and not marks, self._internal or UNKNOWN in marks
            number, at = events.numbered(next(self._event_numbers)), self.family.now()
        draft = Draft(trusted, internal, gained, marks, label_of, origins, authors, grounds, written_at)
        events.add(event := Event(self.id, number, at, kind, details, values, None, draft))
        return event

    def taint(self, other: "RunState") -> None:
        """Text may have passed to `other`, which does not share all of this run's knowledge."""
        if label := self.label_for(other):
            other.descent.inherit(self.descent)
            other.absorb(label)
            other.log("inherit", {}, origins=label.origins, authors=[self.descent.author()])

    def note(self, entry: Entry) -> None:
        self.family.note(entry, self.knowledge[-1])

    def catch_up_with_parent(self) -> None:
        with self.family.lock:
            if self._parent:
                self._parent.catch_up_with_parent()
                if (parent := self._parent).has_read:  # its marks are shared, and may go
                    self._join(
                        self.services.policy.retold(parent._label_as_read, parent.principal, self.principal)
                    )

    def label_for(self, other: "RunState") -> Label | None:
        """This run's label as `other` must see it. None if it has read nothing."""
        return (
            self.services.policy.retold(self.label, self.principal, other.principal)
            if self.has_read
            else None
        )

    def absorb(self, label: Label) -> None:
        """Mix `label` into this run and those around it, up to an isolated one."""
        with self.family.lock:
            run = self
            run._join(label)
            while run._parent and not run.is_isolated:
                label = self.services.policy.retold(label, run.principal, run._parent.principal)
                run = run._parent
                run._join(label)

    def break_isolation(self, escaped: object) -> None:
        """Text has reached the parent. No tool that passes it on may give it an origin."""
        try:
            leaves = leaves_seen(escaped)
        except ContentError:
            leaves = None
        self.family.passes(leaves)
        if self._parent:
            self.taint(self._parent)

    def hand_back(self, answer: str) -> None:
        """The parent learns this value, and nothing more. No tool that repeats it may give it an origin."""
        with self.family.lock:
            self.family.passes([answer])
            answered = Learned(Leaves([answer]), frozenset(), frozenset({ISOLATED}), whole=True)
            self.family.note(answered, self.knowledge[-2])

    def _join(self, label: Label) -> None:
        trusted = label.trusted and (self._trusted or not self.has_read)
        internal = label.internal or (self._internal and self.has_read)
        new = label.origins - self.origins.all
        if (trusted, internal) != (self._trusted, self._internal) or new:
            self._trusted, self._internal, self._label, self._brief_label = trusted, internal, None, None
            self.descent.gains(new)
            self._gained |= new
            self.origins.add(sorted(new))
        self.has_read = True

    def read(self, content: object, origin: str, policy: Policy) -> list[str] | None:
        """Take on the label of `content`, and return its leaves: None if it is past a limit."""
        self.descent.meet(origin)
        self.absorb(policy.label_of(origin))
        try:
            return leaves_seen(content)
        except ContentError as error:
            self.absorb(UNKNOWN_LABEL)
            report(f"Content from '{kind_of(origin)}' counts as unknown: {error}.")
            return None

    def learn(
        self,
        leaves: Sequence[str],
        provenance: Provenance,
        echo: Echoing | None = None,
        *,
        whole: bool = False,
        via: str | None = None,
    ) -> None:
        """The values in `leaves`, or only each as a `whole`, have this provenance."""
        if leaves:
            retold = provenance.retold(self.principal, self.family.principal)
            self.note(Learned(Leaves(leaves), *retold, whole, echo, self.descent.author(), self._within, via))

    def observe(self, content: object, origin: str, policy: Policy) -> list[str] | None:
        if leaves := self.read(content, origin, policy):
            self.learn(leaves, policy.provenance_of(origin))
            if kind_of(origin) == USER:
                self.note(Said(self.principal, Leaves(leaves), self.descent.author(), self._within))
        return leaves

    def observe_step(self, content: object, origin: str) -> None:
        """As `observe`, with an event of its own."""
        try:
            self.observe(content, origin, self.services.policy_file.refresh())
        finally:
            self.log("observe", {"origin": origin}, origins=(origin,))

    def recall_unknown(self, content: object, calls: Set[object]) -> None:
        """Memory returned this with no proof of origin."""
        leaves = self.observe(content, UNKNOWN, self.services.policy)
        self.family.recalled.append(Recalled(leaves, calls))

    def recall_token(self, token: object, calls: Set[object]) -> None:
        """Memory gave a name or an id: too little to taint the run, but no tool may give it an origin."""
        if isinstance(token, str | bytes | list | tuple | dict):
            self.family.recalled.append(Recalled(leaves_seen(token), calls))

    def recall(self, item: Restored, label: Label, calls: Set[object]) -> None:
        """Memory returned an item whose values its claims name. The caller tells `descent` who wrote it."""
        with self.family.lock:
            self.absorb(label)
            self.family.recalled.append(Recalled(item.leaves.texts, calls))
            self.note(item)

    def claim(self, leaves: Sequence[str], values: set[str]) -> Claim:
        """What this run can say of an item that it writes. The item's values are added to `values`."""
        with self.family.lock:
            label, theirs, mine = self.brief_label, self.family.principal, self.principal
            places: list[Place] = []
            for each in self.knowledge:
                places += locate(leaves, each.values, values)
            told: dict[Provenance, Provenance] = {}
            proven: set[str] = set()
            needed: set[str] = set()
            for place in places:
                if (whole := place.provenance) not in told:
                    kept = fold_provenance(whole)
                    told[whole] = kept.retold(theirs, mine)
                    proven |= kept.proven
                    needed |= told[whole].proven
                place.provenance = told[whole]
            via = self._tools_of(proven)
            # A revocation takes a value's proof by the origins in the label, so those are never folded.
            if (needed := needed.union([tool for _, tool in via]) - label.origins) or self.origins.marks:
                origins = label.origins.union(
                    self.origins.marks, needed & self.origins.all, filter(is_folded, needed)
                )
                label = Label(label.trusted, label.internal, origins)
        return Claim.of(mine, label, places, via)

    def _tools_of(self, origins: Set[str]) -> list[tuple[str, str]]:
        """Pairs of a field's origin and its tool's, as this run's principal sees them."""
        pairs = {
            (origin, tool)
            for each in self.knowledge
            if each.via
            for origin in each.via.keys() & origins
            for tool in each.via[origin]
        }
        return fold_via(retell_via(pairs, self.family.principal, self.principal)) if pairs else []
