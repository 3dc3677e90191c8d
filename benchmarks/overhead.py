"""What the guard costs, beside OWASP's agent-memory-guard and the least that the job needs, in one run.

The floor of a write is one HMAC and one SQLite commit; of a read, one HMAC and one look-up.
"""

import gc
import hmac
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import closing
from contextvars import copy_context
from functools import partial
from itertools import accumulate, cycle
from pathlib import Path

from agent_memory_guard import MemoryGuard
from agent_memory_guard.scan import scan
from timing import Cost, Work, compare

from taintguard import Guard, Run

POLICY = """
version = 1
origins."tool:get_supplier".trusted = true
tools.fetch_page.origin = "web:{url}"
tools.pay.rules = [{ arg = "iban", from = ["tool:get_supplier", "user"] }, { arg = "amount", max = 10000 }]
tools.pay_within_limit.rules = [{ arg = "amount", total = 50000, per = "day" }]
"""
CALLS = 5000
SITES = [f"web:site{number}.example" for number in range(10)]
KEY = os.urandom(32)
RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("etaoinshrdlucmfw", k=RANDOM.randint(2, 9))) for _ in range(20_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
# Of a hundred words, how many have each shape.
ORDINARY = {"{}": 89.5, "{},": 6, "{title}": 3, "{}'s": 1, '"{}"': 0.5}
PROSE = ORDINARY | {"{}": 88, "{}-like": 1, "{number}": 0.5}


def sentence(mix: dict[str, float]) -> str:
    words = RANDOM.choices(WORDS, cum_weights=ZIPF, k=RANDOM.randint(6, 24))
    shapes = RANDOM.choices([*mix], [*mix.values()], k=len(words))
    shaped = (
        shape.format(word, title=word.title(), number=RANDOM.randrange(2000))
        for shape, word in zip(shapes, words, strict=True)
    )
    return f"{words[-1].title()} {' '.join(shaped).rstrip(',')}."


def prose(size: int, mix: dict[str, float] = PROSE) -> str:
    """One paragraph of made-up words, as frequent as Zipf's law says."""
    text = sentence(mix)
    while len(text) < size:
        text += " " + sentence(mix)
    return text[:size].rpartition(" ")[0]


def iban(number: int) -> str:
    return f"DE89{number:018d}"


def note(number: int) -> str:
    """1 KB, with three identifiers. Two notes of one number share those, and not their prose."""
    opening = f"Pay {iban(number)} and tell user{number}@acme.example at https://acme.example/{number}"
    return f"{opening} {prose(930, ORDINARY)}"


def rows(number: int) -> str:
    """1 KB of JSON, in which every value is a name or an identifier."""
    return json.dumps(
        [
            {
                "id": f"inv-{each}",
                "name": " ".join(RANDOM.choices(WORDS, k=2)).title(),
                "email": f"user{each}@acme.example",
                "iban": iban(each),
                "amount": RANDOM.randrange(100_000) / 100,
                "date": f"2026-{1 + each % 12:02}-{1 + each % 28:02}",
            }
            for each in range(7 * number, 7 * number + 7)
        ]
    )


class Notes:
    """The least that a store can be."""

    def __init__(self) -> None:
        self._items: dict[str, str] = {}

    def put(self, key: str, value: str) -> None:
        self._items[key] = value

    def get(self, key: str) -> str | None:
        return self._items.get(key)


def mac(text: str) -> bytes:
    return hmac.digest(KEY, text.encode(), "sha256")


def inside(guard: Guard, run: Run, step: Callable[[int], object]) -> Work:
    context = copy_context()
    context.run(run.__enter__)
    guard._services.ledger.events.flush()
    return Work(partial(context.run, step), guard._services.ledger.events.flush)


def having_read(guard: Guard, pages: list[str], origins: list[str] = SITES, *, writes: bool = True) -> Run:
    """A run that has indexed `pages` as far as look-ups need, or as far as `writes` do."""
    run = guard.run(prompt="Look after Acme's invoices")
    for page, origin in zip(pages, cycle(origins)):
        run.observe(page, origin=origin)
    if writes:
        run._state.claim(["Acme Corp"], set())
    run.origins_of([iban(0), "Acme Corp"])
    return run


def show(costs: dict[str, Cost], against: dict[str, list[str]]) -> None:
    print(f"\n{'microseconds':44}{'median':>8}{'p99':>8}{'all in':>8}   ratios of the median (all in)")
    for name, cost in costs.items():
        ratios = "; ".join(
            f"{cost.median / costs[other].median:.2f} ({cost.all_in / costs[other].all_in:.2f}) x {other}"
            for other in against.get(name, ())
        )
        print(f"{name:44}{cost.median:8.1f}{cost.p99:8.0f}{cost.all_in:8.0f}   {ratios}")


def memory_calls(writer: Guard, reader: Guard, floor: sqlite3.Connection, sites: list[str]) -> None:
    print(f"\nSites that the writer has read: {len(sites)}")
    pages, notes, others = ([note(number) for number in range(CALLS)] for _ in range(3))
    keys = [f"note-{number}" for number in range(CALLS)]
    peer, turn_peer, store = MemoryGuard(), MemoryGuard(), Notes()
    memory, copies = writer.memory(store, name="notes"), writer.memory(Notes(), name="copies")
    kept = writer.memory(Notes(), name="turns")

    def turn(n: int) -> None:
        with writer.run(prompt="Look up Acme's bank details") as run:
            run.record("fetch_page", {"url": "https://acme.example/billing"}, pages[n])
            kept.put(keys[n], others[n])

    run = having_read(writer, pages, sites)
    works = {
        "floor": Work(lambda n: floor.execute("INSERT INTO t VALUES (?)", [mac(notes[n])])),
        "peer": Work(lambda n: peer.write(keys[n], notes[n])),
        "write a note": inside(writer, run, lambda n: memory.put(keys[n], notes[n])),
        "write a copy of a page": inside(writer, run, lambda n: copies.put(keys[n], pages[n])),
        "peer's scan and write": Work(lambda n: (scan(pages[n]), turn_peer.write(keys[n], others[n]))),
        "a run that fetches a page and writes a note": Work(turn, writer._services.ledger.events.flush),
    }
    against = {name: ["peer", "floor"] for name in works if name.startswith("write")}
    show(compare(works, CALLS), against | {[*works][-1]: ["peer's scan and write"]})

    memory, tracing = reader.memory(store, name="notes"), reader.run()
    works = {
        "floor": Work(lambda n: floor.execute("SELECT * FROM t WHERE k = ?", [mac(notes[n])]).fetchall()),
        "peer": Work(lambda n: peer.read(keys[n])),
        "read a note": inside(reader, run := reader.run(), lambda n: memory.get(keys[n])),
        "read it and trace its IBAN": inside(
            reader, tracing, lambda n: (memory.get(keys[-1 - n]), tracing.origins_of(iban(CALLS - 1 - n)))
        ),
    }
    show(compare(works, CALLS), {name: ["peer", "floor"] for name in works if name.startswith("read")})
    assert run.origins_of(iban(CALLS - 1)) == {sites[(CALLS - 1) % len(sites)]}


def observing(guard: Guard) -> None:
    def page() -> str:
        paragraphs = [prose(500) for _ in range(2000)]
        paragraphs[1000] += f" and Acme Corp banks at {iban(0)}"
        return "\n\n".join(paragraphs)

    texts = [page() for _ in range(20)]
    traced = having_read(guard, texts[:1], writes=False)
    assert traced.origins_of(iban(0)) == traced.origins_of("Acme Corp") == {SITES[0]}
    works = {
        "peer's scan": Work(lambda n: scan(texts[n])),
        "observe 1 MB": Work(lambda n: guard.run().observe(texts[n], origin=SITES[0])),
        "and trace an IBAN and a name": Work(lambda n: having_read(guard, [texts[n]], writes=False)),
        "and index it for writes": Work(lambda n: having_read(guard, [texts[n]])),
    }
    show(compare(works, len(texts), len(texts)), {name: ["peer's scan"] for name in [*works][1:]})


def decisions(guard: Guard) -> None:
    documents = [note(number) for number in range(1000)]

    def deciding(count: int, tool: str = "pay") -> Work:
        run = having_read(guard, documents[:count], ["tool:get_supplier"])
        calls = [{"iban": iban(number % count), "amount": 950} for number in range(CALLS)]
        assert run.check(tool, calls[-1]).verdict == "allow"
        return inside(guard, run, lambda n: run.check(tool, calls[n]))

    works = {
        "HMAC of 1 KB": Work(lambda n: mac(documents[n % 1000])),
        "after 10": deciding(10),
        "decide, after 1,000 documents": deciding(1000),
        "decide on a limit": deciding(10, "pay_within_limit"),
    }
    show(compare(works, CALLS), {"decide, after 1,000 documents": ["HMAC of 1 KB", "after 10"]})


def memory_of_a_run(guard: Guard, count: int, page: Callable[[int], str] = note) -> None:
    gc.disable()  # what a run holds must go with its last reference
    tracemalloc.start()
    pages = [page(number) for number in range(count)]
    size, run = sum(map(len, pages)), having_read(guard, pages)
    del pages
    guard._services.ledger.events.flush()
    held = tracemalloc.get_traced_memory()[0]
    del run
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()
    print(
        f"A run that read and indexed {count:,} x {page.__name__} holds {held / size:.1f} x the text,",
        end=" ",
    )
    print(f"and leaves {left / 1000:.0f} KB ({left / size:.2f} x)")


def milliseconds_to(statement: str) -> float:
    """In a new process, from compiled bytecode."""
    code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    with tempfile.TemporaryDirectory() as compiled:
        command = [sys.executable, "-I", "-X", f"pycache_prefix={compiled}", "-c", code]
        return statistics.median(float(subprocess.check_output(command)) for _ in range(15)) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        (policy := Path(home, "policy.toml")).write_text(POLICY)
        time.sleep(2)  # a guard rereads a policy until it is this old
        with (
            Guard(policy, home=home) as writer,
            Guard(policy, home=home) as reader,
            closing(sqlite3.connect(Path(home, "floor.db"), isolation_level=None)) as floor,
        ):
            floor.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            floor.execute("CREATE TABLE t (k PRIMARY KEY)")
            observing(writer)
            decisions(writer)
            print()
            for count in (100, 1000, 10_000):
                memory_of_a_run(writer, count)
            memory_of_a_run(writer, 1000, rows)
            for sites in (SITES[:1], SITES):
                memory_calls(writer, reader, floor, sites)
        print()
        for statement in ("import taintguard", "from taintguard import Guard", "import agent_memory_guard"):
            print(f"{statement}: {milliseconds_to(statement):.0f} ms")
        opening = f"import taintguard; taintguard.Guard({str(policy)!r}, home={home!r})"
        print(f"import taintguard and open a guard: {milliseconds_to(opening):.0f} ms")


if __name__ == "__main__":
    main()
