"""One recall: find what the run may see, draw its arms, and only then let it read."""

import heapq
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from random import Random
from typing import TypeVar

from taintguard.errors import LedgerError, report
from taintguard.ledger.lessons import Dossier, find
from taintguard.ledger.transactions import Transaction
from taintguard.memory.reading import take_in
from taintguard.state import RunState
from taintguard.stores.notes import Match
from taintguard.team.fleet.agents import Access
from taintguard.team.fleet.shelves import FleetEntry, Proven, Shelves, entry_of, writer_of
from taintguard.team.fleet.trials import Part, Participant, Side, leader
from taintguard.team.fleet.wording import form_of
from taintguard.team.fleet.writing import spreads

_Result = TypeVar("_Result")
BONUS = {"run": 0.0, "session": 0.05, "global": 0.1, "org": 0.15}  # taken off an entry's distance
_Standing = tuple[Dossier | None, Dossier | None]  # a lesson's own dossier, and its leader's


@dataclass(frozen=True)
class _Hit:
    rank: float
    proven: Proven
    scope: str
    key: str  # kin are returned once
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
        scopes = ["run", "global", *["session"] * bool(self._run.session)]
        streams = [self._on_shelf(lane, scope, types) for lane in sorted(lanes) for scope in scopes]
        streams += [self._in_org()] if "lesson" in types else []
        hits: dict[str, _Hit] = {}
        certain = 0
        for hit in heapq.merge(*streams, key=lambda hit: hit.rank):
            if hits.setdefault(hit.key, hit) is hit:
                certain += not hit.is_on_trial
            elif hit.is_on_trial and self._is_own(hit.proven):
                hits[hit.key] = hit  # what a run wrote is never withheld from it
            if certain == self._limit:
                break
        return list(hits.values())

    def _on_shelf(self, lane: str, scope: str, types: Set[str]) -> Iterator[_Hit]:
        shelf = self._shelves.shelf(lane, scope, self._run, self._who)
        for page in self._shelves.pages(shelf, self._query, self._limit):
            proven = self._shelves.prove([match.note for match in page])
            allowed = {
                id: each
                for id, each in proven.items()
                if each.tag.type in types and self._access.is_among(each.tag.roles)
            }
            names = {id: each.names() for id, each in allowed.items() if each.tag.type == "lesson"}
            standings = (self._ask(partial(_standings, names)) if names else None) or {}
            for match in page:
                id = match.note.id
                if (each := allowed.get(id)) is None:
                    continue
                if id not in names:
                    yield _Hit(match.distance - BONUS[scope], each, scope, id, None)
                elif scope != "global" or self._is_own(each) or self._spreads(each, standings.get(id)):
                    first = standings.get(id, (None, None))[1]
                    yield _Hit(match.distance - BONUS[scope], each, scope, names[id][1], first)

    def _spreads(self, proven: Proven, standing: _Standing | None) -> bool:
        return standing is not None and spreads(*standing, trusted=self._is_trusted(proven))

    def _in_org(self) -> Iterator[_Hit]:
        for page in self._shelves.pages(self._shelves.index, self._query, self._limit):
            lessons = self._ask(partial(find, ids=_lesson_ids(page))) or {}
            open_to_run = [
                each
                for each in lessons.values()
                if each.fleet == self._who.fleet
                and each.state in ("auditioning", "promoted")
                and self._access.is_among(each.roles)
            ]
            originals = self._shelves.originals(open_to_run)
            for match in page:
                if (proven := originals.get(match.note.id)) and proven.note.body == match.note.body:
                    lesson = lessons[match.note.id]
                    if lesson.approved or self._is_trusted(proven):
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
        try:
            return ledger.lessons.transact(step, ledger.deadline())
        except LedgerError as error:
            report(f"The ledger cannot say how far lessons reach, so shared ones are withheld: {error}.")
            return None


def _lesson_ids(page: Sequence[Match]) -> list[str]:
    return [match.note.id for match in page if match.note.id.isascii()]


def _standings(names: dict[str, tuple[str, str]], cells: Transaction) -> dict[str, _Standing]:
    cells.load([name for id, kin in names.values() for name in (f"lesson {id}", f"kin {kin}")])
    return {note: (find(cells, [id]).get(id), leader(cells, kin)) for note, (id, kin) in names.items()}
