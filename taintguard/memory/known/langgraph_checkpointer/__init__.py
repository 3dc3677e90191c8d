"""LangGraph's checkpointers, and their methods that read."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, each, found_item
from taintguard.memory.known.langgraph_checkpointer.items import frame_of, key_of, plain_of
from taintguard.memory.known.langgraph_checkpointer.writes import PUT_WRITES, Put, PutWrites
from taintguard.memory.method import UNDESCRIBED, Call, Found, Method, Save


class _Read(Method):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        PUT_WRITES.note(call.get("config"))
        return True  # of its config, only the ids go to the store

    def found(self, call: Call, result: Any) -> list[Found]:
        parts = () if result is None else self._parts(call, result)
        return [
            found_item(plain_of(call.store.serde, value), key) for value, key in parts if value is not None
        ]

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return self.found(call, entry)

    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        """Of a checkpoint with all that goes with it."""
        # A listing may span threads and subgraphs. Any other read must be of the one that was asked for.
        config = result.config if call.name.endswith("list") else call.get("config")
        yield from _parts_of_checkpoint(config, result.checkpoint)
        yield result.metadata, key_of(config, "metadata", result.checkpoint["id"])
        yield from _parts_of_writes(config, result.pending_writes or ())


class _Get(_Read):
    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        return _parts_of_checkpoint(call.get("config"), result)


class _DeltaHistory(_Read):
    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        for channel, history in result.items():
            yield history.get("seed"), key_of(call.get("config"), "channel", channel)
            yield from _parts_of_writes(call.get("config"), history["writes"])


class _Transcript(_Read):
    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        for entry in result.entries:
            yield [entry.message_id, entry.value], key_of(call.get("config"), "entry", entry.seq)


def _parts_of_checkpoint(config: Any, checkpoint: Mapping[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    yield frame_of(checkpoint), key_of(config, "frame", checkpoint["id"])
    for name, value in checkpoint["channel_values"].items():
        yield value, key_of(config, "channel", name)


def _parts_of_writes(config: Any, writes: Iterable[Any]) -> Iterator[tuple[Any, list[Any]]]:
    return ((value, key_of(config, "write", task, channel)) for task, channel, value in writes)


_each = partial(each, prefixes=("", "a"))
KINDS = [
    Kind(
        classes=["langgraph.checkpoint.base.BaseCheckpointSaver"],
        methods={
            **_each("put", Put()),
            "put_writes": PUT_WRITES,
            "aput_writes": PutWrites(),
            **_each("get_tuple list", _Read()),
            **_each("get", _Get()),
            **_each("get_delta_channel_history", _DeltaHistory()),
            **_each("get_transcript", _Transcript()),
            **_each("copy_thread delete_for_runs delete_thread prune", NO_CONTENT),
            **each("from_conn_string get_next_version setup with_allowlist", NO_CONTENT),
            "cursor": UNDESCRIBED,
        },
        settings=["config_specs", "serde"],
        keeps_history=True,
    )
]
