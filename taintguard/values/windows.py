"""An inverted index of lines, to find those that hold a phrase as whole words.

A line is one window, or several that overlap if it is long, so that a look-up reads little of it. The keys
of a phrase's words only choose which windows to read. Their text decides.
"""

from collections.abc import Iterator, Sequence

from taintguard.values.sources import Source
from taintguard.values.words import Line, split

_WIDTH, _OVERLAP = 256, 32  # words
_BULKY = 4096  # characters; reading all of such a window for each phrase would take quadratic time
_FEW = 2  # windows, which are read sooner than a rarer word is found
_EDGE = "\0"  # between each word and gap of a marked text, so that a substring of it is made of whole words


class Windows:
    """They are numbered as they come."""

    def __init__(self) -> None:
        self._lines: set[tuple[str, Source]] = set()
        self._windows: list[tuple[str, Source]] = []  # most are marked only once a phrase may be in them
        self._by_key: dict[str, list[int] | tuple[int]] = {}
        self._inside_words: set[str] = set()  # the parts of words such as `June 13`
        self._bulky_parts: dict[int, tuple[list[str], list[str]]] = {}  # as written, and in lower case

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, line: Line, source: Source) -> bool:
        """Whether it was added: not if it has no word, or is here already."""
        if (whole := (line.text, source)) in self._lines or not (keys := line.keys()):
            return False
        for word in line.identifiers:
            if " " in word:
                self._inside_words.update(word.lower().split())
        if len(keys) <= _WIDTH and _EDGE not in line.text:  # or it would pass for a marked one
            self._add_window(whole, keys)
        else:
            for first in range(0, max(1, len(keys) - _OVERLAP), _WIDTH - _OVERLAP):
                marked = _mark(line.parts()[2 * first : 2 * (first + _WIDTH) + 1])
                self._add_window((marked, source), keys[first : first + _WIDTH])
        self._lines.add(whole)
        return True

    def _add_window(self, window: tuple[str, Source], keys: list[str]) -> None:
        number, by_key = len(self._windows), self._by_key
        self._windows.append(window)
        only_here = (number,)  # most words are rare, and share this in place of a list each
        for key in set(keys):
            numbers = by_key.setdefault(key, only_here)
            if type(numbers) is list:
                numbers.append(number)
            elif numbers is not only_here:
                by_key[key] = [numbers[0], number]

    def since(self, first: int) -> Iterator[tuple[list[str], Source]]:
        """The parts and the source of each window from the number `first` on."""
        return ((_parts_of(text), source) for text, source in self._windows[first:])

    def may_hold(self, runs: list[str]) -> bool:
        for run in runs:  # noqa: SIM110  # quicker than `all`, and asked for each identifier
            if run not in self._by_key and run not in self._inside_words:
                return False
        return True

    def candidates(self, keys: list[str]) -> Sequence[int]:
        """Windows, in order, among which are all that have each of `keys`."""
        fewest: Sequence[int] = ()
        for key in keys:
            if len(numbers := self._by_key.get(key, ())) <= _FEW:
                return numbers
            if not fewest or len(numbers) < len(fewest):
                fewest = numbers
        return fewest

    def search(self, numbers: Sequence[int], phrase: Line, start: int, end: int) -> Iterator[Source]:
        """The sources of those windows that hold `phrase`. In another case, it is only a suspicion.

        Of the gaps around its words, only what is between `start` and `end` must match.
        """
        if not numbers or _EDGE in (wanted := phrase.text[start:end]):
            return
        folded = wanted.casefold()
        exact = lowered = None  # built only if a window gets that far
        for number in numbers:
            text, source = self._windows[number]
            if _EDGE not in text and len(text) <= _BULKY:
                if text == phrase.text:
                    yield source
                    continue
                if folded not in text.casefold():
                    continue
                self._windows[number] = (text := _mark(split(text))), source
            if exact is None or lowered is None:
                exact = _Needle(_mark(phrase.parts())[start : end + len(phrase.parts()) - 1])
                lowered = _Needle(exact.marked.lower())
            if len(text) <= _BULKY:
                is_there = exact.marked in text
                is_alike = not is_there and source.provenance.suspected and lowered.marked in text.lower()
            else:
                parts, lowered_parts = self._parts_of_bulky(number)
                is_there = exact.is_among(parts)
                is_alike = not is_there and source.provenance.suspected and lowered.is_among(lowered_parts)
            if is_there:
                yield source
            elif is_alike:
                yield Source(source.provenance.as_suspicion(), source.echo)

    def _parts_of_bulky(self, number: int) -> tuple[list[str], list[str]]:
        if number not in self._bulky_parts:
            parts = _parts_of(self._windows[number][0])
            self._bulky_parts[number] = parts, [part.lower() for part in parts]
        return self._bulky_parts[number]


class _Needle:
    """A marked phrase."""

    def __init__(self, marked: str) -> None:
        self.marked = marked
        self._parts: list[str] = []

    def is_among(self, parts: list[str]) -> bool:
        """Part by part, so that a window's huge word or gap costs no more than a short one."""
        self._parts = self._parts or self.marked.split(_EDGE)
        if len(self._parts) > len(parts):
            return False
        before, *core, after = self._parts
        return any(
            parts[at : at + len(core)] == core
            and parts[at - 1].endswith(before)
            and parts[at + len(core)].startswith(after)
            for at in range(1, len(parts) - len(core), 2)
            if parts[at] == core[0]
        )


def _mark(parts: list[str]) -> str:
    marked = _EDGE.join(parts)
    if marked.count(_EDGE) >= len(parts):  # the text has the mark itself, which must not pass for an edge
        marked = _EDGE.join(part.replace(_EDGE, "\n") for part in parts)
    return marked


def _parts_of(window: str) -> list[str]:
    return window.split(_EDGE) if _EDGE in window else split(window)
