"""Looking for rows that were edited or removed. docs/upkeep.md says what cannot be found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import msgspec

from taintguard.admin.base import Base
from taintguard.admin.revoking import RUN_ID
from taintguard.admin.sweeping import Progress, Rows, Sweep
from taintguard.errors import LedgerError
from taintguard.ledger import events, files, records
from taintguard.ledger.backend import CellRow, EventRow, RecordRow
from taintguard.ledger.receipts import ERASED, RECEIPT, Receipt
from taintguard.ledger.records import now
from taintguard.ledger.sql import batches

MAX_LISTED = 1000
_IN_FLIGHT = 10_000_000  # microseconds, within which an event may still wait in its process
_BRANCH = 32  # the bits of an event's number that count; the rest tell forks apart


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """`problem` is damaged, missing key, removed, duplicated or unreadable. The text may be an attacker's."""

    problem: str
    table: str
    where: str
    run: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    """`findings` lists the first 1,000 of `problems`.

    `cut_short` names up to as many runs that wrote a record after their last event. A crash does that too.
    """

    records: int
    events: int
    cells: int
    problems: int
    findings: tuple[Finding, ...]
    cut_short: tuple[str, ...]


class Verifying(Base):
    def verify(self, *, progress: Progress = None) -> Verification:
        """Check each sealed row, and that none is gone which a sealed row vouches for. It changes nothing."""
        return _Verifier(Sweep(self._ledger, progress)).run()


