"""No trust from an echo: which words of a result the run itself supplied."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from operator import add
from typing import Protocol

from taintguard.values.disguises import squash
from taintguard.values.forms import normal_form, number_form, read_form
from taintguard.values.supplied import Supplied, magnitude
from taintguard.values.words import MAX_PHRASE_WORDS, identifiers, split

_URL_DRESSING = re.compile(r"^(?:[a-z]{2,8}://)?(?:www\.)?", re.IGNORECASE)
# Enough to act on by itself, unlike `GmbH`, `well-known` or the `10` in `10 Downing Street`.
_ACTIONABLE = re.compile(r"[0-9].{3}|.{3}[0-9]|[@/]|\.\w\w|[A-Z][-_][A-Z]")
_JOINED_WORDS = 4


class Echo(Protocol):
    def muted(self, words: Sequence[str]) -> frozenset[str]:
        """Those of `words` that get no origin from the text they stand in."""


def is_echo(words: Sequence[str], echo: Echo | None) -> bool:
    """Whether a value made of `words` is an echo. `Acme Corp` is not one of `Acme`."""
    if echo is None or not (muted := echo.muted(words)):
        return False
    count = sum(word in muted for word in words)
    enough = len(words) if len(words) <= MAX_PHRASE_WORDS else len(words) / 2
    is_amount = len(words) == 2 and any(word[-1:].isdigit() for word in muted)  # `50 EUR`
    return count >= enough or is_amount or any(map(_ACTIONABLE.search, muted))


@dataclass(frozen=True, slots=True)
class MutedWords:
    """The echoes in a text that came out of memory, as its writer found them."""

    words: frozenset[str]

    def muted(self, words: Sequence[str]) -> frozenset[str]:
        return self.words.intersection(words)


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
        if number is not None and self._words_among({magnitude(number)}):
            return True
        if number is not None and len(number) < 7:  # a longer one may be an account or a phone number
            return False
        spellings = {squash(form), squash(_URL_DRESSING.sub("", form)) or squash(form)}
        return any(log.holds_letters(each, batches) for log, batches in self._logs for each in spellings)


def _vouched_words(value: str) -> list[str]:
    """A tool vouches for one identifier or one name, never for an identifier tucked in beside it."""
    words = split(normal_form(value))[1::2]
    if len(words) > MAX_PHRASE_WORDS or (len(words) > 1 and any(map(_ACTIONABLE.search, words))):
        return []
    return list(map(read_form, words))
