"""The listings of Chroma, Qdrant, mem0 and Redis."""

from collections.abc import Sequence
from typing import Any

from taintguard.admin.scanning.listing import PAGE, Entry, Source, Visit, asked
from taintguard.calls import Doing
from taintguard.memory.kinds import found_item
from taintguard.memory.method import Found
from taintguard.team.steps import ask
from taintguard.values.shapes import scalar_text

_CHROMA_COLUMNS = ["documents", "uris", "metadatas"]


class Chroma(Source):
    """A collection, or every collection of a client."""

    def walk(self, visit: Visit) -> Doing[None]:
        is_client = hasattr(self.bare, "list_collections")
        for collection in (yield from ask(self.bare.list_collections)) if is_client else [self.bare]:
            child, offset = Source(self.proxy._self_adopt(collection)), 0
            while entries := (yield from self._entries(child, limit=PAGE, offset=offset)):
                yield from visit(entries)
                offset += len(entries)

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        return self._entries(address[0], ids=[address[1]])

    def _entries(self, child: Source, **which: Any) -> Doing[Sequence[Entry]]:
        result = yield from asked(child.bare.get, include=_CHROMA_COLUMNS, **which)
        entries = []
        for at, its_id in enumerate(result["ids"]):
            row = {name: [result[name][at]] for name in ["ids", *_CHROMA_COLUMNS] if result[name]}
            names = [its_id] if child.bare is self.bare else [child.bare.name, its_id]
            alone = child.found("get", {"ids": [its_id]})
            entries.append(Entry(names, (child, its_id), child.found("get", row), alone))
        return entries

    def delete(self, address: Any) -> Doing[object]:
        return asked(address[0].bare.delete, ids=[address[1]])


class Qdrant(Source):
    def walk(self, visit: Visit) -> Doing[None]:
        for name in [each.name for each in (yield from ask(self.bare.get_collections)).collections]:
            offset = None
            while True:
                points, offset = yield from asked(
                    self.bare.scroll, name, limit=PAGE, offset=offset, with_vectors=True
                )
                yield from visit([self._entry(name, point) for point in points])
                if offset is None:
                    break

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        points = yield from asked(self.bare.retrieve, address[0], [address[1]], with_vectors=True)
        return [self._entry(address[0], point) for point in points]

    def _entry(self, collection: str, point: Any) -> Entry:
        from taintguard.memory.known.qdrant.items import items_in, key_of, path_of  # needs its library

        key = (collection, point.id)
        names = items_in(point.payload or {}, path_of(None), every_name=True)
        also = [found_item(content, key_of(*key, *path)) for content, path in names]
        return Entry(key, key, self.found("retrieve", [point], collection), also)

    def delete(self, address: Any) -> Doing[object]:
        return ask(self.bare.delete, address[0], [address[1]])


class Mem0(Source):
    def walk(self, visit: Visit) -> Doing[None]:
        """Its vector stores have no pages, and `get_all` wants a user."""
        most = 5 * PAGE
        while len(ids := (yield from ask(self._ids, most))) >= most:
            most *= 8
        yield from self.each(ids, visit)

    def _ids(self, most: int) -> list[str]:
        rows = self.bare.vector_store.list(filters={}, top_k=most)
        return [str(row.id) for row in (rows[0] if rows and isinstance(rows[0], list | tuple) else rows)]

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        if (memory := (yield from ask(self.bare.get, address))) is None:
            return []
        shown = {name: memory.get(name) for name in ("memory", "actor_id", "role")}
        in_history = self.found("add", {"results": [{"id": address, **shown}]})
        return [Entry([address], address, self.found("get", memory), in_history)]

    def delete(self, address: Any) -> Doing[object]:
        return ask(self.bare.delete, address)


class Redis(Source):
    """A string, a hash's field, a member and a stream's entry is each an entry. Other types are left out."""

    def walk(self, visit: Visit) -> Doing[None]:
        cursor = None
        while cursor != 0:
            cursor, keys = yield from asked(self.bare.scan, cursor or 0, count=PAGE)
            strings = []
            for key in keys:
                kind = scalar_text((yield from ask(self.bare.type, key)))
                if kind == "string":
                    strings.append((kind, key, None))
                elif kind in ("hash", "list", "set", "zset", "stream"):
                    yield from self._walk_parts(kind, key, visit)
            yield from self.each(strings, visit)

    def _walk_parts(self, kind: str, key: Any, visit: Visit) -> Doing[None]:
        at: Any = 0
        while True:
            if kind == "list":
                page = yield from ask(self.bare.lrange, key, at, at + PAGE - 1)
                parts, at = [(member, member) for member in page], page and at + PAGE
            elif kind == "stream":
                parts = yield from asked(self.bare.xrange, key, min=at or "-", count=PAGE)
                at = parts and f"({scalar_text(parts[-1][0])}"
            else:
                at, page = yield from asked(getattr(self.bare, f"{kind[0]}scan"), key, at, count=PAGE)
                members = [pair[0] for pair in page] if kind == "zset" else page
                parts = list(page.items()) if kind == "hash" else [(member, member) for member in members]
            yield from visit([self._entry(kind, key, *part) for part in parts])
            if not at:
                return

    def get(self, address: Any) -> Doing[Sequence[Entry]]:
        kind, key, part = address
        if kind == "string":
            value = yield from ask(self.bare.get, key)
        elif kind == "hash":
            value = yield from ask(self.bare.hget, key, part)
        elif kind == "stream":
            value = next((fields for _, fields in (yield from ask(self.bare.xrange, key, part, part))), None)
        else:
            value = part  # a member is deleted by its content, so no rewrite can be lost with it
        return [] if value is None else [self._entry(kind, key, part, value)]

    def _entry(self, kind: str, key: Any, part: Any, value: Any) -> Entry:
        read = {"string": "get", "hash": "hget", "list": "lrange", "set": "smembers", "zset": "zrange"}
        found: list[Found] = self.found(read.get(kind, "xrange"), value, key, *[part] * (kind == "hash"))
        names = self.found("keys", [key]) + (self.found("hkeys", [part], key) if kind == "hash" else [])
        return Entry([key, *[part] * (kind in ("hash", "stream"))], (kind, key, part), found, names)

    def delete(self, address: Any) -> Doing[object]:
        kind, key, part = address
        if kind == "string":
            return ask(self.bare.delete, key)
        if kind == "list":
            return ask(self.bare.lrem, key, 0, part)
        name = {"hash": "hdel", "set": "srem", "zset": "zrem", "stream": "xdel"}[kind]
        return ask(getattr(self.bare, name), key, part)
