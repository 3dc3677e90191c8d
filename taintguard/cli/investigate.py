"""`taintguard runs`, `decisions`, `trace`, `why` and `impact`."""

import argparse
from typing import Any

from taintguard.cli import chains, reports
from taintguard.cli.options import Commands, add_admin, add_command, open_admin
from taintguard.cli.output import show
from taintguard.cli.targets import add_target, target_in, value_of


def add_to(commands: Commands) -> None:
    runs = add_command(commands, "runs", "list the latest runs, or show one run's timeline", _runs)
    runs.add_argument("run", nargs="?", help="a run's id, or its last digits")
    runs.add_argument("--agent", metavar="NAME", help="list only this agent's")
    runs.add_argument("--principal", metavar="ID", help="list only this principal's")
    runs.add_argument("--before", metavar="RUN", help="list those that began before this one")
    runs.add_argument("--after", type=int, metavar="STEP", help="start the timeline after this step")
    decisions = add_command(commands, "decisions", "list the latest refused calls", _decisions)
    decisions.add_argument(
        "--verdict",
        choices=["refused", "block", "ask", "observed"],
        help="observed: let through only by observe mode (default: all of these)",
    )
    trace = add_command(commands, "trace", "find every note, message and call that held a value", _trace)
    trace.add_argument("value", help="- reads it from stdin, where `ps` does not show it")
    why = add_command(commands, "why", "follow a call back to its first origin", _why)
    why.add_argument("decision", help="its id, from the first column of `taintguard decisions`")
    impact = add_command(commands, "impact", "show all that descends from a source", _impact)
    add_target(impact, required=True)
    for parser in (runs, decisions, trace, impact):
        parser.add_argument("--limit", type=int, metavar="N", help="show at most so many")
    decisions.set_defaults(limit=50)
    for parser in (runs, decisions, trace, why, impact):
        add_admin(parser)


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """So that the defaults are those of `Admin`."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _runs(options: argparse.Namespace) -> int:
    if given(options, *(["after"] if options.run is None else ["agent", "principal", "before"])):
        raise ValueError("--after goes with one run, and --agent, --principal and --before with the list")
    with open_admin(options) as admin:
        if options.run is not None:
            timeline = admin.timeline(options.run, **given(options, "after", "limit"))
            show(options.json, timeline, lambda: reports.timeline(timeline))
            return 0
        page = admin.runs(
            agent=options.agent, principal=options.principal, before=options.before, **given(options, "limit")
        )
    more = f"\nThere are more: add --before {page.next}" if page.next else ""
    show(options.json, page, lambda: (reports.runs_table(page.runs) if page.runs else "No runs.") + more)
    return 0


def _decisions(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        steps = admin.decisions(verdict=options.verdict, limit=options.limit)
    more = "\nThese are only the latest. Raise --limit for any more." * (len(steps) == options.limit)
    show(options.json, steps, lambda: reports.steps_table(steps) + more if steps else "No such calls.")
    return 0


def _trace(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        found = admin.trace(value_of(options.value), **given(options, "limit"))
    show(options.json, found, lambda: reports.trace(found))
    return 0


def _why(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        found = admin.why(options.decision)
    show(options.json, found, lambda: chains.chain(found))
    return 0


def _impact(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        found = admin.impact(**target_in(options), **given(options, "limit"))
    show(options.json, found, lambda: reports.impact(found))
    return 0
