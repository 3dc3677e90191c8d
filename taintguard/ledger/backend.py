"""All that a database must do for the ledger. It sees only keyed hashes and sealed bytes."""

from collections.abc import Callable, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple, Protocol, get_type_hints

from taintguard.errors import LedgerError

EVENTS_PER_PAGE = 5_000
AFTER_ANY_SUFFIX = b"\xff" * 18  # a prefix and this sort after every address that starts with the prefix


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


class LinkRow(NamedTuple):
    source: bytes
    at: int
    run_id: str
    source_at: int


# What each table holds in every database, beside the order of its rows.
COLUMNS: dict[str, dict[str, type]] = {
    "keys": {"key_id": str, "added_at": int},
    "records": get_type_hints(RecordRow),
    "events": get_type_hints(EventRow),
    "cells": get_type_hints(CellRow) | {"expires_at": int},
    "links": get_type_hints(LinkRow),
}

Sql = tuple[str, Sequence[object]]  # in the dialect of `sql.py`, with its parameters
RowId = tuple[int, bytes]  # a record's place in the order of writing, and its address


class Committed(NamedTuple):
    added: RowId
    earlier: list[RowId]  # the records that it would replace


class Backend(Protocol):
    """Each method raises `LedgerError` on any fault, and by `deadline` on the monotonic clock.

    A change is on the disk when its method returns. Unless the backend was opened with `fsync`, events need
    not be, nor records of content that has none: losing those makes no item more trusted.
    """

    def key_ids(self, deadline: float) -> list[str]:
        """In the order in which they were registered."""

    def add_key_ids(self, key_ids: Sequence[str], deadline: float) -> bool:
        """Register keys, unless the ledger has some and shares none of these."""

    def add_records(
        self,
        rows: Sequence[RecordRow],
        rivals: Sequence[Sequence[bytes]],
        deadline: float,
        also: Sequence[Sql] = (),
    ) -> list[Committed]:
        """Commit `rows` and `also` together. For each row, find the records that were at its `rivals`."""

    def remove_records(self, ids: Sequence[RowId], deadline: float) -> None: ...

    def find_records(self, prefixes: Sequence[bytes], deadline: float) -> list[list[RecordRow]]:
        """For each prefix, the records whose address starts with it, oldest first."""

    def add_events(self, rows: Sequence[EventRow], deadline: float, also: Sequence[Sql] = ()) -> None: ...

    def events_of(self, run_id: str, deadline: float) -> list[EventRow]: ...

    def events_of_kind(
        self, kind: str, since: int, after: int, deadline: float
    ) -> list[tuple[int, EventRow]]:
        """One page of the events from the time `since`, each with the place `after` which the next starts.

        The pages hold each event that was committed before the first page, once. Later ones may be missed.
        """

    def find_cells(self, addresses: Sequence[bytes], deadline: float) -> list[CellRow]:
        """Like the other methods for cells, it leaves out those that have expired."""

    def cells_of_kind(self, kind: str, deadline: float) -> list[CellRow]: ...

    def change_cells(
        self, addresses: Sequence[bytes], change: Callable[[list[CellRow]], list[CellRow]], deadline: float
    ) -> None:
        """Replace the cells at `addresses` with what `change` makes of them. Nothing comes between."""

    def select(self, query: str, parameters: Sequence[object], deadline: float) -> list[tuple[Any, ...]]:
        """In SQLite, a damaged row can hold any type in any column."""

    def execute(self, statements: Sequence[Sql], deadline: float) -> list[list[tuple[Any, ...]]]:
        """One transaction, which must be harmless to commit twice. Returns the rows of each statement."""

    def file(self) -> Path | None:
        """SQLite's."""

    def close(self) -> None: ...


def accepts_keys(known: Sequence[str], offered: Sequence[str]) -> bool:
    return not known or not set(known).isdisjoint(offered)


def contents_of(rivals: Sequence[Sequence[bytes]]) -> list[bytes]:
    """The fingerprints with which these addresses start."""
    return [address[:32] for each in rivals for address in each]


def checked_version(version: int, migrations: Sized, ledger: object) -> int:
    if version > len(migrations):
        raise LedgerError(f"{ledger} was written by a newer taintguard; upgrade this one")
    return version
