"""One change to a Qdrant collection: which points it will reach, and the items that it stores in them."""

from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from taintguard.calls import Invoke, Outcome, Step
from taintguard.memory.kinds import Scrub
from taintguard.memory.known.qdrant.items import (
    Path,
    items_in,
    key_of,
    names_beside,
    path_of,
    paths_in,
    stored_id,
)
from taintguard.memory.method import Call, Save

_PAGE = 1024
_CONVERSIONS: dict[type, Callable[[Any], Any]] = {
    grpc.PointStruct: GrpcToRest.convert_point_struct,
    grpc.PointId: GrpcToRest.convert_point_id,
    grpc.PointsSelector: GrpcToRest.convert_points_selector,
    grpc.Filter: GrpcToRest.convert_filter,
}


def _as_rest(value: Any, model: type[BaseModel] | None = None) -> Any:
    """The client also takes gRPC's types, and a dict in place of a `model`."""
    convert = model.model_validate if model and isinstance(value, dict) else _CONVERSIONS.get(type(value))
    return convert(value) if convert else value


def for_embedder(call: Call, scrub: Scrub, node: Any) -> Any:
    """Vectors or queries, with no secret in their text. Rows of numbers are not searched."""
    clean = partial(for_embedder, call, scrub)
    if isinstance(node, str):
        return scrub(node)
    if isinstance(node, models.Filter):  # masked, it would match other points
        call.proxy._self_store.warn_of_secrets(node, "a filter")
    elif isinstance(node, models.InferenceObject):
        return node.model_copy(update={"object": scrub(node.object)})
    elif isinstance(node, models.Document):  # its options may hold the key to the embedder
        return node.model_copy(update={"text": scrub(node.text)})
    elif isinstance(node, BaseModel) and not isinstance(node, models.Image):
        return node.model_copy(update={name: clean(getattr(node, name)) for name in node.model_fields_set})
    elif isinstance(node, Mapping):
        return {name: clean(value) for name, value in node.items()}
    elif isinstance(node, list | tuple) and node and not isinstance(node[0], float):
        return list(map(clean, node))
    return node


class Change:
    """`option` gives its arguments by name. `content` is what it stores, and `saved` replaces that."""

    content: Any
    needs_look: bool

    def __init__(self, call: Call, option: Callable[[str], Any]) -> None:
        self._call = call
        self._collection = call.get("collection_name")
        self._shard_key = option("shard_key_selector") or option("shard_key")

    def look(self) -> Generator[Step, Outcome, None]:
        raise NotImplementedError

    def saved(self, save: Save, scrub: Scrub) -> Any:
        raise NotImplementedError

    def _matches(self, *conditions: Any, payloads: bool = False) -> Generator[Step, Outcome, dict[Any, Any]]:
        scroll = partial(
            self._call.store.scroll,
            self._collection,
            models.Filter(must=list(conditions)),
            limit=_PAGE,
            with_payload=payloads,
            shard_key_selector=self._shard_key,
        )
        found: dict[Any, Any] = {}
        offset = None
        while True:
            points, offset = (yield Invoke(partial(scroll, offset=offset))).unwrap()
            found |= {stored_id(point.id): point.payload for point in points}
            if offset is None:
                return found

    def _save(self, save: Save, its_id: Any, items: Iterable[tuple[Any, Path]]) -> None:
        for content, path in items:
            save(content, key_of(self._collection, its_id, *path))


class NewPoints(Change):
    """Whole points, as a list or a `Batch`, or only their vectors."""

    def __init__(self, call: Call, option: Callable[[str], Any], points: Any) -> None:
        super().__init__(call, option)
        is_batch = isinstance(points, models.Batch)
        model = models.PointVectors if call.name == "update_vectors" else models.PointStruct
        self.content = points if is_batch else [_as_rest(point, model) for point in points]
        self._ids = list(map(stored_id, points.ids if is_batch else (point.id for point in self.content)))
        self._filter, self._mode = _as_rest(option("update_filter"), models.Filter), option("update_mode")
        self._skipped: set[Any] = set()
        self.needs_look = self._filter is not None or self._mode not in (None, "upsert")

    def look(self) -> Generator[Step, Outcome, None]:
        named = models.HasIdCondition(has_id=self._ids)
        present = set((yield from self._matches(named)))
        if self._mode == "insert_only":
            self._skipped = present
        elif self._filter is not None:
            self._skipped = present.difference((yield from self._matches(named, self._filter)))
        if self._mode == "update_only":
            self._skipped |= set(self._ids) - present

    def saved(self, save: Save, scrub: Scrub) -> Any:
        def saved_payload(its_id: Any, vector: Any, payload: Any, *, is_whole: bool = True) -> Any:
            payload = scrub(to_jsonable_python(payload))
            if stored_id(its_id) not in self._skipped:
                self._save(save, its_id, names_beside(vector, self._shard_key if is_whole else None))
                if is_whole:
                    self._save(save, its_id, items_in(payload or {}, path_of(None), every_name=True))
            return payload

        def saved_point(point: Any) -> Any:
            fields = {"vector": for_embedder(self._call, scrub, point.vector)}
            if isinstance(point, models.PointVectors):
                saved_payload(point.id, point.vector, None, is_whole=False)
            else:
                fields["payload"] = saved_payload(point.id, point.vector, point.payload)
            return point.model_copy(update=fields)

        if isinstance(batch := self.content, list):
            return list(map(saved_point, batch))
        count = len(batch.ids)
        vectors = [batch.vectors] * count if isinstance(batch.vectors, Mapping) else batch.vectors
        payloads = [None] * count if batch.payloads is None else batch.payloads
        if not count == len(vectors) == len(payloads):
            raise ValueError("a batch needs as many vectors and payloads as ids")
        payloads = list(map(saved_payload, batch.ids, vectors, payloads))
        vectors = for_embedder(self._call, scrub, batch.vectors)
        return batch.model_copy(update={"vectors": vectors, "payloads": batch.payloads and payloads})


class NewPayload(Change):
    """Fields for the points that ids or a filter select."""

    def __init__(self, call: Call, option: Callable[[str], Any], key: str | None) -> None:
        super().__init__(call, option)
        self.content = option("payload")
        self._path = path_of(key)
        selector = _as_rest(option("filter") if option("points") is None else option("points"))
        selector = getattr(selector, "points", getattr(selector, "filter", selector))
        self._filter = selector if isinstance(selector, models.Filter) else None
        ids = [] if self._filter else selector or []
        self._payloads = dict.fromkeys(stored_id(_as_rest(its_id)) for its_id in ids)
        self.needs_look = self._filter is not None or None in self._path

    def look(self) -> Generator[Step, Outcome, None]:
        condition = self._filter or models.HasIdCondition(has_id=list(self._payloads))
        self._payloads = yield from self._matches(condition, payloads=None in self._path)

    def saved(self, save: Save, scrub: Scrub) -> Any:
        names = [step for step in self._path if isinstance(step, str)]  # any of them can mark secrets
        payload = to_jsonable_python(self.content)
        for name in names:
            [payload] = scrub({name: payload}).values()
        for its_id, before in self._payloads.items():
            for path in paths_in({"payload": before}, self._path):
                self._save(save, its_id, [(None, path[:end]) for end in range(2, len(path))])
                items = items_in(payload, path, every_name=True)
                self._save(save, its_id, (item for item in items if len(item[1]) > 1))  # not the id
        return payload
