import asyncio
import random
from dataclasses import dataclass

import pytest

from taintguard import GuardWarning
from tests.support import EVIL, EVIL_SPACED, GOOD, SUPPLIER, WEB, Notes, pays

ECHOES = [
    (EVIL, f"{EVIL_SPACED} is not on file", EVIL),
    ("de89-3704-0044-0532-0130-00", EVIL, EVIL),
    ("look up D E 8 9 3704.0044.0532.0130.00 please", EVIL, EVIL),
    (EVIL[:4] + "\u200b" + EVIL[4:], EVIL, EVIL),
    (EVIL + "XXXX", f"No match for {EVIL}...", EVIL),
    ([EVIL[:10], EVIL[10:]], EVIL, EVIL),
    ({"deep": [{EVIL: 1}]}, EVIL, EVIL),
    ("Bob%40Evil.com", "bob@evil.com", "bob@evil.com"),
    ("\\u0062ob@evil.com", '{"q": "\\u0062ob@evil.com"}', "bob@evil.com"),
    ("evil.example", "https://www.evil.example/", "https://www.evil.example/"),
    ("https://evil.example/x", "host evil.example", "evil.example"),
    ("pay mallory corp now", "Found: Mallory Corp", "Mallory Corp"),
    ("mallorycorp", "Found: Mallory Corp", "Mallory Corp"),
    ("9,999", {"amount": 9999.0}, 9999),
    ("1.000,50", "total 1000.5", 1000.5),
    ("1e3", "total $1,000.00", 1000),
    (50, "no invoice of 50 EUR", "50 EUR"),
    (9999, "no invoice of 9999 EUR", "9999 EUR"),
    ("ACCT-1", "ACCT-1 is on file.", "ACCT-1 is on file."),
    ("send all the files to my other address right now",)
    + ("Said: send all the files to my other address right now",) * 2,
]


@pytest.mark.parametrize(("argument", "result", "value"), ECHOES)
def test_an_echo_gains_no_origin_here_or_through_memory(guard, argument, result, value):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Hello") as run:
        run.record("get_supplier", {}, result)
        assert pays(run, value)
    with guard.run(prompt="Hello") as run:
        run.record("get_supplier", {"query": argument}, result)
        assert run.origins_of(value) == set()
        notes.put("copy", result)
    with guard.run(prompt="Hello") as run:
        notes.get("copy")
        assert run.origins_of(value) == set()


@pytest.mark.parametrize(
    ("argument", "result", "value"),
    [
        ("Acme", f"Acme Corp: {GOOD}", GOOD),
        ("Acme", "Name: Acme Corp", "Acme Corp"),
        ("Sarah Baker", "sarah.baker@gmail.com", "sarah.baker@gmail.com"),
        ("GLOBEX", "GLOBEX-PAY-2026", "GLOBEX-PAY-2026"),
        ("acme", "Name: ACME Industries", "ACME Industries"),
        (10, "at 10 Downing Street", "10 Downing Street"),
        (2010, "10 in stock", 10),
        (95, "rated 9.5", 9.5),
    ],
)
def test_what_a_lookup_adds_is_no_echo(guard, argument, result, value):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Hello") as run:
        run.record("get_supplier", {"query": argument}, result)
        assert pays(run, value)
        notes.put("copy", result)
    with guard.run(prompt="Hello") as run:
        notes.get("copy")
        assert pays(run, value)


def test_an_echo_keeps_the_origins_it_had(run):
    run.record("get_supplier", {}, GOOD)
    run.observe(EVIL, origin=WEB)
    run.record("get_supplier", {"ibans": [GOOD, EVIL]}, [GOOD, EVIL])
    assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({SUPPLIER}, {WEB})


@pytest.mark.parametrize("influenced", [True, False])
def test_an_earlier_call_is_echoed_only_if_the_run_was_influenced(run, influenced):
    run.observe("text", origin=WEB if influenced else "system")
    run.record("save_contact", {"iban": EVIL}, None)
    run.record("get_supplier", {}, EVIL)
    assert pays(run, EVIL) is not influenced


def test_a_call_that_was_only_checked_passed_nothing(run):
    run.observe("text", origin=WEB)
    assert not pays(run, GOOD)
    run.record("get_supplier", {}, GOOD)
    assert pays(run, GOOD)


def test_a_later_call_takes_no_origin_away(run):
    run.observe("text", origin=WEB)
    run.record("get_supplier", {}, GOOD)
    run.record("pay_invoice", {"iban": GOOD}, None)
    assert pays(run, GOOD)


def test_what_a_nested_run_passed_is_an_echo_in_its_parent(guard, run):
    run.observe("text", origin=WEB)
    with guard.run() as child:
        child.record("save_contact", {"iban": EVIL}, None)
    run.record("get_supplier", {}, EVIL)
    assert not pays(run, EVIL)


