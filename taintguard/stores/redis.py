"""A key-value store in one Redis hash."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from taintguard.errors import StoreError, needs_extra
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

# An @ after the host means that part of a password would be taken for the host. And the client would take a
# path that is no number for database 0.
_URL = re.compile(r"unix://.*|rediss?://[^/?#]*(/\d*/?\s?)?([?#][^@]*)?", re.IGNORECASE | re.DOTALL)
_PARTS = (b"v:", b"m:", b"c:", b"x:")  # before a key, they name the fields of its `Row`
# Every step is one script, which first checks the format. It answers with that and the step's result.
_SCRIPT = f"""local hash, key = KEYS[1], ARGV[1] or ''
local v, m, c, x = 'v:' .. key, 'm:' .. key, 'c:' .. key, 'x:' .. key
local format = redis.call('HGET', hash, 'format') or (redis.call('EXISTS', hash) == 0 and '{FORMAT}') or ''
if format ~= '{FORMAT}' then return {{format, 0}} end
return {{format, (function() %s end)()}}"""
_PUT = f"""local old = redis.call('HGET', hash, v)
if (ARGV[6] == 'absent' and old) or (ARGV[6] == 'equal' and old ~= ARGV[7]) then return 0 end
local created = old and redis.call('HGET', hash, c) or ARGV[4]
redis.call('HSET', hash, 'format', '{FORMAT}', v, ARGV[2], m, ARGV[3], c, created, x, ARGV[5])
return 1"""


class RedisStore(BaseStore):
    """A `MemoryStore` that machines can share. It needs the ``redis`` extra.

    Args:
        url: Such as ``redis://:password@host:6379/0``, ``rediss://...`` or ``unix://...``.
        namespace: Stores with different ones share nothing.
        timeout: Seconds to wait for a connection, and for each answer.
    """

    def __init__(self, url: str, *, namespace: str = "default", timeout: float = 10) -> None:
        self._hash = "taintguard:store:" + checked_key(namespace, "a namespace", MAX_NAMESPACE)
        self._client = _client(checked_text(url, "the URL"), checked_timeout(timeout))
        try:
            self._run("return 0")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        self._client.close()

    def _get(self, key: str) -> Row | None:
        parts = self._run("return redis.call('HMGET', hash, v, m, c, x)", key)
        return None if parts[0] is None else decoded("Redis", parts)

    def _rows(self) -> Mapping[str, Row]:
        flat = self._run("return redis.call('HGETALL', hash)")
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        keys = [name[2:] for name in fields if name.startswith(_PARTS[0])]
        return listed("Redis", ([key, *(fields.get(part + key) for part in _PARTS)] for key in keys))

    def _put(self, key: str, row: Row, expected: Expected) -> bool:
        condition = ["any"] if expected is ... else ["absent"] if expected is None else ["equal", expected]
        return bool(self._run(_PUT, key, *("" if part is None else part for part in row), *condition))

    def _delete(self, key: str) -> None:
        self._run("return redis.call('HDEL', hash, v, m, c, x)", key)

    def _clear(self) -> None:
        self._run("return redis.call('UNLINK', hash)")

    def _run(self, step: str, *arguments: str | int) -> Any:
        try:
            version, result = self._client.eval(_SCRIPT % step, 1, self._hash, *arguments)
        except Exception as error:  # named by its class alone: its text can quote a command or the URL
            code = "the namespace's key is not a hash" if "WRONGTYPE" in str(error) else type(error).__name__
            raise StoreError(f"Cannot use Redis: {code}.") from None
        check_format(int(version) if re.fullmatch(rb"\d{1,9}", version) else None, "The store in Redis")
        return result


def _client(url: str, timeout: float) -> Any:
    with needs_extra("redis"):
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

    with suppress(ValueError, TypeError):
        if _URL.fullmatch(url):
            options = redis.connection.parse_url(url) | {  # type: ignore[no-untyped-call]
                "decode_responses": False,
                "encoding": "utf-8",
                # The pool replaces a dead connection. A command is never sent twice: a repeated
                # compare_and_set would report that it had lost to itself.
                "retry": Retry(NoBackoff(), 0),
            }
            waits = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "timeout": timeout}
            pool = redis.BlockingConnectionPool(**waits | options)  # type: ignore[no-untyped-call]
            return redis.Redis.from_pool(pool)
    raise StoreError(
        "The Redis URL is malformed. Write redis://user:password@host:port/database, with a number for the "
        "database, and any @, /, ?, # or % inside a part percent-encoded."
    )
