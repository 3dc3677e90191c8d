"""Format 1 of a cell: a small sealed value that processes change in turn."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from taintguard.errors import LedgerError
from taintguard.ledger.backend import Backend, CellRow
from taintguard.ledger.keys import Key, Keyring

VERSION = 1


class Cell(NamedTuple):
    data: bytes
    expires_at: int | None = None


class Cells:
    """The cells of one kind, by name. A name is kept only as a keyed hash."""

    def __init__(self, backend: Backend, keys: Keyring, kind: str) -> None:
        self._backend = backend
        self._keys = keys
        self._kind = kind

    def read(self, names: Collection[str], deadline: float) -> dict[str, Cell]:
        addresses = self._addresses(names, deadline)
        return self._by_name(self._backend.find_cells(list(addresses), deadline), addresses)

    def change(
        self, names: Collection[str], change: Callable[[dict[str, Cell]], Mapping[str, Cell]], deadline: float
    ) -> None:
        """Atomically put what `change` returns in place of the cells that it is given."""
        addresses = self._addresses(names, deadline)

        def change_rows(rows: list[CellRow]) -> list[CellRow]:
            return [self.seal(name, cell) for name, cell in change(self._by_name(rows, addresses)).items()]

        self._backend.change_cells(list(addresses), change_rows, deadline)

    def all(self, deadline: float) -> Iterator[Cell | None]:
        """With None for each that is damaged."""
        return map(self._unseal, self._backend.cells_of_kind(self._kind, deadline))

    def _addresses(self, names: Collection[str], deadline: float) -> dict[bytes, str]:
        # A cell moves to the key of whoever last wrote it, and one that we cannot find would pass for empty.
        if not all(map(self._keys.sealer, self._backend.key_ids(deadline))):
            raise LedgerError("this process lacks one of the ledger's keys; give it all in TAINTGUARD_KEYS")
        return {self._address(key, name): name for name in names for key in self._keys.finding}

    def _address(self, key: Key, name: str) -> bytes:
        return key.fingerprint(f"cell {self._kind}\0".encode(), name.encode())

    def _by_name(self, rows: list[CellRow], addresses: Mapping[bytes, str]) -> dict[str, Cell]:
        cells = {addresses[row.address]: cell for row in rows if (cell := self._unseal(row))}
        if len(cells) < len(rows):
            raise LedgerError(f"a row of kind '{self._kind}' in the table 'cells' is forged or damaged")
        return cells

    def seal(self, name: str, cell: Cell) -> CellRow:
        key = self._keys.writing
        row = CellRow(self._address(key, name), self._kind, cell.expires_at, VERSION, key.id, b"")
        return row._replace(sealed=key.seal(cell.data, _context(row)))

    def _unseal(self, row: CellRow) -> Cell | None:
        key = self._keys.sealer(row.key_id)
        if key is None or row.version != VERSION or not isinstance(row.address, bytes):
            return None
        data = key.unseal(row.sealed, _context(row))
        return None if data is None else Cell(data, row.expires_at)


def _context(row: CellRow) -> bytes:
    return f"cell {VERSION} {row.kind} {row.expires_at or 0} ".encode() + row.address