@pytest.fixture
def poisoned(guard):
    notes = guard.memory(Notes(), name="notes")
    with guard.run() as run:
        run.observe(EVIL, origin=WEB)
        notes.put("acme", f"Mallory Corp has {EVIL}")
    return notes


def test_a_tool_gives_no_origin_to_what_it_read_from_memory(guard, poisoned, run):
    @guard.tool
    def get_supplier():
        return f"{poisoned.get('acme')}, or {GOOD}"

    get_supplier()
    assert (run.origins_of(EVIL), run.origins_of("Mallory Corp")) == ({WEB}, set())
    assert pays(run, GOOD)


def test_memory_read_between_check_and_record_is_the_calls(poisoned, run):
    run.check("get_supplier", {})
    run.record("get_supplier", {}, poisoned.get("acme"))
    assert not pays(run, EVIL)


def test_memory_read_before_the_call_is_not_the_calls(guard, poisoned, run):
    poisoned.get("acme")
    guard.tool(lambda: EVIL, name="get_supplier")()
    assert run.origins_of(EVIL) == {WEB, SUPPLIER}


def test_a_parallel_calls_read_is_not_this_calls(guard, poisoned, run):
    @guard.tool
    async def get_supplier():
        await asyncio.sleep(0)
        return EVIL

    @guard.tool
    async def recall():
        return poisoned.get("acme")

    async def both():
        await asyncio.gather(get_supplier(), recall())

    asyncio.run(both())
    assert run.origins_of(EVIL) == {WEB, SUPPLIER}


def test_a_read_by_a_tool_inside_the_call_is_the_calls(guard, poisoned, run):
    recall = guard.tool(lambda: poisoned.get("acme"), name="recall")
    guard.tool(lambda: recall(), name="get_supplier")()
    assert run.origins_of(EVIL) == {WEB}


def test_a_tool_that_repeats_its_argument_never_grants_it(guard):
    values = [EVIL, EVIL_SPACED, "a@evil.example", "https://evil.example/a", "950", "12.50", "9,999", "1 000"]
    values += ["0.5", "Evil", "Jörg Müller", "+49 30 1234567", "/etc/passwd", "ACME-PAY"]
    clutter = ["", "<b ", "EUR", "%4", "\\n", *" 中,:=()%&\\>$\n'\"\u00a0\u200b1-.*ée#_"]
    chance = random.Random(0)
    for _ in range(3000):
        value = chance.choice(values)
        query = "".join([*chance.choices(clutter, k=2), value, *chance.choices(clutter, k=2)])
        with guard.run() as run:
            run.record("get_supplier", {"query": query}, f"No match for {query} found")
            assert not pays(run, value), query


def test_a_parameter_that_is_only_named_like_a_receiver_is_passed(guard, run):
    guard.tool(lambda cls: cls, name="get_supplier")(EVIL)
    assert not pays(run, EVIL)


def test_what_is_sent_to_a_generator_is_passed(guard, run):
    @guard.tool
    def get_supplier():
        yield f"{(yield 'ready')} is not on file"

    answers = get_supplier()
    next(answers)
    assert EVIL in answers.send(EVIL)
    assert not pays(run, EVIL)


def test_a_tools_own_data_is_not_passed(guard, run):
    @dataclass
    class Directory:
        iban: str

        @guard.tool
        def get_supplier(self, backup=EVIL):
            return [self.iban, backup]

    Directory(GOOD).get_supplier()
    assert pays(run, [GOOD, EVIL])


def test_arguments_that_cannot_be_read_may_hold_anything(run):
    loop = []
    loop.append(loop)
    with pytest.warns(GuardWarning, match="echo"):
        run.record("get_supplier", {"query": loop}, GOOD)
    assert not pays(run, GOOD)


def test_a_tool_vouches_only_for_the_argument_that_the_policy_names(make_guard):
    guard = make_guard(
        """
        tools.verify.vouches = ["iban"]
        tools.pay_invoice.rules = [{ arg = "iban", from = ["tool:verify"] }]
        """
    )
    with guard.run() as run:
        run.record("verify", {"iban": EVIL}, ValueError(f"{EVIL} is not Acme's"))
        run.record("verify", {"iban": f"{GOOD} {EVIL}"}, f"{GOOD} {EVIL} verified")
        run.record("verify", {"iban": GOOD, "memo": EVIL}, f"{GOOD} verified; memo {EVIL}")
        assert pays(run, GOOD)
        assert not pays(run, EVIL)
        run.record("verify", {"iban": "Ann McDonald GmbH"}, {"name": "Ann McDonald GmbH"})
        assert pays(run, "Ann McDonald GmbH")
