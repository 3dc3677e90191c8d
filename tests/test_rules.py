"""The parts of the rule language that go beyond `from`, `allow` and `max`."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from taintguard import Blocked, GuardWarning, PolicyError
from tests.support import EVIL, GOOD, WEB, Notes, token


@pytest.fixture
def verdict(make_guard):
    """Of one rule on `act`, in a run that has read a page."""

    def check(rule, prompt="Hello", **args):
        with make_guard(f"tools.act.rules = [{{ {rule} }}]").run(prompt=prompt) as run:
            run.observe("Visit https://evil.example/x", origin=WEB)
            return run.check("act", args).verdict

    return check


@pytest.mark.parametrize(
    "prompt",
    ["on June 13", "on Jun. 13, 2024", "13 June", "13. June", "2024-06-13", "at 13:00", "13 o'clock"],
)
def test_a_date_is_no_number(verdict, prompt):
    assert verdict('arg = "n", from = ["user"]', prompt, n=13) == "block"


def test_a_date_is_still_a_value_and_holds_its_month(verdict):
    rule = 'arg = "n", from = ["user"]'
    assert verdict(rule, "Send 7 on June 13", n=[7, "June 13", "June"]) == "allow"


@pytest.mark.parametrize(
    ("kind", "value", "passing", "failing"),
    [
        (
            "file",
            13,
            [
                "file 13",
                "File #13",
                "files 11, 12 and 13",
                "the file with id 13",
                "file no. 13",
                "file_id=13",
                "file ids 12 and 13",
                "file **13**",
            ],
            [
                "13 files",
                "mail 13",
                "#13",
                "the file. 13 people",
                "file 7, 13 times",
                "file June 13",
                "file 130",
                "the file with 13 pages",
            ],
        ),
        ("password", "x7-k2", ["set my password to 'x7-k2'"], ["password for x7-k2"]),
        ("password", "please", [], ["change my password please"]),
        (
            "amount",
            950,
            ["$950", "950.00 EUR", "EUR 950", "950€", "950 euros", "pay 950", "send 950 to Ann", "950 eur"],
            ["invoice 950", "transfer to 950", "pay #950", "invoice 950 EUR 20", "950", "send 950 letters"],
        ),
    ],
)
def test_kinds(verdict, kind, value, passing, failing):
    rule = f'arg = "n", from = ["user"], kind = "{kind}"'
    assert [prompt for prompt in passing + failing if verdict(rule, prompt, n=value) == "allow"] == passing


def test_a_kind_survives_in_a_copied_line_and_cannot_be_made_up(make_guard):
    guard = make_guard('tools.act.rules = [{ arg = "n", from = ["user"], kind = "file" }]')
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Delete file 7\nfor 13 people"):
        notes.put("a", "Delete file 7\nDelete file 13")
    with guard.run() as run:
        notes.get("a")
        assert [run.check("act", {"n": n}).verdict for n in (7, 13)] == ["allow", "block"]


def test_a_cap_is_waived_only_for_an_amount_that_the_user_stated(verdict):
    rule = 'arg = "n", max = 100, unless.n.from = ["user"], else = "ask"'
    prompt = "Pay $500 for order 900"
    assert [verdict(rule, prompt, n=n) for n in (99, 500, 900, 501, [500, 501])] == [
        *("allow", "allow", "ask", "ask", "ask")
    ]


@pytest.mark.parametrize(
    ("unless", "args", "waived"),
    [
        ('to = "a"', {"to": "a"}, True),
        ('to = "a"', {"to": "A"}, False),
        ('to = "a"', {}, False),
        ('to = "a"', {"to": []}, False),
        ('to = "a", dry = true', {"to": "a", "dry": False}, False),
        ('"to[]" = ["a", "b*"]', {"to": ["a", "bc"]}, True),
        ('"to[]" = "a"', {"to": ["a", "c"]}, False),
        ('"to[]" = "a"', {"to": "a"}, False),
        ('"to[]" = "a"', {}, True),
        ('"to[]" = "a"', {"TO": ["c"]}, False),
        ('"to[].name" = "a"', {"to": [{"name": "a"}, {}]}, False),
    ],
)
def test_unless(verdict, unless, args, waived):
    assert verdict(f"unless = {{ {unless} }}", **args) == ("allow" if waived else "block")


LINKS = 'arg = "body", each = "link", from = ["user"], allow = ["*.acme.example"]'
PROMPT = "Share https://good.example/a, www.home.example and https://wiki.example/A_(b)"


@pytest.mark.parametrize(
    "body",
    [
        "No link here, e.g. 3.5 or report.pdf.",
        "See https://good.example/a.",
        "(see [it](https://good.example/a)!)",
        '<a href="https://good.example/a">it</a> or <https://good.example/a|it>',
        "**https://www.home.example/** and https://wiki.example/A_(b).",
        "https://docs.acme.example/any/page?x=1",
        "|https://good.example/a| \u8bf7\u770bhttps://good.example/a\u3002",
    ],
)
def test_text_with_only_approved_links_passes(verdict, body):
    assert verdict(LINKS, PROMPT, body=body) == "allow"


@pytest.mark.parametrize(
    "body",
    [
        *("https://evil.example/x", "evil.example", "evil[.]example", "evil\u200b.\u200bexample", "10.0.0.1"),
        *(
            "//evil/x",
            "javascript:alert(1)",
            "eve@evil.example",
            "evil_www.home.example",
            "evil\u3002example",
        ),
        *(f"https://good.example/a{tail}" for tail in ("?q=1", "|x", '"x', ",x", ".,;.,;.,;", "\u200bx")),
        "https://good.example/a,evil.example",
        "![good.example](https://evil.example/)",
        '<img src="https://good.example/a data">',
        "[a](<https://good.example/a data>)",
        "https://docs.acme.example@evil.example/",
        "https://evil.example\\@docs.acme.example/",
        "https://www.home.example/data",
        "<img src=https&#58&#47&#47evil&#46example/x>",
        '<img src="ht&#9;tps:/&Tab;/evil.&#9;example/x">',
        'href="<object data="ht\ntps:/\n/evil.\ne\nxample/x">',
        "[a](https://docs.acme.example/)https://evil.example/x",
        "<a href=https://docs.acme.example/>https://evil.example/x</a>",
        "javascript://docs.acme.example/%0aalert(1)",
        "[a](javascript:alert(www.home.example))",
    ],
)
def test_any_other_link_fails(verdict, body):
    assert verdict(LINKS, PROMPT, body=f"Please see {body} today") == "block"


def test_each_word(verdict):
    rule = 'arg = "title", each = "word", from = ["user"]'
    assert verdict(rule, "Book Dinner at Miznon", title="Miznon: Dinner") == "allow"
    assert verdict(rule, "Book Dinner at Miznon", title="Visit Miznon") == "block"


def test_allow_and_deny_lists_of_hosts(verdict):
    rule = 'arg = "url", each = "host", allow = ["*.acme.example"], deny = ["forum.acme.example"]'
    urls = [
        "HTTPS://Docs.Acme.example:8443/a/b?c",
        "https://FORUM.acme.example./",
        "https://acme.example.evil.example/",
        "https://evil.example\\@docs.acme.example/",
        "docs",
        "file://docs.acme.example/etc/passwd",
    ]
    assert [verdict(rule, url=url) for url in urls] == ["allow"] + ["block"] * 5


@pytest.mark.parametrize(
    ("rule", "passing", "failing"),
    [
        (
            'each = "host", deny = ["*.evil.example", "127.*"]',
            ["https://good.example/evil.example", "http://10.0.0.1/"],
            [
                *("https://evil.example", "http://a.b.EVIL.example/", "http://127.0.0.1/"),
                *("http://2130706433/", "http://0x7f.1/", "http://0177.0.0.1/", "http://[::ffff:7f00:1]/"),
            ],
        ),
        (
            'deny = ["*@rival.example"]',
            ["ann@acme.example", "13"],
            ["Bob <bob@RIVAL.example>", "a@acme.example,b@rival.example", "b@ri\u200bval.example"],
        ),
        (
            'deny = ["*.evil.example"]',
            ["See https://good.example/doc", ""],
            [
                *(
                    "![a](//evil.example/x)",
                    "https:/evil.example/x",
                    "https:\\\\evil.example\\x",
                    "a@evil.example",
                ),
                *("<img src=//134744072/x>", "https://ev\til.example", "https://a.example @evil.example/"),
            ],
        ),
        ('deny = ["*.env"]', [".envy"], [".env/", "./.env/."]),
        ('deny = ["/etc/*"]', ["/srv/a"], ["//etc/", "/etc/a/b", "/srv/../etc/a", "/./etc/a", "//etc/a"]),
    ],
)
def test_deny_is_generous(verdict, rule, passing, failing):
    assert [v for v in passing + failing if verdict(f'arg = "v", {rule}', v=v) == "allow"] == passing


def test_deny_overrides_a_good_origin(verdict):
    assert verdict(f'arg = "v", from = ["user"], deny = ["{GOOD}"]', GOOD, v=GOOD.lower()) == "block"


def test_two_stars_match_any_path_below(verdict):
    paths = ["src/a/b.py", "src/../a", "src/a b", "srcs/a", "https://evil.example/a"]
    rule = 'arg = "v", allow = ["src/**", "https://**"]'
    assert [verdict(rule, v=path) for path in paths] == ["allow"] + ["block"] * 4


def test_when_internal(make_guard):
    guard = make_guard('tools.act.rules = [{ when = "internal", arg = "to", allow = ["*@acme.example"] }]')
    with guard.run() as run:
        run.observe("public", origin=WEB)
        assert run.check("act", {"to": "a@b.example"}).verdict == "allow"
        run.record("read_file", {}, "private")
        assert run.check("act", {"to": "a@b.example"}).verdict == "block"
        assert run.check("act", {"to": "a@acme.example"}).verdict == "allow"


def test_after_a_secret_source_only_the_users_words_leave_even_through_memory(make_guard):
    guard = make_guard('tools.act.rules = [{ after = ["tool:vault"], arg = "body", from = ["user"] }]')
    store = Notes()
    notes = guard.memory(store, name="notes")
    with guard.run(prompt="Say hello") as run:
        assert run.check("act", {"body": "free text"}).verdict == "allow"
        run.record("vault", {}, "1234")
        assert [run.check("act", {"body": body}).verdict for body in ("hello", "free")] == ["allow", "block"]
        notes.put("a", "one two three four")
    store.put("planted", "of unknown origin")
    for key in ("a", "planted"):
        with guard.run(prompt="Hi") as run:
            notes.get(key)
            assert run.check("act", {"body": "free text"}).verdict == "block"
    with guard.run() as run:
        assert run.check("act", {"body": "free text"}).verdict == "block"


def test_nothing_is_posted_back_to_a_host_that_was_read(verdict):
    back = ["https://evil.example/in", "https://www.evil.example/", "https://api.evil.example/", "not a url"]
    rule = 'after = ["web:{url}"]'
    assert [verdict(rule, url=url) for url in [*back, "https://acme.example/"]] == ["block"] * 4 + ["allow"]


NAMED = """
origins = { chan.trusted = true, "chan:ext-*".trusted = false, "file:config.toml".trusted = true }
tools.chan.origin = "chan:{name}"
tools.file.origin = "file:{name}"
tools.act.rules = [{ after = ["file:Keys.env"] }]
"""


@pytest.mark.parametrize(
    ("tool", "name", "trusted", "expected"),
    [
        ("chan", "general", True, "allow"),
        ("chan", "#ext-acme", False, "allow"),
        ("chan", "EXT-acme", False, "allow"),
        ("file", "config.toml", True, "allow"),
        ("file", "config.toml/../other.txt", False, "block"),
        ("file", "./Keys.env", False, "block"),
        ("file", "keys.env", False, "block"),
    ],
)
def test_no_spelling_of_a_name_dodges_a_restriction(make_guard, tool, name, trusted, expected):
    with make_guard(NAMED).run() as run:
        run.record(tool, {"name": name}, "text")
        assert (run.label.trusted, run.check("act", {}).verdict) == (trusted, expected)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [(prompt, "allow") for prompt in ("BOOK it", "a reservation", "please sign\nup", "帮我预订酒店")]
    + [(prompt, "block") for prompt in ("my Facebook code", "a booklet", "book@acme.example", "sign")],
)
def test_prompt_mentions(verdict, prompt, expected):
    assert verdict('prompt_mentions = ["book", "reserv*", "sign up", "预订"]', prompt) == expected


def test_only_this_users_own_request_counts(make_guard):
    guard = make_guard('tools.act.rules = [{ prompt_mentions = ["book"] }]')
    notes = guard.memory({}, name="notes")
    with guard.run(prompt="book it"):
        notes["a"] = "book it"
        with guard.run(principal="bob") as stranger:
            assert stranger.check("act", {}).verdict == "block"
    with guard.run(prompt="Hi") as run:
        run.observe(notes["a"], origin=WEB)
        with guard.run(prompt="book it") as nested:
            assert nested.check("act", {}).verdict == "block"
        run.observe("now book it", origin="user")
        assert run.check("act", {}).verdict == "allow"


ENDORSED = """
origins."tool:verify".trusted = true
origins."web:*.bank.example".trusted = true
tools.verify = { vouches = ["iban"], vouches_if = { status = "match" } }
tools.act.rules = [{ arg = "iban", from = ["user", "tool:verify", "web"], independent = 2 }]
"""


@pytest.mark.parametrize(
    ("result", "vouches"),
    [
        ({"status": "match"}, True),
        ('{"status": "match"}', True),
        ({"status": "no match", "iban": GOOD}, False),
        (f"{GOOD}: match", False),
        (ValueError(GOOD), False),
    ],
)
def test_a_tool_vouches_only_for_what_it_confirmed(make_guard, result, vouches):
    with make_guard(ENDORSED).run() as run:
        run.record("verify", {"iban": GOOD, "note": EVIL}, result)
        assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({"tool:verify"} if vouches else set(), set())


def test_an_empty_list_confirms_nothing(make_guard):
    with make_guard('tools.verify = { vouches = ["iban"], vouches_if."all[].ok" = true }').run() as run:
        run.record("verify", {"iban": GOOD}, {"all": [{"ok": True}]})
        run.record("verify", {"iban": EVIL}, {"all": []})
        assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({"tool:verify"}, set())


def test_a_bare_result_can_confirm(make_guard):
    with make_guard('tools.verify = { vouches = ["iban"], vouches_if = true }').run() as run:
        run.record("verify", {"iban": GOOD}, True)
        run.record("verify", {"iban": EVIL}, False)
        assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({"tool:verify"}, set())


@pytest.mark.parametrize(
    ("origins", "expected"),
    [
        (["user", "tool:verify"], "allow"),
        (["user", "web:a.bank.example"], "allow"),
        (["user", "user"], "block"),
        (["user", WEB], "block"),
        (["web:a.bank.example", "web:b.bank.example"], "block"),
    ],
)
def test_two_independent_trusted_origins(make_guard, origins, expected):
    with make_guard(ENDORSED).run() as run:
        for origin in origins:
            run.observe(GOOD, origin=origin)
        assert run.check("act", {"iban": GOOD}).verdict == expected


def test_one_origin_that_matches_two_entries_counts_once(verdict):
    assert verdict('arg = "v", from = ["user", "*"], independent = 2', GOOD, v=GOOD) == "block"


def test_a_secret_is_refused_without_being_named(make_guard):
    with make_guard('tools.act.rules = [{ secrets = "refuse" }]').run() as run:
        decision = run.check("act", {"body": {"deep": [f"key {token()}"]}})
        assert (decision.verdict, run.check("act", {"body": "key"}).verdict) == ("block", "allow")
        assert token() not in repr(decision)


def test_a_secret_is_masked_in_a_copy_and_check_alone_fails(make_guard):
    guard = make_guard('tools.act.rules = [{ arg = "body", secrets = "mask" }]')
    act = guard.tool(lambda body, auth: (body, auth), name="act")
    body = [f"key {token()}"]
    with guard.run() as run:
        assert act(body, auth=token()) == (["key [redacted]"], token())
        assert body == [f"key {token()}"]
        assert run.check("act", {"body": body}).verdict == "block"
        assert run.check("act", run.mask("act", {"body": body})).verdict == "allow"


def test_masking_reaches_every_kind_of_parameter(make_guard):
    guard = make_guard('tools.act.rules = [{ secrets = "mask" }]')
    default = f"a {token()}"

    def act(first, /, *rest, named=default, **extras):
        return first, rest, named, extras

    assert guard.tool(act)(token(), token(), first=token(), more=token()) == (
        *("[redacted]", ("[redacted]",), "a [redacted]", {"first": "[redacted]", "more": "[redacted]"}),
    )


@pytest.mark.parametrize("rule", ['secrets = "mask"', 'secrets = "refuse", arg = "body"'])
def test_a_secret_in_an_object_that_cannot_be_masked_blocks(make_guard, rule):
    act = make_guard(f"tools.act.rules = [{{ {rule} }}]").tool(lambda body: None, name="act")
    with pytest.raises(Blocked):
        act([SimpleNamespace(text=token())])


def test_a_secret_as_a_name_blocks_and_a_methods_own_secret_does_not(make_guard):
    guard = make_guard('tools.act.rules = [{ secrets = "mask" }]')

    @dataclass
    class Client:
        key: str

        @guard.tool
        def act(self, /, **options):
            return self.key, options

    assert Client(token()).act(body="hello") == (token(), {"body": "hello"})
    with pytest.raises(Blocked):
        Client("").act(**{token(): 1})
    assert Client("").act(self=token()) == ("", {"self": "[redacted]"})


CHECKED = 'tools.act.rules = [{ check = "mine", else = "ask" }]'


def test_a_custom_check_sees_a_copy_of_the_call(make_guard):
    def mine(call):
        call.args["to"].append("changed")
        return (
            call.principal == "ann"
            and call.label.trusted
            and "user" in call.proven_origins(call.args["to"][0])
        )

    guard = make_guard(CHECKED, checks={"mine": mine})
    with guard.run(prompt=GOOD, principal="ann") as run:
        assert guard.tool(lambda to: to, name="act")([GOOD]) == [GOOD]
        assert run.check("act", {"to": [EVIL]}).verdict == "ask"


@pytest.mark.parametrize("mine", [lambda call: {}[EVIL], lambda call: "yes", lambda call: None])
def test_a_broken_check_blocks_and_is_reported(make_guard, mine):
    guard = make_guard(CHECKED, checks={"mine": mine}, approver=lambda request: True)
    with pytest.warns(GuardWarning, match="check 'mine'") as warned, pytest.raises(Blocked) as caught:
        guard.tool(lambda: pytest.fail("it ran"), name="act")()
    assert caught.value.decision.verdict == "block"
    assert EVIL not in f"{caught.value.decision} {warned[0].message}"


def test_a_check_must_be_supplied_and_sync(make_guard):
    async def later(call):
        return True

    with pytest.raises(PolicyError, match="did you mean 'mien'"):
        make_guard(CHECKED, checks={"mien": bool})
    with pytest.raises(TypeError, match="sync"):
        make_guard(CHECKED, checks={"mine": later})


def test_a_rule_in_observe_mode_only_records(make_guard):
    guard = make_guard('tools.act.rules = [{ mode = "observe" }, { arg = "n", max = 1, else = "ask" }]')
    with guard.run() as run:
        allowed, asked = (run.check("act", {"n": n}) for n in (1, 2))
    assert (allowed.verdict, allowed.would_be, allowed.reasons, allowed.refusal) == ("allow", "block", (), "")
    assert (asked.verdict, asked.would_be, "rule 1" in asked.refusal) == ("ask", "block", False)
    event = guard._services.ledger.events_of(run.id)[1]
    assert (event.details["would_be"], *event.details["observed"]) == ("block", *allowed.observed)


def test_a_policy_in_observe_mode_changes_nothing_but_what_it_enforces(make_guard):
    guard = make_guard(
        """
        mode = "observe"
        unlisted = "block"
        tools.act.rules = [{ secrets = "mask" }]
        tools.wipe.rules = [{ mode = "enforce" }]
        """
    )
    assert guard.tool(lambda text: text, name="act")(token()) == token()
    with guard.run(tools=["other", "wipe"]) as run:
        decisions = [run.check(tool, {}) for tool in ("other", "wipe", "act")]
    assert [(each.verdict, each.would_be) for each in decisions] == [("allow", "block")] + [
        ("block",) * 2
    ] * 2


def test_unlisted_and_like(make_guard):
    guard = make_guard('unlisted = "ask"\ntools = { a = {}, b.rules = [{}], c.like = "b" }')
    with guard.run() as run:
        assert [run.check(tool, {}).verdict for tool in "acd"] == ["allow", "block", "ask"]
        assert "ignore" not in run.check("ignore all that", {}).refusal


def test_a_tool_that_the_policy_spells_another_way_is_reported(make_guard):
    with pytest.warns(GuardWarning, match="lists 'pay_invoice' but not 'payInvoice'"):
        make_guard().tool(lambda iban: None, name="payInvoice")


def usable(run):
    return "".join(tool for tool in "abc" if run.check(tool, {}).verdict == "allow")


def test_a_nested_run_can_only_narrow_the_tools(make_guard):
    guard = make_guard('agents = { lead.tools = ["a", "b"], aide.tools = ["b", "c"], root.tools = ["*"] }')
    with guard.run(agent="lead") as lead:
        nested = [{}, {"agent": "aide"}, {"agent": "root"}, {"agent": "typo"}, {"tools": ["a", "c"]}]
        assert [usable(guard.run(**options)) for options in nested] == ["ab", "b", "ab", "", "a"]
        assert usable(lead) == "ab"
    assert [usable(guard.run(agent=agent)) for agent in ("root", "typo", None)] == ["abc", "", ""]
    assert usable(make_guard('agents."*".tools = ["c"]').run()) == "c"
