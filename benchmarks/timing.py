"""Timing several kinds of work side by side, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Work(NamedTuple):
    step: Callable[[int], object]  # takes the number of the call
    settle: Callable[[], object] = lambda: None  # finishes what the steps left to another thread


class Cost(NamedTuple):
    """In microseconds. The first two are what a caller waits; `all_in` is the mean with the settling."""

    median: float
    p99: float
    all_in: float


def compare(works: Mapping[str, Work], calls: int, rounds: int = 10) -> dict[str, Cost]:
    times: dict[str, list[float]] = {name: [] for name in works}
    totals = dict.fromkeys(works, 0.0)
    for turn in range(rounds):
        for name, (step, settle) in works.items():
            began = time.perf_counter()
            for number in range(turn * calls // rounds, (turn + 1) * calls // rounds):
                start = time.perf_counter()
                step(number)
                times[name].append(time.perf_counter() - start)
            settle()
            totals[name] += time.perf_counter() - began
    return {
        name: Cost(
            statistics.median(its) * 1e6, sorted(its)[len(its) * 99 // 100] * 1e6, totals[name] / calls * 1e6
        )
        for name, its in times.items()
    }
