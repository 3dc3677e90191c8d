"""Pydantic AI's messages, arguments and results, as the guard reads them."""

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_ai import messages as m
from pydantic_ai._tool_status import TOOL_STATUS_TEXTS
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDenied
from typing_extensions import is_typeddict

from taintguard.calls import Outcome
from taintguard.integrations._conversation import Results
from taintguard.integrations._schemas import defaults_in
from taintguard.values.shapes import declared_fields, fields_of

# No model is shown these, and the framework rewrites some.
_UNSHOWN = {"timestamp", "metadata", "ui_visibility", "tool_kind", "answered_by"}
# Fixed words that the framework gives in place of a result, even outside any run.
_STATUSES = (*TOOL_STATUS_TEXTS, m.INTERRUPTED_TOOL_RETURN_CONTENT)


def plain(content: object, *, by_alias: bool | None = True) -> Any:
    """As JSON holds it, with a digest for each file. A model sees aliases, but a history may lack them."""
    if isinstance(content, str):
        return content
    if isinstance(content, m.BinaryContent):
        return [content.media_type, hashlib.sha256(content.data).hexdigest()]
    if isinstance(content, m.TextContent):
        return content.content
    if isinstance(content, list | tuple):
        return [plain(each, by_alias=by_alias) for each in content]
    try:
        return json.loads(m.tool_return_ta.dump_json(content, by_alias=by_alias, fallback=str))
    except ValueError:  # such as a lone surrogate, which the guard can still read
        return content


def entry_of(part: object) -> object:
    """A history is held to its run part by part, since the framework merges and splits messages."""
    fields = fields_of(part) or {}
    return {name: plain(each, by_alias=None) for name, each in fields.items() if name not in _UNSHOWN}


def entries_of(messages: Sequence[m.ModelMessage]) -> Iterator[tuple[m.ModelMessage, object, object]]:
    """Each part, and each field that can also reach the model, with its message and its entry."""
    calls = set()
    for message in messages:
        for part in message.parts:
            if isinstance(part, m.ToolCallPart):
                calls.add((part.tool_name, part.tool_call_id))
            is_status = (
                isinstance(part, m.ToolReturnPart)
                and isinstance(part.content, str)
                and part.content in _STATUSES
                and (part.tool_name, part.tool_call_id) in calls
            )
            if not is_status:
                yield message, part, entry_of(part)
        name = "instructions" if isinstance(message, m.ModelRequest) else "provider_response_id"
        if text := getattr(message, name):
            yield message, text, {name: text}


def parts_for(call: m.ToolCallPart, outcome: Outcome) -> list[object]:
    """What the framework will make of this. At the end of `run_stream`, it shows no hook those parts."""
    part = partial(m.ToolReturnPart, call.tool_name, tool_call_id=call.tool_call_id)
    match outcome.error or outcome.value:
        case ToolFailed() as failure:
            return [part(failure.message, outcome="failed")]
        case ToolFailedError() as failure:
            return [failure.tool_failed]
        case ToolRetryError() as retry:
            return [retry.tool_retry]
        case m.ToolReturn() as result:
            return [
                part(result.return_value),
                *([m.UserPromptPart(result.content)] if result.content else []),
            ]
    return [] if outcome.error else [part(outcome.value)]


def words_and_files(prompt: str | Sequence[m.UserContent]) -> tuple[list[str], list[object]]:
    words, files = [], []
    for item in [prompt] if isinstance(prompt, str) else prompt:
        if isinstance(item, str) or type(item) is m.TextContent:
            words.append(plain(item))
        elif not isinstance(item, m.CachePoint):
            files.append(plain(item))
    return words, files


def shown(outcome: Outcome) -> Results:
    error, value = outcome.error, outcome.value
    if isinstance(error, ApprovalRequired | CallDeferred):
        return Results([])
    if isinstance(error, SkipToolExecution):
        value = error.result
    elif error is not None:
        return Results([error])
    if isinstance(value, ToolDenied):
        return Results([Exception(value.message)])
    if isinstance(value, m.ToolReturn):
        return Results([plain(value.return_value), *([plain(value.content)] if value.content else [])])
    return Results([plain(value)])


def result_in(part: m.BaseToolReturnPart) -> object:
    return plain(part.content) if part.outcome == "success" else Exception(part.model_response_str())


class Given:
    """What a function is given, under the names that the model knows.

    The schema of a function whose one parameter is a model is that model's own, so its fields are the names.
    """

    def __init__(self, value: Any, schema: Mapping[str, Any], key: str | None = None) -> None:
        self._value, self._key, self._schema = value, key, schema
        # An extra field must stand in for no declared one, by its name or by its alias.
        self._fields = {**(fields_of(value) or {}), **(declared_fields(value) or {})}
        declared = type(value).model_fields if isinstance(value, BaseModel) else {}
        aliases = {n: f.validation_alias for n, f in declared.items() if isinstance(f.validation_alias, str)}
        self._names = {name: name for name in self._fields if name not in aliases}
        self._names |= {alias: name for name, alias in aliases.items()}
        self.args = defaults_in(schema) | {known: self._fields[name] for known, name in self._names.items()}

    @classmethod
    def to_tool(cls, args: dict[str, Any], call: m.ToolCallPart, schema: Mapping[str, Any]) -> "Given":
        if len(args) != 1:
            return cls(args, schema)
        [(key, value)], properties = args.items(), schema.get("properties", {})
        if (fields := declared_fields(value)) is not None:
            is_keyword = not properties and schema.get("additionalProperties")
            is_spread = [*fields] == [key] or ([*properties] != [key] and not is_keyword)
        else:  # a TypedDict is a dict that validation has put under the parameter's name
            is_spread = isinstance(value, dict) and key not in properties and key not in call.args_as_dict()
        return cls(value, schema, key) if is_spread else cls(args, schema)

    def misplaced(self, in_policy: Set[str]) -> Set[str]:
        """The names that look omitted, though the function may have their values under others."""
        properties = set[str](self._schema.get("properties", ()))
        missing = (in_policy & properties) - self._names.keys()
        if self._names.keys() - properties:
            return missing
        [only, *others] = [*self._fields.values()] or [None]
        return missing & only.keys() if isinstance(only, dict) and not others else set()

    def with_args(self, checked: Mapping[str, Any]) -> Any:
        """As the function takes them, with what the policy has masked."""
        masked = {self._names.get(n, n): new for n, new in checked.items() if new != self.args[n]}
        value = self._value
        if isinstance(value, dict):
            value = value | masked
        elif isinstance(value, BaseModel):
            value = value.model_copy(update=masked)
        else:
            value = copy.copy(value)
            for name, new in masked.items():
                object.__setattr__(value, name, new)  # it may be frozen
        return {self._key: value} if self._key else value


def bare_parameter(output: object, context: OutputContext, schema: Mapping[str, Any]) -> str | None:
    """The name of an output function's one parameter, if hooks get its value alone."""
    properties = schema.get("properties", {})
    is_spread = declared_fields(output) is not None or is_typeddict(context.output_type)
    return next(iter(properties)) if len(properties) == 1 and not is_spread else None


def functions_in(context: OutputContext) -> list[str]:
    """Those that may be called. The schema of a union names its members."""
    if context.object_def is None:
        return [context.function_name or "unnamed"]
    members = context.object_def.json_schema["properties"]["result"]["anyOf"]
    return [member["properties"]["kind"]["const"] for member in members]
