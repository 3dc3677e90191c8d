"""The calls that a profile makes on behalf of the one that it intercepts."""

import inspect
from collections.abc import Sequence
from typing import Any

from taintguard.calls import Steps
from taintguard.memory.intercept import Interception
from taintguard.memory.method import ABSENT, Call, Method, Parameters
from taintguard.state import RunState


def option(call: Call, name: str) -> Any:
    return None if (value := call.get(name)) is ABSENT else value


def by_name(call: Call) -> dict[str, Any]:
    """Its arguments as keywords. Raises `TypeError` as the method would."""
    args, kwargs = call.split()
    return dict(**inspect.signature(getattr(call.store, call.name)).bind_partial(*args).arguments, **kwargs)


def inner_steps(
    outer: Call,
    method: Method,
    target: tuple[Any, str],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    run: RunState | None = None,
) -> Steps:
    """A call of `target`, an object and its method's name, labelled under the name of `outer`'s store."""
    call = Call(*target, Parameters.of(getattr(*target)), args, kwargs, outer.proxy)
    call.run = run or outer.run
    return Interception(outer.proxy._self_store, method, call).steps()
