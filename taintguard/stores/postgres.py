"""A key-value store in one PostgreSQL table."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from taintguard.errors import LedgerError, StoreError
from taintguard.stores.base import BaseStore, Expected
from taintguard.stores.rows import (
    FORMAT,
    MAX_NAMESPACE,
    Row,
    check_format,
    checked_key,
    checked_text,
    checked_timeout,
    decoded,
    listed,
)

_FIND_TABLES = ("SELECT 1 WHERE to_regclass('taintguard_store_format') IS NOT NULL", ())
_FIND_FORMAT = ("SELECT max(format) FROM taintguard_store_format", ())
# Bytes, since text cannot hold NUL or be sure of its encoding, and JSONB rewrites numbers and order.
_CREATE = (
    f"SELECT pg_advisory_xact_lock({int.from_bytes(b'taintsto')})",
    "CREATE TABLE IF NOT EXISTS taintguard_store_format (format bigint PRIMARY KEY)",
    """CREATE TABLE IF NOT EXISTS taintguard_store (
        namespace bytea, key bytea, value bytea NOT NULL, metadata bytea NOT NULL,
        created_at bytea NOT NULL, expires_at_turn bigint, PRIMARY KEY (namespace, key))""",
    f"INSERT INTO taintguard_store_format SELECT {FORMAT} WHERE NOT EXISTS (TABLE taintguard_store_format)",
)
_SELECT = "SELECT key, value, metadata, created_at, expires_at_turn::text FROM taintguard_store"
_INSERT = "INSERT INTO taintguard_store VALUES ($1, $2, $3, $4, $6, $5::bigint) ON CONFLICT (namespace, key)"
_CHANGE = "SET value = $3, metadata = $4, expires_at_turn = $5::bigint"
_ONE = "WHERE namespace = $1 AND key = $2"


class PostgresStore(BaseStore):
    """A `MemoryStore` that machines can share. It needs the ``postgres`` extra.

    Args:
        url: Such as ``postgresql://user:password@host:5432/database``.
        namespace: Stores with different ones share nothing.
        timeout: Seconds that a call may take.
    """

    def __init__(self, url: str, *, namespace: str = "default", timeout: float = 10) -> None:
        from taintguard.ledger.postgres.pool import Pool

        self._namespace = checked_key(namespace, "a namespace", MAX_NAMESPACE).encode()
        self._timeout = checked_timeout(timeout)
        with _as_store_error():
            self._pool = Pool(checked_text(url, "the URL"), when_closed="the store is closed")
        try:
            if not self._send(_FIND_TABLES):  # else it needs no right to create
                self._send(*[(text, ()) for text in _CREATE])
            check_format(self._send(_FIND_FORMAT)[0][0], "The store in PostgreSQL")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        self._pool.close()

    def _get(self, key: str) -> Row | None:
        rows = self._run(f"{_SELECT} {_ONE}", key)
        return decoded("PostgreSQL", rows[0][1:]) if rows else None

    def _rows(self) -> Mapping[str, Row]:
        return listed("PostgreSQL", self._run(f"{_SELECT} WHERE namespace = $1"))

    def _put(self, key: str, row: Row, expected: Expected) -> bool:
        if isinstance(expected, str):
            text, last = f"UPDATE taintguard_store {_CHANGE} {_ONE} AND value = $6", expected
        else:
            text, last = (
                f"{_INSERT} DO {'NOTHING' if expected is None else 'UPDATE ' + _CHANGE}",
                row.created_at,
            )
        return bool(self._run(f"{text} RETURNING 1", key, row.value, row.metadata, row.expires_at_turn, last))

    def _delete(self, key: str) -> None:
        self._run(f"DELETE FROM taintguard_store {_ONE}", key)

    def _clear(self) -> None:
        self._run("DELETE FROM taintguard_store WHERE namespace = $1")

    def _run(self, text: str, *values: str | int | None) -> list[tuple[Any, ...]]:
        encoded = [value.encode() if isinstance(value, str) else value for value in values]
        return self._send((text, [self._namespace, *encoded]))

    def _send(self, *statements: tuple[str, Any]) -> list[tuple[Any, ...]]:
        """The rows of the last. The commit goes apart, so that what may have counted is never resent."""
        deadline = time.monotonic() + self._timeout
        with _as_store_error(), self._pool.transaction(deadline, *statements) as (connection, results):
            connection.send(("COMMIT", ()))
            return results[-1]


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except LedgerError as error:
        raise StoreError(f"Cannot use the store: {str(error).rstrip('.')}.") from None
