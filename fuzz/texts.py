"""Properties of the value finders and of redaction."""

import copy
import json
import re
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec

from taintguard import ContentError, Redactor
from taintguard.labels import UNKNOWN_LABEL, Provenance
from taintguard.ledger.records import Claim
from taintguard.values.content import flatten, parse_json
from taintguard.values.echo import CallEcho
from taintguard.values.forms import inner_values, normal_form, read_form
from taintguard.values.index import ValueIndex
from taintguard.values.links import links_in, web_host
from taintguard.values.places import locate, restore
from taintguard.values.sources import Source
from taintguard.values.supplied import Supplied
from taintguard.values.words import split
from tests.support import EVIL_SPACED, GOOD, SUPPLIER, WEB, noise, token

CUT = b"\xff"  # between the texts of one input; no UTF-8 holds it
TRUSTED = Provenance(frozenset({SUPPLIER}))
UNTRUSTED = Provenance(frozenset({WEB}), frozenset({WEB}))
_DEFAULT_PORT = re.compile(r":(?:80|443)\b")


def joined(*texts):
    return CUT.join(text.encode() for text in texts)


def texts_in(data, count):
    parts = data.split(CUT, count - 1)
    return [part.decode("utf-8", "surrogateescape") for part in parts] + [""] * (count - len(parts))


def candidates(leaves):
    """What a model might pass on from these: wholes, words, short phrases, and parts of words."""
    found = set(leaves)
    for leaf in leaves:
        parts = split(leaf)[:80]
        for at in range(1, len(parts), 2):
            word = parts[at]
            found |= {word, read_form(word), word[1:], word[:-1], word.swapcase()}
            found |= {"".join(parts[at : at + 3]), "".join(parts[at : at + 5])}
            found |= {word[start:end] for start, end in inner_values(word)}
    return sorted(found - {""})


def is_spelt_in(value, text):
    """No normal form changes the order of letters and digits, or drops any but zeros and a default port."""
    # A URL loses its own port, and keeps one that is in its path or query.
    less_one_port = (text[: port.start()] + text[port.end() :] for port in _DEFAULT_PORT.finditer(text))
    wanted, *held = (
        re.sub(r"[^a-z1-9]", "", each.lower())
        for each in (normal_form(value), text, _DEFAULT_PORT.sub("", text), *less_one_port)
    )
    return any(wanted in each for each in held)


def values(data):
    text, other = texts_in(data, 2)
    assert "".join(split(text)) == text
    leaves, index = flatten(text).leaves, ValueIndex()
    index.add(leaves, Source(UNTRUSTED))
    assert not text or index.trace(text).proven
    for value in candidates([*leaves, other]):
        assert normal_form(normal_form(value)) == normal_form(value), value
        assert normal_form(read_form(value)) == read_form(value), value
        if index.trace(value).proven or index.trace_as("amount", value).proven:
            assert any(is_spelt_in(value, leaf) for leaf in leaves), value
    links = links_in(f"{text} https://planted.example/a {other}")
    assert any("planted.example" in link for link in links)
    for link in links:
        if host := web_host(link):
            theirs = urlsplit(link if re.match(r"\w+://", link) else f"//{link}") if "[" not in host else None
            assert not theirs or theirs.hostname.removesuffix(".").encode("idna").decode() == host, link


def round_trip(data):
    """A reader of a note can prove no more than its writer could."""
    result, page, passed, note = (flatten(text).leaves for text in texts_in(data, 4))
    writer, reader, supplied = ValueIndex(), ValueIndex(), Supplied()
    supplied.add(passed)
    writer.add(result, Source(TRUSTED, CallEcho([supplied], [])))
    writer.add(page, Source(UNTRUSTED))
    for leaves in (note, [*result, *page], [f"{result[0]} {note[0]}"]):
        stored = msgspec.json.encode(Claim.of(None, UNKNOWN_LABEL, locate(leaves, writer, set())))
        restore(leaves, msgspec.json.decode(stored, type=Claim).places_for(None), reader)
    for value in candidates([*note, *result, *page]):
        assert reader.trace(value).proven <= writer.trace(value).proven, value


