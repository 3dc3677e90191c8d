"""`taintguard scan`, `adopt` and `purge`: the entries of the application's own wrapped store."""

import argparse
import hashlib
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import msgspec

from taintguard.admin.scanning import Scan, ScannedEntry, Scanning
from taintguard.admin.scanning.examining import STATES
from taintguard.approvers.display import visible
from taintguard.cli.options import Commands, Parser, add_command, add_json
from taintguard.cli.output import YELLOW, Progress, paint, show, table
from taintguard.errors import GuardError
from taintguard.policy.patterns import OriginPattern
from taintguard.state import WrappedStore
from taintguard.team.steps import ask, sync_and_async

_Command = Callable[[argparse.Namespace, Any], None]
_REASONS = {
    "changed": "changed since the scan",
    "labelled": "labelled already",
    "secret": "with a secret (see --with-secrets)",
    "unsupported": "that no label can cover",
}
_scanning = Scanning()
_call, _ = sync_and_async(lambda function: ask(function))  # on the loop that will serve an async store


def add_to(commands: Commands) -> None:
    scan = _add(commands, "scan", "list a wrapped store's entries, with their states and secrets", _scan)
    scan.add_argument("--limit", type=int, metavar="N", default=100, help="list at most N (default: 100)")
    adopt = _add(commands, "adopt", "vouch for a store's unlabelled entries", _adopt)
    adopt.add_argument("--origin", required=True, help="such as adopted:suppliers")
    adopt.add_argument("--all", action="store_true", help="choose every unlabelled entry")
    adopt.add_argument("--with-secrets", action="store_true", help="adopt entries that hold a secret too")
    purge = _add(commands, "purge", "delete a store's revoked entries, or those that you choose", _purge)
    for parser in (scan, purge):
        parser.add_argument("--state", action="append", choices=STATES, help="choose by state")
        parser.add_argument("--from", dest="source", metavar="PATTERN", help="choose by origin")
        parser.add_argument("--secrets", action="store_true", help="choose only those that hold a secret")
    for parser in (adopt, purge):
        parser.add_argument("--confirm", metavar="CODE", help="do it; without this, it prints the code")


def _add(commands: Commands, name: str, summary: str, command: _Command) -> Parser:
    parser = add_command(commands, name, summary, partial(_run, command))
    parser.set_defaults(state=None, source=None, secrets=False)
    parser.add_argument("store", metavar="MODULE:NAME", help="the wrapped store, or a function that gives it")
    parser.add_argument("--listing", metavar="MODULE:NAME", help="a Listing, for a store of your own")
    parser.add_argument("--key", action="append", default=[], help="choose by key; may be repeated")
    parser.add_argument(
        "--match", action="append", default=[], metavar="GLOB", help="choose by key's pattern"
    )
    parser.add_argument("--id", action="append", default=[], help="choose exactly what a scan showed")
    parser.add_argument("--text", action="store_true", help="show each entry's text, without secrets")
    add_json(parser)
    return parser


def _run(command: _Command, options: argparse.Namespace) -> int:
    sys.path.insert(0, os.getcwd())
    store = _load(options.store)
    options.listing = options.listing and _load(options.listing)
    try:
        command(options, store)
    except (GuardError, BrokenPipeError):
        raise
    except Exception as error:
        raise GuardError(str(error) if _is_ours(error) else f"The store raised {_kind(error)}") from None
    return 0


def _load(name: str) -> Any:
    if not all(part.isidentifier() for part in name.replace(":", ".", 1).split(".")) or ":" not in name:
        raise GuardError("Name it as module:attribute, such as myapp.memory:notes.")
    try:
        with redirect_stdout(sys.stderr):  # what the application prints must not spoil the JSON
            found = pkgutil.resolve_name(name)
            return _call(found) if callable(found) and not isinstance(found, WrappedStore) else found
    except GuardError:
        raise
    except Exception as error:
        missing = error.name if isinstance(error, ImportError | AttributeError) else None
        what = "attribute" if isinstance(error, AttributeError) else "usable module"
        cause = f"there is no {what} '{missing}'." if missing else _kind(error)
        raise GuardError(f"Cannot load {name}: {cause}") from None


def _kind(error: Exception) -> str:
    return f"{type(error).__name__}. Its message may quote content or a password; Python will show it."


def _is_ours(error: Exception) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    module = trace.tb_frame.f_globals["__name__"] if trace else ""
    return isinstance(error, TypeError | ValueError) and module.startswith(
        ("taintguard.admin", "taintguard.labels", "taintguard.cli")
    )


def _chosen(options: argparse.Namespace, store: Any, limit: int | None = None) -> Scan:
    keys, ids, shown = set(options.key), set(options.id), 0
    source = None if options.source is None else OriginPattern(options.source)

    def is_chosen(entry: ScannedEntry) -> bool:
        is_named = (
            entry.key in keys or entry.id in ids or any(fnmatchcase(entry.key, p) for p in options.match)
        )
        return (
            (is_named or not _names_any(options))
            and entry.state in (options.state or STATES)
            and (entry.has_secret or not options.secrets)
            and (source is None or any(map(source.matches, entry.origins)))
        )

    def progress(done: int, _: int) -> None:
        nonlocal shown
        if done >= shown + 5000:
            print(f"Scanned {_entries(shown := done)}", file=sys.stderr)

    return _scanning.scan(
        store, where=is_chosen, text=options.text, limit=limit, listing=options.listing, progress=progress
    )


