"""What runs had taken in by a given time. It keeps what it loads, and loads only so much."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from taintguard.admin.steps import origins_in, trail_of, with_gaps
from taintguard.ledger.events import Event
from taintguard.ledger.history import History, sound
from taintguard.lineage import Author

_MAX_RUNS = 1000
_MAX_EVENTS = 30_000
_MAX_RELATIVES = 200
_INTAKE = ("observe", "result", "read", "receive", "resume", "inherit")


class Pasts:
    def __init__(self, history: History) -> None:
        self._history = history
        self._events: dict[str, list[Event]] = {}
        self._writes: dict[tuple[str, int | None], Event] = {}
        self._with_gaps: set[str] = set()
        self._room = _MAX_EVENTS
        self.is_cut_short = False

    def _load(self, run: str) -> list[Event]:
        if run not in self._events:
            if self._room <= 0 or len(self._events) >= _MAX_RUNS:
                self.is_cut_short = True
                return []
            found = self._history.of_run(run, self._room)
            self._room -= len(found)
            self.is_cut_short |= self._room <= 0
            events = self._events[run] = sorted(sound(found), key=lambda event: event.at)
            if not events or len([*with_gaps(found)]) > len(events):
                self._with_gaps.add(run)
            self._writes |= {(run, trail_of(e).written_at): e for e in events if e.kind in ("write", "send")}
        return self._events[run]

    def events(self, run: str, until: int) -> list[Event]:
        events = self._load(run)
        return events[: bisect_right(events, until, key=lambda event: event.at)]

    def who(self, run: str) -> dict[str, Any]:
        events = self._load(run)
        return events[0].details if events and events[0].kind == "start" else {}

    def origins(self, run: str, until: int) -> set[str]:
        """Those of its label."""
        own = (origin for event in self.events(run, until) for origin in trail_of(event).gained)
        return {*own, *(origin for event in self.intake(run, until)[0] for origin in origins_in(event))}

    def intake(self, run: str, until: int, *, with_isolated: bool = False) -> tuple[list[Event], bool]:
        """By it and the runs whose context it shares, oldest first; and whether any event is lost."""
        family, waiting = {run}, [run]
        while waiting:
            each = waiting.pop()
            parent = self.who(each).get("parent")
            relatives = self._history.relatives(each, _MAX_RELATIVES) if self._load(each) else []
            self.is_cut_short |= len(relatives) == _MAX_RELATIVES
            for other in {*relatives, parent or each} - family:
                if other == parent or with_isolated or not self.who(other).get("isolated"):
                    family.add(other)
                    waiting.append(other)
        events = [event for each in family for event in self.events(each, until) if event.kind in _INTAKE]
        return sorted(events, key=lambda event: event.at), not self._with_gaps.isdisjoint(family)

    def taken_by(self, event: Event) -> Iterator[tuple[Event, Author, Event | None]]:
        """With each author whose words it took in, and the event that wrote or sent them, if that is left."""
        for author in dict.fromkeys(trail_of(event).authors):
            self._load(author.run)
            if author.run in self._events:
                yield event, author, self._writes.get((author.run, author.at))
