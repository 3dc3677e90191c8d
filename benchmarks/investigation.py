"""Times investigations and revocations on a large ledger. Each must answer within a second.

    python benchmarks/investigation.py [--records 1000000] [--keep FOLDER] [--ledger postgresql://...]

With --keep, the ledger is built once and used again. A PostgreSQL ledger must be empty the first time.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from made_ledger import COMMON, POLICY, SUPPLIER, build

from taintguard import Guard
from taintguard.admin import Admin
from taintguard.admin.base import as_datetime
from taintguard.ledger.revocations import FRESH_SECONDS

BUDGET = 1.0
REPEATS = 3


def questions(admin: Admin, marks: dict) -> dict[str, Callable[[], object]]:
    start, hour = as_datetime(marks["start"]), period(marks, timedelta(hours=1))
    chain = admin.why(marks["decision"])
    assert chain.nodes[0].title == marks["origin"], "why did not find the first origin"
    return {
        "trace, a rare value": lambda: admin.trace(marks["rare"]),
        "trace, a value in a tenth of the notes": lambda: admin.trace(COMMON),
        f"why, through {marks['hops']} notes": lambda: admin.why(marks["decision"]),
        "impact, an origin for an hour": lambda: admin.impact(origin=SUPPLIER, **hour),
        "impact, the commonest origin": lambda: admin.impact(origin=SUPPLIER),
        "impact, a pattern": lambda: admin.impact(origin="web:site-1*"),
        "impact, a run": lambda: admin.impact(run=marks["run"]),
        "impact, a principal": lambda: admin.impact(principal=marks["principal"]),
        "impact, the commonest value": lambda: admin.impact(value=COMMON),
        "runs": admin.runs,
        "runs of an agent, 15 days back": lambda: admin.runs(agent="billing", before=marks["run"]),
        "runs of a principal": lambda: admin.runs(principal=marks["principal"]),
        "timeline, by the end of an id": lambda: admin.timeline(marks["run"][-10:]),
        "decisions": admin.decisions,
        "decisions, when none is found": lambda: admin.decisions(verdict="ask"),
        "agents": admin.agents,
        "overview, 30 days": lambda: admin.overview(since=start),
        "revocations": admin.revocations,
    }


def pages(admin: Admin, marks: dict) -> dict[str, Callable[[], object]]:
    """The place for the console's pages: by name, a function that fetches one."""
    return {}


def period(marks: dict, length: timedelta) -> dict:
    middle = as_datetime(marks["at"])
    return {"since": middle - length / 2, "until": middle + length / 2}


def timed(function: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


class Shelf:
    """A store that holds one of the ledger's notes."""

    def __init__(self, text: str) -> None:
        self.text = text

    def read(self) -> list[str]:
        return [self.text]


def revocations(guard: Guard, admin: Admin, marks: dict):
    """`guard` shares nothing with `admin` but the ledger, as another process would."""
    notes = guard.memory(Shelf(marks["text"]), name=marks["store"])
    targets = {
        "an origin": {"origin": SUPPLIER},
        "an origin for an hour": {"origin": SUPPLIER, **period(marks, timedelta(hours=1))},
        "an origin for a day": {"origin": SUPPLIER, **period(marks, timedelta(days=1))},
        "a run": {"run": marks["run"]},
    }
    for name, target in targets.items():
        with guard.run(prompt="Pay the invoice", principal=marks["principal"]) as run:
            notes.read()

            def pay(run=run):
                return run.check("pay_invoice", {"iban": marks["iban"]}).verdict

            assert pay() == "allow", "the made-up record does not read as the product's would"
            seconds, revocation = timed(lambda target=target: admin.revoke(**target))
            try:
                yield f"revoke {name}", [seconds]
                time.sleep(FRESH_SECONDS)
                seconds, verdict = timed(pay)
                assert verdict == "block", f"revoking {name} did not stop the payment"
                yield "  a running guard's next decision", [seconds]
            finally:
                admin.undo(revocation.id)
        time.sleep(FRESH_SECONDS)


def measure(home: Path, url: str | None, size: int) -> bool:
    saved = home / "benchmark.json"
    if not saved.exists():
        seconds, marks = timed(lambda: build(home, url, size))
        saved.write_text(json.dumps(marks))
        print(f"built in {seconds:.0f} s", file=sys.stderr)
    marks = json.loads(saved.read_text())
    (home / "policy.toml").write_text(POLICY)
    print(f"{marks['records']:,} records in {'PostgreSQL' if url else 'SQLite'}\n")
    print(f"{'':42}{'first':>9}{'median':>10}")
    slowest = 0.0
    with Admin(home=home, ledger=url) as admin, Guard(home / "policy.toml", home=home, ledger=url) as guard:
        asked = questions(admin, marks) | pages(admin, marks)
        answers = ((name, [timed(ask)[0] for _ in range(REPEATS)]) for name, ask in asked.items())
        for timings in (answers, revocations(guard, admin, marks)):
            for name, seconds in timings:
                slowest = max(slowest, *seconds)
                print(f"{name:42}{seconds[0] * 1000:6.0f} ms{statistics.median(seconds) * 1000:7.0f} ms")
    print(f"\nThe slowest took {slowest:.2f} s, of {BUDGET:.0f} s allowed.")
    return slowest <= BUDGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--ledger", metavar="URL")
    options = parser.parse_args()
    if options.records < 1000:
        parser.error("--records must be at least 1000")
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if measure(options.keep or Path(scratch), options.ledger, options.records) else 1


if __name__ == "__main__":
    sys.exit(main())
