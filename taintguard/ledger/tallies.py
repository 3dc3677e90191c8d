"""Counts by the hour, since sealed events cannot be summed in SQL. They name no principal."""

import logging
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec

from taintguard.errors import LedgerError
from taintguard.labels import PRINCIPAL, kind_of
from taintguard.ledger.cells import Cell, Cells, decoder, held_in
from taintguard.ledger.events import Event

HOUR = 3_600_000_000
LIFETIME = 90 * 24 * HOUR
MAX_NAMES = 200  # of one topic in one hour
OTHERS = ""  # the name under which the rest are counted
_MAX_WAITING_HOURS = 48
_MAX_BATCHES = 64

Counts = defaultdict[str, Counter[str]]  # by topic and name


class Tally(msgspec.Struct):
    hour: int
    counts: dict[str, dict[str, int]] = {}
    batches: list[str] = []  # the latest that it holds, so that one which is sent again counts once


_decode = decoder(Tally)


class Tallies:
    """Only the thread that is writing events adds to them."""

    def __init__(self, cells: Cells, deadline: Callable[[], float]) -> None:
        self._cells = cells
        self._deadline = deadline
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._waiting: dict[int, Counts] = {}
        self._sending: dict[int, tuple[str, Counts]] = {}
        self._is_failing = False

    def count(self, events: Iterable[Event]) -> None:
        """These are in the ledger."""
        if self._process != os.getpid():
            self._reset()  # what was waiting is the parent's to write
        for event in events:
            for topic, name, number in _counts_of(event):
                if (hour := event.at // HOUR) not in self._waiting:
                    self._waiting[hour] = defaultdict(Counter)
                self._waiting[hour][topic][name] += number

    def save(self) -> None:
        """In transactions of their own, so that a fault here costs no event."""
        if self._process != os.getpid():
            self._reset()
        fault, deadline = None, self._deadline()
        for hour in sorted({*self._waiting, *self._sending}, reverse=True):
            try:
                self._save(hour, deadline)
            except LedgerError as error:
                fault = error
        for hour in sorted({*self._waiting, *self._sending})[:-_MAX_WAITING_HOURS]:
            self._waiting.pop(hour, None)
            self._sending.pop(hour, None)
        for counts in self._waiting.values():
            counts.update({topic: _bounded(names) for topic, names in counts.items()})
        was_failing, self._is_failing = self._is_failing, fault is not None
        if fault and not was_failing:
            # Logged only: no protection rests on them.
            logging.getLogger("taintguard").warning("The overview's counts are behind: %s.", fault)

    def _save(self, hour: int, deadline: float) -> None:
        while hour in self._sending or hour in self._waiting:
            if hour not in self._sending:
                self._sending[hour] = secrets.token_hex(6), self._waiting.pop(hour)
            self._cells.change([str(hour)], partial(_merged, hour, *self._sending[hour]), deadline)
            del self._sending[hour]

    def since(self, at: int) -> Iterator[Tally | None]:
        """From the hour that holds `at`, with None for each of any time that cannot be read."""
        for cell in self._cells.all(self._deadline()):
            if cell is None or (cell.expires_at or 0) - LIFETIME > at - HOUR:
                yield held_in(cell, _decode)


def _merged(hour: int, batch: str, counts: Counts, cells: dict[str, Cell]) -> dict[str, Cell]:
    tally = _decode(cells[str(hour)].data) if cells else Tally(hour)
    if batch not in tally.batches:
        tally.batches = [*tally.batches, batch][-_MAX_BATCHES:]
        for topic, names in counts.items():
            tally.counts[topic] = _bounded(names + Counter(tally.counts.get(topic)))
    return {str(hour): Cell(msgspec.json.encode(tally), hour * HOUR + LIFETIME)}


def _bounded(names: Counter[str]) -> Counter[str]:
    if len(names) <= MAX_NAMES:
        return names
    kept = Counter(dict(names.most_common(MAX_NAMES - 1)))
    kept[OTHERS] += names.total() - kept.total()
    return kept


def _counts_of(event: Event) -> Iterator[tuple[str, str, int]]:
    details = event.details
    if not event.trail:
        return
    if event.kind == "start":
        yield "runs", details["agent"] or OTHERS, 1
    elif event.kind == "decision":
        yield "verdicts", details["verdict"], 1
        if details["verdict"] == "allow" and "would_be" in details:
            yield f"would {details['would_be']}", details["tool"], 1
    elif event.kind in ("read", "receive", "result", "observe"):
        if event.kind == "read" and details["items"]:
            yield "labelled", details["store"], details["labelled"]
            yield "unlabelled", details["store"], details["items"] - details["labelled"]
        for origin in set(event.trail.distrusted).intersection(event.trail.origins):
            yield "origins", PRINCIPAL if kind_of(origin) == PRINCIPAL else origin, 1
