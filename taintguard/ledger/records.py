"""Format 1 of a record: what is known of one item. docs/format.md describes it."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Annotated

import msgspec

from taintguard.labels import UNKNOWN_LABEL, Label, Provenance
from taintguard.ledger.backend import RecordRow
from taintguard.ledger.keys import Key, Keyring
from taintguard.lineage import Author, Moment
from taintguard.revoking import InForce, voided
from taintguard.values.content import Content
from taintguard.values.places import Place, Span

VERSION = 1
KEYED, UNKEYED = b"k", b"u"
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)  # what decoding damaged JSON raises
_Index = Annotated[int, msgspec.Meta(ge=0)]
_provenance_of = itemgetter(3)
SpanId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}-[0-9a-f]{16}\Z")]


def now() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1000


def new_id() -> str:
    """Sorts by time, so that an index of ids grows at one end."""
    return f"{now():014x}{os.urandom(9).hex()}"


class Claim(msgspec.Struct, frozen=True, omit_defaults=True):
    """The writer's label and the origins of the item's values, as its principal saw them."""

    principal: str | None
    trusted: bool
    internal: bool
    origins: list[str]
    provenances: list[tuple[list[str], list[str]]]
    places: list[tuple[_Index, int, int, _Index, tuple[Span, ...] | None]]
    via: list[tuple[str, str]] = msgspec.field(default_factory=list)  # a field's origin, and its tool's

    def __post_init__(self) -> None:
        if self.places and max(map(_provenance_of, self.places)) >= len(self.provenances):
            raise ValueError("a place names no provenance")

    @classmethod
    def of(
        cls, principal: str | None, label: Label, places: Iterable[Place], via: Iterable[tuple[str, str]] = ()
    ) -> "Claim":
        numbers: dict[Provenance, int] = {}
        provenances: list[tuple[list[str], list[str]]] = []
        rows = []
        for place in places:
            if (number := numbers.setdefault(its := place.provenance, len(numbers))) == len(provenances):
                provenances.append((sorted(its.proven), sorted(its.suspected)))
            rows.append((place.leaf, place.start, place.end, number, place.muted))
        return cls(principal, label.trusted, label.internal, sorted(label.origins), provenances, rows, [*via])

    @property
    def label(self) -> Label:
        return Label(self.trusted, self.internal, frozenset(self.origins))

    @property
    def value_origins(self) -> set[str]:
        return set().union(*chain.from_iterable(self.provenances))

    def under(
        self, in_force: InForce, by: Author | None, store: str | None, leaves: Sequence[str]
    ) -> tuple["Claim", list[str]]:
        """What revocations leave of it, and the origin that marks it if they reach it."""
        origins = self.origins if store is None else [*self.origins, f"memory:{store}"]
        if not (found := in_force.second_hand(origins, by, self.principal, leaves)):
            return self, []
        mark, lost = found
        if lost is not None:
            lost |= {origin for origin, tool in self.via if tool in lost}
        whole = (
            Provenance(frozenset(proven), frozenset(suspected)) for proven, suspected in self.provenances
        )
        left = (voided(each, each.proven if lost is None else lost, mark) for each in whole)
        provenances = [(sorted(each.proven), sorted(each.suspected)) for each in left]
        return msgspec.structs.replace(self, provenances=provenances), [mark]

    def places_for(self, listener: str | None) -> Iterator[Place]:
        provenances = [
            Provenance(frozenset(proven), frozenset(suspected)).retold(self.principal, listener)
            for proven, suspected in self.provenances
        ]
        return (
            Place(leaf, start, end, provenances[at], muted) for leaf, start, end, at, muted in self.places
        )


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    at: Moment
    store: str
    run: str
    claim: Claim
    agent: str | None = None
    session: str | None = None
    span: SpanId | None = None  # "<trace id>-<span id>" of the write
    linked: bool = False  # the ledger holds the links of its run

    @property
    def author(self) -> Author:
        return Author(self.run, self.at, self.linked)


# Takes the place of an erased record, which may have been its item's least trusted.
ERASED = Record("", 0, "", "", Claim.of(None, UNKNOWN_LABEL, ()))


class Item(msgspec.Struct, frozen=True):
    """Content in a store, and its key if the call shows one."""

    store: str
    content: Content
    key: Content | None

    @property
    def leaves(self) -> list[str]:
        """What a record's places point into."""
        return self.content.leaves + self.key.leaves if self.key else self.content.leaves

    def fingerprint(self, key: Key) -> bytes:
        # With the count, a reader that finds other leaves than the writer did finds no record either.
        return key.fingerprint(self._header(f"item {len(self.content.leaves)}"), self.content.canonical)

    def key_slot(self, key: Key, item_key: Content) -> bytes:
        return KEYED + key.fingerprint(self._header("key"), item_key.canonical)[:16]

    def address(self, key: Key, claim: Claim) -> bytes:
        """Records at one address replace each other: a rewrite of one key, or the same claim made again."""
        if self.key is not None:
            return self.fingerprint(key) + self.key_slot(key, self.key)
        return self.fingerprint(key) + UNKEYED + key.fingerprint(self._header("claim"), _encode(claim))[:16]

    def _header(self, purpose: str) -> bytes:
        return f"{purpose}\0{self.store}\0".encode()


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


def seal(record: Record, address: bytes, key: Key) -> RecordRow:
    return RecordRow(address, VERSION, key.id, key.seal(_encode(record), _context(address)))


def unseal(row: RecordRow, keys: Keyring) -> Record | None:
    """None for a row that is forged, moved, damaged or of a later format."""
    key = keys.sealer(row.key_id)
    if key is None or row.version != VERSION or not (data := key.unseal(row.sealed, _context(row.address))):
        return None
    try:
        return _decode(data)
    except UNREADABLE:
        return None


def _context(address: bytes) -> bytes:
    return b"record %d " % VERSION + address
