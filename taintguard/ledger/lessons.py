"""Format 1 of a fleet's lessons and their events, and what a person can do with only the ledger."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, TypeVar

import msgspec
from msgspec import field

from taintguard.errors import GuardError, LedgerError
from taintguard.ledger.cells import Cells
from taintguard.ledger.records import now
from taintguard.ledger.runs import KEPT
from taintguard.ledger.transactions import Transaction, transact

_Result = TypeVar("_Result")
State = Literal["seen", "quarantined", "auditioning", "promoted", "rejected"]
EventKind = Literal["held", "candidate", "approved", "promoted", "rejected"]
_EVENT_COUNT = "events"


class Terms(msgspec.Struct, frozen=True):
    """What a lesson must achieve. Fixed when it is first seen, so that every process applies the same."""

    recurrence: int = 3
    actors: int = 2
    sample: int = 200
    margin: float = 0.1
    confidence: float = 0.975


class Arm(msgspec.Struct):
    runs: int = 0
    successes: int = 0
    supplied: dict[str, int] = field(default_factory=dict)  # how many of the runs, by agent or origin
    won: dict[str, int] = field(default_factory=dict)  # and how many of the successes


class LessonEvent(msgspec.Struct, frozen=True):
    """A step of one lesson. `number` only grows: keep the last that you handled as your cursor."""

    number: int
    at: int  # microseconds since 1970
    kind: EventKind
    fleet: str
    lesson: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Lesson:
    """A candidate, or a lesson held for approval. `text` and `origins` may be an attacker's."""

    id: str
    fleet: str
    type: str  # lesson or rule
    text: str
    lane: str
    roles: tuple[str, ...]
    agent: str
    principal: str | None
    origins: tuple[str, ...]
    trusted: bool
    approved: bool
    state: State
    runs: int
    actors: int
    shown: tuple[int, int]  # successes, and runs
    withheld: tuple[int, int]


class Dossier(msgspec.Struct, kw_only=True):
    """All that is known of one exact text, as one run wrote it."""

    id: str
    fleet: str
    type: str = "lesson"
    text: str
    lane: str
    roles: list[str]
    shelf: str  # the scope of its note
    note: str
    records: list[str]
    run: str
    agent: str
    principal: str | None
    origins: list[str]
    trusted: bool  # when it was written; reach also takes a fresh look
    terms: Terms
    state: State = "seen"
    held: bool = False
    approved: bool = False
    runs: list[str] = field(default_factory=list)
    actors: int = 0
    free_agents: set[str] = field(default_factory=set)  # with an outcome that nothing untrusted influenced
    circles: list[set[str]] = field(default_factory=list)  # agents and origins that count as one
    shown: Arm = field(default_factory=Arm)
    withheld: Arm = field(default_factory=Arm)

    @property
    def is_listed(self) -> bool:
        return self.held or self.state != "seen"

    def summary(self) -> Lesson:
        return Lesson(
            id=self.id,
            fleet=self.fleet,
            type=self.type,
            text=self.text,
            lane=self.lane,
            roles=tuple(self.roles),
            agent=self.agent,
            principal=self.principal,
            origins=tuple(self.origins),
            trusted=self.trusted,
            approved=self.approved,
            state=self.state,
            runs=len(self.runs),
            actors=self.actors,
            shown=(self.shown.successes, self.shown.runs),
            withheld=(self.withheld.successes, self.withheld.runs),
        )


def find(cells: Transaction, ids: Collection[str]) -> dict[str, Dossier]:
    cells.load([f"lesson {id}" for id in ids])
    return {id: lesson for id in ids if (lesson := cells.get(f"lesson {id}", Dossier))}


def save(cells: Transaction, lesson: Dossier) -> None:
    """Quarantine ends here, since an outcome, a sighting or an approval may be the last thing needed."""
    is_cleared = lesson.trusted or lesson.approved
    if lesson.state == "quarantined" and is_cleared and lesson.actors >= lesson.terms.actors:
        lesson.state = "auditioning"
    cells.put(f"lesson {lesson.id}", lesson, None if lesson.is_listed else now() + KEPT)


def announce(cells: Transaction, lesson: Dossier, kind: EventKind) -> LessonEvent:
    event = LessonEvent((cells.get(_EVENT_COUNT, int) or 0) + 1, now(), kind, lesson.fleet, lesson.id)
    cells.put(_EVENT_COUNT, event.number)
    cells.put(f"event {event.number}", event)
    return event


class Lessons:
    """Those of every fleet on the ledger."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def transact(self, step: Callable[[Transaction], _Result], deadline: float) -> _Result:
        return transact(self._cells, step, deadline)

    def events(self, after: int, deadline: float) -> list[LessonEvent]:
        """Each was numbered in the change that it tells of, so there are no gaps and no latecomers."""

        def read(cells: Transaction) -> list[LessonEvent]:
            names = [f"event {n + 1}" for n in range(after, cells.get(_EVENT_COUNT, int) or 0)]
            cells.load(names)
            events = [event for name in names if (event := cells.get(name, LessonEvent))]
            if len(events) < len(names):
                raise LedgerError("an event of a lesson is missing from the ledger")
            return events

        return self.transact(read, deadline)

    def listed(self, deadline: float) -> list[Lesson]:
        """Oldest first."""
        ids = dict.fromkeys(event.lesson for event in self.events(0, deadline))
        return [each.summary() for each in self.transact(lambda cells: find(cells, ids), deadline).values()]

    def decide(
        self, id: str, approved: bool, deadline: float, *, fleet: str | None = None
    ) -> LessonEvent | None:
        """A person approves or rejects that exact text. None if that was so already."""

        def step(cells: Transaction) -> LessonEvent | None:
            lesson = find(cells, [id]).get(id) if id.isascii() else None
            if lesson is None or not lesson.is_listed or fleet not in (None, lesson.fleet):
                raise GuardError("There is no such lesson.")
            if lesson.state == "rejected" and approved:
                raise GuardError("That lesson was rejected, which is final.")
            if lesson.approved if approved else lesson.state == "rejected":
                return None
            lesson.approved = approved
            lesson.state = lesson.state if approved else "rejected"
            save(cells, lesson)
            return announce(cells, lesson, "approved" if approved else "rejected")

        return self.transact(step, deadline)
