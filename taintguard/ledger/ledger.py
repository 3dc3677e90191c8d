"""Sealing, finding and replacing records, whatever database holds them."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import cast

import msgspec

from taintguard.errors import LedgerError
from taintguard.ledger import events, records
from taintguard.ledger.approvals import Approvals
from taintguard.ledger.backend import Backend, Committed, RowId
from taintguard.ledger.cells import Cells
from taintguard.ledger.counters import Counters
from taintguard.ledger.events import Event, EventQueue, Queued
from taintguard.ledger.keyfile import KeySource
from taintguard.ledger.keys import Key, Keyring
from taintguard.ledger.lessons import Lessons
from taintguard.ledger.links import Links
from taintguard.ledger.measured import Measured
from taintguard.ledger.pauses import Pauses
from taintguard.ledger.receipts import Receipts
from taintguard.ledger.records import UNKEYED, Item, Record
from taintguard.ledger.registry import open_keyring
from taintguard.ledger.revocations import Revocations
from taintguard.ledger.runs import SavedRuns
from taintguard.ledger.sql import inserts
from taintguard.ledger.sqlite import SqliteBackend
from taintguard.ledger.tallies import Tallies
from taintguard.lineage import Link
from taintguard.telemetry.metrics import Metrics

FILE_NAME = "ledger.db"
_OPENING_SECONDS = 5.0  # the least that opening may take, however short the timeout for look-ups
# Where the records of an item's key are and, failing those, the others that count. Oldest key first.
_Question = tuple[tuple[bytes, ...], tuple[bytes, ...]]


class Proof(msgspec.Struct, frozen=True):
    """The records of one item, oldest first."""

    records: list[Record]
    by_key: bool = False
    damaged: bool = False
    erased: bool = False


class Ledger:
    def __init__(self, backend: Backend, key_source: KeySource, timeout: float, deadline: float) -> None:
        self._measured = Measured(backend)
        self.backend = backend = cast(Backend, self._measured)
        self.key_source = key_source
        self.keys = keys = open_keyring(backend, key_source, timeout, deadline)
        self._timeout = timeout
        self.links = Links(backend, keys, timeout)
        self.revocations = Revocations(Cells(backend, keys, "revocation"), self.links)
        self.receipts = Receipts(backend, keys, self.revocations.seen)
        self.tallies = Tallies(Cells(backend, keys, "tally"), lambda: time.monotonic() + timeout)
        write = partial(_write_events, backend, keys, self.links, self.tallies, self.receipts, timeout)
        self.events = EventQueue(write, self.tallies.save)
        self.counters = Counters(Cells(backend, keys, "counter"))
        self.approvals = Approvals(Cells(backend, keys, "approval"))
        self.pauses = Pauses(Cells(backend, keys, "pause"))
        self.runs = SavedRuns(Cells(backend, keys, "run"))
        self.lessons = Lessons(Cells(backend, keys, "lesson"))
        self.messages = Cells(backend, keys, "message")
        self.aliases = Cells(backend, keys, "alias")  # other names of a saved run; each holds its id

    def measure_with(self, metrics: Metrics) -> None:
        self._measured.metrics = metrics

    @classmethod
    def open(
        cls, home: Path, timeout: float, url: str | None = None, *, create: bool = True, fsync: bool = False
    ) -> "Ledger":
        deadline = time.monotonic() + max(timeout, _OPENING_SECONDS)
        try:
            backend = _open_backend(home, url, deadline, create, fsync)
            try:
                return cls(backend, KeySource(home / "key"), timeout, deadline)
            except BaseException:
                backend.close()
                raise
        except OSError as error:
            raise LedgerError(
                f"Cannot use {error.filename or home}: {error.strerror}. "
                "Set TAINTGUARD_HOME, or Guard(home=...), to a folder that you can write."
            ) from None

    def deadline(self) -> float:
        """Taken when a call begins, so that time spent waiting for a thread counts too."""
        return time.monotonic() + self._timeout

    def commit(
        self, writes: Sequence[tuple[Item, Record]], deadline: float, links: Sequence[Link] = ()
    ) -> list[Committed]:
        """Add records. Each replaces earlier ones only once the store has taken its item."""
        rows, rivals, ring = [], [], self.keys.follow(deadline)
        for item, record in writes:
            addresses = [item.address(key, record.claim) for key in ring.finding]
            rows.append(records.seal(record, addresses[0], ring.writing))
            rivals.append(addresses)
        also = self.links.statements(links, pin=True) if links else ()
        return self.backend.add_records(rows, rivals, deadline, also)

    def retire(self, replaced: Sequence[RowId], deadline: float) -> None:
        self.backend.remove_records(replaced, deadline)

    def look_up(self, items: Sequence[Item], deadline: float) -> list[Proof]:
        """In one query. Equal items get the same `Proof` object."""
        finding = self.keys.follow(deadline).finding
        questions = []
        opened: dict[bytes, list[Record | None]] = {}  # by prefix
        for item in items:
            questions.append(question := _prefixes(finding, item))
            for prefix in question[0] + question[1]:
                opened[prefix] = []
        rows = iter(self.backend.find_records([*opened], deadline))
        self.revocations.refresh_if_due(deadline, is_reachable=True)
        for its in opened.values():
            for row in next(rows):
                its.append(records.unseal(row, self.keys))
        proofs: dict[_Question, Proof] = {}
        for question in questions:
            if question not in proofs:
                proofs[question] = _proof(question, opened)
        return [*map(proofs.__getitem__, questions)]

    def events_of(self, run_id: str) -> list[Event | None]:
        """A run's events in order, with None for each that was tampered with."""
        self.events.flush()
        return [events.unseal(row, self.keys) for row in self.backend.events_of(run_id, self.deadline())]

    def events_of_kind(self, kind: str, *, since: int = 0) -> Iterator[Event | None]:
        """As `events_of`, for every run, from the time `since`."""
        after = 0
        while page := self.backend.events_of_kind(kind, since, after, self.deadline()):
            after = page[-1][0]
            yield from (events.unseal(row, self.keys) for _, row in page)

    def close(self) -> None:
        self.revocations.close()
        try:
            self.events.close()
        finally:
            self.backend.close()


