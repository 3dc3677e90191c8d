"""Taking an item out of what a store put around it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from taintguard.memory.method import ABSENT, Reading
from taintguard.values.shapes import attributes_of, scalar_text

_SCORES = ("score", "distance", "similarity")
_KEYS = ("id", "key")
_CONTENTS = ("text", "content", "value")
# An id that is too plain to carry a message: 17, note-17, a UUID, a hash, a ULID.
_SERIAL = re.compile(
    r"[0-9]{1,20}|[a-z]{1,4}[-_]?[0-9]{1,6}|(?i:[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{4,44})|0[0-9A-Z]{25}"
)


def usual_readings(entry: Any, key: Any, harmless: Collection[str | int] = ()) -> list[Reading]:
    """The entry itself, then without a score or an id, then the text inside it."""
    return [_keyed(entry, key, ABSENT, {})] if type(entry) is str else [*_unwrapped(entry, key, harmless)]


def _unwrapped(entry: Any, key: Any, harmless: Collection[str | int]) -> Iterator[Reading]:
    fields = attributes_of(entry) or {}
    key_names = [name for name in _KEYS if name in fields and name not in harmless]
    names_its_key = any(_is_same(fields[name], key) for name in key_names)
    yield Reading(entry, key) if names_its_key else _keyed(entry, key, ABSENT, {})
    if _is_row(entry) and len(entry) == 1:  # SELECT text FROM notes
        yield _keyed(entry[0], key, ABSENT, {})
    rest = _without_scores(fields, harmless)
    scores = [name for name in fields if name in _SCORES and name not in rest]
    if len(scores) > 1:  # one may be the item's own
        yield from (_keyed(_without(fields, name), key, ABSENT, {}) for name in scores)
    if len(rest) < len(fields):
        yield _keyed(rest, key, ABSENT, {})
    for name in key_names:
        yield _keyed(_without(rest, name), key, rest[name], {})
    for content_name in (name for name in _CONTENTS if name in rest):
        content, added = rest[content_name], _without(rest, content_name)
        yield from (_keyed(content, key, added[name], _without(added, name)) for name in key_names)
        if not key_names:
            yield _keyed(content, key, ABSENT, added)


def described_readings(
    entry: Any,
    key: Any,
    content_field: str | int | None,
    key_field: str | int | None,
    harmless: Collection[str | int],
) -> Iterator[Reading]:
    """The one reading that a profile spells out."""
    is_row = _is_row(entry) and int in (type(content_field), type(key_field))
    fields = dict(enumerate(entry)) if is_row else attributes_of(entry) or {}
    rest = _without_scores(fields, harmless)
    shown_key = ABSENT if key_field is None else rest.pop(key_field, ABSENT)
    if content_field is None:
        yield _keyed(entry, key, shown_key, {})  # the key may have been in the item all along
        yield _keyed(rest, key, shown_key, {})
    elif content_field in rest:
        yield _keyed(rest.pop(content_field), key, shown_key, rest)


def _is_row(entry: object) -> bool:
    return isinstance(entry, Sequence) and scalar_text(entry) is None


def _without(fields: Mapping[Any, Any], name: str) -> dict[Any, Any]:
    return {other: value for other, value in fields.items() if other != name}


def _without_scores(fields: Mapping[Any, Any], harmless: Collection[str | int]) -> dict[Any, Any]:
    def is_score(name: object, value: object) -> bool:
        return name in _SCORES and isinstance(value, int | float | None) and not isinstance(value, bool)

    return {
        name: value for name, value in fields.items() if name not in harmless and not is_score(name, value)
    }


def _keyed(content: Any, asked_key: Any, shown_key: Any, added: Mapping[Any, Any]) -> Reading:
    key = shown_key if asked_key is ABSENT else asked_key
    extras = {}
    for name, value in added.items():
        if not (name in _KEYS and _is_same(value, key)):
            extras[name] = value
    if shown_key is not ABSENT and not _is_same(shown_key, key):
        extras["id"] = shown_key
    # Any other key is either the attacker's text, or where they chose to put an item that had none.
    is_plain = key is ABSENT or _SERIAL.fullmatch(scalar_text(key) or "")
    return Reading(content, key, [extras] if extras else (), () if is_plain else [key])


def _is_same(one: Any, other: Any) -> bool:
    return one is other or ((text := scalar_text(one)) is not None and text == scalar_text(other))
