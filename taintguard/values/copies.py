"""Recognising a line that was read, where it stands whole in another."""

from collections.abc import Iterator
from itertools import compress, count

from taintguard.values.sources import Source
from taintguard.values.words import Line

_OPENING = 3  # words by which a line is first recognised
_MAX_LENGTHS = 32  # of the lines that share one opening
_CHARACTERS_PER_STEP = 16


class Effort:
    """A bound on searching beyond what is promised. Spending it can only leave a name untraced."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def spend(self, steps: int) -> bool:
        self._steps -= steps
        return self._steps >= 0


class KnownLines:
    """Lines by their core: the text from the first word to the last."""

    def __init__(self) -> None:
        self._sources: dict[str, Source | dict[Source, None]] = {}  # most have one, and need no dict
        # Ever finer sieves, by the keys of the words. The core decides, so hashes may clash.
        self._first_words: set[str] = set()
        self._lengths_by_opening: dict[int, tuple[int, ...]] = {}
        self._hashes: set[int] = set()

    def add(self, line: Line, source: Source) -> None:
        """`line` must have a word."""
        core, keys = line.text[slice(*line.core())], line.keys()
        known = self._sources.setdefault(core, source)
        if isinstance(known, dict):
            known[source] = None
        elif known is not source:
            self._sources[core] = {known: None, source: None}
        self._first_words.add(keys[0])
        self._hashes.add(hash(tuple(keys)))
        lengths = self._lengths_by_opening.get(opening := hash(tuple(keys[:_OPENING])), ())
        if len(keys) not in lengths and len(lengths) < _MAX_LENGTHS:
            self._lengths_by_opening[opening] = (*lengths, len(keys))

    def sources_of(self, core: str) -> list[Source]:
        known = self._sources.get(core, {})
        return list(known) if isinstance(known, dict) else [known]

    def inside(self, line: Line, effort: Effort) -> Iterator[tuple[int, int, list[Source]]]:
        """Those that are a part of `line`: from which word to which, and their sources."""
        keys = line.keys()
        for first in compress(count(), map(self._first_words.__contains__, keys)):
            for size in range(1, min(_OPENING, len(keys) - first) + 1):  # a short line has a short opening
                for length in self._lengths_by_opening.get(hash(tuple(keys[first : first + size])), ()):
                    end = first + length
                    is_part = end <= len(keys) and length < len(keys)
                    if is_part and effort.spend(length) and hash(tuple(keys[first:end])) in self._hashes:
                        core = "".join(line.parts()[2 * first + 1 : 2 * end])
                        effort.spend(len(core) // _CHARACTERS_PER_STEP)  # few words may have huge gaps
                        yield first, end, self.sources_of(core)
