"""`guard.tool`: check, call, record."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from functools import partial
from typing import Any

from taintguard import context
from taintguard.calls import Invoke, Outcome, Steps, drive, drive_async, is_async
from taintguard.errors import PolicyError
from taintguard.labels import check_name
from taintguard.relays import is_end_of_stream, needs_relay, relay
from taintguard.state import RunState, Services
from taintguard.toolcall import ToolCall, decide
from taintguard.tools.blocked import Blocked
from taintguard.values.shapes import scalar_text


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
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._extras = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        self._receiver = next((first for first in list(parameters)[:1] if first in ("self", "cls")), None)
        paths = services.policy.tool(name).paths()
        self._judges_extras_whole = any(path.parameter == self._extras for path in paths)
        for path in paths:
            if path.parameter not in parameters and self._extras is None:
                raise PolicyError(
                    f"the policy for {name} names the argument '{path.text}', but the function has no "
                    f"parameter '{path.parameter}'; it has: {', '.join(parameters) or 'none'}"
                )

    def steps(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps:
        bound = self._signature.bind(*args, **kwargs)
        passed = self._by_name(bound)
        receiver = passed.get(self._receiver)
        if scalar_text(receiver) is None and type(receiver) not in (list, tuple, dict):
            # A method's object is the developer's, and may hold the tool's own data.
            passed.pop(self._receiver, None)
        bound.apply_defaults()
        arguments = self._by_name(bound)

        run = context.run_for_call(self._services)
        with self._services.telemetry.tool_span(self._name) as span:
            decision = decide(self._services, run, self._name, arguments, span)
            if decision.verdict != "allow":
                raise Blocked(decision)
            call = ToolCall(self._services, run, self._name, arguments, passed, len(run.family.recalled))
            outcome = yield Invoke(partial(self._function, *args, **kwargs), partial(call.enter, span))
            outcome = _hand_over(call, run, outcome)
            span.set_error(outcome.error)
            if span.is_recording:
                span.set_label(run.label)
        return outcome

    def _by_name(self, bound: inspect.BoundArguments) -> dict[Any, Any]:
        """The named parameters, with `**kwargs` spread among them."""
        named = dict(bound.arguments)
        if self._extras not in named:
            return named
        extras = named.pop(self._extras)
        # An extra can share the name of a positional-only parameter, and must not hide it or hide behind it.
        shared = {name: [named[name], extras[name]] for name in named.keys() & extras.keys()}
        together = {self._extras: extras} if self._judges_extras_whole else {}
        return {**named, **extras, **shared, **together}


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
