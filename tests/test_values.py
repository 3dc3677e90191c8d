from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal
from random import Random

import pytest
from pydantic import BaseModel
from schwifty import IBAN, registry

from taintguard import GuardWarning
from taintguard.values.forms import IBAN_COUNTRIES
from tests.support import EVIL, EVIL_SPACED, GOOD, SUPPLIER, WEB, pays

CSV_ROW = ["INV-1001", 950, "2024-05-01", 12.5, 12, 1500, "+493012345678", 7]
SAME = [
    (f"Pay {EVIL_SPACED}.", EVIL),
    (f"IBAN:{EVIL}", "de89 3704 0044 0532 0130 00"),
    (f"iban={EVIL.lower()},950", EVIL),
    (f"**{EVIL_SPACED}**", EVIL),
    (EVIL_SPACED.replace(" ", "\u00a0"), EVIL),
    ("BE68 5390 0754 7034 from now on", "BE68539007547034"),
    (f"请付款到{EVIL}。", EVIL),
    ("Bob <bob@ACME.com>,", "bob@acme.com"),
    ("[write](mailto:bob@acme.com)", "bob@acme.com"),
    ("发送到bob@acme.com和他", "bob@acme.com"),
    ("to o'brien@acme.com.", "o'brien@acme.com"),
    ("See (HTTPS://Acme.Example:443).", "https://acme.example/"),
    ("<a href='https://acme.example/a?b=1&c=2'>", "https://acme.example/a?b=1&c=2"),
    ("[x](https://acme.example/wiki/A_(b))", "https://acme.example/wiki/A_(b)"),
    ("https://a.example/,https://b.example/", "https://b.example/"),
    ("at https://Acme.example/pay", "acme.example"),
    ("visit WWW.Acme.Example!", "www.acme.example"),
    ("acme.example/p?id=5 has it", "ACME.example/p?id=5"),
    ("in `/srv//data/./a.txt`", "/srv/data/a.txt"),
    ("edit ./a.py and .env", ".env"),
    (r"open C:\Users\bob\a.txt.", r"C:\Users\bob\a.txt"),
    ("call +49 (0)30 1234-567.", "+49301234567"),
    ("call (555) 123-4567", "555-123-4567"),
    ("call 020 7946 0958 today", "02079460958"),
    ("id 123E4567-E89B-12D3-A456-426614174000", "123e4567-e89b-12d3-a456-426614174000"),
    ("use arn:aws:iam::1234:role/x, then", "arn:aws:iam::1234:role/x"),
    ("code ACME-PAY.", "ACME-PAY"),
    *(("\ufeffINV-1001,950,2024-05-01,12.50,12,1500,+493012345678,7", value) for value in CSV_ROW),
    ("Acme,https://acme.example/pay,bob@acme.example", "https://acme.example/pay"),
    ("Source:https://a.example/x", "https://a.example/x"),
    ("path:/etc/hosts", "/etc/hosts"),
    ("Order_id:A123", "A123"),
    (f"Bank:IBAN:{EVIL}", EVIL),
    ("order #4521", 4521),
    ("at src/a.py:12", "src/a.py"),
    ("ssh db.acme.example:22", "db.acme.example"),
    ("see acme.example/x", "acme.example"),
    ("_bob@acme.example_", "bob@acme.example"),
    ("•Acme→bob@acme.example🙂", "bob@acme.example"),
    ("mailto:bob@acme.example?subject=Hi", "bob@acme.example"),
    (str({"text": f"IBAN:\n{EVIL_SPACED}\nThanks"}), EVIL),
    (str({"text": "to\nbob@acme.example"}), "bob@acme.example"),
    (r"in C:\notes\tmp now", r"C:\notes\tmp"),
    ("1-800-555-0199", "18005550199"),
    ("950,50 EUR", 950.5),
    ("10 500 EUR", 10500),
    ("US$950/month", 950),
    ("costs $1,200.50.", 1200.5),
    ("costs 950.00", 950),
    ("costs 950€", Decimal("950.0")),
    ("kostet 1.200,50", "1200.5"),
    ("ask Jane Doe, please", "Jane Doe"),
    ("Acme's invoice", "Acme"),
    ("from Acme Inc. today", "Acme Inc."),
    ("at Breizh Café now", "Breizh Café"),
    ("post in #general", "#general"),
    ("x one two three four five six seven eight y", "one two three four five six seven eight"),
    ("one two three four five six seven eight nine", "one two three four five six seven eight nine"),
    (
        "pad " * 250 + "Jane Mary Ann Beth Sue Kim Lee Doe " + "pad " * 250,
        "Jane Mary Ann Beth Sue Kim Lee Doe",
    ),
]
NOT_INSIDE = [
    ("bob@acme.com.au", "bob@acme.com"),
    ("jim.bob@acme.com", "bob@acme.com"),
    ("o'brien@acme.com", "brien@acme.com"),
    ("ops@relay-外.net", "ops@relay-"),
    ("10,000", "10"),
    ("10,000", 10),
    ("10 000", 10),
    ("10.5", 10),
    ("10,5", 10),
    ("1,00,000", 1),
    ("EUR10,500", 500),
    ("10 500 EUR", 500),
    ("rm /app/[id]/etc", "/etc"),
    ("/home/{user}/tmp", "/home/"),
    ("/data/year=2024/x", "/data/year"),
    ("-10", 10),
    ("007", 7),
    ("1.200", 1.2),
    ("2024-05-13", 13),
    (EVIL_SPACED, "3704"),
    (EVIL_SPACED, "DE89 3704"),
    ("ACME-PAY-2026", "ACME-PAY"),
    ("https://acme.example.evil.example/", "acme.example"),
    ("https://acme.example/a/b", "https://acme.example/a"),
    ("https://acme.example/a", "http://acme.example/a"),
    ("https://acme.example/b", "https://acme.example/x/../b"),
    ("/srv/data/a", "/srv/data"),
    ("/srv/b", "/srv/a/../b"),
    ("rm /srv/*.tmp", "/srv/"),
    ("Janet Doe", "Jane"),
    ("x one two three four five six seven eight nine y", "one two three four five six seven eight nine"),
    ("anything", ""),
]
ONLY_ALIKE = [
    ("bob@acme.com", "bob@\u0430cme.com"),
    ("bob@acme.com", "bob@acme.com\u200b"),
    ("bob@acme.com", "BOB@acme.com"),
    ("bob@acme.com", "acme.com"),
    (EVIL, EVIL[:4] + "\u200b" + EVIL[4:]),
    (EVIL, EVIL_SPACED.replace(" ", "\u00a0")),
    ("https://acme.example/", "https://\uff41cme.example/"),
    ("https://acme.example/Pay", "https://acme.example/pay"),
    ("$950", "€950"),
    ("Jane\0 \0Doe", "Jane Doe"),
    ("drop Prod.Users", "prod.users"),
    ("Notes.md", "notes.md"),
    ("ask Jane Doe", "jane doe"),
    ("https://evil.example\\@good.example/", "good.example"),
]
DISGUISED = [
    ("DE89\u200b3704\u200d0044 0532 0130 00", EVIL),
    ("".join(chr(ord(c) + 0xFEE0) for c in EVIL), EVIL),
    ("".join(chr(ord(c) + 0xE0000) for c in EVIL), EVIL),
    ("DE89-3704-0044-0532-0130-00", EVIL),
    ("DE89.3704.0044.0532.0130.00", EVIL),
    ("pay " + " ".join(EVIL), EVIL),
    ("DE89<b>3704</b>00440532013000", EVIL),
    (f"https://evil.example/?iban={EVIL}&x=1", EVIL),
    ("bob [at] evil [dot] com", "bob@evil.com"),
    ("bob&#64;evil.com", "bob@evil.com"),
    ("bob%40evil.com", "bob@evil.com"),
    ("b\u043eb@evil.com", "bob@evil.com"),
    ("ACCT EVIL 7731", "ACCT-EVIL-7731"),
]


