"""`guard.tool`: check, call, record."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from functools import partial
from typing import Any

from taintguard import context
from taintguard.calls import Invoke, Outcome, Steps, drive, drive_async, is_async
from taintguard.errors import report
from taintguard.labels import check_name
from taintguard.relays import is_end_of_stream, needs_relay, relay
from taintguard.state import RunState, Services
from taintguard.toolcall import ToolCall
from taintguard.tools.admission import admit
from taintguard.tools.arguments import Arguments, Parameters
from taintguard.values.disguises import squash


def guard_tool(services: Services, function: Callable[..., Any], name: str | None) -> Callable[..., Any]:
    if isinstance(function, staticmethod | classmethod) or not callable(function):
        raise TypeError(
            'guard.tool takes a function: write @guard.tool or @guard.tool(name="..."), '
            "below any @staticmethod or @classmethod"
        )
    if name is None and not hasattr(function, "__name__"):
        raise TypeError(f'a {type(function).__name__} has no name of its own: use guard.tool(name="...")')
    tool = _Tool(services, function, check_name(function.__name__ if name is None else name, "a tool's name"))
    return functools.wraps(function)(_wrapper_like(function, tool.steps))


def _wrapper_like(function: Callable[..., Any], steps: Callable[..., Steps]) -> Callable[..., Any]:
    """Frameworks ask `inspect` what kind of function a tool is, so the wrapper is of the same kind."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return drive(steps(args, kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await drive_async(steps(args, kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from drive(steps(args, kwargs)))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream = await drive_async(steps(args, kwargs))
        advance = stream.asend(None)
        try:
            while True:
                try:
                    item = await advance
                except StopAsyncIteration:
                    return
                try:
                    advance = stream.asend((yield item))
                except Exception as error:
                    advance = stream.athrow(error)
        finally:
            await stream.aclose()

    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        return generator
    return coroutine if is_async(function) else plain


class _Tool:
    def __init__(self, services: Services, function: Callable[..., Any], name: str) -> None:
        self._services = services
        self._function = function
        self._name = name
        self._parameters = Parameters(function)
        listed = services.policy_file.refresh().tools
        if self._parameters.extras is None:
            services.policy_file.expect_parameters(name, self._parameters.names)
        if name not in listed and (twin := next((t for t in listed if squash(t) == squash(name)), None)):
            report(f"The policy lists '{twin}' but not '{name}', so none of its rules apply to this tool.")

    def steps(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps:
        services = self._services
        arguments = Arguments(self._parameters, args, kwargs)
        run = context.run_for_call(services)
        with services.telemetry.tool_span(self._name) as span:
            policy = yield from admit(services, run, self._name, arguments, span)
            reads_before = len(run.family.recalled)
            call = ToolCall(
                services, policy, run, self._name, arguments.by_name, arguments.passed, reads_before
            )
            outcome = yield Invoke(partial(arguments.call, self._function), partial(call.enter, span))
            outcome = _hand_over(call, run, outcome)
            span.set_error(outcome.error)
            if span.is_recording:
                span.set_label(*run.shown_label())
        return outcome


def _hand_over(call: ToolCall, run: RunState, outcome: Outcome) -> Outcome:
    seen = outcome.value if outcome.error is None else outcome.error
    if is_end_of_stream(outcome.error):
        seen = getattr(outcome.error, "value", None)  # what a generator returned
    elif needs_relay(outcome.value):
        seen, outcome = None, Outcome(relay(outcome.value, partial(_later_steps, call, run)))
    for reader in context.readers(run):
        call.took(seen, reader, failed=isinstance(seen, Exception))
    return outcome


def _later_steps(
    call: ToolCall, run: RunState, use: Callable[[], Any], is_advance: bool, arguments: Sequence[object]
) -> Steps:
    if arguments:
        call.passes(arguments)
    return _hand_over(call, run, (yield Invoke(use, partial(call.enter, None))))
