"""What the commands share."""

import argparse
from collections.abc import Callable
from contextlib import closing
from typing import TypeAlias

from taintguard.errors import LedgerError
from taintguard.ledger.ledger import FILE_NAME, Ledger, home_folder

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_LEDGER_SECONDS = 30.0


def add_command(
    commands: Commands, name: str, summary: str, command: Callable[[argparse.Namespace], int] | None = None
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(command=command)
    return parser


def add_home(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--home", help="the guard's home folder (default: $TAINTGUARD_HOME, else your own)")


def open_ledger(options: argparse.Namespace) -> closing[Ledger]:
    """Never a new one: a mistyped folder must not pass for an empty ledger."""
    home = home_folder(options.home)
    if not (home / FILE_NAME).exists():
        raise LedgerError(
            f"There is no ledger in {home}. Name the guard's home with --home or TAINTGUARD_HOME."
        )
    return closing(Ledger.open(home, _LEDGER_SECONDS))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
