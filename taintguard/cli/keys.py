"""`taintguard keys`: see the ledger's keys, rotate to a new one, and retire an old one."""

import argparse
from collections.abc import Iterator

from taintguard.admin import KeyStatus, Retirement
from taintguard.approvers.display import visible
from taintguard.cli.options import Commands, add_admin, add_command, open_admin
from taintguard.cli.output import Progress, counted, show, table, when
from taintguard.errors import GuardError
from taintguard.ledger.keys import KEYS_VARIABLE

_ADVICE = {
    "reading": "Once no process writes under {id}: taintguard keys retire {id}",
    "staged": "{id} has not written yet. Once every process has it, move it first.",
    "missing": "{id} is missing. Supply it or, if it is gone for good: taintguard keys retire {id} --lost",
}
_UNLINKED = (
    "A revocation of a period or a value no longer reaches what derives from that key's runs. "
    "Revoke its origin with no period instead."
)
_COST_OF_LOSS = (
    "Nothing was done. Giving up a key cannot be undone: its labels stay unknown, and its counts, approvals, "
    "lessons, saved runs and revocations are deleted, so what they revoked is trusted again. "
    f"{_UNLINKED} Stop the agents, add --yes, and revoke again before you start them."
)


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "keys", "see, rotate and retire the ledger's keys")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add_admin(add_command(actions, "status", "list the keys, and what needs each", _status))
    add_admin(add_command(actions, "rotate", "write under a new key; old labels still read", _rotate))
    retire = add_command(actions, "retire", "seal an old key's rows again, then refuse that key", _retire)
    retire.add_argument("id", help="the key's id, as `keys status` shows it")
    retire.add_argument(
        "--lost", action="store_true", help="nobody has the key: delete its counts, approvals and revocations"
    )
    retire.add_argument("--yes", action="store_true", help="with --lost: do it, and not only say the cost")
    add_admin(retire)


def _status(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        keys = admin.key_status()
    headings = ["KEY", "ROLE", "ADDED", "HELD", "RECORDS", "EVENTS", "CELLS"]
    advice = [visible(line) for key in keys for line in _advice(key)]
    show(options.json, keys, lambda: "\n".join([table(headings, map(_row, keys)), *advice]))
    return 0


def _row(key: KeyStatus) -> list[object]:
    counts = [f"{number:,}" for number in (key.records, key.events, key.cells)]
    return [key.id, key.role, key.added_at and when(key.added_at), "yes" if key.held else "no", *counts]


def _advice(key: KeyStatus) -> Iterator[str]:
    if key.role == "missing" and key.held:
        yield f"The retirement of {key.id} is damaged or forged. To mend it: taintguard keys retire {key.id}"
    elif key.role in _ADVICE:
        yield _ADVICE[key.role].format(id=key.id)
    elif key.role == "retired":
        if key.held:
            yield f"{key.id} is retired. Take it out of {KEYS_VARIABLE} or the key file."
        if rows := key.records + key.events + key.cells:
            yield f"Refused under {key.id}: {counted(rows, 'row')}, damaged or written after it was retired."


def _rotate(options: argparse.Namespace) -> int:
    with open_admin(options) as admin:
        key_id = admin.rotate_key()
    lines = [
        f"New writes use the key {key_id}, and every old label still reads. Back up the key file now.",
        *(["Any other machine needs a copy of it at once."] if options.ledger else []),
        "`taintguard keys status` shows what still needs an old key.",
    ]
    show(options.json, {"id": key_id}, lambda: "\n".join(lines))
    return 0


def _retire(options: argparse.Namespace) -> int:
    if options.lost and not options.yes:
        raise GuardError(_COST_OF_LOSS)
    with open_admin(options) as admin, Progress("Sealing again") as progress:
        done = admin.retire_key(options.id, lost=options.lost, progress=progress)
    show(options.json, done, lambda: "\n".join(map(visible, _outcome(done, options.lost))))
    return 0


def _outcome(done: Retirement, lost: bool) -> Iterator[str]:
    if lost:
        deleted = [counted(number, f"{kind} cell") for kind, number in sorted(done.deleted_cells.items())]
        yield f"Gave up {done.id}, and deleted {', '.join(deleted) or 'no cells'}."
        if "revocation" in done.deleted_cells:
            yield "Those revocations are no longer in force. Make them again now."
        yield _UNLINKED
    else:
        rows = counted(done.records, "record"), counted(done.events, "event"), counted(done.cells, "cell")
        yield f"Retired {done.id}. Sealed again: {', '.join(rows)}."
    if done.unreadable:
        yield f"Left unreadable: {counted(done.unreadable, 'row')}."
    if done.still_held:
        yield f"Now take it out of {KEYS_VARIABLE} for every process."
    if not lost:
        yield "Only earlier backups need that key now, and any other ledger that shares it."
