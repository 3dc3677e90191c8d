"""A fleet's entries in its `NoteStore`: one scope, or shelf, for each lane and reach."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import msgspec

from taintguard.calls import do_now
from taintguard.errors import ContentError, report
from taintguard.guard import Guard
from taintguard.labels import REVOKED, Label, mix
from taintguard.ledger.lessons import Dossier, find
from taintguard.ledger.records import Record
from taintguard.memory.known.notes import found_in
from taintguard.memory.proxy import store_of
from taintguard.memory.reading import Checked, look_up
from taintguard.state import RunState
from taintguard.stores.notes import Match, MemoryFileError, Note, NoteStore
from taintguard.team.fleet.agents import GATED
from taintguard.team.fleet.trials import Participant, judge_for, kin_of
from taintguard.team.fleet.wording import digest


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetEntry:
    """What a fleet remembers. What is `held` stays in its writer's run until it is approved."""

    id: str
    text: str
    type: str
    lane: str
    scope: str
    agent: str
    roles: tuple[str, ...]
    label: Label
    held: bool = False


class Tag(msgspec.Struct, frozen=True):
    """Format 1 of a note's metadata."""

    format: int
    type: str
    lane: str
    scope: str
    agent: str
    roles: list[str]
    writer: str  # a digest of the conversation and its principal


class Proven(NamedTuple):
    """A note whose every field has a record. No run has read it yet."""

    note: Note
    tag: Tag
    items: list[Checked]

    @property
    def record(self) -> Record:
        return self.items[0].records[0]

    def label_for(self, principal: str | None) -> Label:
        return mix(item.label_for(principal) for item in self.items)

    @property
    def is_revoked(self) -> bool:
        return any(
            item.marks or REVOKED in record.claim.origins for item in self.items for record in item.records
        )

    @property
    def public_label(self) -> Label:
        """As another principal would see it, under today's policy."""
        return self.label_for(judge_for(self.record.claim.principal))

    @property
    def family(self) -> str:
        """Only texts of one family can be kin, so a trusted and an untrusted one never are."""
        return digest(self.record.store, self.tag.type, self.tag.roles, self.public_label.trusted)

    def names(self) -> tuple[str, str]:
        """Its id as a lesson, and the name that it shares with texts of the same words."""
        family, text, origins = self.family, self.note.body, sorted(self.public_label.origins)
        return digest(family, text, self.tag.lane, self.record.claim.principal, origins), kin_of(family, text)


def entry_of(note: Note, tag: Tag, label: Label, scope: str, *, held: bool = False) -> FleetEntry:
    return FleetEntry(
        id=note.id,
        text=note.body,
        type=tag.type,
        lane=tag.lane,
        scope=scope,
        agent=tag.agent,
        roles=tuple(tag.roles),
        label=label,
        held=held,
    )


def writer_of(run: RunState, who: Participant) -> str:
    return digest(who.id, run.principal)


@contextmanager
def _page_may_fail() -> Iterator[None]:
    try:
        yield
    except MemoryFileError as error:
        report(str(error))


