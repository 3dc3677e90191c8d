"""What kind of thing a number or code is, going by the words beside it: `file 13`, `$13`."""

import re
from collections.abc import Iterator

from taintguard.values.forms import CURRENCY, inner_values, number_form, read_form
from taintguard.values.words import identifiers

AMOUNT = "amount"

_CURRENCY = re.compile(rf"{CURRENCY}|(?i:(?:dollar|euro|pound|franc)s?|usd|eur|gbp|chf)")
_PAYING = frozenset({"pay", "send", "transfer", "refund", "wire", "total"})
# These verbs take other things too, as in `send 950 invitations`.
_MOVING, _AFTER_A_SUM = ("send", "transfer"), ("to", "for", "from", "back", "now", "today", "please", "and")
# What may stand between a kind and its value: `file with id 13`, `password to "x1"`.
_FILLERS = frozenset({"id", "ids", "no", "nr", "number", "#", "is", "to", "of", "with", "named", "called"})
_MAX_FILLERS = 3
_JOINING_GAP = re.compile(r"""[\s:="'`*(\u2018\u201c]*""")


def kinded_values(parts: list[str]) -> Iterator[tuple[str, str, str]]:
    """The kind, normal form and word of each value that a line introduces. Ordinary words are no values."""
    words, gaps = parts[1::2], parts[::2]
    values = set(identifiers(words))
    listing, listed_at = "", -3  # the plural that introduced the last value, as in `files 13, 14 and 15`
    for at, word in enumerate(words):
        if word not in values or word.lower() in _FILLERS:
            continue
        inner = next((word[start:end] for start, end in inner_values(word)), word)
        has_sign = inner != word and bool(_CURRENCY.match(word) or _CURRENCY.fullmatch(word[len(inner) :]))
        form = read_form(inner if has_sign or word.startswith("#") else word)
        is_amount = number_form(form) is not None and (has_sign or _is_by_currency(words, gaps, at))
        goes_on = (listed_at == at - 1 and gaps[at].strip() == ",") or (
            listed_at == at - 2 and words[at - 1] in ("and", "or")
        )
        noun = listing if goes_on else _noun_before(words, gaps, at)
        if noun.endswith("s") or (noun and words[at - 1].lower() == "ids") or goes_on:
            listing, listed_at = noun, at
        kinds = {noun, noun.removesuffix("s"), noun.removesuffix("_id")} - {""}
        if is_amount or (not word.startswith("#") and _is_paid(noun, words, gaps, at)):
            kinds.add(AMOUNT)
        yield from ((kind, form, word) for kind in kinds)


def _noun_before(words: list[str], gaps: list[str], at: int) -> str:
    for before in range(at - 1, max(-1, at - 2 - _MAX_FILLERS), -1):
        word = words[before].lower()
        gap = gaps[before + 1].removeprefix("." if word in ("no", "nr") else "")
        if not _JOINING_GAP.fullmatch(gap) or (word == "with" and before == at - 1):  # `file with 13 pages`
            break
        if word not in _FILLERS:
            return word
    return ""


def _is_paid(verb: str, words: list[str], gaps: list[str], at: int) -> bool:
    if verb not in _PAYING or words[at - 1].lower() != verb:
        return False
    has_noun = at + 1 < len(words) and gaps[at + 1].isspace() and words[at + 1].lower() not in _AFTER_A_SUM
    return not (verb in _MOVING and has_noun)


def _is_by_currency(words: list[str], gaps: list[str], at: int) -> bool:
    """In `invoice 4711 EUR 50`, the currency could be either number's, so it is neither's."""

    def word(offset: int) -> str:
        is_adjacent = 0 <= at + offset < len(words) and gaps[at + offset + (offset < 0)].isspace()
        return words[at + offset] if is_adjacent else ""

    return any(_CURRENCY.fullmatch(word(side)) and not word(2 * side)[:1].isdigit() for side in (-1, 1))
