"""Guarded writes a second on PostgreSQL, from several processes, beside a floor in the same run.

    python benchmarks/writers.py [--processes 1 4 16] [--writes 2000] [--ledger postgresql://...]

The floor is one HMAC and one committed INSERT with bare psycopg. A guard is timed until it has closed, so its
events count. Without --ledger it starts a throwaway server on loopback, with fsync on.
"""

import argparse
import multiprocessing
import os
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from threading import Barrier

import psycopg
from databases import execute, schema, server
from overhead import having_read, mac, note

from taintguard import Guard

Timed = tuple[float, list[float], float]  # when it began, the time of each write, and when it ended


def timed(write: Callable[[int, str], object], barrier: Barrier, numbers: range) -> tuple[float, list[float]]:
    notes, times = [note(number) for number in numbers], []
    barrier.wait()
    began = time.monotonic()
    for number, text in zip(numbers, notes, strict=True):
        start = time.perf_counter()
        write(number, text)
        times.append(time.perf_counter() - start)
    return began, times


def bare(url: str, barrier: Barrier, numbers: range) -> Timed:
    with psycopg.connect(url, autocommit=True) as db:
        result = timed(
            lambda _, text: db.execute("INSERT INTO bare VALUES (%s)", [mac(text)]), barrier, numbers
        )
    return *result, time.monotonic()


def guarded(home: str, url: str, barrier: Barrier, numbers: range) -> Timed:
    with Guard(home=home, ledger=url) as guard, having_read(guard, [note(number) for number in numbers]):
        result = timed(guard.memory({}, name="notes").__setitem__, barrier, numbers)
    return *result, time.monotonic()


def together(writer: Callable[[Barrier, range], Timed], processes: int, writes: int) -> tuple[float, ...]:
    """Writes a second, p50 and p99."""
    spawn = multiprocessing.get_context("spawn")
    shares = [range(each * writes, (each + 1) * writes) for each in range(processes)]
    with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as pool:
        barrier = manager.Barrier(processes, timeout=600)
        began, times, ended = zip(*pool.map(partial(writer, barrier), shares), strict=True)
    every = sorted(seconds for each in times for seconds in each)
    return len(every) / (max(ended) - min(began)), statistics.median(every), every[len(every) * 99 // 100]


def compare(url: str, processes: int, writes: int) -> None:
    with tempfile.TemporaryDirectory() as home, schema(url, f"writers_{secrets.token_hex(6)}") as url:
        execute(url, "CREATE TABLE bare (k bytea PRIMARY KEY)")
        Guard(home=home, ledger=url).close()  # makes the key and the tables
        floor = together(partial(bare, url), processes, writes)
        cost = together(partial(guarded, home, url), processes, writes)
        for rows in ("taintguard_records", "taintguard_events WHERE kind = 'write'"):
            assert execute(url, f"SELECT count(*) FROM {rows}") == [(processes * writes,)], (
                "a write is missing"
            )
    for name, (rate, p50, p99) in (("floor", floor), ("guarded", cost)):
        print(f"{processes:9}  {name:8}{rate:9,.0f}  {p50 * 1e6:9,.0f} us{p99 * 1e6:9,.0f} us")
    rate, p50, p99 = (ours / least for ours, least in zip(cost, floor, strict=True))
    print(f"{'':11}{'ratio':8}{rate:9.2f} x{p50:9.1f} x {p99:9.1f} x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--writes", type=int, default=2000, help="by each process")
    parser.add_argument("--ledger", metavar="URL", default="new")
    options = parser.parse_args()
    if min(options.writes, *options.processes) < 1:
        parser.error("it takes at least 1 process and 1 write")
    with server(options.ledger) as url:
        names = ("server_version", "fsync", "synchronous_commit")
        settings = ", ".join(f"{name} {execute(url, f'SHOW {name}')[0][0]}" for name in names)
        print(f"{settings}; {os.cpu_count()} cores here\n\nprocesses{'writes/s':>19}{'p50':>11}{'p99':>12}")
        for processes in options.processes:
            compare(url, processes, options.writes)


if __name__ == "__main__":
    main()
