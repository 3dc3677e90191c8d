"""Naming the values in an item by their place, so that a record needs none of their text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from taintguard.labels import Provenance, unite
from taintguard.values.content import JsonText
from taintguard.values.copies import Effort
from taintguard.values.echo import MutedWords
from taintguard.values.forms import inner_values
from taintguard.values.index import ValueIndex
from taintguard.values.sources import Source
from taintguard.values.words import Line, is_ordinary, is_surely_one_word, offsets

MASK = "[redacted]"

Span = tuple[int, int]


class Place(msgspec.Struct):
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
    for place in places:
        if place.muted is not None and place.end - place.start < 100:
            values.add(leaves[place.leaf][place.start : place.end])
    return places


def restore(leaves: Sequence[str], places: Iterable[Place], index: ValueIndex) -> None:
    """Give the values of an item that was read the provenance that its record names."""
    for place in places:
        if place.leaf >= len(leaves) or not (text := leaves[place.leaf]):
            continue  # this read showed the item but not its key, or the reverse
        if place.muted is None:
            index.add_value(text[place.start : place.end], place.provenance)
        else:
            muted = frozenset(text[first:last] for first, last in place.muted)
            source = Source(place.provenance, MutedWords(muted) if muted else None)
            index.add_phrases(text[place.start : place.end], source)


class _Locator:
    def __init__(self, index: ValueIndex, effort: Effort) -> None:
        self._index = index
        self._phrases = index.phrases()
        self._effort = effort
        self._places: list[Place] = []
        self.values: set[str] = set()
        self._lines: set[str] = set()
        self._copies: set[str] = set()

    def locate(self, leaves: Sequence[str]) -> list[Place]:
        for number, leaf in enumerate(leaves):
            if is_surely_one_word(leaf) and not is_ordinary(leaf):  # as most keys and ids are
                self._locate_identifier(number, 0, leaf)
            elif not isinstance(leaf, JsonText):
                for start, line in _lines_of(leaf):
                    self._locate_line(number, start, line)
            self._locate_value(number, 0, leaf)
        return self._places

    def _locate_value(self, leaf: int, start: int, text: str) -> None:
        if text and text not in self.values:
            self.values.add(text)
            provenance = self._index.trace_written(text)
            if provenance.proven or provenance.suspected:
                self._places.append(Place(leaf, start, start + len(text), provenance))

    def _locate_identifier(self, leaf: int, start: int, word: str) -> None:
        self._locate_value(leaf, start, word)
        for first, end in inner_values(word):
            self._locate_value(leaf, start + first, word[first:end])

    def _locate_line(self, leaf: int, start: int, text: str) -> None:
        if text in self._lines:
            return
        self._lines.add(text)
        line = Line(text)
        at = 0
        for word in dict.fromkeys(line.identifiers):
            at = text.index(word, at)  # perhaps inside an earlier word: a place only has to spell the value
            self._locate_identifier(leaf, start + at, word)
            at += len(word)
        if (size := len(line.keys())) == len(line.identifiers) <= 1:  # it holds no name or phrase
            return
        starts: list[int] = []
        for first, last, sources in self._phrases.copies(line, self._effort):
            if not sources:
                continue
            if last - first == size and not any(echo for _, echo in sources):
                edges = list(line.core())  # with no echo, its words need not be told apart
            else:
                starts = starts or offsets(line.parts())
                edges = starts[2 * first + 1 : 2 * last + 1]
            begin, end = edges[0], edges[-1]
            if (copy := text[begin:end]) not in self._copies:
                self._copies.add(copy)
                for provenance, muted in _less_echoes(text, edges, sources):
                    holes = tuple((start + opens, start + closes) for opens, closes in muted)
                    self._places.append(Place(leaf, start + begin, start + end, provenance, holes))


def _less_echoes(
    text: str, edges: list[int], sources: list[Source]
) -> Iterator[tuple[Provenance, list[Span]]]:
    """What `sources` give to the words between these `edges`, and the words to which they do not give it."""
    spans = [*zip(edges[::2], edges[1::2], strict=True)]
    words = [text[start:end] for start, end in spans]
    by_muted: defaultdict[frozenset[str], set[Provenance]] = defaultdict(set)
    for provenance, echo in dict.fromkeys(sources):
        if provenance not in by_muted[frozenset()]:
            by_muted[echo.muted(words) if echo else frozenset()].add(provenance)
    span_of = dict(zip(words, spans, strict=True))
    for muted, provenances in by_muted.items():
        if provenances and len(muted) < len(span_of):
            yield unite(provenances), sorted(span_of[word] for word in muted)


def _lines_of(leaf: str) -> Iterator[tuple[int, str]]:
    """Each line and where it starts. A mask ends a line too: no source had it there."""
    start = 0
    for line in leaf.splitlines(keepends=True):
        at = start
        for piece in line.split(MASK):
            yield at, piece.rstrip()
            at += len(piece) + len(MASK)
        start += len(line)
