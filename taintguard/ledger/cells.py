"""Format 1 of a cell: a small sealed value that processes change in turn."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from taintguard.errors import LedgerError
from taintguard.ledger.backend import Backend, CellRow
from taintguard.ledger.keys import Key, Keyring, Ring
from taintguard.ledger.records import UNREADABLE

VERSION = 1

_Held = TypeVar("_Held")


class Cell(NamedTuple):
    data: bytes
    expires_at: int | None = None


def checked(decode: Callable[[bytes], _Held], data: bytes) -> _Held:
    """What is soundly sealed and yet makes no sense is a fault of the ledger too."""
    try:
        return decode(data)
    except (*UNREADABLE, ZeroDivisionError):
        raise LedgerError("a row in the table 'cells' is damaged") from None


def decoder(kind: type[_Held]) -> Callable[[bytes], _Held]:
    """Reads a cell's JSON."""
    return partial(checked, msgspec.json.Decoder(kind).decode)


def held_in(cell: Cell | None, decode: Callable[[bytes], _Held]) -> _Held | None:
    """For `Cells.all`, where one that is damaged must not hide the rest."""
    with suppress(LedgerError):
        return decode(cell.data) if cell else None
    return None


class Cells:
    """The cells of one kind, by name. A name is kept only as a keyed hash."""

    def __init__(self, backend: Backend, keys: Keyring, kind: str) -> None:
        self._backend = backend
        self._keys = keys
        self._kind = kind

    def read(self, names: Collection[str], deadline: float) -> dict[str, Cell]:
        while True:
            ring, addresses = self._addresses(names, deadline)
            rows = self._backend.find_cells(list(addresses), deadline)
            if self._keys.is_current(ring):
                return self._by_name(rows, addresses, ring)

    def change(
        self, names: Collection[str], change: Callable[[dict[str, Cell]], Mapping[str, Cell]], deadline: float
    ) -> None:
        """Atomically put what `change` returns in place of the cells that it is given."""
        is_done = False

        def change_rows(rows: list[CellRow]) -> list[CellRow]:
            nonlocal is_done
            # While we waited for the lock, another process may have moved a cell to a key that is new to us.
            if not (is_done := self._keys.is_current(ring)):
                return rows
            changed = change(self._by_name(rows, addresses, ring))
            return [self.seal(name, cell, ring.writing) for name, cell in changed.items()]

        while not is_done:
            ring, addresses = self._addresses(names, deadline)
            self._backend.change_cells(list(addresses), change_rows, deadline)

    def all(self, deadline: float) -> Iterator[Cell | None]:
        """With None for each that is damaged."""
        rows = self._backend.cells_of_kind(self._kind, deadline)
        sealers = self._keys.follow(deadline).sealers
        return (unseal(row, sealers) for row in rows)

    def _addresses(self, names: Collection[str], deadline: float) -> tuple[Ring, dict[bytes, str]]:
        # A cell moves to the key of whoever last wrote it, and one that we cannot find would pass for empty.
        is_known = tuple(self._backend.key_ids(deadline)) == self._keys.ring.registered
        is_settled = is_known and not self._keys.ring.missing
        ring = (self._keys.follow if is_settled else self._keys.sync)(deadline).complete()
        return ring, {self.address(key, name): name for name in names for key in ring.finding}

    def address(self, key: Key, name: str) -> bytes:
        return key.fingerprint(f"cell {self._kind}\0".encode(), name.encode())

    def _by_name(self, rows: list[CellRow], addresses: Mapping[bytes, str], ring: Ring) -> dict[str, Cell]:
        cells = {addresses[row.address]: cell for row in rows if (cell := unseal(row, ring.sealers))}
        if len(cells) < len(rows):
            raise LedgerError(f"a row of kind '{self._kind}' in the table 'cells' is forged or damaged")
        return cells

    def seal(self, name: str, cell: Cell, key: Key) -> CellRow:
        return seal(self.address(key, name), self._kind, cell, key)


def seal(address: bytes, kind: str, cell: Cell, key: Key) -> CellRow:
    row = CellRow(address, kind, cell.expires_at, VERSION, key.id, b"")
    return row._replace(sealed=key.seal(cell.data, _context(row)))


def unseal(row: CellRow, sealers: Mapping[str, Key]) -> Cell | None:
    key = sealers.get(row.key_id)
    if key is None or row.version != VERSION or not isinstance(row.address, bytes):
        return None
    data = key.unseal(row.sealed, _context(row))
    return None if data is None else Cell(data, row.expires_at)


def _context(row: CellRow) -> bytes:
    return f"cell {VERSION} {row.kind} {row.expires_at or 0} ".encode() + row.address
