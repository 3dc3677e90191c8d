"""The console as a server on loopback."""

import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from taintguard.admin import Admin
from taintguard.console import investigating, reviewing, revoking
from taintguard.console.gate import HOST, Gate
from taintguard.console.site import Site
from taintguard.errors import GuardError


class Server(uvicorn.Server):
    """It listens from the start, so `url` can be opened before `serve_forever` is called."""

    def __init__(self, admin: Admin, port: int = 0) -> None:
        try:
            self._listener = socket.create_server((HOST, port))
        except (OSError, OverflowError) as error:
            raise GuardError(f"The console cannot listen on port {port}: {error}") from None
        gate = Gate(self._listener.getsockname()[1])
        self.url = gate.url
        site = Site(admin, gate)
        routes = site.routes(investigating.PAGES | revoking.PAGES | reviewing.PAGES)
        static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
        app = Starlette(
            routes=[Mount(gate.root, routes=[*routes, static])],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=gate.dispatch)],
            exception_handlers={404: site.not_found},
        )
        super().__init__(
            uvicorn.Config(
                app,
                access_log=False,
                log_config=None,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=2,
            )
        )

    def serve_forever(self) -> None:
        with self._listener:
            self.run([self._listener])
