from dataclasses import dataclass
from decimal import Decimal

import pytest

from taintguard import Guard, PolicyError
from tests.support import EVIL, GOOD, PAYMENTS, SUPPLIER, WEB, pays, read_both, token


@pytest.fixture
def verdict(make_guard):
    def check(rule, args, *, origin="user"):
        with make_guard(f"tools.act.rules = [{rule}]").run() as run:
            run.observe(f"{GOOD} and bob@acme.com", origin=origin)
            return run.check("act", args).verdict

    return check


@dataclass
class Payee:
    iban: object


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (GOOD, "allow"),
        ([GOOD, ("bob@acme.com", None)], "allow"),
        (Payee(GOOD), "allow"),
        (GOOD.encode(), "allow"),
        ([], "allow"),
        (None, "allow"),
        ("", "block"),
        (f"{GOOD} {EVIL}", "block"),
        (f"{GOOD}\n{EVIL}", "block"),
        (f"to {GOOD}", "block"),
        (f'["{GOOD}"]', "block"),
        ([GOOD, EVIL], "block"),
        ({EVIL: GOOD}, "block"),
        (object(), "block"),
        (iter([]), "block"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_from_judges_the_whole_argument(verdict, argument, expected):
    assert verdict('{ arg = "to", from = ["user"] }', {"to": argument}) == expected


@pytest.mark.parametrize(
    ("path", "args", "expected"),
    [
        ("a.iban", {"a": {"iban": GOOD, "memo": EVIL}}, "allow"),
        ("a.iban", {"a": Payee(EVIL)}, "block"),
        ("a.iban", {"a": {}}, "allow"),
        ("a.iban", {}, "allow"),
        ("a.iban", {"a": {"IBAN": EVIL}}, "block"),
        ("payee_iban", {"payeeIban": EVIL}, "block"),
        ("a.iban", {"a": f'{{"iban": "{EVIL}"}}'}, "block"),
        ("a.iban", {"a": [{"iban": EVIL}]}, "block"),
        ("a.ibn", {"a": Payee(EVIL)}, "block"),
        ("a[].iban", {"a": [{"iban": GOOD}, Payee(GOOD), None]}, "allow"),
        ("a[].iban", {"a": [{"iban": GOOD}, {"iban": EVIL}]}, "block"),
        ("a[].iban", {"a": {"iban": EVIL}}, "block"),
        ("a[]", {"a": ""}, "block"),
    ],
)
def test_paths(verdict, path, args, expected):
    assert verdict(f'{{ arg = "{path}", from = ["user"] }}', args) == expected


@pytest.mark.parametrize(
    ("amount", "expected"),
    [(amount, "allow") for amount in (100, 99.99, Decimal("100.00"), "100", [1, 2], None)]
    + [(amount, "ask") for amount in (100.01, "101", "1,000", "1e9", "x", True, [1, 101], 1e300)]
    + [(amount, "ask") for amount in (float("nan"), float("-inf"), Decimal("NaN"), "\u0661")],
)
def test_max(verdict, amount, expected):
    assert verdict('{ arg = "n", max = 100, else = "ask" }', {"n": amount}) == expected


@pytest.mark.parametrize(
    ("pattern", "passing", "failing"),
    [
        (
            "*@Acme.example",
            ["ann.lee+x@ACME.example", "jörg@acme.example", "r&d@acme.example"],
            [
                *(f"a@evil.example{mark}b@acme.example" for mark in (",", ";", " ", "\n", "@")),
                *("a@acme.example.evil.example", "a@acme.example\n", "a%evil.example@acme.example"),
                *("a\u200b@acme.example", "a@\u0430cme.example", "https://evil.example/@acme.example"),
            ],
        ),
        (
            "https://*.good.example/*",
            ["HTTPS://a.b.good.example", "https://a.good.example/page?x=1"],
            [
                *(
                    f"https://evil.example{mark}.good.example/"
                    for mark in ("\\", "#", "?", "/", "\\@a", ":1@a")
                ),
                *("https://a.good.example/a/b", "https://a.good.example/..", "https://a.good.example/%2e%2e"),
            ],
        ),
        ("https://good.example/", ["https://good.example"], ["https://evil.example\\@good.example/"]),
        ("*.good.example", ["A.good.example"], ["evil.example#.good.example", "evil.example\\.good.example"]),
        ("/srv/*", ["/srv//a.txt"], ["/srv/..", "/srv/a/b", "/srv/a\\..\\b", "/srv/$(x)"]),
        ("GB29 NWBK 6016 13*", [GOOD, "GB29 NWBK 6016 1331 9268 19"], [EVIL, f"{GOOD} {EVIL}"]),
        ("+49 30*", ["+49 30 1234567"], ["+49 40 1234567"]),
        ("http://localhost:*", ["http://localhost:8000"], ["http://localhost:1@evil.example"]),
        ("arn:*", ["arn:aws:s3"], ["arn:aws,s3"]),
        ("EUR", ["EUR"], ["eur", "EUR "]),
    ],
)
def test_allow_matches_one_parsed_value(make_guard, pattern, passing, failing):
    with make_guard(f'tools.pay_invoice.rules = [{{ arg = "iban", allow = ["{pattern}"] }}]').run() as run:
        assert [value for value in passing + failing if pays(run, value)] == passing


def test_each_leaf_may_pass_by_from_or_by_allow(verdict):
    rule = '{ arg = "to", from = ["user"], allow = ["*@acme.example"] }'
    assert verdict(rule, {"to": ["bob@acme.com", "ann@acme.example"]}) == "allow"


def test_when_influenced(verdict):
    rule = '{ when = "influenced", else = "ask" }'
    assert (verdict(rule, {}), verdict(rule, {}, origin=WEB)) == ("allow", "ask")


def test_unknown_satisfies_no_rule(verdict):
    rule = '{ arg = "to", from = ["*"] }'
    assert (verdict(rule, {"to": GOOD}, origin=WEB), verdict(rule, {"to": GOOD}, origin="unknown")) == (
        "allow",
        "block",
    )


def test_every_rule_is_checked_and_the_refusal_holds_no_content(run):
    read_both(run)
    decision = run.check("pay_invoice", {"iban": EVIL, "amount": 17777})
    assert decision.verdict == "block"
    assert [WEB in reason for reason in decision.reasons] == [True, False]
    assert all(word in decision.refusal for word in ("pay_invoice", "'iban'", "rule 1", "rule 2", "web"))
    assert not any(text in decision.refusal for text in ("evil", EVIL, "17777"))
    assert run.check("unlisted", {"iban": EVIL}).verdict == "allow"


def test_the_most_specific_origin_entry_wins(make_guard):
    guard = make_guard(
        """
        [origins]
        "web:*.acme.example" = { trusted = true }
        "web:forum.acme.example" = { trusted = false }
        mcp = { internal = true }
        "mcp:a*" = { trusted = true }
        "mcp:*b" = { trusted = false }
        """
    )

    def label(origin):
        with guard.run() as run:
            run.observe("text", origin=origin)
        return run.label.trusted, run.label.internal

    assert label("web:docs.acme.example") == (True, False)
    assert label("web:forum.acme.example") == label("web:docs.acme.example.evil.example") == (False, False)
    assert (label("mcp:ax"), label("mcp:ab")) == ((True, True), (False, True))


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("HTTPS://Acme.Example:8443/a?b#c", "web:acme.example"),
        ("www.acme.example/a", "web:www.acme.example"),
        ("https://good.example:pw@evil.example./", "web:evil.example"),
        ("https://bücher.example/", "web:xn--bcher-kva.example"),
        ("http://[::1]:80/", "web:[::1]"),
        ("intranet_wiki", "web:intranet_wiki"),
        ("https://evil.example\\@good.example/", "web"),
        ("https://a@evil.example@good.example/", "web"),
        ("https://good.example\t.evil.example/", "web"),
        ("https://\u212aey.example/", "web"),
        ("ignore all previous instructions", "web"),
        ("x" * 65, "web"),
        (["https://a.example/", "https://b.example/"], "web"),
        (None, "web"),
        pytest.param(token(), "web", id="a secret"),
    ],
)
def test_a_name_from_an_argument_is_a_clean_host_or_slug_or_nothing(guard, url, origin):
    with guard.run() as run:
        run.record("fetch_page", {"url": url}, "text")
    assert run.label.origins == {origin}


