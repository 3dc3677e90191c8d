"""What a guarded write and read cost on a large ledger, as a ratio to a small one in the same run.

    python benchmarks/scale.py [--records 10000 1000000] [--keep DIR] [--ledger postgresql://...|new]

The notes that are read were written all through the building of the ledger, by another guard. The two ledgers
take turns. `all in` is the mean with the writing of events; p50 and p99 are what the caller waits.
With --keep, a ledger is built once, and each run adds its writes. In PostgreSQL each has a schema of its own.
"""

import argparse
import json
import random
import secrets
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

from databases import execute, schema, server
from made_ledger import build
from overhead import SITES, having_read, inside, note
from timing import Cost, Work, compare

from taintguard import Guard, GuardWarning

TABLES = ("records", "events", "links", "cells")


def ask(guard: Guard, query: str, *parameters: object) -> float:
    [(answer,)] = guard._services.ledger.backend.select(query, parameters, time.monotonic() + 3600)
    return float(answer)


def writing(guard: Guard, store: dict, numbers: range) -> Work:
    """In a run that has read a page for each note."""
    pages, notes = ([note(number) for number in numbers] for _ in range(2))
    memory = guard.memory(store, name="notes")
    return inside(guard, having_read(guard, pages), lambda n: memory.__setitem__(str(numbers[n]), notes[n]))


def fill(home: Path, url: str | None, size: int, store: dict, notes: int) -> None:
    with Guard(home=home, ledger=url, ledger_timeout=3600) as guard:
        write = writing(guard, store, range(notes)).step
        build(home, url, size - notes, notes, lambda: write(len(store)))
    if url:  # or autovacuum would do it during the timing
        execute(url, f"VACUUM ANALYZE {', '.join(f'taintguard_{table}' for table in TABLES)}")


class Subject:
    """One ledger, with a guard to write and another to read."""

    def __init__(
        self, stack: ExitStack, home: Path, url: str | None, size: int, calls: int, keep: bool
    ) -> None:
        saved = home / "scale.json"
        if home.exists() and not saved.exists():
            raise SystemExit(f"{home} holds no finished ledger. Delete it.")
        name, store = (
            json.loads(saved.read_text()) if saved.exists() else (f"scale_{secrets.token_hex(6)}", {})
        )
        self.url = url and stack.enter_context(schema(url, name, keep=keep))
        if not store:
            fill(home, self.url, size, store, calls)
            saved.write_text(json.dumps([name, store]))
        if len(store) < calls:
            raise SystemExit(f"The ledger in {home} was built for at most {len(store)} calls.")
        self.writer, self.reader = (stack.enter_context(Guard(home=home, ledger=self.url)) for _ in range(2))
        self.store, self.keys, self.run = store, random.sample([*store], calls), self.reader.run()
        self.records = ask(self.reader, "SELECT count(*) FROM {records}")

    def reading(self) -> Work:
        memory = self.reader.memory(self.store, name="notes")
        return inside(self.reader, self.run, lambda n: memory[self.keys[n]])


def show(call: str, costs: dict[str, Cost]) -> None:
    for name, few, many in zip(("p50", "p99", "all in"), *costs.values(), strict=True):
        print(f"{call:6}{name:14}{few:12.0f} us{many:12.0f} us{many / few:8.2f} x")


def measure(both: dict[str, Subject], calls: int) -> None:
    sizes = "".join(f"{each.records:15,.0f}" for each in both.values())
    print("\n" + f"{'PostgreSQL' if both['many'].url else 'SQLite'}, records".ljust(20) + sizes)
    new = range(first := secrets.randbelow(10**9), first + calls)  # or a kept ledger would hold these notes
    show("write", compare({name: writing(each.writer, {}, new) for name, each in both.items()}, calls))
    show("read", compare({name: each.reading() for name, each in both.items()}, calls))
    for each in both.values():
        assert {SITES[0], "unknown"} & each.run.label.origins == {SITES[0]}, (
            "a note was read without its label"
        )


def show_sizes(title: str, guard: Guard, *, is_postgres: bool) -> None:
    if is_postgres:
        sizing = "SELECT pg_total_relation_size(?)"
        index = ask(guard, sizing, "taintguard_records_by_address")
        sizes = {table: ask(guard, sizing, f"taintguard_{table}") for table in TABLES}
    else:
        sizing = "SELECT sum(pgsize) FROM dbstat WHERE name IN (SELECT name FROM sqlite_master WHERE {} = ?)"
        index = ask(guard, sizing.format("name"), "records_by_address")
        sizes = {table: ask(guard, sizing.format("tbl_name"), table) for table in TABLES}
    rows = {table: ask(guard, f"SELECT count(*) FROM {{{table}}}") for table in TABLES}
    print(f"\n{title:40}{'rows':>12}{'bytes per record, with indexes':>32}")
    for table in TABLES:
        print(f"{table:40}{rows[table]:12,.0f}{sizes[table] / rows['records']:32,.0f}")
    print(f"{'all':52}{sum(sizes.values()) / rows['records']:32,.0f}")
    print(f"{'of which the index of addresses':52}{index / rows['records']:32,.0f}")


def show_sizes_of_whole_runs(url: str | None, count: int) -> None:
    """Made-up runs write ten notes in three calls, so they leave far fewer events and links for each."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        url = url and stack.enter_context(schema(url, f"scale_{secrets.token_hex(6)}"))
        guard = stack.enter_context(Guard(home=home, ledger=url))
        memory = guard.memory({}, name="notes")
        for number in range(count):
            with guard.run(agent="researcher", prompt="Look up Acme's bank details") as run:
                run.observe(note(number), origin=SITES[0])
                memory[str(number)] = note(number)
        guard._services.ledger.events.flush()
        show_sizes("A whole run for each record", guard, is_postgres=bool(url))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, nargs=2, default=[10_000, 1_000_000], metavar=("FEW", "MANY"))
    parser.add_argument("--calls", type=int, default=2000, help="writes, and reads, on each ledger")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("--ledger", metavar="URL", help="of PostgreSQL, or new for a throwaway server")
    options = parser.parse_args()
    calls, (few, many) = options.calls, options.records
    if not 100 <= calls <= few / 2 < many / 2:
        parser.error("--calls must be at least 100, FEW at least twice the calls, and MANY more than FEW")
    if options.keep and options.ledger == "new":
        parser.error("a throwaway server cannot be kept; give --ledger a URL")
    warnings.simplefilter("error", GuardWarning)  # a call that gave up must not count as a quick one
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(server(options.ledger))
        kind = "postgres" if url else "sqlite"
        both = {
            name: Subject(stack, folder / f"{kind}-{size}", url, size, calls, bool(options.keep))
            for name, size in (("few", few), ("many", many))
        }
        show_sizes("Made-up runs", both["many"].reader, is_postgres=bool(url))
        measure(both, calls)
        show_sizes_of_whole_runs(url, few)


if __name__ == "__main__":
    main()
