"""Describing a store: which methods write, which read, and where the content is."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from taintguard.errors import ContentError
from taintguard.memory.dropping import One, only, with_field
from taintguard.memory.envelopes import described_readings, usual_readings
from taintguard.memory.method import ABSENT, UNDESCRIBED, Call, Found, Keeps, Method, Save, is_plain_token
from taintguard.values.content import leaves_seen
from taintguard.values.shapes import attributes_of, is_collection

_KEY_NAMES = ("key", "id")
_CONTENT_NAMES = ("value", "text", "content", "item")


@dataclass(frozen=True, kw_only=True)
class Write:
    """A method that stores one item.

    Args:
        content: The parameter that holds the item, by name or by position from 0.
        key: The parameter that holds its key, if it has one.
        awaitable: The method is not ``async def``, but returns a coroutine. Saying so keeps even its
            first commit to the ledger off the event loop.
    """

    content: str | int
    key: str | int | None = None
    awaitable: bool = False


@dataclass(frozen=True, kw_only=True)
class Read:
    """A method that returns items.

    Args:
        key: The parameter that holds the key, by name or by position from 0, if the read is by key.
        many: The result is a list or iterator of entries, not one.
        results_field: The field of the result that holds that list. Implies `many`.
        content_field: The field, or place in a tuple, where an entry holds the item.
        key_field: The field, or place in a tuple, where an entry holds the item's key.
        harmless_fields: Fields that the store adds, and that no attacker can fill with text. Any other
            added field makes the reader's label unknown.
    """

    key: str | int | None = None
    many: bool = False
    results_field: str | None = None
    content_field: str | int | None = None
    key_field: str | int | None = None
    harmless_fields: Collection[str | int] = ()

    def __post_init__(self) -> None:
        if isinstance(self.harmless_fields, str):
            raise TypeError("harmless_fields must be a list of names")


class Profile:
    """What a store's methods do, on top of what taintguard knows of it.

    ``Profile({"remember": Write(content="text"), "recall": Read(many=True)})``. Give None for a method that
    has a usual name, such as ``get``, but is neither a read nor a write.
    """

    def __init__(self, methods: Mapping[str, Read | Write | None], /) -> None:
        for name, description in methods.items():
            if not isinstance(description, Read | Write | None):
                raise TypeError(f"the profile's '{name}' must be a Read, a Write or None")
        self._methods = dict(methods)


def method_for(description: Read | Write | None) -> Method:
    if description is None:
        return UNDESCRIBED
    return WriteMethod(description) if isinstance(description, Write) else ReadMethod(description)


class WriteMethod(One):
    def __init__(self, description: Write) -> None:
        self._description = description
        self.is_awaitable = description.awaitable
        self.operation = "create_memory" if description.key is None else "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        content_at = call.find(self._description.content, _CONTENT_NAMES)
        key_at = None if self._description.key is None else call.find(self._description.key, _KEY_NAMES)
        if content_at is None:
            raise ContentError(
                f"{call.name}() was not given its content as argument {self._description.content!r}; "
                "if it is another one, describe the method with guard.memory(..., profile=...)"
            )
        key = ABSENT if key_at is None else call.arguments[key_at]
        for place, value in call.arguments.items():
            if place != key_at:
                call.arguments[place] = save(value, key) if place == content_at else scrub(value)
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        """Nothing for a receipt. But some stores answer with the item that they replaced."""
        if is_plain_token(result):
            return []
        try:
            own = set(leaves_seen(list(call.arguments.values())))
            is_receipt = all(leaf in own or is_plain_token(leaf) for leaf in leaves_seen(result))
        except ContentError:
            is_receipt = False
        return [] if is_receipt else [Found(result)]


class ReadMethod(Method):
    operation = "search_memory"

    def __init__(self, description: Read) -> None:
        self._description = description

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        return self._description.key is not None  # a search's query may go on to an embedder

    def found(self, call: Call, result: Any) -> list[Found]:
        description = self._description
        beside: list[Found] = []
        fields = {} if description.results_field is None else dict(attributes_of(result) or {})
        if description.results_field in fields:
            result = fields.pop(description.results_field)
            beside = Found.text_in(
                [v for name, v in fields.items() if name not in description.harmless_fields]
            )
        many = description.many or description.results_field is not None
        if many and is_collection(result):
            return self._entries(call, result) + beside
        if description.key is not None and call.is_default(result):
            return []
        return self._entries(call, [result]) + beside

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return self._entries(call, [entry])

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        spec = self._description
        fields = {} if spec.results_field is None else attributes_of(result) or {}
        field = spec.results_field if spec.results_field in fields else None
        entries = result if field is None else fields[field]
        if (spec.many or spec.results_field is not None) and is_collection(entries):
            kept = only(entries, lambda one: keeps(self._entries(call, one)))
            return kept if field is None else with_field(result, field, kept)
        if keeps(self.found(call, result)):
            return result
        return None if spec.key is None else call.default()

    def _entries(self, call: Call, entries: Iterable[Any]) -> list[Found]:
        spec = self._description
        key = call.get(spec.key, _KEY_NAMES)
        found = []
        for entry in entries:
            if entry is None:
                continue
            if spec.content_field is None and spec.key_field is None:
                readings = usual_readings(entry, key, spec.harmless_fields)
            else:
                fields = spec.content_field, spec.key_field, spec.harmless_fields
                readings = list(described_readings(entry, key, *fields))
            # With no reading, it is still an item: one that has no record.
            found.append(Found(entry, readings or usual_readings(entry, key)[:1]))
        return found


DEFAULT_METHODS: Mapping[str, Method] = {
    "get": ReadMethod(Read(key=0)),
    "search": ReadMethod(Read(many=True)),
    "read": ReadMethod(Read(many=True)),
    "put": WriteMethod(Write(content=1, key=0)),
    "write": WriteMethod(Write(content=0)),
}
