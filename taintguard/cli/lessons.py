"""`taintguard lessons`: see a fleet's lessons, and approve or reject one."""

import argparse
import json
from dataclasses import asdict
from functools import partial

from taintguard.approvers.display import visible
from taintguard.cli.options import Commands, add_admin, add_command, open_ledger
from taintguard.cli.output import counted
from taintguard.ledger.lessons import Lesson


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "lessons", "see a fleet's lessons, and approve or reject one")
    parser.set_defaults(command=partial(_run, parser))
    parser.add_argument("action", nargs="?", default="list", choices=["list", "approve", "reject"])
    parser.add_argument("id", nargs="?", help="the lesson, as the list shows it")
    add_admin(parser)


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if (options.action == "list") != (options.id is None):
        parser.error("approve and reject take a lesson's id, and list takes none")
    with open_ledger(options) as ledger:
        if options.action == "list":
            lessons = ledger.lessons.listed(ledger.deadline())
            text = "\n\n".join(map(_as_text, lessons)) or "No lesson is a candidate or held."
            print(json.dumps([*map(asdict, lessons)], indent=2) if options.json else text)
            return 0
        approved = options.action == "approve"
        ledger.lessons.decide(options.id, approved, ledger.deadline())
    sentence = f"{'Approved' if approved else 'Rejected'} lesson {options.id}."
    print(json.dumps({"id": options.id, "approved": approved}) if options.json else sentence)
    return 0


def _as_text(lesson: Lesson) -> str:
    trust = "trusted" if lesson.trusted else f"untrusted, {'approved' if lesson.approved else 'not approved'}"
    lines = [
        f"{lesson.type.capitalize()} {lesson.id} of {lesson.fleet}: {lesson.state}, {trust}",
        f"  by {lesson.agent} in {lesson.lane}",
        f"  {counted(lesson.runs, 'run')}, {counted(lesson.actors, 'actor')}",
        f"  origins: {', '.join(lesson.origins)}",
        f"  text: {lesson.text}",
    ]
    return "\n".join(map(visible, lines))
