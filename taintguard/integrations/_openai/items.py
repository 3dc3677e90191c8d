"""The Agents SDK's items, as plain data."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from agents import ItemHelpers, RunItem, RunState, ToolApprovalItem
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel

from taintguard.policy.fields import parsed

Item = dict[str, Any]

# The SDK and its sessions add and drop these. The model reads none of them.
_VOLATILE = {"id", "status", "created_by", "_agents_tool_description", "_agents_tool_title"}
_TEXT = ("input_text", "output_text")
_TIDIED_LEVELS = 6
_RESULTS = ("results", "result", "outputs", "output", "tools", "error")


def as_dict(item: object) -> Item:
    if isinstance(item, BaseModel):
        return item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if not isinstance(item, Mapping):
        raise TypeError(f"an input item must be a dict, not a {type(item).__name__}")
    return dict(item)


def plain(items: Iterable[object]) -> list[Item]:
    """What the model is shown of each, spelt in one way however it was stored."""
    return [_plain(as_dict(item)) for item in items]


def _plain(item: Item) -> Item:
    kept = {key: value for key, value in item.items() if key not in _VOLATILE}
    if "role" in kept and kept.setdefault("type", "message") == "message":
        kept["content"] = [{**part, "type": "text"} if is_text(part) else part for part in parts_of(kept)]
    tidied: Item = _without_blanks(kept, _TIDIED_LEVELS)
    return tidied


def _without_blanks(value: Any, levels: int) -> Any:
    if levels and isinstance(value, dict):
        return {k: _without_blanks(each, levels - 1) for k, each in value.items() if each not in (None, [])}
    if levels and isinstance(value, list):
        return [_without_blanks(each, levels - 1) for each in value]
    return value


def parts_of(message: Item) -> list[Any]:
    content = message.get("content")
    return list(content) if isinstance(content, list | tuple) else [{"type": "input_text", "text": content}]


def is_text(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _TEXT


def inputs_of(items: Iterable[RunItem]) -> list[Any]:
    return [item.to_input_item() for item in items if not isinstance(item, ToolApprovalItem)]


def stored_in(state: RunState[Any]) -> list[Any]:
    """All in a state that a model or a tool may be given. It holds several copies, and each can be edited."""
    batch = state._last_processed_response
    return [
        *ItemHelpers.input_to_new_input_list(state._original_input),
        *inputs_of([*state._generated_items, *state._session_items, *(batch.new_items if batch else ())]),
        *(item for response in state._model_responses for item in response.to_input_items()),
        *(run.tool_call for run in (batch.functions if batch else ())),
        *(run.tool_call for run in (batch.handoffs if batch else ())),
        *(approval.raw_item for approval in state.get_interruptions()),
        *state.pending_input,
    ]


def mark_of(item: object) -> str:
    """Tells one item of a model's from every other, so that a history with no id can be recognised."""
    return _digest([as_dict(item).get("id"), *plain([item])])


def call_name(agent: str, call_id: str | None, tool: str, arguments: Mapping[str, Any]) -> str:
    """More than the call's id, which some models use again."""
    return _digest([agent, call_id, tool, arguments])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def shown_of(call: ResponseFunctionToolCall, result: object) -> object:
    """A result, out of the envelopes in which MCP servers and some tools put text."""
    output = ItemHelpers.tool_call_output_item(call, result)["output"]
    if isinstance(output, str):
        return result
    texts = [part["text"] for part in output if part["type"] == "input_text"]
    return texts[0] if len(texts) == 1 else [parsed(text) for text in texts]


def hosted_call(item: Item) -> tuple[Item, list[Any]]:
    """What the model chose, and what came back. A generated image is not text."""
    results = [] if item["type"] == "image_generation_call" else [item.get(key) for key in _RESULTS]
    chosen = {key: value for key, value in item.items() if key not in _RESULTS}
    return chosen, [each for each in results if each is not None]
