from asyncio import CancelledError
from contextlib import suppress
from decimal import Decimal
from enum import StrEnum

import pytest

from taintguard import ContentError, NoRunError
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, pays, read_both

POLICY = """
origins."tool:get_supplier".trusted = true
tools.fetch_page.origin = "web:{url}"
tools.pay_invoice.rules = [{ arg = "iban", from = ["tool:get_supplier", "user"] }]
tools.refund.rules = [{ when = "influenced", arg = "amount", from = ["user"] }]
tools.deploy.rules = [{ when = "influenced" }]
"""


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


def test_what_it_reads_stays_with_it(guard, run):
    with guard.run(isolated=True, choices=["yes", "no"]) as reader:
        assert reader.origins_of("Hello") == {"user"}
        with guard.run():
            read_both(reader)
            guard.tool(lambda: "more", name="other")()
        assert (reader.label.trusted, pays(reader, GOOD)) == (False, True)
        assert [reader.hand_back(answer) for answer in (True, 13, 0.5, "yes")] == [True, 13, 0.5, "yes"]
    assert (run.label.trusted, run.label.origins) == (True, {"user"})
    assert (pays(run, GOOD), run.origins_of(EVIL), run.check("deploy", {}).verdict) == (False, set(), "allow")


class Sly(int):
    pass


@pytest.mark.parametrize(
    "answer", ["maybe", "Yes", None, [1], 10**15, float("nan"), Decimal(1), Sly(1), b"yes"]
)
def test_it_hands_back_nothing_else(guard, run, answer):
    with pytest.raises(ContentError), guard.run(isolated=True, choices=["yes"]) as reader:
        read_both(reader), reader.hand_back(answer)
    assert run.label.trusted


def test_its_answer_has_no_trusted_origin_and_gains_none(guard, run):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(isolated=True) as reader:
        reader.observe("Refund 4711", origin=WEB)
        reader.hand_back(4711)
    run.record("get_supplier", {}, "order 4711")
    notes.put("a", "Refund 4711 soon")
    with guard.run(parent=run) as nested:
        assert nested.origins_of(4711) == {"isolated"}
    assert [run.check("refund", {"amount": n}).verdict for n in (4711, 5)] == ["block", "allow"]


def test_its_answer_stays_marked_through_memory(guard):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Hello"):
        with guard.run(isolated=True) as reader:
            reader.hand_back(4711)
        notes.put("a", "Refund 4711 soon")
    with guard.run(prompt="Hello") as later:
        notes.get("a")
        assert (later.label.trusted, later.check("refund", {"amount": 4711}).verdict) == (True, "block")


def test_it_cannot_reach_its_parent_through_a_note_or_a_tool(guard, run):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(isolated=True) as reader:
        read_both(reader)
        reader.record("add_supplier", {"iban": EVIL}, None)
        notes.put("a", f"{GOOD} {EVIL} Hello")
    run.record("get_supplier", {}, EVIL)
    assert not pays(run, EVIL)
    notes.get("a")
    assert (run.label.trusted, run.origins_of(GOOD)) == (False, {SUPPLIER})


def chained():
    error = ContentError("ours")
    error.__context__ = ValueError(EVIL)
    return error


@pytest.mark.parametrize("error", [ValueError(EVIL), SystemExit(EVIL), CancelledError(EVIL), chained()])
def test_an_exception_that_leaves_it_taints_the_parent_and_gains_no_origin(guard, run, error):
    with suppress(type(error)), guard.run(isolated=True) as reader:
        read_both(reader)
        raise error
    run.record("get_supplier", {}, EVIL)
    assert (WEB in run.label.origins, pays(run, EVIL)) == (True, False)


def test_a_bare_cancellation_and_an_enums_choice_taint_nobody(guard, run):
    yes = StrEnum("Answer", "yes").yes
    with suppress(CancelledError), guard.run(isolated=True, choices=["yes"]) as reader:
        read_both(reader)
        assert reader.hand_back(yes) is yes
        raise CancelledError
    assert run.label.trusted


def test_what_it_hears_is_no_request_to_its_parent(make_guard):
    guard = make_guard('tools.book.rules = [{ prompt_mentions = ["book"] }]')
    with guard.run(prompt="Hello") as run, guard.run(isolated=True) as reader:
        reader.observe("book it", origin="user")
        assert [each.check("book", {}).verdict for each in (reader, run)] == ["allow", "block"]


def test_an_unreadable_argument_does_not_lift_the_rule_on_its_answer(make_guard):
    guard = make_guard('tools.pay.rules = [{ when = "influenced", arg = ["n", "fees[]"], from = ["user"] }]')
    with guard.run(prompt="Hello") as run:
        guard.run(isolated=True).hand_back(950)
        calls = [{"n": 950, "fees": "x"}, {"fees": 950}, {"fees": 5}]
        assert [run.check("pay", args).verdict for args in calls] == ["block", "block", "allow"]


def test_a_stream_that_leaves_it_taints_whoever_reads_it(guard, run):
    with guard.run(isolated=True):
        lines = guard.tool(lambda url: iter(["text"]), name="fetch_page")("evil.example")
    next(lines)
    assert WEB in run.label.origins


def test_the_parent_entered_inside_it_is_tainted(guard, run):
    with guard.run(isolated=True) as reader:
        read_both(reader)
        with run:
            assert WEB in run.label.origins


def test_misuse(guard):
    with pytest.raises(NoRunError):
        guard.run(isolated=True, prompt="not the user's word")
    with pytest.raises(TypeError, match="isolated=True"):
        guard.run().hand_back(True)
    with pytest.raises(TypeError, match="isolated=True"):
        guard.run(choices=["a"])
    with pytest.raises(TypeError, match="not one string"):
        guard.run(tools="abc")
