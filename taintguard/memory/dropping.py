"""Results with entries left out. Each is a new object, since the store may still hold the old one."""

import copy
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import Any

from taintguard.memory.method import Call, Keeps, Method

_REBUILT = (tuple, set, frozenset, deque, OrderedDict)  # a subclass's constructor may do anything


def only(entries: Any, is_kept: Callable[[Any], bool]) -> Any:
    """`is_kept` is given each entry alone, in a list or a dict."""
    kept: Any
    if isinstance(entries, Mapping):
        kept = {key: value for key, value in entries.items() if is_kept({key: value})}
    else:
        kept = [entry for entry in entries if is_kept([entry])]
    return type(entries)(kept) if type(entries) in _REBUILT else kept


def with_field(result: Any, name: str, value: Any) -> Any:
    if isinstance(result, Mapping):
        return {**result, name: value}
    if isinstance(result, tuple):
        return result._replace(**{name: value})  # type: ignore[attr-defined]  # it has fields
    changed = copy.copy(result)
    object.__setattr__(changed, name, value)  # it may be frozen
    return changed


def only_in_field(result: Any, name: str, is_kept: Callable[[Any], bool]) -> Any:
    entries = result[name] if isinstance(result, Mapping) else getattr(result, name)
    return with_field(result, name, only(entries, is_kept))


class One(Method):
    """Its result is one entry, or None."""

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return result if keeps(self.found(call, result)) else None


class Many(Method):
    """Its result is a list or a dict of entries."""

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return only(result, lambda one: keeps(self.found(call, one)))
