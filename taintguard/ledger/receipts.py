"""Sealed notes of what the ledger was given and what was taken out on purpose, so that other losses show."""

import secrets
from collections.abc import Callable, Iterable, Sequence

import msgspec

from taintguard.ledger.backend import Backend, CellRow, EventRow, LinkRow
from taintguard.ledger.cells import Cell, Cells
from taintguard.ledger.keys import Key, Keyring
from taintguard.ledger.links import source_of
from taintguard.ledger.records import now
from taintguard.lineage import Link

RECEIPT, PRUNED, ERASED = "receipt", "pruned", "erased"


class Stretch(msgspec.Struct, array_like=True):
    """Consecutive events of one run, and the time of the latest."""

    run: str
    first: int
    last: int
    at: int


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    """Of one batch, and committed with it."""

    at: int  # of its latest event or link
    events: list[Stretch]
    links: list[LinkRow]
    previous: tuple[bytes, int] | None  # the address and `at` of its process's last one
    revocations: frozenset[tuple[str, bool]] = frozenset()  # newly seen: an id, and whether it was undone


class Receipts:
    def __init__(self, backend: Backend, keys: Keyring, revocations: set[tuple[str, bool]]) -> None:
        self._cells = Cells(backend, keys, RECEIPT)
        self._pruned = Cells(backend, keys, PRUNED)
        self.erased = Cells(backend, keys, ERASED)  # one for each run, named by its id and holding it
        self.previous: tuple[bytes, int] | None = None
        self._revocations = revocations  # all that this process has seen
        self.listed: set[tuple[str, bool]] = set()  # those of them that its receipts hold

    def seal(
        self, events: Sequence[EventRow], links: Iterable[Link], key: Key
    ) -> tuple[CellRow, Callable[[], None]]:
        """With how to say that it is committed."""
        stretches: list[Stretch] = []
        for run, number, at, *_ in sorted(events):
            if stretches and (last := stretches[-1]).run == run and last.last + 1 == number:
                last.last, last.at = number, max(last.at, at)
            else:
                stretches.append(Stretch(run, number, number, at))
        rows = [LinkRow(source_of(key, k.kind, k.name), k.at, k.run, k.source_at) for k in links]
        at = max([each.at for each in stretches] + [row.at for row in rows], default=now())
        receipt = Receipt(at, stretches, rows, self.previous, frozenset(self._revocations - self.listed))
        row = self._cells.seal(secrets.token_hex(), Cell(msgspec.json.encode(receipt)), key)

        def confirm() -> None:
            self.previous = row.address, at
            self.listed |= receipt.revocations

        return row, confirm

    def pruned_before(self, deadline: float) -> int:
        """The latest time up to which runs were pruned, or 0."""
        return max((int(cell.data) for cell in self._pruned.all(deadline) if cell), default=0)

    def note_pruning(self, before: int, deadline: float) -> None:
        def change(cells: dict[str, Cell]) -> dict[str, Cell]:
            return {PRUNED: Cell(b"%d" % max([before, *(int(cell.data) for cell in cells.values())]))}

        self._pruned.change([PRUNED], change, deadline)

    def may_lack_events(self, run_id: str, deadline: float) -> bool:
        """Whether that run was erased, or began before a pruning. An id starts with its time."""
        is_old = run_id < f"{self.pruned_before(deadline):014x}"
        return is_old or bool(self.erased.read([run_id], deadline))
