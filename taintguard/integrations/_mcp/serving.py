"""The proxy's life, from starting its servers to stopping them."""

import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import stdio_server
from mcp.server.lowlevel import Server

from taintguard.errors import GuardError
from taintguard.guard import Guard
from taintguard.integrations._mcp.config import ServerEntry
from taintguard.integrations._mcp.gate import Gate
from taintguard.integrations._mcp.proxy import Proxy
from taintguard.integrations._mcp.upstream import Upstream, running


def serve(guard: Guard, entries: Mapping[str, ServerEntry], gate: Gate) -> None:
    """On standard input and output, until the client closes them."""
    if failure := anyio.run(_serve, guard, entries, gate):
        raise failure


@asynccontextmanager
async def proxy_of(guard: Guard, servers: Sequence[Upstream], gate: Gate) -> AsyncIterator[Server[Any]]:
    async with running(servers):
        yield await Proxy(guard, servers, gate).open()


async def _serve(guard: Guard, entries: Mapping[str, ServerEntry], gate: Gate) -> GuardError | None:
    servers = [Upstream(name, entry) for name, entry in entries.items()]
    failure = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_end_at_a_signal, guard, servers)
        try:
            async with proxy_of(guard, servers, gate) as proxy, stdio_server() as (reading, writing):
                await proxy.run(reading, writing, proxy.create_initialization_options())
        except GuardError as error:
            failure = error
        tasks.cancel_scope.cancel()
    return failure


async def _end_at_a_signal(guard: Guard, servers: Sequence[Upstream]) -> None:
    """Each server has a process group of its own, so the client's signal does not reach it."""
    if sys.platform == "win32":  # there the SDK ties the servers to this process
        return
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        number = await anext(signals)
        with anyio.CancelScope(shield=True):
            for server in servers:
                server.stop()
            for server in servers:
                await server.stopped.wait()
    guard.close()
    # Not by unwinding: the thread that waits for standard input cannot be stopped.
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
