"""Each shortcut on a hot path gives what the slow rule that it stands for would give."""

import re
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from taintguard.labels import Provenance, unite
from taintguard.redaction import names, secrets
from taintguard.values import content, disguises, forms, phrases, windows, words
from taintguard.values.copies import Effort
from taintguard.values.echo import MutedWords
from taintguard.values.index import ValueIndex
from taintguard.values.places import locate, restore
from taintguard.values.sources import Source
from taintguard.values.words import Line
from tests.support import EVIL_SPACED, SUPPLIER, WEB, noise, token

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
# Hypothesis draws the seed, and each example makes many cases: drawing every token would be too slow.
randoms = st.randoms(use_true_random=True)

# Letters with odd cases, full-width forms, a combining mark, hidden characters, a lone surrogate, line ends.
AWKWARD = [
    *"\u0130\u00df\u03a3\u03c2\u212a\uff41\uff11\u0301\u200b\ufeff\ud800\0\r\n\u00a0\u4e2d\u0e01",
    *["i\u0307", "\u0391\u03a3", "SS"],
]
NAMES = ["Acme", "acme", "ACME", "Corp", "corp", "of", "a", "n", "s", "June", "may", "pm"]
IDENTIFIERS = ["13", "1,200", "000", "AT10", "https://", "a.com", "A.COM", "bob@", "$", "EUR", EVIL_SPACED]
GAPS = [*" " * 16, *".,;:!?'\"()[]-_/@\\*=#\t", "", "", ", ", ". ", "'s ", "\\n"]
TOKENS = [*NAMES * 3, *IDENTIFIERS, *AWKWARD, "June\u00a013", "1\u202f200"]

TRUSTED = Source(Provenance(frozenset({SUPPLIER})))
UNTRUSTED = Source(Provenance(frozenset({WEB}), frozenset({WEB})))
OTHER = Source(Provenance(frozenset({"mcp:crm"}), frozenset({"mcp:crm"})))
ECHOING = Source(Provenance(frozenset({"user"})), MutedWords(frozenset({"Acme", "of"})))

_SLOW_WORD = re.compile(rf"(?!\A\ufeff)(?!(?<=\\)[nrt])({words._WORD})")


def text_of(random, most=8, tokens=TOKENS, gaps=GAPS):
    pairs = (random.choice(gaps) + random.choice(tokens) for _ in range(random.randint(1, most)))
    return "".join(pairs).removeprefix(" ") + random.choice(["", random.choice(gaps)])


def slow_split(text):
    """One word at a time, by the full pattern."""
    return _SLOW_WORD.split(text)


def quotation(random, texts):
    """Part of one of `texts`: cut at the edge of a word or inside it, and perhaps in another case."""
    parts = slow_split(random.choice(texts))
    first = random.randrange(len(parts))
    cut = "".join(parts[first : first + random.randint(1, 7)])
    return random.choice([cut, cut, cut, cut[1:], cut[:-1], cut + ".", cut.lower(), cut.upper()])


def slow_holds(parts, phrase):
    before, *core, after = phrase
    return any(
        parts[at : at + len(core)] == core
        and parts[at - 1].endswith(before)
        and parts[at + len(core)].startswith(after)
        for at in range(1, len(parts) - len(core), 2)
    )


def slow_find(lines, phrase):
    """Read every line, word by word."""
    wanted, found = slow_split(phrase), []
    for text, (provenance, _) in lines if len(wanted) > 1 and "\0" not in phrase else ():
        if slow_holds(parts := slow_split(text), wanted):
            found.append(provenance)
        elif slow_holds([*map(str.lower, parts)], [*map(str.lower, wanted)]):
            found.append(provenance.as_suspicion())
    return unite(found)


def index_of(lines):
    index = ValueIndex()
    for text, source in lines:
        index.add([text], source)
    return index


@seeded
@given(randoms)
def test_a_line_answers_as_if_it_were_cut_one_word_at_a_time(random):
    for text in (text_of(random, most) for most in (2, 3, 8) * 50):
        line, parts = Line(text), slow_split(text)
        assert line.parts() == words.split(text) == parts
        assert line.identifiers == words.identifiers(parts[1::2])
        assert line.keys() == [re.sub(r"[\s,.]", "", word).lower() for word in parts[1::2]]
        assert len(parts) == 1 or line.core() == (len(parts[0]), len(text) - len(parts[-1]))


DISGUISES = [
    *["%41", "%c3%9F", "&amp;", "&#65;", "&#X41;", "\\u0041", "\\x41", "\\t", "<b>", "</em>", "<!-- a -->"],
    *["(at)", "[DOT]", "[.]", "DE89-3704-0044-05", "de89/37/04/00", "D E 8 9 3 7", "\u00df a \u4e2d 1 \n b"],
    *["\x08", "\x1b", "\x7f", "\u0430", "\U000e0041"],
]


