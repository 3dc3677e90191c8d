"""Results that give up their content later: iterators, cursors and context managers."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import wrapt

from taintguard.calls import PLAIN_TYPES, Steps, drive, drive_async, is_async

# Takes one use of the result, whether it gives the next entry, and the arguments that it passes.
StepsFor = Callable[[Callable[[], Any], bool, Sequence[object]], Steps]

_ADVANCES = frozenset({"__next__", "send", "throw", "__anext__", "asend", "athrow", "fetchone"})
_ASYNC = frozenset({"__anext__", "asend", "athrow", "__aenter__"})
_OPERATORS = ("__next__", "__anext__", "__enter__", "__aenter__", "__getitem__", "__call__")


def needs_relay(result: object) -> bool:
    if type(result) in PLAIN_TYPES:
        return False
    if isinstance(result, _Relay | Iterator | AsyncIterator) or type(result).__module__ == "contextlib":
        return True
    return inspect.isawaitable(result) and hasattr(result, "__aenter__")


def is_end_of_stream(error: Exception | None) -> bool:
    return isinstance(error, StopIteration | StopAsyncIteration)


def relay(result: Any, steps_for: StepsFor) -> Any:
    """`result`, with each use run by `steps_for`. No state spans two uses, so any task may close it."""
    operators = tuple(name for name in (*_OPERATORS, "__await__") if hasattr(type(result), name))
    return _relay_class(operators)(result, steps_for)


class _Relay(wrapt.BaseObjectProxy):  # type: ignore[type-arg]  # generic only in its stubs
    def __init__(self, result: Any, steps_for: StepsFor) -> None:
        super().__init__(result)
        self._self_steps_for = steps_for

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        if name in ("close", "aclose", "description") or name.startswith(("_", "gi_", "ag_")):
            return attribute
        if inspect.isroutine(attribute):
            return partial(self._self_use, name)
        return drive(self._self_steps_for(lambda: attribute, False, ()))

    def _self_use(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        function = getattr(self.__wrapped__, name)
        arguments = [each for each in (*args, *kwargs.values()) if each is not None]
        steps = self._self_steps_for(partial(function, *args, **kwargs), name in _ADVANCES, arguments)
        return drive_async(steps) if name in _ASYNC or is_async(function) else drive(steps)

    def _self_await(self) -> Any:
        async def wait() -> Any:
            return await self.__wrapped__

        return drive_async(self._self_steps_for(wait, False, ())).__await__()


@cache
def _relay_class(operators: tuple[str, ...]) -> type[_Relay]:
    def forward(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: self._self_use(name, *args, **kwargs)

    members = {name: _Relay._self_await if name == "__await__" else forward(name) for name in operators}
    members |= {f"__{a}iter__": lambda self: self for a in ("", "a") if f"__{a}next__" in operators}
    return type("Relay", (_Relay,), members)
