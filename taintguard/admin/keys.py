"""Rotating the ledger's key, and retiring old ones."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from taintguard.admin.base import Base, as_datetime
from taintguard.errors import GuardError
from taintguard.labels import check_name
from taintguard.ledger.keys import KEYS_VARIABLE, SYNC_SECONDS, Key, Ring
from taintguard.ledger.registry import RETIREMENT, retiring
from taintguard.ledger.resealing import TABLES, count_by_key, reseal

QUIET_SECONDS = 2.0  # a busy process writes its events in half of this
_LATEST = 2**57  # microseconds; a damaged time can be past what a datetime holds

Role = Literal["writing", "reading", "staged", "retired", "lost", "missing"]


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyStatus:
    """`held`: this process has the master. The counts are of the rows that the key has sealed."""

    id: str
    role: Role
    added_at: datetime | None
    held: bool
    records: int
    events: int
    cells: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Retirement:
    """How many rows were sealed again, stay `unreadable` under the key, or were deleted with a lost one."""

    id: str
    records: int
    events: int
    cells: int
    unreadable: int
    deleted_cells: dict[str, int]  # by kind
    still_held: bool  # in TAINTGUARD_KEYS, from which only you can take it


class Keys(Base):
    def key_status(self) -> list[KeyStatus]:
        """Oldest first. It reads through the whole ledger."""
        ledger = self._ledger
        ledger.events.flush()
        ring = ledger.keys.sync(ledger.deadline())
        added = self._added()
        records, events, cells = (count_by_key(ledger, table) for table in TABLES)
        held = [key.id for key in ring.held]
        return [
            KeyStatus(
                id=each,
                role=_role(ring, each),
                added_at=added.get(each),
                held=each in held,
                records=records[each],
                events=events[each],
                cells=cells[each],
            )
            for each in dict.fromkeys([*ring.registered, *sorted(ring.retired), *held])
        ]

    def rotate_key(self) -> str:
        """Put a new key first in the key file, and return its id. All who share the file follow at once."""
        ledger = self._ledger
        ring = ledger.keys.sync(ledger.deadline())
        if not ledger.key_source.is_file:
            raise GuardError(f"Nothing was changed: only you can change {KEYS_VARIABLE}. {_next_steps(ring)}")
        with ledger.key_source.editing():
            key_id = ledger.key_source.add_first()
            ledger.keys.sync(ledger.deadline())  # registers it; after a crash, the next process to look does
        return key_id

    def retire_key(
        self, key_id: str, /, *, lost: bool = False, progress: Callable[[int, int], None] | None = None
    ) -> Retirement:
        """Seal all that needs a key under the writing one, and refuse that key from then on.

        `lost` gives up a key that nobody has: its cells are deleted, counts and revocations among them.
        """
        check_name(key_id, "a key's id")
        ledger = self._ledger
        ledger.events.flush()
        ring = ledger.keys.sync(ledger.deadline())
        _check_retirable(ring, key_id, lost, self._added())
        held = next((key for key in ring.held if key.id == key_id), None)
        resealed, deleted = Counter[str](), Counter[str]()
        if lost:
            deleted = self._give_up(key_id, ring)
        elif held and key_id in ring.missing:
            self._mend(held, ring)
        elif held and key_id in ring.sealers:
            resealed = self._move_from(held, progress or (lambda done, total: None))
        if held and ledger.key_source.is_file:
            with ledger.key_source.editing():
                ledger.key_source.remove(key_id)
        ledger.keys.sync(ledger.deadline())
        return Retirement(
            id=key_id,
            records=resealed["records"],
            events=resealed["events"],
            cells=resealed["cells"],
            unreadable=self._sealed_by(key_id),
            deleted_cells=dict(deleted),
            still_held=bool(held) and not ledger.key_source.is_file,
        )

    def _move_from(self, old: Key, progress: Callable[[int, int], None]) -> Counter[str]:
        ledger, done, total = self._ledger, 0, self._sealed_by(old.id)

        def advance(rows: int) -> None:
            nonlocal done
            progress(done := min(done + rows, total), total)

        resealed = reseal(ledger, old, advance)
        time.sleep(QUIET_SECONDS)
        if reseal(ledger, old, lambda rows: None).total():
            raise GuardError(
                f"A process still writes under {old.id}, so it was not retired. "
                "Put the new key first in every process, then try again."
            )
        writing = ledger.keys.sync(ledger.deadline()).writing
        if writing.id == old.id:
            raise GuardError(f"{old.id} has become the writing key again, so it was not retired.")
        ledger.backend.execute(retiring(old.id, old.finding_subkeys, writing), ledger.deadline())
        time.sleep(2 * SYNC_SECONDS)  # a process may write under it until it hears
        return resealed + reseal(ledger, old, lambda rows: None)

    def _mend(self, old: Key, ring: Ring) -> None:
        """It seals nothing again: whoever damaged the retirement may have forged rows too."""
        if self._sealed_by(old.id):
            raise GuardError(
                f"The retirement of {old.id} is damaged or forged, and there are rows under that key. If you "
                f"never retired it, delete that row of kind '{RETIREMENT}' from the table 'cells', and "
                "restart. If you did, delete the rows under it, and try again."
            )
        self._ledger.backend.execute(
            retiring(old.id, old.finding_subkeys, ring.writing), self._ledger.deadline()
        )

    def _give_up(self, key_id: str, ring: Ring) -> Counter[str]:
        """A cell that nobody can open would stop revocations and approvals from being read, for ever."""
        before = self._sealed_by(key_id)
        time.sleep(QUIET_SECONDS)
        if self._sealed_by(key_id) > before:
            raise GuardError(f"A process still writes under {key_id}, so it is not lost. Get it from there.")
        delete = "DELETE FROM {cells} WHERE key_id = ? AND kind <> ? RETURNING kind", [key_id, RETIREMENT]
        subkeys = next((key.finding_subkeys for key in ring.finding if key.id == key_id), b"")
        statements = [delete, *retiring(key_id, subkeys, ring.writing)]
        rows, *_ = self._ledger.backend.execute(statements, self._ledger.deadline())
        return Counter(str(kind) for (kind,) in rows)

    def _added(self) -> dict[str, datetime]:
        rows = self._ledger.backend.select("SELECT key_id, added_at FROM {keys}", (), self._ledger.deadline())
        return {str(each): as_datetime(at) for each, at in rows if isinstance(at, int) and 0 <= at < _LATEST}

    def _sealed_by(self, key_id: str) -> int:
        return sum(count_by_key(self._ledger, table)[key_id] for table in TABLES)


def _role(ring: Ring, key_id: str) -> Role:
    if key_id in ring.missing:
        return "missing"
    if key_id in ring.retired:
        return "retired" if any(key.id == key_id for key in ring.finding) else "lost"
    if key_id == ring.writing.id:
        return "writing"
    return "reading" if key_id in ring.registered else "staged"


def _check_retirable(ring: Ring, key_id: str, lost: bool, added: dict[str, datetime]) -> None:
    held = [key.id for key in ring.held]
    if key_id not in {*ring.registered, *ring.retired, *held}:
        raise GuardError("The ledger has no key with that id. `taintguard keys status` lists them.")
    if key_id == ring.writing.id:
        raise GuardError("That is the writing key. Run `taintguard keys rotate` first.")
    if lost and key_id in held:
        raise GuardError("This process has that key, so it is not lost.")
    if not lost and key_id not in held and key_id in ring.missing:
        raise GuardError(
            "This process lacks that key. Supply it or, if it is gone for good, retire it as lost."
        )
    if key_id in ring.sealers:
        if key_id not in ring.registered:
            raise GuardError("That key has never written, so just take it out.")
        is_later = ring.registered.index(key_id) > ring.registered.index(ring.writing.id)
        if is_later and added.get(key_id) != added.get(ring.writing.id):  # a new ledger takes several at once
            raise GuardError("That key is newer than the one that writes here. Put the newest key first.")


def _next_steps(ring: Ring) -> str:
    if staged := [key_id for key_id in ring.sealers if key_id not in ring.registered]:
        return f"Once every process has the key {staged[-1]}, move it first and restart them one by one."
    return (
        "Make a key with `openssl rand -base64 32`, add it LAST for every process, and restart them one by "
        "one. Only when all have it, move it first and restart them again."
    )
