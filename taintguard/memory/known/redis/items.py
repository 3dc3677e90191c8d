"""How Redis's values become items. The keys and contents made here are part of the stored format."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from taintguard.memory.kinds import Scrub
from taintguard.memory.method import Found, Reading
from taintguard.values.places import MASK
from taintguard.values.shapes import BYTES, scalar_text

_PRINTABLE = re.compile(rb"[\t\n\r -~]{8,}")
_BINARY = "binary value"


class Place(NamedTuple):
    """Where an item is. `kind` is a type of value, or "name" for the name of a key or a field itself."""

    kind: str
    names: tuple[Any, ...]

    def key(self, client: Any) -> tuple[Any, ...]:
        pool = getattr(client, "connection_pool", None)  # a cluster has none, and only database 0
        database = pool.connection_kwargs.get("db") if pool else None
        return (int(database or 0), self.kind, *map(content_of, self.names))


def content_of(value: Any) -> Any:
    """The same for what is sent as for what comes back. Binary data counts as its digest and its text."""
    if isinstance(value, Mapping):  # an entry of a stream
        return tuple(content_of(part) for field in value.items() for part in field)
    if _is_binary(value):
        return (hashlib.sha256(data := bytes(value)).hexdigest(), *_PRINTABLE.findall(data))
    if isinstance(value, int | float):
        return repr(value)
    return scalar_text(value)  # None for a type that the client refuses to send


def found_at(client: Any, value: Any, places: Iterable[Place], *names: Any) -> Found:
    """`names` came with the value, so without a record they are unknown too."""
    content = content_of(value)
    readings = [] if content is None else [Reading(content, place.key(client)) for place in places]
    return Found([*names, value], readings)


def redacted(value: Any, scrub: Scrub) -> Any:
    """In binary data only stretches of text are searched, since noise can look like a secret."""
    if _is_binary(value):
        data = bytes(value)
        clean = _PRINTABLE.sub(lambda text: _same_length(scrub(text[0]), len(text[0])), data)
        return value if clean == data else clean
    if not isinstance(value, Mapping) or not any(map(_is_binary, value.values())):
        return scrub(value)
    # The fields go together, since a name can mark a secret.
    fields = scrub({name: _BINARY if _is_binary(each) else each for name, each in value.items()})
    pairs = zip(fields.items(), value.values(), strict=True)
    return {name: redacted(old, scrub) if new is _BINARY else new for (name, new), old in pairs}


def _same_length(text: bytes, length: int) -> bytes:
    """Formats such as pickle state a string's length, and would no longer load."""
    if len(text) == length:
        return text
    before, _, after = text.rpartition(MASK.encode())
    return (before.ljust(length - len(after), b"*") + after)[:length]


def _is_binary(value: Any) -> bool:
    if isinstance(value, BYTES):
        try:
            bytes(value).decode()
        except UnicodeDecodeError:
            return True
    return False
