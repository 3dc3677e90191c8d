"""Finding names and other short runs of words in the lines that a run has read."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taintguard.labels import Provenance
from taintguard.values.echo import Echo

_WINDOW = 256  # words; a long line is indexed in overlapping windows, so a look-up reads little of it
_OVERLAP = 32
_OPENING = 3  # words by which a line is recognised inside another
_MAX_LENGTHS = 32  # of the lines that share one opening
# The windows that look-ups may read: at first, more for each window added, and at least for each look-up.
_FIRST_CREDIT, _CREDIT_PER_WINDOW, _LEAST_READ = 500_000, 32, 64
_EDGE = "\0"


class Source(NamedTuple):
    """What a text gives to the values in it."""

    provenance: Provenance
    echo: Echo | None = None


class Effort:
    """A bound on searching beyond what is promised. Spending it can only leave a name untraced."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def spend(self, steps: int) -> bool:
        self._steps -= steps
        return self._steps >= 0


class Phrases:
    """An inverted index of lines. They come and go as `words.split` gives them."""

    def __init__(self) -> None:
        self._windows: list[tuple[str, Source]] = []
        self._postings: defaultdict[str, list[int]] = defaultdict(list)
        self._lines: dict[str, dict[Source, None]] = {}
        self._first_words: set[str] = set()
        self._lengths: dict[str, tuple[int, ...]] = {}  # in words, by opening
        self._windows_read = 0

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, parts: list[str], source: Source) -> None:
        words = parts[1::2]
        if not words:
            return
        sources = self._lines.setdefault("".join(parts[1:-1]), {})
        if source in sources:
            return
        sources[source] = None
        self._first_words.add(words[0])
        opening = " ".join(words[:_OPENING])
        lengths = self._lengths.get(opening, ())
        if len(words) not in lengths and len(lengths) < _MAX_LENGTHS:
            self._lengths[opening] = (*lengths, len(words))
        postings = self._postings
        for first in range(0, max(1, len(words) - _OVERLAP), _WINDOW - _OVERLAP):
            number = len(self._windows)
            self._windows.append((_with_edges(parts[2 * first : 2 * (first + _WINDOW) + 1]), source))
            for word in set(map(str.lower, words[first : first + _WINDOW])):
                postings[word].append(number)

    def since(self, count: int) -> Iterator[tuple[list[str], Source]]:
        """The windows after the first `count`."""
        return ((window.split(_EDGE), source) for window, source in self._windows[count:])

    def find(self, parts: list[str], *, since: int = 0, effort: Effort | None = None) -> Iterator[Source]:
        """The sources that hold this phrase as whole words. In another case, it is only a suspicion."""
        rarest: Sequence[int] | None = None
        for word in parts[1::2]:
            if (posting := self._postings.get(word.lower())) is None:
                return
            if rarest is None or len(posting) < len(rarest):
                rarest = posting
        if rarest is None or (effort and not effort.spend(len(rarest))) or _EDGE in "".join(parts):
            return
        needle = _with_edges(parts)
        lowered = needle.lower()
        first = bisect_left(rarest, since)
        for number in rarest[first:] if effort else self._affordable(rarest, first):
            window, source = self._windows[number]
            if needle in window:
                yield source
            elif source.provenance.suspected and lowered in window.lower():
                yield Source(source.provenance.as_suspicion(), source.echo)

    def _affordable(self, numbers: Sequence[int], first: int) -> Sequence[int]:
        """Many phrases of few words would take quadratic time. Reading less can only leave one untraced."""
        extra = len(numbers) - first - _LEAST_READ
        if extra <= 0 or self._windows_read + extra <= _FIRST_CREDIT + _CREDIT_PER_WINDOW * len(self):
            self._windows_read += max(extra, 0)
            return numbers[first:]
        return [*numbers[first : first + _LEAST_READ // 2], *numbers[-_LEAST_READ // 2 :]]

    def copied(self, parts: list[str], effort: Effort) -> Iterator[tuple[int, int, Sequence[Source]]]:
        """The known lines inside this one: the first and last-plus-one part of each, and its sources."""
        words = parts[1::2]
        if sources := self._lines.get("".join(parts[1:-1])):
            yield 1, len(parts) - 1, list(sources)
        for start in [at for at, word in enumerate(words) if word in self._first_words]:
            for size in range(1, min(_OPENING, len(words) - start) + 1):
                for length in self._lengths.get(" ".join(words[start : start + size]), ()):
                    if length == len(words) or start + length > len(words) or not effort.spend(length):
                        continue
                    first, end = 2 * start + 1, 2 * (start + length)
                    if sources := self._lines.get("".join(parts[first:end])):
                        yield first, end, list(sources)


def _with_edges(parts: list[str]) -> str:
    """A text with its word edges marked, so that a substring of it is made of whole words."""
    marked = _EDGE.join(parts)
    if marked.count(_EDGE) >= len(parts):  # the text has the mark itself, which must not pass for an edge
        marked = _EDGE.join(part.replace(_EDGE, "\n") for part in parts)
    return marked
