"""Matching the keys that a process is given with those that the ledger has used and retired.

A retired key keeps its row in `keys`, so that the loss of the cell with its finding subkeys shows.
"""

from collections.abc import Sequence
from functools import partial

from taintguard.errors import LedgerError, report
from taintguard.ledger import cells
from taintguard.ledger.backend import Backend, CellRow, Sql
from taintguard.ledger.keyfile import KeySource
from taintguard.ledger.keys import KEYS_VARIABLE, Key, Keyring, Ring
from taintguard.ledger.sql import inserts

RETIREMENT = "retirement"  # the kind of cell
_PREFIX = b"retired "  # of its address: in clear, so that a process with only the retired key can tell


def open_keyring(backend: Backend, source: KeySource, timeout: float, deadline: float) -> Keyring:
    keys = Keyring(source.stamp, partial(_load, backend, source), timeout)
    keys.sync(deadline)
    source.report_if_exposed()
    return keys


def retiring(key_id: str, finding_subkeys: bytes, writing: Key) -> list[Sql]:
    """With no subkeys, for a key that is lost."""
    address = _PREFIX + key_id.encode()
    row = cells.seal(address, RETIREMENT, cells.Cell(finding_subkeys), writing)
    return [("DELETE FROM {cells} WHERE address = ?", [address]), *inserts("cells", [row])]


def _load(backend: Backend, source: KeySource, before: Ring, deadline: float) -> Ring:
    remedy = f"Put the ledger's key in {KEYS_VARIABLE}, or copy its key file to {source.path}."
    while True:  # again after registering, which another process may do first with a key of its own
        # In this order: a key is in the file before it is registered, and retired before it leaves the file.
        registered = tuple(map(str, backend.key_ids(deadline)))
        if not (before.held or registered) and source.stamp() is None:
            source.create()  # never for a ledger in use: a new key would only hide the loss of the old one
        stamp = source.stamp()
        held = _held(source, before, registered) if stamp != before.stamp else before.held
        ring = ring_of(before, stamp, held, registered, backend.cells_of_kind(RETIREMENT, deadline))
        shared = [key_id for key_id in ring.sealers if key_id in registered]
        # A key that only reads is not registered, or handing it out would shut out those who still lack it.
        wanted = [*shared, ring.writing.id] if shared else [] if registered else [*ring.sealers][::-1]
        if set(wanted) <= set(registered):
            break
        backend.add_key_ids(wanted, deadline)
    if not shared and not before.held:
        given = "none of the keys supplied is its own" if held else "no key was supplied"
        if any(key.id in ring.retired for key in held):
            given = "the key supplied is retired"
        raise LedgerError(f"The ledger is already in use, and {given}. {remedy}")
    if held[0].id in ring.retired - before.retired:
        result = "writes under its next" if ring.sealers else "can neither read nor write labels"
        report(f"This process's first key, {held[0].id}, is retired, so it {result}. {remedy}")
    elif ring.missing - before.missing:
        report(
            "This process lacks one of the ledger's keys, or several. While keys are missing, their labels "
            f"read as unknown and limits cannot be counted. {remedy} `taintguard keys status` says more."
        )
    return ring


def _held(source: KeySource, before: Ring, registered: Sequence[str]) -> tuple[Key, ...]:
    """A running process outlasts a key file that is gone or spoilt."""
    if not before.held:
        return tuple(map(Key, source.masters()))
    try:
        keys = tuple(map(Key, source.masters()))
        if not keys or any(key.id in registered and key.id not in before.retired for key in keys):
            return keys or before.held
        fault = "It holds none of the ledger's current keys."
    except (LedgerError, OSError) as error:
        fault = str(error)
    report(f"The key file has changed, but this process keeps the keys that it had. {fault}")
    return before.held


def ring_of(
    before: Ring, stamp: object, held: tuple[Key, ...], registered: tuple[str, ...], rows: list[CellRow]
) -> Ring:
    """What a process has learned of retirements, no edit of the ledger makes it forget."""
    retirements = {
        row.address.removeprefix(_PREFIX).decode(errors="replace"): row
        for row in rows
        if isinstance(row.address, bytes) and row.address.startswith(_PREFIX)
    }
    retired = before.retired.union(retirements)
    sealers = {key.id: key for key in held if key.id not in retired}
    opened = {key_id: cell for key_id, row in retirements.items() if (cell := cells.unseal(row, sealers))}
    finding = dict(sealers)
    for key in (*held, *before.finding):
        finding.setdefault(key.id, key)
    for key_id, cell in opened.items():
        if cell.data and key_id not in finding:
            finding[key_id] = Key.retired(key_id, cell.data)
    proven = before.proven_retired.union(opened)
    missing = retired.union(registered).difference(sealers, proven)
    return Ring(stamp, held, sealers, tuple(finding.values()), registered, retired, proven, missing)
