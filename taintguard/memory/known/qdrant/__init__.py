"""Qdrant's clients, sync and async."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from qdrant_client.local.payload_value_extractor import value_by_key

from taintguard.memory.dropping import only, only_in_field, with_field
from taintguard.memory.inner import option
from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, Scrubbed, each, found_item
from taintguard.memory.known.qdrant.changes import for_embedder
from taintguard.memory.known.qdrant.items import items_in, key_of, names_beside, path_of, stored_float
from taintguard.memory.known.qdrant.writes import (
    BatchUpdate,
    Payload,
    Points,
    Receipt,
    UploadColumns,
    UploadPoints,
)
from taintguard.memory.method import UNDESCRIBED, Call, Found, Keeps, Method, Reading, Save

_KNOWN_FIELDS = ("id", "payload", "vector", "shard_key", "prefetch")


def _in_points(collection: str, points: Iterable[Any]) -> Iterator[Found]:
    for point in points:
        items = [*items_in(point.payload or {}, path_of(None)), *names_beside(point.vector, point.shard_key)]
        yield from (found_item(content, key_of(collection, point.id, *path)) for content, path in items)
        yield from Found.text_in([value for name, value in point if name not in _KNOWN_FIELDS])


def _in_groups(call: Call, result: Any) -> Iterator[Found]:
    collection, field, lookup = call.get("collection_name"), call.get("group_by"), option(call, "with_lookup")
    for group in result.groups:
        yield from _in_points(collection, group.hits)
        if group.lookup:
            yield from _in_points(getattr(lookup, "collection", lookup), [group.lookup])
        if not any(group.id in (value_by_key(hit.payload or {}, field) or ()) for hit in group.hits):
            keys = [key_of(collection, hit.id, *path_of(field)) for hit in group.hits]
            yield Found([group.id], [Reading(group.id, key) for key in keys])


def _in_facets(call: Call, result: Any) -> Iterable[Found]:
    return [Found([hit.value], [Reading(hit.value)]) for hit in result.hits]


def _in_responses(call: Call, result: Any) -> Iterator[Found]:
    for response in result if isinstance(result, list) else [result]:
        yield from _in_points(call.get("collection_name"), response.points)
        yield from Found.text_in([value for name, value in response if name != "points"])  # such as an error


class _Read(Method):
    operation = "search_memory"

    def __init__(self, found: Callable[[Call, Any], Iterable[Found]], field: str | None = None) -> None:
        """`field` is where a response has its entries."""
        self._found, self._field = found, field

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        for name in ("query", "prefetch", "requests"):
            call.change(name, partial(for_embedder, call, scrub))
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        return list(self._found(call, result))

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        if (field := self._field) is None:
            if isinstance(result, tuple):  # a page, and where the next begins
                return (only(result[0], lambda one: keeps(self.found(call, (one,)))), *result[1:])
            return only(result, lambda one: keeps(self.found(call, one)))
        if isinstance(result, list):
            return [self.without(call, response, keeps) for response in result]
        return only_in_field(
            result, field, lambda one: keeps(self.found(call, with_field(result, field, one)))
        )


class _Migrate(Method):
    def invoke(self, call: Call) -> Any:
        """It reads through the proxy, or a wrapped destination would label what the run never read."""
        return call.make_on_proxy()


_RECEIPTS = """
    clear_payload count delete delete_payload delete_vectors search_matrix_offsets search_matrix_pairs
"""
_CONTROLS = """
    close cluster_collection_update collection_exists create_payload_index create_shard_key create_vector_name
    delete_collection delete_full_snapshot delete_payload_index delete_shard_key delete_shard_snapshot
    delete_snapshot delete_vector_name get_embedding_size list_image_models
    list_late_interaction_multimodal_models list_late_interaction_text_models list_sparse_models
    list_text_models recover_current_peer recover_shard_snapshot recover_snapshot remove_peer
    update_collection_aliases update_shared_indexing
"""
_LISTINGS = """
    cluster_status cluster_telemetry collection_cluster_info create_full_snapshot create_shard_snapshot
    create_snapshot get_aliases get_collection get_collection_aliases get_collections get_optimizations
    get_shared_indexing info list_full_snapshots list_shard_keys list_shard_snapshots list_snapshots
"""
_RAW_APIS = "aliases beta collections distributed indexes points quotas search service snapshots"

KINDS = [
    Kind(
        classes=[
            "qdrant_client.qdrant_client.QdrantClient",
            "qdrant_client.async_qdrant_client.AsyncQdrantClient",
        ],
        methods={
            **each("upsert update_vectors", Points()),
            **each("set_payload overwrite_payload", Payload()),
            "upload_points": UploadPoints(),
            "upload_collection": UploadColumns(),
            "batch_update_points": BatchUpdate(),
            "retrieve": _Read(lambda call, result: _in_points(call.get("collection_name"), result)),
            "scroll": _Read(lambda call, result: _in_points(call.get("collection_name"), result[0])),
            **each("query_points query_batch_points", _Read(_in_responses, "points")),
            "query_points_groups": _Read(_in_groups, "groups"),
            "facet": _Read(_in_facets, "hits"),
            "migrate": _Migrate(),
            **each("create_collection recreate_collection update_collection", Scrubbed("metadata")),
            **each(_RECEIPTS, Receipt()),
            **each(_CONTROLS, NO_CONTENT),
            **each(_LISTINGS, UNDESCRIBED),
        },
        floats=stored_float,
        settings=["init_options"],
    ),
    # Under `client.http` and `client.grpc_points`. They are wrapped so that all they return is unknown.
    Kind(
        classes=[
            *(f"qdrant_client.http.api_client.{kind}Apis" for kind in ("Sync", "Async")),
            *(f"qdrant_client.http.api.{name}_api._{name.title()}Api" for name in _RAW_APIS.split()),
            "qdrant_client.grpc.points_service_pb2_grpc.PointsStub",
            "qdrant_client.grpc.collections_service_pb2_grpc.CollectionsStub",
        ],
        methods={},
    ),
]
