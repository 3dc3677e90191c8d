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
from taintguard.labels import Label, mix
from taintguard.ledger.lessons import Dossier
from taintguard.ledger.records import Record
from taintguard.memory.known.notes import found_in
from taintguard.memory.proxy import store_of
from taintguard.memory.reading import Checked, look_up
from taintguard.state import RunState
from taintguard.stores.notes import Match, MemoryFileError, Note, NoteStore
from taintguard.team.fleet.trials import Participant, judge_for
from taintguard.team.fleet.wording import digest, form_of


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetEntry:
    """What a fleet remembers. A lesson that is `held` stays in its writer's run until it is approved."""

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
    def public_label(self) -> Label:
        """As another principal would see it, under today's policy."""
        return self.label_for(judge_for(self.record.claim.principal))

    def names(self) -> tuple[str, str]:
        """Its id as a lesson, and the name of its kin. Trusted and untrusted texts are never kin."""
        label, tag, record = self.public_label, self.tag, self.record
        shared = (record.store, tag.roles, label.trusted)
        exact = (self.note.body, tag.lane, record.claim.principal, sorted(label.origins))
        return digest(*shared, *exact), digest(*shared, form_of(self.note.body))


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

    def shelf(self, lane: str, scope: str, run: RunState, who: Participant) -> str:
        owner = {"run": writer_of(run, who), "session": (run.principal, run.session), "global": None}[scope]
        return f"{scope}-{digest(self.store.name, lane, owner)}"

    def put(self, shelf: str, text: str, tag: Tag) -> Note:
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
            if each.tag.type == "lesson" and each.names()[0] == id:
                with _page_may_fail():
                    self._bare.delete(note.scope, note.id)
                return each.note
        return note

    def list_in_index(self, lesson: Dossier) -> None:
        if lesson.state not in ("seen", "rejected") and not self._bare.get(self.index, [lesson.id]):
            with _page_may_fail(), suppress(ContentError):  # another process was first
                self._bare.append(self.index, lesson.text, id=lesson.id)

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
        return proven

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