_REDACTORS = Redactor(), Redactor(cards=True, national_ids=True)


def shape(content):
    """Its types. A number that is a secret becomes the mask, and a masked key may be renamed."""
    if isinstance(content, dict):
        return dict, [shape(each) for each in content.values()]
    if isinstance(content, list | tuple):
        return type(content), [shape(each) for each in content]
    return str if type(content) in (int, float) else type(content)


def redaction(data):
    text, other = texts_in(data, 2)
    redactor, secret = _REDACTORS[len(data) % 2], "npm" + "_" + noise(37)
    contents = [text, data, {other: (text, [other])}]
    with suppress(ValueError, RecursionError):
        contents.append(json.loads(text, parse_constant=str))
    with suppress(ContentError):  # nested past the limit
        flatten(contents)
        for content in contents:
            before = copy.deepcopy(content)
            clean = redactor.redact(content)
            assert content == before
            assert shape(clean) == shape(content)
            assert redactor.redact(clean) == clean, clean
        assert parse_json(text) is None or parse_json(redactor.redact(text)) is not None
        planted = f"{text} {secret} {other}"
        if secret not in text + other:  # where it could be inside a longer word
            assert secret not in str(redactor.redact([planted, json.dumps({other: planted})]))


_TEXTS = [
    f"IBAN: {GOOD}, or {EVIL_SPACED}",
    "Pay $1,200.50 or 1.200,50 EUR or 12\u00a0000 to Acme Ltd by June 13, files 13, 14 and #15",
    "Call +44 (0)20 7946 0000 or (020) 555-0100, or mail _Bob@Acme.Example_",
    "HTTPS://u@Acme.Example:443/a?b=c#d www.acme.example/x http://[::1]:80 b\u00fccher.example",
    '<a href="//a.example/ b">c</a> [d](<http://e.example>) <http://f.example|g> h[dot]example &#46; %2e',
    "~/a//./b ../c src/a.py:12 C:\\notes\\n 123E4567-E89B-12D3-A456-426614174000",
    json.dumps({"to": "Ann Lee\nSales", "sum": 1e21, "inner": json.dumps(["ACCT-7731"])}),
    "\u0410CCT\u200b-7731 \u652f\u4ed8a@b.example [redacted] D E 8 9 3 7",
]
VALUE_SEEDS = [joined(text, text.lower()) for text in _TEXTS]
ROUND_TRIP_SEEDS = [
    joined(text, _TEXTS[at - 1], split(text)[3], f"Note: {text}") for at, text in enumerate(_TEXTS)
]
_KEY = "PRIVATE KEY-----"
REDACTION_SEEDS = [
    joined(text, name)
    for text, name in [
        (f"use {token()} now", "note"),
        (f"DB_PASSWORD={noise(9)}&a=1 token: '{noise(12)}' --api-key {noise(10)}", "password"),
        (f"Authorization: Bearer {noise(20)}\nCookie: id={noise(8)}", "X-Api-Key"),
        (f"postgres://ann:{noise(8)}@db.example/ curl -u ann:{noise(7)} <secret>{noise(6)}</secret>", ""),
        (f"my password is {noise(8)}. ${{TOKEN}} **** [redacted]", "secrets"),
        (f"-----BEGIN {_KEY}\n{noise(40)}\n-----END {_KEY}", "value"),
        (json.dumps({"name": "api_key", "value": noise(9), "passwords": {"ann": 12}, token(): None}), ""),
        (json.dumps([["X-Api-Key", noise(9)], json.dumps({"token": noise(9)}), True]) + "\n{}", "pwd"),
        (f"card 4{'1' * 15}, id {'-'.join(['123', '45', '6789'])}, {EVIL_SPACED}", "key"),
    ]
]
