"""Keeping shared state whole across a fork, which copies a locked lock but not the thread that holds it."""

import os
import threading
import weakref

# Held throughout a fork, and while anything registers.
fork_lock = threading.RLock()


class HeldAcrossForks:
    """A fork waits for `lock`, so that a child never inherits this locked or half changed."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with fork_lock:
            _members.add(self)

    def before_fork(self) -> None:
        """Called with `lock` held."""

    def after_fork_in_child(self) -> None:
        """Called with `lock` held."""


_members: weakref.WeakSet[HeldAcrossForks] = weakref.WeakSet()
_held: list[HeldAcrossForks] = []


def _hold() -> None:
    fork_lock.acquire()
    for member in list(_members):
        member.lock.acquire()
        _held.append(member)
        member.before_fork()


def _release() -> None:
    while _held:
        _held.pop().lock.release()
    fork_lock.release()


def _release_in_child() -> None:
    for member in _held:
        member.after_fork_in_child()
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release_in_child)
