"""How a checkpoint is cut into items. This is part of the stored format.

A channel's value, a pending write, a transcript's entry, a checkpoint's frame and its metadata are each an
item, bound to the thread.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from taintguard.errors import report
from taintguard.memory.kinds import UUID_TEXT, Scrub, is_a
from taintguard.memory.method import Call, Save
from taintguard.values.content import check_depth
from taintguard.values.shapes import fields_of, is_collection, scalar_text

_RANDOM_ID = re.compile(UUID_TEXT)
_SEND, _MESSAGE = "langgraph.types.Send", "langchain_core.messages.base.BaseMessage"
_SNAPSHOT = "langgraph.checkpoint.serde.types._DeltaSnapshot"
_TRANSCRIPT_WRITE = "langgraph.checkpoint.serde.types._TranscriptWrite"


def key_of(config: Mapping[str, Any], *place: object) -> list[Any]:
    where = config["configurable"]
    return [str(where["thread_id"]), where.get("checkpoint_ns") or "", *place]


def plain_of(serde: Any, value: Any, depth: int = 0) -> Any:
    """A value that has been through the serialiser, as data that can be fingerprinted."""
    check_depth(depth)
    inner = partial(plain_of, serde, depth=depth + 1)
    if value is None or scalar_text(value) is not None:
        return value
    if is_a(value, _SEND):
        return [value.node, inner(value.arg)]
    if (fields := fields_of(value)) is not None:
        plain = {name: inner(field) for name, field in fields.items()}
        if is_a(value, _MESSAGE) and _RANDOM_ID.fullmatch(value.id or ""):
            plain["id"] = None  # a reducer may add it in place, while another thread saves the message
        return plain
    if is_collection(value):
        return (
            sorted(map(inner, value), key=repr)
            if isinstance(value, set | frozenset)
            else [*map(inner, value)]
        )
    return hashlib.sha256(serde.dumps_typed(value)[1]).hexdigest()  # such as an array


def scrubbed(scrub: Scrub, value: Any) -> Any:
    if is_a(value, _SEND):
        options = {"timeout": value.timeout} if getattr(value, "timeout", None) else {}
        return type(value)(value.node, scrub(value.arg), **options)
    if type(value) is list and value and is_a(value[0], _SEND):
        return [scrubbed(scrub, entry) for entry in value]
    return scrub(repr(value) if isinstance(value, BaseException) else value)  # as the serialiser keeps it


def save_value(call: Call, save: Save, scrub: Scrub, value: Any, key: list[Any]) -> Any:
    serde = call.store.serde
    if is_a(value, _TRANSCRIPT_WRITE):
        entries = [scrub(entry) for entry in value.entries]
        for entry in entries:
            save_value(call, save, scrub, [entry.message_id, entry.value], [*key[:2], "entry", entry.seq])
        save([value.transcript_id, value.head], key)  # what a read shows in its place
        return value._replace(entries=entries)
    if (clean := scrubbed(scrub, value)) is not None:
        plain = plain_of(serde, serde.loads_typed(serde.dumps_typed(clean)))
        if save(plain, key) is not plain:
            report("An object in a checkpoint holds a secret that cannot be redacted, and reads as unknown.")
    return clean


def frame_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What decides which node runs next, and which channels there are."""
    # A snapshot comes back with later checkpoints too, which were saved without it.
    channels = [name for name, value in checkpoint["channel_values"].items() if not is_a(value, _SNAPSHOT)]
    return {**checkpoint, "channel_values": sorted(channels)}
