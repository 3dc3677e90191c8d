"""The commands that are given content."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from taintguard.errors import ContentError
from taintguard.memory.kinds import each
from taintguard.memory.known.redis import reads
from taintguard.memory.known.redis.command import Batch, Command, is_on
from taintguard.memory.known.redis.items import redacted
from taintguard.memory.method import ABSENT, Call
from taintguard.redaction.names import key_marks_secret
from taintguard.values.shapes import scalar_text


def _string(batch: Batch, name: Any, value: Any) -> Any:
    key, text = scalar_text(name) or "", scalar_text(value) or ""
    if key_marks_secret(key, text):
        [value] = redacted({key: value}, batch.scrub).values()
    else:
        value = redacted(value, batch.scrub)
    return batch.add(value, "string", name)


def _one_string(batch: Batch) -> None:
    batch.call.change("value", partial(_string, batch, batch.call.get(0)))
    _compared(batch, "ifeq", "ifne")


def _strings(batch: Batch) -> None:
    batch.call.change("mapping", lambda given: {name: _string(batch, name, given[name]) for name in given})


def _hash(batch: Batch) -> None:
    call = batch.call

    def fields(given: Mapping[Any, Any]) -> dict[Any, Any]:
        clean = redacted(dict(given), batch.scrub)
        return {field: batch.add(value, "hash", call.get(0), field) for field, value in clean.items()}

    def flat(items: Any) -> Any:
        if len(items := list(items)) % 2:
            return batch.scrub(items)  # Redis refuses it
        return [
            part for pair in fields(dict(zip(items[::2], items[1::2], strict=True))).items() for part in pair
        ]

    if call.get("key") not in (ABSENT, None) and call.get("value") is not ABSENT:
        [(field, value)] = fields({call.get("key"): call.get("value")}).items()
        call.change("key", lambda _: field)
        call.change("value", lambda _: value)
    call.change("mapping", fields)
    call.change("items", flat)


def _member(batch: Batch, kind: str, value: Any) -> Any:
    return batch.add(redacted(value, batch.scrub), kind, batch.call.get(0))


def _members(batch: Batch, kind: str, parameters: tuple[str, ...] = ()) -> None:
    """By default, all the arguments after the key."""
    for place in parameters or _positions(batch.call, 1):
        batch.call.change(place, partial(_member, batch, kind))


def _inserted(batch: Batch) -> None:
    _members(batch, "list", ("value",))
    _compared(batch, "refvalue")


def _scored(batch: Batch) -> None:
    batch.call.change("mapping", lambda given: {_member(batch, "zset", one): given[one] for one in given})


def _entry(batch: Batch) -> None:
    batch.call.change("fields", partial(_member, batch, "stream"))


def _positions(call: Call, first: int | None) -> list[int | str]:
    return (
        []
        if first is None
        else [place for place in call.arguments if isinstance(place, int) and place >= first]
    )


def _redact(batch: Batch, *parameters: int | str) -> None:
    for parameter in parameters:
        batch.call.change(parameter, partial(redacted, scrub=batch.scrub))


def _compared(batch: Batch, *parameters: int | str) -> None:
    def refuse_secret(value: Any) -> Any:
        if redacted(value, batch.scrub) is not value:
            raise ContentError(
                f"{batch.call.name}() cannot look for a secret: they are stored redacted, so it would match "
                "any other. Keep tokens on a client that is not wrapped."
            )
        return value

    for parameter in parameters:
        batch.call.change(parameter, refuse_secret)


def _set_took(call: Call, reply: Any) -> bool | None:
    if not is_on(call, "get"):
        return bool(reply)
    if is_on(call, "nx") or is_on(call, "xx"):  # the reply is the old value, whatever happened
        return (reply is None) == is_on(call, "nx")
    compares = any(call.get(option) not in (ABSENT, None) for option in ("ifeq", "ifne", "ifdeq", "ifdne"))
    return None if compares else True


def _counted(added: int, given: int) -> bool | None:
    """A count does not say which members were new."""
    return added == given if added in (0, given) else None


def _sadd_took(call: Call, reply: Any) -> bool | None:
    return _counted(reply, sum(kind == "set" for _, (_, kind, *_) in call.before))


def _zadd_took(call: Call, reply: Any) -> bool | None:
    if is_on(call, "xx"):  # it changes only scores
        return False
    if not is_on(call, "nx"):
        return True
    return reply is not None if is_on(call, "incr") else _counted(reply, len(call.get("mapping")))


def _if_positive(call: Call, reply: Any) -> bool:
    return bool(reply > 0)


def _write(write: Callable[[Batch], object], **how: Any) -> Command:
    return Command(write, operation="upsert_memory", **how)


def _unlabelled(*parameters: str, after: int | None = None, runs_code: bool = False) -> Command:
    """It gives no record. These parameters are redacted, and so is each position from `after` on."""

    def write(batch: Batch) -> None:
        _redact(batch, *parameters, *_positions(batch.call, after))

    return Command(write, operation="update_memory", runs_code=runs_code)


def _script(batch: Batch) -> None:
    """Its keys come first, and stay as they are."""
    count = scalar_text(batch.call.get(1)) or ""
    _redact(batch, *_positions(batch.call, 2 + (int(count) if count.isdecimal() else 0)))


def _matching(*parameters: str, after: int | None = None, operation: str = "update_memory") -> Command:
    def write(batch: Batch) -> None:
        _compared(batch, *parameters, *_positions(batch.call, after))

    return Command(write, operation=operation)


_LIST = partial(_members, kind="list")
_query = partial(_matching, operation="search_memory")
WRITES = {
    "set": _write(
        _one_string,
        took=_set_took,
        read=lambda call, reply: [] if isinstance(reply, bool) else reads.string(call, reply),
    ),
    "getset": _write(_one_string, read=reads.string),
    **each("setex psetex __setitem__", _write(_one_string)),
    "setnx": _write(_one_string, took=_if_positive),
    **each("mset mset_nonatomic", _write(_strings)),
    **each("msetnx msetex", _write(_strings, took=_if_positive)),
    **each("hset hmset", _write(_hash)),
    **each("hsetnx hsetex", _write(_hash, took=_if_positive)),
    **each("lpush rpush lpushx rpushx", _write(_LIST, took=_if_positive)),
    "lset": _write(partial(_LIST, parameters=("value",))),
    "linsert": _write(_inserted, took=_if_positive),
    "sadd": _write(partial(_members, kind="set"), took=_sadd_took),
    "zadd": _write(_scored, took=_zadd_took),
    "xadd": _write(_entry, took=lambda call, reply: reply is not None, read=reads.nothing),
    # What these leave on the server is not what they were given.
    **each("append setrange echo", _unlabelled("value")),
    **each("saddex pfadd arinsert", _unlabelled(after=1)),
    **each("arset arring", _unlabelled(after=2)),
    **each("geoadd himport_set armset", _unlabelled("values", "mapping")),
    **each("publish spublish", _unlabelled("message")),
    **each(
        "eval eval_ro evalsha evalsha_ro fcall fcall_ro",
        Command(_script, operation="update_memory", runs_code=True),
    ),
    **each(
        "execute_command immediate_execute_command pipeline_execute_command",
        _unlabelled(after=2, runs_code=True),
    ),
    # These compare what they are given with what is stored.
    **each("smove zincrby lrem zmovemember delex", _matching("value", "members", "ifeq", "ifne")),
    **each("srem zrem", _matching(after=1)),
    **each("sismember lpos zscore zrank zrevrank", _query("value")),
    **each("smismember zmscore", _query("values", "members", after=1)),
}
