"""A label that is rewritten for ever stays bounded, gains no trust, and escapes no revocation."""

from datetime import UTC, datetime

import pytest

from taintguard import GuardWarning
from taintguard.admin import Admin
from taintguard.folding import MAX_NAMED
from tests.support import EVIL, GOOD, SUPPLIER, pays

POLICY = """
origins = { tool.trusted = true, crm.trusted = true, principal.trusted = true }
tools.fetch.origin = "web:{url}"
tools.fetch.fields = [{ path = "iban", origin = "bank:listed" }]
tools.pay_invoice.rules = [{ arg = "iban", from = ["tool:get_supplier", "crm:*", "bank:listed"] }]
tools.named.rules = [{ after = ["web:zz.example"] }]
tools.same.rules = [{ after = ["web:{url}"] }]
tools.other.rules = [{ after = ["mail:zz"] }]
"""


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


@pytest.fixture
def notes(guard):
    return guard.memory({}, name="notes")


def flood(run, kind, text="Hello", first=0):
    for number in range(first, first + MAX_NAMED + 10):
        run.observe(text, origin=f"{kind}:a{number}.example")


def reader(guard, notes, key="a", **options):
    with guard.run(**options) as run:
        notes[key]
    return run


def rewrite(guard, notes, kind, first):
    with guard.run() as run:
        text = notes.get("a") or GOOD
        flood(run, kind, text, first)
        notes["a"] = text


def test_labels_and_values_stay_bounded_and_keep_their_proof(guard, notes):
    with guard.run() as run:
        run.observe(GOOD, origin=SUPPLIER)
        notes["a"] = GOOD
    for turn in range(8):
        rewrite(guard, notes, "web", turn * 1000)
    run = reader(guard, notes)
    assert len(run.origins_of(GOOD)) <= len(run.label.origins) <= 2 * MAX_NAMED + 3
    assert "web:" in run.label.origins
    assert not run.label.trusted
    assert pays(run, GOOD)


def test_the_mark_proves_nothing_and_cannot_be_observed(guard, notes):
    rewrite(guard, notes, "crm", 0)
    with reader(guard, notes) as run:
        assert run.label.trusted
        assert "crm:" in run.label.origins
        assert not pays(run, EVIL)
        with pytest.raises(ValueError, match="origin must be"):
            run.observe(EVIL, origin="crm:")


def test_after_is_exact_at_first_hand_and_takes_the_mark_for_any_of_its_kind(guard, notes):
    def barred(run):
        calls = [
            ("named", ""),
            ("same", "https://docs.zz.example"),
            ("same", "https://b.test"),
            ("other", ""),
        ]
        return [run.check(tool, {"url": url}).verdict != "allow" for tool, url in calls]

    with guard.run() as run:
        flood(run, "web")
        assert barred(run) == [False, False, False, False]
        run.observe("Hello", origin="web:zz.example")
        assert barred(run) == [True, True, False, False]
        notes["a"] = "Hello there"
    assert barred(reader(guard, notes)) == [True, True, True, False]


