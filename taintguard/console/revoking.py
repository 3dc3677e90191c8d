"""Previewing, making and undoing revocations."""

import json
from datetime import UTC, datetime
from typing import Any

from taintguard.admin.revoking import RUN_ID, target_of
from taintguard.console.site import Page, View, Visit
from taintguard.errors import GuardError, LedgerError
from taintguard.labels import check_name
from taintguard.ledger.history import History

_KINDS = ("origin", "run", "principal", "value")


def _revocations(visit: Visit, mistake: str | None = None) -> Page:
    listed = sorted(visit.admin.revocations(), key=lambda each: each.undone_at is None)[::-1]
    context = {"kinds": _KINDS, "mistake": mistake, "typed": visit.given if mistake else {}}
    return Page("revocations.html", visit.part_of(listed, 50) | context, 400 if mistake else 200)


def _propose(visit: Visit) -> Page | str:
    try:
        return f"/revoke/{visit.previews.issue(_target(visit))}"
    except LedgerError:
        raise
    except (GuardError, ValueError) as mistake:
        return _revocations(visit, str(mistake))


def _target(visit: Visit) -> dict[str, Any]:
    """As the arguments of `impact` and `revoke`."""
    kind, exact = visit.get("kind"), visit.get("exact")
    name = json.loads(exact) if exact.startswith('"') else visit.get("target").strip()
    if kind not in _KINDS:
        raise ValueError("choose an origin, a run, a principal or a value")
    if kind == "run" and not RUN_ID.fullmatch(name):
        name = History(visit.admin._ledger).run_id(name)
    target: dict[str, Any] = dict.fromkeys(_KINDS) | {kind: name}
    target |= {end: _time(visit.get(end)) for end in ("since", "until")}
    target_of(**target)
    return target


def _time(text: str) -> datetime | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("a time is written like 2026-01-31T09:30") from None
    if moment.tzinfo or moment.year < 1970:
        raise ValueError("a time is in UTC, with no offset, and from 1970 on")
    return moment.replace(tzinfo=UTC)


def _preview(visit: Visit) -> Page:
    target = visit.previews.fields(ticket := visit.get("ticket"))
    kind = next(kind for kind in _KINDS if target[kind] is not None)
    context = {"ticket": ticket, "kind": kind, "target": target, "impact": visit.admin.impact(**target)}
    return Page("preview.html", context)


def _confirm(visit: Visit) -> str:
    """What is revoked is what the ticket holds, which is what its preview showed."""
    if reason := visit.get("reason").strip():
        check_name(reason, "A reason")
    visit.admin.revoke(**visit.previews.fields(visit.get("ticket"), use_up=True), reason=reason)
    return "/revocations?done=revoked"


def _undo(visit: Visit) -> str:
    visit.admin.undo(visit.get("id"))
    return "/revocations?done=undone"


PAGES: dict[str, View] = {
    "GET /revocations": _revocations,
    "POST /revoke": _propose,
    "GET /revoke/{ticket}": _preview,
    "POST /revoke/{ticket}": _confirm,
    "POST /undo": _undo,
}
