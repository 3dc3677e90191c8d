"""One recall: find what the run may see, draw its arms, and only then let it read."""

import heapq
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from random import Random
from typing import TypeVar

from taintguard.errors import LedgerError, report
from taintguard.ledger.lessons import Dossier, find
from taintguard.ledger.transactions import Transaction
from taintguard.memory.reading import take_in
from taintguard.state import RunState
from taintguard.stores.notes import Match, Note
from taintguard.team.fleet.agents import GATED, Access
from taintguard.team.fleet.shelves import FleetEntry, Proven, Shelves, entry_of, writer_of
from taintguard.team.fleet.trials import Part, Participant, Side, leader
from taintguard.team.fleet.wording import form_of
from taintguard.team.fleet.writing import spreads

_Result = TypeVar("_Result")
BONUS = {"run": 0.0, "session": 0.05, "global": 0.1, "org": 0.15}  # taken off an entry's distance
_IN_ORG = ("auditioning", "promoted")
_Standing = tuple[Dossier | None, Dossier | None]  # a lesson's own dossier, and its leader's


@dataclass(frozen=True)
class _Hit:
    rank: float
    proven: Proven
    scope: str
    key: str  # the same words are returned once
    lesson: Dossier | None  # the one that the run's outcome would count for

    @cached_property
    def form(self) -> str:
        return form_of(self.proven.note.body)

    @property
    def is_on_trial(self) -> bool:
        return bool(self.lesson and self.lesson.state == "auditioning")