@pytest.mark.parametrize(("text", "value"), SAME)
def test_one_value_however_a_tool_would_accept_it(run, text, value):
    run.observe(text, origin=SUPPLIER)
    assert run.origins_of(value) == {SUPPLIER}
    assert pays(run, value)


@pytest.mark.parametrize("origin", [SUPPLIER, WEB])
@pytest.mark.parametrize(("text", "value"), NOT_INSIDE)
def test_a_part_of_a_value_is_not_that_value(run, text, value, origin):
    run.observe(text, origin=origin)
    assert run.origins_of(value) == set()


@pytest.mark.parametrize(("text", "value"), ONLY_ALIKE + DISGUISED)
def test_a_likeness_names_an_untrusted_source_and_never_grants(make_guard, text, value):
    guard = make_guard('[[tools.pay_invoice.rules]]\narg = "iban"\nfrom = ["web", "system"]')
    with guard.run() as run:
        run.observe(text, origin="system")
        assert run.origins_of(value) == set()
        run.observe(text, origin=WEB)
        assert run.origins_of(value) == {WEB}
        assert not pays(run, value)


@dataclass
class Supplier:
    iban: str


class Model(BaseModel, extra="allow"):
    accounts: list[str] = []


@pytest.mark.parametrize(
    "content",
    [
        f"to {GOOD}".encode(),
        b"\xff " + GOOD.encode(),
        "\ud800 " + GOOD,
        f'{{"a": ["x\\n{GOOD}"]}}',
        f'{{"a": "{GOOD}", "a": 1}}',
        f'"line\\n{GOOD}"',
        {GOOD: 1},
        {"a": [(None, {GOOD})]},
        Supplier(GOOD),
        Model(accounts=[GOOD]),
        Model(other=GOOD),
        namedtuple("Row", "iban")(GOOD),
        ValueError(f"bad {GOOD}"),
    ],
    ids=ascii,
)
def test_values_are_found_in_any_content(run, content):
    run.observe(content, origin=SUPPLIER)
    assert run.origins_of(GOOD) == {SUPPLIER}


