"""Going through a whole table a page at a time, with the guards still running."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from taintguard.ledger import Ledger, cells
from taintguard.ledger.backend import CellRow, EventRow, LinkRow, RecordRow, Sql
from taintguard.ledger.sql import batches, marks

Progress = Callable[[int, int], None] | None
Rows = list[tuple[Any, ...]]
PAGE = 500
_CELLS_PER_PAGE = 100  # a part of a saved run can be large


class Sweep:
    """`counts` is what it has changed or, in a dry run, would have."""

    def __init__(self, ledger: Ledger, progress: Progress, *, dry_run: bool = False) -> None:
        self.ledger = ledger
        self.dry_run = dry_run
        self.counts = Counter[str]()
        self._progress = progress
        self._done = self._total = 0

    def select(self, query: str, *parameters: object) -> Rows:
        return self.ledger.backend.select(query, parameters, self.ledger.deadline())

    def among(self, query: str, values: Sequence[object]) -> Rows:
        """`query` ends with IN."""
        return [row for batch in batches(values) for row in self.select(f"{query} {marks(batch)}", *batch)]

    def execute(self, *statements: Sql) -> None:
        if statements and not self.dry_run:
            self.ledger.backend.execute(statements, self.ledger.deadline())

    def expect(self, *tables: str) -> None:
        if self._progress:
            self._total = sum(self.select(f"SELECT count(*) FROM {{{table}}}")[0][0] for table in tables)

    def advance(self, rows: int) -> None:
        self._done = min(self._done + rows, self._total)
        if self._progress:
            self._progress(self._done, self._total)

    def finish(self) -> None:
        self.advance(self._total)

    def pages(
        self, table: str, order: str, rest: str = "", where: str = "true", *values: object, size: int = PAGE
    ) -> Iterator[Rows]:
        """Rows of the columns `order`, which must be unique and indexed, and then `rest`."""
        after: Sequence[object] = ()
        while page := self.select(
            f"""SELECT {order}{rest and ", " + rest} FROM {{{table}}} WHERE {where}
            {f"AND ({order}) > {marks(after)}" if after else ""} ORDER BY {order} LIMIT {size}""",
            *values,
            *after,
        ):
            yield page
            if len(page) < size:
                return
            after = page[-1][: order.count(",") + 1]

    def records(self) -> Iterator[list[tuple[int, RecordRow]]]:
        for page in self.pages("records", "seq", ", ".join(RecordRow._fields)):
            yield [(seq, RecordRow(*row)) for seq, *row in page]
            self.advance(len(page))

    def events(self) -> Iterator[EventRow]:
        """Run by run, in order."""
        for page in self.pages("events", "run_id, number, seq", ", ".join(EventRow._fields[2:])):
            yield from (EventRow(run, number, *row) for run, number, _, *row in page)
            self.advance(len(page))

    def cells(self) -> Iterator[tuple[CellRow, bytes | None]]:
        """Expired ones too. Each with its data, or None if it cannot be opened."""
        rest = ", ".join(CellRow._fields[1:])
        for page in self.pages("cells", "address", rest, "address IS NOT NULL", size=_CELLS_PER_PAGE):
            sealers = self.ledger.keys.follow(self.ledger.deadline()).sealers
            for row in map(CellRow._make, page):
                cell = cells.unseal(row, sealers)
                yield row, cell.data if cell else None
            self.advance(len(page))

    def links_into(self, runs: Sequence[str]) -> Iterator[list[LinkRow]]:
        for page in self.pages(
            "links", "run_id, source, at, source_at", "", f"run_id IN {marks(runs)}", *runs
        ):
            yield [LinkRow(source, at, run, source_at) for run, source, at, source_at in page]


def deleting_links(rows: Sequence[LinkRow], unless: str = "false") -> list[Sql]:
    text = (
        f"DELETE FROM {{links}} WHERE source = ? AND at = ? AND run_id = ? AND source_at = ? AND NOT {unless}"
    )
    return [(text, row) for row in rows]


def deleting_cells(addresses: Sequence[bytes]) -> list[Sql]:
    return [(f"DELETE FROM {{cells}} WHERE address IN {marks(batch)}", batch) for batch in batches(addresses)]
