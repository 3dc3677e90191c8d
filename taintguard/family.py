"""What an outermost run shares with the runs nested in it."""

import os
import threading
import weakref
from collections.abc import Sequence, Set
from typing import NamedTuple

from taintguard.values.index import ValueIndex
from taintguard.values.supplied import Supplied


class Recalled(NamedTuple):
    """One read from memory."""

    leaves: Sequence[str] | None  # None if they were unreadable
    calls: Set[object]  # the tool calls that made it; empty if that is not known


class Family:
    """Its origins are as `principal`, the outermost run's, sees them."""

    def __init__(self, principal: str | None) -> None:
        self.principal = principal
        self.lock = threading.RLock()
        self.index = ValueIndex()
        self.passed = Supplied()  # the arguments of calls made while influenced
        self.recalled: list[Recalled] = []
        with _families_lock:
            _families.add(self)


_families: "weakref.WeakSet[Family]" = weakref.WeakSet()
_families_lock = threading.RLock()
_held_for_fork: list[Family] = []


def _hold_for_fork() -> None:
    """A child must inherit no run that another thread has locked, or half changed."""
    _families_lock.acquire()
    _held_for_fork.extend(_families)
    for family in _held_for_fork:
        family.lock.acquire()


def _release_after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _families_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_for_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork
    )
