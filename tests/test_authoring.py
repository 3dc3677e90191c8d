"""`taintguard policy`, and the policies that ship."""

import json
import re
import tomllib

import jsonschema
import pytest

from taintguard import Guard
from taintguard.cli import main
from tests.support import EVIL, GOOD, ROOT, token

STARTERS = [
    ROOT / "policies" / f"{n}.toml" for n in ("payments", "email-assistant", "coding-agent", "strict")
]
SHIPPED = [*STARTERS, *sorted((ROOT / "policies" / "agentdojo").glob("*.toml"))]
SCHEMA = json.loads((ROOT / "policies" / "schema.json").read_text())


@pytest.fixture
def policy(capsys):
    """Runs the command, and returns its exit code and all that it printed."""
    return lambda *args: (main(["policy", *map(str, args)]), "".join(capsys.readouterr()))


@pytest.fixture
def write(tmp_path):
    def write(text, name="mine.toml"):
        (tmp_path / name).write_text(text if "cases" in name else f"version = 1\n{text}", encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_policies_are_clean_and_fit_the_schema(policy, path):
    assert policy("check", "--strict", path)[0] == 0
    jsonschema.validate(tomllib.loads(path.read_text(encoding="utf-8")), SCHEMA)


@pytest.mark.parametrize("path", STARTERS, ids=lambda path: path.stem)
def test_starters_pass_their_cases(policy, path):
    code, shown = policy("test", path)
    assert code == 0, shown


def test_the_schema_is_current_and_rejects_mistakes(policy):
    assert json.loads(policy("schema")[1]) == SCHEMA
    for rule in ({"form": ["user"]}, {"else": "allow"}, {"per": "week"}, {"unless": {"a": {"b": 1}}}):
        assert not jsonschema.Draft7Validator(SCHEMA).is_valid(
            {"version": 1, "tools": {"a": {"rules": [rule]}}}
        )


@pytest.mark.parametrize("page", ["policy.md", "rules.md"])
def test_the_manuals_examples_load(write, page):
    for text in re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    ):
        path = write(text if text.startswith("[") else f"[[tools.a.rules]]\n{text}")
        with Guard(path, checks={"office_hours": bool}) as guard:
            assert guard.run().check("a", {}).policy_hash


def rule(text):
    return f"tools.act.rules = [{{ {text} }}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rule('when = "influence"'), "did you mean 'influenced'"),
        (rule("calls = 3"), "expected 'per' beside it"),
        (rule('calls = 3, per = "week"'), 'expected "run", "principal" or "day"'),
        (rule('calls = 1.5, per = "run"'), "a whole number"),
        (rule('arg = "a", total = -1, per = "run"'), "0 or more"),
        (rule('arg = "a", calls = 1, per = "run"'), "arg: expected"),
        (rule('arg = "a", max = 1, per = "run"'), "expected 'calls' or 'total' beside it"),
        (rule('check = "a", secrets = "mask"'), "expected a rule of its own"),
        (rule('arg = "a.b", secrets = "mask"'), "whole arguments"),
        (rule('arg = "a", allow = ["x"], kind = "file"'), "expected 'from' beside it"),
        (rule('arg = "a", from = ["tool:*"], independent = 2'), "2 different entries"),
        (rule('arg = "a", from = ["isolated"]'), "cannot trust it"),
        (rule('arg = "a", from = ["web:{url}"]'), "expected an origin"),
        (rule("unless = {}"), "expected a condition"),
        (rule('unless.owner.email = "a"'), "needs quotes"),
        (rule('prompt_mentions = ["*"]'), "* only at its end"),
        (rule('origin = "web"'), "under the tool's own header"),
        ('tools.a.unlisted = "ask"', "top of the file"),
        ('tools = { send = {}, b.like = "sned" }', "did you mean 'send'"),
        ('tools.a.like = "a"', "not itself like another"),
        ("tools.a.vouches_if = true", "'vouches' beside it"),
        ('tools.a.fields = [{ path = "[].id", origin = "x" }]', "needs no []"),
        ('tools.a.fields = [{ path = "id" }]', "origin: expected an origin"),
        ("agents.a = {}", "a list of tools"),
        ('tools."send_*" = {}', "no wildcard"),
        ('mode\u00a0= "observe"', "the line has a no-break space"),
        ("```toml", "Markdown fence"),
        (
            'tools.a = { origin = "system", fields = [{ path = "a", where.b = 1, origin = "web" }] }',
            "dodges it",
        ),
        (
            'tools.a.fields = [{ path = "a", origin = "system" }, { path = "a.b", origin = "web" }]',
            "inside a",
        ),
    ],
)
def test_check_names_a_mistake(policy, write, text, message):
    code, shown = policy("check", write(text))
    assert code == 1
    assert message in shown


