"""Which run a call belongs to."""

import os
from collections.abc import Iterator
from contextvars import ContextVar, Token

from taintguard.errors import NoRunError, report
from taintguard.state import RunState, Services
from taintguard.telemetry import Span


class Scope:
    """A stretch of code in which a run, a span and perhaps a tool call are current."""

    def __init__(self, run: RunState, span: Span | None, call: object = None) -> None:
        self.run = run
        self.outer: Scope | None = current_scope()
        self.call = call
        self.is_open = True
        self._token: Token[Scope | None] | None = _scope.set(self)
        self._deactivate = span.activate() if span else None

    def leave(self) -> bool:
        """False in any context but the one that entered: only that one can be put back as it was."""
        self.is_open = False
        if self._token is None:
            return False
        try:
            _scope.reset(self._token)
        except ValueError:
            return False
        self._token = None
        if self._deactivate:
            self._deactivate()
        return True


# One for all guards: what a run reads through another guard's store must taint it too.
_scope: ContextVar[Scope | None] = ContextVar("taintguard.scope", default=None)
open_runs: set[Scope] = set()  # each `with guard.run(...)` now in progress
open_conversations: set[Scope] = set()  # each call of a model or a tool that an integration has in progress

_NO_CALLS: frozenset[object] = frozenset()
_FIX = (
    "Wrap the work in `with guard.run(...)`. On another thread, start it with "
    "`contextvars.copy_context().run`, or open `guard.run(parent=run)` there."
)


def current_scope() -> Scope | None:
    # A generator that holds a run may be closed from another task. The task that entered leaves it here.
    while (scope := _scope.get()) and not scope.is_open and scope.leave():
        pass
    return scope


def current_run() -> RunState | None:
    scope = current_scope()
    return scope.run if scope else None


def scopes() -> Iterator[Scope]:
    """The current scope, and those around it."""
    scope = current_scope()
    while scope:
        yield scope
        scope = scope.outer


def running_calls() -> frozenset[object]:
    calls, scope = _NO_CALLS, current_scope()
    while scope:
        if scope.call is not None and scope.is_open:
            calls |= {scope.call}
        scope = scope.outer
    return calls


def run_for_call(services: Services, *, keeps_history: bool = False) -> RunState:
    """A framework `keeps_history` outside its conversation's run, which checks that history for itself."""
    services.policy_file.refresh()
    if run := current_run():
        return run
    if services.require_run:
        raise NoRunError(f"A guarded call was made outside any run. {_FIX}")
    if open_runs or (open_conversations and not keeps_history):
        report(
            "A guarded call was made outside any run while a run is open elsewhere, so a thread has probably "
            f"lost its context, and what it reads taints nobody. {_FIX}"
        )
    return RunState(services, is_stand_in=True)


def parent_for_new_run() -> RunState | None:
    scope = current_scope()
    if scope and not scope.is_open and all(other.run is not scope.run for other in list(open_runs)):
        # It may be a sub-agent that outlived its parent, whose prompt must not become the user's word.
        report(
            "A run is being nested in one that has ended, because this task was started there, so its prompt "
            "is not the user's. If that is meant, pass parent=. If not, start the task outside any run."
        )
    return scope.run if scope else None


def readers(run: RunState) -> list[RunState]:
    """The runs that see a result of `run`: a stream or awaitable may be consumed in another one."""
    current = current_run()
    return [run] if current is None or current is run else [run, current]


def _forget_other_threads() -> None:
    if current_run() is None:
        open_runs.clear()
        open_conversations.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
