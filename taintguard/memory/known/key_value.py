"""Any `MemoryStore`. An entry's value and metadata are one item, bound to its key."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from types import MemberDescriptorType
from typing import Any

from taintguard.errors import ContentError
from taintguard.memory.dropping import Many
from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, each
from taintguard.memory.method import ABSENT, UNDESCRIBED, Call, Found, Keeps, Method, Reading, Save
from taintguard.memory.profile import DEFAULT_METHODS, Read, ReadMethod
from taintguard.redaction.names import key_marks_secret
from taintguard.state import WrappedStore
from taintguard.values.shapes import attributes_of, is_collection

_FIELDS = ("key", "value", "metadata", "created_at", "expires_at_turn")


class Redacted(str):
    """A value that `RedactingStore` has redacted, with its metadata. A second pass could change it again."""

    metadata: object = None


def is_memory_store(store: Any) -> bool:
    """It has the five methods, and not because it answers to every name."""
    if isinstance(store, str | type | Mapping | WrappedStore):
        return False
    with suppress(Exception):  # from a `__getattr__` of any sort
        if all(callable(getattr(store, name)) for name in ("list", "set", "get", "delete", "clear")):
            return not hasattr(store, "answers_to_any_name")
    return False


def under_key(key: str, value: str, redact: Scrub) -> str:
    """`value`, redacted if its key, such as ``db_password``, says that it is a secret."""
    return next(iter(redact({key: value}).values())) if key_marks_secret(key, value) else value


def found_entry(entry: Any, asked_key: Any = ABSENT) -> Found:
    """For an entry of any class, or a dict. What is no entry has no reading, and so is unknown."""
    fields = _all_fields(entry)
    key, value, metadata, created_at, turn = (fields.pop(name, None) for name in _FIELDS)
    if not (isinstance(key, str) and isinstance(value, str)):
        return Found(entry)
    added = [*[fields] * bool(fields), *(stamp for stamp in (created_at, turn) if not _is_stamp(stamp))]
    if asked_key is not ABSENT and asked_key != key:
        added.append(key)
    content = _item(value, metadata)
    return Found([key, content, added], [Reading(content, key if asked_key is ABSENT else asked_key, added)])


def _item(value: str, metadata: Any) -> list[Any]:
    """The value has a list of its own, or redaction could take the pair for a header's name and value."""
    return [[value], {} if metadata is None else metadata]


def _all_fields(entry: Any) -> dict[Any, Any]:
    """Slots and properties too, since they can show text that no record covers."""
    if not isinstance(entry, Mapping) and "key" not in dir(entry):
        return {}  # a plain value, whose properties are not ours to run
    fields = {**getattr(entry, "__dict__", {}), **(attributes_of(entry) or {})}
    for base in type(entry).__mro__:
        for name, member in vars(base).items() if base.__module__ != "pydantic.main" else ():
            if name[0] != "_" and isinstance(member, property | MemberDescriptorType):
                with suppress(Exception):  # then the caller cannot read it either
                    fields[name] = getattr(entry, name)
    for name in _FIELDS:
        if fields.get(f"_{name}") is fields.get(name):  # what is behind a property
            fields.pop(f"_{name}", None)
    return fields


def _is_stamp(stamp: object) -> bool:
    with suppress(ValueError):
        if isinstance(stamp, str) and re.fullmatch("[-+:.0-9TZ ]{8,35}", stamp):
            stamp = datetime.fromisoformat(stamp)
    return isinstance(stamp, datetime | int | float | None)


class _Set(Method):
    operation = "upsert_memory"

    def __init__(self, *parameters: str) -> None:
        self._parameters = parameters

    def _place(self, call: Call, name: str) -> int | str | None:
        place = call.find(name)
        return call.find(self._parameters.index(name), [name]) if place is None else place

    def _argument(self, call: Call, name: str) -> Any:
        return None if (place := self._place(call, name)) is None else call.arguments[place]

    def operation_of(self, call: Call) -> str | None:
        """None for what is no entry: the store refuses it, or keeps it with no label."""
        is_text = all(isinstance(self._argument(call, name), str) for name in ("key", "value"))
        return self.operation if is_text else None

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        key, value, metadata = (self._argument(call, name) for name in ("key", "value", "metadata"))
        if redacted := getattr(call.store, "_taintguard_redacted", None):  # label what it will store
            value, metadata = redacted(key, value, metadata)
        [value], clean = save(_item(under_key(key, value, scrub), metadata), key)
        metadata = None if metadata is None else clean
        if redacted:
            value = Redacted(value)
            value.metadata = metadata
        for name, argument in {"key": key, "value": value, "metadata": metadata}.items():
            if (place := self._place(call, name)) is not None:
                call.arguments[place] = argument
                call.vet(place)
        # `expected` goes as it is, with a warning if it holds a secret. Redacted, any two would be equal.
        return False

    def wrote_nothing(self, error: Exception) -> bool:
        return isinstance(error, ContentError)


class _CompareAndSet(_Set):
    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        return [bool(result) if isinstance(result, int) else None] * count


class _Get(ReadMethod):
    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return self._with_entry(call, entry, super().found_in_stream(call, entry))

    def found(self, call: Call, result: Any) -> list[Found]:
        return self._with_entry(call, result, super().found(call, result))

    def _with_entry(self, call: Call, entry: Any, usual: list[Found]) -> list[Found]:
        """The usual readings stay, for a plain value, and for what `put` or a user's profile wrote."""
        if not usual or not (found := found_entry(entry, call.get(0, ["key"]))).readings:
            return usual
        return [Found(found.shown, [*found.readings, *usual[0].readings], found.key_only)]


class _List(Many):
    operation = "search_memory"

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return super().without(call, result, keeps) if is_collection(result) else result

    def found(self, call: Call, result: Any) -> list[Found]:
        if not is_collection(result):
            return Found.text_in(result)
        return [found for entry in result for found in self.found_in_stream(call, entry)]

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return [found] if (found := found_entry(entry)).readings else Found.text_in(entry)


_WITH_TWINS: dict[str, Method] = {
    "get": _Get(Read(key=0)),
    "list": _List(),
    "set": _Set("key", "value", "metadata"),
    "set_with_expiry": _Set("key", "value", "expires_at_turn", "metadata"),
    "compare_and_set": _CompareAndSet("key", "expected", "value", "metadata"),
    **each("delete clear", UNDESCRIBED),  # a user's own may return what it removed
    "close": NO_CONTENT,
}
KIND = Kind(
    classes=(),
    methods={**DEFAULT_METHODS, **_WITH_TWINS, **{f"a{name}": way for name, way in _WITH_TWINS.items()}},
)
