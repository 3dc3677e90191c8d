"""`taintguard revoke`: make all that derives from a source untrusted, or undo that."""

import argparse
import sys
from functools import partial

from taintguard.admin import Admin, Revocation
from taintguard.admin.steps import check_limit
from taintguard.approvers.display import visible
from taintguard.cli import reports
from taintguard.cli.investigate import given
from taintguard.cli.options import Commands, add_admin, add_command, open_admin
from taintguard.cli.output import show, table, when
from taintguard.cli.targets import TARGETS, add_target, target_in
from taintguard.errors import GuardError


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "revoke", "make all that derives from a source untrusted, or undo that")
    parser.set_defaults(command=partial(_run, parser))
    parser.add_argument("action", nargs="?", choices=["list", "undo"], help="without one, it revokes")
    parser.add_argument("id", nargs="?", help="the revocation to undo; its first or last digits will do")
    add_target(parser, required=False)
    parser.add_argument("--reason", metavar="TEXT", help="kept with the revocation")
    parser.add_argument("--dry-run", action="store_true", default=None, help="show its reach; change nothing")
    parser.add_argument("--limit", type=int, metavar="N", help="report on at most so many runs")
    add_admin(parser)


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if options.action is None and not given(options, *TARGETS):
        parser.error("name one of --origin, --run, --principal and --value; or say list, or undo ID")
    if options.action and given(options, *TARGETS, "since", "until", "reason", "dry_run", "limit"):
        parser.error("list and undo take no target, period, reason, limit or --dry-run")
    if (options.action == "undo") != (options.id is not None):
        parser.error("undo takes a revocation's id, and list takes none")
    with open_admin(options) as admin:
        if options.action == "list":
            made = admin.revocations()
            show(options.json, made, lambda: _table(made) if made else "Nothing has been revoked.")
        elif options.action == "undo":
            undone = admin.undo(_whole_id(admin, options.id))
            note = "What runs wrote under its influence while it was in force stays untrusted."
            show(options.json, undone, lambda: f"Undid the revocation of {visible(_target(undone))}.\n{note}")
        else:
            _revoke(admin, options)
    return 0


def _revoke(admin: Admin, options: argparse.Namespace) -> None:
    target, limit = target_in(options), given(options, "limit")
    if limit:
        check_limit(options.limit)
    if options.dry_run:
        found = admin.impact(**target, **limit)
        result = {"revocation": None, "impact": found}
        show(
            options.json,
            result,
            lambda: f"{reports.impact(found)}\n\nThis was a dry run: nothing is revoked.",
        )
        return
    if options.run is not None and len(options.run) != 32:
        target["run"] = admin.timeline(options.run, limit=1).run.id
    # First, so that a report which is slow or fails cannot hold it up.
    made = admin.revoke(**target, reason=options.reason or "")
    done = f"Revoked {visible(_target(made))}. To undo it: taintguard revoke undo {made.id}"
    try:
        found = admin.impact(**target, **limit)
    except GuardError as error:
        raise GuardError(f"{done}. But its reach cannot be shown: {error}") from None
    if not found.was_seen:
        print(f"warning: {reports.NEVER_SEEN} It is in force for what comes later.", file=sys.stderr)
    text = f"{done}\n{reports.reach(found)}" if found.was_seen else done
    calls = f"\n\n{reports.calls_that_ran(found)}" if found.allowed else ""
    show(options.json, {"revocation": made, "impact": found}, lambda: text + calls)


def _whole_id(admin: Admin, typed: str) -> str:
    in_force = (each.id for each in admin.revocations() if not each.undone_at)
    found = [
        each for each in in_force if len(typed) >= 4 and (each.startswith(typed) or each.endswith(typed))
    ]
    if len(found) > 1:
        raise GuardError("Several revocations have such an id. Give more of it.")
    return found[0] if found else typed


def _target(revocation: Revocation) -> str:
    """Never the value, which may be a secret."""
    name = next(name for name in TARGETS if getattr(revocation, name) is not None)
    what = "a value" if name == "value" else f"the {name} {getattr(revocation, name)}"
    ends = {"from": revocation.since, "until": revocation.until}
    return " ".join([what, *(f"{word} {when(at)}" for word, at in ends.items() if at)])


def _table(made: list[Revocation]) -> str:
    rows = (
        [r.id, when(r.at), f"undone {when(r.undone_at)}" if r.undone_at else "in force", _target(r), r.reason]
        for r in made
    )
    return table(["ID", "MADE", "STATE", "TARGET", "REASON"], rows)
