"""Where words begin and end.

A word is the unit of trust: `bob@acme.com.au`, `10,000`, `June 13` and a spaced IBAN are one word each, so no
part of them is ever granted. Every repeat in the pattern is bounded or possessive, which keeps it linear.
"""

import re
from collections.abc import Iterable, Sized
from functools import cache
from itertools import accumulate, filterfalse

from taintguard.values.forms import CURRENCY, IBAN_COUNTRIES, MONTH, PHONE, TYPESET_SPACES

MAX_PHRASE_WORDS = 8

# Scripts that put no space between a word and the identifier beside it: Thai, kana, Han, Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Quotes, dashes, bullets, arrows, emoji and full-width punctuation.
_MARKS = (
    "\u00ab\u00bb\u2014\u2018\u2019\u201c-\u201e\u2022\u2026\u2190-\u21ff\u2500-\u27bf\u3001\u3002\u300c-\u3011"
    "\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f\U0001f300-\U0001faff"
)
_LETTER = rf"""[^\s"'`()\[\]{{}}<>|,;:=!?.*\\{_MARKS}{_UNSPACED}]"""
_SPACE = f"[ {TYPESET_SPACES}]"
# The \n in a printed dict ends a word; the one in C:\notes does not.
_BACKSLASH = r"\\(?![nrt](?![a-z_.-])|n[\w.+-]{1,64}@)"

# Punctuation that belongs to the word it stands in.
_INNER = "|".join(
    [
        rf"(?:[.:!?]++|\*|['\u2019](?!s\b))(?={_LETTER}|{_BACKSLASH})",
        _BACKSLASH,
        rf"\.(?=[{_UNSPACED}]++\.\w)",
        r"(?<=/)(?:\*++|\.\.)",
        r"\*(?=\.\w)",
        rf"[{_UNSPACED}]++(?=[-.@/_]\w)",
        rf"(?<=[-.@/_])[{_UNSPACED}]++",
    ]
)
_TAIL = rf"(?:{_LETTER}++|{_INNER})*+"
_END = rf"(?!{_LETTER}|{_INNER})"
_BRACKETED = r"\([^\s()<>]{0,200}+\)|\[[^\s\[\]<>]{0,200}+\]|\{[^\s{}<>]{0,200}+\}"

_URL_LETTER = rf"""[^\s"`()\[\]{{}}<>|.,;:!?'*\\{_MARKS}]"""
_URL_TAIL = (
    rf"(?:{_URL_LETTER}++|{_BACKSLASH}|{_BRACKETED}|[.;:!?*]++(?={_URL_LETTER})"
    rf"|[,'](?![A-Za-z]{{2,8}}://|[\w.+-]{{1,64}}@)(?={_URL_LETTER}))*+"
)
_PATH = rf"(?:~|\.\.?)?/(?:{_LETTER}++|{_INNER}|=(?={_LETTER})|(?<=/)(?:{_BRACKETED}))*+"
# What a colon makes a label: Source:https://..., path:/etc, IBAN:DE89, but not the first part of arn:aws:s3.
_LABEL = r"[A-Za-z][A-Za-z_-]{1,40}+(?=:(?:[a-z]{2,8}://|/(?!/)|IBAN:|[^\s:/]{1,200}+(?![^\s:]{0,200}+:)))"
# A comma or a space is part of a number only where it groups the digits, so a row of CSV stays apart.
_GROUPED = (
    r"[0-9]{1,3}+(?:(?:,[0-9]{2}(?=,[0-9]{2}))*+(?:,[0-9]{3})++(?:\.[0-9]++)?"
    rf"|(?:(?:[.{TYPESET_SPACES}]| (?=0))[0-9]{{3}})++(?:[.,][0-9]{{1,2}})?"
    rf"|(?: [0-9]{{3}}){{1,5}}+(?:[.,][0-9]{{1,2}})?(?={_SPACE}?(?:{CURRENCY})))(?![0-9])"
)
_NUMBER = (
    rf"-?(?:{CURRENCY})?-?(?:{_GROUPED}|(?<![0-9],)[0-9]++,[0-9]{{1,2}}(?![0-9]|[,.][0-9]))"
    r"|[$€£¥₹][0-9]{1,3}(?: [0-9]{3})++(?![0-9])"
)
# Digits or groups of four must follow, or `at10 we go to the new shop` would be an Austrian account.
_IBAN_OPENING = r"[A-Za-z]{2}[0-9]{2}(?:[A-Za-z\s]{0,8}[0-9]|(?:\s?[A-Za-z0-9]{4}){3})"
_IBAN = "|".join(
    rf"(?ai:{countries.replace(' ', '|')})[0-9]{{2}}(?:{_SPACE}{{0,2}}+[A-Za-z0-9]){{{length - 4}}}"
    for length, countries in IBAN_COUNTRIES.items()
)
_DAY = r"(?:[12][0-9]|3[01]|0?[1-9])"
_DATE_OR_TIME = (
    rf"{MONTH}\.?{_SPACE}{_DAY}(?![0-9]|[.,:][0-9])"
    rf"|{_DAY}\.?{_SPACE}(?:{MONTH}(?!\.?{_SPACE}{_DAY}(?![0-9]))|(?i:[ap]m|[ap]\.m|o['\u2019]clock))"
)
_WORD = "|".join(
    [
        rf"(?:{_DATE_OR_TIME}){_END}",
        rf"(?={_IBAN_OPENING})(?:{_IBAN}){_END}",
        rf"[A-Za-z][A-Za-z0-9+.-]{{0,15}}+://{_URL_TAIL}",
        rf"(?:[A-Za-z0-9-]{{1,63}}+\.){{1,8}}+[A-Za-z]{{2,24}}+(?::[0-9]{{1,5}})?/{_URL_TAIL}",
        _LABEL,
        rf"(?=[+(0-9])(?:{PHONE.replace(' ', _SPACE).replace(f'[{_SPACE}', _SPACE[:-1])}){_END}",
        rf"(?:{_NUMBER}){_TAIL}",
        _PATH,
        rf"(?:{_LETTER}|{_BACKSLASH}|(?<![.)\]\"'])\.\.?(?={_LETTER})|\*(?=\.\w)"
        rf"|[{_UNSPACED}]++(?=[-.@/_]\w)){_TAIL}",
        rf"[{_UNSPACED}]++",
    ]
)
# Not at what no word starts with, nor at a byte order mark or the letter of an escape.
_START = r"""(?![\s,"']|\A\ufeff|(?<=\\)[nrt])"""
# Many ordinary words at once, which is several times as quick. Unlike a word, it ends in a space.
_STRETCH = r"(?:[A-Za-z][a-z ]*[,.]? (?![0-9]))++"
# Most other ordinary words, without trying each kind of identifier first.
_PLAIN_WORD = r"""[A-Za-z]++(?=[,.]?(?: (?![0-9])|\Z)|[")\];]|'s |[!?:] )"""
# Quick, and true of most values.
is_surely_one_word = re.compile(r"(?:https?://)?[A-Za-z0-9]++(?:[-_@./][A-Za-z0-9]++)*+/?").fullmatch
_HAS_SPACE = re.compile(r"\s").search
_AROUND_ORDINARY = re.compile("([ ,.]+)")


