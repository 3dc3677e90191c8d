"""How much of each limit is used, exactly, across processes."""

from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import NamedTuple

from taintguard.forks import HeldAcrossForks
from taintguard.ledger.cells import Cell, Cells, checked


class Counter(NamedTuple):
    name: str
    expires_at: int | None


Amounts = Mapping[Counter, Fraction]
_UNUSED = Cell(b"0")


class Counters(HeldAcrossForks):
    def __init__(self, cells: Cells) -> None:
        super().__init__()
        self._cells = cells
        self._owed: dict[Counter, Fraction] = {}  # by calls that ran while the ledger failed

    def read(self, counters: Collection[Counter], deadline: float) -> Amounts:
        self._settle(counters, deadline)
        return _amounts(counters, self._cells.read([counter.name for counter in counters], deadline))

    def reserve(self, charges: Amounts, admits: Callable[[Amounts], bool], deadline: float) -> Amounts:
        """Add `charges` if `admits` accepts what was used before them, which is returned."""
        self._settle(charges, deadline)
        return self._add_if(charges, admits, deadline)

    def owe(self, charges: Amounts) -> None:
        """A call ran uncounted. This process adds each charge before it next uses that counter."""
        with self.lock:
            self._owed |= {each: self._owed.get(each, 0) + amount for each, amount in charges.items()}

    def after_fork_in_child(self) -> None:
        self._owed = {}  # the parent pays

    def _settle(self, counters: Collection[Counter], deadline: float) -> None:
        with self.lock:
            if due := {each: self._owed[each] for each in counters if each in self._owed}:
                self._add_if(due, lambda used: True, deadline)
                self._owed = {each: amount for each, amount in self._owed.items() if each not in due}

    def _add_if(self, charges: Amounts, admits: Callable[[Amounts], bool], deadline: float) -> Amounts:
        used: dict[Counter, Fraction] = {}

        def change(cells: dict[str, Cell]) -> dict[str, Cell]:
            used.update(_amounts(charges, cells))
            if not admits(used):
                return cells
            return {
                counter.name: Cell(str(used[counter] + amount).encode(), counter.expires_at)
                for counter, amount in charges.items()
            }

        self._cells.change([counter.name for counter in charges], change, deadline)
        return used


def _amounts(counters: Collection[Counter], cells: Mapping[str, Cell]) -> Amounts:
    return {each: checked(_fraction, cells.get(each.name, _UNUSED).data) for each in counters}


def _fraction(data: bytes) -> Fraction:
    return Fraction(data.decode())
