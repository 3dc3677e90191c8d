"""All that a database must do for the ledger. It sees only keyed hashes and sealed bytes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol


class RecordRow(NamedTuple):
    address: bytes
    version: int
    key_id: str
    sealed: bytes


class EventRow(NamedTuple):
    run_id: str
    number: int
    at: int
    kind: str
    version: int
    key_id: str
    sealed: bytes


class CellRow(NamedTuple):
    address: bytes
    kind: str
    expires_at: int | None
    version: int
    key_id: str
    sealed: bytes


RowId = tuple[int, bytes]  # a record's place in the order of writing, and its address


class Committed(NamedTuple):
    added: RowId
    earlier: list[RowId]  # the records that it would replace


class Backend(Protocol):
    """Each method raises `LedgerError` on any fault, and by `deadline` on the monotonic clock."""

    def key_ids(self, deadline: float) -> list[str]:
        """In the order in which they were registered."""

    def add_key_ids(self, key_ids: Sequence[str], deadline: float) -> bool:
        """Register keys, unless the ledger has some and shares none of these."""

    def add_records(
        self, rows: Sequence[RecordRow], rivals: Sequence[Sequence[bytes]], deadline: float
    ) -> list[Committed]:
        """Commit `rows` together. For each, also find the records that were at its `rivals` before any."""

    def remove_records(self, ids: Sequence[RowId], deadline: float) -> None: ...

    def find_records(self, prefixes: Sequence[bytes], deadline: float) -> list[list[RecordRow]]:
        """For each prefix, the records whose address starts with it, oldest first."""

    def add_events(self, rows: Sequence[EventRow], deadline: float) -> None: ...

    def events_of(self, run_id: str, deadline: float) -> list[EventRow]: ...

    def events_of_kind(
        self, kind: str, since: int, after: int, deadline: float
    ) -> list[tuple[int, EventRow]]:
        """One page of the events from the time `since`, each with the place `after` which the next starts."""

    def find_cells(self, addresses: Sequence[bytes], deadline: float) -> list[CellRow]:
        """Like the other methods for cells, it leaves out those that have expired."""

    def cells_of_kind(self, kind: str, deadline: float) -> list[CellRow]: ...

    def change_cells(
        self, addresses: Sequence[bytes], change: Callable[[list[CellRow]], list[CellRow]], deadline: float
    ) -> None:
        """Replace the cells at `addresses` with what `change` makes of them. Nothing comes between."""

    def close(self) -> None: ...
