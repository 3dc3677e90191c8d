"""Keeping a run and its saved form in step, and holding a conversation's history to what the run saw."""

import hashlib
import json
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from taintguard import journal
from taintguard.errors import ContentError, LedgerError, report
from taintguard.journal import Entry, Labelled, Saved, Seen
from taintguard.labels import UNKNOWN, UNKNOWN_LABEL, Label, mix
from taintguard.ledger.runs import Head
from taintguard.state import RunState, Services
from taintguard.values.content import flatten
from taintguard.values.shapes import is_collection

_MAX_AUTHORS = 16  # in an event; the events of those name the earlier ones


def resume(
    services: Services,
    saved_id: str,
    history: Sequence[object] | None,
    principal: str | None,
    agent: str | None,
    limits: list[list[str]],
) -> RunState:
    """Raises `LedgerError` if it cannot tell whether a run was saved: that run may have had fewer tools."""
    services.policy_file.refresh()
    deadline = services.ledger.deadline()
    head = services.ledger.runs.head(name_of(saved_id, principal, principal), deadline) or Head(
        None, None, []
    )
    run = RunState(
        services,
        agent=agent or head.agent,
        principal=principal,
        session=head.session,
        limits=head.limits + limits,
    )
    if head.counted_as:
        run.family.count_as(head.counted_as)
    saved = SavedRun.of(run, saved_id)
    saved.follow(deadline)
    take_history(run, history, is_loaded=saved.is_loaded)
    return run


def name_of(saved_id: str, principal: str | None, outermost: str | None) -> str:
    """With the principal, so that nobody who learns an id can take over another's run.

    Its origins are as the outermost run's principal sees them, so it is named by that one too.
    """
    return json.dumps([principal, saved_id] if principal == outermost else [principal, saved_id, outermost])


class SavedRun:
    """It only grows: what any process adds, the others take in, so none can make the run cleaner."""

    def __init__(self, run: RunState, name: str) -> None:
        self._name = name
        # Weak, since the run holds this: without a cycle, its memory is freed as it ends.
        self._run: RunState = weakref.proxy(run.outermost)
        self._runs = run.services.ledger.runs
        self._lock = threading.Lock()
        self._head: Head | None = None  # as far as the run has taken it in
        self._is_behind = False  # perhaps: it could not be read
        self._start_again()

    @classmethod
    def of(cls, run: RunState, saved_id: str) -> "SavedRun":
        name = name_of(saved_id, run.principal, run.family.principal)
        with run.family.lock:
            saved: SavedRun = run.family.saved.setdefault(name, cls(run, name))
        return saved

    def _start_again(self) -> None:
        self._source = object()
        self._entries_saved = 0
        self._label_saved: Label | None = None  # without its origins
        self._origins_saved: set[str] = set()
        self._rest_saved = 0  # how many of the origins that the run's brief label leaves out

    @property
    def is_loaded(self) -> bool:
        return self._head is not None and not self._is_behind

    def follow(self, deadline: float) -> None:
        """Take in what was saved. After a fault, the caller's check of the history finds what is missing."""
        self._run.family.count_as(self._name)  # until the head names another
        try:
            with self._turn(deadline):
                self._load(deadline)
        except LedgerError as error:
            self._is_behind = True
            report(f"A saved run cannot be read, so what only it had seen is unknown: {error}.")

    def save(self, deadline: float) -> None:
        run = self._run
        with self._turn(deadline):
            while True:
                self._load(deadline)
                run.descent.commit_links(deadline)
                with run.family.lock:
                    if run.descent.new_links()[0]:
                        continue  # another task has read something meanwhile
                    end, label, author = len(run.family.journal), run.brief_label, run.descent.author()
                    rest, has_read = run.origins.rest[self._rest_saved :], run.has_read
                entries = self._unsaved(end)
                gained = label.origins.union(rest) - self._origins_saved
                bare = Label(label.trusted, label.internal, frozenset())
                if has_read and (gained or bare != self._label_saved):
                    entries.append(Labelled(label.trusted, label.internal, gained))
                head = self._head or Head(run.agent, run.session, run.tool_lists(), run.family.run_id)
                if entries or not self._head:
                    segment = journal.encode([*entries, Saved(author)])
                    if not (new := self._runs.append(self._name, head, segment, deadline)):
                        continue
                    self._head = new
                self._entries_saved = end
                if has_read:
                    self._label_saved = bare
                    self._origins_saved |= gained
                    self._rest_saved += len(rest)
                return

    def _unsaved(self, end: int) -> list[Entry]:
        noted, start = self._run.family.journal, self._entries_saved
        new = [(entry, source) for entry, source in noted[start:end] if source is not self._source]
        if all(source is None for _, source in new):
            return [entry for entry, _ in new]
        # Saved runs of one family each hold all that it knew, and would double at every turn.
        held = {
            journal.encode([entry])
            for at, (entry, source) in enumerate(noted[:end])
            if at < start or source is self._source
        }
        distinct = {journal.encode([entry]): entry for entry, _ in new}
        return [entry for encoded, entry in distinct.items() if encoded not in held]

    def _load(self, deadline: float) -> None:
        old, head = self._head, self._runs.head(self._name, deadline)
        goes_on = old and head and old.chain == head.chain and old.segments <= head.segments
        first = old.segments if old and goes_on else 0
        segments = self._runs.segments(head, first, deadline) if head else []
        if old and not goes_on:  # it expired or was rolled back, so all that this process knows is unsaved
            self._start_again()
        entries = [entry for segment in segments for entry in journal.decode(segment)]
        with self._run.family.lock:
            if head and head.counted_as and self._run.family.run_id == self._name:
                self._run.family.run_id = head.counted_as
            # The last to save it descends from all who did before.
            self._run.descent.read_from([entry.by for entry in entries if isinstance(entry, Saved)][-1:])
            for entry in entries:
                self._replay(entry)
        if authors := [
            each.by for each in entries if isinstance(each, Saved) and each.by.run != self._run.id
        ]:
            latest = [*{author.run: author for author in authors}.values()][-_MAX_AUTHORS:]
            self._run.log("resume", {}, origins=frozenset(self._origins_saved), authors=latest)
        self._head, self._is_behind = head, False

    def _replay(self, entry: Entry) -> None:
        if isinstance(entry, Labelled):
            self._run.absorb(Label(entry.trusted, entry.internal, entry.origins))
            bare = Label(entry.trusted, entry.internal, frozenset())
            self._label_saved = mix([self._label_saved or bare, bare])
            self._origins_saved |= entry.origins
        elif not isinstance(entry, Saved):
            self._run.family.note(entry, self._run.family.knowledge, self._source)

    @contextmanager
    def _turn(self, deadline: float) -> Iterator[None]:
        if not self._lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
            raise LedgerError("timed out waiting for the ledger")
        try:
            yield
        finally:
            self._lock.release()


