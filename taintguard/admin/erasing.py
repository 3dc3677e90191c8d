"""Erasing one principal. Whatever a label or a revocation rests on leaves a tombstone."""

from dataclasses import dataclass
from itertools import chain

import msgspec
from msgspec.json import decode, encode
from msgspec.structs import replace

from taintguard import journal, saving
from taintguard.admin.base import Base
from taintguard.admin.retention import delete_events, only_indexing
from taintguard.admin.sweeping import Progress, Sweep, deleting_cells, deleting_links
from taintguard.carriers import Sent
from taintguard.errors import report
from taintguard.labels import PRINCIPAL, UNKNOWN_LABEL, check_name, principal_origin
from taintguard.ledger import cells, events, files, records
from taintguard.ledger.approvals import Entry
from taintguard.ledger.backend import CellRow, Sql
from taintguard.ledger.cells import Cell, Cells
from taintguard.ledger.lessons import Arm, Dossier
from taintguard.ledger.links import is_tag
from taintguard.ledger.pauses import Pause
from taintguard.ledger.receipts import ERASED
from taintguard.ledger.runs import Head
from taintguard.ledger.sql import batches, inserts
from taintguard.lineage import ALWAYS, ORIGIN, TOMBSTONE, VALUE, Link


@dataclass(frozen=True, slots=True, kw_only=True)
class Erased:
    """`unreadable` rows are damaged, so that nobody can tell whose they are. They stay."""

    runs: int = 0
    events: int = 0
    records: int = 0
    links: int = 0
    saved_runs: int = 0
    messages: int = 0
    approvals: int = 0
    pauses: int = 0
    aliases: int = 0
    lessons: int = 0
    unreadable: int = 0
    dry_run: bool


class Erasing(Base):
    def erase(self, *, principal: str, dry_run: bool = False, progress: Progress = None) -> Erased:
        """Remove what the ledger holds of one principal, for good. Their items then read as unknown.

        End their runs first. It changes no store. docs/upkeep.md lists what remains.
        """
        check_name(principal, "principal")
        ledger = self._ledger
        ledger.keys.sync(ledger.deadline()).complete()
        ledger.events.flush()
        erasure = _Erasure(Sweep(ledger, progress, dry_run=dry_run), principal)
        erasure.run()
        if not dry_run and (path := ledger.backend.file()) and not files.empty_log(path, ledger.deadline()):
            report("A long read kept erased rows in the ledger's WAL file. Erase again once it has ended.")
        return Erased(dry_run=dry_run, **erasure.sweep.counts)


