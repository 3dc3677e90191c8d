"""The pages that only look."""

from datetime import UTC, datetime, timedelta
from typing import Any

from taintguard.admin.revoking import target_of
from taintguard.admin.steps import steps_of
from taintguard.console import chart, graph
from taintguard.console.site import Page, View, Visit
from taintguard.ledger.history import History

_HOURS = {"day": 24, "week": 7 * 24, "month": 30 * 24, "quarter": 90 * 24}
_STEPS_IN_LANES = 40


def _overview(visit: Visit) -> Page:
    period = visit.get("period") if visit.get("period") in _HOURS else "day"
    overview = visit.admin.overview(since=datetime.now(UTC) - timedelta(hours=_HOURS[period] - 1))
    ledger = visit.admin._ledger
    context = {
        "period": period,
        "overview": overview,
        "chart": chart.lay_out(overview.periods),
        "refusals": visit.admin.decisions(verdict="refused", limit=5),
        "waiting": len(ledger.approvals.waiting(ledger.deadline())),
    }
    return Page("overview.html", context)


def _runs(visit: Visit) -> Page:
    return Page("runs.html", {"found": visit.admin.runs(before=visit.get("before") or None)})


def _run(visit: Visit) -> Page:
    after = int(given) if (given := visit.get("after")[:18]).isdecimal() else -1
    timeline = visit.admin.timeline(visit.get("id"), after=after, limit=200)
    return Page("run.html", {"timeline": timeline, "after": after})


def _agents(visit: Visit) -> Page:
    unreadable = visit.admin.overview(since=datetime.now(UTC)).unreadable  # of any hour
    return Page("agents.html", visit.part_of(visit.admin.agents(), 50) | {"unreadable": unreadable})


def _agent(visit: Visit) -> Page:
    found = visit.admin.runs(agent=visit.get("name"), before=visit.get("before") or None, limit=10)
    history = History(visit.admin._ledger)  # `timeline` would sum up each whole run again
    steps = {r.id: [*steps_of(r.id, r.agent, history.of_run(r.id, _STEPS_IN_LANES), -1)] for r in found.runs}
    return Page("agent.html", {"name": visit.get("name"), "found": found, "steps": steps})


def _decisions(visit: Visit) -> Page:
    verdict: Any = visit.get("verdict") or None
    steps = visit.admin.decisions(verdict=verdict, limit=100)
    return Page("decisions.html", {"verdict": verdict, "steps": steps})


def _why(visit: Visit) -> Page:
    why = visit.admin.why(visit.get("id"))
    return Page("why.html", {"why": why, "graph": graph.lay_out(why.nodes, why.edges)})


def _search_form(visit: Visit) -> Page:
    return Page("search.html", {"trace": None, "mistake": None})


def _search(visit: Visit) -> Page | str:
    try:
        value = target_of(None, None, None, visit.get("value"), None, None).value
    except ValueError as mistake:
        return Page("search.html", {"trace": None, "mistake": str(mistake)}, 400)
    return f"/search/{visit.searches.issue({'value': value})}"


def _results(visit: Visit) -> Page:
    value = visit.searches.fields(visit.get("ticket"))["value"]
    return Page(
        "search.html", {"value": value, "trace": visit.admin.trace(value, limit=100), "mistake": None}
    )


PAGES: dict[str, View] = {
    "GET /": _overview,
    "GET /runs": _runs,
    "GET /runs/{id}": _run,
    "GET /agents": _agents,
    "GET /agent": _agent,
    "GET /decisions": _decisions,
    "GET /decisions/{id}": _why,
    "GET /search": _search_form,
    "POST /search": _search,
    "GET /search/{ticket}": _results,
}
