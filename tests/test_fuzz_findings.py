"""Each of the fuzzer's targets, on its seeds and on every input that once failed."""

import pytest

from fuzz.ledgers import ODD, RECORD, SEGMENT, SENT
from fuzz.targets import NAMES, open_target
from tests.support import noise


def field(row, place, value):
    return "sealed_fields", bytes([row, place, ODD.index(value)])


FINDINGS = [
    # Soundly sealed, but not JSON, or not of the row's type.
    *(("sealed_bytes", bytes([row]) + plain) for row in range(5) for plain in (b"{", b"1", b'"\xff"')),
    field(RECORD, 2, 2**63),  # times that no database can hold
    field(SENT, 37, 2**63),
    field(SEGMENT, 52, 2**63),
    field(RECORD, 22, 99),  # a place's provenance
    field(RECORD, 19, -99),  # a place's leaf
    field(SENT, 36, "a"),  # the span
    field(SEGMENT, 3, [[]]),  # leaves
    field(SEGMENT, 3, [1]),
    # JSON only once its first secret is masked.
    ("redaction", f'[["X-Api-Key", "{noise(9)}"], {{"token": "{noise(8)}\0"}}]'.encode()),
    ("values", b"https://acme.example:443/a?b=https://other.example:443/c"),  # only the first port goes
    # A quote that never closes, so that the last byte is part of a character.
    ("redaction", f"PASSWORD=[r'{noise(12)}".encode() + b"\xff"),
]


@pytest.mark.parametrize("name", NAMES)
def test_seeds(name, home):
    with open_target(name, home) as (check, seeds):
        for seed in [b"", *seeds]:
            check(seed)


@pytest.mark.parametrize(("name", "data"), FINDINGS)
def test_findings(name, data, home):
    with open_target(name, home) as (check, _):
        check(data)
