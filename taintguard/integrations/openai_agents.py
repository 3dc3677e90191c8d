"""Guards the OpenAI Agents SDK: use `GuardedRunner(guard)` in place of `Runner`."""

import contextvars
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import wrapt

from taintguard.calls import Doing, do, do_now
from taintguard.errors import needs_extra
from taintguard.guard import Guard
from taintguard.integrations._conversations import Conversations

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        AgentBase,
        RunContextWrapper,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
        ToolApprovalItem,
        TResponseInputItem,
    )
    from agents.run import AgentRunner

    from taintguard.integrations._openai.turn import Turn, current_turn

__all__ = ["GuardedRunner"]

_Input = str | list[TResponseInputItem] | RunState[Any]


class GuardedRunner:
    """The SDK's `Runner`, with every tool guarded. Agents and tools are not changed.

    Args:
        guard: Judges the calls, and keeps the conversations.
        principal: The end user or tenant, or a function that finds it in the run's `context` object.
    """

    def __init__(self, guard: Guard, *, principal: str | Callable[[Any], str | None] | None = None) -> None:
        self._conversations = Conversations(guard)
        self._services = guard._services
        self._principal = principal
        self._descriptions: WeakKeyDictionary[ToolApprovalItem, str] = WeakKeyDictionary()
        _instrument()

    async def run(self, starting_agent: Agent[Any], input: _Input, **options: Any) -> RunResult:
        """As `Runner.run`."""
        return await self._run(Runner.run, self._turn(input, options), starting_agent, input, options)

    def run_sync(self, starting_agent: Agent[Any], input: _Input, **options: Any) -> RunResult:
        """As `Runner.run_sync`."""
        turn, result = self._turn(input, options), None
        options = do_now(turn.open(starting_agent, input, options))
        try:
            with turn.current():
                result = Runner.run_sync(starting_agent, input, **options)
        except Exception as error:
            do_now(self._close(turn, getattr(error, "run_data", None)))
            raise
        do_now(self._close(turn, result))
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: _Input, *more: Any, **options: Any
    ) -> RunResultStreaming:
        """As `Runner.run_streamed`."""
        given = inspect.signature(Runner.run_streamed).bind(starting_agent, input, *more, **options)
        options = dict([*given.arguments.items()][2:])
        return self._stream(Runner.run_streamed, self._turn(input, options), starting_agent, input, options)

    def describe(self, interruption: ToolApprovalItem) -> str | None:
        """What to show the person about one of `result.interruptions`: each value, and where it came from.

        None if only the tool's own `needs_approval` asks.
        """
        if interruption not in self._descriptions:
            raise ValueError("describe() takes one of the interruptions of a result from this runner")
        return self._descriptions[interruption] or None

    def _turn(self, given: _Input, options: dict[str, Any]) -> Turn:
        principal, context = self._principal, options.get("context")
        if callable(principal):
            context = given._context if context is None and isinstance(given, RunState) else context
            principal = principal(context.context if isinstance(context, RunContextWrapper) else context)
        return Turn(self, self._services, self._conversations, principal)

    def _inner_turn(self, outer: Turn) -> Turn:
        return Turn(self, self._services, self._conversations, outer.principal)

    async def _run(self, run: Any, turn: Turn, agent: Any, given: Any, options: dict[str, Any]) -> RunResult:
        options = await do(turn.open(agent, given, options))
        try:
            with turn.current():
                result: RunResult = await run(agent, given, **options)
        except Exception as error:
            await do(self._close(turn, getattr(error, "run_data", None)))
            raise
        await do(self._close(turn, result))
        return result

    def _stream(
        self, run: Any, turn: Turn, agent: Any, given: Any, options: dict[str, Any]
    ) -> RunResultStreaming:
        options = do_now(turn.open(agent, given, options))
        # The turn is current in the SDK's task for as long as that lasts, and never in the caller.
        apart, stack = contextvars.copy_context(), ExitStack()
        apart.run(stack.enter_context, turn.current())
        try:
            result: RunResultStreaming = apart.run(run, agent, given, **options)
        except BaseException:
            apart.run(stack.close)
            raise

        def close(_task: object) -> None:
            stack.close()
            do_now(self._close(turn, result))

        assert result.run_loop_task is not None
        result.run_loop_task.add_done_callback(close, context=apart)
        return result

    def _close(self, turn: Turn, result: object) -> Doing[None]:
        self._descriptions.update((yield from turn.close(result)))


@cache
def _instrument() -> None:
    """Wrap three of the SDK's methods. Outside a guarded run, the wrappers do nothing.

    Guarded copies of the agents would not do: `as_tool` closes over its agent, a hand-off may return any
    agent, and a `RunState` holds the application's own.
    """
    wrapt.wrap_function_wrapper(AgentBase, "get_all_tools", _get_all_tools)
    wrapt.wrap_function_wrapper(AgentRunner, "run", _nesting(GuardedRunner._run))
    wrapt.wrap_function_wrapper(AgentRunner, "run_streamed", _nesting(GuardedRunner._stream))


async def _get_all_tools(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    tools, turn = await wrapped(*args, **kwargs), current_turn.get()
    return turn.guard(agent, tools) if turn else tools


def _nesting(guarded: Callable[..., Any]) -> Callable[..., Any]:
    """A run that starts within a guarded one, as that of an agent used as a tool, is guarded too."""

    def wrapper(wrapped: Any, _runner: Any, args: Any, kwargs: Any) -> Any:
        outer = current_turn.get()
        if outer is None or kwargs.get("hooks") is outer.hooks:
            return wrapped(*args, **kwargs)

        def nest(starting_agent: Any, input: Any, **options: Any) -> Any:
            turn = outer.runner._inner_turn(outer)
            return guarded(outer.runner, wrapped, turn, starting_agent, input, options)

        return nest(*args, **kwargs)

    return wrapper
