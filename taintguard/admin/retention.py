"""Pruning old runs, and backing up."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from taintguard.admin.base import Base, as_datetime, as_microseconds
from taintguard.admin.sweeping import PAGE, Progress, Sweep, deleting_cells, deleting_links
from taintguard.errors import GuardError
from taintguard.ledger import files
from taintguard.ledger.backend import LinkRow
from taintguard.ledger.links import PIN, is_tag
from taintguard.ledger.receipts import RECEIPT, Receipt
from taintguard.ledger.records import now
from taintguard.ledger.sql import marks

_RUNS_PER_STEP = 100
# A hashed name does not show its kind, but no tag of these events is for a value that was written.
_WRITES_NO_VALUES = ("start", "decision")
_IS_PINNED = "EXISTS (SELECT 1 FROM {links} AS pin WHERE pin.source = ? AND pin.at = 0 AND pin.run_id = ?)"


@dataclass(frozen=True, slots=True, kw_only=True)
class Pruned:
    before: datetime
    runs: int
    events: int
    links: int
    dry_run: bool


class Retention(Base):
    def prune(self, *, before: datetime, dry_run: bool = False, progress: Progress = None) -> Pruned:
        """Remove the events of each run that has had none since `before`. No label or revocation changes."""
        if not 0 <= (cutoff := as_microseconds(before, "before")) <= now():
            raise ValueError("before must be in the past, and after 1970")
        ledger, sweep = self._ledger, Sweep(self._ledger, progress, dry_run=dry_run)
        ledger.events.flush()
        if not dry_run:  # first, so that an interruption leaves nothing unexplained
            ledger.receipts.note_pruning(cutoff, ledger.deadline())
        sweep.expect("events", "cells")
        for runs in _idle_runs(sweep, cutoff):
            _prune(sweep, runs, cutoff)
        if not dry_run and ledger.revocations.read(ledger.deadline())[0]:
            ledger.receipts.listed.clear()  # the receipts that list them may be about to go
            self._leave_receipt()
        old: list[bytes] = []
        for row, data in sweep.cells():
            if row.kind == RECEIPT and data and msgspec.json.decode(data, type=Receipt).at < cutoff:
                old.append(row.address)
            if len(old) == PAGE:
                sweep.execute(*deleting_cells(old))
                old = []
        sweep.execute(*deleting_cells(old))
        sweep.finish()
        counts = {name: sweep.counts[name] for name in ("runs", "events", "links")}
        return Pruned(before=as_datetime(cutoff), dry_run=dry_run, **counts)

    def backup(self, path: str | os.PathLike[str], /) -> None:
        """Copy a SQLite ledger to a new file while guards go on writing. The key is not in it."""
        if (source := self._ledger.backend.file()) is None:
            raise GuardError("This ledger is in PostgreSQL: back it up with pg_dump. See docs/upkeep.md.")
        self._ledger.events.flush()
        files.back_up(source, Path(path).expanduser().absolute())


def _idle_runs(sweep: Sweep, cutoff: int) -> Iterator[list[str]]:
    after = ""
    while page := sweep.select(
        f"""SELECT run_id, max(at) < ?, count(*) FROM {{events}} WHERE run_id > ?
        GROUP BY run_id ORDER BY run_id LIMIT {_RUNS_PER_STEP}""",
        cutoff,
        after,
    ):
        if idle := [run for run, is_idle, _ in page if is_idle]:
            yield idle
        sweep.advance(sum(count for *_, count in page))
        after = page[-1][0]


def _prune(sweep: Sweep, runs: Sequence[str], cutoff: int) -> None:
    """Links go first: the events say which of them are only an index."""
    pins = sweep.select(
        f"SELECT run_id FROM {{links}} WHERE source = ? AND at = 0 AND run_id IN {marks(runs)}", PIN, *runs
    )
    pinned = {run for (run,) in pins}
    for page in sweep.links_into(runs):
        old = [link for link in page if isinstance(link.at, int) and link.at < cutoff]
        tags = only_indexing(sweep, old)
        unused = [
            link for link in old if link.run_id not in pinned and link.source != PIN and not is_tag(link)
        ]
        sweep.execute(*deleting_links(tags))
        if unused:
            # A run may wake and write. It then commits its pin with all its links, before this or after it.
            deletes = [(text, [*row, PIN, row[2]]) for text, row in deleting_links(unused, _IS_PINNED)]
            is_shared = sweep.ledger.backend.file() is None
            sweep.execute(*[("LOCK TABLE {links} IN SHARE ROW EXCLUSIVE MODE", ())] * is_shared, *deletes)
        sweep.counts["links"] += len(tags) + len(unused)
    sweep.counts["runs"] += len(runs)
    delete_events(sweep, runs, cutoff)


def only_indexing(sweep: Sweep, links: Sequence[LinkRow]) -> list[LinkRow]:
    """Those of `links` that find an event, and that no revocation follows."""
    if not (tags := list(filter(is_tag, links))):
        return []
    found = sweep.select(
        f"""SELECT run_id, number FROM (VALUES {",".join(["(?,?)"] * len(tags))}) AS tags
        JOIN {{events}} ON run_id = column1 AND number = column2 WHERE kind IN {marks(_WRITES_NO_VALUES)}""",
        *(part for tag in tags for part in (tag.run_id, tag.source_at)),
        *_WRITES_NO_VALUES,
    )
    events = set(found)
    return [tag for tag in tags if (tag.run_id, tag.source_at) in events]


def delete_events(sweep: Sweep, runs: Sequence[str], before: int) -> None:
    where = f"run_id IN {marks(runs)} AND at < ?"
    for page in sweep.pages("events", "run_id, number, seq", "", where, *runs, before):
        seqs = [seq for *_, seq in page]
        # SQLite may have given a `seq` to another row since.
        sweep.execute(
            (f"DELETE FROM {{events}} WHERE seq IN {marks(seqs)} AND {where}", [*seqs, *runs, before])
        )
        sweep.counts["events"] += len(page)
