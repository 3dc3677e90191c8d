"""Questions about what happened."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal

from taintguard.admin import overview, tracing
from taintguard.admin.base import Base, as_microseconds
from taintguard.admin.explaining import Explainer
from taintguard.admin.findings import (
    AgentSummary,
    Explanation,
    Impact,
    Overview,
    RunPage,
    Step,
    Timeline,
    Trace,
)
from taintguard.admin.revoking import target_of
from taintguard.admin.steps import MAX_LIMIT, check_limit, steps_of, steps_with_agents, summaries
from taintguard.errors import GuardError, report
from taintguard.labels import check_name
from taintguard.ledger.events import Event, verdict_tag
from taintguard.ledger.history import History, sound
from taintguard.lineage import AGENT, ALWAYS, SPEAKER, VERDICT

_VERDICT_TAGS = {
    "refused": ["block", "ask"],
    "block": ["block"],
    "ask": ["ask"],
    "observed": ["observed"],
    None: ["block", "ask", "observed"],
}
_MAX_NESTED = 100


class Investigating(Base):
    """For a run's id, 6 or more of its first or last digits will do, if only one run has them."""

    def runs(
        self,
        *,
        agent: str | None = None,
        principal: str | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> RunPage:
        """Newest first. A page may be short and still have a `next`."""
        check_limit(limit)
        history = History(self._ledger)
        last = "g" if before is None else history.run_id(before)
        named = {AGENT: agent, SPEAKER: principal}
        wanted = {kind: check_name(name, kind) for kind, name in named.items() if name is not None}
        ids = _runs_of(history, wanted, last, limit + 1) if wanted else history.latest_runs(last, limit + 1)
        found = summaries(history, ids[:limit])
        runs = tuple(r for r in found if agent in (None, r.agent) and principal in (None, r.principal))
        if any(each.damaged for each in found if each not in runs):
            report("The list may lack runs whose events are damaged, or under a missing key.")
        return RunPage(runs=runs, next=ids[limit - 1] if len(ids) > limit else None)

    def timeline(self, run: str, /, *, after: int = -1, limit: int = 1000) -> Timeline:
        """A run's steps from the one after the number `after`, and the first 100 runs nested in it."""
        check_limit(limit)
        if type(after) is not int or not -1 <= after < ALWAYS:
            raise ValueError("after must be the number of a step")
        history = History(self._ledger)
        if not (known := summaries(history, [run := history.run_id(run)], MAX_LIMIT)):
            raise GuardError("No run has that id. Its events may have been pruned.")
        summary, found = known[0], history.of_run(run, limit + 1, after=after)
        relatives = history.relatives(run, _MAX_NESTED + 2)  # one may be its parent
        nested = [each for each in relatives if each != summary.parent]
        return Timeline(
            run=summary,
            steps=tuple(steps_of(run, summary.agent, found[:limit], after)),
            nested=tuple(each for each in summaries(history, nested[:_MAX_NESTED]) if each.parent == run),
            has_more_nested=len(nested) > _MAX_NESTED,
            next=found[limit - 1].number if len(found) > limit else None,
        )

    def decisions(
        self, *, verdict: Literal["refused", "block", "ask", "observed"] | None = None, limit: int = 50
    ) -> list[Step]:
        """The latest calls that were refused or, if `observed`, that only observe mode let through."""
        check_limit(limit)
        if verdict not in _VERDICT_TAGS:
            raise ValueError("verdict must be refused, block, ask or observed")
        history, tags = History(self._ledger), _VERDICT_TAGS[verdict]
        found = sound(tagged := [*history.numbered(history.tagged(VERDICT, tags, limit))])
        if damaged := len(tagged) - len(found):
            report(f"The list of calls lacks {damaged:,} whose events are damaged, or under a missing key.")
        if len(found) < limit:
            found += [event for event in history.recent("decision") if not event.trail]
        found = [e for e in found if e.kind == "decision" and verdict_tag(e) in tags]
        return list(steps_with_agents(history, sorted(found, key=lambda event: -event.at)[:limit]))

    def trace(self, value: str, /, *, limit: int = 200) -> Trace:
        """The notes, messages and calls that held `value`, however it was spelt, and who read them."""
        check_limit(limit)
        target = target_of(None, None, None, value, None, None)
        return tracing.trace(History(self._ledger), target.value or "", limit)

    def why(self, decision: str, /) -> Explanation:
        """The way by which the values that failed, or what influenced the run, came to a call."""
        if not isinstance(decision, str) or not (
            parts := re.fullmatch(r"(\w+)-([0-9]{1,19})", decision.strip())
        ):
            raise ValueError(
                "give a decision's id, as `taintguard decisions` lists it: a run's id, a hyphen and a number"
            )
        history = History(self._ledger)
        place = history.run_id(parts[1]), min(int(parts[2]), ALWAYS)
        event = next(history.numbered([place]), None)
        if event is None:
            raise GuardError("No decision has that id. Its events may have been pruned.")
        if not isinstance(event, Event):
            raise GuardError("That event is damaged, or under a missing key.")
        if event.kind != "decision":
            raise GuardError(f"That step is not a decision, but of the kind '{event.kind}'.")
        return Explainer(history).explain(event)

    def impact(
        self,
        *,
        origin: str | None = None,
        run: str | None = None,
        principal: str | None = None,
        value: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 500,
    ) -> Impact:
        """What `revoke` would reach with the same arguments, as far as `limit` runs. It changes nothing."""
        check_limit(limit)
        history = History(self._ledger)
        run = None if run is None else history.run_id(run)
        return tracing.impact(history, target_of(origin, run, principal, value, since, until), limit)

    def agents(self) -> list[AgentSummary]:
        """Those that ran in the last 90 days, the busiest first."""
        self._ledger.events.flush()
        return overview.agents(self._ledger.tallies)

    def overview(self, *, since: datetime | None = None) -> Overview:
        """Counts from the hour that holds `since`: by default a day ago, and at most 90 days ago."""
        start = as_microseconds(datetime.now(UTC) - timedelta(hours=23) if since is None else since, "since")
        return overview.overview(History(self._ledger), start)


def _runs_of(history: History, wanted: dict[str, str], before: str, most: int) -> list[str]:
    """By the last of `wanted`: a principal has fewer runs than an agent."""
    kind, name = [*wanted.items()][-1]
    until = ALWAYS if before == "g" else min(ALWAYS, int(before[:14], 16))
    size, ids = most, set[str]()
    while len(ids) < most:  # again only if runs began in the same microsecond as `before`
        tagged = history.tagged(kind, [name], size := size * 2, until=until)
        ids = {run for run, _ in tagged if run < before}
        if len(tagged) < size:
            break
    if len(ids) < most:
        untagged = (e for e in history.recent("start") if not e.trail and e.details.get(kind) == name)
        ids.update(event.run_id for event in untagged if event.run_id < before)
    return sorted(ids, reverse=True)[:most]
