"""Which run a call belongs to."""

import os
from collections.abc import Callable
from contextvars import ContextVar

from taintguard.errors import NoRunError, report
from taintguard.state import RunState, Services
from taintguard.telemetry import Span

# One for all guards: what a run reads through another guard's store must taint it too.
_current: ContextVar[RunState | None] = ContextVar("taintguard.run", default=None)
open_runs: set[object] = set()  # one member for each `with guard.run(...)` now in progress

_FIX = (
    "Wrap the work in `with guard.run(...)`. On another thread, start it with "
    "`contextvars.copy_context().run`, or open `guard.run(parent=run)` there."
)


def current_run() -> RunState | None:
    return _current.get()


def run_for_call(services: Services) -> RunState:
    if run := current_run():
        return run
    if services.require_run:
        raise NoRunError(f"A guarded call was made outside any run. {_FIX}")
    if open_runs:
        report(
            "A guarded call was made outside any run while a run is open elsewhere, so a thread has probably "
            f"lost its context, and what it reads taints nobody. {_FIX}"
        )
    return RunState(services)


def readers(run: RunState) -> list[RunState]:
    """The runs that see a result of `run`: a stream or awaitable may be consumed in another one."""
    current = current_run()
    return [run] if current is None or current is run else [run, current]


def enter(run: RunState, span: Span | None) -> Callable[[], None]:
    """Make `run` and `span` current, until the returned function is called."""
    token = _current.set(run)
    deactivate = span.activate() if span else None

    def leave() -> None:
        try:
            _current.reset(token)
        except ValueError:  # closed from another task, whose context this never changed
            return
        if deactivate:
            deactivate()

    return leave


def _forget_other_threads() -> None:
    if current_run() is None:
        open_runs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
