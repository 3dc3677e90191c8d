"""Decisions over time, as stacked bars. Lengths are percentages, so that it fits any width."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from taintguard.admin.findings import Period

_LEAST_HEIGHT = 2.0  # one refusal among thousands of calls must still show


class Bar(NamedTuple):
    period: Period
    left: float
    parts: list[tuple[str, float, float]]  # tone, top and height


class Chart(NamedTuple):
    bars: list[Bar]
    bar_width: float
    top: int  # the count at the top of the scale


def lay_out(periods: Sequence[Period]) -> Chart:
    most = max(each.allowed + each.asked + each.blocked for each in periods)
    rounds = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
    top, slot = next(each for each in rounds if each >= most), 100 / len(periods)
    bars = [Bar(each, round((at + 0.15) * slot, 2), _parts(each, top)) for at, each in enumerate(periods)]
    return Chart(bars, round(0.7 * slot, 2), top)


def _parts(period: Period, top: int) -> list[tuple[str, float, float]]:
    counts = {
        "block": period.blocked,
        "ask": period.asked,
        "observe": period.would_stop,
        "allow": period.allowed - period.would_stop,
    }
    parts, edge = [], 100.0
    for tone, number in counts.items():
        if number > 0:
            height = min(edge, max(_LEAST_HEIGHT, 100 * number / top))
            parts.append((tone, round(edge := edge - height, 2), round(height, 2)))
    return parts
