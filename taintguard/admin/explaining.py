"""Backwards: from a call, through notes, messages and runs, to where its values were first read."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from taintguard.admin.base import as_datetime
from taintguard.admin.findings import Explanation, Node
from taintguard.admin.graph import Graph
from taintguard.admin.pasts import Pasts
from taintguard.admin.steps import label_after, origins_in, step_of, trail_of
from taintguard.labels import ISOLATED, REVOKED, UNKNOWN, USER, retell
from taintguard.ledger.events import Event
from taintguard.ledger.history import History
from taintguard.ledger.trails import MAX_ORIGINS

_VERBS = {"note": "read", "message": "received", "run": "went on as"}


class Quest(NamedTuple):
    """What is followed: a value, by its hash and origins; origins alone; or, with neither, influence."""

    value: str | None = None
    origins: frozenset[str] = frozenset()


class Explainer:
    def __init__(self, history: History) -> None:
        self._pasts = Pasts(history)
        revocations = history.ledger.revocations.all(history.ledger.deadline())
        self._graph = Graph(self._pasts, [each for each in revocations if not each.undone_at])
        self._asked: set[tuple[str, Quest]] = set()
        self._path: list[str] = []
        self._is_cut_short = False

    def explain(self, event: Event) -> Explanation:
        step = step_of(event, self._pasts.who(event.run_id).get("agent"))
        call = self._graph.add(
            Node(
                id=event.id,
                kind="decision",
                title=step.tool or "",
                detail=step.summary,
                run=step.run,
                step=step.id,
                at=step.at,
                trusted=step.trusted,
            )
        )
        run = self._graph.run(event.run_id, event.at, step.trusted)
        self._graph.link(run, call, "called")
        for quest in dict.fromkeys(self._quests(event)):
            self._follow(run, event.at, quest)
        return self._graph.explanation(step, self._is_cut_short or self._pasts.is_cut_short)

    def _quests(self, event: Event) -> Iterator[Quest]:
        if not event.trail:
            self._graph.remark(
                "An earlier version recorded this call, so this shows only what influenced the run."
            )
            yield Quest()
        elif not event.trail.grounds:
            self._graph.remark("The verdict does not rest on where anything came from.")
        for ground in trail_of(event).grounds:
            if ground.value is None and ground.is_influence:
                self._graph.remark(
                    "The rule applies because the run is influenced. This shows what influenced it."
                )
                yield Quest()
            else:
                yield Quest(ground.value, ground.origins)

    def _follow(self, node: Node, at: int, quest: Quest) -> None:
        """Add the ways by which the run of `node` had come by `quest` at the time `at`."""
        if (node.id, quest) in self._asked:
            return
        if self._graph.is_full:
            self._is_cut_short = True
            return
        self._asked.add((node.id, quest))
        self._path.append(node.id)
        run = node.run or ""
        past, has_gaps = self._pasts.intake(run, at, with_isolated=ISOLATED in quest.origins)
        wanted = quest.origins if quest.value or quest.origins else self._influences(run, at, past)
        if REVOKED in wanted:
            self._graph.link(self._graph.revoked(), node, "reached")
        wanted -= {REVOKED, ISOLATED}
        if ISOLATED in quest.origins:
            self._graph.remark("An isolated run handed the value back, so it has no trusted origin.")
            wanted |= self._influences(run, at, past)
        found = self._sources(node, past, Quest(quest.value, wanted), is_influence=quest == Quest())
        if has_gaps and (not found or not past):
            self._graph.gap(node, "Some of this run's events are pruned or damaged, so the chain ends here.")
        elif quest.value and not quest.origins and not found:
            self._graph.link(
                self._graph.add(Node(id=f"model {node.id}", kind="model", title="the model")), node, "made up"
            )
            self._graph.remark(
                "The value is in nothing that the run had read: the model made it, or rewrote it."
            )
            if not node.trusted:
                self._follow(node, at, Quest())
        elif not found and wanted:
            self._graph.gap(node, f"The events do not show how it came from {', '.join(sorted(wanted))}.")
        elif not found and not past:
            self._graph.remark("The run had read nothing, so it counts as influenced.")
        self._path.pop()

    def _influences(self, run: str, at: int, past: list[Event]) -> frozenset[str]:
        known = [*past, *self._pasts.events(run, at)]
        distrusted = {origin for event in known for origin in trail_of(event).distrusted}
        untold = {origin for event in past if not event.trail for origin in origins_in(event)} - {
            USER,
            "system",
        }
        named = {
            o for event in past for o in origins_in(event) if REVOKED in distrusted and self._graph.naming(o)
        }
        return frozenset(distrusted | untold | named)

    def _sources(self, node: Node, past: list[Event], quest: Quest, *, is_influence: bool) -> bool:
        """Each origin is followed along the notes that held the value or, failing those, any that fit."""
        left, found = set(quest.origins), False
        taken = [each for event in past if quest.value for each in self._pasts.taken_by(event)]
        for event, author, write in taken:
            if write and quest.value in write.details.get("values", ()):
                its = self._as_seen_by(node, write.run_id, trail_of(write).origins)
                if (shared := _among(quest.origins, its)) or not quest.origins:
                    self._through(node, event, author.run, author.at, write, Quest(quest.value, shared))
                    left, found = left - shared, True
        for event in past:
            origins = self._as_seen_by(node, event.run_id, origins_in(event))
            if event.kind in ("observe", "result"):
                for origin in sorted(left & origins):
                    self._graph.link(
                        self._graph.origin(origin, event), self._graph.reader(node, event), "read"
                    )
                    left, found = left - {origin}, True
            elif UNKNOWN in left and _has_unlabelled(event):
                self._graph.link(self._graph.unlabelled(event), self._graph.reader(node, event), "read")
                left, found = left - {UNKNOWN}, True
        for event in past:
            is_untrusted = is_influence and event.details.get("trusted") is False
            is_cause = is_untrusted and not found  # by its store's own label, which names no origin
            if (
                event.kind == "read"
                and not event.trail
                and event.details["labelled"]
                and (left or is_untrusted)
            ):
                self._graph.gap(node, f"An earlier version recorded its read of {event.details['store']}.")
                found = True
            if not is_cause and not _among(left, self._as_seen_by(node, event.run_id, origins_in(event))):
                continue
            for _, author, write in self._pasts.taken_by(event):
                held = trail_of(write).origins if write and quest.value else None
                its = frozenset(self._pasts.origins(author.run, author.at) if held is None else held)
                shared = _among(left, self._as_seen_by(node, author.run, its)) if its else frozenset(left)
                if its and not shared and not is_cause:
                    continue
                if its or (write is None and not self._pasts.events(author.run, author.at)):
                    self._through(node, event, author.run, author.at, write, Quest(quest.value, shared))
                    left, found = left - shared if its else left, True
        return found

    def _through(
        self, node: Node, event: Event, run: str, at: int, write: Event | None, quest: Quest
    ) -> None:
        """`event` took in what `run` wrote, sent or saved at the time `at`."""
        if f"{run} {at}" in self._path or self._graph.is_full:
            self._is_cut_short |= self._graph.is_full
            return
        last = [write] if write else self._pasts.events(run, at)[-1:]
        trusted = label_after(last[0])[0] if last else None
        writer = source = self._graph.run(run, at, trusted)
        if event.kind in ("read", "receive"):
            is_note = event.kind == "read"
            source = self._graph.add(
                Node(
                    id=f"text {run} {at}",
                    kind="note" if is_note else "message",
                    title=event.details["store"] if is_note else "message",
                    run=run,
                    step=write.id if write else None,
                    at=as_datetime(at),
                    trusted=trusted,
                )
            )
        self._graph.link(source, self._graph.reader(node, event), _VERBS[source.kind])
        if source is not writer:
            self._graph.link(writer, source, "wrote" if source.kind == "note" else "sent")
        origins = self._as_seen_by(writer, node.run or "", quest.origins)
        self._follow(writer, at, Quest(quest.value, origins))

    def _as_seen_by(self, node: Node, run: str, origins: Set[str] | list[str]) -> frozenset[str]:
        speaker, listener = (self._pasts.who(each).get("principal") for each in (run, node.run or ""))
        return frozenset(origins) if speaker == listener else retell(frozenset(origins), speaker, listener)


def _among(wanted: Set[str], origins: Set[str]) -> frozenset[str]:
    """A full list may lack some."""
    return frozenset(wanted if len(origins) >= MAX_ORIGINS else wanted & origins)


def _has_unlabelled(event: Event) -> bool:
    if event.kind == "read":
        return bool(event.details["labelled"] < event.details["items"] or not event.details["records"])
    return event.kind == "receive" and not event.details["sender"]
