"""A run: one model's context, from its prompt to the end of the conversation."""

from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from taintguard import context
from taintguard.errors import ContentError
from taintguard.labels import Label, check_origin, unite
from taintguard.policy import Decision
from taintguard.state import RunState
from taintguard.telemetry import Span
from taintguard.toolcall import ToolCall, decide
from taintguard.values.content import leaves_judged


class Run:
    """What one model has read, and what it may therefore do. `Guard.run` makes one.

    Tasks and threads share it. Enter it with ``with`` or ``async with``, and again for each later turn of
    the same conversation.
    """

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._visits: dict[context.Scope, Span] = {}  # its `with` blocks in progress
        # By tool: how many checked calls await `record`, and how many memory reads came before the first.
        self._unrecorded: dict[str, tuple[int, int]] = {}

    @property
    def id(self) -> str:
        """Names this run in the ledger and in spans."""
        return self._state.id

    @property
    def label(self) -> Label:
        """The least trusted, most sensitive mix of all that the run has read."""
        return self._state.label

    def observe(self, content: object, *, origin: str) -> None:
        """The run has read `content`, which came from `origin`. Never take `origin` from content."""
        check_origin(origin)
        self._state.log("observe", {"origin": origin})
        self._state.observe(content, origin, self._state.services.policy)

    def origins_of(self, value: object) -> frozenset[str]:
        """The origins in which the run has seen `value`, or any leaf of it. Empty: model-generated.

        This explains; it does not authorise. It also names an untrusted source that held a disguised form of
        the value, which no rule accepts.
        """
        try:
            leaves = leaves_judged(value)
        except ContentError:
            return frozenset()
        return unite(map(self._state.trace, leaves)).origins

    def check(self, tool: str, args: Mapping[str, Any]) -> Decision:
        """What the policy says about this call. Runs nothing, asks nobody and uses up no limit."""
        _check_call(tool, args)
        state, services = self._state, self._state.services
        with services.telemetry.check_span(services.policy.shown_name(tool)) as span:
            decision = decide(services, state, tool, args, span)
        if decision.verdict != "block":
            with state.family.lock:
                count, reads_before = self._unrecorded.get(tool, (0, len(state.family.recalled)))
                self._unrecorded[tool] = (count + 1, reads_before)
        return decision

    def record(self, tool: str, args: Mapping[str, Any], result: object) -> None:
        """That call ran: label its result, or its exception, as the policy says.

        Memory that was read since the call's `check` counts as read by the call.
        """
        _check_call(tool, args)
        state = self._state
        with state.family.lock:
            count, reads_before = self._unrecorded.pop(tool, (1, len(state.family.recalled)))
            if count > 1:
                self._unrecorded[tool] = (count - 1, reads_before)
        call = ToolCall(state.services, state, tool, args, args, reads_before)
        call.took(result, state, failed=isinstance(result, BaseException))

    def __enter__(self) -> Self:
        state = self._state
        state.catch_up_with_parent()
        span = state.services.telemetry.run_span(self.id, state.agent)
        scope = context.Scope(state, span)
        self._visits[scope] = span
        context.open_runs.add(scope)
        if host := _host_of(scope):
            _pass_label(host, state)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # None is current if a generator that holds the run is being closed from another task.
        scope = next((each for each in context.scopes() if each in self._visits), None) or [*self._visits][-1]
        span = self._visits.pop(scope)
        context.open_runs.discard(scope)
        scope.leave()
        if host := _host_of(scope):
            _pass_label(self._state, host)
        label = self.label
        span.set_label(label)
        span.end(error)
        self._state.log("end", {"trusted": label.trusted, "internal": label.internal})

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<Run {self.id} {'influenced' if self._state.influenced else 'trusted'}>"


def _host_of(scope: context.Scope) -> RunState | None:
    """The run in whose block an unrelated run was entered. Text can pass between them, so labels must."""
    outer = scope.outer
    return outer.run if outer and outer.run.family is not scope.run.family else None


def _pass_label(giver: RunState, taker: RunState) -> None:
    if label := giver.label_for(taker):
        taker.absorb(label)


def _check_call(tool: object, args: object) -> None:
    if not isinstance(tool, str):
        raise TypeError(f"tool must be the tool's name, not a {type(tool).__name__}")
    if not isinstance(args, Mapping):
        raise TypeError(f"args must be a mapping of names to values, not a {type(args).__name__}")