@cache
def _pattern(for_ascii: bool) -> re.Pattern[str]:
    # The wide ranges take long to compile, and cannot match in ASCII text.
    word = _WORD.replace(_UNSPACED, "\x80").replace(_MARKS, "") if for_ascii else _WORD
    return re.compile(f"{_START}({_STRETCH}|{_PLAIN_WORD}|{word})")


class Line:
    """A text, cut into words only as far as each question needs."""

    __slots__ = ("_keys", "_parts", "_pieces", "identifiers", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._pieces = pieces = _pieces_of(text)
        self._parts: list[str] | None = None
        self._keys: list[str] | None = None
        self.identifiers = [piece for piece in pieces[1::2] if piece[-1] != " " and not is_ordinary(piece)]

    def keys(self) -> list[str]:
        """One for each word. Words that differ only in case have the same."""
        if self._keys is None:
            pieces = self._pieces[1::2]
            if _HAS_SPACE("".join(self.identifiers)):
                pieces = [piece if piece[-1] == " " else "".join(piece.split()) for piece in pieces]
            self._keys = " ".join(pieces).lower().replace(",", "").replace(".", "").split()
        return self._keys

    def parts(self) -> list[str]:
        """Gap, word, gap, word, ..., gap."""
        if self._parts is None:
            self._parts = _parts_of(self._pieces)
        return self._parts

    def words(self) -> list[str]:
        return self.parts()[1::2]

    def core(self) -> tuple[int, int]:
        """From the start of its first word to the end of its last. It must have one."""
        first_gap, last, last_gap = self._pieces[0], self._pieces[-2], self._pieces[-1]
        after = len(last) - len(last.rstrip(" ,.")) if last[-1] == " " else 0
        return len(first_gap), len(self.text) - len(last_gap) - after


def split(text: str) -> list[str]:
    """`text` as gap, word, gap, word, ..., gap, so that `[1::2]` are its words."""
    return _parts_of(_pieces_of(text))


def _pieces_of(text: str) -> list[str]:
    """Gaps, with a stretch or a word between each two."""
    return ["", text, ""] if is_surely_one_word(text) else _pattern(text.isascii()).split(text)


def _parts_of(pieces: list[str]) -> list[str]:
    parts = pieces[:1]
    for piece, gap in zip(pieces[1::2], pieces[2::2], strict=True):
        if piece[-1] == " ":
            parts += _AROUND_ORDINARY.split(piece)[:-1]
            parts[-1] += gap
        else:
            parts += piece, gap
    return parts


def offsets(parts: Iterable[Sized]) -> list[int]:
    """Where each part starts, and last where the final one ends."""
    return list(accumulate(map(len, parts), initial=0))


def identifiers(words: Iterable[str]) -> list[str]:
    """The words that are not ordinary ones: numbers, addresses, codes and the like."""
    return list(filterfalse(is_ordinary, words))


def is_ordinary(word: str) -> bool:
    return word.isalpha() and (word.islower() or word.istitle())
