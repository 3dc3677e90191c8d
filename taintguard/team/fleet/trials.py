"""What a run has had to do with lessons: sightings, arms and its outcome. Each step is one transaction."""

from collections.abc import Set
from typing import Literal, NamedTuple

import msgspec
from msgspec import field

from taintguard.labels import UNKNOWN, Label, kind_of
from taintguard.ledger.lessons import Dossier, LessonEvent, announce, find, save
from taintguard.ledger.records import now
from taintguard.ledger.runs import KEPT
from taintguard.ledger.transactions import Transaction
from taintguard.policy import Policy
from taintguard.state import RunState
from taintguard.team.fleet import audition
from taintguard.team.fleet.wording import digest

MAX_LESSONS = 100  # for one run
Side = Literal["knew", "shown", "withheld"]


class Part(msgspec.Struct, frozen=True):
    agent: str
    side: Side


class Trial(msgspec.Struct):
    parts: dict[str, Part] = field(default_factory=dict)  # by lesson
    origins: set[str] = field(default_factory=set)
    reported: bool = False

    def influence(self, origins: Set[str]) -> None:
        self.origins |= origins
        if len(self.origins) > audition.MAX_ORIGINS or audition.ANY_ORIGIN in self.origins:
            self.origins = {audition.ANY_ORIGIN}

    def join(self, lesson: Dossier, part: Part) -> Side | None:
        """The first part stands, so a run never changes arms. None if it can take none."""
        is_open = lesson.state not in ("promoted", "rejected")
        if is_open and not self.reported and len(self.parts) < MAX_LESSONS:
            self.parts.setdefault(lesson.id, part)
        return self.parts[lesson.id].side if is_open and lesson.id in self.parts else None


class Participant(NamedTuple):
    """A conversation: an outermost run, with those nested in it and those that resume it."""

    fleet: str
    id: str
    aliases: frozenset[str] = frozenset()
    origins: frozenset[str] = frozenset()  # the untrusted ones

    @classmethod
    def of(cls, fleet: str, run: RunState) -> "Participant":
        runs = (run, run.outermost)
        id = run.family.run_id or run.outermost.id
        return cls(fleet, id, frozenset(each.id for each in runs) - {id}, _influences(run))

    @classmethod
    def named(cls, cells: Transaction, fleet: str, run_id: str) -> "Participant":
        return cls(fleet, cells.get(f"alias {digest(fleet, run_id)}", str) or run_id)

    def trial(self, cells: Transaction) -> Trial:
        trial = cells.get(self._name, Trial) or Trial()
        trial.influence(self.origins)
        return trial

    def keep(self, cells: Transaction, trial: Trial) -> None:
        if not trial.parts and not trial.reported:
            return
        aliases = [f"alias {digest(self.fleet, alias)}" for alias in self.aliases]
        if trial != cells.get(self._name, Trial) or not all(cells.get(alias, str) for alias in aliases):
            cells.put(self._name, trial, now() + KEPT)
            for alias in aliases:
                cells.put(alias, self.id, now() + KEPT)

    @property
    def _name(self) -> str:
        return f"run {digest(self.fleet, self.id)}"


def judge_for(principal: str | None) -> str | None:
    """Whose view of a label decides its reach: another principal's. No real one has an empty name."""
    return None if principal is None else ""


def untrusted_in(label: Label, policy: Policy) -> set[str]:
    """What influenced it. `memory:<name>` only passes influence on."""
    if label.trusted:
        return set()
    return {o for o in label.origins if kind_of(o) != "memory" and not policy.label_of(o).trusted} or {
        UNKNOWN
    }


def _influences(run: RunState) -> frozenset[str]:
    policy = run.services.policy
    runs = [run, run.outermost] if run.outermost.label.origins else [run]
    labels = (policy.retold(each.label, each.principal, judge_for(each.principal)) for each in runs)
    return frozenset(origin for label in labels for origin in untrusted_in(label, policy))


def leader(cells: Transaction, kin: str) -> Dossier | None:
    """Of near-identical lessons, the one wording that can become a candidate: the first."""
    id = cells.get(f"kin {kin}", str)
    return find(cells, [id]).get(id) if id else None


def sight(
    cells: Transaction, who: Participant, written: Dossier, kin: str, hold: bool
) -> tuple[Dossier, Dossier, list[LessonEvent]]:
    """A run wrote this. Returns its own dossier and its leader's."""
    events = []
    own = find(cells, [written.id]).get(written.id) or msgspec.structs.replace(written, runs=[])
    if hold and not own.held:
        own.held = True
        save(cells, own)
        events.append(announce(cells, own, "held"))
    first = leader(cells, kin) or own
    trial = who.trial(cells)
    trial.join(first, Part(written.agent, "knew"))
    who.keep(cells, trial)
    if first.state == "seen" and who.id not in first.runs:
        first.runs.append(who.id)
        if len(first.runs) >= first.terms.recurrence:
            first.state = "quarantined"
            events.append(announce(cells, first, "candidate"))
        save(cells, first)
        cells.put(f"kin {kin}", first.id, now() + KEPT if first.state == "seen" else None)
    return own, first, events


def conclude(
    cells: Transaction, who: Participant, success: bool, cleared: Set[str]
) -> list[LessonEvent] | None:
    """Count a run's outcome; None if it has one. Only the auditions of `cleared` lessons go on."""
    trial, events = who.trial(cells), []
    if trial.reported:
        return None
    trial.reported = True
    who.keep(cells, trial)
    for lesson in find(cells, trial.parts).values():
        part = trial.parts[lesson.id]
        # Whoever is shown a lesson takes on its origins, so an approved one would never find a second actor.
        origins = trial.origins - set(lesson.origins if lesson.approved else ())
        if lesson.state in ("seen", "quarantined"):
            audition.witness(lesson, part.agent, origins)
        elif lesson.state == "auditioning" and part.side != "knew" and lesson.id in cleared:
            arm = lesson.shown if part.side == "shown" else lesson.withheld
            audition.count(arm, lesson.terms, part.agent, origins, success)
            if (passed := audition.verdict(lesson.shown, lesson.withheld, lesson.terms)) is not None:
                lesson.state = "promoted" if passed else "rejected"
                events.append(announce(cells, lesson, "promoted" if passed else "rejected"))
        else:
            continue
        save(cells, lesson)
    return events
