"""No trust from an echo: which words of a result the run itself supplied."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from operator import add
from typing import Protocol

from taintguard.values.disguises import RUN, squash, unveil
from taintguard.values.forms import normal_form, number_form, read_form
from taintguard.values.words import MAX_PHRASE_WORDS, identifiers, offsets, split

_NUMERAL = re.compile(r"(?<![0-9A-Za-z])[0-9]++(?:[.,'_ ][0-9]++)*+(?:[eE][-+]?[0-9]{1,2})?|[0-9]{3,}+")
_URL_DRESSING = re.compile(r"^(?:[a-z]{2,8}://)?(?:www\.)?", re.IGNORECASE)
# A value this long is an echo even as the start of a longer word: a tool may have cut the argument short.
_UNMISTAKABLE = 12
_JOINED_WORDS = 4
_SORTED_BY = 64  # bytes


class Echo(Protocol):
    def muted(self, words: Sequence[str]) -> frozenset[str]:
        """Those of `words` that get no origin from the text they stand in."""


def is_echo(words: Sequence[str], echo: Echo | None) -> bool:
    """Whether a value made of `words` is an echo. `Acme Corp` is not one of `Acme`."""
    if echo is None or not (muted := echo.muted(words)):
        return False
    count = sum(word in muted for word in words)
    enough = len(words) if len(words) <= MAX_PHRASE_WORDS else len(words) / 2
    return count >= enough or bool(identifiers(muted))


@dataclass(frozen=True, slots=True)
class MutedWords:
    """The echoes in a text that came out of memory, as its writer found them."""

    words: frozenset[str]

    def muted(self, words: Sequence[str]) -> frozenset[str]:
        return self.words.intersection(words)


class Supplied:
    """A growing log of texts that a run handed to tools, searched without regard to spelling."""

    __slots__ = ("_batches", "_edges", "_ends", "_first_batch", "_letters", "_runs", "_unreadable_from")

    def __init__(self) -> None:
        self._batches: list[Sequence[str]] = []
        self._unreadable_from: int | None = None
        self._first_batch: dict[str, int] = {}  # by squashed word or number
        self._letters = bytearray()  # every run of letters and digits, end to end
        self._edges = bytearray()  # 1 where a run starts
        self._runs: list[tuple[bytes, int]] = []  # sorted: the letters from each run's start on, and where
        self._ends: list[int] = []  # of each indexed batch, in `_letters`

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, leaves: Sequence[str] | None) -> None:
        """Log one batch. None is a batch that could not be read, and so may have held anything."""
        if leaves is not None and not leaves:
            return
        if leaves is None and self._unreadable_from is None:
            self._unreadable_from = len(self)
        self._batches.append(leaves or ())

    def words_among(self, spellings: Set[str], batches: int) -> Set[str]:
        """Those of `spellings` that one of the first `batches` has as a word."""
        if self._unreadable_from is not None and self._unreadable_from < batches:
            return spellings
        if len(self._ends) < batches:
            while len(self._ends) < len(self._batches):
                self._index_next_batch()
            self._runs.sort()
        first_batch = self._first_batch
        return {each for each in spellings if each in first_batch and first_batch[each] < batches}

    def holds_letters(self, spelling: str, batches: int) -> bool:
        """Whether one of the first `batches` has these letters and digits, whatever stood between them."""
        if self.words_among({spelling}, batches):
            return True
        needle, end = spelling.encode(), self._ends[batches - 1]
        opening = needle[:_SORTED_BY]
        for place in range(bisect_left(self._runs, (opening,)), len(self._runs)):
            letters, start = self._runs[place]
            if not needle or not letters.startswith(opening):
                break
            if needle != opening:
                return self._letters.find(needle, 0, end) >= 0
            if start < end and (len(needle) >= _UNMISTAKABLE or self._edges[start + len(needle)]):
                return True
        return False

    def _index_next_batch(self) -> None:
        batch = len(self._ends)
        leaves = self._batches[batch]
        unveiled = [plain for leaf in leaves if (plain := unveil(leaf)) != leaf]
        encoded: list[bytes] = []
        for text in (*leaves, *unveiled):
            runs = RUN.findall(text.casefold())
            for spelling in {*runs, *_spellings_in(text)}:
                self._first_batch.setdefault(spelling, batch)
            encoded += map(str.encode, runs)
        letters, base = b"".join(encoded), len(self._letters)
        self._runs += [(letters[start : start + _SORTED_BY], base + start) for start in offsets(encoded)[:-1]]
        self._letters += letters + b" "
        self._edges += b"".join([b"\1".ljust(len(run), b"\0") for run in encoded]) + b"\1"
        self._ends.append(len(self._letters))
        self._batches[batch] = ()


def _spellings_in(text: str) -> Iterator[str]:
    if len(text) <= 200:
        yield squash(text)
    for word in identifiers(set(split(text)[1::2])):
        yield squash(read_form(word))
    for numeral in set(_NUMERAL.findall(text)):
        for part in {numeral, *numeral.split(" ")}:
            bare = re.sub("['_ ]", "", part)
            yield from _number_readings(bare.replace(",", ""))
            yield from _number_readings(bare.replace(".", "").replace(",", "."))


def _number_readings(numeral: str) -> Iterator[str]:
    if len(numeral) <= 40 and numeral.count(".") <= 1:
        number = Decimal(numeral)
        yield from (_magnitude(format(number, "f")), str(round(number)))


def _magnitude(number: str) -> str:
    return (number.rstrip("0").removesuffix(".") if "." in number else number).removeprefix("-")


class CallEcho:
    """All that one call could have been repeating, as it stood when the result came."""

    __slots__ = ("_logs", "_vouched")

    def __init__(self, logs: Sequence[Supplied], vouched: Sequence[str] = ()) -> None:
        self._logs = [(log, len(log)) for log in logs if len(log)]
        self._vouched = frozenset(word for value in vouched for word in _vouched_words(value))

    def muted(self, words: Sequence[str]) -> frozenset[str]:
        if not self._logs:
            return frozenset()
        marked = set(identifiers(words))
        muted = {word for word in marked if self._echoes_identifier(word)}
        # No spelling has a space, so no run of words that includes an identifier can match.
        letters = [
            " " if word in marked else word.lower() if word.isascii() else squash(word) for word in words
        ]
        joined = letters
        for length in range(1, min(len(words), _JOINED_WORDS) + 1):  # `Evil Corp` echoes `evilcorp`
            if supplied := self._words_among(set(joined)):
                starts = [start for start, spelling in enumerate(joined) if spelling in supplied]
                muted.update(word for start in starts for word in words[start : start + length])
            joined = list(map(add, joined, letters[length:]))
        return frozenset(word for word in muted if not self._vouched or read_form(word) not in self._vouched)

    def _words_among(self, spellings: Set[str]) -> set[str]:
        return {word for log, batches in self._logs for word in log.words_among(spellings, batches)}

    def _echoes_identifier(self, word: str) -> bool:
        form = read_form(word)
        number = number_form(form.strip("$€£¥₹"))
        if number is not None and self._words_among({_magnitude(number)}):
            return True
        if number is not None and len(number) < 7:  # a longer one may be an account or a phone number
            return False
        spellings = {squash(form), squash(_URL_DRESSING.sub("", form)) or squash(form)}
        return any(log.holds_letters(each, batches) for log, batches in self._logs for each in spellings)


def _vouched_words(value: str) -> list[str]:
    """A tool vouches for one identifier or one name, never for an identifier tucked in beside it."""
    words = split(normal_form(value), most=MAX_PHRASE_WORDS + 1)[1::2]
    if len(words) > MAX_PHRASE_WORDS or (len(words) > 1 and identifiers(words)):
        return []
    return words