class Recall:
    def __init__(self, shelves: Shelves, run: RunState, access: Access, query: str, limit: int) -> None:
        self._shelves, self._run, self._access, self._query, self._limit = shelves, run, access, query, limit
        self._who = Participant.of(shelves.store.name, run)
        self._writer = writer_of(run, self._who)

    def entries(self, types: Set[str], lanes: Set[str], chance: Random) -> list[FleetEntry]:
        hits = self._best(types, lanes)
        own = {hit.form for hit in hits if self._is_own(hit.proven)}  # it would know these in either arm
        draws: dict[str, Side] = {
            hit.lesson.id: chance.choice(("shown", "withheld"))
            for hit in hits
            if hit.lesson and hit.is_on_trial and hit.form not in own
        }
        chosen = self._ask(partial(self._choose, hits, draws)) if hits else []
        if chosen is None:
            chosen = [hit for hit in hits if not hit.is_on_trial][: self._limit]
        take_in(self._shelves.store, [item for hit in chosen for item in hit.proven.items], self._run)
        return [
            entry_of(hit.proven.note, hit.proven.tag, hit.proven.label_for(self._run.principal), hit.scope)
            for hit in chosen
        ]

    def _best(self, types: Set[str], lanes: Set[str]) -> list[_Hit]:
        """Enough to fill the limit even if every audition among them is withheld."""
        reaches = ["run", "global", *["session"] * bool(self._run.session)]
        reaches += ["principal"] * bool(self._run.principal)
        streams = [self._on_shelf(lane, reach, types) for lane in sorted(lanes) for reach in reaches]
        streams += [] if types.isdisjoint(GATED) else [self._in_index(types, lanes)]
        hits: dict[str, _Hit] = {}
        certain = 0
        for hit in heapq.merge(*streams, key=lambda hit: hit.rank):
            if hits.setdefault(hit.key, hit) is hit:
                certain += not hit.is_on_trial
            elif hit.is_on_trial and self._is_own(hit.proven):
                hits[hit.key] = hit  # what a run wrote is never withheld from it
            if certain == self._limit:
                break
        return sorted(hits.values(), key=lambda hit: hit.rank)

    def _on_shelf(self, lane: str, reach: str, types: Set[str]) -> Iterator[_Hit]:
        shelf = self._shelves.shelf(lane, reach, self._run, self._who)
        for page in self._shelves.pages(shelf, self._query, self._limit):
            proven = self._shelves.prove([match.note for match in page if self._may_read(match.note, types)])
            yield from self._hits(page, proven, "global" if reach == "principal" else reach)

    def _may_read(self, note: Note, types: Set[str]) -> bool:
        """Asked before the note is proved, which costs far more. A forged answer then fails that proof."""
        kind, roles = note.metadata.get("type"), note.metadata.get("roles")
        is_sound = isinstance(kind, str) and isinstance(roles, list) and all(type(r) is str for r in roles)
        return not is_sound or (kind in types and self._access.is_among(note.metadata["roles"]))

    def _hits(self, page: Sequence[Match], proven: dict[str, Proven], scope: str) -> Iterator[_Hit]:
        names = {id: each.names() for id, each in proven.items() if each.tag.type in GATED}
        standings = (self._ask(partial(_standings, names)) if names else None) or {}
        for match in page:
            id, rank = match.note.id, match.distance - BONUS[scope]
            if (each := proven.get(id)) is None:
                continue
            if id not in names:
                yield _Hit(rank, each, scope, id, None)
                continue
            hit = _Hit(rank, each, scope, names[id][1], standings.get(id, (None, None))[1])
            # An audition's outcomes must be those of the very words that it would promote.
            is_stand_in = hit.is_on_trial and hit.lesson and hit.lesson.text != each.note.body
            reaches = scope != "global" or self._spreads(each, standings.get(id))
            if self._is_own(each) or (reaches and not is_stand_in):
                yield hit

    def _spreads(self, proven: Proven, standing: _Standing | None) -> bool:
        trusted = proven.public_label.trusted if proven.tag.type == "rule" else self._is_trusted(proven)
        return standing is not None and spreads(*standing, trusted=trusted)

    def _in_index(self, types: Set[str], lanes: Set[str]) -> Iterator[_Hit]:
        """Lessons in org, and what was held for these lanes and then approved."""
        with _ledger_may_fail():
            self._shelves.list_approved()
        for page in self._shelves.pages(self._shelves.index, self._query, self._limit):
            lessons = self._ask(partial(find, ids=_lesson_ids(page))) or {}
            open_to_run = [
                each
                for each in lessons.values()
                if each.fleet == self._who.fleet
                and (each.state in _IN_ORG or (each.held and each.approved and each.lane in lanes))
                and self._access.is_among(each.roles)
            ]
            originals = self._shelves.originals(open_to_run)
            for match in page:
                proven = originals.get(match.note.id)
                if proven and proven.note.body == match.note.body and proven.tag.type in types:
                    lesson = lessons[match.note.id]
                    if lesson.state not in _IN_ORG:
                        yield from self._hits([match], {lesson.id: proven}, "global")
                    elif lesson.approved or self._is_trusted(proven):
                        yield _Hit(match.distance - BONUS["org"], proven, "org", proven.names()[1], lesson)

    def _choose(self, hits: Sequence[_Hit], draws: dict[str, Side], cells: Transaction) -> list[_Hit]:
        trial = self._who.trial(cells)
        earlier = find(cells, [id for id, part in trial.parts.items() if part.side == "withheld"])
        hidden = {form_of(each.text) for each in earlier.values() if each.state == "auditioning"}
        chosen: list[_Hit] = []
        for hit in hits:
            if len(chosen) == self._limit:
                break
            side = None
            if lesson := hit.lesson:
                side = trial.join(lesson, Part(self._access.agent, draws.get(lesson.id, "knew")))
            if side or not (hit.is_on_trial and hit.scope == "org"):
                chosen.append(hit)
            if side == "withheld" and hit.is_on_trial:
                hidden.add(hit.form)
            # A control sees the text in no other guise either, unless it wrote that itself.
            chosen = [each for each in chosen if each.form not in hidden or self._is_own(each.proven)]
        self._who.keep(cells, trial)
        return chosen

    def _is_own(self, proven: Proven) -> bool:
        return proven.tag.writer == self._writer

    def _is_trusted(self, proven: Proven) -> bool:
        return proven.public_label.trusted and proven.label_for(self._run.principal).trusted

    def _ask(self, step: Callable[[Transaction], _Result]) -> _Result | None:
        ledger = self._run.services.ledger
        with _ledger_may_fail():
            return ledger.lessons.transact(step, ledger.deadline())
        return None


@contextmanager
def _ledger_may_fail() -> Iterator[None]:
    try:
        yield
    except LedgerError as error:
        report(f"The ledger cannot say how far lessons reach, so shared ones are withheld: {error}.")


def _lesson_ids(page: Sequence[Match]) -> list[str]:
    return [match.note.id for match in page if match.note.id.isascii()]


def _standings(names: dict[str, tuple[str, str]], cells: Transaction) -> dict[str, _Standing]:
    cells.load([name for id, kin in names.values() for name in (f"lesson {id}", f"kin {kin}")])
    return {note: (find(cells, [id]).get(id), leader(cells, kin)) for note, (id, kin) in names.items()}
