"""What the guard needs to know about one method of a store."""

import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Final, NamedTuple

import msgspec

from taintguard.state import RunState
from taintguard.values.content import holds_text
from taintguard.values.shapes import COLLECTIONS, fields_of, scalar_text

ABSENT: Final = object()
MISSING: Final = object()  # from `Method.without`: the caller gets a KeyError
# How a store says that it has no such item or no more, or cannot be asked.
_NO_ANSWER = (LookupError, StopIteration, StopAsyncIteration, OSError, NotImplementedError)

_TOKEN = re.compile("[!-~]{0,64}")

# Takes content and its key, and returns the content to store in its place.
Save = Callable[[Any, Any], Any]


def is_plain_token(value: object) -> bool:
    """A name, an id or a handle, as opposed to text or a structure of it, which a model might be shown."""
    if value is None:
        return True
    if (text := scalar_text(value)) is not None:
        return _TOKEN.fullmatch(text) is not None
    is_content = fields_of(value) is not None or isinstance(value, (*COLLECTIONS, Iterator, AsyncIterator))
    return not (is_content and holds_text(value))


class Parameters(NamedTuple):
    """A method's named parameters in order, and how many can be given by position."""

    names: tuple[str, ...] = ()
    positional: int = 0
    is_open: bool = True  # it takes **kwargs, or has no signature to read

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Parameters":
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return cls()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return cls(
            names=tuple(p.name for p in named),
            positional=sum(p.kind is not p.KEYWORD_ONLY for p in named),
            is_open=any(p.kind is p.VAR_KEYWORD for p in parameters),
        )


class Call:
    """One call of a store's method. Its arguments can be replaced before it is made."""

    withholds = False  # its store does
    looked_up: tuple[str | None, Any] = (None, None)  # a method, which may since have been patched

    def __init__(
        self,
        store: Any,
        name: str,
        parameters: Parameters,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        proxy: Any = None,
    ) -> None:
        self.store = store
        self.proxy = proxy
        self.name = name
        self._parameters = parameters
        self.arguments: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        self.before: Any = None  # what `Method.look_first` found
        self.run: RunState | None = None  # whose label a write gets, known by the time of `prepare`
        self._vetted: set[int | str | None] = set()

    def find(self, parameter: int | str, usual_names: Iterable[str] = ()) -> int | str | None:
        """Where in `arguments` a parameter is. `usual_names` are tried if the signature does not name it."""
        if parameter in self.arguments:
            return parameter
        names = self._parameters.names
        places: list[int | str] = []
        if isinstance(parameter, int):
            places += names[parameter : parameter + 1] or usual_names
        elif parameter in names[: self._parameters.positional]:
            places.append(names.index(parameter))
        return next(filter(self.arguments.__contains__, places), None)

    def get(self, parameter: int | str | None, usual_names: Iterable[str] = ()) -> Any:
        place = None if parameter is None else self.find(parameter, usual_names)
        return ABSENT if place is None else self.arguments[place]

    def change(self, parameter: int | str, function: Callable[[Any], Any]) -> None:
        """Replace an argument, unless it is omitted or None. `function` must leave no secret in it."""
        if (place := self.find(parameter)) is not None and self.arguments[place] is not None:
            self.arguments[place] = function(self.arguments[place])
            self._vetted.add(place)

    def vet(self, *parameters: int | str) -> None:
        """These need no search for secrets, as vectors do not."""
        self._vetted.update(map(self.find, parameters))

    @property
    def unvetted(self) -> dict[int | str, Any]:
        return {place: value for place, value in self.arguments.items() if place not in self._vetted}

    def is_default(self, result: object) -> bool:
        """Whether `get(key, default)` missed, and gave back the caller's own default."""
        return id(result) in map(id, self.arguments.values()) and id(result) in map(id, self._defaults())

    def default(self, otherwise: Any = None) -> Any:
        return next(iter(self._defaults()), otherwise)

    def _defaults(self) -> list[Any]:
        places = [self.find("default"), self.find("fallback"), None if self._parameters.names[1:] else 1]
        return [self.arguments[place] for place in places if place is not None and place in self.arguments]

    def split(self) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = [], {}
        for place, value in self.arguments.items():
            if isinstance(place, int):
                args.append(value)
            else:
                kwargs[place] = value
        return args, kwargs

    def make(self) -> Any:
        args, kwargs = self.split()
        name, function = self.looked_up
        return (function if name == self.name else getattr(self.store, self.name))(*args, **kwargs)

    def make_on_proxy(self) -> Any:
        """With the proxy as `self`, so that the calls which the method makes are guarded."""
        args, kwargs = self.split()
        return getattr(type(self.store), self.name)(self.proxy, *args, **kwargs)


class Reading(msgspec.Struct, frozen=True):
    """One way to take an entry apart: the item as it was written, and what came with it."""

    content: Any
    key: Any = ABSENT
    added: Sequence[Any] = ()
    added_unless_keyed: Sequence[Any] = ()  # an id that only a record of that key can vouch for


class Found(msgspec.Struct, frozen=True):
    """One entry of a result. The first reading with a record counts; with none, `shown` is unknown."""

    shown: Any
    readings: Sequence[Reading] = ()
    key_only: bool = False  # the caller gets the key but not the content

    @classmethod
    def text_in(cls, result: object) -> "list[Found]":
        """Text that is no item, so that it can have no record."""
        return [cls(result)] if holds_text(result) else []


# Takes all the items of one entry, and says whether the caller may have it.
Keeps = Callable[[list[Found]], bool]


class Method:
    """A method that the profile does not know: the call is untouched, and text it returns is unknown."""

    operation: str | None = None  # its span's name
    is_awaitable = False
    is_property = False  # getting the attribute is the call, which `invoke` must make

    def operation_of(self, call: Call) -> str | None:
        return self.operation

    def look_first(self, call: Call) -> Callable[[], Any] | None:
        """A question for the bare store, sync or async, whose answer `prepare` needs in `call.before`."""
        return None

    def prepare(self, call: Call, save: Save, scrub: Callable[[Any], Any]) -> bool:
        """Pass each item that the call writes through `save`, and what is stored beside it through `scrub`.

        Returns whether the arguments are now free of secrets, or hold only a key. If not, a secret in one
        that is not vetted draws a warning.
        """
        return False

    def invoke(self, call: Call) -> Any:
        return call.make()

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        """For each of the `count` items that were saved, whether the store took it. None: it may have."""
        return [
            None
            if result is False or (result is not None and isinstance(result, Future | Awaitable))
            else True
        ] * count

    def wrote_nothing(self, error: Exception) -> bool:
        """Whether this error proves that the store took no item."""
        return False

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        """Whether this error may show what the store holds, as a parser's or a database's can."""
        is_refusal = self.operation is None and isinstance(error, TypeError)
        return not (is_write or is_refusal or isinstance(error, _NO_ANSWER))

    def found(self, call: Call, result: Any) -> list[Found]:
        return Found.text_in(result)

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return Found.text_in(entry)

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        """`result` less the entries that `keeps` refuses, changing nothing in place.

        It is called twice, and must ask about the same entries in the same order. If it leaves an item that
        is to be withheld, the whole result is refused.
        """
        return result

    def consumes(self, call: Call) -> bool:
        """Whether what it returns cannot be read again, so that withholding it would lose it."""
        return re.search("pop(?!ul)", call.name) is not None

    def present(self, call: Call, result: Any) -> Any:
        """What the caller gets."""
        return result


UNDESCRIBED: Final = Method()
