"""What an outermost run shares with the runs nested in it."""

from collections import defaultdict
from collections.abc import Sequence, Set
from functools import partial
from typing import Any, NamedTuple

from taintguard.forks import HeldAcrossForks
from taintguard.journal import INFLUENCED, Entry, Learned, Leaves, Passed, Restored, Said, Seen
from taintguard.labels import Provenance
from taintguard.values.echo import CallEcho
from taintguard.values.index import ValueIndex
from taintguard.values.phrases import Source
from taintguard.values.places import restore
from taintguard.values.supplied import Supplied


class Recalled(NamedTuple):
    """One read from memory."""

    leaves: Sequence[str] | None  # None if they were unreadable
    calls: Set[object]  # the tool calls that made it; empty if that is not known


class Knowledge:
    """What the runs of a family know, or what an isolated one among them knows besides."""

    def __init__(self) -> None:
        self.values = ValueIndex()
        self.requests: list[tuple[str | None, str]] = []  # what each principal said
        self.messages: set[str] = set()  # by digest


class Family(HeldAcrossForks):
    """Its origins are as `principal`, the outermost run's, sees them."""

    def __init__(self, run_id: str | None, principal: str | None) -> None:
        super().__init__()
        # What limits per run are counted for. None for the stand-in run of a call made outside any.
        self.run_id = run_id
        self.has_counted = False  # until then, `count_as` may change that
        self.principal = principal
        self.knowledge = Knowledge()
        self.recalled: list[Recalled] = []
        self.journal: list[tuple[Entry, object]] = []  # each with the saved run that it came from, if any
        self.saved: dict[str, Any] = {}  # the `SavedRun`s that it follows, by name
        self._logs: defaultdict[int, Supplied] = defaultdict(Supplied)

    def count_as(self, run_id: str | None) -> None:
        """Go on with another run's counts, unless it has some already."""
        with self.lock:
            if self.run_id and not self.has_counted:
                self.run_id, self.has_counted = run_id, True

    def passes(self, leaves: Sequence[str] | None, log: int = INFLUENCED) -> None:
        if leaves is None or leaves:
            self.note(Passed(log, None if leaves is None else Leaves(leaves)), self.knowledge)

    def note(self, entry: Entry, knowledge: Knowledge, source: object = None) -> None:
        """The one way in which a run learns, so that a resumed run knows just what the saved one did."""
        with self.lock:
            match entry:
                case Passed(log, leaves):
                    self._logs[log].add(leaves.texts if leaves else None)
                case Learned(leaves, proven, suspected, whole, echoing):
                    logs = [self._logs[echoing.log], self._logs[INFLUENCED]] if echoing else []
                    echo = CallEcho(logs, echoing.vouched) if echoing else None
                    add = knowledge.values.add_whole if whole else knowledge.values.add
                    add(leaves.texts, Source(Provenance(proven, suspected), echo))
                case Restored(leaves, claims):
                    for places in (partial(claim.places_for, self.principal) for claim in claims):
                        knowledge.values.later(partial(restore, leaves.texts, places))
                case Said(principal, leaves):
                    knowledge.requests += [(principal, text) for text in leaves.texts]
                case Seen(digests):
                    knowledge.messages.update(digests)
            if knowledge is self.knowledge:
                self.journal.append((entry, source))
