"""Revocations: keeping them, and following them in a running process."""

import secrets
import threading
import time
from collections.abc import Iterable
from itertools import chain

import msgspec

from taintguard.errors import LedgerError, report
from taintguard.forks import HeldAcrossForks
from taintguard.labels import PRINCIPAL, principal_origin
from taintguard.ledger.cells import Cell, Cells, decoder, held_in
from taintguard.ledger.links import Links
from taintguard.ledger.records import now
from taintguard.lineage import ALWAYS, ORIGIN, TOMBSTONE, VALUE, Link
from taintguard.revoking import InForce, Reach, Target
from taintguard.values.forms import read_form

FRESH_SECONDS = 0.5  # for how long a process goes by what it last saw
_RETRY_SECONDS = (
    0.25  # the wait for a ledger that failed last time, so that an outage stalls no call for long
)
_INDEXING = 10_000_000  # microseconds, within which a value's links have come with their events
_DAMAGED = "a row of kind 'revocation' in the table 'cells' is damaged, or under a missing key"


class Revocation(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    at: int
    target: Target
    reason: str = ""
    undone_at: int | None = None


_decode = decoder(Revocation)


class Revocations(HeldAcrossForks):
    def __init__(self, cells: Cells, links: Links) -> None:
        super().__init__()
        self._cells = cells
        self._links = links
        self.in_force = InForce()
        self.seen: set[tuple[str, bool]] = set()  # for receipts: each id, and whether it was undone
        self._due = 0.0
        self._is_closed = False
        self._reaches: dict[str, Reach] = {}
        self._gone: set[str] = set()  # those whose removal has been reported
        self._settled: set[str] = set()  # those whose reach is final
        # Not `lock`: a fork that waited for a look might hold the connection that the look needs.
        self._looking = threading.RLock()

    def after_fork_in_child(self) -> None:
        self._looking, self._due = threading.RLock(), 0.0

    def add(self, target: Target, reason: str, deadline: float) -> Revocation:
        revocation = Revocation(secrets.token_hex(6), now(), target, reason)
        cells = {revocation.id: Cell(msgspec.json.encode(revocation))}
        self._cells.change(cells, lambda _: cells, deadline)
        self.seen.add((revocation.id, False))
        self._due = 0.0
        return revocation

    def undo(self, revocation_id: str, deadline: float) -> Revocation | None:
        """None if no such revocation is in force."""
        undone = None

        def change(cells: dict[str, Cell]) -> dict[str, Cell]:
            nonlocal undone
            if not cells or (found := _decode(cells[revocation_id].data)).undone_at:
                return cells
            undone = msgspec.structs.replace(found, undone_at=now())
            return {revocation_id: Cell(msgspec.json.encode(undone))}

        self._cells.change([revocation_id], change, deadline)
        if undone:
            self.seen.add((revocation_id, True))
        self._due = 0.0
        return undone

    def all(self, deadline: float) -> list[Revocation]:
        """Oldest first, with those that were undone."""
        found, is_damaged = self.read(deadline)
        if is_damaged:
            raise LedgerError(_DAMAGED)
        return sorted(found, key=lambda each: each.at)

    def read(self, deadline: float) -> tuple[list[Revocation], bool]:
        """Those that open, and whether any does not."""
        held = [held_in(cell, _decode) for cell in self._cells.all(deadline)]
        found = [each for each in held if each]
        self.seen.update({(each.id, bool(each.undone_at)) for each in found})
        return found, len(found) < len(held)

    def roots(self, reach: Reach, most: float = float("inf")) -> dict[str, int]:
        """The runs that met its target at first hand, and when. It stops once it has more than `most`."""
        target = reach.target
        if target.run is not None:
            return {target.run: 0}
        links: Iterable[Link]
        if target.value is not None:
            links = chain(
                self._links.find(VALUE, [read_form(target.value)]), self._links.find(TOMBSTONE, [VALUE])
            )
        elif target.principal is not None:
            links = self._links.find(ORIGIN, [principal_origin(target.principal)])
        else:
            links = self._links.find(ORIGIN, reach.only_origin or self._links.origins(reach.names))
            if reach.may_name_principals:
                links = chain(links, self._links.find(TOMBSTONE, [PRINCIPAL]))
        roots: dict[str, int] = {}
        for link in links:
            if reach.covers(link.at):
                roots[link.run] = min(link.at, roots.get(link.run, ALWAYS))
            if len(roots) > most:
                break
        return roots

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due and not self._is_closed

    def refresh_if_due(self, deadline: float, *, is_reachable: bool = False) -> None:
        """`is_reachable`: the ledger has just answered."""
        if self.in_force.is_blind and is_reachable:
            self.refresh(deadline)
        elif self.is_due:
            patience = _RETRY_SECONDS if self.in_force.is_blind else float("inf")
            self.refresh(min(deadline, time.monotonic() + patience), if_due=True)

    def refresh(self, deadline: float, *, if_due: bool = False) -> InForce:
        """The same object for as long as nothing has changed. Never call it with a run's lock held."""
        is_ours = self._looking.acquire(timeout=max(0.0, deadline - time.monotonic()))
        try:
            if not is_ours:
                raise LedgerError("timed out waiting for the ledger")
            if not if_due or self.is_due:
                self._load(deadline)
            return self.in_force
        except LedgerError as error:
            self._due = time.monotonic() + FRESH_SECONDS
            if self.in_force.is_blind:
                return self.in_force
            in_force = self.in_force = InForce(self.in_force.reaches, is_blind=True)
            fault = str(error)
        finally:
            if is_ours:
                self._looking.release()
        report(
            f"Revocations cannot be read, so until they can, all that came from memory is unknown: {fault}."
        )
        return in_force

    def _load(self, deadline: float) -> None:
        due = time.monotonic() + FRESH_SECONDS
        (found, is_blind), settled_before = self.read(deadline), now() - _INDEXING
        # Only undoing ends one that is known: not damage to its row, nor the row's removal.
        ids = {each.id for each in found}
        gone = {id: reach for id, reach in self._reaches.items() if id not in ids}
        found = [each for each in found if not each.undone_at]
        reaches = gone | {each.id: self._reach(each) for each in found}
        if reaches != self._reaches or (self.in_force.is_blind and not is_blind):
            # `refresh` makes it blind, and reports that.
            self.in_force = InForce([*reaches.values()], is_blind=is_blind and self.in_force.is_blind)
            self._reaches = reaches
        self._settled = {each.id for each in found if each.target.value is None or each.at < settled_before}
        if is_blind:
            raise LedgerError(_DAMAGED)
        self._due = due
        is_news, self._gone = not self._gone.issuperset(gone), set(gone)
        if is_news:
            report(
                "A revocation is gone from the ledger. It stays in force in this process only: make it again."
            )

    def _reach(self, revocation: Revocation) -> Reach:
        """Worked out once. A run that descends from it later knows that, and says so in what it writes."""
        if revocation.id in self._reaches and revocation.id in self._settled:
            return self._reaches[revocation.id]
        reach = Reach(revocation.target)
        if reach.needs_links:
            reach.runs = self._links.descendants(self.roots(reach))
        known = self._reaches.get(revocation.id)
        return known if known and known.runs == reach.runs else reach

    def close(self) -> None:
        self._is_closed = True
