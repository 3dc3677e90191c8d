"""Taking withheld entries out of a reply. One of another shape, from a user's callback, is left as it is."""

from typing import Any

from taintguard.memory.dropping import only
from taintguard.memory.method import MISSING, Call, Keeps, Method


def one(command: Method, call: Call, reply: Any, keeps: Keeps) -> Any:
    if keeps(command.found(call, reply)):
        return reply
    return MISSING if call.name == "__getitem__" else None


def in_place(command: Method, call: Call, reply: Any, keeps: Keeps) -> Any:
    """The reply has a value or None for each name that was asked for."""
    found = command.found(call, reply)
    if not isinstance(reply, list) or len(found) != sum(value is not None for value in reply):
        return reply
    in_turn = iter(found)
    return [value if value is not None and keeps([next(in_turn)]) else None for value in reply]


def entries(command: Method, call: Call, reply: Any, keeps: Keeps) -> Any:
    if not isinstance(reply, list | set | dict):
        return reply
    return only(reply, lambda entry: keeps(command.found(call, entry)))


def page(command: Method, call: Call, reply: Any, keeps: Keeps) -> Any:
    if not isinstance(reply, tuple):
        return reply
    cursor, listed = reply
    return cursor, only(listed, lambda entry: keeps(command.found(call, (cursor, entry))))
