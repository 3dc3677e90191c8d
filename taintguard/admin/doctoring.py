"""Checking an installation. It changes nothing, and needs nothing to be working."""

import os
import re
import shlex
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Literal

from taintguard.admin.checkup import Survey, remote_filesystem, survey
from taintguard.errors import GuardError, PolicyError
from taintguard.ledger import cells, home_folder
from taintguard.ledger.keyfile import KeySource
from taintguard.ledger.keys import KEYS_VARIABLE, Key, Ring
from taintguard.ledger.ledger import FILE_NAME
from taintguard.ledger.registry import RETIREMENT, ring_of
from taintguard.policy import lint, load_policy
from taintguard.policy.document import read_file

_Status = Literal["ok", "warning", "error"]
_Results = Iterator[tuple[_Status, str, str | None]]
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """`area` is key, permissions, ledger, policy or versions. One that is not ok has a `fix`."""

    area: str
    status: _Status
    summary: str
    fix: str | None


def doctor(
    policy: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    ledger: str | None = None,
) -> list[Check]:
    """Check what `Guard` would use with these arguments, as this user. It changes and creates nothing."""
    folder, file = home_folder(home), None if policy is None else Path(policy).expanduser().absolute()
    source, found, fault = KeySource(folder / "key"), None, None
    try:
        found = survey(folder, ledger)
    except (GuardError, OSError) as error:
        fault = str(error)
    areas = {
        "key": _key(source, found),
        "permissions": _permissions(source, file, ledger is None),
        "ledger": _ledger(found, fault, None if ledger else folder / FILE_NAME),
        "policy": _policy(file),
        "versions": _versions(),
    }
    checks = []
    for area, results in areas.items():
        try:
            for status, summary, fix in results:
                checks.append(Check(area=area, status=status, summary=summary, fix=fix))
        except OSError as error:
            summary, fix = f"Cannot read {error.filename}: {error.strerror}.", "Run this as the guard's user."
            checks.append(Check(area=area, status="error", summary=summary, fix=fix))
    return checks


def _key(source: KeySource, found: Survey | None) -> _Results:
    supply = f"Put the ledger's keys in {KEYS_VARIABLE}, or copy its key file to {source.path}."
    try:
        held = tuple(map(Key, source.masters()))
    except GuardError as error:
        yield "error", str(error), supply
        return
    where = source.path if source.is_file else KEYS_VARIABLE
    if not found or not found.key_ids:
        if held:
            yield "ok", f"{where} is valid. There is no ledger's key to compare it with.", None
        else:
            yield (
                "warning",
                "There is no key yet.",
                f"A new ledger's first guard makes one. Otherwise: {supply}",
            )
        return
    ring = ring_of(Ring(), None, held, found.key_ids, [row for row in found.cells if row.kind == RETIREMENT])
    if ring.sealers.keys().isdisjoint(found.key_ids):
        given = f"no key in {where} is a current one of its own" if held else "no key was supplied"
        yield "error", f"The ledger is in use, and {given}.", supply
        return
    if ring.missing:
        summary = f"Keys are missing, so their labels read as unknown: {', '.join(sorted(ring.missing))}."
        yield "error", summary, f"{supply} If one is lost for good, see `taintguard keys status`."
    elif held[0].id in ring.retired:
        yield "warning", f"The first key, {held[0].id}, is retired.", f"Take it out of {where}."
    else:
        yield "ok", f"{where} matches the ledger. The key {held[0].id} writes.", None
    unopened = (row for row in found.cells if not cells.unseal(row, ring.sealers))
    if damaged := sum(row.kind == "revocation" and row.key_id not in ring.missing for row in unopened):
        yield (
            "error",
            f"Revocations are damaged ({damaged}), so all that comes from memory reads as unknown.",
            "Restore a backup. Or delete the cells that `taintguard ledger verify` names, and revoke again.",
        )


def _permissions(source: KeySource, policy: Path | None, is_sqlite: bool) -> _Results:
    if os.name != "posix":
        yield "warning", "Permissions are not checked on this system.", "Keep the home folder private."
        return
    home = source.path.parent
    ledger = [home / f"{FILE_NAME}{end}" for end in ("", "-wal", "-shm")] * is_sqlite
    changeable = [home] * (is_sqlite or source.is_file) + ledger + ([policy, policy.parent] if policy else [])
    is_ok = True
    if source.is_file and source.path.exists() and source.path.stat().st_mode & 0o077:
        is_ok = False
        yield (
            "error",
            "Other users can use the key file, and so forge labels.",
            _run("chmod 600", source.path),
        )
    for path in filter(Path.exists, dict.fromkeys(changeable)):
        mode = path.stat().st_mode
        # In a sticky folder they cannot replace a file, but they could add a WAL or a key.
        if mode & 0o022 and (path == home or not mode & stat.S_ISVTX):
            is_ok, who = False, "Every user" if mode & 0o002 else "Its group"
            yield (
                "error" if mode & 0o002 else "warning",
                f"{who} can change {path}.",
                _run("chmod go-w", path),
            )
    nearest = next(filter(Path.exists, [home, *home.parents]))
    for path in [nearest] * is_sqlite + [*filter(Path.exists, ledger)]:
        if not os.access(path, os.R_OK | os.W_OK) or (path == nearest and not path.is_dir()):
            is_ok = False
            fix = "Run as its owner, make it writable, or set TAINTGUARD_HOME to a folder that is."
            yield "error", f"This user cannot keep a ledger in {path}.", fix
    if is_ok:
        yield "ok", "No other user can change the key, the ledger's files or the policy.", None


