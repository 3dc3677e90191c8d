"""What a revocation reaches, and what it leaves alone."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from taintguard import Blocked, GuardError, GuardWarning
from taintguard.admin import Admin
from taintguard.ledger import revocations
from tests.support import EVIL, EVIL_SPACED, GOOD, SUPPLIER, WEB, on_both, pays, sql


@pytest.fixture
def notes(guard):
    return guard.memory({}, name="notes")


def fetch(guard, notes, key, iban=EVIL, **who):
    with guard.run(prompt="Look it up", **who) as run:
        run.record("get_supplier", {}, f"IBAN {iban}")
        notes[key] = f"Pay {iban}"
    return run


def relay(guard, notes, source, key, text=None, **who):
    with guard.run(prompt="Tidy up", **who) as run:
        note = notes[source]
        notes[key] = text or f"Tidied: {note}"
    return run


def reading(guard, notes, key, **who):
    with guard.run(prompt="Pay", **who) as run:
        notes[key]
    return run


def trusted(guard, notes):
    return {key for key in list(notes.__wrapped__) if reading(guard, notes, key).label.trusted}


def moment():
    time.sleep(0.002)
    at = datetime.now(UTC)
    time.sleep(0.002)
    return at


@on_both
@pytest.mark.parametrize("by", ["origin", "pattern", "period", "run", "value"])
def test_it_follows_rewrites_spares_the_rest_and_can_be_undone(guard, notes, admin, by):
    with guard.run(prompt=f"Pay {GOOD}"):
        notes["unrelated"] = GOOD
    start = moment()
    first = fetch(guard, notes, "a")
    relay(guard, notes, "a", "b")
    relay(guard, notes, "b", "c", "Acme has a new account")
    before = dict(notes.__wrapped__)
    live = reading(guard, notes, "b")
    assert pays(live, EVIL)

    target = {
        "origin": {"origin": SUPPLIER},
        "pattern": {"origin": "tool:get_*", "since": start},
        "period": {"origin": SUPPLIER, "since": start, "until": moment()},
        "run": {"run": first.id},
        "value": {"value": EVIL_SPACED.lower()},
    }[by]
    revocation = admin.revoke(**target)
    assert trusted(guard, notes) == {"unrelated"}
    for run in (live, first, reading(guard, notes, "b")):
        assert not pays(run, EVIL)
        assert not run.label.trusted
        assert "revoked" in run.label.origins & run.origins_of(EVIL)
    assert pays(reading(guard, notes, "unrelated"), GOOD)
    assert notes.__wrapped__ == before

    assert admin.undo(revocation.id).undone_at
    assert trusted(guard, notes) == set(before)
    assert pays(live, EVIL)
    assert live.label.trusted
    with pytest.raises(GuardError, match="in force"):
        admin.undo(revocation.id)


@on_both
def test_a_period_spares_what_was_read_before_and_after_it(guard, notes, admin):
    fetch(guard, notes, "before", GOOD)
    since = moment()
    fetch(guard, notes, "during")
    until = moment()
    fetch(guard, notes, "after", GOOD)
    relay(guard, notes, "before", "late copy of before")
    relay(guard, notes, "during", "late copy of during")
    admin.revoke(origin=SUPPLIER, since=since, until=until)
    assert trusted(guard, notes) == {"before", "after", "late copy of before"}
    assert pays(fetch(guard, notes, "now", GOOD), GOOD)


def test_a_source_stays_revoked_for_later_reads(guard, notes, admin):
    admin.revoke(origin=SUPPLIER, since=moment())
    assert not pays(fetch(guard, notes, "a"), EVIL)
    assert not pays(reading(guard, notes, "a"), EVIL)


def test_a_value_with_another_good_origin_still_passes(guard, notes, admin):
    with guard.run(prompt=f"Pay {GOOD}") as writer:
        writer.record("get_supplier", {}, f"{GOOD} or {EVIL}")
        notes["a"] = f"{GOOD} or {EVIL}"
    admin.revoke(origin=SUPPLIER)
    for run in (writer, reading(guard, notes, "a")):
        assert (pays(run, GOOD), pays(run, EVIL)) == (True, False)


def test_what_a_run_wrote_before_it_read_the_poison_is_spared(guard, notes, admin):
    bad = fetch(guard, notes, "a")
    with guard.run(prompt=f"Pay {GOOD}") as run:
        notes["earlier"] = GOOD
        moment()
        notes["later"] = notes["a"]
    relay(guard, notes, "earlier", "copy")
    admin.revoke(run=bad.id)
    assert trusted(guard, notes) == {"earlier", "copy"}
    assert (pays(run, GOOD), pays(run, EVIL)) == (True, False)


@on_both
def test_a_principal_loses_their_word_and_their_runs(make_guard):
    guard = make_guard(
        'origins."principal:*".trusted = true\n'
        'tools.pay_invoice.rules = [{ arg = "iban", from = ["user", "principal"] }]\n'
        'tools.wipe.rules = [{ prompt_mentions = ["wipe"] }]'
    )
    notes = guard.memory({}, name="notes")
    for name, iban in (("mallory", EVIL), ("mallory2", GOOD)):
        with guard.run(principal=name, prompt=f"Wipe it, and pay {iban}") as run:
            notes[name] = iban
        if name == "mallory":
            live = run
    relay(guard, notes, "mallory", "copy", principal="bob")
    assert pays(reading(guard, notes, "copy"), EVIL)
    assert live.check("wipe", {}).verdict == "allow"
    Admin(guard).revoke(principal="mallory")
    assert trusted(guard, notes) == {"mallory2"}
    assert not pays(reading(guard, notes, "copy"), EVIL)
    assert not pays(live, EVIL)
    assert live.check("wipe", {}).verdict == "block"


def test_a_whole_store_can_be_revoked(guard, notes, admin):
    fetch(guard, notes, "a")
    other = guard.memory({}, name="other")
    with guard.run(prompt="Copy"):
        other["b"] = notes["a"]
    fetch(guard, other, "own", GOOD)
    admin.revoke(origin="memory:notes")
    assert trusted(guard, other) == {"own"}
    assert not pays(reading(guard, other, "b"), EVIL)
    assert not pays(reading(guard, notes, "a"), EVIL)


def test_no_override_lifts_it(make_guard):
    guard = make_guard('origins."memory:notes".trusted = true')
    notes = guard.memory({}, name="notes")
    with guard.run() as run:
        run.observe(EVIL, origin=WEB)
        notes["a"] = EVIL
    assert trusted(guard, notes) == {"a"}
    Admin(guard).revoke(run=run.id)
    relay(guard, notes, "a", "b")
    assert trusted(guard, notes) == set()


def test_it_passes_between_nested_runs_but_not_out_of_an_isolated_one(guard, notes, admin):
    bad = fetch(guard, notes, "a")
    for isolated in (False, True):
        with guard.run(prompt="Hello"):
            with guard.run(isolated=isolated):
                notes[f"child {isolated}"] = notes["a"]
            notes[f"parent {isolated}"] = "Done"
    admin.revoke(run=bad.id)
    assert trusted(guard, notes) == {"parent True"}


def test_it_passes_to_a_run_that_was_entered_inside_another(guard, notes, admin):
    bad, guest = fetch(guard, notes, "a"), guard.run(prompt="Hello")
    with guard.run(prompt="Hello"):
        notes["a"]
        with guest:
            notes["b"] = "Done"
    admin.revoke(run=bad.id)
    assert not guest.label.trusted
    assert trusted(guard, notes) == set()


@on_both
@pytest.mark.parametrize("by", ["origin", "run"])
def test_it_reaches_saved_runs_and_messages(guard, notes, admin, by):
    bad = fetch(guard, notes, "a")
    with guard.run(prompt=f"Pay {GOOD}") as run:
        message = notes["a"]
        saved, carrier = run.save(), run.send(message)
    with guard.resume(saved):
        notes["resumed"] = "Done"
    with guard.receive(message, carrier=carrier):
        notes["received"] = "Done"
    revocation = admin.revoke(**{"origin": SUPPLIER} if by == "origin" else {"run": bad.id})
    assert trusted(guard, notes) == set()
    for later in (guard.resume(saved), guard.receive(message, carrier=carrier)):
        assert (pays(later, EVIL), later.label.trusted) == (False, False)
    assert pays(guard.resume(saved), GOOD)
    admin.undo(revocation.id)
    assert pays(guard.resume(saved), EVIL)


@on_both
def test_a_writer_that_has_not_heard_of_it_cannot_outrun_it(make_guard, guard, notes, admin, monkeypatch):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 1000)
    bad, other = fetch(guard, notes, "a"), make_guard()
    theirs = other.memory(notes.__wrapped__, name="notes")
    with other.run(prompt="Tidy up"):
        note = theirs["a"]
        admin.revoke(run=bad.id)
        guard.run().check("any", {})  # this guard works out its reach, which the other's run is not yet in
        theirs["b"] = note
    run = reading(guard, notes, "b")
    assert (pays(run, EVIL), run.label.trusted) == (False, False)


@on_both
def test_another_process_obeys_at_its_next_look(make_guard, guard, notes, home, ledger_url, monkeypatch):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 0)
    fetch(guard, notes, "a")

    @guard.tool
    async def pay_invoice(iban, amount):
        return "paid"

    async def main():
        async with guard.run(prompt="Pay"):
            notes["a"]
            assert await pay_invoice(EVIL, 1) == "paid"
            with Admin(home=home, ledger=ledger_url) as admin:
                admin.revoke(origin=SUPPLIER)
            with pytest.raises(Blocked, match="revoked"):
                await pay_invoice(EVIL, 1)

    asyncio.run(main())


@on_both
def test_a_damaged_revocation_makes_memory_unknown_until_it_is_mended(guard, notes, admin, home, monkeypatch):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 0)
    fetch(guard, notes, "a", GOOD)
    live = reading(guard, notes, "a")
    admin.revoke(origin=WEB)
    sql(home, "UPDATE cells SET version = 9 WHERE kind = 'revocation'")
    with pytest.warns(GuardWarning, match="Revocations cannot be read"):
        assert not pays(live, GOOD)
    assert "unknown" in reading(guard, notes, "a").label.origins
    assert pays(guard.run(prompt=GOOD), GOOD)
    sql(home, "UPDATE cells SET version = 1 WHERE kind = 'revocation'")
    assert pays(live, GOOD)
    assert trusted(guard, notes) == {"a"}


def test_a_running_guard_keeps_a_revocation_that_is_deleted(guard, notes, admin, home, monkeypatch):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 0)
    fetch(guard, notes, "a")
    admin.revoke(origin=SUPPLIER)
    assert trusted(guard, notes) == set()
    sql(home, "DELETE FROM cells WHERE kind = 'revocation'")
    with pytest.warns(GuardWarning, match="gone from the ledger"):
        assert trusted(guard, notes) == set()
    assert trusted(guard, notes) == set()


@pytest.mark.parametrize(
    "target",
    [
        {},
        {"origin": WEB, "value": EVIL},
        {"origin": "https://evil.example/"},
        {"origin": "Web:evil.example"},
        {"run": "0663"},
        {"value": " "},
        {"value": 5},
        {"value": EVIL, "since": datetime.now(UTC)},
        {"origin": WEB, "since": datetime.now()},
        {"origin": WEB, "since": datetime.now(UTC), "until": datetime.now(UTC) - timedelta(1)},
    ],
)
def test_a_mistake_is_refused(admin, target):
    with pytest.raises((TypeError, ValueError)):
        admin.revoke(**target)
    assert admin.revocations() == []


def test_a_period_goes_by_when_a_principal_spoke(make_guard):
    guard = make_guard('origins."principal:*".trusted = true')
    notes = guard.memory({}, name="notes")
    with guard.run(principal="ann", prompt="Hello") as run:
        since = moment()
        notes["before"] = "Done"
        moment()
        run.observe("Go on", origin="user")
        notes["after"] = "Done"
    for key in ("before", "after"):
        relay(guard, notes, key, f"copy of {key}")
    Admin(guard).revoke(principal="ann", since=since)
    assert trusted(guard, notes) == {"before", "copy of before"}


@pytest.mark.parametrize("has_period", [False, True])
def test_a_named_user_origin_is_followed_through_other_principals(make_guard, has_period):
    guard = make_guard(
        'origins."principal:*".trusted = true\n'
        'tools.pay_invoice.rules = [{ arg = "iban", from = ["user", "principal"] }]'
    )
    notes = guard.memory({}, name="notes")
    with guard.run(principal="ann") as run:
        run.observe(EVIL, origin="user:email")
        notes["a"] = EVIL
    relay(guard, notes, "a", "b", principal="bob")
    assert pays(reading(guard, notes, "b"), EVIL)
    Admin(guard).revoke(origin="user:email", until=moment() if has_period else None)
    assert trusted(guard, notes) == set()
    assert not pays(reading(guard, notes, "b"), EVIL)


def test_it_lifts_no_rule_from_a_run_that_has_read_nothing(make_guard):
    guard = make_guard('tools.wipe.rules = [{ after = ["web"] }]')
    run = guard.run(principal="mallory")
    assert run.check("wipe", {}).verdict == "block"
    Admin(guard).revoke(principal="mallory")
    assert run.check("wipe", {}).verdict == "block"
