"""The file `notes.db`. docs/notes.md describes its format."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from taintguard.errors import StoreError
from taintguard.ledger.connections import Connection, create_private_file, enter_wal_mode, fault_in
from taintguard.stores.notes import words

DAMAGE = (TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)  # from using a bad row
_FORMAT = 1
_INDEX = "INSERT INTO search (rowid, terms) VALUES (new.place, new.terms);"
_UNINDEX = """INSERT INTO search (search, rowid, terms) VALUES ('delete', old.place, old.terms);
    DELETE FROM vectors WHERE place = old.place;"""
_QUEUE = "INSERT INTO vectors (model, scope, place) SELECT number, new.place >> 32, new.place FROM models;"
_SCHEMA = (
    "CREATE TABLE scopes (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, cursor TEXT)",
    "CREATE TABLE ids (place INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE)",  # outlives the notes
    """CREATE TABLE notes (
        place INTEGER PRIMARY KEY, created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL,
        name TEXT, description TEXT NOT NULL, is_derived INTEGER NOT NULL, sources TEXT NOT NULL,
        metadata TEXT NOT NULL, digest BLOB NOT NULL, terms TEXT NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX notes_by_digest ON notes (digest)",
    """CREATE VIRTUAL TABLE search USING fts5 (
        terms, content = notes, content_rowid = place, tokenize = ascii, detail = none, columnsize = 0)""",
    "CREATE TABLE models (number INTEGER PRIMARY KEY AUTOINCREMENT, probe BLOB NOT NULL)",
    """CREATE TABLE vectors (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        model INTEGER NOT NULL, scope INTEGER NOT NULL, place INTEGER NOT NULL, vector BLOB)""",
    "CREATE INDEX vectors_by_place ON vectors (place)",
    "CREATE INDEX vectors_done ON vectors (model, scope) WHERE vector IS NOT NULL",
    "CREATE INDEX vectors_pending ON vectors (model) WHERE vector IS NULL",
    f"CREATE TRIGGER added AFTER INSERT ON notes BEGIN {_INDEX} {_QUEUE} END",
    f"CREATE TRIGGER removed AFTER DELETE ON notes BEGIN {_UNINDEX} END",
    f"""CREATE TRIGGER changed AFTER UPDATE ON notes
        WHEN old.terms != new.terms OR old.body != new.body BEGIN {_UNINDEX} {_INDEX} {_QUEUE} END""",
    f"PRAGMA user_version = {_FORMAT}",
)


class _Connection(Connection):
    error = StoreError
    when_busy = "timed out waiting for the note store"
    when_closed = "the note store is closed"
    set_up = (
        "PRAGMA synchronous = FULL",
        "PRAGMA fullfsync = ON",  # for macOS
        f"PRAGMA journal_size_limit = {2**24}",  # or the WAL keeps the greatest size that it has had
        *words.SET_UP,
    )


class Database:
    def __init__(self, root: Path, timeout: float) -> None:
        self._path = path = root / "notes.db"
        self._timeout = timeout
        # Two, so that a write waiting for another process never holds up a read.
        self._reader, self._writer = _Connection(path), _Connection(path)
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path.is_symlink():
                raise StoreError(f"{path} is a link, which could lead out of the folder")
            create_private_file(path)
            self._inode = path.stat().st_ino
        except OSError as error:
            raise fault_in(path, error, StoreError) from None
        with self._writer.use(deadline := time.monotonic() + timeout) as database:
            is_new = self._is_new(database)
            enter_wal_mode(database, deadline)
        if is_new:
            with self.writing() as database:
                for statement in _SCHEMA * self._is_new(database):  # another process may have won
                    database.execute(statement)

    def _is_new(self, database: sqlite3.Connection) -> bool:
        [(version,)] = database.execute("PRAGMA user_version")
        if version not in (0, _FORMAT):
            raise StoreError(f"{self._path} has format {version}, which needs a newer taintguard")
        return not version

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One state of the file, for one thread at a time."""
        with self._transaction(self._reader, "BEGIN") as database:
            yield database

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """For one thread of one process at a time."""
        with self._transaction(self._writer, "BEGIN IMMEDIATE") as database:
            if self._path.stat().st_ino != self._inode:  # SQLite would write on, to a file nobody can open
                raise StoreError(f"{self._path} was replaced; open the store again")
            yield database

    @contextmanager
    def _transaction(self, connection: Connection, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            with connection.use(time.monotonic() + self._timeout) as database:
                database.text_factory = lambda data: data.decode(errors="replace")  # or the query fails
                database.execute(begin)
                yield database
                database.execute("COMMIT")
        except DAMAGE:
            # Arguments were checked before, so it came from the file, and its message may quote it.
            raise StoreError(f"a damaged row in {self._path}") from None

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
