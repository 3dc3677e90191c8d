"""The arguments of one call, as a policy names them and as the function takes them."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from taintguard.values.shapes import scalar_text
from taintguard.values.snapshots import snapshot


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters
        self.names = tuple(parameters)
        self.extras = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        self.rest = next((p.name for p in parameters.values() if p.kind is p.VAR_POSITIONAL), None)
        self.receiver = next((first for first in self.names[:1] if first in ("self", "cls")), None)


class Arguments:
    """`by_name` has the defaults too, and `**kwargs` spread among the rest."""

    def __init__(self, parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._extras = parameters.extras
        self._rest = parameters.rest
        self._in_policy: Set[str] = frozenset()
        self._given = args, kwargs
        self._bound = parameters.signature.bind(*args, **kwargs)
        self._passed = set(self._bound.arguments) | set(kwargs)
        self._still: set[str] = set()
        self._replaced: set[str] = set()
        receiver = self._bound.arguments.get(parameters.receiver or "")
        # A method's object is the developer's, and may hold the tool's own data.
        is_data = scalar_text(receiver) is not None or type(receiver) in (list, tuple, dict)
        is_shadowed = parameters.receiver in kwargs and bool(args)  # `self, /, **extras`
        self._receiver = None if is_data or is_shadowed else parameters.receiver
        self._bound.apply_defaults()
        self.by_name = self._spread()

    @property
    def chosen(self) -> dict[str, Any]:
        """All but a method's object."""
        return {name: value for name, value in self.by_name.items() if name != self._receiver}

    @property
    def passed(self) -> dict[str, Any]:
        """Those that the caller gave."""
        return {name: value for name, value in self.chosen.items() if name in self._passed}

    @property
    def unplaced(self) -> Set[str]:
        """The names in the policy that may be somewhere in `*args`, as under a wrapper with no signature."""
        return self._in_policy - self.by_name.keys() if self._bound.arguments.get(self._rest or "") else set()

    def follow(self, in_policy: Set[str]) -> None:
        """A method's object, and `**kwargs` as a whole, are in `by_name` only if the policy names them."""
        self._in_policy = in_policy
        if self._extras or self._receiver:
            self.by_name = self._spread()

    def hold_still(self, names: Iterable[str]) -> None:
        """From here on, the call has copies of these, which the caller cannot change."""
        names = set(names) - self._still - {self._receiver}
        self._still |= names
        self.replace({name: snapshot(self.by_name[name]) for name in names & self.by_name.keys()})

    def replace(self, values: Mapping[str, Any]) -> None:
        named = self._bound.arguments
        extras = named[self._extras] if self._extras else {}
        changes = {name: value for name, value in values.items() if value is not self.by_name[name]}
        for name, value in changes.items():
            if name == self._extras and name in self._in_policy:
                extras.clear()
                extras.update(value)
            elif name in named and name in extras and name != self._extras:
                named[name], extras[name] = value
            else:
                (extras if name in extras else named)[name] = value
        if changes:
            self._replaced.update(changes)
            self.by_name = self._spread()

    def call(self, function: Callable[..., Any]) -> Any:
        """In the caller's own manner, by position or by keyword: a wrapper under ours may count on it."""
        args, kwargs = self._given
        if self._replaced:
            named = self._bound.arguments
            args, left_out = self._bound.args[: len(args)], named.keys() - self._passed
            parameters = self._bound.signature.parameters
            defaults = {n: named[n] for n in left_out & self._replaced if _takes_keyword(parameters[n])}
            extras = named[self._extras] if self._extras else {}
            kwargs = {**defaults, **{n: named[n] for n in kwargs if n in named and n not in extras}, **extras}
        return function(*args, **kwargs)

    def _spread(self) -> dict[str, Any]:
        named = dict(self._bound.arguments)
        if self._receiver and self._receiver not in self._in_policy:
            del named[self._receiver]
        if self._extras is None:
            return named
        extras = named.pop(self._extras)
        # An extra can share the name of a positional-only parameter, and must not hide it or hide behind it.
        shared = {name: [named[name], extras[name]] for name in named.keys() & extras.keys()}
        together = {self._extras: dict(extras)} if self._extras in self._in_policy else {}
        return {**named, **extras, **shared, **together}


def _takes_keyword(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
