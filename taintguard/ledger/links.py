"""The table of links: a graph of runs, and an index of their events."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from taintguard.errors import LedgerError
from taintguard.ledger.backend import Backend, CellRow, LinkRow, Sql
from taintguard.ledger.cells import Cell, Cells
from taintguard.ledger.keys import Key, Keyring
from taintguard.ledger.sql import batches, inserts, marks
from taintguard.lineage import ALWAYS, ORIGIN, RUN, Link, descendants

_PAGE = 20_000
PIN = b"p"  # the source of a row which says that something written, sent or saved rests on a run's links


class Links:
    def __init__(self, backend: Backend, keys: Keyring, timeout: float) -> None:
        self._backend = backend
        self._keys = keys
        self._timeout = timeout
        self._names = Cells(backend, keys, "origin")  # a pattern cannot be matched against hashes
        self._name_row = lru_cache(maxsize=4096)(self._seal_name)

    def statements(self, links: Iterable[Link], *, pin: bool = False, key: Key | None = None) -> list[Sql]:
        """Those that add `links`, and `pin` them against pruning. They are harmless to run twice."""
        key, rows, origins = key or self._keys.writing, set(), set()
        for kind, name, source_at, run, at in links:
            rows.add(LinkRow(source_of(key, kind, name), at, run, source_at))
            if pin:
                rows.add(LinkRow(PIN, 0, run, 0))
            if kind == ORIGIN:
                origins.add(name)
        return inserts("links", [*rows]) + inserts("cells", [self._name_row(key, name) for name in origins])

    def _seal_name(self, key: Key, origin: str) -> CellRow:
        return self._names.seal(origin, Cell(origin.encode()), key)

    def origins(self, matches: Callable[[str], bool]) -> list[str]:
        """Of all that any run has read."""
        cells = list(self._names.all(self._deadline()))
        if None in cells:
            raise LedgerError(
                "a row of kind 'origin' in the table 'cells' is damaged, or under a missing key"
            )
        return sorted(filter(matches, {cell.data.decode() for cell in cells if cell}))

    def find(self, kind: str, names: Sequence[str]) -> Iterator[Link]:
        """The links from these sources, a page at a time, so that a caller may stop early."""
        ring = self._keys.follow(self._deadline())
        keys = ring.finding[:1] if kind == RUN else ring.complete().finding
        sources = {source_of(key, kind, name): name for name in names for key in keys}
        for batch in batches(sorted(sources)):
            after: Sequence[object] = ()
            while True:
                rows = self._backend.select(
                    f"""SELECT source, at, run_id, source_at FROM {{links}} WHERE source IN {marks(batch)}
                    {"AND (source, at, run_id, source_at) > (?, ?, ?, ?)" if after else ""}
                    ORDER BY source, at, run_id, source_at LIMIT {_PAGE}""",
                    [*batch, *after],
                    self._deadline(),
                )
                yield from (_link(kind, sources[row[0]], *row[1:]) for row in rows)
                if len(rows) < _PAGE:
                    break
                after = rows[-1]
                batch = [source for source in batch if source >= rows[-1][0]]

    def descendants(self, roots: Mapping[str, int], most: float = float("inf")) -> dict[str, int]:
        return descendants(roots, lambda runs: self.find(RUN, runs), most)

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout


def source_of(key: Key, kind: str, name: str) -> bytes:
    """A run's id is no secret. Any other name is kept only as a keyed hash."""
    if kind == RUN:
        return b"r" + name.encode()
    return b"h" + key.fingerprint(f"link {kind}\0".encode(), name.encode("utf-8", "surrogatepass"))[:16]


def is_tag(row: LinkRow) -> bool:
    """Whether its `source_at` is an event's number. An origin's is its own time, or `ALWAYS`."""
    is_hashed = isinstance(row.source, bytes) and row.source.startswith(b"h")
    return is_hashed and isinstance(row.at, int) and row.source_at not in (row.at, ALWAYS)


def _link(kind: str, name: str, at: object, run: object, source_at: object) -> Link:
    """A damaged time is taken to reach as far as it could."""
    return Link(
        kind,
        name,
        source_at if isinstance(source_at, int) else ALWAYS,
        str(run),
        at if isinstance(at, int) else 0,
    )
