"""Finding events, each time by an index and within a bound."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from taintguard.errors import GuardError, report
from taintguard.ledger import events
from taintguard.ledger.backend import EventRow
from taintguard.ledger.events import Event
from taintguard.ledger.ledger import Ledger
from taintguard.ledger.links import source_of
from taintguard.ledger.sql import batches, marks
from taintguard.lineage import ALWAYS, RUN

_EVENTS = f"SELECT {', '.join(EventRow._fields)} FROM {{events}}"
_RECENT_EVENTS = 20_000


class Damaged(NamedTuple):
    """An event that was edited, or whose key this process lacks. Nothing in its row can be believed."""

    number: int | None


class History:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        ledger.events.flush()

    def _select(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.ledger.backend.select(query, parameters, self.ledger.deadline())

    def _events(self, condition: str, *parameters: object) -> list[Event | Damaged]:
        return [*map(self._unseal, self._select(f"{_EVENTS} WHERE {condition}", *parameters))]

    def _unseal(self, columns: tuple[Any, ...]) -> Event | Damaged:
        row = EventRow(*columns)
        return events.unseal(row, self.ledger.keys) or Damaged(
            row.number if type(row.number) is int else None
        )

    def run_id(self, typed: object) -> str:
        """The one run whose id starts or ends with what a person typed."""
        if not isinstance(typed, str) or not re.fullmatch("[0-9a-f]{6,32}", typed := typed.strip().lower()):
            raise ValueError("a run's id is 32 hexadecimal digits; give at least its first or last 6")
        if len(typed) == 32:
            return typed
        starting = "SELECT DISTINCT run_id FROM {events} WHERE run_id >= ? AND run_id < ? ORDER BY 1 LIMIT 2"
        ending = "SELECT run_id FROM {events} WHERE substr(run_id, 27) = ? AND kind = 'start'"
        found = {str(run) for (run,) in self._select(starting, typed, typed + "g")}
        found |= {str(run) for (run,) in self._select(ending, typed[-6:]) if str(run).endswith(typed)}
        if len(found) > 1:
            raise GuardError("Several runs have such an id. Ids start with a time, so give the last digits.")
        if not found:
            raise GuardError("No run has such an id. Its events may have been pruned.")
        return found.pop()

    def latest_runs(self, before: str, most: int) -> list[str]:
        query = "SELECT DISTINCT run_id FROM {events} WHERE run_id < ? ORDER BY run_id DESC LIMIT ?"
        return [str(run) for (run,) in self._select(query, before, most)]

    def count_runs(self, since: int, until: int) -> int:
        """Of those that began between these times, with which their ids begin."""
        runs = "SELECT DISTINCT run_id FROM {events} WHERE run_id >= ? AND run_id < ?"
        return int(
            self._select(f"SELECT count(*) FROM ({runs}) AS runs", f"{since:014x}", f"{until:014x}")[0][0]
        )

    def of_run(self, run: str, most: int, *, after: int = -1) -> list[Event | Damaged]:
        return self._events("run_id = ? AND number > ? ORDER BY number LIMIT ?", run, after, most)

    def last_of(self, run: str) -> list[Event | Damaged]:
        return self._events("run_id = ? ORDER BY number DESC LIMIT 1", run)

    def beginnings(self, runs: Sequence[str], most: int) -> Iterator[tuple[str, list[Event | Damaged]]]:
        """As `of_run` for each, in two queries unless one is long."""
        for batch in batches(runs):
            among = f"WHERE run_id IN {marks(batch)} AND number"
            long = {*self._select(f"SELECT DISTINCT run_id FROM {{events}} {among} >= ?", *batch, most)}
            found = {run: self.of_run(run, most) for (run,) in long}
            for row in self._select(f"{_EVENTS} {among} < ? ORDER BY run_id, number", *batch, most):
                if row[:1] not in long:
                    found.setdefault(row[0], []).append(self._unseal(row))
            yield from ((run, found[run]) for run in batch if found.get(run))

    def of_runs(self, runs: Iterable[str], kinds: Sequence[str], most: int) -> list[Event | Damaged]:
        """Those of the latest runs first."""
        found: list[Event | Damaged] = []
        for batch in batches(sorted(runs, reverse=True)):
            condition = f"run_id IN {marks(batch)} AND kind IN {marks(kinds)}"
            found += self._events(
                f"{condition} ORDER BY run_id DESC, number DESC LIMIT ?", *batch, *kinds, most - len(found)
            )
        return found

    def numbered(self, places: Iterable[tuple[str, int]]) -> Iterator[Event | Damaged]:
        for batch in batches(sorted(set(places))):
            asked = ",".join(["(CAST(? AS text), CAST(? AS bigint))"] * len(batch))
            yield from self._events(
                f"""seq IN (SELECT seq FROM (VALUES {asked}) AS asked
                CROSS JOIN {{events}} WHERE run_id = column1 AND number = column2)""",
                *[part for place in batch for part in place],
            )

    def recent(self, kind: str) -> list[Event]:
        """Among the last events written. This finds those from before events had tags."""
        newest = f"seq > (SELECT max(seq) FROM {{events}}) - {_RECENT_EVENTS}"
        return sound(self._events(f"{newest} AND kind = ?", kind))

    def tagged(
        self, kind: str, names: Iterable[str], most: int, *, until: int = ALWAYS
    ) -> list[tuple[str, int]]:
        """The run and number of the latest events with one of these tags, newest first."""
        query = """SELECT at, run_id, source_at FROM {links} WHERE source = ? AND at <= ?
            ORDER BY at DESC, run_id DESC, source_at DESC LIMIT ?"""
        keys = self.ledger.keys.follow(self.ledger.deadline()).finding
        sources = [source_of(key, kind, name) for name in names for key in keys]
        rows = {row for source in sources for row in self._select(query, source, until, most)}
        whole = [row for row in rows if tuple(map(type, row)) == (int, str, int)]
        if len(whole) < len(rows):
            report("Some links in the ledger are damaged, so events may be missing from the answer.")
        return [(run, number) for _, run, number in sorted(whole, reverse=True)[:most]]

    def readers(self, run: str, since: int, most: int) -> list[str]:
        """The latest runs to take in what `run` wrote, sent or saved at `since` or later."""
        query = """SELECT run_id FROM {links} WHERE source = ? AND source_at >= ? AND source_at < ?
            ORDER BY at DESC LIMIT ?"""
        return [str(each) for (each,) in self._select(query, self._source(run), since, ALWAYS, most)]

    def relatives(self, run: str, most: int) -> list[str]:
        """The runs nested in it and, unless it is isolated, its parent."""
        query = "SELECT run_id FROM {links} WHERE source = ? AND source_at = ? ORDER BY at LIMIT ?"
        return [*{str(each): 0 for (each,) in self._select(query, self._source(run), ALWAYS, most)}]

    def _source(self, run: str) -> bytes:
        return source_of(self.ledger.keys.writing, RUN, run)


def sound(found: Iterable[Event | Damaged]) -> list[Event]:
    return [each for each in found if isinstance(each, Event)]
