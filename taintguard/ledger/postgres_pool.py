"""PostgreSQL connections that keep to a deadline, outlive a restart and never cross a fork."""

import logging
import os
import re
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from taintguard.errors import LedgerError, needs_extra
from taintguard.forks import HeldAcrossForks

with needs_extra("postgres"):
    import psycopg
    import psycopg_pool

Statement = tuple[str, Sequence[object]]
Rows = list[tuple[Any, ...]]

COMMIT: Statement = ("COMMIT", ())
# Whatever the database's default is, a statement must see what was committed while it waited for a lock.
_BEGIN: Statement = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())
# The server gives up when we do. Every query has an index, which stale statistics must not hide.
_SETTINGS = """SELECT set_config('statement_timeout', %s, true),
    set_config('idle_in_transaction_session_timeout', %s, true),
    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"""
_NAME = "taintguard"
_DEFAULTS = {"application_name": _NAME, "connect_timeout": 5, "keepalives_idle": 30}
_MAX_CONNECTIONS = 5
_RETRY_SECONDS = 0.25
_TIMED_OUT = "timed out waiting for PostgreSQL"
_CAUSES = {
    "InsufficientPrivilege": "the role lacks a right in PostgreSQL; docs/ledger.md lists those it needs",
    "InvalidSchemaName": "the role's search_path in PostgreSQL names no schema that it can use",
    "QueryCanceled": _TIMED_OUT,
}


class Connection(psycopg.Connection[tuple[Any, ...]]):
    deadline = 0.0

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """The pool connects on a thread of its own, and would keep the reason for a failure to itself."""
        refusal: list[str] = options.pop("refusal")
        try:
            connection = super().connect(conninfo, **options)
        except Exception as error:
            text = str(error).partition("\n")[0]
            refusal[:] = [text.replace(options["password"], "***") if options.get("password") else text]
            raise
        refusal.clear()
        return connection

    def send(self, *statements: Statement, begin: bool = False) -> list[Rows]:
        """The rows of each statement, in one round trip."""
        patience_ms = str(max(1, int((self.deadline - time.monotonic()) * 1000)))
        opening = [_BEGIN] * begin + [(_SETTINGS, (patience_ms, patience_ms))]
        with self.pipeline():
            cursors = [self.execute(text, values, binary=True) for text, values in (*opening, *statements)]
        return [cursor.fetchall() if cursor.description else [] for cursor in cursors[len(opening) :]]

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """All I/O passes here. No setting of the server's helps when the server does not answer."""
        return super().wait(_until(self.deadline, gen), interval=0.02)


def _until(deadline: float, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        wanted = next(steps)
        while True:
            is_late = time.monotonic() >= deadline
            wanted = steps.throw(psycopg.errors.QueryCanceled()) if is_late else steps.send((yield wanted))
    except StopIteration as end:
        return end.value


class _ProcessPool(psycopg_pool.ConnectionPool[Connection]):
    def __init__(self, options: dict[str, Any]) -> None:
        self._pid = os.getpid()
        super().__init__(
            connection_class=Connection,
            kwargs=options,
            name=_NAME,
            min_size=0,
            max_size=_MAX_CONNECTIONS,
            num_workers=1,
            reconnect_timeout=0,  # callers ask again; a back-off would outlast the outage
            open=False,
        )

    def __del__(self) -> None:
        # It waits for its threads, which a fork does not have, and which no longer run at exit.
        if not sys.is_finalizing() and self._pid == os.getpid():
            super().__del__()


class Pool(HeldAcrossForks):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._refusal: list[str] = []  # why the latest attempt to connect failed
        fixed = {"autocommit": True, "prepare_threshold": None, "client_encoding": "UTF8"}
        self._options = _DEFAULTS | _parse(url) | fixed | {"refusal": self._refusal}
        self._pool = _ProcessPool(self._options)
        self._has_connected = self._closed = False

    def run(self, deadline: float, *statements: Statement) -> list[Rows]:
        """One transaction in one round trip. It must be harmless to commit it twice."""
        with self.transaction(deadline, *statements, COMMIT) as (_, results):
            return results[:-1]

    @contextmanager
    def transaction(self, deadline: float, *opening: Statement) -> Iterator[tuple[Connection, list[Rows]]]:
        """Begin with `opening`, which alone is sent again if the connection is lost. The caller commits."""
        while True:
            connection, results = self._take(deadline), None
            try:
                connection.deadline = deadline
                results = connection.send(*opening, begin=True)
                yield connection, results
                return
            except psycopg.Error as error:
                if not connection.closed:
                    raise LedgerError(_cause_of(error)) from None
                if results is not None:
                    raise LedgerError("the connection to PostgreSQL was lost") from None
            finally:
                if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    connection.close()  # rolls back, without waiting for the server
                self._pool.putconn(connection)

    def _take(self, deadline: float) -> Connection:
        while not self._closed and (patience := deadline - time.monotonic()) > 0:
            with suppress(psycopg_pool.PoolTimeout, psycopg_pool.PoolClosed):
                self._pool.open()
                connection = self._pool.getconn(min(patience, _RETRY_SECONDS))
                self._has_connected = True
                return connection
            if self._refusal and not self._has_connected:  # more likely a wrong URL than a restart
                break
        if self._closed:
            raise LedgerError("the guard is closed")
        refusal = "".join(self._refusal)
        raise LedgerError(f"cannot reach PostgreSQL: {refusal}" if refusal else _TIMED_OUT)

    def after_fork_in_child(self) -> None:
        self._pool = _ProcessPool(self._options)  # psycopg closes a connection only in its own process

    def close(self) -> None:
        self._closed = True
        self._pool.close(timeout=0.1)


def _cause_of(error: psycopg.Error) -> str:
    """Only its name: the server's own text can quote a row, which an attacker may have written."""
    while error.sqlstate is None and isinstance(error.__context__, psycopg.Error):
        error = error.__context__  # what followed from it in the pipeline hides the first error
    return _CAUSES.get(type(error).__name__, f"{type(error).__name__} in PostgreSQL")


def _parse(url: str) -> dict[str, Any]:
    """libpq's errors quote the URL, and it takes part of an unescaped password for a host or database."""
    with suppress(psycopg.Error, ValueError):
        options = psycopg.conninfo.conninfo_to_dict(url)
        has_stray_at = re.match(r"\w+://(?:[^/@]*@|[^/@]*/)[^?]*@", url)
        if not has_stray_at and "\0" not in url and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
    raise LedgerError(
        "The ledger's URL is malformed. Write postgresql://user:password@host:port/database, "
        "with any @, /, % or space inside a part percent-encoded."
    )


def _is_not_ours(record: logging.LogRecord) -> bool:
    """psycopg would log several lines a second in an outage, which each failed call reports anyway."""
    subjects = (getattr(arg, "_conn", arg) for arg in record.args or ())  # a pipeline, by its connection
    return not any(isinstance(each, Connection) or str(each).startswith(_NAME) for each in subjects)


logging.getLogger("psycopg").addFilter(_is_not_ours)
logging.getLogger("psycopg.pool").addFilter(_is_not_ours)
