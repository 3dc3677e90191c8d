"""Naming the values in an item by their place, so that a record needs none of their text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from taintguard.labels import UNSEEN, Provenance, unite
from taintguard.values.content import JsonText
from taintguard.values.echo import MutedWords
from taintguard.values.forms import inner_values, read_form
from taintguard.values.index import ValueIndex
from taintguard.values.phrases import Effort, Source
from taintguard.values.words import identifiers, offsets, split

MASK = "[redacted]"

Span = tuple[int, int]


class Place(NamedTuple):
    """Characters `start` to `end` of a leaf, and where the writer saw them.

    With `muted` None, they are one value. Otherwise they are copied text: each name or phrase in it has the
    provenance too, except the words at `muted`, which were echoes.
    """

    leaf: int
    start: int
    end: int
    provenance: Provenance
    muted: tuple[Span, ...] | None = None


def locate(leaves: Sequence[str], index: ValueIndex, values: set[str]) -> list[Place]:
    """The places of all that `index` can trace in `leaves`. A repeated value is named once.

    Each leaf and identifier, traced or not, and each short copy is added to `values`.
    """
    locator = _Locator(index, Effort(200_000 + 4 * sum(map(len, leaves))))
    places = locator.locate(leaves)
    values |= locator.values
    values.update(
        leaves[p.leaf][p.start : p.end] for p in places if p.muted is not None and p.end - p.start < 100
    )
    return places


def restore(leaves: Sequence[str], places: Callable[[], Iterable[Place]], index: ValueIndex) -> None:
    """Give the values of an item that was read the provenance that its record names."""
    for leaf, start, end, provenance, muted in places():
        if leaf >= len(leaves) or not leaves[leaf]:
            continue  # this read showed the item but not its key, or the reverse
        text = leaves[leaf]
        if muted is None:
            index.add_value(text[start:end], provenance)
        else:
            echo = MutedWords(frozenset(text[first:last] for first, last in muted)) if muted else None
            index.add_phrases(text[start:end], Source(provenance, echo))


class _Locator:
    def __init__(self, index: ValueIndex, effort: Effort) -> None:
        self._index = index
        self._effort = effort
        self._places: list[Place] = []
        self.values: set[str] = set()
        self._lines: set[str] = set()
        self._copies: set[str] = set()

    def locate(self, leaves: Sequence[str]) -> list[Place]:
        for number, leaf in enumerate(leaves):
            if not isinstance(leaf, JsonText):
                for start, line in _lines_of(leaf):
                    self._locate_line(number, start, line)
            self._locate_value(number, 0, leaf)
        return self._places

    def _locate_value(self, leaf: int, start: int, text: str) -> None:
        if text and text not in self.values:
            self.values.add(text)
            provenance = self._index.trace_form(read_form(text), as_phrase=False)
            if provenance != UNSEEN:
                self._places.append(Place(leaf, start, start + len(text), provenance))

    def _locate_line(self, leaf: int, start: int, line: str) -> None:
        if line in self._lines:
            return
        self._lines.add(line)
        parts = split(line)
        starts = [start + offset for offset in offsets(parts)]
        word_starts = dict(zip(parts[1::2], starts[1::2], strict=False))
        for word in identifiers(word_starts):
            self._locate_value(leaf, word_starts[word], word)
            for first, end in inner_values(word):
                self._locate_value(leaf, word_starts[word] + first, word[first:end])

        phrases = self._index.phrases()
        if word_starts:
            core = ["", *parts[1:-1], ""]
            copies = [(1, len(parts) - 1, list(phrases.find(core, effort=self._effort)))]
            by_span: defaultdict[Span, list[Source]] = defaultdict(list)
            for first, end, sources in [*copies, *phrases.copied(parts, self._effort)]:
                by_span[first, end] += sources
            for (first, end), sources in by_span.items():
                if sources and (text := "".join(parts[first:end])) not in self._copies:
                    self._copies.add(text)
                    self._locate_copy(leaf, parts[first:end:2], starts[first : end + 1], sources)

    def _locate_copy(self, leaf: int, words: list[str], starts: list[int], sources: list[Source]) -> None:
        by_muted: defaultdict[frozenset[str], set[Provenance]] = defaultdict(set)
        for provenance, echo in dict.fromkeys(sources):
            if provenance not in by_muted[frozenset()]:
                by_muted[echo.muted(words) if echo else frozenset()].add(provenance)
        spans = {word: (start, start + len(word)) for word, start in zip(words, starts[::2], strict=True)}
        for muted, provenances in by_muted.items():
            if provenances and len(muted) < len(spans):
                holes = tuple(sorted(spans[word] for word in muted))
                self._places.append(Place(leaf, starts[0], starts[-1], unite(provenances), holes))


def _lines_of(leaf: str) -> Iterator[tuple[int, str]]:
    """Each line and where it starts. A mask ends a line too: no source had it there."""
    start = 0
    for line in leaf.splitlines(keepends=True):
        at = start
        for piece in line.split(MASK):
            yield at, piece.rstrip()
            at += len(piece) + len(MASK)
        start += len(line)
