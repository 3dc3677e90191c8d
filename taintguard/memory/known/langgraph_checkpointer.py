"""LangGraph's checkpointers.

A channel's value, a pending write, a transcript's entry, a checkpoint's frame and its metadata are each an
item, bound to the thread.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from taintguard import context
from taintguard.calls import drive
from taintguard.errors import report
from taintguard.memory.inner import by_name, inner_steps
from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, each, found_item, names_of
from taintguard.memory.method import UNDESCRIBED, Call, Found, Method, Save
from taintguard.state import RunState
from taintguard.values.content import check_depth
from taintguard.values.shapes import fields_of, is_collection, scalar_text

_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SEND, _MESSAGE = "langgraph.types.Send", "langchain_core.messages.base.BaseMessage"
_SNAPSHOT = "langgraph.checkpoint.serde.types._DeltaSnapshot"
_TRANSCRIPT_WRITE = "langgraph.checkpoint.serde.types._TranscriptWrite"


def _is_a(value: object, name: str) -> bool:
    return type(value) not in (str, dict, list) and name in names_of(type(value))


def _key(config: Mapping[str, Any], *place: object) -> list[Any]:
    where = config["configurable"]
    return [str(where["thread_id"]), where.get("checkpoint_ns") or "", *place]


def _plain(serde: Any, value: Any, depth: int = 0) -> Any:
    """A value that has been through the serialiser, as data that can be fingerprinted."""
    check_depth(depth)
    inner = partial(_plain, serde, depth=depth + 1)
    if value is None or scalar_text(value) is not None:
        return value
    if _is_a(value, _SEND):
        return [value.node, inner(value.arg)]
    if (fields := fields_of(value)) is not None:
        plain = {name: inner(field) for name, field in fields.items()}
        if _is_a(value, _MESSAGE) and _RANDOM_ID.fullmatch(value.id or ""):
            plain["id"] = None  # a reducer may add it in place, while another thread saves the message
        return plain
    if is_collection(value):
        return (
            sorted(map(inner, value), key=repr)
            if isinstance(value, set | frozenset)
            else [*map(inner, value)]
        )
    return hashlib.sha256(serde.dumps_typed(value)[1]).hexdigest()  # such as an array


def _scrubbed(scrub: Scrub, value: Any) -> Any:
    if _is_a(value, _SEND):
        options = {"timeout": value.timeout} if getattr(value, "timeout", None) else {}
        return type(value)(value.node, scrub(value.arg), **options)
    if type(value) is list and value and _is_a(value[0], _SEND):
        return [_scrubbed(scrub, entry) for entry in value]
    return scrub(repr(value) if isinstance(value, BaseException) else value)  # as the serialiser keeps it


def _saved(call: Call, save: Save, scrub: Scrub, value: Any, key: list[Any]) -> Any:
    serde = call.store.serde
    if _is_a(value, _TRANSCRIPT_WRITE):
        entries = [scrub(entry) for entry in value.entries]
        for entry in entries:
            _saved(call, save, scrub, [entry.message_id, entry.value], [*key[:2], "entry", entry.seq])
        save([value.transcript_id, value.head], key)  # what a read shows in its place
        return value._replace(entries=entries)
    if (clean := _scrubbed(scrub, value)) is not None:
        plain = _plain(serde, serde.loads_typed(serde.dumps_typed(clean)))
        if save(plain, key) is not plain:
            report("An object in a checkpoint holds a secret that cannot be redacted, and reads as unknown.")
    return clean


def _frame(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What decides which node runs next, and which channels there are."""
    # A snapshot comes back with later checkpoints too, which were saved without it.
    channels = [name for name, value in checkpoint["channel_values"].items() if not _is_a(value, _SNAPSHOT)]
    return {**checkpoint, "channel_values": sorted(channels)}


