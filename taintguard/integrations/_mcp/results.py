"""What a model may be shown of a server's answer, as data to label."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

from mcp import types
from pydantic import BaseModel

from taintguard.policy.fields import parsed

_Model = TypeVar("_Model", bound=BaseModel)
_DROPPED = ("meta", "icons", "execution", "ttl_ms", "cache_scope")
_BINARY = ("data", "blob")


class Failed(Exception):
    """A tool's result that is an error."""


def bare(model: _Model) -> _Model:
    """Without what is passed on to nobody: `_meta`, icons, hints on caching and the audience of content."""
    dropped = _DROPPED if isinstance(model, types.Tool) else (*_DROPPED, "annotations")
    return type(model).model_construct(**{name: _bare(value) for name, value in model if name not in dropped})


def _bare(value: Any) -> Any:
    if isinstance(value, list):
        return [bare(each) if isinstance(each, BaseModel) else each for each in value]
    return bare(value) if isinstance(value, BaseModel) else value


def listed(tool: types.Tool, name: str) -> types.Tool:
    """Before 2026, only an object could be structured content. Another schema would spoil the whole list."""
    schema = tool.output_schema if (tool.output_schema or {}).get("type") == "object" else None
    return bare(tool).model_copy(update={"name": name, "output_schema": schema})


def for_old_client(result: types.CallToolResult) -> types.CallToolResult:
    if isinstance(data := result.structured_content, dict | None):
        return result
    content = result.content or [types.TextContent(text=json.dumps(data, ensure_ascii=False))]
    return types.CallToolResult(content=content, is_error=result.is_error)


def error_result(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def words_in(value: Any) -> Any:
    """No value is traced inside an image or a sound."""
    if isinstance(value, BaseModel):
        return [
            words_in(each) for name, each in value if name not in (*_BINARY, "type", "role", "result_type")
        ]
    return [*map(words_in, value)] if isinstance(value, list) else value


def forms_of(result: types.CallToolResult) -> list[Any]:
    """The result as data, and then whatever more comes beside it. A client may show either."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    beside = [words_in(block) for block in result.content if not isinstance(block, types.TextContent)]
    if (data := result.structured_content) is not None:
        repeats = set(map(_spelling, _parts_of(data)))
        beside += [text for text in texts if not _repeats(text, repeats)]
        if isinstance(data, dict) and data.keys() == {"result"}:  # how SDKs wrap what is not an object
            data = data["result"]
    else:
        data = texts[0] if len(texts) == 1 else [*map(parsed, texts)]
    if result.is_error:
        return [Failed(), [data, beside]]
    return [data, beside] if beside else [data]


def _parts_of(data: object) -> Iterable[object]:
    """What servers repeat as text: all of it, one field, or each entry of its only list."""
    fields = [*data.values()] if isinstance(data, dict) else [data]
    return [data, *fields, *(fields[0] if len(fields) == 1 and isinstance(fields[0], list) else ())]


def _repeats(text: str, spellings: set[str]) -> bool:
    return text in spellings or _spelling(text) in spellings or _spelling(parsed(text)) in spellings


def _spelling(data: object) -> str:
    return json.dumps(data, sort_keys=True)
