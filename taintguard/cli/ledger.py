"""`taintguard ledger`: verify, prune, erase from, back up or move a ledger."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial

from taintguard.admin import Erased, Pruned, Verification
from taintguard.admin.base import LEDGER_SECONDS
from taintguard.approvers.display import visible
from taintguard.cli.options import (
    LEDGER_VARIABLE,
    Commands,
    add_admin,
    add_command,
    add_home,
    add_json,
    add_url,
    open_admin,
)
from taintguard.cli.output import GREEN, RED, Progress, counted, paint, show, table, when
from taintguard.labels import is_name
from taintguard.ledger.ledger import checked_url, existing_file, home_folder


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "ledger", "verify, prune, erase from, back up or move the ledger")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    verify = add_command(actions, "verify", "look for edited, damaged and removed rows", _verify)
    prune = add_command(actions, "prune", "remove old runs' events; labels and revocations stay", _prune)
    prune.add_argument("--days", type=_days, required=True, help="keep runs with an event in this many days")
    erase = add_command(actions, "erase", "remove one principal's records and events, for good", _erase)
    erase.add_argument("--principal", type=_principal, required=True, help="the exact id")
    for action in (prune, erase):
        action.add_argument("--dry-run", action="store_true", help="only count what would go")
    backup = add_command(actions, "backup", "copy the SQLite ledger to a new file while guards run", _backup)
    backup.add_argument("file", metavar="FILE")
    for action in (verify, prune, erase, backup):
        add_admin(action)
    copy = add_command(actions, "copy", "copy the SQLite ledger into an unused PostgreSQL database")
    copy.set_defaults(command=partial(_copy, copy))
    add_url(copy, "--to", "the postgresql:// URL to copy to")
    add_home(copy)
    add_json(copy)


def _days(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10_000:
        raise argparse.ArgumentTypeError("must be a whole number from 1 to 10,000")
    return int(text)


def _principal(text: str) -> str:
    if not is_name(text):
        raise argparse.ArgumentTypeError("must be 1 to 200 printable characters")
    return text


def _verify(options: argparse.Namespace) -> int:
    with open_admin(options) as admin, Progress("Verifying") as progress:
        result = admin.verify(progress=progress)
    show(options.json, result, lambda: "\n".join(_verdict(result)))
    return int(result.problems > 0)


def _verdict(result: Verification) -> Iterator[str]:
    if result.findings:
        yield table(
            ("PROBLEM", "TABLE", "RUN", "WHERE"),
            ((f.problem, f.table, f.run, f.where) for f in result.findings),
        )
    if unlisted := result.problems - len(result.findings):
        yield f"... and {unlisted:,} more."
    if result.cut_short:
        runs = visible(", ".join(result.cut_short[:5])) + ", ..." * (len(result.cut_short) > 5)
        yield f"These runs wrote after their last event. They crashed, or events were removed: {runs}"
    found = paint(counted(result.problems, "problem"), RED if result.problems else GREEN)
    rows = map(counted, (result.records, result.events, result.cells), ("record", "event", "cell"))
    yield f"{found} in {', '.join(rows)}."


def _prune(options: argparse.Namespace) -> int:
    before = datetime.now(UTC) - timedelta(days=options.days)
    with open_admin(options) as admin, Progress("Pruning") as progress:
        result = admin.prune(before=before, dry_run=options.dry_run, progress=progress)
    show(options.json, result, lambda: f"{_removed(result)} from before {when(before)}.")
    return 0


def _erase(options: argparse.Namespace) -> int:
    with open_admin(options) as admin, Progress("Erasing") as progress:
        result = admin.erase(principal=options.principal, dry_run=options.dry_run, progress=progress)
    rest = "Your stores and backups are not changed."
    if result.unreadable:
        rest += (
            f" {counted(result.unreadable, 'damaged row')} may be theirs too: run `taintguard ledger verify`."
        )
    show(options.json, result, lambda: f"{_removed(result)}.\n{rest}")
    return int(result.unreadable > 0)


def _removed(result: Pruned | Erased) -> str:
    counts = {name: n for name, n in asdict(result).items() if type(n) is int and n and name != "unreadable"}
    parts = (
        f"{n:,} {name if n > 1 else name.removesuffix('es' if name == 'aliases' else 's')}"
        for name, n in counts.items()
    )
    return (
        f"{'Would remove' if result.dry_run else 'Removed'} {', '.join(parts).replace('_', ' ') or 'nothing'}"
    )


def _backup(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        admin.backup(options.file)
    advice = "It cannot be read without the key, which is not in it."
    show(options.json, {"file": options.file}, lambda: f"Wrote {visible(options.file)}. {advice}")
    return 0


def _copy(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from taintguard.ledger.copying import copy_ledger  # needs the extra

    if options.to is None:
        parser.error(f"name the database with --to URL, or in {LEDGER_VARIABLE}")
    url, path = checked_url(options.to), existing_file(home_folder(options.home))
    with Progress("Copying") as progress:
        counts = copy_ledger(path, url, LEDGER_SECONDS, progress)
    summary = ", ".join(counted(number, table.removesuffix("s")) for table, number in counts.items())
    advice = "Give each guard the URL as ledger=, and this ledger's key. Then move ledger.db away."
    print(json.dumps(counts) if options.json else f"Copied {summary}.\n{advice}")
    return 0
