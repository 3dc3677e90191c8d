"""Async twins of methods that block, and the reverse."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from taintguard.forks import fork_lock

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
        return await result if inspect.isawaitable(result) else result  # it may wrap an async store

    return twin


def wait_on_loop(name: str, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Always the same loop for `name`, since a client's connections belong to the loop that opened them."""
    with fork_lock:  # so that two threads never make one each
        loop = _loop(name, os.getpid())
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


@cache
def _loop(name: str, process_id: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"taintguard-{name}-loop", daemon=True).start()
    return loop