@seeded
@given(randoms)
def test_text_without_a_sign_of_disguise_has_none(random):
    for text in (text_of(random, 3, TOKENS + DISGUISES) for _ in range(100)):
        assert disguises.unveil(text) == disguises._unveil(text)


@seeded
@given(randoms)
def test_a_normal_form_is_its_own_and_hides_no_character(random):
    tokens = [*IDENTIFIERS, "0", "50", "+44", "(0)", "20 7946", "HTTP://", ":80", "D E 8 9", "\0", "\uff11"]
    for text in (text_of(random, 3, tokens, ["", "", "", " ", ".", ",", "/"]) for _ in range(100)):
        form = forms.read_form(text)
        assert forms.normal_form(form) == form  # so the index need not normalise a text that it holds
        assert form == text or text.isprintable()
    spaced = "".join(" " * random.randrange(3) + each for each in EVIL_SPACED.lower())
    assert forms.normal_form(f"d{spaced.lstrip()[1:]}") == EVIL_SPACED.replace(" ", "")


@seeded
@given(randoms)
def test_plain_text_is_flattened_as_a_walk_would(random):
    tokens = ['["a"]', '{"a": 1}', '"a"', *AWKWARD]
    for text in (text_of(random, 2, tokens, ["", " ", "\n", "\ufeff"]) for _ in range(20)):
        readers = (content.flatten, content.leaves_seen, content.leaves_judged)
        quickly = [read(text) for read in readers]
        with patch.object(content, "_is_plain_text", lambda _: False):
            assert quickly == [read(text) for read in readers]


@pytest.mark.parametrize("bulky", [windows._BULKY, 0], ids=["short", "bulky"])
@pytest.mark.parametrize("scans", [0, 5, 1000], ids=["indexed", "midway", "waiting"])
@seeded
@given(randoms)
def test_a_phrase_is_found_as_if_every_line_were_read(scans, bulky, random):
    texts = [text_of(random) for _ in range(3)]
    with patch.object(phrases, "_SCANS", scans), patch.object(windows, "_BULKY", bulky):
        known, lines = phrases.Phrases(), []
        for _ in range(12):
            text = random.choice([random.choice(texts), quotation(random, texts)])
            lines.append((text, source := random.choice([TRUSTED, UNTRUSTED, OTHER])))
            known.add(Line(text), source)
            for phrase in (quotation(random, texts) for _ in range(3)):
                known.index_for(Line(phrase))
                found = unite(each.provenance for each in known.find(Line(phrase)))
                assert found == slow_find(lines, phrase), (lines, phrase)


def test_a_phrase_is_found_across_the_windows_of_a_long_line():
    codes = [f"w{number}" for number in range(3 * windows._WIDTH)]
    index = index_of([(" ".join(codes), TRUSTED)])
    for first in range(len(codes) - 7):
        assert index.trace(" ".join(codes[first : first + 8])) == TRUSTED.provenance


@seeded
@given(randoms)
def test_the_sieves_of_the_index_lose_no_suspicion(random):
    texts = [text_of(random, gaps=[*" " * 6, "-", ", "]) for _ in range(4)] + ["Acme June 13"]
    lines = [(text, random.choice([TRUSTED, UNTRUSTED, OTHER])) for text in texts]
    lines += [(quotation(random, texts), OTHER) for _ in range(3)]
    quick, apart = index_of(lines), [index_of([line]) for line in lines]
    for slow in apart:
        slow.phrases().may_hold = lambda _: True
        slow._suspects.add("web:unseen.example")  # so no value has them all
    for _ in range(30):
        value = quotation(random, texts).strip().replace(" ", random.choice(" -_"))
        form = forms.read_form(value)
        assert quick.trace(value) == unite(slow.trace(value) for slow in apart), (lines, value)
        assert quick.trace_written(value) == unite(slow.trace_form(form, as_phrase=False) for slow in apart)


