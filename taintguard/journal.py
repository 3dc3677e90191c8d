"""Format 1 of a saved run: the steps by which it came to know what it knows. docs/format.md describes it."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from taintguard.errors import LedgerError
from taintguard.ledger.records import UNREADABLE, Claim
from taintguard.lineage import Author
from taintguard.values.content import JsonText

INFLUENCED = 0  # the log of what was passed while influenced; each call has another of its own


class Leaves:
    """Wrapped, so that a leaf that is JSON is still known for one when it is read back."""

    __slots__ = ("texts",)

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts


class _Entry(msgspec.Struct, frozen=True, tag=str.lower, array_like=True):
    pass


class Passed(_Entry, frozen=True):
    """What a later result may echo. None could not be read, and so may have been anything."""

    log: int
    leaves: Leaves | None


class Echoing(msgspec.Struct, frozen=True, array_like=True):
    """Of a call's result: that call's log, and the arguments that it vouches for."""

    log: int
    vouched: Sequence[str]


class Learned(_Entry, frozen=True):
    leaves: Leaves
    proven: frozenset[str]
    suspected: frozenset[str]
    whole: bool = False
    echo: Echoing | None = None
    by: Author | None = None
    within: Sequence[str] = ()  # the runs around that one
    via: str | None = None  # for a field, the origin of the result that held it


class Restored(_Entry, frozen=True):
    """An item or a message, whose values its claims name."""

    leaves: Leaves
    claims: Sequence[Claim]
    by: Sequence[Author] = ()  # of each claim
    store: str | None = None


class Said(_Entry, frozen=True):
    principal: str | None
    leaves: Leaves
    by: Author | None = None
    within: Sequence[str] = ()


class Seen(_Entry, frozen=True):
    """The digests of messages that are part of the conversation."""

    digests: Sequence[str]


class Labelled(_Entry, frozen=True):
    """The run's label, with the origins that are new."""

    trusted: bool
    internal: bool
    origins: frozenset[str]


class Saved(_Entry, frozen=True):
    """Whoever resumes the run descends from the one that saved it."""

    by: Author


Entry = Passed | Learned | Restored | Said | Seen | Labelled | Saved


def encode(entries: Sequence[Entry]) -> bytes:
    # Not msgspec's JSON, which refuses a lone surrogate. Nor escapes, which could join two and shift a place.
    plain = msgspec.to_builtins(entries, enc_hook=_from_leaves, order="deterministic")
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")


def decode(data: bytes) -> list[Entry]:
    try:
        plain = json.loads(data.decode("utf-8", "surrogatepass"))
        return msgspec.convert(plain, list[Entry], dec_hook=_to_leaves)
    except UNREADABLE:
        raise LedgerError("a part of the saved run is damaged") from None


def _from_leaves(leaves: Leaves) -> list[str | list[str]]:
    return [[str.__str__(text)] if isinstance(text, JsonText) else text for text in leaves.texts]


def _to_leaves(kind: type, plain: Any) -> Leaves:
    texts = msgspec.convert(plain, list[str | tuple[str]])
    return Leaves([text if isinstance(text, str) else JsonText(text[0]) for text in texts])
