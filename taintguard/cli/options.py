"""What the commands share."""

import argparse
import os
import re
from collections.abc import Callable
from contextlib import closing
from typing import Any, NoReturn, TypeAlias

from taintguard.admin import Admin
from taintguard.admin.base import LEDGER_SECONDS
from taintguard.ledger.ledger import Ledger, home_folder

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
LEDGER_VARIABLE = "TAINTGUARD_LEDGER"


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        """No abbreviations: a new option would break the scripts that used one."""
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        """argparse quotes an argument that it cannot place, and a URL can hold a password."""
        super().error(re.sub(r"://.*", "://...", message, flags=re.DOTALL))


def add_command(
    commands: Commands, name: str, summary: str, command: Callable[[argparse.Namespace], int] | None = None
) -> Parser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(command=command)
    return parser


def add_home(parser: argparse.ArgumentParser) -> None:
    summary = "the folder of the key and ledger (default: $TAINTGUARD_HOME, else your data folder)"
    parser.add_argument("--home", metavar="FOLDER", help=summary)


def add_url(parser: argparse.ArgumentParser, flag: str, summary: str) -> None:
    default = os.environ.get(LEDGER_VARIABLE) or None
    parser.add_argument(flag, metavar="URL", default=default, help=f"{summary} (default: ${LEDGER_VARIABLE})")


def add_ledger(parser: argparse.ArgumentParser) -> None:
    """The options that `open_ledger` reads."""
    add_home(parser)
    add_url(parser, "--ledger", "the guard's postgresql:// URL, if it has one")


def open_ledger(options: argparse.Namespace) -> closing[Ledger]:
    """Never a new one: a mistyped folder or database must not pass for an empty ledger."""
    return closing(Ledger.open(home_folder(options.home), LEDGER_SECONDS, options.ledger, create=False))


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_admin(parser: argparse.ArgumentParser) -> None:
    """The options that `open_admin` and `output.show` read."""
    add_ledger(parser)
    add_json(parser)


def open_admin(options: argparse.Namespace) -> Admin:
    return Admin(home=options.home, ledger=options.ledger)
