"""Chroma's clients and collections. A document, a URI and each field of metadata is an item of its own."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from taintguard.memory.kinds import (
    NO_CONTENT,
    Kind,
    Scrub,
    Scrubbed,
    each,
    found_fields,
    found_item,
    rounded,
    save_fields,
)
from taintguard.memory.method import ABSENT, UNDESCRIBED, Call, Found, Keeps, Method, Save
from taintguard.values.shapes import is_collection

_TEXTS = ("documents", "uris")
_COLUMNS = ("ids", *_TEXTS, "metadatas")
_NOT_TEXT = ("embeddings", "distances", "scores", "included", "select")
_PER_ROW = (*_COLUMNS, "embeddings", "distances", "scores", "data")


def _key(call: Call, its_id: Any) -> list[Any]:
    return [call.store.tenant, call.store.database, call.store.name, its_id]


def _entries(column: Any) -> list[Any]:
    """Chroma takes one entry in place of a list."""
    return list(column) if is_collection(column) else [column]


class _Write(Method):
    def __init__(self, operation: str, *, needs_id: bool | None = None) -> None:
        """`needs_id`: it silently skips each entry whose id is missing, or with False, is there."""
        self.operation = operation
        self._needs_id = needs_id

    def look_first(self, call: Call) -> Callable[[], Any] | None:
        if self._needs_id is None or (ids := call.get("ids")) is ABSENT:
            return None
        return partial(call.store.get, ids=ids, include=[])

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return False  # even the first look asks only for the caller's own ids

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.vet("embeddings", "images")
        present = set(call.before["ids"]) if call.before else set()
        ids = [] if call.get("ids") is ABSENT else _entries(call.get("ids"))
        keys = [_key(call, i) if self._needs_id in (None, i in present) else None for i in ids]

        def saved(name: str, column: Any) -> Any:
            entries = _entries(column)
            if len(entries) != len(keys):
                return scrub(column)  # Chroma refuses it
            clean = [saved_entry(name, entry, key) for entry, key in zip(entries, keys, strict=True)]
            return clean if is_collection(column) else clean[0]

        def saved_entry(name: str, entry: Any, key: list[Any] | None) -> Any:
            if key is None or entry is None:
                return scrub(entry)
            if not isinstance(entry, Mapping):
                return save(entry, [*key, name])
            return save_fields(entry, [*key, name], save, scrub)

        for name in _COLUMNS[1:]:
            call.change(name, partial(saved, name))
        for key in filter(None, keys):
            save("", key)  # for a read that shows only the id
        return True


class _Read(Method):
    operation = "search_memory"

    def __init__(self, *, is_nested: bool) -> None:
        self._is_nested = is_nested

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change("query_texts", scrub)  # they go to the embedder
        call.change("searches", partial(_scrubbed_search, scrub=scrub))
        call.vet("query_embeddings", "query_images", "include")
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        columns = {name: result[name] for name in _COLUMNS if result.get(name) is not None}
        tables = zip(*columns.values(), strict=True) if self._is_nested else [columns.values()]
        found = [each for table in tables for each in _rows(call, dict(zip(columns, table, strict=True)))]
        others = [value for name, value in result.items() if name not in _COLUMNS + _NOT_TEXT]
        return found + Found.text_in(others)

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        columns = {name: result[name] for name in _PER_ROW if result.get(name) is not None}
        if self._is_nested:
            tables = [dict(zip(columns, table, strict=True)) for table in zip(*columns.values(), strict=True)]
            tables = [_kept_rows(call, table, keeps) for table in tables]
            columns = {name: [table[name] for table in tables] for name in columns}
        left = copy.copy(result)
        left.update(columns if self._is_nested else _kept_rows(call, columns, keeps))
        return left


def _kept_rows(call: Call, table: dict[str, Any], keeps: Keeps) -> dict[str, Any]:
    shown = [name for name in _COLUMNS if table.get(name) is not None]
    rows = ({name: [table[name][at]] for name in shown} for at in range(len(table["ids"])))
    kept = [at for at, row in enumerate(rows) if keeps(list(_rows(call, row)))]

    def cut(column: Any) -> Any:
        return column[kept] if hasattr(column, "shape") else [column[at] for at in kept]  # NumPy's, or a list

    return {name: None if column is None else cut(column) for name, column in table.items()}


def _scrubbed_search(search: Any, scrub: Scrub) -> Any:
    if isinstance(search, list):
        return [_scrubbed_search(one, scrub) for one in search]
    return search.rank(scrub(search._rank))  # a copy


class _Delete(Method):
    def found(self, call: Call, result: Any) -> list[Found]:
        return []  # a count


class _Str(Method):
    def found(self, call: Call, result: Any) -> list[Found]:
        _ = call.proxy.name  # it shows only that, so it counts as reading it
        return []


def _rows(call: Call, table: dict[str, Any]) -> Iterator[Found]:
    table = {name: column for name, column in table.items() if column is not None}
    for cells in zip(*table.values(), strict=True):
        row = dict(zip(table, cells, strict=True))
        key = _key(call, row["ids"])
        found = found_fields({name: row.get(name) for name in _TEXTS}, key)
        found += found_fields(row.get("metadatas") or {}, [*key, "metadatas"])
        yield from found or [found_item("", key)]


_PACKAGE = "chromadb.api"
KINDS = [
    Kind(
        classes=[f"{_PACKAGE}.ClientAPI", f"{_PACKAGE}.async_api.AsyncClientAPI"],
        methods={
            **each("create_collection get_or_create_collection", Scrubbed("metadata")),
            **each("get_collection get_collection_by_id", NO_CONTENT),
            **each("list_collections", UNDESCRIBED),
            **each(
                "clear_system_cache close count_collections delete_collection heartbeat reset", NO_CONTENT
            ),
            **each("create from_system from_system_async set_database set_tenant", NO_CONTENT),
            **each("get_max_batch_size get_settings get_user_identity get_version", NO_CONTENT),
            **each("get_chroma_cloud_api_key_from_clients", NO_CONTENT),
        },
    ),
    Kind(
        classes=[f"{_PACKAGE}.models.CollectionCommon.CollectionCommon"],
        methods={
            "add": _Write("create_memory", needs_id=False),
            "update": _Write("update_memory", needs_id=True),
            "upsert": _Write("upsert_memory"),
            **each("get peek", _Read(is_nested=False)),
            **each("query search", _Read(is_nested=True)),
            "modify": Scrubbed("metadata"),
            **each("count fork fork_count get_indexing_status detach_function", NO_CONTENT),
            "delete": _Delete(),
            "__str__": _Str(),
            **each("get_model attach_function get_attached_function", UNDESCRIBED),
        },
        floats=rounded,
        settings=["configuration", "configuration_json"],
    ),
]
