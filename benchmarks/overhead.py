"""What the guard costs, as a ratio to the least that its job needs, measured in the same run.

The floor of a write is one HMAC and one SQLite commit; of a read, one HMAC and one look-up.
"""

import hmac
import os
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from taintguard import Guard

POLICY = """
version = 1
origins."tool:get_supplier".trusted = true
tools.pay.rules = [{ arg = "iban", from = ["tool:get_supplier", "user"] }, { arg = "amount", max = 10000 }]
tools.pay_within_limit.rules = [{ arg = "amount", total = 50000, per = "day" }]
"""
NOTES = 2000
KEY = os.urandom(32)
RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("etaoinshrdlucmfw", k=RANDOM.randint(2, 9))) for _ in range(5000)]


def iban(number: int) -> str:
    return f"DE89{number:018d}"


def note(number: int) -> str:
    """About 1 KB, with three identifiers."""
    prose = " ".join(RANDOM.choices(WORDS, [1 / rank for rank in range(1, len(WORDS) + 1)], k=145))
    return f"Pay {iban(number)} and tell user{number}@acme.example at https://acme.example/{number} {prose}"


def median_microseconds(work: Callable[[Any], object], inputs: Iterable[Any]) -> float:
    times = []
    for each in inputs:
        start = time.perf_counter()
        work(each)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def mac(text: str) -> bytes:
    return hmac.digest(KEY, text.encode(), "sha256")


def floors(folder: str, notes: list[str]) -> tuple[float, float]:
    with closing(sqlite3.connect(Path(folder, "floor.db"), isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t (k PRIMARY KEY)")
        write = median_microseconds(lambda text: db.execute("INSERT INTO t VALUES (?)", [mac(text)]), notes)
        find = "SELECT * FROM t WHERE k = ?"
        return write, median_microseconds(lambda text: db.execute(find, [mac(text)]).fetchall(), notes)


def decision(guard: Guard, documents: list[str], tool: str = "pay") -> float:
    with guard.run(prompt="Pay") as run:
        for document in documents:
            run.record("get_supplier", {}, document)
        calls = [{"iban": iban(number % len(documents)), "amount": 950} for number in range(NOTES)]
        return median_microseconds(lambda args: run.check(tool, args), calls)


def main() -> None:
    notes, store = [note(number) for number in range(NOTES)], {}
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        (policy := Path(home, "policy.toml")).write_text(POLICY)
        writer, reader = (stack.enter_context(Guard(policy, home=home)) for _ in range(2))
        time.sleep(2)  # a guard rereads a policy until it is this old
        write_floor, read_floor = floors(home, notes)
        one_mac = median_microseconds(mac, notes)
        with writer.run(prompt="Take notes") as run:
            for text in notes:
                run.observe(text, origin="web:acme.example")
            memory = writer.memory(store, name="notes")
            write = median_microseconds(lambda pair: memory.__setitem__(*pair), enumerate(notes))
        with reader.run():
            read = median_microseconds(reader.memory(store, name="notes").__getitem__, range(NOTES))
        with writer.run() as run:
            index = median_microseconds(
                lambda text: (run.observe(text, origin="web:acme.example"), run.origins_of("x")), notes
            )
        few, many = decision(writer, notes[:10]), decision(writer, notes[:1000])
        limit = decision(writer, notes[:10], "pay_within_limit")
    for name, cost, floor, floor_name in [
        ("write a 1 KB note", write, write_floor, "HMAC + commit"),
        ("read it", read, read_floor, "HMAC + look-up"),
        ("observe and index 1 KB", index, one_mac, "HMAC"),
        ("decide, after 1,000 documents", many, one_mac, "HMAC"),
        ("decide, after 1,000 documents", many, few, "the same after 10"),
        ("decide on a limit", limit, read_floor, "HMAC + look-up"),
    ]:
        print(f"{name:32}{cost:6.0f} us {cost / floor:6.1f} x {floor_name} ({floor:.1f} us)")


if __name__ == "__main__":
    main()