def _prefixes(finding: Sequence[Key], item: Item) -> _Question:
    keyed: tuple[bytes, ...] = ()
    others: tuple[bytes, ...] = ()
    for key in reversed(finding):
        fingerprint = item.fingerprint(key)
        if item.key is None:
            others += (fingerprint,)
        else:
            keyed += (fingerprint + item.key_slot(key, item.key),)
            others += (fingerprint + UNKEYED,)
    return keyed, others


def _proof(question: _Question, opened: Mapping[bytes, list[Record | None]]) -> Proof:
    found: list[Record | None] = []
    for prefix in question[0]:
        found += opened[prefix]
    if not (by_key := bool(found)):
        for prefix in question[1]:
            found += opened[prefix]
    sound = [*filter(None, found)]
    # The damaged one may have been the least trusted, so the rest prove nothing.
    damaged, erased = len(sound) < len(found), records.ERASED in sound
    return Proof([] if damaged or erased else sound, by_key, damaged, erased)


def home_folder(home: str | os.PathLike[str] | None) -> Path:
    if chosen := home or os.environ.get("TAINTGUARD_HOME"):
        # It would become a folder named after the password. `Path` has made one slash of two.
        if re.match(r"postgres[\w+]*:[/\\]", os.fspath(chosen)):
            raise LedgerError("The home is a folder, not a URL. Give the URL as ledger=, --ledger or --to.")
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path  # slow to import, and servers seldom need it

    return user_data_path("taintguard", appauthor=False)


def existing_file(home: Path) -> Path:
    if not (home / FILE_NAME).exists():
        raise LedgerError(
            f"There is no ledger in {home}. Name the guard's home with --home or TAINTGUARD_HOME."
        )
    return home / FILE_NAME


def checked_url(url: object) -> str:
    if not isinstance(url, str) or not url.startswith(("postgresql://", "postgres://")):
        raise LedgerError(
            "A ledger's URL must be a string that starts with postgresql:// or postgres://. "
            "For SQLite, leave it out and name the home folder."
        )
    return url


def _open_backend(home: Path, url: str | None, deadline: float, create: bool, fsync: bool) -> Backend:
    if url is None:
        path = home / FILE_NAME if create else existing_file(home)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return SqliteBackend(path, deadline, fsync=fsync)
    url = checked_url(url)
    from taintguard.ledger.postgres import PostgresBackend  # needs the extra

    return PostgresBackend(url, deadline, create=create, fsync=fsync)


def _write_events(
    backend: Backend,
    keys: Keyring,
    links: Links,
    tallies: Tallies,
    receipts: Receipts,
    timeout: float,
    batch: Sequence[Queued],
) -> None:
    deadline = time.monotonic() + timeout
    ring = keys.follow(deadline)
    key, hashing = ring.writing, ring.oldest
    steps = [each for each in batch if isinstance(each, Event)]
    descents = [link for each in batch if isinstance(each, list) for link in each]
    for each in steps:
        events.finish(each, hashing)
    rows = [events.seal(each, key, hashing) for each in steps]
    also = links.statements(chain(descents, *map(events.tags_of, steps)), key=key)
    receipt, confirm = receipts.seal(rows, descents, key)
    backend.add_events(rows, deadline, also + inserts("cells", [receipt]))
    confirm()
    tallies.count(steps)
