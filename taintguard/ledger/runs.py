"""Saved runs. Each is a head and a chain of segments, to which any process can append."""

import secrets
from collections.abc import Iterator

import msgspec

from taintguard.errors import LedgerError
from taintguard.ledger.cells import Cell, Cells, decoder
from taintguard.ledger.records import now

KEPT = 30 * 86_400 * 1_000_000  # microseconds after the last save, at least; at most twice that
_SEGMENTS_PER_PAGE = 1000


class Head(msgspec.Struct, frozen=True):
    agent: str | None
    session: str | None
    limits: list[list[str]]  # lists of tools, of which a tool must be in each
    counted_as: str | None = None  # for limits per run
    chain: str = msgspec.field(default_factory=secrets.token_hex)
    segments: int = 0
    expires_at: int = 0


_decode = decoder(Head)


class SavedRuns:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def head(self, name: str, deadline: float) -> Head | None:
        cell = self._cells.read([name], deadline).get(name)
        return _decode(cell.data) if cell else None

    def segments(self, head: Head, first: int, deadline: float) -> list[bytes]:
        found = []
        for names in _pages(head, first):
            cells = self._cells.read(names, deadline)
            if len(cells) < len(names):
                raise LedgerError("a part of the saved run is missing")
            found += [cells[name].data for name in names]
        return found

    def append(self, name: str, head: Head, segment: bytes, deadline: float) -> Head | None:
        """Returns the new head, or None if another process has appended since `head` was read."""
        expires_at = head.expires_at
        if expires_at < now() + KEPT:
            expires_at = now() + 2 * KEPT
            for names in _pages(head, 0):
                self._cells.change(
                    names,
                    lambda cells: {n: Cell(cell.data, expires_at) for n, cell in cells.items()},
                    deadline,
                )
        new = msgspec.structs.replace(head, segments=head.segments + 1, expires_at=expires_at)
        last, is_current = f"{head.chain} {head.segments}", False

        def add(cells: dict[str, Cell]) -> dict[str, Cell]:
            nonlocal is_current
            is_current = _decode(cells[name].data) == head if name in cells else not head.segments
            added = {name: Cell(msgspec.json.encode(new), expires_at), last: Cell(segment, expires_at)}
            return added if is_current else cells

        self._cells.change([name, last], add, deadline)
        return new if is_current else None


def _pages(head: Head, first: int) -> Iterator[list[str]]:
    for start in range(first, head.segments, _SEGMENTS_PER_PAGE):
        yield [f"{head.chain} {at}" for at in range(start, min(start + _SEGMENTS_PER_PAGE, head.segments))]
