"""Async twins of methods that block."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

_Self = TypeVar("_Self")
_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")


def async_twin(
    method: Callable[Concatenate[_Self, _Parameters], _Result],
) -> Callable[Concatenate[_Self, _Parameters], Coroutine[Any, Any, _Result]]:
    """``aget = async_twin(get)`` calls ``get``, or a subclass's, on a thread and in the caller's run."""

    @wraps(method, updated=())  # a twin of an abstract method is not abstract
    async def twin(self: _Self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        result: _Result = await asyncio.to_thread(getattr(self, method.__name__), *args, **kwargs)
        return result

    return twin
