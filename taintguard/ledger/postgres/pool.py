"""PostgreSQL connections that keep to a deadline, outlive a restart and never cross a fork."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from taintguard.errors import LedgerError, needs_extra
from taintguard.forks import HeldAcrossForks
from taintguard.ledger.postgres.connection import COMMIT, TIMED_OUT, Connection, Rows, Statement

with needs_extra("postgres"):
    import psycopg
    import psycopg_pool

_NAME = "taintguard"
_DEFAULTS = {
    "application_name": _NAME,
    "connect_timeout": 5,
    "target_session_attrs": "primary",  # a replica that lags would show earlier labels, and hide revocations
    "keepalives_idle": 30,
    "keepalives_interval": 5,
    "keepalives_count": 5,
}
_LOST = "the connection to PostgreSQL was lost"
_MAX_CONNECTIONS = 5
_RETRY_SECONDS = 0.25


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
    def __init__(self, url: str, *, when_closed: str = "the guard is closed") -> None:
        super().__init__()
        self._when_closed = when_closed
        self._refusal: list[str] = []  # why the latest attempt to connect failed
        self._options = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8", "refusal": self._refusal}
        self._pool = _ProcessPool(self._options)
        self._has_connected = self._closed = False

    def run(self, deadline: float, *statements: Statement, undo: Sequence[Statement] = ()) -> list[Rows]:
        """One transaction in one round trip. It must be harmless to commit it twice."""
        with self.transaction(deadline, *statements, COMMIT, undo=undo) as (_, results):
            return results[:-1]

    @contextmanager
    def transaction(
        self, deadline: float, *opening: Statement, undo: Sequence[Statement] = ()
    ) -> Iterator[tuple[Connection, list[Rows]]]:
        """Begin with `opening`, and leave the commit to the caller.

        If the connection is lost, `opening` alone is sent again, after `undo`.
        """
        for losses in count():
            connection, results = self._take(deadline), None
            try:
                connection.deadline = deadline
                first = undo if losses else ()
                results = connection.send(*first, *opening, begin=True)[len(first) :]
                yield connection, results
                return
            except BaseException as error:
                connection.close()  # rolls back, without waiting for the server
                if not isinstance(error, psycopg.OperationalError):
                    raise
                if results is not None:
                    raise LedgerError(_LOST) from None
            finally:
                self._pool.putconn(connection)
            if losses >= _MAX_CONNECTIONS:  # new ones fail too, as at a pooler whose server is down
                if time.monotonic() + 2 * _RETRY_SECONDS > deadline:
                    raise LedgerError(_LOST)
                time.sleep(_RETRY_SECONDS)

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
            raise LedgerError(self._when_closed)
        refusal = "".join(self._refusal)
        raise LedgerError(f"cannot reach PostgreSQL: {refusal}" if refusal else TIMED_OUT)

    def after_fork_in_child(self) -> None:
        self._pool = _ProcessPool(self._options)  # psycopg closes a connection only in its own process

    def close(self) -> None:
        self._closed = True
        self._pool.close(timeout=0.1)


def _parse(url: str) -> dict[str, Any]:
    """libpq's errors quote the URL, and it takes part of an unescaped password for a host or database."""
    with suppress(psycopg.Error, ValueError):
        options = psycopg.conninfo.conninfo_to_dict(url)
        # A second @, one in the path, or one in a query that no / comes before.
        has_stray_at = re.match(r"\w+://[^/@]*(?:[@/][^?]*|\?\w+=[^/@]*)@", url)
        if not has_stray_at and "\0" not in url and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
    raise LedgerError(
        "The PostgreSQL URL is malformed. Write postgresql://user:password@host:port/database, "
        "with any @, /, ?, % or space inside a part percent-encoded."
    )


def _is_not_ours(record: logging.LogRecord) -> bool:
    """The pool would log several lines a second in an outage, which each failed call reports anyway."""
    return not any(isinstance(arg, Connection) or str(arg).startswith(_NAME) for arg in record.args or ())


logging.getLogger("psycopg.pool").addFilter(_is_not_ours)
