"""The SQLite ledger: one file in WAL mode, shared by threads, processes and forks."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any

from taintguard.errors import LedgerError
from taintguard.ledger.backend import (
    AFTER_ANY_SUFFIX,
    COLUMNS,
    EVENTS_PER_PAGE,
    CellRow,
    Committed,
    EventRow,
    RecordRow,
    RowId,
    Sql,
    accepts_keys,
    checked_version,
    contents_of,
)
from taintguard.ledger.connections import Connection, create_private_file, enter_wal_mode
from taintguard.ledger.records import now

# Append only: a ledger's `user_version` is the number of these that it has had.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE keys (key_id TEXT PRIMARY KEY, added_at INTEGER NOT NULL)",
        """CREATE TABLE records (
            seq INTEGER PRIMARY KEY, address BLOB NOT NULL,
            version INTEGER NOT NULL, key_id TEXT NOT NULL, sealed BLOB NOT NULL)""",
        "CREATE INDEX records_by_address ON records (address)",
        """CREATE TABLE events (
            seq INTEGER PRIMARY KEY, run_id TEXT NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL,
            kind TEXT NOT NULL, version INTEGER NOT NULL, key_id TEXT NOT NULL, sealed BLOB NOT NULL)""",
        "CREATE INDEX events_by_run ON events (run_id, number)",
    ),
    (
        """CREATE TABLE cells (
            address BLOB PRIMARY KEY, kind TEXT NOT NULL, expires_at INTEGER,
            version INTEGER NOT NULL, key_id TEXT NOT NULL, sealed BLOB NOT NULL)""",
        "CREATE INDEX cells_by_expiry ON cells (expires_at) WHERE expires_at IS NOT NULL",
        "CREATE INDEX cells_by_kind ON cells (kind)",
    ),
    (
        """CREATE TABLE links (
            source BLOB NOT NULL, at INTEGER NOT NULL, run_id TEXT NOT NULL, source_at INTEGER NOT NULL,
            PRIMARY KEY (source, at, run_id, source_at)) WITHOUT ROWID""",
        "CREATE INDEX links_by_run ON links (run_id, source, at, source_at)",
        "CREATE INDEX run_endings ON events (substr(run_id, 27)) WHERE kind = 'start'",
    ),
)
_TABLES = {table: table for table in COLUMNS}
_PREFIXES_PER_QUERY = 10_000  # three parameters each, of the 32,766 that SQLite takes


class SqliteBackend:
    def __init__(self, path: Path, deadline: float, *, fsync: bool = False) -> None:
        create_private_file(path)
        self._fsync = fsync
        self._path, self._name = path, os.fspath(path)
        self._inode = path.stat().st_ino
        # Two, so that a write waiting for another process never holds up a read.
        self._reader, self._writer = Connection(path), Connection(path)
        try:
            self._migrate(deadline)
        except LedgerError:
            self.close()
            raise

    def _migrate(self, deadline: float) -> None:
        with self._writer.use(deadline) as database:
            enter_wal_mode(database, deadline)
            if schema_version(database, self._path) == len(MIGRATIONS):
                return
        with self._transaction(deadline) as database:
            for migration in MIGRATIONS[schema_version(database, self._path) :]:  # another may have won
                for statement in migration:
                    database.execute(statement)
            database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _transaction(self, deadline: float, *, fsync: bool = True) -> Iterator[sqlite3.Connection]:
        with self._writer.use(deadline) as database:
            self._begin(database, fsync)
            yield database
            database.execute("COMMIT")

    def _begin(self, database: sqlite3.Connection, fsync: bool) -> None:
        self._check_file()
        if self._writer.syncs is not fsync:
            database.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
            self._writer.syncs = fsync
        database.execute("BEGIN IMMEDIATE")

    def _check_file(self) -> None:
        """SQLite would go on with pages that no other process can see."""
        found = os.stat(self._name)
        if found.st_ino != self._inode or not found.st_size:
            raise LedgerError(f"{self._path} was replaced or emptied; restart to use the new file")

    def key_ids(self, deadline: float) -> list[str]:
        with self._reader.use(deadline) as database:
            return registered_key_ids(database)

    def add_key_ids(self, key_ids: Sequence[str], deadline: float) -> bool:
        with self._transaction(deadline) as database:
            if accepted := accepts_keys(registered_key_ids(database), key_ids):
                rows = product(key_ids, [now()])
                database.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", rows)
        return accepted

    def add_records(
        self,
        rows: Sequence[RecordRow],
        rivals: Sequence[Sequence[bytes]],
        deadline: float,
        also: Sequence[Sql] = (),
    ) -> list[Committed]:
        with self._writer.use(deadline) as database:
            self._begin(database, self._fsync)
            are_new = not any(map(partial(_has_record, database), contents_of(rivals)))
            if not are_new and not self._fsync:
                database.execute("ROLLBACK")  # one that has begun cannot be switched
                self._begin(database, True)
            _run(database, also)
            earlier = [[] if are_new else _records_at(database, each) for each in rivals]
            committed = []
            for row, its_earlier in zip(rows, earlier, strict=True):
                seq = database.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
                committed.append(Committed((seq, row.address), its_earlier))
            database.execute("COMMIT")
        return committed

    def remove_records(self, ids: Sequence[RowId], deadline: float) -> None:
        with self._transaction(deadline) as database:
            database.executemany("DELETE FROM records WHERE seq = ? AND address = ?", ids)

    def find_records(self, prefixes: Sequence[bytes], deadline: float) -> list[list[RecordRow]]:
        found: list[list[RecordRow]] = [[] for _ in prefixes]
        with self._reader.use(deadline) as database:
            for first in range(0, len(prefixes), _PREFIXES_PER_QUERY):
                batch: list[int | bytes] = []
                for at, prefix in enumerate(prefixes[first : first + _PREFIXES_PER_QUERY], first):
                    batch += at, prefix, prefix + AFTER_ANY_SUFFIX
                rows = database.execute(_finding(len(batch) // 3), batch).fetchall()
                for row in sorted(rows, key=itemgetter(0)) if len(rows) > 1 else rows:
                    found[row[1]].append(RecordRow(*row[2:]))
        return found

    def add_events(self, rows: Sequence[EventRow], deadline: float, also: Sequence[Sql] = ()) -> None:
        with self._transaction(deadline, fsync=self._fsync) as database:
            _run(database, also)
            database.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)

    def events_of(self, run_id: str, deadline: float) -> list[EventRow]:
        with self._reader.use(deadline) as database:
            select = f"SELECT {', '.join(EventRow._fields)} FROM events WHERE run_id = ? ORDER BY number"
            return [EventRow(*row) for row in database.execute(select, (run_id,))]

    def events_of_kind(
        self, kind: str, since: int, after: int, deadline: float
    ) -> list[tuple[int, EventRow]]:
        with self._reader.use(deadline) as database:
            rows = database.execute(
                f"""SELECT seq, {", ".join(EventRow._fields)} FROM events
                WHERE seq > ? AND kind = ? AND at >= ? ORDER BY seq LIMIT ?""",
                (after, kind, since, EVENTS_PER_PAGE),
            )
            return [(seq, EventRow(*row)) for seq, *row in rows]

    def find_cells(self, addresses: Sequence[bytes], deadline: float) -> list[CellRow]:
        with self._reader.use(deadline) as database:
            return _cells(database, "address", addresses)

    def cells_of_kind(self, kind: str, deadline: float) -> list[CellRow]:
        with self._reader.use(deadline) as database:
            self._check_file()  # revocations are read here
            return _cells(database, "kind", [kind])

    def change_cells(
        self, addresses: Sequence[bytes], change: Callable[[list[CellRow]], list[CellRow]], deadline: float
    ) -> None:
        with self._transaction(deadline) as database:
            database.execute("DELETE FROM cells WHERE expires_at <= ?", (now(),))
            rows = change(_cells(database, "address", addresses))
            database.executemany("DELETE FROM cells WHERE address = ?", zip(addresses))
            database.executemany("INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?)", rows)

    def select(self, query: str, parameters: Sequence[object], deadline: float) -> list[tuple[Any, ...]]:
        with self._reader.use(deadline) as database:
            return _run(database, [(query, parameters)])[0]

    def execute(self, statements: Sequence[Sql], deadline: float) -> list[list[tuple[Any, ...]]]:
        with self._transaction(deadline) as database:
            return _run(database, statements)

    def file(self) -> Path:
        return self._path

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


def schema_version(database: sqlite3.Connection, path: Path) -> int:
    return checked_version(database.execute("PRAGMA user_version").fetchone()[0], MIGRATIONS, path)


def registered_key_ids(database: sqlite3.Connection) -> list[str]:
    return [key_id for (key_id,) in database.execute("SELECT key_id FROM keys ORDER BY rowid")]


def _run(database: sqlite3.Connection, statements: Sequence[Sql]) -> list[list[tuple[Any, ...]]]:
    return [database.execute(text.format_map(_TABLES), values).fetchall() for text, values in statements]


def _has_record(database: sqlite3.Connection, content: bytes) -> bool:
    select = "SELECT 1 FROM records WHERE address BETWEEN ? AND ? LIMIT 1"
    return bool(database.execute(select, (content, content + AFTER_ANY_SUFFIX)).fetchall())


def _records_at(database: sqlite3.Connection, addresses: Sequence[bytes]) -> list[RowId]:
    select = "SELECT seq, address FROM records WHERE address = ?"
    return [row for address in addresses for row in database.execute(select, (address,))]


@lru_cache(maxsize=8)
def _finding(prefixes: int) -> str:
    return f"""SELECT seq, column1, address, version, key_id, sealed
        FROM (VALUES {",".join(["(?,?,?)"] * prefixes)})
        CROSS JOIN records ON address BETWEEN column2 AND column3"""


def _cells(database: sqlite3.Connection, column: str, values: Sequence[object]) -> list[CellRow]:
    rows = database.execute(
        f"""SELECT {", ".join(CellRow._fields)} FROM cells
        WHERE {column} IN ({",".join("?" * len(values))}) AND (expires_at IS NULL OR expires_at > ?)""",
        [*values, now()],
    )
    return [CellRow(*row) for row in rows]
