"""The methods of a checkpointer that write."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from langgraph.checkpoint.base import WRITES_IDX_MAP, get_checkpoint_metadata

from taintguard import context
from taintguard.calls import drive
from taintguard.memory.inner import by_name, inner_steps
from taintguard.memory.kinds import Scrub
from taintguard.memory.known.langgraph_checkpointer.items import frame_of, key_of, save_value, scrubbed
from taintguard.memory.method import Call, Found, Method, Save
from taintguard.state import RunState

_MOST_CHECKPOINTS = 1024


class Put(Method):
    operation = "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        config, checkpoint, changed = call.get(0), call.get(1), call.get(3)
        saved = partial(save_value, call, save, scrub)
        # A channel that has not changed keeps its writer's record.
        values = {
            name: saved(value, key_of(config, "channel", name)) if name in changed else scrubbed(scrub, value)
            for name, value in checkpoint["channel_values"].items()
        }
        call.change(1, lambda _: {**checkpoint, "channel_values": values})
        _written(call).setdefault(tuple(key_of(config, checkpoint["id"])), {})
        save(frame_of(checkpoint), key_of(config, "frame", checkpoint["id"]))
        # The checkpointer would add the config's own settings, keys included, to the metadata.
        key = key_of(config, "metadata", checkpoint["id"])
        call.change(2, lambda metadata: save(get_checkpoint_metadata(config, metadata), key))
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        return []


def _written(call: Call) -> dict[tuple[Any, ...], dict[str, int]]:
    """For the latest checkpoints, how many writes each task has. Asking at every write would be quadratic."""
    written: dict[tuple[Any, ...], dict[str, int]] = call.proxy._self_notes.setdefault("written", {})
    if len(written) > _MOST_CHECKPOINTS:
        written.clear()
    return written


class PutWrites(Method):
    """It skips, without a word, each place in a task's list that has been written before.

    The channels in `WRITES_IDX_MAP`, such as an interrupt's, are replaced instead.
    """

    operation = "upsert_memory"

    def look_first(self, call: Call) -> Callable[[], Any] | None:
        if self._checkpoint(call) in _written(call):
            return None
        return partial(
            call.store.aget_tuple if call.name == "aput_writes" else call.store.get_tuple, call.get(0)
        )

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        task, pending = call.get(2), (call.before and call.before.pending_writes) or ()
        found = Counter(its_task for its_task, channel, _ in pending if channel not in WRITES_IDX_MAP)
        written = _written(call).setdefault(self._checkpoint(call), found).get(task, 0)

        def saved(at: int, channel: str, value: Any) -> tuple[str, Any]:
            if at < written and channel not in WRITES_IDX_MAP:
                return channel, scrubbed(scrub, value)
            return channel, save_value(call, save, scrub, value, key_of(call.get(0), "write", task, channel))

        call.change(1, lambda writes: [saved(at, *write) for at, write in enumerate(writes)])
        return True

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        if (tasks := _written(call).get(self._checkpoint(call))) is not None:
            now = sum(channel not in WRITES_IDX_MAP for channel, _ in call.get(1))
            tasks[call.get(2)] = max(now, tasks.get(call.get(2), 0))
        return [None] * count  # another process may have come first

    @staticmethod
    def _checkpoint(call: Call) -> tuple[Any, ...]:
        return tuple(key_of(call.get(0), call.get(0)["configurable"].get("checkpoint_id")))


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
        return drive(inner_steps(call, PutWrites(), (call.store, call.name), (), by_name(call), run))


PUT_WRITES = _PutWritesFromAnyThread()
