"""What an event holds for investigations. A run hands over a draft, and the writing thread does the rest."""

from collections.abc import Callable, Collection, Sequence, Set

import msgspec

from taintguard.labels import REVOKED, Label, kind_of
from taintguard.ledger.keys import Key
from taintguard.lineage import Author
from taintguard.values.forms import read_form

MAX_ORIGINS = 64  # in each list, so one of this length may lack some
MAX_GROUNDS = 16


class Ground(msgspec.Struct, frozen=True, array_like=True):
    """What a verdict rests on: a value and where the run saw it, or origins that the run has read."""

    value: str | None  # in a trail, its keyed hash
    origins: frozenset[str]
    is_influence: bool = False  # the rule applied because the run was influenced


class Trail(msgspec.Struct, frozen=True, omit_defaults=True):
    trusted: bool = False  # the run's label after the step
    internal: bool = False
    gained: list[str] = []  # the origins that joined it since the run's last event
    origins: list[str] = []  # of what it read, or of the values that it wrote
    distrusted: list[str] = []  # those of both that the policy does not trust
    authors: list[Author] = []  # of each record read, or of the message or run taken in
    grounds: list[Ground] = []
    written_at: int | None = None


class Draft(msgspec.Struct):
    trusted: bool
    internal: bool
    gained: Collection[str]
    marks: Set[str]
    label_of: Callable[[str], Label]
    origins: Collection[str]
    authors: Sequence[Author]
    grounds: Sequence[Ground]
    written_at: int | None

    def finished(self, key: Key) -> Trail:
        distrusted = {*self.marks}
        for origin in {*self.gained, *self.origins}:
            # A store's name says nothing of trust: its items have their writers' labels.
            if not self.label_of(origin).trusted and kind_of(origin) != "memory":
                distrusted.add(origin)
        gained, origins = _some({*self.gained, *self.marks}, distrusted), _some(self.origins, distrusted)
        grounds = [
            Ground(
                None if each.value is None else key.value_hash(read_form(each.value)),
                frozenset(_some(each.origins, distrusted)),
                each.is_influence,
            )
            for each in self.grounds[:MAX_GROUNDS]
        ]
        kept = sorted(distrusted.intersection(gained + origins))
        return Trail(
            self.trusted, self.internal, gained, origins, kept, [*self.authors], grounds, self.written_at
        )


def _some(origins: Collection[str], distrusted: Set[str]) -> list[str]:
    if len(origins) < 2:
        return [*origins]
    return sorted(origins, key=lambda each: (each != REVOKED, each not in distrusted, each))[:MAX_ORIGINS]
