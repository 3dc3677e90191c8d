"""SQLite connections that threads can share and that never cross a fork."""

import operator
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from taintguard.errors import GuardError, LedgerError
from taintguard.forks import HeldAcrossForks, fork_lock


def create_private_file(path: Path) -> None:
    # Closing any descriptor of a file drops this process's SQLite locks on it, so never open an existing one.
    with fork_lock, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def fault_in(path: Path, error: sqlite3.Error | OSError, kind: type[GuardError] = LedgerError) -> GuardError:
    # SQLite's own text can quote a row, which an attacker may have written.
    cause = error.strerror if isinstance(error, OSError) else getattr(error, "sqlite_errorname", None)
    return kind(f"{cause or 'a damaged row'} in {path}")


class Connection(HeldAcrossForks):
    """One connection, opened when needed and used by one thread at a time."""

    error: type[GuardError] = LedgerError
    when_busy = "timed out waiting for the ledger"
    when_closed = "the guard is closed"
    set_up: tuple[str, ...] = (
        "PRAGMA fullfsync = ON",  # for macOS
        "PRAGMA secure_delete = ON",
        f"PRAGMA journal_size_limit = {2**24}",  # or the WAL keeps the greatest size that it has had
    )

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._closed = False
        self._patience_ms = 0
        self.syncs: bool | None = None  # for its user, to note how it last set `synchronous`
        self._deadline = [0.0]  # in a list, so that SQLite's callback holds no reference to `self`

    @contextmanager
    def use(self, deadline: float) -> Iterator[sqlite3.Connection]:
        if not self.lock.acquire(False) and not self.lock.acquire(
            True, max(0.0, deadline - time.monotonic())
        ):
            raise self.error(self.when_busy)
        try:
            yield self._ready(deadline)
        except (sqlite3.Error, OSError) as error:
            self._disconnect()  # rolls back
            raise fault_in(self._path, error, self.error) from None
        except BaseException:
            self._disconnect()
            raise
        finally:
            self.lock.release()

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._disconnect()

    def before_fork(self) -> None:
        """A child would inherit SQLite's belief that it holds file locks, and could corrupt the ledger."""
        self._disconnect()

    def _ready(self, deadline: float) -> sqlite3.Connection:
        if self._closed:
            raise self.error(self.when_closed)
        self._deadline[0] = deadline
        is_new = self._database is None
        self._database = database = self._database or self._connect()
        patience_ms = max(0, int((deadline - time.monotonic()) * 1000))
        if abs(patience_ms - self._patience_ms) > 20:
            database.execute(f"PRAGMA busy_timeout = {patience_ms}")
            self._patience_ms = patience_ms
        if is_new:
            for statement in self.set_up:
                database.execute(statement)
        return database

    def _connect(self) -> sqlite3.Connection:
        # mode=rw: a ledger that has vanished is a fault, not a reason to start an empty one.
        uri = f"{self._path.as_uri()}?mode=rw"
        database = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        # No Python code, in which a signal's handler would run: sqlite3 swallows what that raises.
        deadlines = iter(partial(self._deadline.__getitem__, 0), None)
        database.set_progress_handler(
            map(operator.gt, iter(time.monotonic, None), deadlines).__next__, 100_000
        )
        self._patience_ms, self.syncs = 0, None
        return database

    def _disconnect(self) -> None:
        if self._database is not None:
            with suppress(sqlite3.Error):
                self._database.set_progress_handler(None, 0)
                self._database.rollback()  # closing would leave that until the last cursor is freed
            self._database.close()
            self._database = None


def enter_wal_mode(database: sqlite3.Connection, deadline: float) -> None:
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            # When two processes switch at once, SQLite fails one without waiting, to avoid a deadlock.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
