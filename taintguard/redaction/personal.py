"""Card and national id numbers. Checks only keep other numbers out; an IBAN is never one of these."""

import re
from collections.abc import Iterator

from taintguard.values.forms import read_form
from taintguard.values.words import offsets, split

_START, _END = r"(?<![\w+-])(?<![0-9][.,])", r"(?![\w-]|[.,][0-9])"
_CARD = re.compile(
    rf"{_START}(?=(?P<number>[2-6](?:[0-9]{{12,18}}|[0-9]{{3}}(?P<gap>[ -])"
    rf"(?:[0-9]{{4}}(?P=gap)[0-9]{{4}}(?P=gap)[0-9]{{4}}|[0-9]{{6}}(?P=gap)[0-9]{{4,5}}))){_END}"
    rf"(?P<more>[ -][0-9]{{3}}{_END})?)"
)
_NATIONAL_ID = re.compile(
    rf"{_START}(?:(?!000|666|9)[0-9]{{3}}([ -])(?!00)[0-9]{{2}}\1(?!0000)[0-9]{{4}}"  # US social security
    rf"|[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z](?: ?[0-9]{{2}}){{3}} ?[A-D]){_END}"  # UK national insurance
)


def find_cards(text: str) -> Iterator[tuple[int, int]]:
    spans = []
    for match in _CARD.finditer(text):
        if match["more"] and _passes_luhn(match["number"] + match["more"]):
            spans.append((match.start(), match.end("more")))
        elif _passes_luhn(match["number"]):
            spans.append(match.span("number"))
    return _outside_ibans(text, spans)


def find_national_ids(text: str) -> Iterator[tuple[int, int]]:
    return _outside_ibans(text, [match.span() for match in _NATIONAL_ID.finditer(text)])


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _outside_ibans(text: str, spans: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, end in spans:
        base = max(0, start - 48)
        parts = split(text[base : end + 48])
        edges = offsets(parts)
        if not any(
            edges[at] < start - base < edges[at + 1]
            and re.fullmatch(r"[A-Z]{2}\d\d\w+", read_form(parts[at]))
            for at in range(1, len(parts), 2)
        ):
            yield start, end
