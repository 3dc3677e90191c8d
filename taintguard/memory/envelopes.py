"""Taking an item out of what a store put around it."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from taintguard.memory.method import ABSENT, Reading
from taintguard.values.shapes import attributes_of, scalar_text

_SCORES = ("score", "distance", "similarity")
_KEYS = ("id", "key")
_CONTENTS = ("text", "content", "value")
# An id of the store's own making is too plain to carry a message: 17, n17, a UUID, a hash.
_SERIAL = re.compile(r"[A-Za-z]{0,8}[-_:]?[0-9]{1,12}|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{4,44}")


def usual_readings(entry: Any, key: Any, harmless: Collection[str | int] = ()) -> Iterator[Reading]:
    """The entry itself, then without a score or an id, then the text inside it."""
    yield Reading(entry, key)
    if not (fields := attributes_of(entry)):
        return
    rest = {
        name: value for name, value in fields.items() if name not in harmless and not _is_score(name, value)
    }
    key_names = [name for name in _KEYS if name in rest]
    if len(rest) < len(fields):
        yield Reading(rest, key)
    for name in key_names:
        without = {other: value for other, value in rest.items() if other != name}
        yield _keyed(without, key, rest[name], {})
    for content_name in _CONTENTS:
        if content_name in rest:
            for name in key_names or [""]:
                added = {
                    other: value
                    for other, value in rest.items()
                    if other not in (content_name, name or content_name)
                }
                yield _keyed(rest[content_name], key, rest[name] if name else ABSENT, added)


def described_readings(
    entry: Any,
    key: Any,
    content_field: str | int | None,
    key_field: str | int | None,
    harmless: Collection[str | int],
) -> Iterator[Reading]:
    """The one reading that a profile spells out."""
    is_row = isinstance(entry, list | tuple) and int in (type(content_field), type(key_field))
    fields = dict(enumerate(entry)) if is_row else attributes_of(entry) or {}
    rest = {
        name: value for name, value in fields.items() if name not in harmless and not _is_score(name, value)
    }
    shown_key = ABSENT if key_field is None else rest.pop(key_field, ABSENT)
    if content_field is None:
        yield _keyed(entry, key, shown_key, {})  # the key may have been in the item all along
        yield _keyed(rest, key, shown_key, {})
    elif content_field in rest:
        yield _keyed(rest.pop(content_field), key, shown_key, rest)


def _is_score(name: object, value: object) -> bool:
    return name in _SCORES and (
        value is None or (isinstance(value, int | float) and not isinstance(value, bool))
    )


def _keyed(content: Any, asked_key: Any, shown_key: Any, added: Mapping[Any, Any]) -> Reading:
    key = shown_key if asked_key is ABSENT else asked_key
    extras = {name: value for name, value in added.items() if not (name in _KEYS and _is_same(value, key))}
    if shown_key is not ABSENT and not _is_same(shown_key, key):
        extras["id"] = shown_key
    is_vouched = (
        asked_key is not ABSENT or shown_key is ABSENT or _SERIAL.fullmatch(scalar_text(shown_key) or "")
    )
    return Reading(content, key, [extras] if extras else (), () if is_vouched else [shown_key])


def _is_same(one: Any, other: Any) -> bool:
    return one is other or ((text := scalar_text(one)) is not None and text == scalar_text(other))
