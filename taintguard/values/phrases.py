"""Finding names and other short runs of words in the lines that a run has read, at a bounded cost."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from taintguard.values.copies import Effort, KnownLines
from taintguard.values.sources import Source
from taintguard.values.windows import Windows
from taintguard.values.words import Line

_SCANS = 32  # of a line, which together cost as much as indexing it
# The windows that look-ups may read: at first, more for each window added, and at least for each look-up.
_FIRST_CREDIT, _CREDIT_PER_WINDOW, _LEAST_READ = 500_000, 32, 64


class Phrases:
    """The lines that a run has read.

    Most runs look up few phrases. So lines wait, and each look-up scans them and indexes only those that may
    hold its phrase, until indexing them all is cheaper. `find` answers the same either way.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Source]] = []
        self._scans_left = _SCANS
        self._windows = Windows()
        self._known = KnownLines()
        self._credit_spent = 0

    def __len__(self) -> int:
        """How many windows are indexed. `since` counts in these."""
        return len(self._windows)

    def add(self, line: Line, source: Source) -> None:
        if self._scans_left:
            self._waiting.append((line.text, source))
        elif self._windows.add(line, source):
            self._known.add(line, source)

    def index_all(self) -> None:
        """Call it before `since` and `copies`. From then on, no line waits."""
        self._scans_left = 0
        if self._waiting:
            self._index_those_with("")

    def index_for(self, phrase: Line) -> None:
        """Call it before `find`."""
        if self._waiting:
            self._scans_left = max(0, self._scans_left - 1)
            self._index_those_with(phrase.text.casefold() if self._scans_left else "")

    def _index_those_with(self, folded: str) -> None:
        others = []
        for waiting in self._waiting:
            text, source = waiting
            if folded and folded not in text.casefold():
                others.append(waiting)
            elif self._windows.add(line := Line(text), source):
                self._known.add(line, source)
        self._waiting = others  # last, so that an interrupt loses no line

    def since(self, first: int) -> Iterator[tuple[list[str], Source]]:
        """The parts and the source of each window from the number `first` on."""
        return self._windows.since(first)

    def may_hold(self, runs: list[str]) -> bool:
        """Whether a line may have these runs of ASCII letters and digits, in lower case, between spaces."""
        return bool(self._waiting) or self._windows.may_hold(runs)

    def find(self, phrase: Line, *, since: int = 0) -> Iterator[Source]:
        """The sources that hold this phrase as whole words. In another case, it is only a suspicion."""
        candidates = self._windows.candidates(phrase.keys())
        affordable = self._affordable(candidates, bisect_left(candidates, since))
        return self._windows.search(affordable, phrase, 0, len(phrase.text))

    def _affordable(self, numbers: Sequence[int], first: int) -> Sequence[int]:
        """Many phrases of few words would take quadratic time. Reading less can only leave one untraced."""
        cost = len(numbers) - first - _LEAST_READ
        if cost <= 0 or self._credit_spent + cost <= _FIRST_CREDIT + _CREDIT_PER_WINDOW * len(self):
            self._credit_spent += max(cost, 0)
            return numbers[first:]
        return [*numbers[first : first + _LEAST_READ // 2], *numbers[-_LEAST_READ // 2 :]]

    def copies(self, line: Line, effort: Effort) -> Iterator[tuple[int, int, list[Source]]]:
        """Known text in a line that has words: from which word to which, and its sources.

        That is the whole of it, if it is in a known line, and each known line that is in it.
        """
        if candidates := self._windows.candidates(keys := line.keys()):
            start, end = line.core()
            holders = self._windows.search(
                candidates if effort.spend(len(candidates)) else (), line, start, end
            )
            yield 0, len(keys), [*holders, *self._known.sources_of(line.text[start:end])]
        yield from self._known.inside(line, effort)
