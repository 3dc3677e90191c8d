"""One server behind the proxy: its connection, and what it offered at start-up."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from taintguard.errors import GuardError
from taintguard.integrations._mcp.config import ServerEntry

START_SECONDS = 120.0  # its first start may install it


class Upstream:
    client: Client

    def __init__(self, name: str, entry: ServerEntry) -> None:
        self.name = name
        self.entry = entry
        self.origin = f"mcp:{name}"
        self.instructions: str | None = None
        self.tools: list[types.Tool] = []
        self.resources: list[types.Resource] = []
        self.prompts: list[types.Prompt] = []
        self.fault: str | None = None
        self.started = anyio.Event()  # or failed to
        self.stopped = anyio.Event()
        self._life = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)

    async def live(self) -> None:
        """In a task of its own, so that its failure is no other server's."""
        try:
            with self._life:
                async with AsyncExitStack() as stack:
                    self.client = await stack.enter_async_context(await self._client(stack))
                    await self._survey()
                    self._life.deadline = math.inf
                    self.started.set()
                    await anyio.sleep_forever()
            self.fault = f"it gave no answer in {START_SECONDS:.0f} seconds"
        except Exception as error:
            self.fault = cause_of(error)
        finally:
            self.started.set()
            self.stopped.set()

    def stop(self) -> None:
        self._life.cancel()

    async def _client(self, stack: AsyncExitStack) -> Client:
        entry = self.entry
        target: Any
        if entry.url is None:  # the SDK adds only a few variables, such as PATH, to `env`
            target = StdioServerParameters(
                command=entry.command or "", args=entry.args, env=entry.env, cwd=entry.cwd
            )
        elif entry.type == "sse":
            target = sse_client(entry.url, entry.headers)
        else:
            http = httpx2.AsyncClient(headers=entry.headers, timeout=httpx2.Timeout(30, read=None))
            await stack.enter_async_context(http)
            target = streamable_http_client(entry.url, http_client=http, keep_open_on_network_error=True)
        # With no callbacks, it turns down sampling, elicitation and roots, and drops logs and progress.
        return Client(target, cache=None, validate_tool_results=False)

    async def _survey(self) -> None:
        client, offers = self.client, self.client.server_capabilities
        self.instructions = client.instructions
        if offers.tools:
            self.tools = await _every_page(client.list_tools, "tools")
        if self.entry.memory:
            return  # its resources and prompts would show items without their labels
        if offers.resources:
            self.resources = await _every_page(client.list_resources, "resources")
        if offers.prompts:
            self.prompts = await _every_page(client.list_prompts, "prompts")


async def _every_page(list_page: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    entries: list[Any] = []
    cursor = None
    while True:
        try:
            page = await list_page(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:  # as from a server that has only templates
                return entries
            raise
        entries += getattr(page, field)
        if not (cursor := page.next_cursor):
            return entries


def cause_of(error: BaseException) -> str:
    """Never the error's own text, which may quote a URL, a header or content."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return "it cannot be reached" if error.__cause__ else "it has stopped, or closed the connection"
    if isinstance(error, OSError) and error.strerror:
        return f"its command or folder cannot be used ({error.strerror})"
    if isinstance(error, MCPError):
        return f"it answered with error {error.code}"
    return f"talking to it failed ({type(error).__name__})"


@asynccontextmanager
async def running(upstreams: Sequence[Upstream]) -> AsyncIterator[None]:
    """All or none: in one server's absence, another could offer its tools."""
    failure = None
    async with anyio.create_task_group() as tasks:
        for upstream in upstreams:
            tasks.start_soon(upstream.live)
        try:
            for upstream in upstreams:
                await upstream.started.wait()
                if upstream.fault:
                    raise GuardError(f"The server '{upstream.name}' did not start: {upstream.fault}.")
            yield
        except GuardError as error:
            failure = error  # raised outside, where it is in no group
        tasks.cancel_scope.cancel()
    if failure:
        raise failure
