"""Finding names and other short runs of words in the lines that a run has read."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import NamedTuple

from taintguard.labels import Provenance
from taintguard.values.echo import Echo
from taintguard.values.words import Line, split

_WINDOW = 256  # words; a long line is indexed in overlapping windows, so a look-up reads little of it
_OVERLAP = 32
_OPENING = 3  # words by which a line is recognised inside another
_MAX_LENGTHS = 32  # of the lines that share one opening
# The windows that look-ups may read: at first, more for each window added, and at least for each look-up.
_FIRST_CREDIT, _CREDIT_PER_WINDOW, _LEAST_READ = 500_000, 32, 64
_FEW = 2  # windows, which are read sooner than a rarer word is found
_SEARCHES = 32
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
    """An inverted index of lines.

    Indexing a line costs as much as searching it some dozens of times. So until there have been that many
    look-ups, or one that needs every line, a line is indexed only when a phrase may be in it.
    """

    def __init__(self) -> None:
        # A line is kept as it came until a look-up may match it. Then it gets its edges.
        self._windows: list[str] = []
        self._sources: list[Source] = []  # of each window
        self._postings: dict[str, list[int] | tuple[int]] = {}
        self._inside_words: set[str] = set()  # the parts of words such as `June 13`
        self._lines: dict[str, Source | dict[Source, None]] = {}  # most have one
        # Ever finer sieves for those lines, by the keys of their words.
        self._first_words: set[str] = set()
        self._lengths: dict[int, tuple[int, ...]] = {}  # in words, by the hash of an opening
        self._line_hashes: set[int] = set()
        self._windows_read = 0
        self._waiting: list[tuple[str, Source]] = []
        self._searches_left = _SEARCHES

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, line: Line, source: Source) -> None:
        if self._searches_left:
            self._waiting.append((line.text, source))
        else:
            self._index(line, source)

    def index_all(self) -> None:
        """From now on, too."""
        self._searches_left, waiting, self._waiting = 0, self._waiting, []
        for text, source in waiting:
            self._index(Line(text), source)

    def index_for(self, phrase: Line) -> None:
        """Those that `find` may need."""
        if self._waiting and self._searches_left == 1:
            self.index_all()
        elif self._waiting:
            self._searches_left, waiting, self._waiting = self._searches_left - 1, self._waiting, []
            folded = phrase.text.casefold()
            for each in waiting:
                if folded in each[0].casefold():
                    self._index(Line(each[0]), each[1])
                else:
                    self._waiting.append(each)

    def _index(self, line: Line, source: Source) -> None:
        if not (words := line.keys()) or not self._is_new(line, source):
            return
        for word in line.identifiers:
            if " " in word:
                self._inside_words.update(word.lower().split())
        self._first_words.add(words[0])
        self._line_hashes.add(hash(tuple(words)))
        lengths = self._lengths.get(opening := hash(tuple(words[:_OPENING])), ())
        if len(words) not in lengths and len(lengths) < _MAX_LENGTHS:
            self._lengths[opening] = (*lengths, len(words))
        if len(words) <= _WINDOW and _EDGE not in line.text:
            self._add_window(line.text, words, source)
            return
        for first in range(0, max(1, len(words) - _OVERLAP), _WINDOW - _OVERLAP):
            window = _with_edges(line.parts()[2 * first : 2 * (first + _WINDOW) + 1])
            self._add_window(window, words[first : first + _WINDOW], source)

    def _is_new(self, line: Line, source: Source) -> bool:
        core = line.text[slice(*line.core())]
        if (known := self._lines.get(core)) is None:
            self._lines[core] = source
            return True
        if not isinstance(known, dict):
            known = self._lines[core] = {known: None}
        is_new, known[source] = source not in known, None
        return is_new

    def _add_window(self, window: str, words: list[str], source: Source) -> None:
        number, postings = len(self._windows), self._postings
        self._windows.append(window)
        self._sources.append(source)
        only = (number,)  # most words are rare, and share this in place of a list each
        for word in set(words):
            posting = postings.setdefault(word, only)
            if type(posting) is list:
                posting.append(number)
            elif posting is not only:
                postings[word] = [posting[0], number]

    def since(self, first: int) -> Iterator[tuple[list[str], Source]]:
        """The windows from the number `first` on."""
        for window, source in zip(self._windows[first:], self._sources[first:], strict=True):
            yield window.split(_EDGE) if _EDGE in window else split(window), source

    def may_hold(self, runs: list[str]) -> bool:
        """Whether a line may have these runs of ASCII letters and digits, in lower case, between spaces."""
        for run in runs:
            if run not in self._postings and run not in self._inside_words:
                return bool(self._waiting)
        return True

    def find(self, phrase: Line, *, since: int = 0) -> Iterator[Source]:
        """The sources that hold this phrase as whole words. In another case, it is only a suspicion."""
        rarest = self._rarest(phrase.keys())
        return self._search(self._affordable(rarest, bisect_left(rarest, since)), phrase, 0, len(phrase.text))

    def _rarest(self, words: list[str]) -> Sequence[int]:
        """Windows among which are all that have each of `words`."""
        rarest: Sequence[int] = ()
        for word in words:
            if len(posting := self._postings.get(word, ())) <= _FEW:
                return posting
            if not rarest or len(posting) < len(rarest):
                rarest = posting
        return rarest

    def _search(self, numbers: Sequence[int], line: Line, start: int, end: int) -> Iterator[Source]:
        """For `line`, with only as much of its outer gaps as is between `start` and `end`."""
        if not numbers or _EDGE in (text := line.text[start:end]):
            return
        folded, needle, lowered = text.casefold(), "", ""
        for number in numbers:
            window, source = self._windows[number], self._sources[number]
            if _EDGE not in window:
                if window == line.text:
                    yield source
                    continue
                if folded not in window.casefold():
                    continue
                window = self._windows[number] = _with_edges(split(window))
            if not needle:
                needle = _with_edges(line.parts())[start : len(line.parts()) - 1 + end]
                lowered = needle.lower()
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

    def copies(self, line: Line, effort: Effort) -> Iterator[tuple[int, int, list[Source]]]:
        """Known text in a line that has words: from which word to which, and its sources.

        That is the whole of it, if it is in a known line, and each known line that is in it.
        """
        words = line.keys()
        if rarest := self._rarest(words):
            start, end = line.core()
            holders = self._search(rarest if effort.spend(len(rarest)) else (), line, start, end)
            yield 0, len(words), [*holders, *self._sources_of(line.text[start:end])]
        for first in compress(count(), map(self._first_words.__contains__, words)):
            for size in range(1, min(_OPENING, len(words) - first) + 1):
                for length in self._lengths.get(hash(tuple(words[first : first + size])), ()):
                    if (
                        length == len(words)
                        or (last := first + length) > len(words)
                        or not effort.spend(length)
                    ):
                        continue
                    if hash(tuple(words[first:last])) in self._line_hashes:
                        yield first, last, self._sources_of("".join(line.parts()[2 * first + 1 : 2 * last]))

    def _sources_of(self, core: str) -> list[Source]:
        known = self._lines.get(core, {})
        return list(known) if isinstance(known, dict) else [known]


def _with_edges(parts: list[str]) -> str:
    """A text with its word edges marked, so that a substring of it is made of whole words."""
    marked = _EDGE.join(parts)
    if marked.count(_EDGE) >= len(parts):  # the text has the mark itself, which must not pass for an edge
        marked = _EDGE.join(part.replace(_EDGE, "\n") for part in parts)
    return marked
