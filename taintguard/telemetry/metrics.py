"""Counts and times. Their attributes are verdicts and the developer's own names, so there are few of them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from opentelemetry import metrics

from taintguard.errors import LedgerError

_SECONDS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0]


class Metrics:
    def __init__(self, provider: metrics.MeterProvider | None, clean: Callable[[str], str]) -> None:
        meter = metrics.get_meter("taintguard", meter_provider=provider)
        timer = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS)
        self._clean = clean
        self._decisions = meter.create_counter("taintguard.decisions", "{decision}", "Tool calls judged")
        self._reads = meter.create_counter("taintguard.memory.reads", "{item}", "Items read")
        self._withheld = meter.create_counter("taintguard.memory.withheld", "{item}", "Items withheld")
        self._redactions = meter.create_counter(
            "taintguard.redactions", "{item}", "Items or arguments masked"
        )
        self._faults = meter.create_counter("taintguard.ledger.faults", "{fault}", "Ledger calls that failed")
        self._ledger_time = timer("taintguard.ledger.duration", description="Time in one call to the ledger")
        self._decision_time = timer("taintguard.decision.duration", description="Time to judge a tool call")

    def decided(self, listed_tool: str | None, verdict: str, would_be: str, seconds: float) -> None:
        attributes = {"taintguard.decision.verdict": verdict, "taintguard.decision.would_be": would_be}
        if listed_tool:
            attributes["gen_ai.tool.name"] = self._clean(listed_tool)
        self._decisions.add(1, attributes)
        self._decision_time.record(seconds)

    def read(self, store: str, items: int, labelled: int, withheld: int) -> None:
        named = self._named("gen_ai.memory.store.id", store)
        if labelled:
            self._reads.add(labelled, {**named, "taintguard.memory.has_label": True})
        if items > labelled:
            self._reads.add(items - labelled, {**named, "taintguard.memory.has_label": False})
        if withheld:
            self._withheld.add(withheld, named)

    def redacted(self, count: int, *, store: str | None = None, tool: str | None = None) -> None:
        if count:
            named = self._named("gen_ai.memory.store.id", store) | self._named("gen_ai.tool.name", tool)
            self._redactions.add(count, named)

    def timed(self, operation: str, function: Callable[..., Any], /, *args: Any) -> Any:
        """Make one call to the ledger's database."""
        attributes, start = {"taintguard.ledger.operation": operation}, time.perf_counter()
        try:
            return function(*args)
        except LedgerError:
            self._faults.add(1, attributes)
            raise
        finally:
            self._ledger_time.record(time.perf_counter() - start, attributes)

    def _named(self, attribute: str, name: str | None) -> dict[str, str]:
        return {attribute: self._clean(name)} if name else {}
