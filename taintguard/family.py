"""What an outermost run shares with the runs nested in it."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from taintguard.forks import HeldAcrossForks
from taintguard.values.index import ValueIndex
from taintguard.values.supplied import Supplied


class Recalled(NamedTuple):
    """One read from memory."""

    leaves: Sequence[str] | None  # None if they were unreadable
    calls: Set[object]  # the tool calls that made it; empty if that is not known


class Request(NamedTuple):
    """What a principal said to a run."""

    principal: str | None
    text: str
    heard_in: ValueIndex  # an isolated run has its own


class Family(HeldAcrossForks):
    """Its origins are as `principal`, the outermost run's, sees them."""

    def __init__(self, run_id: str | None, principal: str | None) -> None:
        super().__init__()
        self.run_id = run_id  # None for the stand-in run of a call that was made outside any
        self.principal = principal
        self.requests: list[Request] = []
        self.passed = Supplied()  # the arguments of calls made while influenced
        self.recalled: list[Recalled] = []
