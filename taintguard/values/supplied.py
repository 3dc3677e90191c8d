"""A log of the texts that a run handed to tools, searched without regard to spelling."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence, Set
from decimal import Decimal

from taintguard.values.disguises import RUN, squash, unveil
from taintguard.values.forms import inner_values, read_form
from taintguard.values.words import identifiers, offsets, split

_NUMERAL = re.compile(r"(?<![0-9A-Za-z])[0-9]++(?:[.,'_ ][0-9]++)*+(?:[eE][-+]?[0-9]{1,2})?|[0-9]{3,}+")
# A value this long is found even as the start of a longer word: a tool may have cut the argument short.
_UNMISTAKABLE = 12
_COMPARED = 192  # bytes; two values that agree this far count as one


class Supplied:
    """Texts are added in batches, and a search looks at the first `batches` of them."""

    __slots__ = ("_batches", "_edges", "_ends", "_first_batch", "_letters", "_starts", "_unreadable_from")

    def __init__(self) -> None:
        self._batches: list[Sequence[str]] = []
        self._unreadable_from: int | None = None
        self._first_batch: dict[str, int] = {}  # by squashed word or number
        self._letters = bytearray()  # every run of letters and digits, end to end
        self._edges = bytearray()  # 1 where a run starts
        self._ends: list[int] = []  # of each indexed batch, in `_letters`
        # Where runs start, sorted by the letters from there on. Each list is over twice as long as the next,
        # so that a new batch seldom causes a long one to be sorted again.
        self._starts: list[list[int]] = []

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, leaves: Sequence[str] | None) -> None:
        """Log one batch. None is a batch that could not be read, and so may have held anything."""
        if leaves is None and self._unreadable_from is None:
            self._unreadable_from = len(self)
        if leaves is None or leaves:
            self._batches.append(leaves or ())

    def words_among(self, spellings: Set[str], batches: int) -> Set[str]:
        """Those of `spellings` that were supplied as a word."""
        if self._unreadable_from is not None and self._unreadable_from < batches:
            return spellings
        while len(self._ends) < batches:
            self._index_next_batch()
        first_batch = self._first_batch
        return {each for each in spellings if each in first_batch and first_batch[each] < batches}

    def holds_letters(self, spelling: str, batches: int) -> bool:
        """Whether these letters and digits were supplied, whatever stood between them."""
        if self.words_among({spelling}, batches):
            return True
        needle, end = spelling.encode()[:_COMPARED], self._ends[batches - 1]
        return bool(needle) and any(
            start < end and (len(needle) >= _UNMISTAKABLE or self._edges[start + len(needle)])
            for start in self._occurrences(needle)
        )

    def _occurrences(self, needle: bytes) -> Iterator[int]:
        for starts in self._starts:
            for at in range(bisect_left(starts, needle, key=self._letters_from), len(starts)):
                if not self._letters.startswith(needle, starts[at]):
                    break
                yield starts[at]

    def _letters_from(self, start: int) -> bytes:
        return bytes(self._letters[start : start + _COMPARED])

    def _index_next_batch(self) -> None:
        batch = len(self._ends)
        leaves, self._batches[batch] = self._batches[batch], ()
        runs: list[bytes] = []
        for text in (*leaves, *(plain for leaf in leaves if (plain := unveil(leaf)) != leaf)):
            its_runs = RUN.findall(text.casefold())
            for spelling in {*its_runs, *_spellings_in(text)}:
                self._first_batch.setdefault(spelling, batch)
            runs += map(str.encode, its_runs)
        starts = [len(self._letters) + offset for offset in offsets(runs)[:-1]]
        self._letters += b"".join(runs) + b" "
        self._edges += b"".join([b"\1".ljust(len(run), b"\0") for run in runs]) + b"\1"
        self._ends.append(len(self._letters))
        while self._starts and len(self._starts[-1]) <= 2 * len(starts):
            starts = self._starts.pop() + starts
        if starts:
            self._starts.append(sorted(starts, key=self._letters_from))


def _spellings_in(text: str) -> Iterator[str]:
    if len(text) <= 200:
        yield squash(text)
    # All that a result which repeats `text` would be split into.
    words = set(split(text)[1::2])
    words.update([word[start:end] for word in identifiers(words) for start, end in inner_values(word)])
    yield from map(squash, words)
    for form in map(read_form, identifiers(words)):
        yield from (squash(form), magnitude(form))
    # And each way in which a tool might parse a number.
    for numeral in set(_NUMERAL.findall(text)):
        for part in {numeral, *numeral.split(" ")}:
            bare = re.sub("['_ ]", "", part)
            yield from _readings(bare.replace(",", ""))
            yield from _readings(bare.replace(".", "").replace(",", "."))


def _readings(numeral: str) -> Iterator[str]:
    if len(numeral) <= 40 and numeral.count(".") <= 1:
        number = Decimal(numeral)
        yield from (magnitude(format(number, "f")), str(round(number)))


def magnitude(number: str) -> str:
    return (number.rstrip("0").removesuffix(".") if "." in number else number).removeprefix("-")
