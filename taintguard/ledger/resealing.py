"""Counting the rows that each key has sealed, and sealing them again in place, a few at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from taintguard.ledger import cells, events, records
from taintguard.ledger.backend import CellRow, EventRow, RecordRow, Sql
from taintguard.ledger.keys import Key
from taintguard.ledger.ledger import Ledger
from taintguard.ledger.sql import marks

_WINDOW = 10_000  # rows that one query passes over
_BATCH_ROWS = 200
_BATCH_BYTES = 2_000_000


class _Table(NamedTuple):
    place: str  # the primary key
    row: Any
    version: int
    context: Callable[[Any], bytes]


TABLES = {
    "records": _Table("seq", RecordRow, records.VERSION, lambda row: records._context(row.address)),
    "events": _Table("seq", EventRow, events.VERSION, events._context),
    "cells": _Table("address", CellRow, cells.VERSION, cells._context),
}


def count_by_key(ledger: Ledger, table: str) -> Counter[str]:
    counts = Counter[str]()
    for within, bounds in _windows(ledger, table):
        query = f"SELECT key_id, count(*) FROM {{{table}}} WHERE {within} GROUP BY key_id"
        for key_id, number in ledger.backend.select(query, bounds, ledger.deadline()):
            counts[str(key_id)] += number
    return counts


def reseal(ledger: Ledger, old: Key, advance: Callable[[int], None]) -> Counter[str]:
    """By table, how many rows `old` opened. Any other row is left as it is, and so stays damaged."""
    counts = Counter[str]()
    for name, table in TABLES.items():
        for places in _batches(ledger, name, old.id):
            rows = ledger.backend.select(
                f"""SELECT {table.place}, {", ".join(table.row._fields)} FROM {{{name}}}
                WHERE {table.place} IN {marks(places)} ORDER BY {table.place}""",  # as writers lock them
                places,
                ledger.deadline(),
            )
            new = ledger.keys.follow(ledger.deadline()).writing
            updates = [each for at, *row in rows if (each := _update(name, at, row, old, new))]
            if updates:
                ledger.backend.execute(updates, ledger.deadline())
            counts[name] += len(updates)
            advance(len(places))
    return counts


def _update(name: str, place: object, columns: list[Any], old: Key, new: Key) -> Sql | None:
    table = TABLES[name]
    row = table.row(*columns)
    if (row.key_id, row.version) != (old.id, table.version):
        return None
    if not isinstance(getattr(row, "address", b""), bytes):
        return None
    if (data := old.unseal(row.sealed, context := table.context(row))) is None:
        return None
    # No two seals are alike, so a row that a writer has replaced meanwhile is left alone.
    update = f"UPDATE {{{name}}} SET key_id = ?, sealed = ? WHERE {table.place} = ? AND sealed = ?"
    return update, [new.id, new.seal(data, context), place, row.sealed]


def _batches(ledger: Ledger, table: str, key_id: str) -> Iterator[list[object]]:
    place = TABLES[table].place
    for within, bounds in _windows(ledger, table):
        query = f"SELECT {place}, length(sealed) FROM {{{table}}} WHERE {within} AND key_id = ? ORDER BY 1"
        batch, size = [], 0
        for at, length in ledger.backend.select(query, [*bounds, key_id], ledger.deadline()):
            batch.append(at)
            size += length or 0
            if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def _windows(ledger: Ledger, table: str) -> Iterator[Sql]:
    """Conditions that cut a table along its primary key. An index of key ids would slow every write."""
    place = TABLES[table].place
    after, bounds = f"{place} IS NOT NULL", list[object]()
    while last := ledger.backend.select(
        f"SELECT {place} FROM {{{table}}} WHERE {after} ORDER BY 1 LIMIT 1 OFFSET {_WINDOW - 1}",
        bounds,
        ledger.deadline(),
    ):
        yield f"{after} AND {place} <= ?", [*bounds, *last[0]]
        after, bounds = f"{place} > ?", [*last[0]]
    yield after, bounds