class _Put(Method):
    operation = "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        from langgraph.checkpoint.base import get_checkpoint_metadata

        config, checkpoint, changed = call.get(0), call.get(1), call.get(3)
        saved = partial(_saved, call, save, scrub)
        # A channel that has not changed keeps its writer's record.
        values = {
            name: saved(value, _key(config, "channel", name)) if name in changed else _scrubbed(scrub, value)
            for name, value in checkpoint["channel_values"].items()
        }
        call.change(1, lambda _: {**checkpoint, "channel_values": values})
        save(_frame(checkpoint), _key(config, "frame", checkpoint["id"]))
        # The checkpointer would add the config's own settings, keys included, to the metadata.
        key = _key(config, "metadata", checkpoint["id"])
        call.change(2, lambda metadata: save(get_checkpoint_metadata(config, metadata), key))
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        return []


class _PutWrites(Method):
    operation = "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        def saved(channel: str, value: Any) -> tuple[str, Any]:
            return channel, _saved(call, save, scrub, value, _key(call.get(0), "write", call.get(2), channel))

        call.change(1, lambda writes: [saved(*write) for write in writes])
        return True

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        return [None] * count  # it skips, without a word, what a task has written before


class _PutWritesFromAnyThread(Method):
    """After parallel or streamed nodes, LangGraph calls this on a thread that has lost its context.

    One call of a graph starts with a read, and has its own `metadata` object in every config that follows.
    """

    def __init__(self) -> None:
        self._runs: WeakValueDictionary[int, RunState] = WeakValueDictionary()
        self._kept: WeakKeyDictionary[RunState, list[object]] = WeakKeyDictionary()  # so no id is reused

    def note(self, config: Any) -> None:
        is_graphs = isinstance(config, Mapping) and "__pregel_runtime" in config.get("configurable", ())
        if is_graphs and "metadata" in config and (run := context.current_run()):
            self._kept.setdefault(run, []).append(config["metadata"])
            self._runs[id(config["metadata"])] = run

    def operation_of(self, call: Call) -> None:
        call.vet(*call.arguments)  # the inner call is searched

    def invoke(self, call: Call) -> Any:
        run = call.run or self._runs.get(id(call.get(0).get("metadata")))
        return drive(inner_steps(call, _PutWrites(), (call.store, call.name), (), by_name(call), run))


_PUT_WRITES = _PutWritesFromAnyThread()


class _Read(Method):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        _PUT_WRITES.note(call.get("config"))
        return True  # of its config, only the ids go to the store

    def found(self, call: Call, result: Any) -> list[Found]:
        parts = () if result is None else self._parts(call, result)
        return [found_item(_plain(call.store.serde, value), key) for value, key in parts if value is not None]

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return self.found(call, entry)

    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        """Of a checkpoint with all that goes with it."""
        # A listing may span threads and subgraphs. Any other read must be of the one that was asked for.
        config = result.config if call.name.endswith("list") else call.get("config")
        yield from _parts_of_checkpoint(config, result.checkpoint)
        yield result.metadata, _key(config, "metadata", result.checkpoint["id"])
        yield from _parts_of_writes(config, result.pending_writes or ())


class _Get(_Read):
    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        return _parts_of_checkpoint(call.get("config"), result)


class _DeltaHistory(_Read):
    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        for channel, history in result.items():
            yield history.get("seed"), _key(call.get("config"), "channel", channel)
            yield from _parts_of_writes(call.get("config"), history["writes"])


class _Transcript(_Read):
    def _parts(self, call: Call, result: Any) -> Iterator[tuple[Any, list[Any]]]:
        for entry in result.entries:
            yield [entry.message_id, entry.value], _key(call.get("config"), "entry", entry.seq)


def _parts_of_checkpoint(config: Any, checkpoint: Mapping[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    yield _frame(checkpoint), _key(config, "frame", checkpoint["id"])
    for name, value in checkpoint["channel_values"].items():
        yield value, _key(config, "channel", name)


def _parts_of_writes(config: Any, writes: Iterable[Any]) -> Iterator[tuple[Any, list[Any]]]:
    return ((value, _key(config, "write", task, channel)) for task, channel, value in writes)


_each = partial(each, prefixes=("", "a"))
KINDS = [
    Kind(
        classes=["langgraph.checkpoint.base.BaseCheckpointSaver"],
        methods={
            **_each("put", _Put()),
            "put_writes": _PUT_WRITES,
            "aput_writes": _PutWrites(),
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
