"""Sums of the hourly tallies."""

from collections import Counter, defaultdict

from taintguard.admin.base import as_datetime
from taintguard.admin.findings import AgentSummary, OriginCount, Overview, Period, StoreReads, WouldStop
from taintguard.ledger.records import now
from taintguard.ledger.tallies import HOUR, LIFETIME, OTHERS, Counts, Tallies

_MAX_PERIODS = 96
_MOST_SEEN = 20


def agents(tallies: Tallies) -> list[AgentSummary]:
    runs: Counter[str] = Counter()
    last: dict[str, int] = {}
    for tally in filter(None, tallies.since(0)):
        for name, number in tally.counts.get("runs", {}).items():
            runs[name] += number
            last[name] = max(tally.hour, last.get(name, 0))
    return [
        AgentSummary(name=name, runs=number, last_hour=as_datetime(last[name] * HOUR))
        for name, number in runs.most_common()
        if name != OTHERS
    ]


def overview(tallies: Tallies, since: int) -> Overview:
    first, last = min(max(since, now() - LIFETIME), now()) // HOUR, now() // HOUR
    width = next(hours for hours in (1, 6, 24) if (last - first) // hours < _MAX_PERIODS)
    periods: dict[int, Counter[str]] = {at: Counter() for at in range(first // width, last // width + 1)}
    sums: Counts = defaultdict(Counter)
    unreadable = 0
    for tally in tallies.since(first * HOUR):
        if tally is None:
            unreadable += 1
            continue
        period = periods[min(tally.hour, last) // width]  # another machine's clock may be ahead
        period.update(tally.counts.get("verdicts", {}))
        for topic, names in tally.counts.items():
            sums[topic].update(names)
            period["would"] += sum(names.values()) if topic.startswith("would") else 0
    del sums["origins"][OTHERS]
    return Overview(
        since=as_datetime(first * HOUR),
        hours_per_period=width,
        periods=tuple(
            Period(
                start=as_datetime(at * width * HOUR),
                allowed=period["allow"],
                asked=period["ask"],
                blocked=period["block"],
                would_stop=period["would"],
            )
            for at, period in periods.items()
        ),
        runs=sums["runs"].total(),
        stores=tuple(
            StoreReads(store=store or None, items=items, unlabelled=sums["unlabelled"][store])
            for store, items in (sums["labelled"] + sums["unlabelled"]).most_common()
        ),
        untrusted_origins=tuple(
            OriginCount(origin=origin, reads=reads)
            for origin, reads in sums["origins"].most_common(_MOST_SEEN)
        ),
        would_stop=tuple(
            WouldStop(tool=tool or None, blocked=sums["would block"][tool], asked=sums["would ask"][tool])
            for tool, _ in (sums["would block"] + sums["would ask"]).most_common()
        ),
        unreadable=unreadable,
    )
