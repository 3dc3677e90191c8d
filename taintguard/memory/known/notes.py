"""taintguard's own `NoteStore`. Each field of a note is an item, bound to its scope, its id and its name."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from taintguard.calls import Invoke, Outcome, Steps, drive, drive_async, is_async
from taintguard.labels import NOTHING_READ, UNKNOWN_LABEL
from taintguard.ledger.records import new_id
from taintguard.memory.dropping import Many
from taintguard.memory.inner import option
from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, each, found_item, is_a
from taintguard.memory.method import Call, Found, Keeps, Method, Save
from taintguard.memory.reading import look_up, take_in
from taintguard.state import RunState

_FIELDS = ("body", "name", "description", "metadata", "sources")
_DESCRIPTION_LENGTH = 120


def derived_description(body: str) -> str:
    """The first line, cut between words. It is here because its record is made before the store is called."""
    line = body.lstrip()[: _DESCRIPTION_LENGTH + 1].partition("\n")[0]
    if len(line) <= _DESCRIPTION_LENGTH:
        return line.rstrip()
    return re.sub(r"\s+\S*$", " ", line)[:_DESCRIPTION_LENGTH] + "…"


def found_in(note: Any) -> list[Found]:
    """The items of a note or a header. Empty fields too, so that emptying one is an edit like any other."""
    names = [name for name in _FIELDS if hasattr(note, name)]
    return [found_item(getattr(note, name), [note.scope, note.id, name]) for name in names]


def _is_async(call: Call) -> bool:
    return is_async(getattr(call.store, call.name))


def _is_saved_anyway(outcome: object) -> bool:
    return is_a(outcome, "taintguard.stores.notes.note.MemoryFileError")


def _note_in(result: Any) -> Any:
    return result.note if _is_saved_anyway(result) else result


class _Read(Many):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change("query", scrub)  # it goes to the embedder
        return True

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        return [found for entry in result for found in found_in(getattr(entry, "note", entry))]


class _Write(Method):
    """A failure of MEMORY.md passes as a result until the end, since the store did take the note."""

    def _save(self, call: Call, defaults: dict[str, Any], save: Save) -> None:
        key = [option(call, "scope"), option(call, "id")]
        derives = option(call, "description") in (None, "")
        for name in _FIELDS:
            if not (derives and name == "description"):
                call.change(name, partial(_save_as, [*key, name], save))
            if name in defaults and option(call, name) is None:
                save(defaults[name], [*key, name])
        if derives and isinstance(body := option(call, "body"), str):
            save(derived_description(body), [*key, "description"])  # last, and from the redacted body

    def invoke(self, call: Call) -> Any:
        def steps() -> Steps:
            outcome = yield Invoke(call.make)
            if not _is_saved_anyway(outcome.error):
                return outcome
            if (
                call.run and not call.withholds and (found := self.found(call, outcome.error))
            ):  # now, since `present` will raise
                store = call.proxy._self_store
                take_in(store, (yield from look_up(store, found)), call.run)
            return Outcome(outcome.error)

        return drive(steps())

    def wrote_nothing(self, error: Exception) -> bool:
        return isinstance(error, TypeError)  # as each `ContentError` is

    def present(self, call: Call, result: Any) -> Any:
        if _is_saved_anyway(result):
            raise result
        return result


def _save_as(key: list[Any], save: Save, content: Any) -> Any:
    return save(content, key)


class _Append(_Write):
    operation = "create_memory"

    def look_first(self, call: Call) -> Callable[[], Any] | None:
        if not option(call, "sources") or call.run is None:
            return None
        return partial(drive_async if _is_async(call) else drive, self._read_sources(call, call.run))

    def _read_sources(self, call: Call, run: RunState) -> Steps:
        ids, store = call.get("sources"), call.proxy._self_store
        get = call.store.aget if _is_async(call) else call.store.get
        notes = (yield Invoke(partial(get, option(call, "scope"), ids))).unwrap()
        checked = yield from look_up(store, [found for note in notes for found in found_in(note)])
        if not run.has_read:  # the body came from somewhere, and naming sources does not say where
            run.absorb(NOTHING_READ)
        if set(ids) != {note.id for note in notes}:
            run.absorb(UNKNOWN_LABEL)
        take_in(store, checked, run)
        return Outcome()

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        if option(call, "id") is None:
            call.arguments["id"] = new_id()
        self._save(call, {"name": None, "metadata": {}, "sources": ()}, save)
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        return []  # the caller's own words


class _Update(_Write):
    operation = "update_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        self._save(call, {}, save)
        return True

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        note, body = _note_in(result), option(call, "body")
        taken = [note is not None] * count
        if note and body and option(call, "description") is None:
            taken[-1] = note.description == derived_description(body)  # an explicit one stays
        return taken

    def found(self, call: Call, result: Any) -> list[Found]:
        return found_in(note) if (note := _note_in(result)) else []

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return result if _is_saved_anyway(result) or keeps(self.found(call, result)) else None


_TWINS = ("", "a")
KINDS = [
    Kind(
        classes=["taintguard.stores.notes.store.NoteStore"],
        methods={
            **each("append", _Append(), prefixes=_TWINS),
            **each("update", _Update(), prefixes=_TWINS),
            **each("read headers get search nearest", _Read(), prefixes=_TWINS),
            **each("delete clear cursor set_cursor flush rebuild close", NO_CONTENT, prefixes=_TWINS),
            "memory_file": NO_CONTENT,
        },
    )
]