class _Erasure:
    """What shows that a run is theirs goes last, so that an erasure can be interrupted and run again."""

    def __init__(self, sweep: Sweep, principal: str) -> None:
        self.sweep = sweep
        self._ledger, self._counts = sweep.ledger, sweep.counts
        self._principal, self._origin = principal, principal_origin(principal)
        self._runs: set[str] = set()

    def run(self) -> None:
        self.sweep.expect("events", "records", "cells", "cells")
        self._find_runs()
        self._erase_records()
        self._erase_cells()
        for runs in batches(sorted(self._runs)):
            self._erase_runs(list(runs))
        self.sweep.finish()

    def _find_runs(self) -> None:
        # The links outlive pruning. But a run of another's can be told to observe this origin.
        self._runs = {link.run for link in self._ledger.links.find(ORIGIN, [self._origin])}
        for row in self.sweep.events():
            if row.kind != "start":
                continue
            if (start := events.unseal(row, self._ledger.keys)) is None:
                self._counts["unreadable"] += 1
            else:
                is_theirs = start.details["principal"] == self._principal
                (self._runs.add if is_theirs else self._runs.discard)(row.run_id)

    def _erase_records(self) -> None:
        """Deleted, one would leave its item to other records, which may be more trusted."""
        keys = self._ledger.keys
        update = "UPDATE {records} SET key_id = ?, sealed = ? WHERE seq = ? AND address = ?"
        for page in self.sweep.records():
            changes, runs = list[Sql](), set()
            for seq, row in page:
                if (record := records.unseal(row, keys)) is None:
                    self._counts["unreadable"] += 1
                elif record.claim.principal == self._principal:
                    new = records.seal(records.ERASED, row.address, keys.writing)
                    changes.append((update, (new.key_id, new.sealed, seq, row.address)))
                    runs.add(record.run)
            self._runs |= runs
            self._counts["records"] += len(changes)
            self.sweep.execute(*self._noting(sorted(runs)), *changes)

    def _noting(self, runs: list[str]) -> list[Sql]:
        notes, ring = self._ledger.receipts.erased, self._ledger.keys.ring
        # A cell at two keys' addresses would pass for forged.
        earlier = deleting_cells([notes.address(key, run) for run in runs for key in ring.finding[1:]])
        return earlier + inserts("cells", [notes.seal(run, Cell(run.encode()), ring.writing) for run in runs])

    def _erase_cells(self) -> None:
        heads: dict[bytes, list[Sql]] = {}
        for row, data in self.sweep.cells():
            if data is None:
                self._counts["unreadable"] += 1
            elif row.kind == ERASED:  # an interrupted erasure's, or one that went on after it
                if self._has_more(data.decode()):
                    self._runs.add(data.decode())
            elif row.kind == "run":
                if data.startswith(b"{") and (
                    changes := self._without_saved_run(row, decode(data, type=Head))
                ):
                    heads[row.address] = changes
            else:
                self.sweep.execute(*self._without(row, data))
        saved = Cells(self._ledger.backend, self._ledger.keys, "run")
        for row, data in self.sweep.cells():
            if row.kind == "alias" and data:
                name = saving.name_of(data.decode(), self._principal, self._principal)
                if any(saved.address(key, name) in heads for key in self._ledger.keys.finding):
                    self._counts["aliases"] += 1
                    self.sweep.execute(*deleting_cells([row.address]))
        for changes in heads.values():
            self._counts["saved_runs"] += 1
            self.sweep.execute(*changes)

    def _has_more(self, run: str) -> bool:
        if self.sweep.select("SELECT 1 FROM {events} WHERE run_id = ? LIMIT 1", run):
            return True
        return any(map(is_tag, chain.from_iterable(self.sweep.links_into([run]))))

    def _without(self, row: CellRow, data: bytes) -> list[Sql]:
        principal, delete = self._principal, deleting_cells([row.address])
        if row.kind == "origin" and data == self._origin.encode():
            # A pattern can no longer find these links by their name.
            met = self._ledger.links.find(ORIGIN, [self._origin])
            return (
                self._ledger.links.statements(m._replace(kind=TOMBSTONE, name=PRINCIPAL) for m in met)
                + delete
            )
        if row.kind == "approval" and decode(data, type=Entry).question.principal == principal:
            self._counts["approvals"] += 1
            return delete
        if row.kind == "pause" and decode(data, type=Pause).principal == principal:
            self._counts["pauses"] += 1
            return delete
        if row.kind == "message" and (sent := decode(data, type=Sent)).claim.principal == principal:
            self._counts["messages"] += 1  # its receiver must still be held to the sender's tools
            return [
                self._replacing(row, replace(sent, claim=records.ERASED.claim, counted_as=None, span=None))
            ]
        is_dossier = row.kind == "lesson" and isinstance(plain := decode(data), dict) and "shelf" in plain
        if is_dossier and (lesson := decode(data, type=Dossier)).principal == principal:
            self._counts["lessons"] += 1
            blank = replace(
                lesson, text="", principal=None, origins=[], records=[], circles=[], trusted=False
            )
            return [
                self._replacing(
                    row, replace(blank, shown=Arm(), withheld=Arm(), approved=False, state="rejected")
                )
            ]
        return []

    def _without_saved_run(self, row: CellRow, head: Head) -> list[Sql]:
        """Theirs, or one in which they spoke: it holds all that its runs saw."""
        saved, keys = Cells(self._ledger.backend, self._ledger.keys, "run"), self._ledger.keys
        parts = [
            saved.address(key, f"{head.chain} {n}") for n in range(head.segments) for key in keys.finding
        ]
        rows = self.sweep.among(f"SELECT {', '.join(CellRow._fields)} FROM {{cells}} WHERE address IN", parts)
        opened = filter(None, (cells.unseal(CellRow(*each), keys.ring.sealers) for each in rows))
        if not any(
            (isinstance(entry, journal.Saved) and entry.by.run in self._runs)
            or (isinstance(entry, journal.Said) and entry.principal == self._principal)
            for cell in opened
            for entry in journal.decode(cell.data)
        ):
            return []
        if not head.limits:
            return deleting_cells([row.address, *parts])
        # Whoever resumes it must not gain tools.
        blank = Head(head.agent, None, head.limits, segments=1, expires_at=head.expires_at)
        unknown = journal.encode([journal.Labelled(False, True, UNKNOWN_LABEL.origins)])
        part = saved.seal(f"{blank.chain} 0", Cell(unknown, row.expires_at), keys.writing)
        return [*deleting_cells(parts), *inserts("cells", [part]), self._replacing(row, blank)]

    def _replacing(self, row: CellRow, value: msgspec.Struct) -> Sql:
        new = cells.seal(
            row.address, row.kind, Cell(encode(value), row.expires_at), self._ledger.keys.writing
        )
        return "UPDATE {cells} SET key_id = ?, sealed = ? WHERE address = ?", (
            new.key_id,
            new.sealed,
            row.address,
        )

    def _erase_runs(self, runs: list[str]) -> None:
        sweep = self.sweep
        self._counts["runs"] += len(sweep.among("SELECT DISTINCT run_id FROM {events} WHERE run_id IN", runs))
        sweep.execute(*self._noting(runs))
        for page in sweep.links_into(runs):
            tags = list(filter(is_tag, page))
            # From when it first wrote, the run may have written any value that is ever revoked.
            written = set(tags).difference(only_indexing(sweep, tags))
            first = {tag.run_id: tag.at for tag in sorted(written, key=lambda tag: -tag.at)}
            tombstones = [Link(TOMBSTONE, VALUE, ALWAYS, run, at) for run, at in first.items()]
            sweep.execute(*self._ledger.links.statements(tombstones), *deleting_links(tags))
            self._counts["links"] += len(tags)
        delete_events(sweep, runs, ALWAYS)
