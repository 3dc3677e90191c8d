"""Where SQLite, or Python's module for it, does not do what one would expect."""

import os
import pwd
import sqlite3
import tempfile
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from taintguard.errors import LedgerError, StoreError
from taintguard.ledger import files
from taintguard.stores import FileStore, NoteStore
from tests.faults.support import forks, in_child


@pytest.fixture
def path(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "some.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1), (2)")
    return path


@forks
def test_a_lock_file_that_cannot_be_written_is_no_lock():
    def write():
        if os.geteuid() == 0:  # whom no mode stops
            os.setuid(pwd.getpwnam("nobody").pw_uid)
        with tempfile.TemporaryDirectory() as folder:
            store, lock = FileStore(Path(folder, "store.json")), Path(folder, "store.json.lock")
            store.set("a", "1")
            lock.chmod(0o444)
            try:
                store.set("a", "2")
            except StoreError as error:
                return ["readonly" in str(error), store.get("a").value, lock.stat().st_size]

    assert in_child(write) == [True, "1", 0]


def test_connect_is_given_one_positional_argument_as_python_3_15_requires(tmp_path, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path, **options))
    assert FileStore(tmp_path / "store.json").compare_and_set("a", None, "1")


def test_the_log_of_a_note_store_shrinks_after_a_long_read(tmp_path):
    log = tmp_path / "notes.db-wal"
    with NoteStore(tmp_path) as store:
        with closing(sqlite3.connect(tmp_path / "notes.db")) as reader:
            reader.executescript("BEGIN; SELECT * FROM notes")
            for _ in range(20):
                store.append("a", "." * 1_000_000)
        assert log.stat().st_size > 20_000_000
        for _ in range(2):  # a checkpoint, then the log's new start
            store.append("b", "Short")
        assert log.stat().st_size <= 2**24


def test_syncs_reach_the_disk_on_macos(tmp_path, path):
    with NoteStore(tmp_path) as store, store._database.writing() as notes, files.connected(path) as job:
        assert [each.execute("PRAGMA fullfsync").fetchall() for each in (notes, job)] == [[(1,)], [(1,)]]


def test_a_backup_gives_up_on_a_locked_ledger(path, monkeypatch):
    monkeypatch.setattr(files, "connected", partial(files.connected, timeout=0.01))
    with closing(sqlite3.connect(path, check_same_thread=False)) as rival:
        rival.executescript("PRAGMA locking_mode = EXCLUSIVE; INSERT INTO t VALUES (3)")
        (rescue := threading.Timer(10, rival.close)).start()  # so that this test cannot hang
        with pytest.raises(LedgerError, match="SQLITE_BUSY"):
            files.back_up(path, path.with_name("backup"))
        rescue.cancel()


def test_a_backup_replaces_no_file_that_appears_meanwhile(path, monkeypatch):
    target, connected = path.with_name("backup"), files.connected
    monkeypatch.setattr(files, "connected", lambda path: target.write_text("Mine") and connected(path))
    with pytest.raises(LedgerError, match="exists already"):
        files.back_up(path, target)
    assert target.read_text() == "Mine"


def test_the_name_of_a_backup_is_synced(path, monkeypatch):
    target, synced = path.with_name("backup"), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, target.exists())))
    files.back_up(path, target)
    assert synced == [(path.parent.stat().st_ino, True)]


@forks
def test_no_job_is_connected_across_a_fork(path):
    is_open, has_forked = threading.Event(), threading.Event()

    def job():
        with files.connected(path) as database:
            database.execute("SELECT * FROM t").fetchall()
            is_open.set()
            has_forked.wait(0.3)  # in vain, if the fork waits

    def descriptors_of_the_file():
        found = []
        for descriptor in range(1024):
            with suppress(OSError):
                found += [descriptor] * os.path.samestat(os.fstat(descriptor), path.stat())
        return found

    (thread := threading.Thread(target=job)).start()
    assert is_open.wait(30)
    inherited = in_child(descriptors_of_the_file)
    has_forked.set()
    thread.join()
    assert inherited == []
