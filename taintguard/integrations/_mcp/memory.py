"""A server's tools as the methods of a wrapped store."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from mcp import types

from taintguard import context
from taintguard.calls import drive_async
from taintguard.errors import GuardError
from taintguard.integrations._mcp.config import MemoryEntry
from taintguard.integrations._mcp.graph import GRAPH_METHODS
from taintguard.integrations._mcp.results import Failed, forms_of
from taintguard.integrations._mcp.upstream import Upstream
from taintguard.integrations._schemas import parameters_in
from taintguard.memory import Read, Write, wrap
from taintguard.memory.intercept import Interception
from taintguard.memory.method import UNDESCRIBED, Call, Found, Method, Parameters
from taintguard.memory.profile import ReadMethod, WriteMethod
from taintguard.policy.fields import parsed
from taintguard.state import Services

Send = Callable[[dict[str, Any]], Awaitable[types.CallToolResult]]


class _ToolCall(Call):
    """Its `store` is the function that makes it."""

    def make(self) -> Any:
        return self.store(self.arguments)


class _ReadOfJson(ReadMethod):
    def found(self, call: Call, result: Any) -> list[Found]:
        return super().found(call, parsed(result))


class Memory:
    def __init__(self, services: Services, server: Upstream, entry: MemoryEntry) -> None:
        self._services = services
        self._wrapped = wrap(services, server, entry.name or server.name, None)
        self._methods: dict[str, Method] = dict(GRAPH_METHODS) if entry.preset else {}
        named: dict[str, list[str | None]] = {tool: [] for tool in self._methods}
        for tool, write in entry.writes.items():
            self._methods[tool] = WriteMethod(Write(**msgspec.structs.asdict(write)))
            named[tool] = [write.content, write.key]
        for tool, read in entry.reads.items():
            is_text = not (read.many or read.results_field) and read.content_field is read.key_field is None
            self._methods[tool] = (ReadMethod if is_text else _ReadOfJson)(
                Read(**msgspec.structs.asdict(read))
            )
            named[tool] = [read.key]
        _check_names(server, named)

    async def call(self, tool: str, args: dict[str, Any], send: Send) -> types.CallToolResult:
        """In the current run. All that comes back is labelled: an item by its record, the rest as unknown."""
        answers = []

        async def make(arguments: dict[str, Any]) -> Any:
            answers.append(await send(arguments))
            data, *beside = forms_of(answers[0])
            if beside:
                context.run_for_call(self._services).recall_unknown(beside, context.running_calls())
            if isinstance(data, Failed):
                raise data
            return data

        call = _ToolCall(make, tool, Parameters(), (), args, self._wrapped)
        interception = Interception(self._wrapped._self_store, self._methods.get(tool, UNDESCRIBED), call)
        with suppress(Failed):
            await drive_async(interception.steps())
        return answers[0]


def _check_names(server: Upstream, named: dict[str, list[str | None]]) -> None:
    """A misspelt name would leave the real tool unguarded."""
    offered = {tool.name: parameters_in(tool.input_schema) for tool in server.tools}
    for tool, names in named.items():
        if tool not in offered:
            raise GuardError(
                f"The memory of '{server.name}' describes {tool}, but the server has no such tool."
            )
        for name in filter(None, names):
            if (parameters := offered[tool]) is not None and name not in parameters:
                raise GuardError(
                    f"The memory of '{server.name}' names '{name}', but {tool} has no such argument."
                )
