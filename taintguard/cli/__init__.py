"""The `taintguard` command."""

import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from taintguard.approvers.display import visible
from taintguard.errors import GuardError


def main(argv: Sequence[str] | None = None) -> int:
    # Not at the top: `python -m` must not find the demo's agents imported already.
    from taintguard.cli import (
        approvals,
        console,
        doctor,
        investigate,
        keys,
        ledger,
        lessons,
        mcp_proxy,
        policy,
        revoke,
        scan,
    )
    from taintguard.cli.demo import run_demo
    from taintguard.cli.options import Parser, add_command

    parser = Parser(
        prog="taintguard", description="Stops poisoned agent memory from turning into harmful tool calls."
    )
    parser.add_argument("--version", action="version", version=f"taintguard {version('taintguard')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    summary = "watch a poisoned note redirect a payment, then watch the guard stop it"
    demo = add_command(
        commands, "demo", summary, lambda o: console.run_on_demo() if o.console else run_demo()
    )
    demo.add_argument("--console", action="store_true", help="open the console on a demo's ledger instead")
    console.add_to(commands)
    policy.add_to(commands)
    investigate.add_to(commands)
    revoke.add_to(commands)
    approvals.add_to(commands)
    lessons.add_to(commands)
    mcp_proxy.add_to(commands)
    keys.add_to(commands)
    ledger.add_to(commands)
    scan.add_to(commands)
    doctor.add_to(commands)
    options = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        exit_code: int = options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
        return 141
    except (GuardError, ValueError) as error:
        print(f"error: {visible(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return exit_code
