"""What waits for a person: calls, and the fleet's lessons."""

from taintguard.admin.base import as_datetime
from taintguard.approvers.display import source_of
from taintguard.console.site import Page, View, Visit
from taintguard.errors import GuardError
from taintguard.ledger.lessons import Lesson


def _approvals(visit: Visit) -> Page:
    ledger = visit.admin._ledger
    part = visit.part_of(ledger.approvals.waiting(ledger.deadline()), 10)
    return Page("approvals.html", part | {"as_datetime": as_datetime, "source_of": source_of})


def _answer(visit: Visit) -> str:
    """A request never changes, and a later one for the same call has another id."""
    ledger, approved = visit.admin._ledger, _is_approval(visit)
    entry = next((e for e in ledger.approvals.waiting(ledger.deadline()) if e.id == visit.get("id")), None)
    if entry is None or not ledger.approvals.answer(entry, approved, ledger.deadline()):
        raise GuardError("That request is no longer waiting. It may have been answered, or have expired.")
    return f"/approvals?done={'approved' if approved else 'denied'}"


def _lessons(visit: Visit) -> Page:
    ledger = visit.admin._ledger
    lessons = sorted(ledger.lessons.listed(ledger.deadline()), key=_waits)[::-1]
    return Page("lessons.html", visit.part_of(lessons, 20) | {"waits": _waits})


def _waits(lesson: Lesson) -> bool:
    return not (lesson.trusted or lesson.approved or lesson.state == "rejected")


def _decide(visit: Visit) -> str:
    ledger, approved = visit.admin._ledger, _is_approval(visit)
    ledger.lessons.decide(visit.get("id"), approved, ledger.deadline())
    return f"/lessons?done={'cleared' if approved else 'rejected'}"


def _is_approval(visit: Visit) -> bool:
    if visit.get("answer") not in ("yes", "no"):
        raise GuardError("The answer must be yes or no.")
    return visit.get("answer") == "yes"


PAGES: dict[str, View] = {
    "GET /approvals": _approvals,
    "POST /approvals": _answer,
    "GET /lessons": _lessons,
    "POST /lessons": _decide,
}
