"""The `taintguard` command."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version


def main(argv: Sequence[str] | None = None) -> int:
    # Not at the top: `python -m` must not find the demo's agents imported already.
    from taintguard.cli.demo import run_demo

    parser = argparse.ArgumentParser(
        prog="taintguard", description="Stops poisoned agent memory from turning into harmful tool calls."
    )
    parser.add_argument("--version", action="version", version=f"taintguard {version('taintguard')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    summary = "watch a poisoned note redirect a payment, then watch the guard stop it"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(command=run_demo)
    exit_code: int = parser.parse_args(argv).command()
    return exit_code
