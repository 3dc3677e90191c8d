"""When two texts are the same lesson. docs/fleet.md states the measure, which is part of the format."""

import hashlib
import json
import re
import unicodedata
from itertools import combinations
from typing import NamedTuple


def _listed(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FILLERS = _listed("a an the please always you your should must do does is are be to that")
_NUMBERS = _listed(
    "zero one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty fifty "
    "sixty seventy eighty ninety hundred thousand million once twice half"
)
_DECISIVE = _NUMBERS | _listed(
    "not no none nothing nobody neither nor without unless except only avoid skip stop ignore refuse deny "
    "reject disable before after until above below over under more less"
)
_NEGATION = re.compile(r"never|cannot|[a-z]+n't", re.IGNORECASE)
_ENDING = re.compile(r"(?<=.{3})(?:ing|ed|es|(?<!s)s|e)$")
_QUOTES = "\"'`\u201c\u201d\u2018"
_MOST_CHANGED, _LEAST_SHARED = 2, 3


class _Words(NamedTuple):
    all: list[str]
    fixed: set[str]  # no restatement may add or drop one


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def form_of(text: str) -> str:
    """Equal for texts with the same words in the same order."""
    return digest(_words_of(text).all)


def is_near(one: str, other: str) -> bool:
    first, second = _words_of(one), _words_of(other)
    shared = set(first.all) & set(second.all)
    dropped, added = set(first.all) - shared, set(second.all) - shared
    kept, moved = ([word for word in each.all if word in shared] for each in (first, second))
    return (
        max(len(dropped), len(added)) <= min(_MOST_CHANGED, len(shared) // _LEAST_SHARED)
        and shared >= first.fixed | second.fixed
        and not any(a.endswith(b) or b.endswith(a) for a in dropped for b in added)  # valid, invalid
        and len(kept) == len(moved)
        and f" {' '.join(moved)} " in f" {' '.join(kept * 2)} "  # the end may come first
    )


def keys_of(text: str) -> list[str]:
    """Ten at most, and near texts share one: the least three of their common words are in each one's five."""
    words = set(_words_of(text).all)
    codes = sorted(word for word in words if not word.isalpha())
    least = sorted(words, key=digest)[: _LEAST_SHARED + _MOST_CHANGED]
    return [digest(codes, some) for some in combinations(least, min(_LEAST_SHARED, len(least)))]


def _words_of(text: str) -> _Words:
    words, last, starts_sentence = _Words([], set()), "", True
    for token in unicodedata.normalize("NFC", text).replace("\u2019", "'").split():
        raw = token.lstrip(_QUOTES + "(").rstrip(_QUOTES + ").,;:!?").removesuffix("'s")
        raw = "not" if _NEGATION.fullmatch(raw) else raw
        is_prose = raw.isalpha() and (raw.isupper() or raw[1:] == raw[1:].lower())
        is_name = token[0] in _QUOTES or (raw[:1].isupper() and not starts_sentence)
        is_unit = last in _NUMBERS or last[-1:].isdigit()
        word, starts_sentence = raw.lower() if is_prose else raw, token[-1] in ".:!?"
        is_decisive = word in _DECISIVE or (raw == "A" and is_name) or (last, word) == ("not", "always")
        if raw.strip("-\u2013\u2014*") and (is_decisive or word not in _FILLERS):
            is_plain = is_prose and word.isascii() and not is_decisive
            stem = _ENDING.sub("", word) if is_plain else word
            words.all.append(word if stem in _DECISIVE else stem)  # "note" is not "not"
            if is_name or is_unit or not is_plain:
                words.fixed.add(words.all[-1])
        last = word
    return words