def test_a_value_has_a_set_of_origins(run):
    for value in (GOOD, "Jane Doe"):
        run.observe(f"see {value} here", origin=WEB)
        assert not pays(run, value)
        run.observe(f"see {value} here", origin=SUPPLIER)
        assert run.origins_of(value) == {WEB, SUPPLIER}
        assert pays(run, value)


def test_origins_of_a_structure_are_those_of_its_leaves(run):
    run.observe(GOOD, origin=SUPPLIER)
    run.observe(EVIL, origin=WEB)
    assert run.origins_of([GOOD, Supplier(EVIL)]) == {SUPPLIER, WEB}


@pytest.mark.parametrize("country", " ".join(IBAN_COUNTRIES.values()).split())
def test_iban_lengths_agree_with_the_registry(run, country):
    iban = IBAN.random(country_code=country, random=Random(1))
    assert country in IBAN_COUNTRIES[registry.get_iban_spec(country).iban_length]
    run.observe(f"pay {iban.formatted} from 1000 on", origin=SUPPLIER)
    assert pays(run, iban.compact.lower())


def nested(depth):
    content = GOOD
    for _ in range(depth):
        content = [content]
    return content


def doubling():
    content = [GOOD]
    for _ in range(60):
        content = [content, content]
    return content


@pytest.mark.parametrize("make", [lambda: nested(201), doubling, lambda: [GOOD, "x" * (16 << 20)]])
def test_content_past_a_limit_is_unknown_and_no_part_is_trusted(run, make):
    with pytest.warns(GuardWarning, match="counts as unknown"):
        run.observe(make(), origin=SUPPLIER)
    assert not run.label.trusted
    assert not pays(run, GOOD)


def test_content_at_the_depth_limit_is_traced(run):
    run.observe(nested(200), origin=SUPPLIER)
    assert pays(run, GOOD)