class Shelves:
    def __init__(self, guard: Guard, notes: NoteStore, name: str) -> None:
        self._bare = notes
        self._guarded = guard.memory(notes, name=name)
        self.store = store_of(self._guarded)
        self.index = f"org-{digest(name)}"  # only a way to find candidates by their text: it grants nothing
        self._last_event = 0

    def shelf(self, lane: str, reach: str, run: RunState, who: Participant) -> str:
        owners = {
            "run": writer_of(run, who),
            "session": (run.principal, run.session),
            "principal": run.principal,
            "global": None,
        }
        return f"{reach}-{digest(self.store.name, lane, owners[reach])}"

    def put(self, run: RunState, who: Participant, text: str, tag: Tag) -> Note:
        reach, policy = tag.scope, self.store.services.policy
        if reach == "global" and tag.type in GATED:
            label = policy.out_of_memory(run.label, self.store.name)
            if not policy.retold(label, run.principal, judge_for(run.principal)).trusted:
                reach = "run"  # out of everyone else's way: the index finds it once it is approved
        elif reach == "global" and run.principal is not None:
            reach = "principal"
        shelf = self.shelf(tag.lane, reach, run, who)
        try:
            return self._guarded.append(shelf, text, metadata=msgspec.to_builtins(tag))
        except MemoryFileError as error:
            if error.note is None:
                raise
            report(str(error))
            return error.note

    def without_repeat(self, new: Proven) -> Note:
        """Drop `new` for an earlier note of the very same lesson, or recall must pass every copy."""
        id, note = new.names()[0], new.note
        # Only for a lower id, so that two writers never each give way to the other.
        earlier = [
            n for n in self._bare.search(note.scope, note.body) if n.id < note.id and n.body == note.body
        ]
        for each in self.prove(earlier).values():
            if each.names()[0] == id:
                with _page_may_fail():
                    self._bare.delete(note.scope, note.id)
                return each.note
        return note

    def list_in_index(self, lesson: Dossier) -> None:
        may_spread = lesson.approved or (lesson.trusted and lesson.state not in ("seen", "rejected"))
        if may_spread and not self._bare.get(self.index, [lesson.id]):
            with _page_may_fail(), suppress(ContentError):  # another process was first
                self._bare.append(self.index, lesson.text, id=lesson.id)

    def list_approved(self) -> None:
        """A person may have approved with only the ledger at hand."""
        ledger = self.store.services.ledger
        if events := ledger.lessons.events(self._last_event, ledger.deadline()):
            ids = [each.lesson for each in events if (each.kind, each.fleet) == ("approved", self.store.name)]
            for lesson in ledger.lessons.transact(lambda cells: find(cells, ids), ledger.deadline()).values():
                self.list_in_index(lesson)
            self._last_event = events[-1].number

    def pages(self, shelf: str, query: str, first: int) -> Iterator[list[Match]]:
        """Nearest first, for as long as they are wanted, so that hidden entries crowd nothing out."""
        seen, limit = set[str](), first
        while True:
            matches = self._bare.nearest(shelf, query, limit=limit)
            new = iter([match for match in matches if match.note.id not in seen])
            while page := list(islice(new, 4 * first)):
                yield page
            if len(matches) < limit:
                return
            seen, limit = {match.note.id for match in matches}, 8 * limit

    def prove(self, notes: Sequence[Note]) -> dict[str, Proven]:
        """By id. One without records cannot show its lane or reach, so it is left out."""
        found = [found_in(note) for note in notes]
        checked = iter(do_now(look_up(self.store, [item for each in found for item in each])))
        proven = {}
        for note, each in zip(notes, found, strict=True):
            items = list(islice(checked, len(each)))
            with suppress(msgspec.ValidationError):
                if (
                    all(item.records for item in items)
                    and (tag := msgspec.convert(note.metadata, Tag)).format == 1
                ):
                    proven[note.id] = Proven(note, tag, items)
        if len(proven) < len(notes):
            report(f"Entries in {self.store.shown_name} with no sound record or a newer format are withheld.")
        # Neither an approval nor an audition outweighs a revocation.
        return {id: each for id, each in proven.items() if not each.is_revoked}

    def originals(self, lessons: Sequence[Dossier]) -> dict[str, Proven]:
        """By lesson: its very note, if that is approved or, at this moment, trusted."""
        notes = [note for each in lessons for note in self._bare.get(each.shelf, [each.note])]
        proven = self.prove(notes)
        if len(notes) < len(lessons):
            report(f"A lesson's note is gone from {self.store.shown_name}, so it is withheld.")
        return {
            each.id: original
            for each in lessons
            if (original := proven.get(each.note))
            and original.note.body == each.text
            and original.record.id in each.records
            and (each.approved or original.public_label.trusted)
        }
