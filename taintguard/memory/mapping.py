"""The profile of any mutable mapping: dict, shelve and the like."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from taintguard.memory.dropping import only
from taintguard.memory.method import ABSENT, MISSING, Call, Found, Keeps, Method, Reading, Save
from taintguard.memory.profile import Write, WriteMethod


def _found(pairs: Iterable[tuple[Any, Any]]) -> list[Found]:
    return [Found([key, value], [Reading(value, key)]) for key, value in pairs]


def _found_key(store: Any, key: Any) -> Found:
    """A key is its writer's text too, and only the item's record can say who that was."""
    try:
        # Past any override: a cache that reorders itself on access would break its own iteration.
        value = dict.__getitem__(store, key) if isinstance(store, dict) else store[key]
    except Exception:
        return Found(key)
    return Found(key, [Reading(value, key)], key_only=True)


class _Get(Method):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        if result is None or call.is_default(result):
            return []
        return [Found(result, [Reading(result, call.get(0, ["key"]))])]

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return (
            result
            if keeps(self.found(call, result))
            else call.default(None if call.name == "get" else MISSING)
        )


class _Pop(_Get):
    """An item that is withheld stays in the store."""

    def consumes(self, call: Call) -> bool:
        return False

    def invoke(self, call: Call) -> Any:
        if call.withholds and (key := call.get(0, ["key"])) in call.store:
            try:
                call.proxy[key]
            except KeyError:
                if call.default(MISSING) is MISSING:
                    raise
                return call.default()
        return call.make()

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        if (left := super().without(call, result, keeps)) is not result:  # it changed after the first look
            call.store.setdefault(call.get(0, ["key"]), result)
        return left


class _SetDefault(_Get):
    def operation_of(self, call: Call) -> str:
        return "search_memory" if call.get(0, ["key"]) in call.store else "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        key, place = call.get(0, ["key"]), call.find(1, ["default"])
        if place is not None:
            # Where the key is there, nothing is written, so no label may change.
            default = call.arguments[place]
            call.arguments[place] = scrub(default) if key in call.store else save(default, key)
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        if result is None or (call.withholds and call.is_default(result)):
            return []
        return [Found(result, [Reading(result, call.get(0, ["key"]))])]

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return result  # a miss would overwrite the item, or give a default that is not in the store


class _Update(Method):
    operation = "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        for place, value in call.arguments.items():
            if isinstance(place, str):
                call.arguments[place] = save(value, place)
            elif not isinstance(call.store, Counter):  # which adds counts, and takes no pairs
                call.arguments[place] = {key: save(item, key) for key, item in dict(value).items()}
        return not isinstance(call.store, Counter)


class _PopItem(_Get):
    def found(self, call: Call, result: Any) -> list[Found]:
        return _found([result])


class _Entries(_Get):
    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        if not isinstance(result, Mapping):
            return result
        return only(result, lambda one: keeps(self.found(call, one)))


class _Copy(_Entries):
    """`copy()` and `|`, whose result also holds the other operand's items."""

    def found(self, call: Call, result: Any) -> list[Found]:
        if not isinstance(result, Mapping):
            return [] if result is NotImplemented else Found.text_in(result)
        other = call.arguments.get(0, {})
        return _found((key, value) for key, value in result.items() if other.get(key, ABSENT) is not value)


class _Keys(_Get):
    """`iter` and `reversed`."""

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return [_found_key(call.store, entry)]


class _View(_Entries):
    """A view of the whole store. It is of a snapshot, since a live one would show later items unlabelled."""

    def __init__(self, view: Callable[[dict[Any, Any]], Any]) -> None:
        self._view = view

    def operation_of(self, call: Call) -> str | None:
        return None if call.arguments else self.operation  # with arguments, it is some other method

    def invoke(self, call: Call) -> Any:
        if call.arguments:
            return call.make()
        return dict.fromkeys(call.store.keys()) if call.name == "keys" else dict(call.store.items())

    def found(self, call: Call, result: Any) -> list[Found]:
        if call.arguments:
            return Found.text_in(result)
        return (
            [_found_key(call.store, key) for key in result] if call.name == "keys" else _found(result.items())
        )

    def present(self, call: Call, result: Any) -> Any:
        return result if call.arguments else self._view(result)


MAPPING_METHODS: Mapping[str, Method] = {
    "__setitem__": WriteMethod(Write(content=1, key=0)),
    "setdefault": _SetDefault(),
    **dict.fromkeys(["update", "__ior__"], _Update()),
    **dict.fromkeys(["__getitem__", "get"], _Get()),
    "pop": _Pop(),
    **dict.fromkeys(["copy", "__or__", "__ror__"], _Copy()),
    "popitem": _PopItem(),
    "items": _View(dict.items),
    "values": _View(dict.values),
    "keys": _View(dict.keys),
    **dict.fromkeys(["__iter__", "__reversed__"], _Keys()),
}
DICT_METHODS: Mapping[str, Method] = {"__str__": _View(str)}
