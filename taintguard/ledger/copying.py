"""Copying a SQLite ledger into PostgreSQL. Rows stay sealed, so it needs no key."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from taintguard.errors import LedgerError
from taintguard.ledger.backend import COLUMNS, accepts_keys
from taintguard.ledger.connections import fault_in
from taintguard.ledger.postgres.connection import COMMIT, FSYNC, Connection, Rows
from taintguard.ledger.postgres.pool import Pool
from taintguard.ledger.postgres.schema import FIND_LEDGER, KEY_IDS, insert, migrate
from taintguard.ledger.sqlite import registered_key_ids, schema_version

_BATCH_ROWS = 2_000
_BATCH_BYTES = 4_000_000
_BLANKS: dict[type, object] = {bytes: b"", str: "", int: -1}
_MAX_INDEXED = 200  # longer than any sound address or name, and short enough for PostgreSQL's indexes


def copy_ledger(path: Path, url: str, timeout: float, progress: Callable[[int, int], None]) -> dict[str, int]:
    """The number of rows in each table. `timeout` is for each step; `progress` gets rows done and in all."""
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=timeout, uri=True)) as source,
            closing(Pool(url)) as pool,
        ):
            source.text_factory = lambda data: data.decode(errors="replace").replace("\0", "?")
            source.execute("BEGIN")  # one snapshot, whoever writes meanwhile
            counts = _count_rows(source, path)
            with pool.transaction(time.monotonic() + timeout, FIND_LEDGER) as (destination, [exists]):
                migrate(destination, bool(exists))
                _claim(destination, registered_key_ids(source))
                done, total = 0, sum(counts.values())
                progress(done, total)
                for table in filter(counts.get, COLUMNS):
                    for batch in _batches(source, table):
                        destination.deadline = time.monotonic() + timeout
                        destination.send(insert(table, batch))
                        progress(done := done + len(batch), total)
                destination.send(FSYNC, COMMIT)
    except sqlite3.Error as error:
        raise fault_in(path, error) from None
    return counts


def _count_rows(source: sqlite3.Connection, path: Path) -> dict[str, int]:
    schema_version(source, path)  # refuses a later one; an earlier one lacks some tables
    tables = {name for (name,) in source.execute("SELECT name FROM sqlite_master")}
    return {
        table: source.execute(f"SELECT count(*) FROM {table}").fetchone()[0] if table in tables else 0
        for table in COLUMNS
    }


def _claim(destination: Connection, key_ids: list[str]) -> None:
    """Keep writers out until the commit, and see that none came before."""
    tables = ", ".join(f"taintguard_{table}" for table in COLUMNS)
    _, known, *held = destination.send(
        (f"LOCK TABLE {tables} IN EXCLUSIVE MODE", ()),
        KEY_IDS,
        *((f"SELECT 1 FROM taintguard_{table} LIMIT 1", ()) for table in COLUMNS if table != "keys"),
    )
    if any(held):
        raise LedgerError("That database already holds a ledger with data in it, so nothing was copied.")
    # A guard that only opened it registered a key, but sealed nothing. One that shares a key may still write.
    if not accepts_keys([key_id for (key_id,) in known], key_ids):
        destination.send(("DELETE FROM taintguard_keys", ()))


def _batches(source: sqlite3.Connection, table: str) -> Iterator[Rows]:
    columns = COLUMNS[table]
    batch: Rows = []
    size = 0
    order = "" if table == "links" else "ORDER BY rowid"
    for row in source.execute(f"SELECT {', '.join(columns)} FROM {table} {order}"):
        batch.append(tuple(map(_fitted, row, columns, columns.values())))
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _fitted(value: object, column: str, kind: type) -> object:
    """A damaged row can hold anything in SQLite. Left out, it would stop counting against its item."""
    if not isinstance(value, kind):
        return None if column == "expires_at" else _BLANKS[kind]
    return value[:_MAX_INDEXED] if isinstance(value, bytes | str) and column != "sealed" else value
