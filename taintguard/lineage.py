"""Who read whose words, and when. Revocations and investigations follow these links."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Final, NamedTuple

import msgspec

ALWAYS: Final = 2**62  # the `source_at` of a link to all that a run has read or will read
Moment = Annotated[int, msgspec.Meta(ge=-ALWAYS, le=ALWAYS)]  # microseconds that a database can hold

# The kinds of source. Any other only helps to find an event.
RUN: Final = "run"
ORIGIN: Final = "origin"
VALUE: Final = "value"  # in an item or message that the run wrote
TOMBSTONE: Final = "tombstone"  # in place of an erased value, or of an erased principal's name
JUDGED: Final = "judged"  # a value in a call
AGENT: Final = "agent"  # of a run, at its start
SPEAKER: Final = "principal"  # the same
VERDICT: Final = "verdict"  # of a call that was refused, or would have been


class Author(msgspec.Struct, frozen=True, array_like=True):
    """A run, at one moment of its own clock."""

    run: str
    at: Moment
    linked: bool = True  # False if it is from before links were kept


class Link(NamedTuple):
    """At the time `at`, `run` took in a source as that stood at `source_at`."""

    kind: str
    name: str
    source_at: int
    run: str
    at: int


def descendants(
    roots: Mapping[str, int], links_from: Callable[[list[str]], Iterable[Link]], most: float = float("inf")
) -> dict[str, int]:
    """By run, the time from which it has held anything of `roots`. It stops once it has more than `most`."""
    reached, frontier = dict(roots), list(roots)
    while frontier and len(reached) <= most:
        earlier = {}
        for link in links_from(frontier):
            if (since := reached[link.name]) <= link.source_at:
                # Only runs on one clock are linked for always.
                since = max(since, link.at) if link.source_at == ALWAYS else link.at
                if since < reached.get(link.run, ALWAYS):
                    reached[link.run] = earlier[link.run] = since
            if len(reached) > most:
                break
        frontier = list(earlier)
    return reached


class Lineage:
    """The links of runs that share what they know."""

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.as_of: dict[str, int] = {}  # for each link's run, up to when it counts: `ALWAYS` for its own
        self.committed: dict[object, int] = {}  # by ledger, how many of them it is known to hold
        self._latest: dict[tuple[str, str, str], int] = {}

    def add(self, link: Link) -> bool:
        """False if an earlier link says as much."""
        if link.source_at <= self._latest.get(key := (link.kind, link.name, link.run), -1):
            return False
        self._latest[key] = link.source_at
        self.links.append(link)
        return True
