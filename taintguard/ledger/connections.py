"""SQLite connections that threads can share and that never cross a fork."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from taintguard.errors import LedgerError

_registry_lock = threading.Lock()
_registry: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_held_for_fork: "list[Connection]" = []


def create_private_file(path: Path) -> None:
    # Closing any descriptor of a file drops this process's SQLite locks on it, so never open an existing one.
    with _registry_lock, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


class Connection:
    """One connection, opened when needed and used by one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._closed = False
        self._patience_ms = 0
        self._deadline = [0.0]  # in a list, so that SQLite's callback holds no reference to `self`
        with _registry_lock:
            _registry.add(self)

    @contextmanager
    def use(self, deadline: float) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
            raise LedgerError("timed out waiting for the ledger")
        try:
            yield self._ready(deadline)
        except (sqlite3.Error, OSError) as error:
            self._disconnect()  # rolls back
            # SQLite's own text can quote a row, which an attacker may have written.
            cause = error.strerror if isinstance(error, OSError) else getattr(error, "sqlite_errorname", None)
            raise LedgerError(f"{cause or 'a damaged row'} in {self._path}") from None
        except BaseException:
            self._disconnect()
            raise
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _ready(self, deadline: float) -> sqlite3.Connection:
        if self._closed:
            raise LedgerError("the guard is closed")
        self._deadline[0] = deadline
        is_new = self._database is None
        self._database = database = self._database or self._connect()
        patience_ms = max(0, int((deadline - time.monotonic()) * 1000))
        if abs(patience_ms - self._patience_ms) > 20:
            database.execute(f"PRAGMA busy_timeout = {patience_ms}")
            self._patience_ms = patience_ms
        if is_new:
            database.execute("PRAGMA synchronous = NORMAL")
        return database

    def _connect(self) -> sqlite3.Connection:
        # mode=rw: a ledger that has vanished is a fault, not a reason to start an empty one.
        uri = f"{self._path.as_uri()}?mode=rw"
        database = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        deadline = self._deadline
        database.set_progress_handler(lambda: time.monotonic() > deadline[0], 100_000)
        self._patience_ms = 0
        return database

    def _disconnect(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None


def _close_before_fork() -> None:
    """A child would inherit SQLite's belief that it holds locks, but not the locks, and corrupt the file."""
    _registry_lock.acquire()
    for connection in list(_registry):
        connection._lock.acquire()
        _held_for_fork.append(connection)
        connection._disconnect()


def _release_after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork
    )
