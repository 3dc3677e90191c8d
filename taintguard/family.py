"""What an outermost run shares with the runs nested in it."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any

import msgspec

from taintguard.forks import HeldAcrossForks
from taintguard.journal import INFLUENCED, Echoing, Entry, Learned, Leaves, Passed, Restored, Said, Seen
from taintguard.knowledge import Knowledge
from taintguard.ledger.records import now
from taintguard.values.echo import CallEcho
from taintguard.values.supplied import Supplied


class Recalled(msgspec.Struct, frozen=True):
    """One read from memory."""

    leaves: Sequence[str] | None  # None if they were unreadable
    calls: Set[object]  # the tool calls that made it; empty if that is not known


class Family(HeldAcrossForks):
    """Its origins are as `principal`, the outermost run's, sees them."""

    def __init__(self, run_id: str | None, principal: str | None) -> None:
        super().__init__()
        # What limits per run are counted for. None for the stand-in run of a call made outside any.
        self.run_id = run_id
        self.has_counted = False  # until then, `count_as` may change that
        self.principal = principal
        self.knowledge = Knowledge(principal)
        self._latest = 0
        self.recalled: list[Recalled] = []
        self.journal: list[tuple[Entry, object]] = []  # each with the saved run that it came from, if any
        self.saved: dict[str, Any] = {}  # the `SavedRun`s that it follows, by name
        self._logs: defaultdict[int, Supplied] = defaultdict(Supplied)

    def now(self) -> int:
        """Never earlier than before, so that a write cannot seem to precede the read that it came from."""
        with self.lock:
            if (time := now()) > self._latest:
                self._latest = time
            return self._latest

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
                case Restored() | Said() | Learned(echo=None):
                    knowledge.learn(entry)
                case Passed(log, leaves):
                    self._logs[log].add(leaves.texts if leaves else None)
                case Learned(echo=Echoing(log, vouched)):
                    knowledge.learn(entry, CallEcho([self._logs[log], self._logs[INFLUENCED]], vouched))
                case Seen(digests):
                    knowledge.messages.update(digests)
            if knowledge is self.knowledge:
                self.journal.append((entry, source))