@pytest.mark.parametrize("way", ["note", "message", "saved"])
@pytest.mark.parametrize(
    "target", ["origin", "pattern", "kind", "period", "run", "principal", "value", "memory"]
)
def test_each_revocation_reaches_what_was_folded(guard, notes, target, way):
    began, source = datetime.now(UTC), guard.memory({}, name="zz")
    with guard.run(principal="zz", prompt="Hello") as first:
        first.observe(EVIL, origin="crm:zz")
        source["a"] = EVIL
    with guard.run() as run:
        for kind in ("crm", "principal", "memory"):
            flood(run, kind)
        source["a"]
        notes["a"] = "Hello again"
    rewrite(guard, notes, "tool", 0)
    with reader(guard, notes) as run:
        assert run.label.origins.isdisjoint({"crm:zz", "principal:zz", "memory:zz", "revoked"})
        carrier, saved = run.send("Hello"), run.save()

    def is_revoked():
        with guard.resume(saved) if way == "saved" else guard.run() as run:
            if way == "note":
                notes["a"]
            elif way == "message":
                run.receive("Hello", carrier=carrier)
            return "revoked" in run.label.origins

    targets = {
        "origin": {"origin": "crm:zz"},
        "pattern": {"origin": "crm:z*"},
        "kind": {"origin": "crm"},
        "period": {"origin": "crm:zz", "since": began},
        "run": {"run": first.id},
        "principal": {"principal": "zz"},
        "value": {"value": EVIL},
        "memory": {"origin": "memory:zz"},
    }
    with Admin(guard) as admin:
        admin.revoke(origin="web:zz.example", reason="Another kind")
        assert not is_revoked()
        revocation = admin.revoke(**targets[target], reason="Test")
        assert is_revoked()
        admin.undo(revocation.id)
        assert not is_revoked()


def test_a_value_keeps_its_origin_and_loses_only_its_own_proof(guard, notes):
    with guard.run() as run:
        flood(run, "crm")
        run.observe(GOOD, origin="crm:good")
        run.observe(EVIL, origin="crm:evil")
        notes["a"] = [GOOD, EVIL]
    with Admin(guard) as admin:
        admin.revoke(origin="crm:evil", reason="Test")
    run = reader(guard, notes)
    assert pays(run, GOOD)
    assert not pays(run, EVIL)


def test_a_field_loses_its_proof_with_a_tool_that_was_folded(guard, notes):
    with guard.run() as run:
        for number in range(MAX_NAMED):
            run.record("fetch", {"url": f"https://a{number}.example"}, {"iban": GOOD})
        run.record("fetch", {"url": "https://zz.example"}, {"iban": EVIL})
        notes["a"] = EVIL
    assert pays(reader(guard, notes), EVIL)
    with Admin(guard) as admin:
        admin.revoke(origin="web:zz.example", reason="Test")
    assert not pays(reader(guard, notes), EVIL)


def test_folded_principals_are_strangers_and_may_be_the_user(make_guard):
    guard = make_guard(
        'origins = { principal.trusted = true, "principal:zz".trusted = false }\n'
        'tools.a.rules = [{ after = ["user"] }]'
    )
    notes = guard.memory({}, name="notes")
    with guard.run() as run:
        flood(run, "principal")
        run.observe("Hello", origin="principal:ann")
        notes["a"] = "Bye"
    run = reader(guard, notes, principal="ann")
    assert not run.label.trusted
    assert run.check("a", {}).verdict == "block"


def test_a_saved_run_keeps_every_origin(guard):
    run = guard.run()
    for turn in range(3):
        flood(run, "web", first=turn * 1000)
        saved = run.save()
    assert guard.resume(saved).label == run.label
    assert len(run.label.origins) == 3 * (MAX_NAMED + 10)


def test_a_purge_spares_what_only_a_mark_ties_to_a_revocation(guard, notes):
    with guard.run() as run:
        flood(run, "web")
        notes["honest"] = "Hello there"
        run.observe("Hello", origin="mail:evil")
        notes["named"] = "Hello again"
    with guard.run() as linked:
        notes["linked"] = notes["honest"]
    with Admin(guard) as admin:
        admin.revoke(origin="web:never.example", reason="Test")
        admin.revoke(origin="mail:evil", reason="Test")
        admin.revoke(run=linked.id, reason="Test")
        with guard.run():
            notes["copy"] = notes["honest"]  # its own record says `revoked`
        with pytest.warns(GuardWarning, match="spares 2 of the revoked"):
            assert {entry.key for entry in admin.purge(notes).deleted} == {"named", "linked"}
        left = admin.scan(notes).entries
        assert {(entry.key, entry.state) for entry in left} == {("honest", "revoked"), ("copy", "revoked")}
        assert len(admin.purge(notes, entries=left).deleted) == 2
