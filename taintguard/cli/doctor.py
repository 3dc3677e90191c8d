"""`taintguard doctor`: check an installation, and name each fix."""

import argparse
from collections.abc import Iterator

from taintguard.admin import Check, doctor
from taintguard.approvers.display import visible
from taintguard.cli.options import Commands, add_admin, add_command
from taintguard.cli.output import GREEN, RED, YELLOW, paint, show

_STYLES = {"ok": GREEN, "warning": YELLOW, "error": RED}


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands, "doctor", "check the key, permissions, ledger, policy and versions", _doctor
    )
    parser.add_argument("policy", metavar="POLICY", nargs="?", help="the guard's policy file")
    parser.add_argument("--strict", action="store_true", help="fail on a warning too")
    add_admin(parser)


def _doctor(options: argparse.Namespace) -> int:
    checks = doctor(options.policy, home=options.home, ledger=options.ledger)
    show(options.json, checks, lambda: "\n".join(line for check in checks for line in _lines(check)))
    return int(any(check.status != "ok" if options.strict else check.status == "error" for check in checks))


def _lines(check: Check) -> Iterator[str]:
    yield f"{paint(check.status.ljust(7), _STYLES[check.status])}  {check.area:11}  {visible(check.summary)}"
    if check.fix:
        yield f"{'Fix':>20}  {visible(check.fix)}"
