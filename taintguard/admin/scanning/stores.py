"""The listings of mappings, of taintguard's own stores and of frameworks' stores, and the choice of one."""

from collections.abc import Mapping, Sequence
from typing import Any

from taintguard.admin.scanning.databases import Chroma, Mem0, Qdrant, Redis
from taintguard.admin.scanning.listing import PAGE, Described, Entry, Listing, Source, Visit, asked, pages
from taintguard.calls import Doing
from taintguard.memory.kinds import is_a
from taintguard.memory.known import kind_of
from taintguard.memory.known.key_value import found_entry, is_memory_store
from taintguard.memory.method import Found
from taintguard.memory.proxy import described_methods
from taintguard.memory.reading import Checked
from taintguard.team import SharedMemory
from taintguard.team.entries import RESERVED_PREFIXES, Stored, field_of, written
from taintguard.team.steps import ask


class _Mapping(Source):
    def walk(self, visit: Visit) -> Doing[None]:
        for keys in pages((yield from ask(list, self.bare))):
            yield from visit((yield from ask(self._entries, keys)))

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        return ask(self._entries, [address])

    def _entries(self, keys: Sequence[Any]) -> list[Entry]:
        present = (key for key in keys if key in self.bare)  # a defaultdict would make the others
        return [Entry([key], key, self.found("items", {key: self.bare[key]})) for key in present]

    def delete(self, address: Any) -> Doing[object]:
        return ask(self.bare.pop, address, None)


class _KeyValue(Source):
    hidden: tuple[str, ...] = ()

    def walk(self, visit: Visit) -> Doing[None]:
        for page in pages((yield from ask(self.bare.list))):
            keyed = [(field_of(entry, "key"), entry) for entry in page]
            yield from visit(
                [self._entry(*each) for each in keyed if not str(each[0]).startswith(self.hidden)]
            )

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        entry = yield from ask(self.bare.get, address)
        return [] if entry is None else [self._entry(address, entry)]

    def _entry(self, key: Any, entry: Any) -> Entry:
        return Entry([key], key, self.found("get", entry, key))

    def delete(self, address: Any) -> Doing[object]:
        return ask(self.bare.delete, address)


class _Shared(_KeyValue):
    hidden = RESERVED_PREFIXES

    def _entry(self, key: Any, entry: Any) -> Entry:
        found = found_entry(entry, key)
        try:
            written(Stored(str(key), entry), Checked(self.store, found, None))
        except (ValueError, RecursionError):  # then it reads as unknown, whatever record it has
            found = Found(found.shown)
        return Entry([key], key, [found])


class _Notes(Source):
    def walk(self, visit: Visit) -> Doing[None]:
        for scope in (yield from ask(self._scopes)):
            after = None
            while notes := (yield from asked(self.bare.read, scope, after=after, limit=PAGE)):
                yield from visit(self._entries(notes))
                after = notes[-1].id

    def _scopes(self) -> list[str]:
        with self.bare._database.reading() as database:
            return [name for (name,) in database.execute("SELECT name FROM scopes ORDER BY name")]

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        return self._entries((yield from ask(self.bare.get, address[0], [address[1]])))

    def _entries(self, notes: Sequence[Any]) -> list[Entry]:
        return [Entry(key := (note.scope, note.id), key, self.found("get", [note])) for note in notes]

    def delete(self, address: Any) -> Doing[object]:
        return ask(self.bare.delete, *address)


class _LangGraph(Source):
    def _method(self, name: str) -> Any:
        is_async = is_a(self.bare, "langgraph.store.base.batch.AsyncBatchedBaseStore")
        return getattr(self.bare, "a" * is_async + name)

    def walk(self, visit: Visit) -> Doing[None]:
        """Its SQL stores order by time alone, so pages may overlap, and then they have left something out."""
        seen: set[tuple[Any, str]] = set()
        offset, limit = 0, 5 * PAGE
        while True:
            items = yield from asked(
                self._method("search"), (), limit=limit, offset=offset, refresh_ttl=False
            )
            new = {
                (item.namespace, item.key): item for item in items if (item.namespace, item.key) not in seen
            }
            seen.update(new)
            for page in pages(new.values()):
                yield from visit(self._entries(page))
            if offset and len(new) < len(items):
                offset, limit = 0, 2**31 - 1
            elif len(items) < limit:
                return
            else:
                offset += limit

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        item = yield from asked(self._method("get"), *address, refresh_ttl=False)
        return self._entries([] if item is None else [item])

    def _entries(self, items: Sequence[Any]) -> list[Entry]:
        return [Entry(key := (item.namespace, item.key), key, self.found("search", [item])) for item in items]

    def delete(self, address: Any) -> Doing[object]:
        return ask(self._method("delete"), *address)


def _session(proxy: Any) -> Source:
    return Described(proxy, Listing(read=lambda session: session.get_items()))


# By a class of each `Kind`.
_KNOWN = {
    "taintguard.stores.notes.store.NoteStore": _Notes,
    "langgraph.store.base.BaseStore": _LangGraph,
    "agents.memory.session.Session": _session,
    "chromadb.api.ClientAPI": Chroma,
    "chromadb.api.models.CollectionCommon.CollectionCommon": Chroma,
    "qdrant_client.qdrant_client.QdrantClient": Qdrant,
    "redis.client.Redis": Redis,
    "redis.asyncio.client.Redis": Redis,
    "mem0.memory.main.Memory": Mem0,
}


def source_of(store: Any, listing: Listing | None) -> Source:
    proxy = store._proxy if isinstance(store, SharedMemory) else store
    if (methods := described_methods(proxy)) is None:
        raise TypeError(f"a {type(store).__name__} is no wrapped store: pass what guard.memory returned")
    if not isinstance(listing, Listing | None):
        raise TypeError(f"listing must be a Listing, not a {type(listing).__name__}")
    if listing:
        return Described(proxy, listing)
    if proxy is not store:
        return _Shared(proxy)
    bare = Source(proxy).bare
    if kind := kind_of(bare):
        if known := next(filter(None, map(_KNOWN.get, kind.classes)), None):
            return known(proxy)
    elif is_memory_store(bare):
        return _KeyValue(proxy)
    elif isinstance(bare, Mapping) and "items" in methods:
        return _Mapping(proxy)
    raise TypeError(f"taintguard cannot list a {type(bare).__name__} by itself: describe it with a Listing")