def _run(command: str, path: Path) -> str:
    return f"Run: {command} {shlex.quote(str(path))}"


def _ledger(found: Survey | None, fault: str | None, file: Path | None) -> _Results:
    if file and (kind := remote_filesystem(file)):
        summary = f"The ledger is on {kind}, where SQLite's WAL can be corrupted."
        yield "error", summary, "Move the home to a local disk, or use PostgreSQL."
    if fault:
        server = "Check the URL, that the server is running, and the role's rights in docs/ledger.md."
        fix = "Check the file's permissions. If it is damaged, restore a backup." if file else server
        yield "error", f"The ledger cannot be read: {fault.rstrip('.')}.", fix
    elif not found:
        summary = f"There is no ledger {f'in {file.parent}' if file else 'in that database'}."
        yield "warning", summary, "The first guard makes one. If one has run, give its --home or --ledger."
    elif found.is_read_only:
        yield (
            "error",
            "PostgreSQL is read-only for this role.",
            "Name the primary, and a role that may write.",
        )
    elif found.lacking:
        fix = " ".join(f"GRANT {right} TO <role>;" for right in found.lacking)
        yield "error", "The role lacks rights in PostgreSQL.", f"As the tables' owner, run: {fix}"
    elif found.version > found.latest:
        yield "error", "A newer taintguard wrote the ledger.", "Upgrade this one."
    elif found.version < found.latest:
        status: _Status = "warning" if found.can_migrate else "error"
        fix = "Back it up, upgrade every guard, and start one as the ledger's owner, which migrates it."
        yield status, f"The ledger's schema is at version {found.version} of {found.latest}.", fix
    else:
        yield "ok", f"{file or 'PostgreSQL'} answers, and its schema is current.", None


def _policy(path: Path | None) -> _Results:
    if path is None:
        yield "warning", "No policy was named, so none was checked.", "Run: taintguard doctor POLICY"
        return
    try:
        warnings = dict.fromkeys(lint.warnings_for(load_policy(read_file(path), path)))
    except PolicyError as error:
        yield "error", str(error), "Correct the path or the file. docs/policy.md describes its keys."
        return
    yield from (("warning", each, f"Edit {path}, unless that is meant.") for each in warnings)
    if not warnings:
        yield "ok", f"{path} loads, with no warnings.", None


def _versions() -> _Results:
    problems = [*_sqlite_problems(), *_package_problems()]
    yield from problems or [
        ("ok", f"Python {python_version()}, SQLite {sqlite3.sqlite_version} and the packages fit.", None)
    ]


def _sqlite_problems() -> _Results:
    fix = "Use a Python that is built with a recent, complete SQLite."
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        yield "error", f"SQLite is older than {'.'.join(map(str, _OLDEST_SQLITE))}.", fix
    with closing(sqlite3.connect(":memory:")) as database:
        if ("ENABLE_FTS5",) not in database.execute("PRAGMA compile_options").fetchall():
            yield "warning", "SQLite lacks FTS5, which the store of notes needs.", fix


def _package_problems() -> _Results:
    """Our own requirements use only >= and <, so no parser of versions is needed."""
    own = metadata.distribution("taintguard")
    if not _fits(python_version(), wanted := own.metadata["Requires-Python"]):
        yield "error", "This Python is not supported.", f"Use Python {wanted}."
    for line in dict.fromkeys(own.requires or ()):
        requirement, _, extra = line.partition(";")
        name = re.split(r"[^\w.-]", requirement)[0]
        fix, version = f"Run: pip install {shlex.quote(requirement.strip())}", None
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(name)
        if version is None and not extra:
            yield "error", f"{name} is not installed.", fix
        elif version and not _fits(version, requirement):
            # It may be installed for some other purpose than the extra.
            yield "warning" if extra else "error", f"{name} {version} is not a supported version.", fix


def _fits(version: str, requirement: str) -> bool:
    def numbers(text: str) -> list[int]:
        release = re.split(r"[^\d.]", text)[0].strip(".")
        return [*map(int, filter(None, release.split("."))), 0, 0, 0][:4]

    bounds = re.findall(r"(>=|<)\s*([\d.]+)", requirement)
    return all((numbers(version) >= numbers(bound)) == (sign == ">=") for sign, bound in bounds)
