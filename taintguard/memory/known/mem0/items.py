"""How mem0's memories and messages are cut into items. This is part of the stored format.

Each field of a memory is an item, bound to the memory's id and to its user, agent and run. `history` and the
result of `add` show only the id, so the fields that they show have a second record, bound to that alone.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from taintguard.memory.kinds import UUID_TEXT, found_item
from taintguard.memory.method import Found, Save
from taintguard.values.shapes import scalar_text

Fields = Iterable[tuple[str, Any]]

_IN_HISTORY = ("data", "actor_id", "role")
_TIME = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)?)?"
# What mem0 adds. In these shapes it can say nothing, so it needs no record.
_BOOKKEEPING = {
    **dict.fromkeys(("created_at", "updated_at", "expiration_date"), _TIME),
    "hash": "[0-9a-f]{32}",
    "event": "ADD|UPDATE|DELETE",
    "row": UUID_TEXT,
}


def memory_key(collection: str, its_id: Any, fields: Mapping[str, Any]) -> list[Any]:
    return [
        collection,
        str(its_id),
        *(fields.get(name) or None for name in ("user_id", "agent_id", "run_id")),
    ]


def history_key(collection: str, its_id: Any) -> list[Any]:
    return [collection, str(its_id), "history"]


def message_item(message: Mapping[str, Any], scope: str) -> tuple[list[str | None], list[str]]:
    """As SQLite's text columns return it, and its key."""
    return [scalar_text(message.get(name)) for name in ("role", "content", "name")], ["messages", scope]


def _items(fields: Fields) -> Iterator[tuple[str, Any]]:
    for name, value in fields:
        if not (name in _BOOKKEEPING and re.fullmatch(_BOOKKEEPING[name], str(value), re.ASCII)):
            yield name, to_jsonable_python(value, fallback=str)


def save_memory(collection: str, its_id: Any, payload: Mapping[str, Any], fields: Fields, save: Save) -> Any:
    """`payload` as it is to be stored, with a record for each of its `fields`."""
    stored, key = dict(payload), memory_key(collection, its_id, payload)
    for name, value in _items(field for field in fields if field[0] != "text_lemmatized"):  # no read shows it
        if (clean := save(value, [*key, name])) is not value:
            stored[name] = clean
        if name in _IN_HISTORY:
            save(clean, [*history_key(collection, its_id), name])
    return stored


def found_under(key: list[Any], fields: Fields) -> list[Found]:
    return [found_item(value, [*key, name]) for name, value in _items(fields)]
