"""What the pages share: from a request to a page, or to a clear account of why there is none."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from taintguard.admin import Admin
from taintguard.console.gate import Gate
from taintguard.console.text import environment
from taintguard.errors import GuardError, LedgerError

_Item = TypeVar("_Item")
_MAX_TICKETS = 200
_RECENT_SECONDS = 10
_faults: ContextVar[list[str]] = ContextVar("faults")


class Page(NamedTuple):
    template: str
    context: dict[str, Any]
    status: int = 200


class Tickets:
    """Keeps what a form held under a random name, so that a page about a value has a URL without it."""

    def __init__(self) -> None:
        self._held: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def issue(self, fields: dict[str, Any]) -> str:
        with self._lock:
            self._held[ticket := secrets.token_urlsafe(12)] = fields
            if len(self._held) > _MAX_TICKETS:
                del self._held[next(iter(self._held))]
        return ticket

    def fields(self, ticket: str, *, use_up: bool = False) -> dict[str, Any]:
        with self._lock:
            if ticket not in self._held:
                raise GuardError("This page has expired, or its form was sent already.")
            return self._held.pop(ticket) if use_up else self._held[ticket]


@dataclass(frozen=True)
class Visit:
    admin: Admin
    given: Mapping[str, str]  # by the path, and the query or the form
    searches: Tickets
    previews: Tickets

    def get(self, name: str) -> str:
        return self.given.get(name, "")

    def part_of(self, items: Sequence[_Item], size: int) -> dict[str, Any]:
        """The page of `items` that was asked for, or the nearest."""
        pages, asked = max(1, -(-len(items) // size)), self.get("page")[:9]
        page = min(max(1, int(asked)), pages) if asked.isdecimal() else 1
        return {"items": items[(page - 1) * size : page * size], "page": page, "pages": pages}


View = Callable[[Visit], Page | str]  # a string is the path to go on to


class _LatestForm:
    """A double click sends a form twice, and the browser shows only the second answer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sent: object = None
        self._led_to, self._until = "", 0.0

    def once(self, view: View, visit: Visit) -> Page | str:
        with self._lock:
            if (view, visit.given) != self._sent or time.monotonic() > self._until:
                if not isinstance(page := view(visit), str):
                    return page
                self._sent, self._led_to = (view, visit.given), page
                self._until = time.monotonic() + _RECENT_SECONDS
            return self._led_to

    def just_did(self, done: str | None) -> bool:
        """An address from the history must not announce what has since been undone."""
        return self._led_to.endswith(f"?done={done}") and time.monotonic() <= self._until


class _Faults(logging.Handler):
    """What the ledger reports while a page is made goes on that page, lest a gap look like good news."""

    def emit(self, record: logging.LogRecord) -> None:
        _faults.get([]).append(record.getMessage())


logging.getLogger("taintguard").addHandler(_Faults(logging.WARNING))


class Site:
    def __init__(self, admin: Admin, gate: Gate) -> None:
        self._visit = partial(Visit, admin, searches=Tickets(), previews=Tickets())
        self._root, self._latest = gate.root, _LatestForm()
        self._templates = environment(root=gate.root, csrf=gate.csrf)

    def routes(self, pages: Mapping[str, View]) -> list[Route]:
        """Each key is a method and a path."""
        return [
            Route(key.split()[1], partial(self._answer, view), methods=key.split()[:1])
            for key, view in pages.items()
        ]

    def not_found(self, request: Request, error: Exception) -> Response:
        return self._render(_problem("Not found", "There is no such page.", 404))

    def _answer(self, view: View, request: Request) -> Response:
        """On a thread, in a context of its own."""
        is_action = request.method == "POST"
        given = request.state.form if is_action else request.query_params
        visit = self._visit({**given, **request.path_params})
        _faults.set([])
        try:
            page = self._latest.once(view, visit) if is_action else view(visit)
        except LedgerError as error:
            page = _problem("The ledger cannot be used", error, 503)
        except (GuardError, ValueError) as error:
            page = (
                _problem("Nothing was changed", error, 409)
                if is_action
                else _problem("Not found", error, 404)
            )
        if isinstance(page, str):
            return RedirectResponse(self._root + page, 303)
        done = given.get("done") if self._latest.just_did(given.get("done")) else None
        return self._render(page, faults=[*dict.fromkeys(_faults.get())][:5], done=done)

    def _render(self, page: Page, **more: object) -> Response:
        return HTMLResponse(
            self._templates.get_template(page.template).render(page.context, **more), page.status
        )


def _problem(title: str, message: object, status: int) -> Page:
    text = str(message).removesuffix(".")
    sentence = f"{text[:1].upper()}{text[1:]}."
    return Page("problem.html", {"title": title, "message": sentence, "is_fault": status == 503}, status)
