"""A run: one model's context, from its prompt to the end of the conversation."""

from collections.abc import Mapping, Sequence
from enum import Enum
from types import TracebackType
from typing import Any, Self, TypeVar

from taintguard import carriers, context, saving
from taintguard.errors import ContentError, GuardError
from taintguard.judging import Hearing, count, mask
from taintguard.labels import Label, check_origin
from taintguard.policy import Decision
from taintguard.state import RunState
from taintguard.telemetry import Span
from taintguard.telemetry.baggage import Carrier
from taintguard.toolcall import ToolCall
from taintguard.values.shapes import scalar_text
from taintguard.witness import origins_of

_Answer = TypeVar("_Answer", bool, int, float, str)
_MAX_ANSWER = 10**15  # a longer integer could spell a message


class Run:
    """What one model has read, and what it may therefore do. `Guard.run` makes one.

    Tasks and threads share it. Enter it with ``with`` or ``async with``, and again for each later turn of
    the same conversation.
    """

    def __init__(self, state: RunState, choices: frozenset[str] = frozenset(), saved_id: str = "") -> None:
        self._state = state
        self._saved_id = saved_id or state.id
        self._choices = choices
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
        self._state.descent.catch_up()
        return self._state.label

    def observe(self, content: object, *, origin: str) -> None:
        """The run has read `content`, which came from `origin`. Never take `origin` from content."""
        check_origin(origin)
        self._state.observe_step(content, origin)

    def origins_of(self, value: object) -> frozenset[str]:
        """The origins in which the run has seen `value`, or any leaf of it. Empty: model-generated.

        This explains; it does not authorise. It also names an untrusted source that held a disguised form of
        the value, which no rule accepts.
        """
        self._state.descent.catch_up()
        return origins_of(self._state, value)

    def check(self, tool: str, args: Mapping[str, Any]) -> Decision:
        """What the policy says about this call. Runs nothing, asks nobody and uses up no limit."""
        _check_call(tool, args)
        state, services = self._state, self._state.services
        policy = services.policy_file.refresh()
        state.descent.catch_up()
        with services.telemetry.check_span(policy.shown_name(tool)) as span:
            hearing = Hearing(services, policy, state, tool, args)
            if hearing.needs_ledger:
                hearing.weigh(services.ledger.deadline(), reserve=False)
            decision = hearing.conclude(span)
        if decision.verdict != "block":
            with state.family.lock:
                waiting, reads_before = self._unrecorded.get(tool, (0, len(state.family.recalled)))
                self._unrecorded[tool] = (waiting + 1, reads_before)
        return decision

    def mask(self, tool: str, args: Mapping[str, Any]) -> dict[str, Any]:
        """`args` without the secrets that the policy masks. Check and call the tool with these."""
        _check_call(tool, args)
        services = self._state.services
        self._state.descent.catch_up()
        return {**args, **mask(services, services.policy_file.refresh(), self._state, tool, args)}

    def record(self, tool: str, args: Mapping[str, Any], result: object) -> None:
        """That call ran: label its result, or its exception, as the policy says, and count it towards limits.

        Memory that was read since the call's `check` counts as read by the call.
        """
        _check_call(tool, args)
        state, services = self._state, self._state.services
        policy = services.policy_file.refresh()
        with state.family.lock:
            waiting, reads_before = self._unrecorded.pop(tool, (1, len(state.family.recalled)))
            if waiting > 1:
                self._unrecorded[tool] = (waiting - 1, reads_before)
        try:
            call = ToolCall(services, policy, state, tool, args, args, reads_before)
            call.took(result, state, failed=isinstance(result, BaseException))
        finally:
            count(services, policy, state, tool, args)

    def hand_back(self, answer: _Answer) -> _Answer:
        """From an isolated run, the one thing that its parent may learn: a boolean, a number or a choice.

        It does not taint the parent, and has no trusted origin. Anything else raises `ContentError`.
        """
        if not self._state.is_isolated:
            raise TypeError("only a run opened with isolated=True hands an answer back")
        is_number = (
            isinstance(answer, int | float)
            and type(answer) in (bool, int, float)
            and abs(answer) < _MAX_ANSWER
        )
        is_text = type(answer) is str or (isinstance(answer, Enum) and isinstance(answer, str))
        if not is_number and not (is_text and scalar_text(answer) in self._choices):
            raise ContentError(
                "an isolated run hands back only a boolean, a number below 10^15, or one of its choices"
            )
        self._state.log("answer", {"type": type(answer).__name__})
        self._state.hand_back(scalar_text(answer) or "")
        return answer

    def save(self, *, history: Sequence[object] = ()) -> str:
        """Seal all that the run knows in the ledger, and return the id for `Guard.resume`.

        `history` is the conversation's messages, as you will store them. The run must have read or written
        each. Raises `LedgerError` if it cannot be saved.
        """
        state = self._state
        if state.outermost is not state:
            raise TypeError("a nested run is saved with the outermost one: call save() on that")
        saving.saw(state, saving.check_history(history))
        saving.SavedRun.of(state, self._saved_id).save(state.services.ledger.deadline())
        return self._saved_id

    def send(self, message: object) -> Carrier:
        """A carrier of the run's label, its limits on tools and the origins of the values in `message`.

        Send it beside the message, as headers or metadata, or use it in a ``with`` block to put it in the
        OpenTelemetry baggage. Raises `LedgerError` if the ledger does not take it.
        """
        return carriers.send(self._state, message)

    def receive(self, message: object, *, carrier: Mapping[str, Any] | None = None) -> None:
        """The run has read `message`, such as a reply. Without a sound carrier, it is unknown.

        The default carrier is the current baggage.
        """
        carriers.take_in(self._state, carriers.look_up(self._state.services, message, carrier))

    def __enter__(self) -> Self:
        state = self._state
        state.catch_up_with_parent()
        span = state.services.telemetry.run_span(self.id, state.agent)
        scope = context.Scope(state, span)
        self._visits[scope] = span
        context.open_runs.add(scope)
        if host := _host_of(scope):
            host.taint(state)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # None is current if a generator that holds the run is being closed from another task.
        scope = next((each for each in context.scopes() if each in self._visits), None) or [*self._visits][-1]
        span = self._visits.pop(scope)
        context.open_runs.discard(scope)
        scope.leave()
        if (host := _host_of(scope)) and host.knowledge[-1] not in self._state.knowledge:
            self._state.taint(host)
        if self._state.is_isolated and (quoting := _that_may_quote(error)):
            self._state.break_isolation(quoting)
        label, unnamed = self._state.shown_label()
        span.set_label(label, unnamed)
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


def _that_may_quote(error: BaseException | None) -> list[BaseException]:
    """The errors in a chain whose text may be anything that a run has read. Ours hold no content."""
    chain, waiting = {}, [error]
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in chain:
            chain[id(each)] = each
            waiting += [each.__cause__, each.__context__]
    return [
        e for e in chain.values() if not isinstance(e, GuardError) and (isinstance(e, Exception) or e.args)
    ]


def _host_of(scope: context.Scope) -> RunState | None:
    """The run in whose block an unrelated run was entered. Text can pass between them, so labels must."""
    outer = scope.outer
    return outer.run if outer and outer.run.knowledge[-1] is not scope.run.knowledge[-1] else None


def _check_call(tool: object, args: object) -> None:
    if not isinstance(tool, str):
        raise TypeError(f"tool must be the tool's name, not a {type(tool).__name__}")
    if type(args) is not dict and not isinstance(args, Mapping):
        raise TypeError(f"args must be a mapping of names to values, not a {type(args).__name__}")
