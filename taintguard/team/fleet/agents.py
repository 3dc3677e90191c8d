"""What an agent may read and write."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from taintguard.errors import GuardError
from taintguard.labels import check_name
from taintguard.state import RunState

TYPES = ("fact", "lesson", "rule", "observation", "trace", "handoff", "feedback")
GATED = ("lesson", "rule")  # they tell an agent what to do
MAX_NAMES = 100


class AccessDenied(GuardError):
    """A fleet refuses this agent, or this caller, what it asked for."""


class Access(NamedTuple):
    agent: str
    roles: frozenset[str]
    reads: frozenset[str]
    writes: frozenset[str]
    lanes: frozenset[str]

    def is_among(self, audience: Iterable[str]) -> bool:
        """An empty audience is everyone."""
        return not audience or self.roles.issubset(audience)


def access_of(run: RunState, agents: Mapping[str, Access]) -> Access:
    """What a nested agent reads reaches those around it, and it writes at their word: all must be allowed."""
    chain = [agents.get(agent) for agent, _ in run.callers if agent]
    known = [each for each in chain if each]
    if not known or len(known) < len(chain):
        raise AccessDenied(
            "The run's agent, and each around it, must be registered with the fleet. "
            "Call fleet.register(name, ...), and work inside guard.run(agent=name)."
        )
    return Access(
        known[-1].agent,
        frozenset().union(*(each.roles for each in known)),
        frozenset.intersection(*(each.reads for each in known)),
        frozenset.intersection(*(each.writes for each in known)),
        frozenset.intersection(*(each.lanes for each in known)),
    )


def check_names(names: Iterable[str], what: str) -> frozenset[str]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"{what} must be a list of strings, not a {type(names).__name__}")
    checked = frozenset(check_name(name, f"each of {what}") for name in names)
    if len(checked) > MAX_NAMES:
        raise ValueError(f"{what} can hold at most {MAX_NAMES} names")
    return checked


def check_types(types: Iterable[str], what: str) -> frozenset[str]:
    checked = check_names(types, what)
    if not checked.issubset(TYPES):
        raise ValueError(f"{what} must be among: {', '.join(TYPES)}")
    return checked
