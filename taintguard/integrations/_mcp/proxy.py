"""The MCP server that the client sees."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any

from mcp import Client, ConnectionClosedError, MCPError, types
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from taintguard.calls import Outcome
from taintguard.errors import ContentError, report
from taintguard.guard import Guard
from taintguard.integrations._conversation import Ran, Refused, Request
from taintguard.integrations._conversations import Conversations
from taintguard.integrations._mcp.catalogue import GET_PROMPT, READ_RESOURCE, Catalogue
from taintguard.integrations._mcp.gate import Context, Gate, Params
from taintguard.integrations._mcp.memory import Memory
from taintguard.integrations._mcp.results import (
    Failed,
    bare,
    error_result,
    for_old_client,
    forms_of,
    listed,
    words_in,
)
from taintguard.integrations._mcp.upstream import Upstream, cause_of
from taintguard.integrations._schemas import as_read

_Answer = types.CallToolResult | types.InputRequiredResult


class Proxy:
    def __init__(self, guard: Guard, servers: Sequence[Upstream], gate: Gate) -> None:
        self._policy_file = guard._services.policy_file
        self._servers = servers
        self._gate = gate
        self._catalogue = Catalogue(servers, self._policy_file.refresh())
        self._memories = {s: Memory(guard._services, s, s.entry.memory) for s in servers if s.entry.memory}
        Conversations(guard).expect(self._catalogue.schemas())

    async def open(self) -> Server[Any]:
        offers = self._catalogue
        await self._gate.open([*offers.influences(self._policy_file.policy)])
        tools = [listed(offer.listed, name) for name, offer in offers.tools.items()]
        prompts = [bare(o.listed).model_copy(update={"name": name}) for name, o in offers.prompts.items()]
        resources = [bare(offer.listed) for offer in offers.resources.values()]
        server: Server[Any] = Server(
            "taintguard",
            version=version("taintguard"),
            instructions="\n\n".join(s.instructions for s in self._servers if s.instructions) or None,
            on_list_tools=_always(types.ListToolsResult(tools=tools)),
            on_list_prompts=_always(types.ListPromptsResult(prompts=prompts)),
            on_list_resources=_always(types.ListResourcesResult(resources=resources)),
            on_list_resource_templates=_always(types.ListResourceTemplatesResult(resource_templates=[])),
            on_call_tool=self._call_tool,
            on_get_prompt=self._get_prompt,
            on_read_resource=self._read_resource,
        )
        server.middleware.clear()  # so that no trace context or carrier in `_meta` can go on to a server
        return server

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> _Answer:
        if (offer := self._catalogue.tools.get(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, "There is no such tool.")
        (server, tool), entry = offer, self._policy_file.refresh().tool(params.name)
        memory = self._memories.get(server)
        try:
            reading = as_read(params.arguments or {}, tool.input_schema, entry, stores=bool(memory))
        except ContentError as error:
            return error_result(_not_made(params.name, error))
        defaults = {name: value for name, value in reading.judged.items() if name not in reading.given}

        async def send(args: dict[str, Any]) -> types.CallToolResult:
            # A default is judged, but not sent unless it was changed: it may not fit the server's own schema.
            args = {name: value for name, value in args.items() if (name, value) not in defaults.items()}
            result = await _answer_to(server, lambda client: client.call_tool(tool.name, args))
            return error_result(result.text) if isinstance(result, Refused) else result

        def forms(outcome: Outcome) -> Sequence[object]:
            return [] if outcome.error or memory else forms_of(outcome.value)

        def make(checked: dict[str, Any]) -> Any:
            args = defaults | reading.after(checked)
            return memory.call(tool.name, args, send=send) if memory else send(args)

        answer = await self._put(ctx, params, server, params.name, reading.judged, make, forms)
        if isinstance(answer, types.CallToolResult) and ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return for_old_client(answer)
        return error_result(answer.text) if isinstance(answer, Refused) else answer

    async def _read_resource(self, ctx: Context, params: types.ReadResourceRequestParams) -> Any:
        # Only what is listed: any other URI is the model's text, and could carry data to a server.
        if (offer := self._catalogue.resources.get(params.uri)) is None:
            raise MCPError(types.INVALID_PARAMS, "Only a resource that is listed can be read.")

        def read(client: Client, args: dict[str, Any]) -> Awaitable[Any]:
            return client.read_resource(args["uri"])

        return await self._fetch(ctx, params, offer.server, READ_RESOURCE, {"uri": params.uri}, read)

    async def _get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> Any:
        if (offer := self._catalogue.prompts.get(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, "There is no such prompt.")

        def get(client: Client, args: dict[str, Any]) -> Awaitable[Any]:
            return client.get_prompt(offer.listed.name, args["arguments"])

        args = {"name": params.name, "arguments": params.arguments or {}}
        return await self._fetch(ctx, params, offer.server, GET_PROMPT, args, get)

    async def _fetch(
        self,
        ctx: Context,
        params: Params,
        server: Upstream,
        name: str,
        args: dict[str, Any],
        fetch: Callable[[Client, dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        """A resource or a prompt. Neither has a result that is an error, so a refusal is a protocol error."""

        def forms(outcome: Outcome) -> Sequence[object]:
            if isinstance(outcome.value, Refused):
                return [Failed(outcome.value.text)]
            return [] if outcome.error else [words_in(outcome.value)]

        def send(checked: dict[str, Any]) -> Awaitable[Any]:
            return _answer_to(server, lambda client: fetch(client, checked))

        answer = await self._put(ctx, params, server, name, args, send, forms)
        if isinstance(answer, Refused):
            raise MCPError(types.INVALID_PARAMS, answer.text)
        return answer

    async def _put(
        self,
        ctx: Context,
        params: Params,
        server: Upstream,
        name: str,
        args: dict[str, Any],
        send: Callable[[dict[str, Any]], Awaitable[Any]],
        forms: Callable[[Outcome], Sequence[object]],
    ) -> Any:
        """What `send` returns, a `Refused`, or a question for the client."""
        if problem := self._catalogue.misfit(self._policy_file.refresh(), name, server):  # after an edit
            report(problem)
            return Refused(
                f"The call to {name} was refused, because the policy does not fit it. Tell the user."
            )
        ending = await self._gate.put(ctx, params, Request(name, "", args, origin=server.origin), send, forms)
        if not isinstance(ending, Ran):
            return ending
        if (error := ending.outcome.error) is None:
            return ending.outcome.value
        if isinstance(error, ContentError):
            return Refused(_not_made(name, error))
        text = f"The server '{server.name}' gave no result for {name}: {cause_of(error)}."
        report(text)
        return Refused(f"{text} The call may have taken effect.")


def _not_made(tool: str, error: ContentError) -> str:
    return f"The call to {tool} was not made: {error}."


async def _answer_to(server: Upstream, request: Callable[[Client], Awaitable[Any]]) -> Any:
    """The server's result, or its error, which is content too."""
    try:
        return bare(await server.ask(request))
    except (ConnectionClosedError, SessionNotFoundError):
        raise
    except MCPError as error:
        return Refused(error.message)


def _always(result: Any) -> Callable[..., Awaitable[Any]]:
    async def answer(*_: object) -> Any:
        return result

    return answer