def check_history(history: object) -> Sequence[object]:
    if not is_collection(history):
        raise TypeError(f"history must be a list of messages, not a {type(history).__name__}")
    return list(history)


def unseen(run: RunState, history: Sequence[object]) -> list[object]:
    def is_seen(message: object) -> bool:
        with suppress(ContentError):
            digest = _digest(message)
            return any(digest in each.messages for each in run.knowledge)
        return False

    return [message for message in history if not is_seen(message)]


def saw(run: RunState, messages: Sequence[object]) -> None:
    """The run's label already covers these. One that cannot be fingerprinted stays unseen."""
    digests = []
    for message in unseen(run, messages):
        with suppress(ContentError):
            digests.append(_digest(message))
            if (clean := run.services.redactor.redact(message)) is not message:
                digests.append(_digest(clean))  # as a wrapped store gives it back
    if digests:
        run.note(Seen(digests))


def take_history(run: RunState, history: Sequence[object] | None, *, is_loaded: bool) -> None:
    """What the run did not see is unknown. With None, the model may remember anything that was not loaded."""
    strange = [] if history is None else unseen(run, history)
    if not strange and (is_loaded or history is not None):
        return
    run.absorb(UNKNOWN_LABEL)
    run.log("observe", {"origin": UNKNOWN}, origins=(UNKNOWN,))
    if strange:
        # It may hold the arguments of calls that ran, so no later result may give its values an origin.
        run.family.passes(run.observe(strange, UNKNOWN, run.services.policy))
        saw(run, strange)
    report(
        f"{len(strange)} of a conversation's messages are not as its run saw them, so they count as unknown."
        if is_loaded
        else "No saved run was found for this id and principal, so the conversation so far counts as unknown."
    )


def _digest(message: object) -> str:
    return hashlib.sha256(flatten(message).canonical).hexdigest()
