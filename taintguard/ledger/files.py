"""What only a SQLite file needs. Each job has a connection of its own, so that it holds up no guard."""

import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from taintguard.errors import LedgerError
from taintguard.forks import HeldAcrossForks
from taintguard.ledger.connections import fault_in


@contextmanager
def connected(path: Path, options: str = "mode=rw", timeout: float = 5.0) -> Iterator[sqlite3.Connection]:
    """A fork waits for it, or the child would believe that it held locks. So never use a guard inside."""
    job, uri = HeldAcrossForks(), f"{path.as_uri()}?{options}"
    try:
        with job.lock, closing(sqlite3.connect(uri, uri=True, timeout=timeout)) as database:
            database.execute("PRAGMA fullfsync = ON")  # for macOS, since it may make a checkpoint
            yield database
    except sqlite3.Error as error:
        raise fault_in(path, error) from None


def is_sound(path: Path) -> bool:
    with connected(path) as database:
        return database.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]


def empty_log(path: Path, deadline: float) -> bool:
    """The WAL keeps old pages. Writers wait while this does, so each try is short."""
    with connected(path, timeout=0.1) as database:
        while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
    return True


def back_up(path: Path, target: Path) -> None:
    """One snapshot, with mode 0600. It appears whole or not at all, and never in place of another file."""
    try:
        _refuse_existing(target)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            draft = Path(folder, "ledger.db")
            draft.touch(0o600)
            with connected(path) as source, closing(sqlite3.connect(draft)) as copy:
                source.executescript("BEGIN; PRAGMA schema_version")  # `backup` would wait for ever
                source.backup(copy)
            _refuse_existing(target)  # that can take minutes
            draft.rename(target)
        sync_folder(target.parent)
    except OSError as error:
        raise LedgerError(f"Cannot write {target}: {error.strerror}.") from None


def _refuse_existing(target: Path) -> None:
    if os.path.lexists(target):
        raise LedgerError(f"{target} exists already; name a new file.")


def sync_folder(path: Path) -> None:
    if sys.platform != "win32":  # which cannot open a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
