"""A connection that is interrupted, or whose log has grown."""

import signal
import sqlite3
import time
from contextlib import closing

import pytest

from taintguard.ledger.connections import Connection

COUNTING = "WITH RECURSIVE n (x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture
def connection(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1), (2)")
    with closing(Connection(tmp_path / "db")) as connection:
        yield connection


def test_an_error_that_keeps_a_cursor_alive_keeps_no_lock(connection, tmp_path):
    with pytest.raises(KeyboardInterrupt), connection.use(time.monotonic() + 30) as database:  # noqa: PT012
        database.execute("BEGIN IMMEDIATE")
        rows = database.execute("SELECT * FROM t")  # as a traceback would hold it
        raise KeyboardInterrupt
    with closing(sqlite3.connect(tmp_path / "db", timeout=0)) as rival:
        assert rival.execute("INSERT INTO t VALUES (3)").rowcount == 1
    del rows


def test_ctrl_c_in_a_long_statement_is_not_swallowed(connection):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), connection.use(time.monotonic() + 1) as database:  # noqa: PT012
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            database.execute(COUNTING)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_the_log_shrinks_again(connection, tmp_path):
    with connection.use(time.monotonic() + 60) as database:
        for size in (20_000_000, 1):
            database.execute("INSERT INTO t VALUES (zeroblob(?))", (size,))
    assert (tmp_path / "db-wal").stat().st_size <= 2**24
