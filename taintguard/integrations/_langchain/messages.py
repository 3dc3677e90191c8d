"""LangChain's messages and tools as plain data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from taintguard.integrations._schemas import Reading, as_read, defaults_in
from taintguard.policy.model import ToolPolicy

# What a provider may be sent. Ids, usage, response metadata and artifacts are not.
_SHOWN = ("content", "name", "role", "tool_call_id", "status", "additional_kwargs")
# By a tool's `tool_call_schema`, a class that LangChain makes anew whenever the tool is changed.
_parameters: WeakKeyDictionary[type, Mapping[str, Any]] = WeakKeyDictionary()


def entries_in(value: object) -> list[Any]:
    """The messages, in any notation, of a graph's input or state, or of what a node or a tool returns."""
    if isinstance(value, Command):
        return entries_in(value.update)
    if isinstance(value, list):
        return [e for each in value for e in (entries_in(each) if isinstance(each, Command) else [each])]
    if isinstance(value, BaseMessage):
        return [value]
    found = value.get("messages") if isinstance(value, dict) else getattr(value, "messages", None)
    found = found.value if isinstance(found, Overwrite) else found
    return [] if found is None else [*found] if isinstance(found, list) else [found]


def messages_in(value: object) -> list[BaseMessage]:
    return [m for m in convert_to_messages(entries_in(value)) if not isinstance(m, RemoveMessage)]


def plain(message: BaseMessage) -> dict[str, Any]:
    shown = {name: value for name in _SHOWN if (value := getattr(message, name, None))}
    if isinstance(message, AIMessage):
        calls = [*message.tool_calls, *message.invalid_tool_calls]
        return {**shown, "type": "ai", "calls": [*map(plain_call, calls)]}
    return {**shown, "type": message.type}


def plain_call(call: Mapping[str, Any]) -> list[Any]:
    return [call.get(part) for part in ("id", "name", "args", "error")]


def words_and_files(message: BaseMessage) -> tuple[list[str], list[object]]:
    words, files = [], list[object]()
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(block, str):
            words.append(block)
        elif block.get("type") == "text" and "source_type" not in block:  # with one, it is a text file
            words.append(block.get("text", ""))
        else:
            files.append(block)
    return words, files


def result_in(messages: Sequence[BaseMessage]) -> object:
    """What the model reads of a tool's messages. A lone text stays one, so that `fields` can parse it."""
    parts: list[object] = []
    for message in messages:
        words, files = words_and_files(message)
        parts += [*words, *files]
    result = parts[0] if len(parts) == 1 else parts
    has_failed = any(getattr(message, "status", None) == "error" for message in messages)
    return RuntimeError(result) if has_failed else result


def written_by_model(update: object) -> list[BaseMessage]:
    return [message for message in messages_in(update) if isinstance(message, AIMessage)]


def repairs_in(request: ModelRequest[Any]) -> list[BaseMessage]:
    """The answers that LangChain has just written for calls that it could not parse."""
    stored = {id(message) for message in request.state["messages"]}
    broken = {c["id"] for m in request.messages if isinstance(m, AIMessage) for c in m.invalid_tool_calls}
    added = (message for message in request.messages if id(message) not in stored)
    return [
        message for message in added if isinstance(message, ToolMessage) and message.tool_call_id in broken
    ]


def hosted_results_in(message: BaseMessage) -> list[object]:
    return [block for block in message.content_blocks if block["type"].startswith("server_tool")]


def is_hosted(tool: BaseTool | dict[str, Any]) -> bool:
    """A dict that declares no function may be run by the model's provider."""
    return isinstance(tool, dict) and not tool.keys() & {"function", "parameters", "input_schema"}


def declaration_of(tool: BaseTool | dict[str, Any]) -> tuple[str, Mapping[str, Any] | None]:
    """Its name, and the schema of its arguments as the model is shown it."""
    if isinstance(tool, dict) and is_hosted(tool):
        return str(tool.get("name") or tool.get("type") or next(iter(tool), "")), None
    if isinstance(tool, BaseTool) and not isinstance(tool, Tool):  # LangChain makes up a `Tool`'s schema
        schema = tool.tool_call_schema
        if isinstance(schema, type):
            if schema not in _parameters:
                _parameters[schema] = convert_to_openai_tool(tool)["function"]["parameters"]
            return tool.name, _parameters[schema]
        if "properties" in schema and "$ref" not in schema:  # converting it would change no name
            return tool.name, schema
    declared = convert_to_openai_tool(tool)
    declared = declared.get("function", declared)
    return tool.name if isinstance(tool, BaseTool) else declared["name"], declared.get("parameters")


def as_received(tool: BaseTool | None, args: Mapping[str, Any], policy: ToolPolicy) -> Reading:
    """With defaults, and with types converted: to the tool, "yes" may be True."""
    if tool is None:
        return Reading(dict(args), dict(args))
    if isinstance(tool.args_schema, dict):  # as an MCP server's tools have
        return as_read(args, tool.args_schema, policy)
    schema, model = declaration_of(tool)[1] or {}, tool.tool_call_schema
    if policy.paths() and not schema.get("additionalProperties"):
        # Under an alias, or any name at all for a tool with one input, a value would slip past its rule.
        args = {name: value for name, value in args.items() if name in schema.get("properties", ())}
    converted = {}
    if isinstance(model, type) and issubclass(model, BaseModel):
        with suppress(ValueError):  # the tool will say what is wrong
            converted = model.model_validate(args).model_dump(exclude_unset=True, by_alias=True)
    return Reading(
        dict(args), defaults_in(schema) | {n: converted.get(n, value) for n, value in args.items()}
    )
