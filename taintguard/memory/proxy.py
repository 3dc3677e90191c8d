"""The proxy that stands in for a store, and the choice of its profile."""

import inspect
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from functools import cache, lru_cache
from types import CoroutineType, MethodType
from typing import Any

import wrapt

from taintguard import context
from taintguard.calls import drive, drive_async, is_async
from taintguard.memory.intercept import Interception
from taintguard.memory.kinds import Kind
from taintguard.memory.known import key_value, kind_of
from taintguard.memory.mapping import DICT_METHODS, MAPPING_METHODS
from taintguard.memory.method import UNDESCRIBED, Call, Method, Parameters, is_plain_token
from taintguard.memory.profile import DEFAULT_METHODS, Profile, Write, method_for
from taintguard.memory.store import Store, Withhold
from taintguard.memory.withholding import refusal
from taintguard.state import Services, WrappedStore

# Python looks these up on the type, past `__getattr__`. Each can carry content, or hand out the bare store.
_OPERATORS = (
    *("__getitem__", "__setitem__", "__iter__", "__reversed__", "__next__", "__aiter__", "__anext__"),
    *("__call__", "__enter__", "__aenter__", "__await__", "__bytes__"),
    *("__or__", "__ror__", "__ior__", "__add__", "__radd__", "__iadd__"),
    *("__sub__", "__rsub__", "__and__", "__rand__", "__xor__", "__rxor__", "__mul__", "__rmul__"),
    *("__pos__", "__neg__", "__lshift__", "__rshift__"),
)


def wrap(
    services: Services, store: Any, name: str, profile: Profile | None, withhold: Withhold = None
) -> Any:
    if isinstance(store, _MemoryProxy):
        raise ValueError("this store is wrapped already; pass the store itself, not its proxy")
    if store is None or isinstance(store, type | str | bytes):
        raise TypeError("guard.memory takes a store: an object such as a dict, not its class, name or path")
    kind = kind_of(store) or _usual_kind(store)
    methods = kind.methods if profile is None else {**kind.methods, **_described(store, profile)}
    wrapped = Store(services, name, kind.floats, keeps_history=kind.keeps_history, withhold=withhold)
    if withhold and (kind.keeps_history or kind.is_sequence):
        raise ValueError(
            f"a {type(store).__name__} cannot withhold items: a history or a checkpoint with gaps is broken"
        )
    cls: type = type(store)
    return _proxy_class(_operators_of(cls))(store, wrapped, methods, kind.settings)


def store_of(proxy: Any) -> Store:
    store: Store = proxy._self_store
    return store


def described_methods(proxy: object) -> Collection[str] | None:
    """None if it is no wrapped store."""
    return proxy._self_methods.keys() if isinstance(proxy, _MemoryProxy) else None


def _usual_kind(store: object) -> Kind:
    if key_value.is_memory_store(store):
        return key_value.KIND
    methods = dict(DEFAULT_METHODS)
    if isinstance(store, MutableMapping):
        methods |= {**MAPPING_METHODS, **(DICT_METHODS if isinstance(store, dict) else {})}
    return Kind(classes=(), methods=methods)


def _described(store: object, profile: Profile) -> dict[str, Method]:
    """A misspelt profile would leave the real method unguarded, so it is an error."""
    if not isinstance(profile, Profile):
        raise TypeError(f"profile must be a Profile, not a {type(profile).__name__}")
    for name, description in profile._methods.items():
        if not callable(function := getattr(store, name, None)):
            raise ValueError(f"the profile describes {name}(), but {type(store).__name__} has no such method")
        parameters = Parameters.of(function)
        content = description.content if isinstance(description, Write) else None
        for named in (content, description.key if description else None):
            if isinstance(named, str) and named not in parameters.names and not parameters.is_open:
                known = ", ".join(parameters.names) or "none"
                raise ValueError(f"the profile names '{named}', but the parameters of {name}() are: {known}")
    return {name: method_for(description) for name, description in profile._methods.items()}


