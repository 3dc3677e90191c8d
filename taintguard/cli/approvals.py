"""`taintguard approvals`: see and answer the calls that wait in the ledger's queue."""

import argparse
import json
from datetime import UTC, datetime
from functools import partial

import msgspec

from taintguard.approvers.display import describe, visible
from taintguard.cli.options import Commands, add_admin, add_command, open_ledger
from taintguard.errors import GuardError
from taintguard.ledger.approvals import Entry


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "approvals", "see and answer the calls that wait for a person")
    parser.set_defaults(command=partial(_run, parser))
    parser.add_argument("action", nargs="?", default="list", choices=["list", "approve", "deny"])
    parser.add_argument("id", nargs="?", help="the request, as the list shows it")
    add_admin(parser)


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if (options.action == "list") != (options.id is None):
        parser.error("approve and deny take a request's id, and list takes none")
    with open_ledger(options) as ledger:
        waiting = ledger.approvals.waiting(ledger.deadline())
        if options.action == "list":
            print(json.dumps([*map(_as_json, waiting)], indent=2) if options.json else _as_text(waiting))
            return 0
        approved = options.action == "approve"
        entry = next((entry for entry in waiting if entry.id == options.id), None)
        if entry is None or not ledger.approvals.answer(entry, approved, ledger.deadline()):
            raise GuardError("No such request is waiting. It may have been answered, or have expired.")
    sentence = f"{'Approved' if approved else 'Denied'} one call to {visible(entry.question.tool)}."
    print(json.dumps({"id": entry.id, "approved": approved}) if options.json else sentence)
    return 0


def _as_text(waiting: list[Entry]) -> str:
    requests = [
        f"Request {entry.id}, asked {_time_of(entry):%Y-%m-%d %H:%M:%S} UTC\n{describe(entry.question)}\n"
        f"Answer with: taintguard approvals approve|deny {entry.id}"
        for entry in waiting
    ]
    return "\n\n".join(requests) or "No call is waiting."


def _as_json(entry: Entry) -> dict[str, object]:
    return {"id": entry.id, "asked_at": _time_of(entry).isoformat(), **msgspec.to_builtins(entry.question)}


def _time_of(entry: Entry) -> datetime:
    return datetime.fromtimestamp(entry.asked_at / 1e6, UTC)
