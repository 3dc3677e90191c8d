"""What every key-value store accepts, and the form in which it keeps it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from taintguard.errors import ContentError, StoreError, report
from taintguard.stores.protocol import Entry
from taintguard.values.content import MAX_SIZE, flatten

FORMAT = 1
MAX_KEY = 2048  # with a namespace, it fits an index of PostgreSQL's
MAX_NAMESPACE = 200
DAMAGED = {"__taintguard__": "damaged"}  # the metadata that a damaged entry is listed with
_MAX_DEPTH = 100


class Row(NamedTuple):
    """An entry that cannot be changed through anything that a caller holds."""

    value: str
    metadata: str  # JSON
    created_at: str  # ISO 8601
    expires_at_turn: int | None

    @classmethod
    def of(cls, value: object, metadata: object, turn: object = None, created_at: str | None = None) -> "Row":
        value, metadata = checked_text(value, "a value"), checked_metadata(metadata)
        created = datetime.now(UTC) if created_at is None else datetime.fromisoformat(created_at)
        created = created if created.tzinfo else created.replace(tzinfo=UTC)
        turn = None if turn is None else checked_turn(turn)
        return cls(value, metadata, created.astimezone(UTC).isoformat(), turn)

    def entry(self, key: str) -> Entry:
        return Entry(
            key=key,
            value=self.value,
            metadata=json.loads(self.metadata),
            created_at=datetime.fromisoformat(self.created_at),
            expires_at_turn=self.expires_at_turn,
        )


class Damaged(StoreError):
    """The store answers, but one entry cannot be used."""


def decoded(where: str, parts: Sequence[Any]) -> Row:
    """The parts of a row, as bytes from a server where anyone may have changed them."""
    value, metadata, created_at, turn = parts
    # The cause may hold content.
    with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return Row.of(value.decode(), json.loads(metadata), int(turn) if turn else None, created_at.decode())
    raise Damaged(f"The entry in {where} is damaged. Repair it on the server, or delete its key.")


def listed(where: str, found: Iterable[Sequence[Any]]) -> dict[str, Row]:
    """Keys, each with its parts. A damaged row is named in the result, since a message must hold no key."""
    rows = {}
    for name, *parts in found:
        try:
            key = checked_key(name.decode())
            rows[key] = decoded(where, parts)
        except Damaged:
            rows[key] = Row.of("", DAMAGED, None, "1970-01-01")
            report(f"An entry in {where} is damaged. The store lists it with the metadata {DAMAGED}.")
        except ValueError:
            report(f"A row in {where} has a key that no store can write, and is left out. Remove it there.")
    return rows


def check_format(found: object, where: str) -> None:
    if type(found) is not int or found != FORMAT:
        is_newer = type(found) is int and found > FORMAT
        problem = (
            "is in a newer format: upgrade taintguard"
            if is_newer
            else "has a format that is no known whole number"
        )
        raise StoreError(f"{where} {problem}.")


def checked_text(text: object, what: str, limit: int = MAX_SIZE) -> str:
    if not isinstance(text, str):
        raise ContentError(f"{what} must be a string, not {type(text).__name__}")
    try:
        is_too_long = len(text) > limit or len(text.encode()) > limit
    except UnicodeError:
        raise ContentError(f"{what} holds a lone surrogate, which UTF-8 cannot encode") from None
    if is_too_long:
        raise ContentError(f"{what} is longer than the limit of {limit:,} bytes")
    return str.__str__(text)  # of a subclass, only the text


def checked_key(key: object, what: str = "a key", limit: int = MAX_KEY) -> str:
    if not (text := checked_text(key, what, limit)) or "\0" in text:
        raise ContentError(f"{what} must not be empty or hold a NUL character")
    return text


def checked_turn(turn: object) -> int:
    if isinstance(turn, bool) or not isinstance(turn, int) or not 0 <= turn < 2**63:
        raise ContentError("expires_at_turn must be a whole number from 0 to 2**63 - 1")
    return int(turn)


def checked_timeout(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= 86400:
        raise ContentError("timeout must be a number of seconds, above 0 and at most a day")
    return seconds


def checked_metadata(metadata: object) -> str:
    if metadata is None:
        return "{}"
    if not isinstance(metadata, Mapping):
        raise ContentError(f"metadata must be a dict, not {type(metadata).__name__}")
    try:
        flatten(metadata)  # for its limits, before anything is copied
        text = json.dumps(_plain(metadata, 0), ensure_ascii=False)
    except ContentError as error:
        raise ContentError(f"metadata must be JSON: {str(error).partition(':')[0]}") from None
    return checked_text(text, "metadata")


def _plain(node: object, depth: int) -> Any:
    """Refuses whatever JSON would give back as something else."""
    if depth > _MAX_DEPTH:
        raise ContentError(f"it is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(node, Mapping):
        if not all(isinstance(name, str) for name in node):
            raise ContentError("it has a key that is not a string")
        return {name: _plain(value, depth + 1) for name, value in node.items()}
    if isinstance(node, list):
        return [_plain(value, depth + 1) for value in node]
    if isinstance(node, float) and not math.isfinite(node):
        raise ContentError("it holds a number that is not finite")
    if not isinstance(node, str | int | float | None):
        raise ContentError(f"it holds a {type(node).__name__}")
    return node
