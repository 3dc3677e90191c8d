"""The commands whose replies hold items. RESP2 and RESP3 nest them differently, but in the same order."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from redis.commands.helpers import list_or_args

from taintguard.memory.kinds import each
from taintguard.memory.known.redis import drops
from taintguard.memory.known.redis.command import Command, Drop, HashValues, is_on
from taintguard.memory.known.redis.items import Place, found_at
from taintguard.memory.method import ABSENT, Call, Found, Reading
from taintguard.values.shapes import scalar_text

_Read = Callable[[Call, Any], Iterable[Found]]
_STREAM_ID = re.compile("[0-9]+-[0-9]+")
_MOST_KEYS = 16  # of a union, in each of which every member is looked up


def _parts(reply: Any) -> Iterator[Any]:
    if isinstance(reply, dict | list | tuple | set):
        for part in reply.items() if isinstance(reply, dict) else reply:
            yield from _parts(part)
    elif reply is not None:
        yield reply


def _pairs(reply: Any) -> Iterator[tuple[Any, Any]]:
    parts = _parts(reply)
    return zip(parts, parts, strict=True)


def _listed(call: Call, first: int) -> list[Any]:
    """The keys or fields that the call names, in a list or one by one."""
    rest = [value for place, value in call.arguments.items() if isinstance(place, int) and place > first]
    return list_or_args(call.get(first), tuple(rest))


def nothing(call: Call, reply: Any) -> list[Found]:
    return []


def _strings(call: Call, reply: Any, names: list[Any] | None = None) -> Iterator[Found]:
    for name, value in zip(names or _listed(call, 0), reply, strict=True):
        if value is not None:
            yield found_at(call.store, value, [Place("string", (name,))])


def string(call: Call, reply: Any) -> Iterator[Found]:
    return _strings(call, [reply], [call.get(0)])


def _name(call: Call, *names: Any) -> Found:
    return Found([names[-1]], [Reading("", Place("name", names).key(call.store))])


def _keys(call: Call, reply: Any) -> list[Found]:
    return [_name(call, name) for name in _parts(reply)]


def _field_names(call: Call, reply: Any) -> list[Found]:
    return [_name(call, call.get(0), field) for field in _parts(reply)]


def _field(call: Call, field: Any, value: Any) -> Found:
    return found_at(call.store, value, [Place("hash", (call.get(0), field))], field)


def _fields(call: Call, reply: Any) -> list[Found]:
    return [_field(call, *pair) for pair in _pairs(reply)]


def _asked_fields(call: Call, reply: Any) -> list[Found]:
    pairs = zip(_listed(call, 1), reply, strict=True)
    return [_field(call, field, value) for field, value in pairs if value is not None]


def _scanned_fields(call: Call, reply: Any) -> list[Found]:
    return (_field_names if is_on(call, "no_values") else _fields)(call, reply)


def _random_fields(call: Call, reply: Any) -> list[Found]:
    return (_fields if is_on(call, "withvalues") else _field_names)(call, reply)


def _members(
    kind: str, *, scored: bool = False, keys: Callable[[Call], list[Any]] | None = lambda call: [call.get(0)]
) -> _Read:
    """`keys` gives those that a member may be from. With None, the reply begins with its key."""

    def read(call: Call, reply: Any) -> list[Found]:
        parts = list(_parts(reply))
        shown = [] if keys else [parts.pop(0)]
        places = [Place(kind, (name,)) for name in (keys(call) if keys else shown)]
        members = [one for one, _ in _pairs(parts)] if scored or is_on(call, "withscores") else parts
        return [found_at(call.store, member, places) for member in members]

    return read


def _entries(call: Call, reply: Any, name: Any = ABSENT) -> Iterator[Found]:
    if isinstance(reply, list | tuple):
        for part in reply:
            yield from _entries(call, part, name)
    elif isinstance(reply, dict) and reply:
        yield found_at(call.store, reply, [Place("stream", (call.get(0) if name is ABSENT else name,))])
    elif not _STREAM_ID.fullmatch(scalar_text(reply) or ""):
        yield from Found.text_in(reply)


def _streams(call: Call, reply: Any) -> Iterator[Found]:
    for name, entries in reply.items() if isinstance(reply, dict) else reply:
        yield from _entries(call, entries, name)


def _scan(read: _Read, name: str) -> dict[str, Command]:
    """A page begins with its cursor."""
    page = Command(read=lambda call, reply: read(call, reply[1:]), drop=drops.page)
    return {name: page, f"{name}_iter": Command(read=read)}


def _reads(names: str, read: _Read, drop: Drop | None = None) -> dict[str, Any]:
    return each(names, Command(read=read, drop=drop))


_in_first = partial(_members, keys=lambda call: _listed(call, 0)[:1])
_in_any = partial(_members, keys=lambda call: _listed(call, 0)[:_MOST_KEYS])
READS = {
    **_reads("get getdel getex __getitem__", string, drops.one),
    **_reads("mget mget_nonatomic", _strings, drops.in_place),
    **_reads("keys", _keys, drops.entries),
    **_reads("randomkey", _keys, drops.one),
    **_scan(_keys, "scan"),
    **_reads("hget", lambda call, reply: [_field(call, call.get(1), reply)], drops.one),
    **_reads("hmget hgetdel hgetex", _asked_fields, drops.in_place),
    **_reads("hgetall", _fields, drops.entries),
    "hvals": HashValues(read=_fields, drop=drops.entries),
    **_reads("hkeys", _field_names, drops.entries),
    **_reads("hrandfield", _random_fields),
    **_scan(_scanned_fields, "hscan"),
    **_reads("lindex", _members("list"), drops.one),
    **_reads("lrange", _members("list"), drops.entries),
    **_reads("lpop rpop lmove blmove rpoplpush brpoplpush", _members("list")),
    **_reads("blpop brpop lmpop blmpop", _members("list", keys=None)),
    **_reads("smembers spop srandmember", _members("set"), drops.entries),
    **_reads("sinter sdiff", _in_first("set"), drops.entries),
    **_reads("sunion", _in_any("set"), drops.entries),
    **_scan(_members("set"), "sscan"),
    **_reads("zrange zrangebylex zrangebyscore", _members("zset"), drops.entries),
    **_reads("zrandmember", _members("zset")),
    **_reads("zrevrange zrevrangebylex zrevrangebyscore", _members("zset"), drops.entries),
    **_reads("zpopmin zpopmax", _members("zset", scored=True)),
    **_reads("bzpopmin bzpopmax zmpop bzmpop", _members("zset", scored=True, keys=None)),
    **_reads("zinter zdiff", _members("zset", keys=lambda call: list(call.get(0))[:1])),
    **_reads("zunion", _members("zset", keys=lambda call: list(call.get(0))[:_MOST_KEYS])),
    **_scan(_members("zset", scored=True), "zscan"),
    **_reads("xrange xrevrange xclaim xautoclaim", _entries, drops.entries),
    **_reads("xread xreadgroup", _streams),
    **each("type script_load", Command(read=nothing, operation=None)),
}