class _Verifier:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._ledger, self._counts = sweep, sweep.ledger, sweep.counts
        self._known_keys = self._ledger.backend.key_ids(self._ledger.deadline())
        self._settled = now() - _IN_FLIGHT
        self._findings: list[Finding] = []
        self._with_gaps: set[str] = set()
        self._cut_short: set[str] = set()
        self._revocations: set[tuple[str, bool]] = set()  # as receipts list them
        self._pruned_before = 0

    def run(self) -> Verification:
        checks: list[tuple[str, Callable[[], None]]] = [
            ("all", partial(self._check_file, self._ledger.backend.file())),
            ("all", partial(self._sweep.expect, "records", "events", "cells")),
            ("events", self._check_events),
            ("cells", self._check_cells),
            ("cells", self._check_revocations),
            ("records", self._check_records),
        ]
        for table, check in checks:
            try:
                check()
            except LedgerError as error:
                self._find("unreadable", table, str(error))
        self._sweep.finish()
        counts = {name: self._counts[name] for name in ("records", "events", "cells", "problems")}
        return Verification(
            findings=tuple(self._findings), cut_short=tuple(sorted(self._cut_short)), **counts
        )

    def _find(self, problem: str, table: str, where: str, run: object = None) -> None:
        self._counts["problems"] += 1
        if len(self._findings) < MAX_LISTED:
            shown = None if run is None else str(run)[:64]
            self._findings.append(Finding(problem=problem, table=table, where=where[:300], run=shown))

    def _unopened(
        self, row: RecordRow | EventRow | CellRow, table: str, where: str, run: object = None
    ) -> None:
        if row.key_id in self._known_keys and not self._ledger.keys.sealer(row.key_id):
            self._find("missing key", table, f"{where}, under the key {row.key_id}", run)
        else:
            self._find("damaged", table, where, run)

    def _is_excused(self, at: int, run: str | None = None) -> bool:
        """Asked after a row was missed, since pruning and erasing may be going on. They leave notes first."""
        receipts, deadline = self._ledger.receipts, self._ledger.deadline()
        if at >= self._pruned_before:
            self._pruned_before = receipts.pruned_before(deadline)
        if at < self._pruned_before or run is None:
            return at < self._pruned_before
        addresses = [receipts.erased.address(key, run) for key in self._ledger.keys.finding]
        # A forged note is a finding of its own.
        return (ERASED,) in self._sweep.among("SELECT kind FROM {cells} WHERE address IN", addresses)

    def _check_file(self, path: Path | None) -> None:
        if path and not files.is_sound(path):
            self._find("damaged", "all", "SQLite's integrity check fails")

    def _check_events(self) -> None:
        for run, rows in groupby(self._sweep.events(), key=lambda row: row.run_id):
            last = None
            for row in rows:
                self._counts["events"] += 1
                if events.unseal(row, self._ledger.keys) is None or type(row.number) is not int:
                    self._unopened(row, "events", f"number {row.number!r}", run)
                elif row.number == last:
                    self._find("duplicated", "events", f"number {last}", run)
                elif row.at < self._settled:
                    self._check_gap(row, last)
                last = row.number if type(row.number) is int else last

    def _check_gap(self, row: EventRow, last: int | None) -> None:
        run = row.run_id
        if last is not None and last >> _BRANCH == row.number >> _BRANCH:
            first = last + 1
        else:  # a fork goes on from wherever its parent was
            first = row.number if row.number >> _BRANCH else 0
        if first == row.number:
            return
        # Pruning takes a run from its start, and may have done so since `last` was read.
        is_head = not self._sweep.select(
            "SELECT 1 FROM {events} WHERE run_id = ? AND number = ?", run, first - 1
        )
        if not (is_head and self._is_excused(int(run[:14], 16) if RUN_ID.fullmatch(run) else row.at, run)):
            self._with_gaps.add(run)
            self._find("removed", "events", f"numbers {first} to {row.number - 1}", run)

    def _check_cells(self) -> None:
        for row, data in self._sweep.cells():
            self._counts["cells"] += 1
            if data is None:
                address = row.address.hex() if isinstance(row.address, bytes) else repr(row.address)
                self._unopened(row, "cells", f"{row.kind} at {address}")
            elif row.kind == RECEIPT:
                self._check_receipt(msgspec.json.decode(data, type=Receipt))

    def _check_receipt(self, receipt: Receipt) -> None:
        self._revocations |= receipt.revocations
        for run, first, last, at in self._those(
            [msgspec.structs.astuple(each) for each in receipt.events],
            """(SELECT count(DISTINCT number) FROM {events}
            WHERE run_id = column1 AND number BETWEEN column2 AND column3) <= column3 - column2""",
        ):
            if run not in self._with_gaps and not self._is_excused(at, run):
                self._find("removed", "events", f"some or all of numbers {first} to {last}", run)
        for _, at, run, _ in self._those(
            receipt.links,
            """NOT EXISTS (SELECT 1 FROM {links}
            WHERE source = column1 AND at = column2 AND run_id = column3 AND source_at = column4)""",
        ):
            if not self._is_excused(at):
                self._find("removed", "links", f"a link at {at}", run)
        if receipt.previous:
            address, at = receipt.previous
            if not self._sweep.select(
                "SELECT 1 FROM {cells} WHERE address = ?", address
            ) and not self._is_excused(at):
                self._find("removed", "cells", f"{RECEIPT} at {address.hex()}")

    def _check_revocations(self) -> None:
        """Read after the receipts, so that one made meanwhile is not missed."""
        found, is_damaged = self._ledger.revocations.read(self._ledger.deadline())
        undone = {each.id: bool(each.undone_at) for each in found}
        for its_id, was_undone in dict(sorted(self._revocations)).items():
            if its_id not in undone and not is_damaged:  # a damaged one is a finding already
                self._find("removed", "cells", f"revocation {its_id}")
            elif was_undone and undone.get(its_id) is False:
                self._find("removed", "cells", f"the undoing of revocation {its_id}")

    def _check_records(self) -> None:
        for page in self._sweep.records():
            self._counts["records"] += len(page)
            written: dict[str, int] = {}
            for seq, row in page:
                record = records.unseal(row, self._ledger.keys) if isinstance(row.address, bytes) else None
                if record is None:
                    self._unopened(row, "records", f"seq {seq}")
                elif record.run and self._pruned_before <= record.at < self._settled:
                    written[record.run] = max(record.at, written.get(record.run, 0))
            silent = "NOT EXISTS (SELECT 1 FROM {events} WHERE run_id = column1 AND at >= column2)"
            for run, at in self._those(list(written.items()), silent):
                if len(self._cut_short) < MAX_LISTED and not self._is_excused(at, run):
                    self._cut_short.add(run)

    def _those(self, rows: Sequence[Sequence[object]], condition: str) -> Rows:
        found: Rows = []
        for batch in batches(rows):
            values = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
            query = f"SELECT * FROM (VALUES {values}) AS asked WHERE {condition}"
            found += self._sweep.select(query, *(part for row in batch for part in row))
        return found
