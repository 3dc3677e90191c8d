"""What a guarded write and read cost on a large ledger, as a ratio to a small one in the same run.

    python benchmarks/scale.py [--records 10000 1000000] [--keep DIR] [--ledger postgresql://...|new]

The notes that are read were written all through the building of the ledger, by another guard. The two ledgers
take turns. `mean` includes writing the events; p50 and p99 are what the caller waits.
With --keep, a ledger is built once, and each run adds its writes. In PostgreSQL each has a schema of its own.
"""

import argparse
import json
import random
import secrets
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from made_ledger import build
from measuring import ORIGIN, execute, flush, p50_and_p99, schema, seconds_each, server, taking_notes
from overhead import note

from taintguard import Guard

TURNS = 10
TABLES = ("records", "events", "links", "cells")


def fill(home: Path, url: str | None, size: int, notes: list[str]) -> None:
    pairs = enumerate(notes)
    with Guard(home=home, ledger=url, ledger_timeout=3600) as guard, taking_notes(guard, notes) as write:
        build(home, url, size - len(notes), len(notes), lambda: write(next(pairs)))
    if url:  # or autovacuum would do it during the timing
        execute(url, f"VACUUM ANALYZE {', '.join(f'taintguard_{table}' for table in TABLES)}")


class Subject:
    """One ledger, and the times taken on it."""

    def __init__(
        self, stack: ExitStack, home: Path, url: str | None, size: int, calls: int, keep: bool
    ) -> None:
        saved = home / "scale.json"
        if is_built := saved.exists():
            name, notes = json.loads(saved.read_text())
        elif home.exists():
            raise SystemExit(f"{home} holds no finished ledger. Delete it.")
        else:
            name, notes = f"scale_{secrets.token_hex(6)}", [note(number) for number in range(calls)]
        if len(notes) < calls:
            raise SystemExit(f"The ledger in {home} was built for at most {len(notes)} calls.")
        self.url = url and stack.enter_context(schema(url, name, keep=keep))
        if not is_built:
            fill(home, self.url, size, notes)
            saved.write_text(json.dumps([name, notes]))
        self.writer, self.reader = (stack.enter_context(Guard(home=home, ledger=self.url)) for _ in range(2))
        self.store = dict(enumerate(notes))
        self.rows = {table: self.ask(f"SELECT count(*) FROM {{{table}}}") for table in TABLES}
        self.bytes = {table: self.size_of(table) for table in TABLES}
        self.times, self.flushing = defaultdict(list), Counter()

    def ask(self, query: str, *parameters: object) -> float:
        [(answer,)] = self.reader._services.ledger.backend.select(query, parameters, time.monotonic() + 3600)
        return float(answer)

    def size_of(self, table: str) -> float:
        if self.url:
            return self.ask(f"SELECT pg_total_relation_size('{{{table}}}')")
        names = "SELECT name FROM sqlite_master WHERE tbl_name = ?"
        return self.ask(f"SELECT sum(pgsize) FROM dbstat WHERE name IN ({names})", table)

    def take_turn(self, new: dict[int, str], keys: list[int]) -> None:
        with taking_notes(self.writer, new.values()) as write:
            self.times["write"] += seconds_each(write, new.items())
        self.flushing["write"] += sum(seconds_each(flush, [self.writer]))
        with self.reader.run() as run:
            self.times["read"] += seconds_each(self.reader.memory(self.store, name="notes").__getitem__, keys)
        self.flushing["read"] += sum(seconds_each(flush, [self.reader]))
        assert {ORIGIN, "unknown"} & run.label.origins == {ORIGIN}, "a note was read without its label"

    def figures(self, call: str) -> tuple[float, ...]:
        times = self.times[call]
        return *p50_and_p99(times), (sum(times) + self.flushing[call]) / len(times)


def report(small: Subject, large: Subject) -> None:
    sizes = "".join(f"{each.rows['records']:15,.0f}" for each in (small, large))
    print(f"{'PostgreSQL' if large.url else 'SQLite'}, records".ljust(20) + sizes)
    for call in ("write", "read"):
        for name, few, many in zip(
            ("p50", "p99", "mean"), small.figures(call), large.figures(call), strict=True
        ):
            print(f"{call:6}{name:14}{few * 1e6:12.0f} us{many * 1e6:12.0f} us{many / few:8.2f} x")
    print(f"\n{'With indexes':20}{'rows':>15}{'bytes each':>15}{'per record':>15}")
    records = large.rows["records"]
    for table, rows in large.rows.items():
        print(
            f"{table:20}{rows:15,.0f}{large.bytes[table] / rows:15,.0f}{large.bytes[table] / records:15,.0f}"
        )
    print(f"{'all':50}{sum(large.bytes.values()) / records:15,.0f}")
    overall = large.ask("SELECT avg(length(sealed)) FROM {records}")
    timed = large.ask("SELECT length(sealed) FROM {records} ORDER BY seq DESC LIMIT 1")
    print(f"\nA record's sealed part is {overall:.0f} bytes on average, and {timed:.0f} for a timed note.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, nargs=2, default=[10_000, 1_000_000], metavar=("FEW", "MANY"))
    parser.add_argument("--calls", type=int, default=2000, help="writes, and reads, on each ledger")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("--ledger", metavar="URL", help="of PostgreSQL, or new for a throwaway server")
    options = parser.parse_args()
    calls, (few, many) = options.calls, options.records
    if not TURNS <= calls <= few / 2 < many / 2:
        parser.error(f"--calls must be at least {TURNS}, FEW at least twice that number, and MANY more")
    if options.keep and options.ledger == "new":
        parser.error("a throwaway server cannot be kept; give --ledger a URL")
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(server(options.ledger))
        kind = "postgres" if url else "sqlite"
        both = [
            Subject(stack, folder / f"{kind}-{size}", url, size, calls, bool(options.keep))
            for size in (few, many)
        ]
        first = calls + secrets.randbelow(10**9)  # new to a kept ledger too
        keys = random.sample(range(calls), calls)
        for turn in range(TURNS):
            new = {first + key: note(first + key) for key in keys[turn::TURNS]}
            for subject in both[:: -1 if turn % 2 else 1]:
                subject.take_turn(new, keys[turn::TURNS])
        report(*both)


if __name__ == "__main__":
    main()
