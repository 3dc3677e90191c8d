"""Making and undoing revocations."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from taintguard.admin.base import Base, as_datetime, as_microseconds
from taintguard.errors import GuardError
from taintguard.labels import check_name, is_origin, kind_of
from taintguard.ledger import revocations
from taintguard.ledger.events import MAX_VALUE_LENGTH
from taintguard.lineage import ALWAYS
from taintguard.revoking import Target

RUN_ID = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Revocation:
    """It names one of `origin`, `run`, `principal` and `value`. It is in force until `undone_at`."""

    id: str
    at: datetime
    origin: str | None
    run: str | None
    principal: str | None
    value: str | None = field(repr=False)
    since: datetime | None
    until: datetime | None
    reason: str
    undone_at: datetime | None


class Revoking(Base):
    def revoke(
        self,
        *,
        origin: str | None = None,
        run: str | None = None,
        principal: str | None = None,
        value: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        reason: str = "",
    ) -> Revocation:
        """Make all that derives from one origin pattern, run, principal or value untrusted, in every process.

        `since` and `until` narrow it to what was read from the origin, or the principal, in that period.
        """
        target = target_of(origin, run, principal, value, since, until)
        if reason != "":
            check_name(reason, "a reason")
        self._ledger.events.flush()  # a value's links come with them
        revocation = self._ledger.revocations.add(target, reason, self._ledger.deadline())
        self._leave_receipt()
        return _shown(revocation)

    def undo(self, revocation_id: str, /) -> Revocation:
        """End a revocation. What runs wrote under its influence while it was in force stays untrusted."""
        check_name(revocation_id, "a revocation's id")
        if not (undone := self._ledger.revocations.undo(revocation_id, self._ledger.deadline())):
            raise GuardError("No revocation with that id is in force.")
        self._leave_receipt()
        return _shown(undone)

    def revocations(self) -> list[Revocation]:
        """Oldest first, with those that were undone."""
        return list(map(_shown, self._ledger.revocations.all(self._ledger.deadline())))


def target_of(
    origin: str | None,
    run: str | None,
    principal: str | None,
    value: str | None,
    since: datetime | None,
    until: datetime | None,
) -> Target:
    """A mistake must not pass for a revocation that happens to reach nothing."""
    targets = {"origin": origin, "run": run, "principal": principal, "value": value}
    given = [(name, each) for name, each in targets.items() if each is not None]
    if len(given) != 1:
        raise TypeError("name one of origin, run, principal and value")
    [(name, target)] = given
    if not isinstance(target, str):
        raise TypeError(f"{name} must be a string, not {type(target).__name__}")
    if origin is not None and (not is_origin(origin.replace("*", "x")) or re.search(": | $|://", origin)):
        raise ValueError("origin must be a pattern such as tool:get_supplier, web or web:*.acme.example")
    if run is not None and not RUN_ID.fullmatch(run):
        raise ValueError("run must be a run's whole id: 32 hexadecimal digits")
    if principal is not None:
        check_name(principal, "principal")
    if value is not None and not 0 < len(value := value.strip()) <= MAX_VALUE_LENGTH:
        raise ValueError(f"value must be 1 to {MAX_VALUE_LENGTH:,} characters")
    start = 0 if since is None else max(1, as_microseconds(since, "since"))
    end = ALWAYS if until is None else as_microseconds(until, "until")
    if (since or until) and (run or value or kind_of(origin or "") == "memory"):
        raise ValueError("a period goes with a principal, or with an origin other than memory:<name>")
    if start > end:
        raise ValueError("since must not be later than until")
    return Target(origin, run, principal, value, start, end)


def _shown(revocation: revocations.Revocation) -> Revocation:
    target = revocation.target
    return Revocation(
        id=revocation.id,
        at=as_datetime(revocation.at),
        origin=target.origin,
        run=target.run,
        principal=target.principal,
        value=target.value,
        since=as_datetime(target.since) if target.since else None,
        until=None if target.until == ALWAYS else as_datetime(target.until),
        reason=revocation.reason,
        undone_at=as_datetime(revocation.undone_at) if revocation.undone_at else None,
    )
