"""Going through a store's entries. No run reads them: the calls go to the bare store."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from taintguard.calls import Doing
from taintguard.memory.method import ABSENT, UNDESCRIBED, Call, Found, Method, Parameters
from taintguard.memory.proxy import store_of
from taintguard.team.steps import ask
from taintguard.values.shapes import scalar_text

PAGE = 200  # entries
_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Listing:
    """How to go through a store of your own. Each function may be async.

    Args:
        read: ``read(store, key)`` makes the store's ordinary reads of one entry. Without `keys` it is
            ``read(store)``, and each item that it reads is an entry.
        keys: ``keys(store)`` gives the key of every entry.
        delete: ``delete(store, key)``, for a purge. It needs `keys`.
    """

    read: Callable[..., object]
    keys: Callable[[Any], Any] | None = None
    delete: Callable[[Any, Any], object] | None = None

    def __post_init__(self) -> None:
        if not callable(self.read) or not all(f is None or callable(f) for f in (self.keys, self.delete)):
            raise TypeError("read, keys and delete must be functions")
        if self.delete and not self.keys:
            raise TypeError("delete needs keys, so that an entry can be read again before it is deleted")


class Entry(NamedTuple):
    """What the owner thinks of as one thing, as the store's profile takes it apart."""

    names: Sequence[Any]  # of its key, for people
    address: Any  # for `Source.get` and `Source.delete`
    found: Sequence[Found]
    also: Sequence[Found] = ()  # what other reads show of it, such as its name alone


Visit = Callable[[Sequence[Entry]], Doing[None]]


class Source:
    """The entries of one kind of store."""

    can_delete = True

    def __init__(self, proxy: Any) -> None:
        self.proxy, self.bare, self.store = proxy, proxy.__wrapped__, store_of(proxy)

    def walk(self, visit: Visit) -> Doing[None]:
        """Pass each page to `visit`."""
        raise NotImplementedError

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        """The entry as it is now, or none."""
        raise NotImplementedError

    def delete(self, address: Any) -> Doing[object]:
        raise NotImplementedError

    def each(self, addresses: Iterable[Any], visit: Visit) -> Doing[None]:
        for page in pages(addresses):
            entries: list[Entry] = []
            for address in page:
                entries += yield from self.get(address)
            yield from visit(entries)

    def found(self, name: str, result: Any, /, *args: Any, **kwargs: Any) -> list[Found]:
        """What the profile makes of `result`, as the answer to that call."""
        method, call = self.described(name, args, kwargs)
        return method.found(call, result)

    def described(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Method, Call]:
        call = Call(self.bare, name, Parameters.of(getattr(self.bare, name)), args, kwargs, self.proxy)
        return self.proxy._self_methods.get(name, UNDESCRIBED), call


def asked(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Doing[Any]:
    return ask(partial(method, *args, **kwargs))


def pages(things: Iterable[_T]) -> Iterator[list[_T]]:
    rest = iter(things)
    while page := list(islice(rest, PAGE)):
        yield page


def name_of(names: Iterable[Any]) -> str:
    def text(name: Any) -> str:
        if isinstance(name, list | tuple):
            return name_of(name)
        return repr(name) if (plain := scalar_text(name)) is None else plain

    return "/".join(map(text, names))


class Described(Source):
    """By the owner's `Listing`."""

    def __init__(self, proxy: Any, listing: Listing) -> None:
        super().__init__(proxy)
        self._listing = listing
        self.can_delete = listing.delete is not None

    def walk(self, visit: Visit) -> Doing[None]:
        if self._listing.keys:
            keys = yield from ask(self._listing.keys, self.bare)
            yield from self.each((yield from ask(_listed, keys)), visit)
            return
        for page in pages(enumerate((yield from self._read()))):
            yield from visit([_entry(_key_of(found, place), [found]) for place, found in page])

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        try:
            found = yield from self._read(address)
        except KeyError:
            return []
        return [_entry(address, found)] if found else []

    def delete(self, address: Any) -> Doing[object]:
        assert self._listing.delete
        return ask(self._listing.delete, self.bare, address)

    def _read(self, *key: Any) -> Doing[list[Found]]:
        found: list[Found] = []
        result = yield from ask(self._listing.read, _Reader(self, found), *key)
        yield from ask(_listed, result if isinstance(result, Iterator | AsyncIterator) else ())
        return found


def _key_of(found: Found, place: int) -> Any:
    keys = [reading.key for reading in found.readings if reading.key is not ABSENT]
    return keys[0] if keys else place


def _entry(key: Any, found: Sequence[Found]) -> Entry:
    """Nothing says which reading is the item as it was written, and another read may show any of them."""
    return Entry([key], key, found, [Found(f.shown, [reading]) for f in found for reading in f.readings[1:]])


def _listed(things: Any) -> Any:
    async def collect() -> list[Any]:
        return [each async for each in things]

    return collect() if isinstance(things, AsyncIterator) else list(things)


class _Reader:
    """Stands in for the proxy: it notes what the store's reads return, and tells no run."""

    def __init__(self, source: Source, found: list[Found]) -> None:
        self.__source, self.__found = source, found

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.__call, name)

    def __getitem__(self, key: Any) -> Any:
        return self.__call("__getitem__", key)

    def __call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        method, call = self.__source.described(name, args, kwargs)
        if method.operation_of(call) != "search_memory":
            raise TypeError(f"{name}() is no read of this store; if it is one, describe it in a Profile")

        def note(entry: Any) -> Any:
            self.__found += method.found_in_stream(call, entry)
            return entry

        def deliver(result: Any) -> Any:
            if isinstance(result, Iterator):
                return map(note, result)
            if isinstance(result, AsyncIterator):
                return (note(entry) async for entry in result)
            self.__found += method.found(call, result)
            return method.present(call, result)

        async def later(result: Any) -> Any:
            return deliver(await result)

        result = method.invoke(call)
        return later(result) if inspect.isawaitable(result) else deliver(result)
