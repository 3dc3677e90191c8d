"""What a run has had to do with lessons: sightings, arms and its outcome. Each step is one transaction."""

from collections.abc import Set
from typing import Literal, NamedTuple

import msgspec
from msgspec import field

from taintguard.labels import UNKNOWN, Label, is_folded, kind_of
from taintguard.ledger.lessons import Dossier, LessonEvent, announce, find, save
from taintguard.ledger.records import now
from taintguard.ledger.runs import KEPT
from taintguard.ledger.transactions import Transaction
from taintguard.policy import Policy
from taintguard.state import RunState
from taintguard.team.fleet import audition
from taintguard.team.fleet.wording import digest, form_of, is_near, keys_of

MAX_LESSONS = 100  # for one run
_MAX_ALIKE = 8  # lessons under one key of their wording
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
        is_any = audition.ANY_ORIGIN in self.origins or any(map(is_folded, origins))
        if is_any or len(self.origins) > audition.MAX_ORIGINS:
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


def kin_of(family: str, text: str) -> str:
    return digest(family, form_of(text))


def leader(cells: Transaction, kin: str) -> Dossier | None:
    """Of near-identical lessons, the one wording that can become a candidate: the first."""
    id = cells.get(f"kin {kin}", str)
    return find(cells, [id]).get(id) if id else None


def _alike(cells: Transaction, family: str, text: str) -> dict[str, list[str]]:
    names = [f"like {digest(family, key)}" for key in keys_of(text)]
    cells.load(names)
    return {name: cells.get(name, list[str]) or [] for name in names}


def _leader_for(cells: Transaction, family: str, text: str) -> Dossier | None:
    """A rejected lesson takes in no other words, since they may be its correction."""
    first = leader(cells, kin_of(family, text))
    if first and (first.state != "rejected" or form_of(first.text) == form_of(text)):
        return first
    ids = dict.fromkeys(id for each in _alike(cells, family, text).values() for id in each)
    others = find(cells, ids).values()
    return next((each for each in others if each.state != "rejected" and is_near(each.text, text)), None)


def file(cells: Transaction, written: Dossier, hold: bool) -> tuple[Dossier, list[LessonEvent]]:
    """The dossier of this exact text, queued for a person if it must be held."""
    own = find(cells, [written.id]).get(written.id) or msgspec.structs.replace(written, runs=[])
    if own.held or not hold:
        return own, []
    own.held = True
    save(cells, own)
    return own, [announce(cells, own, "held")]


def sight(
    cells: Transaction, who: Participant, own: Dossier, family: str, agent: str
) -> tuple[Dossier, list[LessonEvent]]:
    """A run wrote this lesson. Returns its leader."""
    first, events = _leader_for(cells, family, own.text) or own, []
    trial = who.trial(cells)
    trial.join(first, Part(agent, "knew"))
    who.keep(cells, trial)
    if first.state == "seen" and who.id not in first.runs:
        first.runs.append(who.id)
        if len(first.runs) >= first.terms.recurrence:
            first.state = "quarantined"
            events.append(announce(cells, first, "candidate"))
        save(cells, first)
    for text in (own.text, first.text):
        cells.put(f"kin {kin_of(family, text)}", first.id, now() + KEPT if first.state == "seen" else None)
    for name, ids in _alike(cells, family, first.text).items():
        cells.put(name, [*(id for id in ids if id != first.id), first.id][-_MAX_ALIKE:], now() + KEPT)
    return first, events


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
