"""Forwards: where a value has been, and what descends from a source."""

from collections import Counter
from collections.abc import Iterable, Iterator

from taintguard.admin.findings import Impact, Step, Trace
from taintguard.admin.steps import step_of, steps_with_agents, summaries, trail_of
from taintguard.ledger.events import Event
from taintguard.ledger.history import History, sound
from taintguard.lineage import ALWAYS, JUDGED, SPEAKER, VALUE
from taintguard.revoking import Reach, Target
from taintguard.values.forms import read_form

_EVENTS_PER_RUN = 20  # on average, before an answer is cut short
_LEAST_EVENTS = 10_000


def trace(history: History, value: str, limit: int) -> Trace:
    written, judged = (history.tagged(kind, [read_form(value)], limit + 1) for kind in (VALUE, JUDGED))
    writes, decisions = (sound(history.numbered(places[:limit])) for places in (written, judged))
    reads, has_more_reads = _reads_of(history, writes, limit)
    groups = [sorted(events, key=lambda event: event.at) for events in (writes, reads, decisions)]
    runs = summaries(history, sorted({event.run_id for events in groups for event in events}))
    agents = {run.id: run.agent for run in runs}
    shown = [tuple(step_of(event, agents.get(event.run_id)) for event in events) for events in groups]
    return Trace(
        runs=runs,
        writes=shown[0],
        reads=shown[1],
        decisions=shown[2],
        unreadable=max(0, len(written[:limit]) + len(judged[:limit]) - len(writes) - len(decisions)),
        is_cut_short=has_more_reads or max(len(written), len(judged)) > limit,
    )


def carried(event: Event) -> set[str]:
    """The ids of the records, or of the message, that it wrote or read."""
    return set(filter(None, [*event.details.get("records", ()), event.details.get("message")]))


def _reads_of(history: History, writes: list[Event], limit: int) -> tuple[list[Event], bool]:
    ids = {each for event in writes for each in carried(event)}
    since: dict[str, int] = {}
    for event in sorted(writes, key=lambda event: -event.at):
        since[event.run_id] = trail_of(event).written_at or 0
    readers, room = set(since), limit * 5  # a run has no link to itself
    for run, at in since.items():
        if room > 0:
            readers.update(found := history.readers(run, at, room))
            room -= len(found)
    most = max(_LEAST_EVENTS, limit * _EVENTS_PER_RUN)
    events = history.of_runs(readers, ["read", "receive"], most)
    reads = sorted((event for event in sound(events) if carried(event) & ids), key=lambda event: -event.at)
    return reads[:limit], room <= 0 or len(events) == most or len(reads) > limit


def impact(history: History, target: Target, limit: int) -> Impact:
    ledger, reach = history.ledger, Reach(target)
    roots = ledger.revocations.roots(reach, limit)
    reached = ledger.links.descendants(roots, limit)
    is_cut_short = len(reached) > limit
    reach.runs = dict([*reached.items()][:limit])
    most = max(_LEAST_EVENTS, limit * _EVENTS_PER_RUN)
    found = history.of_runs(reach.runs, ["write", "send", "decision", "approval"], most)
    events = {event.id: event for event in sound(found) if _moment(event) >= reach.runs[event.run_id]}
    others, has_more = _reached_without_links(history, reach, limit)
    events |= {event.id: event for event in others}
    ordered = sorted(events.values(), key=lambda event: (event.at, event.number))
    approved = set(_approved(ordered))
    steps = steps_with_agents(history, ordered[::-1])
    notes = _of_kind(steps, "write")
    by_store: Counter[str] = Counter()
    for note in notes:
        by_store[note.store or ""] += note.items or 0
    calls = _of_kind(steps, "decision")
    ids = {*reach.runs, *(step.run for step in steps)}
    runs = summaries(history, sorted(ids, reverse=True))
    origins = ledger.links.origins(reach.names) if target.origin and not reach.only_origin else []
    if target.run:
        was_seen = bool(runs) or len(reached) > 1
    else:
        ever = Reach(Target(target.origin, None, target.principal, target.value))
        was_seen = bool(roots or others or ledger.revocations.roots(ever, 0))
    return Impact(
        allowed=tuple(call for call in calls if call.verdict == "allow" or call.id in approved),
        refused=tuple(call for call in calls if call.verdict != "allow" and call.id not in approved),
        notes=notes,
        notes_by_store=dict(by_store.most_common()),
        messages=_of_kind(steps, "send"),
        runs=runs,
        origins=tuple(origins or reach.only_origin * was_seen)[:limit],
        was_seen=was_seen,
        unreadable=(len(ids) - len(runs)) * was_seen + sum(bool(run.damaged) for run in runs),
        is_cut_short=is_cut_short or has_more or len(found) == most,
    )


def _moment(event: Event) -> int:
    return trail_of(event).written_at or event.at


def _reached_without_links(history: History, reach: Reach, limit: int) -> tuple[list[Event], bool]:
    """Calls that held a value, and what a principal's runs wrote in a period that began after they did."""
    target = reach.target
    if target.value is not None:
        places = history.tagged(JUDGED, [read_form(target.value)], limit + 1)
        answers = [(run, number + 1) for run, number in places[:limit]]
        calls = sound(history.numbered(places[:limit]))
        approvals = [event for event in sound(history.numbered(answers)) if event.kind == "approval"]
        return calls + approvals, len(places) > limit
    if target.principal is None or not target.since:
        return [], False
    earlier = history.tagged(SPEAKER, [target.principal], limit + 1, until=min(target.since, ALWAYS))
    found = history.of_runs({run for run, _ in earlier[:limit]}, ["write", "send"], _LEAST_EVENTS)
    is_cut_short = len(earlier) > limit or len(found) == _LEAST_EVENTS
    return [event for event in sound(found) if reach.covers(_moment(event))], is_cut_short


def _approved(events: Iterable[Event]) -> Iterator[str]:
    """The ids of the asks that a person approved."""
    asks: dict[tuple[str, str], str] = {}
    for event in events:
        if event.kind == "decision" and event.details["verdict"] == "ask":
            asks[event.run_id, event.details["tool"]] = event.id
        elif event.kind == "approval" and event.details["answer"] == "approved":
            yield asks.get((event.run_id, event.details["tool"]), "")


def _of_kind(steps: Iterable[Step], kind: str) -> tuple[Step, ...]:
    return tuple(step for step in steps if step.kind == kind)