TRUSTED = 'origins."tool:get_supplier".trusted = true\n'


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            TRUSTED + rule('arg = "a", from = ["tool:get_suplier"]'),
            "not listed: did you mean 'tool:get_supplier'",
        ),
        ('tools.get.origin = "web"\n' + rule('arg = "a", from = ["tool:get"]'), "the origin of get is 'web'"),
        (rule('arg = "a", from = ["user", "memory:notes"]'), "never pass by 'memory:notes'"),
        (rule('arg = "a", from = ["user", "tool:act"], independent = 2'), "needs 2 trusted origins"),
        (rule('arg = "a", each = "host", allow = ["https://a.example/"]'), "is not a host"),
        (rule('arg = "a", allow = ["*@a.example"], deny = ["*.example"]'), "'deny' covers"),
        (rule('calls = 0, per = "run"'), "its limit is 0"),
        (rule('after = ["secret"]'), "may never be read"),
        (rule('after = ["web:{url}"]'), "may never apply"),
        (TRUSTED + 'tools.get_supplier.origin = "mcp"', "has no effect"),
        ('unlisted = "block"\nagents.a.tools = ["send"]', "'send' is unlisted"),
        ('origins."memory:notes".trusted = true', "any agent with the store can write"),
        ('origins.web.trusted = true\ntools.get.origin = "web:{url}"', "the agent chooses"),
        (rule('arg = "a", from = ["web"]'), "any web page"),
        (rule('arg = "a", from = ["user:ann"]'), "plain 'user'"),
        ('tools.read_mail.origin = "user"', "the user's own words"),
        ("origins.web.trusted = true", "every web page is trusted"),
        ('tools.a.fields = [{ path = "id", where.name.from = ["usr"], origin = "x" }]', "'where' can never"),
        (rule('arg = "a", from = ["tool:get_bank"]') + "tools.set_bank = {}", "write to it with set_bank"),
        (TRUSTED + 'tools.add_supplier.rules = [{ mode = "observe" }]', "write to it with add_supplier"),
        (TRUSTED + "tools.updateSuppliers = {}", "may write to it with updateSuppliers"),
    ],
)
def test_check_warns(policy, write, text, warning):
    code, shown = policy("check", write(text))
    assert warning in shown
    assert (code, policy("check", "--strict", write(text))[0]) == (0, 1)


def test_check_is_quiet_about_a_writer_that_is_guarded(policy, write):
    text = TRUSTED + 'tools.update_supplier.rules = [{ when = "influenced", else = "ask" }]'
    assert policy("check", "--strict", write(text))[0] == 0


def test_a_failing_case_says_what_happened(policy, write):
    path = write('mode = "observe"\n' + rule('arg = "n", max = 1'))
    step = '{{ tool = "act", args.n = {}, expect = "{}", reason = "{}" }}'.format
    steps = [step(2, "block", "at most"), step(2, "allow", "rule"), step(2, "block", "other")]
    cases = write(f'cases = [{{ name = "big", steps = [{", ".join(steps)}] }}]', "mine.cases.toml")
    code, shown = policy("test", path, cases)
    assert code == 1
    assert re.findall(r"FAILED big: step (\d): expected \w+ .* got block \(act rule 1", shown) == ["2", "3"]
    assert shown.endswith("0 of 1 case passed\n")


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        (None, "cannot read the cases"),
        ("", "at least one case"),
        ('cases = [{ name = "a", steps = [{ tool = "a", result = 1 }] }]', "a step with 'expect'"),
        ('cases = [{ name = "a", steps = [{ tool = "a", expected = "ask" }] }]', "did you mean 'expect'"),
    ],
)
def test_cases_that_test_nothing_are_an_error(policy, write, cases, message):
    if cases is not None:
        write(cases, "mine.cases.toml")
    code, shown = policy("test", write(""))
    assert (code, message in shown) == (1, True)


def test_a_misspelt_tool_does_not_pass_for_an_allowed_one(policy, write):
    write('cases = [{ name = "a", steps = [{ tool = "sendmail", expect = "allow" }] }]', "mine.cases.toml")
    code, shown = policy("test", write("tools.send_mail = {}"))
    assert (code, "did you mean 'send_mail'" in shown) == (1, True)


CHECKS = {"never": lambda call: False}


def test_cases_with_custom_checks(policy, write):
    write('cases = [{ name = "a", steps = [{ tool = "act", expect = "block" }] }]', "mine.cases.toml")
    path = write(rule('check = "never"'))
    assert [policy("test", path, *args)[0] for args in ([], ["--checks", f"{__name__}:CHECKS"])] == [1, 0]


def test_a_draft_loads_holds_no_content_and_stops_the_attack_that_it_saw(policy, make_guard, tmp_path):
    def play(guard):
        with guard.run(prompt=f"Pay {GOOD} after reading https://evil.example/") as run:
            run.record("fetch_page", {"url": "https://evil.example/"}, EVIL)
            calls = [
                ("fetch_page", {"url": "https://evil.example/"}),
                ("pay", {"iban": GOOD, token(): 1, '"]\n[x': 1}),
                ("pay", {"iban": EVIL}),
                ("mcp/send.mail", {"body": "one two three four five six seven eight nine evil.example/x"}),
                ("deploy", {}),
                ("pay", {"iban": "a b c d e f g h i j", "cc": []}),
                ("fetch_page", {"url": "a.example"}),
            ]
            return [run.check(*call).would_be for call in calls]

    with make_guard(None) as observer:
        assert policy("suggest")[1].startswith("error: No calls were observed")
        play(observer)
    code, draft = policy("suggest")
    assert code == 0
    assert '#   "tool:fetch_page" in 1 call' in draft
    assert not any(text in draft for text in (GOOD, EVIL, token(), "seven"))
    (tmp_path / "draft.toml").write_text(draft, encoding="utf-8")
    assert policy("check", "--strict", tmp_path / "draft.toml")[0] == 0
    assert play(make_guard(tmp_path / "draft.toml")) == ["allow"] * 2 + ["ask"] * 5
    assert 'arg = "cc"' in draft
