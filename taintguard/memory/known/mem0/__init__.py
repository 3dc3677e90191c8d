"""mem0's `Memory` and `AsyncMemory`, and the clients of its hosted service."""

from collections.abc import Mapping
from typing import Any

from taintguard.calls import drive
from taintguard.memory.dropping import Many, One, only_in_field
from taintguard.memory.inner import option
from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, Scrubbed, each, rounded
from taintguard.memory.known.mem0.items import Fields, found_under, history_key, memory_key
from taintguard.memory.known.mem0.rewriting import tapped_steps
from taintguard.memory.method import UNDESCRIBED, Call, Found, Keeps, Method, Save
from taintguard.values.content import holds_text

_TEXTS = ("memory", "old_memory", "new_memory")
_NUMBERS = ("score", "rerank_score", "is_deleted")


def _fields(entry: Mapping[str, Any], *others: str) -> Fields:
    """Those of a result, but for `others`, under the names that they are stored by."""
    for name, value in entry.items():
        if value is not None and name not in others and (name not in _NUMBERS or holds_text(value)):
            yield "data" if name in _TEXTS else name, value


def _beside_results(result: Mapping[str, Any]) -> list[Found]:
    """Such as a graph's relations, which have no record."""
    return Found.text_in([value for name, value in result.items() if name != "results"])


class _Results(Method):
    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return only_in_field(result, "results", lambda one: keeps(self.found(call, {"results": one})))


class _Write(Method):
    def given(self, call: Call) -> dict[str, Any]:
        raise NotImplementedError

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        for name in ("messages", "text", "data", "metadata", "prompt"):
            call.change(name, scrub)
        call.vet("llm")
        call.before = tapped_steps(call, scrub, self.given(call))
        return False

    def invoke(self, call: Call) -> Any:
        return drive(call.before)


class _Add(_Write, _Results):
    operation = "create_memory"

    def given(self, call: Call) -> dict[str, Any]:
        names = ("messages", "metadata", "prompt", "user_id", "agent_id", "run_id")
        return {name: option(call, name) for name in names}

    def found(self, call: Call, result: Any) -> list[Found]:
        found = _beside_results(result)
        for entry in result["results"]:
            found += found_under(history_key(call.store.collection_name, entry["id"]), _fields(entry, "id"))
        return found


class _Update(_Write):
    operation = "update_memory"

    def given(self, call: Call) -> dict[str, Any]:
        text = option(call, "data") if option(call, "text") is None else option(call, "text")
        return {**(option(call, "metadata") or {}), **({} if text is None else {"data": text})}

    def found(self, call: Call, result: Any) -> list[Found]:
        return []


class _Read(Method):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change("query", scrub)  # it goes to the embedder
        return False


class _Get(_Read, One):
    def found(self, call: Call, result: Any) -> list[Found]:
        if result is None:
            return []
        fields = [
            *_fields(result, "id", "metadata", "score_details"),
            *(result.get("metadata") or {}).items(),
        ]
        return found_under(memory_key(call.store.collection_name, result["id"], result), fields)


class _Search(_Results, _Get):
    def found(self, call: Call, result: Any) -> list[Found]:
        found = _beside_results(result)
        for entry in result["results"]:
            found += super().found(call, entry)
        return found


class _History(_Read, Many):
    def found(self, call: Call, result: Any) -> list[Found]:
        found = []
        for row in result:
            fields = [("row", row["id"]), *_fields(row, "id", "memory_id")]
            found += found_under(history_key(call.store.collection_name, row["memory_id"]), fields)
        return found


_HOSTED_CONTENT = """
    messages text data memories metadata options prompt custom_instructions agent_custom_instructions
    custom_categories includes excludes feedback_reason export_instructions schema
"""
_HOSTED_WRITES = (
    "add update batch_update feedback create_memory_export update_project update_profile_settings"
)
_HOSTED_OTHERS = """
    batch_delete chat create_webhook delete delete_all delete_users delete_webhook generate_profile
    get_memory_export get_profile get_profile_job get_profile_settings get_project get_summary get_webhooks
    reset sample_profiles update_webhook users
"""

KINDS = [
    Kind(
        classes=["mem0.memory.main.Memory", "mem0.memory.main.AsyncMemory"],
        methods={
            "add": _Add(),
            "update": _Update(),
            "get": _Get(),
            **each("get_all search", _Search()),
            "history": _History(),
            **each("close delete delete_all from_config reset", NO_CONTENT),
            "chat": UNDESCRIBED,
        },
        floats=rounded,
        settings=["custom_instructions"],
    ),
    # What feeds the service's model cannot be seen, so nothing gets a record, and all it returns is unknown.
    Kind(
        classes=["mem0.client.main.MemoryClient", "mem0.client.main.AsyncMemoryClient"],
        methods={
            **each(_HOSTED_WRITES, Scrubbed(*_HOSTED_CONTENT.split())),
            **each("get get_all history search", _Read()),
            **each(_HOSTED_OTHERS, UNDESCRIBED),
        },
    ),
    # `vector_store`, `entity_store`, `db` and `project`. They are wrapped so that all they return is unknown.
    Kind(
        classes=[
            "mem0.vector_stores.base.VectorStoreBase",
            "mem0.memory.storage.SQLiteManager",
            "mem0.client.project.BaseProject",
        ],
        methods={},
    ),
]
