"""`taintguard ledger`: move a ledger from SQLite to PostgreSQL."""

import argparse
import json
from functools import partial

from taintguard.admin.base import LEDGER_SECONDS
from taintguard.cli.options import LEDGER_VARIABLE, Commands, add_command, add_home, add_url
from taintguard.cli.output import Progress, counted
from taintguard.ledger.ledger import checked_url, existing_file, home_folder


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "ledger", "move a ledger")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    copy = add_command(actions, "copy", "copy the SQLite ledger into an unused PostgreSQL database")
    copy.set_defaults(command=partial(_copy, copy))
    add_url(copy, "--to", "the postgresql:// URL to copy to")
    add_home(copy)
    copy.add_argument("--json", action="store_true", help="print JSON")


def _copy(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from taintguard.ledger.copying import copy_ledger  # needs the extra

    if options.to is None:
        parser.error(f"name the database with --to URL, or in {LEDGER_VARIABLE}")
    url, path = checked_url(options.to), existing_file(home_folder(options.home))
    with Progress("Copying") as progress:
        counts = copy_ledger(path, url, LEDGER_SECONDS, progress)
    summary = ", ".join(counted(number, table.removesuffix("s")) for table, number in counts.items())
    advice = "Give each guard the URL as ledger=, and this ledger's key."
    print(json.dumps(counts) if options.json else f"Copied {summary}.\n{advice}")
    return 0
