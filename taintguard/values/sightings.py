"""The sources in which each spelling of a value was seen."""

from collections.abc import Iterable, Sequence

from taintguard.labels import UNSEEN, Provenance, unite
from taintguard.values.echo import is_echo
from taintguard.values.sources import Source


class Sightings(dict[str, Source | list[Source]]):
    """Most values are seen once, and need no list."""

    def add(self, spellings: Iterable[str], source: Source) -> None:
        for spelling in spellings:
            known = self.setdefault(spelling, source)
            if isinstance(known, list):
                known.append(source)
            elif known is not source:
                self[spelling] = [known, source]

    def settle(self, spelling: str, words: Sequence[str]) -> Provenance:
        """What its sources give to it. They are replaced by the answer, so each is judged once."""
        known = self.get(spelling)
        if known is None:
            return UNSEEN
        if isinstance(known, list) or known.echo is not None:
            known = self[spelling] = Source(granted(known if isinstance(known, list) else [known], words))
        return known.provenance


def granted(sources: Iterable[Source], words: Sequence[str]) -> Provenance:
    """What `sources` give to a value of these words, where it was no echo."""
    given: set[Provenance] = set()
    for provenance, echo in sources:
        if provenance not in given and not is_echo(words, echo):
            given.add(provenance)
    return unite(given)
