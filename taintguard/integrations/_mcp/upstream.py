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
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from taintguard.errors import GuardError
from taintguard.integrations._mcp.config import ServerEntry

START_SECONDS = 120.0  # its first start may install it


class Upstream:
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
        self._connected: Client | None = None
        self._settled = anyio.Event()  # it is not in the middle of connecting
        self._session_lost = anyio.Event()

    async def live(self) -> None:
        """In a task of its own, so that its failure is no other server's."""
        try:
            with self._life:
                while True:
                    await self._session()
            self.fault = f"it gave no answer in {START_SECONDS:.0f} seconds"
        except Exception as error:
            self.fault = cause_of(error)
        finally:
            self._connected = None
            for event in (self._settled, self.started, self.stopped):
                event.set()

    async def _session(self) -> None:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(await self._client(stack))
            if not self.started.is_set():
                await self._survey(client)
            self._life.deadline = math.inf
            self._connected, self._session_lost = client, anyio.Event()
            self._settled.set()
            self.started.set()
            await self._session_lost.wait()
            self._life.deadline = anyio.current_time() + START_SECONDS

    async def ask(self, request: Callable[[Client], Awaitable[Any]]) -> Any:
        """If its session has ended, it is not sent again: only the server says that it did not run."""
        while not self._settled.is_set():
            await self._settled.wait()
        if (client := self._connected) is None:
            raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
        try:
            return await request(client)
        except SessionNotFoundError:
            if client is self._connected:
                self._connected, self._settled = None, anyio.Event()
                self._session_lost.set()
            raise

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
            target = sse_client(
                entry.url, entry.headers, sse_read_timeout=math.inf
            )  # it may be idle for long
        else:
            http = httpx2.AsyncClient(headers=entry.headers, timeout=httpx2.Timeout(30, read=None))
            await stack.enter_async_context(http)
            target = streamable_http_client(entry.url, http_client=http, keep_open_on_network_error=True)
        # With no callbacks, it turns down sampling, elicitation and roots, and drops logs and progress.
        return Client(target, cache=None, validate_tool_results=False)

    async def _survey(self, client: Client) -> None:
        offers = client.server_capabilities
        self.instructions = client.instructions
        if offers.tools:
            self.tools = await _every_page(client, "tools")
        if self.entry.memory:
            return  # its resources and prompts would show items without their labels
        if offers.resources:
            self.resources = await _every_page(client, "resources")
        if offers.prompts:
            self.prompts = await _every_page(client, "prompts")


async def _every_page(client: Client, field: str) -> list[Any]:
    entries: list[Any] = []
    cursor = None
    # Only since 2026 is "" a cursor like any other. One that comes again would never end the list.
    ends = {None} if client.protocol_version in MODERN_PROTOCOL_VERSIONS else {None, ""}
    while True:
        try:
            page = await getattr(client, f"list_{field}")(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:  # as from a server that has only templates
                return entries
            raise
        entries += getattr(page, field)
        if (cursor := page.next_cursor) in ends:
            return entries
        ends.add(cursor)


def cause_of(error: BaseException) -> str:
    """Never the error's own text, which may quote a URL, a header or content."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return "it cannot be reached" if error.__cause__ else "it has stopped, or closed the connection"
    if isinstance(error, SessionNotFoundError):
        return "its session had ended, and the next call gets a new one"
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
