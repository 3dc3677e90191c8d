"""Format 1 of an event, and the batches in which events are written."""

import atexit
import os
import secrets
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from taintguard.errors import GuardWarning, LedgerError, report
from taintguard.ledger.backend import EventRow
from taintguard.ledger.keys import Key, Keyring
from taintguard.ledger.records import UNREADABLE
from taintguard.ledger.trails import Draft, Trail
from taintguard.lineage import AGENT, JUDGED, SPEAKER, VALUE, VERDICT, Link
from taintguard.values.forms import read_form

VERSION = 1
BATCH_SIZE = 512
BATCH_SECONDS = 1.0
MAX_WAITING = 100_000
MAX_VALUE_LENGTH = 2048  # characters; an event holds the hash of no longer value


class Event(msgspec.Struct):
    """One step of a run. `number` counts a run's events from 0, so that a missing one shows."""

    run_id: str
    number: int
    at: int
    kind: str
    details: dict[str, Any]
    values: Collection[str] = ()  # kept only as keyed hashes: in details["values"], and as its tags
    trail: Trail | None = None  # events of earlier versions have none
    draft: Draft | None = None  # of its trail; never stored

    @property
    def id(self) -> str:
        return f"{self.run_id}-{self.number}"


Queued = Event | list[Link]


def finish(event: Event, key: Key) -> None:
    """What its run left for the writing thread to do."""
    if draft := event.draft:
        event.values = set(map(read_form, event.values))
        event.trail, event.draft = draft.finished(key), None


def verdict_tag(decision: Event) -> str | None:
    verdict: str = decision.details["verdict"]
    return verdict if verdict != "allow" else "observed" if "would_be" in decision.details else None


def tags_of(event: Event) -> list[Link]:
    """Names by which it can be found. In these links, `source_at` is the event's number."""
    if not event.trail:
        return []
    run, number, written_at = event.run_id, event.number, event.trail.written_at
    kind, at = (VALUE, written_at) if written_at else (JUDGED, event.at)
    tags = [Link(kind, value, number, run, at) for value in event.values]
    if event.kind == "start":
        at = int(run[:14], 16)  # so that they sort as ids do
        tags += [
            Link(kind, name, number, run, at) for kind in (AGENT, SPEAKER) if (name := event.details[kind])
        ]
    elif event.kind == "decision" and (tag := verdict_tag(event)):
        tags.append(Link(VERDICT, tag, number, run, event.at))
    return tags


def seal(event: Event, key: Key, hashing: Key | None = None) -> EventRow:
    details = {**event.details, "trail": event.trail} if event.trail else event.details
    if event.values:
        details = {**details, "values": sorted(map((hashing or key).value_hash, event.values))}
    sealed = key.seal(msgspec.json.encode(details), _context(event))
    return EventRow(event.run_id, event.number, event.at, event.kind, VERSION, key.id, sealed)


def unseal(row: EventRow, keys: Keyring) -> Event | None:
    key = keys.sealer(row.key_id)
    if key is None or row.version != VERSION or not (data := key.unseal(row.sealed, _context(row))):
        return None
    try:
        details = msgspec.json.decode(data, type=dict[str, Any])
        trail = msgspec.convert(details.pop("trail"), Trail) if "trail" in details else None
    except UNREADABLE:
        return None
    return Event(row.run_id, row.number, row.at, row.kind, details, trail=trail)


def _context(event: Event | EventRow) -> bytes:
    return f"event {VERSION} {event.run_id} {event.number} {event.at} {event.kind}".encode()


class EventQueue:
    """Takes events without waiting. A thread writes them within a second, and exits when there are none."""

    def __init__(
        self, write: Callable[[Sequence[Queued]], None], settle: Callable[[], None] = lambda: None
    ) -> None:
        self._write = write
        self._settle = settle  # once all that was waiting is written
        self._closed = False
        self._branch = 0
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        self._waiting: deque[Queued] = deque()
        self._lock = threading.Lock()
        self._flushing = threading.Lock()
        self._batch_is_full = threading.Event()
        self._has_thread = False
        self._is_dropping = False

    def numbered(self, number: int) -> int:
        """A run's count of its events, as this process stores it."""
        return self._branch + number

    def add(self, event: Queued) -> None:
        with self._lock:
            if (waiting := len(self._waiting)) < MAX_WAITING and not self._closed:
                self._waiting.append(event)
                self._is_dropping = False
                if waiting == BATCH_SIZE:
                    self._batch_is_full.set()
                if not self._has_thread:
                    with suppress(RuntimeError):  # no thread can start at shutdown, when `atexit` flushes
                        threading.Thread(target=self._work, name="taintguard-events", daemon=False).start()
                        self._has_thread = True
                return
            was_dropping, self._is_dropping = self._is_dropping, True
        if not was_dropping:
            cause = "the guard is closed" if self._closed else "the ledger has not taken the earlier ones"
            report(f"Events are being dropped: {cause}.")

    def flush(self) -> None:
        with self._flushing:
            remaining = len(self._waiting)
            while remaining > 0:
                batch = [self._waiting.popleft() for _ in range(min(remaining, BATCH_SIZE))]
                remaining -= len(batch)
                try:
                    self._write(batch)
                except LedgerError as error:
                    self._waiting.extendleft(reversed(batch))
                    report(f"Events could not be written to the ledger: {error}.")
                    return
                except GuardWarning:
                    self._waiting.extendleft(reversed(batch))
                    raise
                except Exception as error:  # it would fail again, and hold up all that come after
                    report(f"A batch of events is lost: {type(error).__name__}.")
            self._settle()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        try:
            self.flush()
        finally:
            with self._flushing:
                self._waiting.clear()
            self._batch_is_full.set()

    def _work(self) -> None:
        while True:
            # Not a daemon, and watching for the exit, because `multiprocessing` skips `atexit` in a fork.
            due = time.monotonic() + BATCH_SECONDS
            while threading.main_thread().is_alive() and time.monotonic() < due:
                if self._batch_is_full.wait(0.05):
                    break
            self._batch_is_full.clear()
            with suppress(GuardWarning):  # where warnings are errors; it is in the log already
                self.flush()
            with self._lock:
                if not self._waiting or not threading.main_thread().is_alive():
                    self._has_thread = False
                    return


_queues: "weakref.WeakSet[EventQueue]" = weakref.WeakSet()


@atexit.register
def _flush_at_exit() -> None:
    for queue in list(_queues):
        queue.flush()


def _reset_in_child() -> None:
    for queue in _queues:
        queue._reset()  # what is waiting is the parent's to write
        queue._branch = (secrets.randbits(30) + 1) << 32  # both sides may go on with one run


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
