"""Who may use the console, and what a browser may do with its pages."""

import secrets
from collections.abc import Mapping
from urllib.parse import parse_qsl

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

HOST = "127.0.0.1"
MAX_BODY = 64 * 1024
_COOKIE = "taintguard"
_NO_ENTRY = (
    "Paste the link that `taintguard console` printed into the address bar. It is new at each start, "
    "and does not work when clicked on another web page."
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Gate:
    """A browser sends a cookie to every port of its host, so this one is tied to a secret path."""

    def __init__(self, port: int) -> None:
        self._token, self._session, self.csrf = (secrets.token_urlsafe(32) for _ in range(3))
        self._hosts = [name + f":{port}" * (port != 80) for name in (HOST, "localhost")]
        self.root = f"/{secrets.token_urlsafe(12)}"
        self.url = f"http://{self._hosts[0]}/?token={self._token}"

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = await self._intercept(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    async def _intercept(self, request: Request) -> Response | None:
        if request.headers.get("host") not in self._hosts:
            return PlainTextResponse("The console does not answer to that host name.", 400)
        if request.scope["path"] == "/" and _matches(request.query_params.get("token"), self._token):
            response = RedirectResponse(f"{self.root}/", 303)
            response.set_cookie(_COOKIE, self._session, path=self.root, httponly=True, samesite="strict")
            return response
        if not _matches(request.cookies.get(_COOKIE), self._session):
            return PlainTextResponse(_NO_ENTRY, 403)
        return None if request.method in ("GET", "HEAD") else await self._read_form(request)

    async def _read_form(self, request: Request) -> Response | None:
        if not _is_from_our_page(request.headers):
            return PlainTextResponse("That form was sent from another site. Nothing was changed.", 403)
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY:
                return PlainTextResponse(f"A form may hold at most {MAX_BODY:,} bytes.", 413)
        form = request.state.form = dict(parse_qsl(body.decode(errors="replace")))
        if not _matches(form.get("csrf"), self.csrf):
            return PlainTextResponse("That form is not from this console. Nothing was changed.", 403)
        return None


def _is_from_our_page(headers: Mapping[str, str]) -> bool:
    """Another port is `same-site`, which is not enough. With no referrer, our own forms' origin is `null`."""
    site, ours = headers.get("sec-fetch-site"), f"http://{headers['host']}"
    origin = headers.get("origin", ours)
    return site in (None, "same-origin") and (origin == ours or (origin == "null" and site is not None))


def _matches(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())
