"""One atomic change to cells whose names are known only as they are read."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

import msgspec

from taintguard.errors import LedgerError
from taintguard.ledger.cells import Cell, Cells, decoder

_Value = TypeVar("_Value")
_NAMES_PER_READ = 500


class _NotLocked(Exception):
    """A step needs a cell that its transaction does not hold."""


class Transaction:
    """Cells as JSON. What is put is seen by later reads."""

    def __init__(self, fetch: Callable[[list[str]], dict[str, Cell]]) -> None:
        self._fetch = fetch
        self.seen: dict[str, Cell | None] = {}
        self.written: dict[str, Cell] = {}

    def load(self, names: Collection[str]) -> None:
        """Read many at once, ahead of `get`."""
        missing = [name for name in names if name not in self.seen]
        for first in range(0, len(missing), _NAMES_PER_READ):
            page = missing[first : first + _NAMES_PER_READ]
            self.seen |= dict.fromkeys(page)
            self.seen |= self._fetch(page)

    def get(self, name: str, kind: type[_Value]) -> _Value | None:
        self.load([name])
        cell = self.written.get(name) or self.seen[name]
        return decoder(kind)(cell.data) if cell else None

    def put(self, name: str, value: object, expires_at: int | None = None) -> None:
        self.load([name])
        self.written[name] = Cell(msgspec.json.encode(value), expires_at)


def transact(cells: Cells, step: Callable[[Transaction], _Value], deadline: float) -> _Value:
    """Rehearse `step` to learn its cells; if it writes, do it again with them locked. It may run often."""
    rehearsal = Transaction(lambda names: cells.read(names, deadline))
    result = step(rehearsal)
    if not rehearsal.written:
        return result
    names, results = set(rehearsal.seen), list[_Value]()

    def change(locked: dict[str, Cell]) -> dict[str, Cell]:
        def fetch(wanted: list[str]) -> dict[str, Cell]:
            if not names.issuperset(wanted):
                names.update(wanted)
                raise _NotLocked
            return {name: locked[name] for name in wanted if name in locked}

        transaction = Transaction(fetch)
        with suppress(_NotLocked):
            results.append(step(transaction))
            return locked | transaction.written
        return locked

    while time.monotonic() < deadline:
        cells.change(list(names), change, deadline)
        if results:
            return results[-1]
    raise LedgerError("timed out waiting for the ledger")
