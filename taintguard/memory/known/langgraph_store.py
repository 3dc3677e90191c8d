"""LangGraph's `BaseStore`. An item is bound to its namespace and its key."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

from taintguard.memory.dropping import Many, One, only
from taintguard.memory.kinds import NO_CONTENT, Kind, each, is_a
from taintguard.memory.method import ABSENT, UNDESCRIBED, Call, Found, Keeps, Method, Reading, Save


def _float_as_stored(number: float) -> float | None:
    """Its SQL stores keep JSON, which has no NaN or infinity, and in PostgreSQL no -0."""
    return number + 0.0 if math.isfinite(number) else None


def _is_a(value: object, name: str) -> bool:
    return is_a(value, f"langgraph.store.base.{name}")


def _key(namespace: Any, key: Any) -> list[Any]:
    return [*namespace, str(key)]


def _found(item: Any, asked: list[Any] | None = None) -> Found:
    if not _is_a(item, "Item"):
        return Found(item, [Reading(item, ABSENT)])
    key = _key(item.namespace, item.key)
    stamps = (item.created_at, item.updated_at, getattr(item, "score", None))
    added: list[Any] = [stamp for stamp in stamps if not isinstance(stamp, datetime | int | float | None)]
    if asked not in (None, key):
        added.append(key)
    return Found([key, item.value], [Reading(item.value, asked or key, added)])


class _Put(Method):
    operation = "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        namespace, key, place = call.get(0, ["namespace"]), call.get(1, ["key"]), call.find(2, ["value"])
        if place is None or namespace is ABSENT or key is ABSENT:
            raise TypeError(f"{call.name}() takes a namespace, a key and a value")
        if call.arguments[place] is not None:  # None deletes
            call.arguments[place] = save(call.arguments[place], _key(namespace, key))
        return True


class _Get(One):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        return (
            [] if result is None else [_found(result, _key(call.get(0, ["namespace"]), call.get(1, ["key"])))]
        )


class _Search(Many):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        call.change("query", scrub)  # it goes to the embedder
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        return [_found(item) for item in result]


class _Batch(Method):
    def _ops(self, call: Call) -> list[Any]:
        if (place := call.find(0, ["ops"])) is None:
            raise TypeError(f"{call.name}() takes a list of operations")
        ops = call.arguments[place] = list(call.arguments[place])
        return ops

    def operation_of(self, call: Call) -> str:
        return "upsert_memory" if any(_is_a(op, "PutOp") for op in self._ops(call)) else "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        ops = self._ops(call)
        for at, op in enumerate(ops):
            if _is_a(op, "PutOp") and op.value is not None:
                ops[at] = op._replace(value=save(op.value, _key(op.namespace, op.key)))
            elif _is_a(op, "SearchOp"):
                ops[at] = op._replace(query=scrub(op.query))
        return False  # a filter among them may hold a secret

    def found(self, call: Call, result: Any) -> list[Found]:
        found: list[Found] = []
        for op, answer in zip(self._ops(call), result, strict=True):
            if _is_a(op, "GetOp") and answer is not None:
                found.append(_found(answer, _key(op.namespace, op.key)))
            else:
                found += map(_found, answer) if _is_a(op, "SearchOp") else Found.text_in(answer)
        return found

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        def left(op: Any, answer: Any) -> Any:
            if _is_a(op, "GetOp") and answer is not None:
                return answer if keeps([_found(answer, _key(op.namespace, op.key))]) else None
            return only(answer, lambda one: keeps([_found(*one)])) if _is_a(op, "SearchOp") else answer

        return list(map(left, self._ops(call), result))


_TWINS = ("", "a")
KINDS = [
    Kind(
        classes=["langgraph.store.base.BaseStore"],
        methods={
            **each("put", _Put(), prefixes=_TWINS),
            **each("get", _Get(), prefixes=_TWINS),
            **each("search", _Search(), prefixes=_TWINS),
            **each("batch", _Batch(), prefixes=_TWINS),
            **each("list_namespaces", UNDESCRIBED, prefixes=_TWINS),
            **each("delete", NO_CONTENT, prefixes=_TWINS),
            **each("from_conn_string setup start_ttl_sweeper stop_ttl_sweeper sweep_ttl", NO_CONTENT),
        },
        floats=_float_as_stored,
    )
]
