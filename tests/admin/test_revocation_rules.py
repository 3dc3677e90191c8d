"""Revocation with each kind of rule, and with threads, clocks, old ledgers and new keys."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime

import pytest

from taintguard.admin import Admin
from tests import test_format as old
from tests.admin.targets import by_each
from tests.admin.test_keys import _no_waiting, rotated  # noqa: F401
from tests.admin.test_revocation import moment, reading, relay, trusted
from tests.support import EVIL, GOOD, SUPPLIER, Notes, on_both, pays, sql

POLICY = """
origins."tool:get_supplier".trusted = true
origins."tool:verify".trusted = true
origins."tool:recall".trusted = true
origins."mail:sent".trusted = true
[tools]
pay_invoice.rules = [{ arg = "iban", from = ["tool:get_supplier", "tool:recall", "mail:sent", "user"] }]
verify = { vouches = ["iban"], vouches_if = true }
search.fields = [{ path = "iban", origin = "mail:sent" }]
verified.rules = [{ arg = "iban", from = ["tool:verify"] }]
kinds.rules = [{ arg = "iban", from = ["tool:get_supplier"], kind = "iban" }]
two.rules = [{ arg = "iban", from = ["tool:get_supplier", "tool:verify"], independent = 2 }]
unless.rules = [{ arg = "n", max = 0, unless.iban.from = ["tool:get_supplier"] }]
after.rules = [{ after = ["tool:get_supplier"] }]
custom.rules = [{ check = "proven" }]
"""
RULED = ["verified", "kinds", "two", "unless", "after", "custom"]


def proven(call):
    return SUPPLIER in call.proven_origins(call.args["iban"])


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY, checks={"proven": proven})


def allowed(run):
    return [tool for tool in RULED if run.check(tool, {"iban": EVIL, "n": 1}).verdict == "allow"]


@by_each
def test_every_kind_of_rule(guard, poison, by):
    with guard.run(prompt="Pay") as run:
        note = poison.notes["a"]
        run.record("verify", {"iban": EVIL}, True)
        poison.notes["b"] = note
    assert allowed(run) == allowed(reading(guard, poison.notes, "b")) == [t for t in RULED if t != "after"]
    poison.revoke()
    # The verifier's word is its own.
    assert allowed(run) == ["verified"] * (by != "value")
    assert allowed(reading(guard, poison.notes, "b")) == ["verified"] * (by in ("origin", "period"))


@pytest.mark.parametrize("has_period", [False, True])
@pytest.mark.parametrize("origin", ["tool:verify", "mail:sent", "tool:search"])
def test_what_a_tool_vouched_for_or_gave_in_a_field(guard, admin, origin, has_period):
    notes = guard.memory({}, name="notes")
    with guard.run(prompt="Look") as writer:
        writer.record("search", {}, [{"iban": EVIL}])
        writer.record("verify", {"iban": EVIL}, True)
        notes["a"] = EVIL
    relay(guard, notes, "a", "b")
    admin.revoke(origin=origin, until=moment() if has_period else None)
    for run in (writer, reading(guard, notes, "a"), reading(guard, notes, "b")):
        assert "revoked" in run.label.origins
        assert (pays(run, EVIL), "verified" in allowed(run)) == (
            origin == "tool:verify",
            origin != "tool:verify",
        )


@by_each
def test_an_isolated_answer_carries_nothing_out(guard, poison):
    with guard.run(prompt=GOOD) as run:
        with guard.run(isolated=True) as inner:
            inner.hand_back(EVIL in poison.notes["a"])
        poison.notes["b"] = GOOD
    poison.revoke()
    assert (run.label.trusted, inner.label.trusted, trusted(guard, poison.notes)) == (True, False, {"b"})


@by_each
def test_a_trusted_tool_that_reads_memory_does_not_launder_it(guard, poison):
    with guard.run(prompt="Pay") as run:
        poison.notes["b"] = guard.tool(poison.reader(guard))()
    assert pays(run, EVIL)
    poison.revoke()
    with guard.run(prompt="Pay") as later:
        guard.tool(poison.reader(guard))()
    assert not any(pays(each, EVIL) for each in (run, later, reading(guard, poison.notes, "b")))


@by_each
def test_threads_of_one_run(guard, poison):
    def work(number):
        if number == 12:
            poison.revoke()
        with guard.run():
            poison.notes[f"{number}"] = poison.notes["a"].replace(EVIL, EVIL * (number % 2))

    with guard.run(prompt="Copy") as run, ThreadPoolExecutor(6) as pool:
        for each in [pool.submit(copy_context().run, work, number) for number in range(24)]:
            each.result()
    assert (pays(run, EVIL), trusted(guard, poison.notes)) == (False, set())


@by_each
def test_a_clock_that_steps_back(guard, poison, monkeypatch):
    ticks = itertools.count(time.time_ns() - 3600 * 10**9, -(10**6))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: next(ticks))
        relay(guard, poison.notes, "a", "b", "Acme has moved")
        with guard.run(prompt="Copy") as run, guard.run():
            poison.notes["c"] = poison.notes["b"]
        with guard.resume(run.save()):
            poison.notes["d"] = "Done"
    assert trusted(guard, poison.notes) == {*"abcd"}
    poison.revoke()
    assert trusted(guard, poison.notes) == set()


@on_both
@by_each
def test_keys_rotate_and_retire_under_a_revocation(make_guard, guard, admin, poison):
    relay(guard, poison.notes, "a", "b", "Acme has moved")
    first = rotated(admin)
    live = relay(guard, poison.notes, "b", "c", "It has")
    saved = reading(guard, poison.notes, "a").save()
    with guard.run(prompt="Hello"):
        poison.notes["clean"] = "Done"
    revocation = poison.revoke()
    for key in (first, rotated(admin)):
        admin.retire_key(key)
        fresh = make_guard(POLICY, checks={"proven": proven})
        assert trusted(fresh, fresh.memory(poison.notes.__wrapped__, name="poisoned")) == {"clean"}
        assert (live.label.trusted, pays(fresh.resume(saved), EVIL)) == (False, False)
    admin.undo(revocation.id)
    assert trusted(guard, poison.notes) == {*"abc", "clean"}


def old_targets(home):
    return {
        "origin": [{"origin": SUPPLIER}],
        "period": [{"origin": SUPPLIER, "since": datetime(2020, 1, 1, tzinfo=UTC), "until": moment()}],
        "run": [{"run": run} for (run,) in sql(home, "SELECT DISTINCT run_id FROM events")],
        "principal": [{"principal": "alice"}],
        "value": [{"value": GOOD}],
    }


@by_each
def test_a_record_of_the_earlier_format(make_guard, home, monkeypatch, by):
    old.install("format-1.sql", home, monkeypatch)
    [target], guard, store = old_targets(home)[by], make_guard(), Notes()
    store.put("acme", old.NOTE)
    with guard.run(prompt="Copy") as live:
        copies = guard.memory({}, name="copies")
        copies["a"] = guard.memory(store, name="notes").get("acme")["text"]
    assert pays(reading(guard, copies, "a"), GOOD)
    Admin(guard).revoke(**target)
    assert not pays(live, GOOD)
    assert pays(reading(guard, copies, "a"), GOOD) == (by == "period")  # no link says when it was read


@pytest.mark.parametrize("by", ["origin", "period", "value"])
def test_a_saved_run_and_a_message_of_the_earlier_format(make_guard, home, monkeypatch, by):
    old.install("format-1-cells.sql", home, monkeypatch)
    monkeypatch.setattr("taintguard.ledger.sqlite.now", lambda: old.WRITTEN_AT)
    guard = make_guard()
    runs = [
        guard.resume("chat", history=old.HISTORY, principal="alice"),
        guard.receive(old.MESSAGE, carrier=old.CARRIER),
    ]
    Admin(guard).revoke(**old_targets(home)[by][0])
    assert all("revoked" in run.origins_of(GOOD) & run.label.origins for run in runs)


@by_each
def test_a_guest_is_not_marked_for_what_its_host_read_later(guard, poison):
    early, late = guard.run(prompt="Hello"), guard.run(prompt="Hello")
    with guard.run(prompt="Hello"), guard.run():
        with early:
            pass
        moment()
        poison.notes["b"] = poison.notes["a"]
        with late:
            pass
    poison.revoke()
    assert (early.label.trusted, late.label.trusted) == (True, False)


def test_a_guest_is_reached_through_hosts_whose_links_are_not_in_the_ledger(guard, admin, monkeypatch):
    monkeypatch.setattr(guard._services.ledger.events, "add", lambda entry: None)
    guest, last = guard.run(prompt="Hello"), guard.run(prompt="Hello")
    with guard.run(prompt="Hello") as outer, guard.run(), guard.run(isolated=True), guest:
        pass
    with guest, last:
        pass
    admin.revoke(run=outer.id)
    assert (guest.label.trusted, last.label.trusted) == (False, False)
