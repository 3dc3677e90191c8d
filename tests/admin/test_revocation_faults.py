"""Revocation when processes race, the ledger fails or is edited, and runs grow long."""

import os
import threading
import time

import pytest

from taintguard import GuardWarning, LedgerError
from taintguard.admin import Admin
from taintguard.ledger import revocations
from tests.admin.test_revocation import fetch, moment, reading, relay, trusted
from tests.support import EVIL, GOOD, SUPPLIER, pays, sql


@pytest.fixture
def notes(guard):
    return guard.memory({}, name="notes")


def fail(*args):
    raise LedgerError("down")


@pytest.mark.parametrize("by", ["write", "save", "send"])
def test_a_run_that_only_writes_hears_of_a_revoked_value(guard, notes, home, monkeypatch, by):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 0)
    with guard.run(prompt="Hello") as run, Admin(home=home) as admin:
        run.record("get_supplier", {}, f"IBAN {EVIL}")
        notes["first"] = "Started"
        revocation = admin.revoke(value=EVIL)
        text = "Acme has a new account"
        made = {"write": lambda: notes.update(a=text), "save": run.save, "send": lambda: run.send(text)}[by]()
        admin.undo(revocation.id)
    if by == "write":
        later = reading(guard, notes, "a")
    else:
        later = guard.resume(made) if by == "save" else guard.receive(text, carrier=made)
    assert "revoked" in later.label.origins


def test_a_writer_that_cannot_read_the_revocations_labels_nothing(
    make_guard, guard, notes, admin, monkeypatch
):
    other = make_guard()
    admin.revoke(origin=SUPPLIER, since=moment())
    guard.run().check("any", {})  # it has worked out the reach
    monkeypatch.setattr(other._services.ledger.backend, "cells_of_kind", fail)
    with pytest.warns(GuardWarning):
        fetch(other, other.memory(notes.__wrapped__, name="notes"), "a")
    run = reading(guard, notes, "a")
    assert (pays(run, EVIL), run.label.trusted) == (False, False)


def test_a_record_that_a_revocation_overtook_is_not_left_to_prove(
    make_guard, guard, notes, admin, monkeypatch
):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 1000)
    other = make_guard()
    other.run().check("any", {})
    admin.revoke(origin=SUPPLIER, since=moment())
    guard.run().check("any", {})
    monkeypatch.setattr(other._services.ledger.backend, "remove_records", fail)
    with pytest.raises(LedgerError):
        fetch(other, other.memory(notes.__wrapped__, name="notes"), "a")
    assert notes.__wrapped__ == {}


def test_each_of_two_ledgers_gets_the_links_of_what_is_written_to_it(
    make_guard, guard, notes, admin, tmp_path
):
    other = make_guard(home=tmp_path / "other")
    bad = fetch(guard, notes, "a")
    with other.run(prompt="Copy"):
        note = notes["a"]
        other.memory({}, name="theirs")["x"] = note
        notes["b"] = note
    admin.revoke(run=bad.id)
    assert trusted(guard, notes) == set()


def test_a_fork_neither_waits_for_a_look_nor_spoils_it(guard, monkeypatch):
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 0)
    backend = guard._services.ledger.backend
    looking, forked, look, waits = threading.Event(), threading.Event(), backend.cells_of_kind, []

    def slow_look(*args):
        if threading.current_thread() is thread:
            looking.set()
            waits.append(forked.wait(3))
        return look(*args)

    monkeypatch.setattr(backend, "cells_of_kind", slow_look)
    thread = threading.Thread(target=guard.run().check, args=("any", {}))
    thread.start()
    looking.wait()
    if not (child := os.fork()):
        os._exit(guard._services.ledger.revocations.refresh(time.monotonic() + 3).is_blind)
    forked.set()
    thread.join()
    assert (waits, os.waitpid(child, 0)[1]) == ([True], 0)


def test_a_damaged_revocation_does_not_hide_a_later_one(guard, admin, home):
    admin.revoke(origin="web")
    sql(home, "UPDATE cells SET version = 9 WHERE kind = 'revocation'")
    admin.revoke(origin=SUPPLIER)
    run = guard.run()
    run.record("get_supplier", {}, EVIL)
    with pytest.warns(GuardWarning, match="Revocations cannot be read"):
        assert not pays(run, EVIL)


@pytest.mark.parametrize("column", ["at", "run_id", "source_at"])
def test_edited_links_crash_no_guard(make_guard, guard, notes, admin, home, column):
    bad = fetch(guard, notes, "a")
    relay(guard, notes, "a", "b")
    admin.revoke(run=bad.id)
    admin.revoke(origin="tool:*", until=moment())
    for junk in ("x", b"\xff", -1, 1.5, 2**63 - 1, bad.id):
        sql(home, f"UPDATE OR REPLACE links SET {column} = ?", junk)
        fresh = make_guard()
        assert "a" not in trusted(fresh, fresh.memory(notes.__wrapped__, name="notes"))


def test_a_conversation_gains_few_links_at_each_turn(guard, admin, home):
    with guard.run(prompt=f"Pay {GOOD}") as first:
        saved = first.save()
    for _ in range(30):
        guard.resume(saved, prompt="More").save()
    assert sql(home, "SELECT count(*) FROM links")[0][0] < 150
    admin.revoke(run=first.id)
    assert not guard.resume(saved).label.trusted