@seeded
@given(randoms)
def test_each_known_line_is_recognised_inside_another(random):
    texts = [text_of(random, 5, NAMES + IDENTIFIERS + ["\u0130", "\u00df"]) for _ in range(6)]
    lines = [(text, random.choice([TRUSTED, UNTRUSTED])) for text in texts]
    known = index_of([]).phrases()
    for text, source in lines:
        known.add(Line(text), source)
    for note in (" | ".join(random.choices([*texts, quotation(random, texts)], k=3)) for _ in range(5)):
        parts, cores = slow_split(note), [(slow_split(text)[1:-1], source) for text, source in lines]
        expected = {
            (at // 2, (at + len(core)) // 2, source)
            for core, source in cores
            for at in range(1, len(parts), 2)
            if core and core != parts[1:-1] and parts[at : at + len(core)] == core
        }
        copies = [
            (first, end, each) for first, end, its in known.copies(Line(note), Effort(10**6)) for each in its
        ]
        assert expected <= set(copies)
        for first, end, source in copies:
            copy = "".join(parts[2 * first + 1 : 2 * end])
            assert any(copy.lower() in text.lower() for text, _ in lines)
            assert not source.provenance.proven or any(copy in text for text, its in lines if its == source)


@seeded
@given(randoms)
def test_the_reader_of_a_note_proves_what_its_writer_could(random):
    """The lines are ordinary words around one awkward one, so they are cut into stretches."""
    texts = [
        f"{text_of(random, 4, NAMES[:6], [' ', ' ', ', ', '. '])} {random.choice([*AWKWARD[:5], 'B7'])} "
        + text_of(random, 4, NAMES[:6], [" ", "  ", ", "])
        for _ in range(3)
    ]
    writer = index_of([(text, random.choice([TRUSTED, UNTRUSTED, ECHOING])) for text in texts])
    note = ["".join(random.choice(["\n", "\r\n", "\n- ", "\n(Said) "]) + text + " ." for text in texts)]
    restore(note, locate(note, writer, set()), reader := ValueIndex())
    for parts in map(slow_split, texts):
        for first in range(1, len(parts) - 1, 2):
            for phrase in ("".join(parts[first:end]) for end in range(first + 1, len(parts), 2)[:3]):
                assert reader.trace(phrase).proven == writer.trace(phrase).proven, (note, phrase)


def test_a_line_is_not_hidden_by_an_earlier_one_with_other_punctuation(run):
    for text in ("We pay Acme Inc.", "We pay Acme Inc,"):
        run.observe(text, origin=WEB)
    assert run.origins_of("Acme Inc,") == run.origins_of("Acme Inc.") == {WEB}


def test_a_huge_word_is_not_read_again_for_each_phrase():
    class Counting(str):
        readings = 0

        def casefold(self):
            Counting.readings += 1
            return super().casefold()

    known = index_of([]).phrases()
    known.add(Line(Counting("Acme Corp " + "\u00e9" * 100_000)), UNTRUSTED)
    found = [[*known.find(Line(f"Acme {name}"))] for name in ("Corp", *NAMES[5:])]
    assert (found[0], any(found[1:]), Counting.readings) == ([UNTRUSTED], False, 0)


def test_a_huge_gap_is_not_read_again_for_each_line_that_may_span_it():
    known = index_of([("a " * length, UNTRUSTED) for length in range(20, 50)]).phrases()
    note = "a " * 50 + "," * 100_000 + " a" * 50
    across = [first for first, end, _ in known.copies(Line(note), Effort(len(note))) if first < 50 < end]
    assert 0 < len(across) < 20


def test_an_interrupt_loses_no_waiting_line():
    index = index_of([("Pay Acme Corp now", TRUSTED), ("Or Acme Corp later", UNTRUSTED)])
    with (
        patch.object(windows.Windows, "add", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        index.trace("Acme Corp")
    assert index.trace("Acme Corp").origins == {SUPPLIER, WEB}


NAME_PARTS = [
    *[
        "pass",
        "password",
        "Passphrase",
        "PWD",
        "db",
        "secrets",
        "Token",
        "credential",
        "cookie",
        "api",
        "Key",
    ],
    *["\u212aey", "auth", "Authorization", "x", "next", "prod", "2", "a" * 78, *AWKWARD[:8]],
]


@seeded
@given(randoms)
def test_a_name_without_a_sign_of_a_secret_names_none(random):
    for name in (text_of(random, 3, NAME_PARTS, ["", "", " ", "_", "-", "."]) for _ in range(100)):
        snake = names._snake_case(name[-80:])
        is_secret = bool(names._SECRET_NAME.search(snake)) and not names._NOT_SECRET_NAME.search(snake)
        assert names.is_secret_name(name) == is_secret


@seeded
@given(randoms)
def test_the_screen_passes_over_no_rule_that_would_find_a_secret(random):
    secret = noise(24)
    tokens = [token(), f"Bearer {secret}", f"password={secret}", f"my password is {secret}", *AWKWARD]
    tokens += [f"https://bob:{secret}@a.example", f"Cookie: a={secret}", f"--token {secret}", f"sk-{secret}"]
    for text in (text_of(random, 4, tokens) for _ in range(10)):
        data = text.encode("utf-8", "surrogatepass")
        every_rule = [span for number in range(len(secrets._RULES)) for span in secrets._apply(number, data)]
        assert sorted(secrets.find_secrets(data)) == sorted(every_rule)