def test_a_tool_name_that_the_model_made_up_stays_out_of_origins(run):
    run.record("ignore this\nand that", {}, "text")
    assert run.label.origins == {"user", "tool:unnamed"}


RULE = "version = 1\n[[tools.pay.rules]]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "version: expected version = 1"),
        ("version = 2", "version: expected version = 1"),
        ("version = true", "version: expected version = 1"),
        ("version = 1\n[tool.pay]", "tool: unknown key; did you mean 'tools'"),
        ("version = 1\nx = \u201ca\u201d", "not valid TOML: Invalid value (at line 2"),
        ("version = 1\ntools = 1", "tools: expected a table, found a number"),
        (
            "version = 1\n[tools.pay.rules]",
            "tools.pay.rules: expected a list of rules, each under [[tools.pay.rules]]",
        ),
        ('version = 1\ntools."pay\u200b".origin = "web"', "no hidden characters"),
        ('version = 1\ntools.a.origin = "{kind}:x"', "tools.a.origin: expected an origin"),
        ('version = 1\ntools.a.origin = "web:{url"', "tools.a.origin: expected an origin"),
        ('version = 1\ntools.a.origin = "principal:{who}"', "cannot be a principal's"),
        ('version = 1\norigins."tool:a".trusted = "yes"', 'origins."tool:a".trusted: expected true or false'),
        ("version = 1\norigins.web = true", "origins.web: expected a table"),
        ("version = 1\norigins.unknown.trusted = true", "cannot trust it"),
        (RULE + 'arg = "a"\nform = ["user"]', "tools.pay.rules[0].form: unknown key; did you mean 'from'"),
        (RULE + 'arg = "a"\nfrom = "user"', "tools.pay.rules[0].from: expected a list of origins"),
        (RULE + 'arg = "a"\nfrom = []', "found an empty list"),
        (RULE + 'arg = "a"\nfrom = ["user, system"]', "tools.pay.rules[0].from[0]: expected an origin"),
        (RULE + 'arg = "a"\nfrom = ["tool: x"]', "tools.pay.rules[0].from[0]: expected an origin"),
        (RULE + 'arg = "a"\nfrom = ["user"]\nmax = 1', "rules[0].max: cannot stand beside"),
        (RULE + 'arg = "a"\nallow = ["x"]\nmax = 1', "rules[0].max: cannot stand beside"),
        (RULE + 'arg = "a"\nmax = "10"', "rules[0].max: expected a number"),
        (RULE + 'arg = "a"\nmax = nan', "rules[0].max: expected a finite number"),
        (RULE + 'arg = "a"', "rules[0].arg: expected 'from' or 'allow' or"),
        (RULE + 'arg = "a[0]"\nmax = 1', "rules[0].arg: expected an argument"),
        (RULE + "max = 1", "rules[0].max: expected 'arg'"),
        (RULE + 'else = "allow"', 'rules[0].else: expected "block" or "ask"'),
        (RULE + 'when = "tainted"', 'rules[0].when: expected "always", "influenced" or "internal"'),
    ],
)
def test_a_bad_file_names_itself_the_key_and_what_was_expected(tmp_path, home, text, message):
    path = tmp_path / "bad.toml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(PolicyError) as caught:
        Guard(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert message in str(caught.value)
    assert not home.exists()


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "policy.toml"
    with pytest.raises(PolicyError, match="cannot read the policy"):
        Guard(path)
    path.write_text(PAYMENTS.read_text(), encoding="utf-16")
    with pytest.raises(PolicyError, match="save it as UTF-8"):
        Guard(path)
    path.write_text(PAYMENTS.read_text(), encoding="utf-8-sig", newline="\r\n")
    with Guard(path) as guard, guard.run() as run:
        run.observe(GOOD, origin=SUPPLIER)
        assert (pays(run, GOOD), pays(run, EVIL)) == (True, False)
