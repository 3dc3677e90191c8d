"""How time and memory grow on shapes of data, and with very many origins. Name rows to run only those."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from scaling import Work, compare

from taintguard import ContentError, Guard
from taintguard.admin import Admin

ORIGINS, TURNS = 10_000, 100


def wrapped(wrap: Callable[[Any], Any], levels: int, core: Any) -> Any:
    for _ in range(levels):
        core = wrap(core)
    return core


def cycle(size: int) -> list[Any]:
    items: list[Any] = [f"ACCT-{number:08d}" for number in range(size)]
    items.append(items)
    return items


def every_way(make: Callable[[int], Any]) -> Work:
    def work(guard: Guard, size: int) -> None:
        notes, item = guard.memory({}, name="notes"), make(size)
        with guard.run() as run:
            run.observe(item, origin="web:a.example")
            run.check("pay_invoice", {"iban": item})
            with suppress(ContentError):
                notes["note"] = item
                notes["note"]

    return work


def origins(step: Callable[[Any, Any, str], object], *, revoked: bool = False) -> Work:
    """`step` follows each new origin. At the end, the run writes, sends, saves, and is read and resumed."""

    def work(guard: Guard, size: int) -> None:
        notes = guard.memory({}, name="notes")
        if revoked:
            with Admin(guard) as admin:
                admin.revoke(origin="web:evil.*", reason="Benchmark")
        with guard.run() as run:
            for number in range(size):
                run.observe(value := f"ACCT-{number:08d}", origin=f"web:{number}.example")
                step(run, notes, value)
            notes["note"] = value
            carrier, saved = run.send(value), run.save()
        with guard.resume(saved) as run:
            run.receive(value, carrier=carrier)
            run.check("pay_invoice", {"iban": notes["note"]})

    return work


def rewrites(guard: Guard, size: int) -> None:
    notes = guard.memory({}, name="notes")
    for number in range(size):
        with guard.run() as run:
            notes.get("note")
            run.observe(value := f"ACCT-{number:08d}", origin=f"web:{number}.example")
            notes["note"] = value


def guests(guard: Guard, size: int) -> None:
    runs = [guard.run(prompt="Hello") for _ in range(size)]
    with guard.run(prompt="Hello"):
        for run in runs:
            with run:
                pass


def history(guard: Guard, size: int) -> None:
    """Sized by the items read in all, which grow with the square of the turns."""
    notes = guard.memory({}, name="notes")
    with guard.run() as run:
        for number in range(int((2 * size) ** 0.5)):
            run.observe(value := f"ACCT-{number:08d}", origin="user")
            notes[str(number)] = value
            notes.values()
            run.check("pay_invoice", {"iban": value})


def decide(run: Any, notes: Any, value: str) -> None:
    run.check("pay_invoice", {"iban": value})
    run.check("fetch_page", {"url": "https://a.test/"})


def write(run: Any, notes: Any, value: str) -> None:
    notes["note"] = value


ROWS: dict[str, tuple[Work, int]] = {
    "cycle": (every_way(cycle), 100),
    "shared references": (every_way(lambda size: [["ACCT-1234"] * 100] * size), 100),
    "deep nesting": (every_way(lambda size: [wrapped(lambda x: [x], 199, n) for n in range(size)]), 100),
    "origins": (origins(lambda *_: None), ORIGINS),
    "origins, revoked": (origins(lambda *_: None, revoked=True), ORIGINS),
    "origin, decide": (origins(decide), 500),
    "origin, decide, revoked": (origins(decide, revoked=True), 500),
    "origin, write": (origins(write), 500),
    "origin, write, revoked": (origins(write, revoked=True), 500),
    "origin, save": (origins(lambda run, *_: run.save()), 500),
    "rewrites": (rewrites, TURNS),
    "whole history": (history, 2000),
    "guests": (guests, 30),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or ROWS:
        compare(name, *ROWS[name])
