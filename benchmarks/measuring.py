"""What the benchmarks of large and busy ledgers share."""

import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from taintguard import Guard, GuardWarning

ORIGIN = "web:acme.example"

warnings.simplefilter("error", GuardWarning)  # a call that gave up must not count as a quick one


def seconds_each(work: Callable[[Any], object], inputs: Iterable[Any]) -> list[float]:
    times = []
    for each in inputs:
        start = time.perf_counter()
        work(each)
        times.append(time.perf_counter() - start)
    return times


def p50_and_p99(times: list[float]) -> tuple[float, float]:
    return statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[-1]


def flush(guard: Guard) -> None:
    guard._services.ledger.events.flush()


@contextmanager
def taking_notes(guard: Guard, notes: Iterable[str]) -> Iterator[Callable[[tuple[int, str]], None]]:
    """How to write a key and a note, in a run that has read the notes and has no work left from that."""
    with guard.run(prompt="Take notes") as run:
        for text in notes:
            run.observe(text, origin=ORIGIN)
        run.origins_of("x")
        flush(guard)
        memory = guard.memory({}, name="notes")
        yield lambda pair: memory.__setitem__(*pair)


@contextmanager
def server(url: str | None) -> Iterator[str | None]:
    """For `new`, the URL of a throwaway PostgreSQL server that syncs its commits."""
    if url != "new":
        yield url
        return
    from tests.servers import running_postgres

    for name in [name for name in os.environ if name.startswith("PG")]:  # they are meant for another server
        del os.environ[name]
    with running_postgres(fsync="on") as postgres:
        yield postgres.url("postgres")


def execute(url: str, statement: str) -> list[tuple]:
    import psycopg

    with psycopg.connect(url, autocommit=True) as database:
        cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def schema(url: str, name: str, *, keep: bool = False) -> Iterator[str]:
    """The URL of a schema of its own, so that no ledger in the database is touched."""
    execute(url, f"CREATE SCHEMA {'IF NOT EXISTS' * keep} {name}")
    try:
        yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name}"
    finally:
        if not keep:
            execute(url, f"DROP SCHEMA {name} CASCADE")