def _names_any(options: argparse.Namespace) -> bool:
    return bool(options.key or options.match or options.id)


def _scan(options: argparse.Namespace, store: Any) -> None:
    scan = _chosen(options, store, options.limit)
    states = ", ".join(f"{count:,} {state}" for state, count in scan.counts.items() if count)
    lines = [f"{visible(scan.store)} has {_entries(sum(scan.counts.values()))}{': ' * bool(states)}{states}."]
    lines += [f"{_entries(scan.secrets)} with a secret."] * bool(scan.secrets)
    lines += [f"Listed {len(scan.entries):,} of {scan.matched:,}; see --limit."] * (
        scan.matched > options.limit
    )
    show(options.json, scan, lambda: _report(scan.entries, lines))


def _adopt(options: argparse.Namespace, store: Any) -> None:
    if options.all == _names_any(options):
        raise GuardError(
            "Choose entries with --key, --match or --id, or else all unlabelled ones with --all."
        )
    options.state = ["unlabelled"] if options.all else None
    scan = _chosen(options, store)
    adopt = partial(
        _scanning.adopt,
        store,
        origin=options.origin,
        with_secrets=options.with_secrets,
        listing=options.listing,
    )
    result = plan = adopt(scan.entries, dry_run=True)
    code = _code(options, plan.adopted, f"adopt {plan.origin} {plan.trusted}")
    if options.confirm:
        with Progress("Adopting", "item") as progress:
            result = adopt(plan.adopted, progress=progress)
    skipped = {
        why: [*plan.skipped.get(why, ()), *(result.skipped.get(why, ()) if options.confirm else ())]
        for why in _REASONS
    }
    lines = [f"Skipped {_entries(len(each))} {_REASONS[why]}." for why, each in skipped.items() if each]
    verb, origin = "Adopted" if options.confirm else "Would adopt", visible(result.origin)
    lines.append(f"{verb} {_entries(len(result.adopted))} as {origin}.")
    if not result.trusted:
        warning = f"The policy does not trust {origin}, and an entry keeps the label that it is adopted with."
        lines.append(paint(warning, YELLOW))
    lines += [f"To take it back: taintguard revoke --run {result.run}"] * bool(result.run)
    data = {**msgspec.to_builtins(result), "skipped": {why: each for why, each in skipped.items() if each}}
    _conclude(options, data, result.adopted, lines, code)


def _purge(options: argparse.Namespace, store: Any) -> None:
    if not (_names_any(options) or options.state or options.source or options.secrets):
        options.state = ["revoked"]
        plan = _scanning.purge(store, dry_run=True, listing=options.listing)
        options.id = [entry.id for entry in plan.deleted] or [""]  # no ids at all would choose every entry
    scan = _chosen(options, store)
    code = _code(options, scan.entries, "purge")
    purge = partial(_scanning.purge, store, entries=scan.entries, listing=options.listing)
    with Progress("Deleting", "item") as progress:
        result = purge(progress=progress) if options.confirm else purge(dry_run=True)
    lines = [f"Skipped {_entries(len(result.changed))} {_REASONS['changed']}."] * bool(result.changed)
    lines.append(f"{'Deleted' if options.confirm else 'Would delete'} {_entries(len(result.deleted))}.")
    _conclude(options, msgspec.to_builtins(result), result.deleted, lines, code)


def _code(options: argparse.Namespace, entries: Sequence[ScannedEntry], deed: str) -> str:
    """It ties the second process to what the first one showed. The ids are keyed, so nobody can aim at it."""
    parts = [deed, *sorted({entry.id + entry.state for entry in entries})]
    code = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
    if options.confirm not in (None, code):
        raise GuardError(
            "That code is not for these entries as they are now, so nothing was done. "
            "Leave out --confirm, and look again."
        )
    return code


def _conclude(
    options: argparse.Namespace, data: Any, entries: Sequence[ScannedEntry], lines: list[str], code: str
) -> None:
    is_offered = bool(entries) and not options.confirm
    lines += [f"Nothing has been done. To do it, add: --confirm {code}"] * is_offered
    data |= {"dry_run": not options.confirm, "confirm": code if is_offered else None}
    show(options.json, data, lambda: _report(entries, lines))


def _report(entries: Sequence[ScannedEntry], summary: Sequence[str]) -> str:
    rows = [
        (e.id, e.state, "yes" if e.has_secret else None, e.key, " ".join(sorted(e.origins))) for e in entries
    ]
    heading, *shown = table(["ID", "STATE", "SECRET", "KEY", "ORIGINS"], rows).split("\n")
    lines = [heading] if entries else []
    for entry, row in zip(entries, shown, strict=True):
        lines += [row, *(f"    {visible(line)}" for line in (entry.text.split("\n") if entry.text else ()))]
    return "\n".join([*lines, *[""] * bool(lines), *summary])


def _entries(number: int) -> str:
    return f"{number:,} {'entry' if number == 1 else 'entries'}"