class _MemoryProxy(wrapt.BaseObjectProxy, WrappedStore):  # type: ignore[type-arg]  # generic only in its stubs
    # wrapt keeps `_self_` attributes on the proxy, and sets any other on the store.
    def __init__(
        self, wrapped: Any, store: Store, methods: Mapping[str, Method], settings: Collection[str]
    ) -> None:
        super().__init__(wrapped)
        self._self_store = store
        self._self_methods = methods
        self._self_settings = settings
        self._self_notes: dict[str, Any] = {}  # what a profile keeps between calls
        self._self_parameters: dict[str, Parameters] = {}
        self._self_plain: set[str] = set()  # the methods that show no sign of being async
        self._self_returned_coroutine: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        if (method := self._self_methods.get(name, UNDESCRIBED)).is_property:
            call = Call(self.__wrapped__, name, Parameters(), (), {}, self)
            return drive(Interception(self._self_store, method, call).steps())
        attribute = getattr(self.__wrapped__, name)
        may_be_store = type(attribute) is not MethodType and not name.startswith("_")
        if may_be_store and (child := self._self_adopt(attribute)) is not attribute:
            return child
        if callable(attribute) and not isinstance(attribute, type):
            return wrapt.FunctionWrapper(
                attribute, lambda function, _, args, kwargs: self._self_call(name, function, args, kwargs)
            )
        is_setting = name.startswith("_") or name.endswith("config") or name in self._self_settings
        if self._self_store.withhold and not is_setting and not is_plain_token(attribute):
            raise refusal(self._self_store, f"the attribute {name} holds text that has no label")
        if not is_setting and (run := context.current_run()):  # such as `data`, or a property
            recall = run.recall_token if is_plain_token(attribute) else run.recall_unknown
            recall(attribute, context.running_calls())
        return attribute

    def __reduce__(self, *_: object) -> Any:
        raise TypeError(
            "a wrapped store cannot be copied or pickled; do that to the store, and wrap the copy"
        )

    __copy__ = __deepcopy__ = __reduce__

    def _self_adopt(self, result: Any) -> Any:
        """A collection, a pipeline or a clone, or a list of them, wrapped like this store."""
        if type(result) is list and result and all(map(kind_of, result)):
            return list(map(self._self_adopt, result))
        if kind_of(result) is None:
            return result
        return wrap(self._self_store.services, result, self._self_store.name, None, self._self_store.withhold)

    def _self_call(self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (parameters := self._self_parameters.get(name)) is None:
            parameters = self._self_parameters[name] = Parameters.of(function)
        method = self._self_methods.get(name, UNDESCRIBED)
        call = Call(self.__wrapped__, name, parameters, args, kwargs, self)
        call.looked_up = name, function
        interception = Interception(self._self_store, method, call)
        if not (is_plain := name in self._self_plain):
            if is_async(function):
                return drive_async(interception.steps())
            if is_plain := not _wraps_async(function):
                self._self_plain.add(name)
        seems_async = not is_plain or method.is_awaitable or name in self._self_returned_coroutine
        result = drive(interception.steps(seems_async=seems_async))
        if type(result) is CoroutineType:
            self._self_returned_coroutine.add(name)
        return result


def _wraps_async(function: Callable[..., Any]) -> bool:
    return hasattr(function, "__wrapped__") and is_async(inspect.unwrap(function))


@lru_cache(maxsize=1024)
def _operators_of(kind: type) -> tuple[str, ...]:
    defined = {name for base in kind.__mro__[:-1] for name, value in vars(base).items() if value is not None}
    shows_content = not defined.isdisjoint(["__str__", "__repr__"])
    return (*(name for name in _OPERATORS if name in defined), *["__str__"] * shows_content)


@cache
def _proxy_class(operators: tuple[str, ...]) -> type[_MemoryProxy]:
    """Only the operators that the store has, so that the proxy looks no more iterable or callable than it."""

    def forward(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: self._self_call(
            name, getattr(self.__wrapped__, name), args, kwargs
        )

    async def awaited(proxy: _MemoryProxy) -> Any:
        result = await proxy.__wrapped__
        return proxy if result is proxy.__wrapped__ else result

    members = {name: forward(name) for name in operators}
    # For these two, wrapt would fall back on the bare store.
    if "__getitem__" in operators:
        members.setdefault("__reversed__", lambda self: reversed([*self]))
    if "__add__" in operators:
        members.setdefault(
            "__radd__",
            lambda self, other: (
                other + self.__class__([*self]) if isinstance(self.__wrapped__, Sequence) else NotImplemented
            ),
        )
    if "__await__" in operators:  # a client that connects when it is awaited, and gives itself
        members["__await__"] = lambda self: awaited(self).__await__()
    if "__str__" in operators:
        members["__format__"] = lambda self, spec: format(str(self), spec)
    return type("MemoryProxy", (_MemoryProxy,), members)
