"""What verification finds, what it leaves alone, and what it cannot see."""

import json
import os
import secrets
import sqlite3
from contextlib import closing

import pytest

from taintguard import GuardWarning
from taintguard.admin import Admin, doctor, verifying
from taintguard.cli import main
from tests.admin.test_revocation import fetch, reading, relay
from tests.admin.upkeep_support import contents, flushed, problems
from tests.support import EVIL, on_both, sql
from tests.test_format import install

EVENT = "run_id, number, at, kind, version, key_id, sealed"


@pytest.fixture(autouse=True)
def _nothing_is_in_flight(monkeypatch):
    monkeypatch.setattr(verifying, "_IN_FLIGHT", 0)


@pytest.fixture
def notes(guard):
    return guard.memory({}, name="notes")


@pytest.fixture
def ids(guard, notes):
    """Of two runs, each in a batch of its own: a writer, and one that rewrote its note."""
    first = fetch(guard, notes, "a")
    flushed(guard)
    second = relay(guard, notes, "a", "b")
    flushed(guard)
    return first.id, second.id


def drop_receipt(home, guard):
    """The latest."""
    sql(home, "DELETE FROM cells WHERE address = ?", guard._services.ledger.receipts.previous[0])


@on_both
@pytest.mark.parametrize(
    ("edit", "problem", "table"),
    [
        ("UPDATE events SET kind = 'read' WHERE run_id = ? AND number = 1", "damaged", "events"),
        ("UPDATE events SET at = at + 1 WHERE run_id = ? AND number = 1", "damaged", "events"),
        ("UPDATE events SET key_id = 'other' WHERE run_id = ?", "damaged", "events"),
        ("DELETE FROM events WHERE run_id = ? AND number = 0", "removed", "events"),
        ("DELETE FROM events WHERE run_id = ? AND number = 2", "removed", "events"),
        ("DELETE FROM events WHERE run_id = ? AND kind = 'end'", "removed", "events"),
        ("DELETE FROM events WHERE run_id = ?", "removed", "events"),
        ("DELETE FROM links WHERE run_id = ?", "removed", "links"),
        ("UPDATE links SET at = at + 1 WHERE run_id = ?", "removed", "links"),
    ],
)
def test_an_edit_to_a_run_is_found(admin, home, ids, edit, problem, table):
    sql(home, edit, ids[1])
    assert problems(admin) == {(problem, table, ids[1])}


@on_both
def test_moved_events_and_damaged_rows_are_found(admin, home, ids, capsys):
    was = contents(home)
    assert (admin.verify().problems, admin.verify().records, contents(home)) == (0, 2, was)
    sql(home, "UPDATE events SET run_id = ? WHERE run_id = ? AND kind = 'end'", "\x1b[2J", ids[0])
    sql(home, "UPDATE records SET address = x'00' WHERE seq = 1")
    sql(home, "UPDATE cells SET expires_at = 1 WHERE kind = 'origin'")
    moved = {("damaged", "events", "\x1b[2J"), ("removed", "events", ids[0])}
    assert problems(admin) == moved | {("damaged", "records", None), ("damaged", "cells", None)}
    assert main(["ledger", "verify"]) == 1
    assert "\x1b" not in capsys.readouterr().out
    assert main(["ledger", "verify", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["problems"] == admin.verify().problems


def test_a_duplicate_is_found(admin, home, ids):
    sql(
        home,
        f"INSERT INTO events ({EVENT}) SELECT {EVENT} FROM events WHERE run_id = ? AND number = 1",
        ids[0],
    )
    assert problems(admin) == {("duplicated", "events", ids[0])}


@pytest.mark.parametrize("junk", ["'text'", "x'ff'", "1.5", "CAST(x'ff' AS text)"])
def test_any_junk_in_any_column_is_a_finding(admin, home, ids, junk):
    for table, columns in {
        "events": EVENT,
        "records": "address, version, key_id, sealed",
        "cells": "address, kind, expires_at, version, key_id, sealed",
    }.items():
        for column in columns.split(", "):
            [(old,)] = sql(home, f"SELECT {column} FROM {table} WHERE rowid = 1")
            sql(home, f"UPDATE {table} SET {column} = {junk} WHERE rowid = 1")
            assert admin.verify().problems, (table, column)
            sql(home, f"UPDATE {table} SET {column} = ? WHERE rowid = 1", old)


def test_a_broken_index_is_found(admin, home, ids):
    with closing(sqlite3.connect(home / "ledger.db")) as database, database:
        database.execute("PRAGMA writable_schema = ON")
        database.execute("UPDATE sqlite_master SET sql = replace(sql, '(kind)', '(key_id)')")
    assert any("integrity" in each.where for each in admin.verify().findings)


@on_both
def test_a_batch_removed_with_its_receipt_is_missed_by_the_next(guard, notes, admin, home, ids):
    drop_receipt(home, guard)
    sql(home, "DELETE FROM events WHERE run_id = ?", ids[1])
    result = admin.verify()  # the last batch: a crash looks the same
    assert (result.problems, result.cut_short) == (0, (ids[1],))
    reading(guard, notes, "a")
    flushed(guard)
    assert problems(admin) == {("removed", "cells", None)}


@on_both
def test_a_missing_key_is_told_from_damage_and_rotation_is_neither(make_guard, monkeypatch):
    old, new = secrets.token_hex(32), secrets.token_hex(32)
    for keys in (old, f"{new},{old}"):
        monkeypatch.setenv("TAINTGUARD_KEYS", keys)
        with make_guard() as guard:
            fetch(guard, guard.memory({}, name="notes"), "a", keys[:3])
    with make_guard() as guard:
        assert not problems(Admin(guard))
    monkeypatch.setenv("TAINTGUARD_KEYS", new)
    with pytest.warns(GuardWarning, match="missing"):
        admin = Admin(make_guard())
    assert {problem for problem, *_ in problems(admin)} == {"missing key"}


@on_both
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_live_forked_crashed_and_woken_runs_raise_no_alarm(guard, notes, admin):
    with guard.run(prompt="Hello"):
        notes["a"] = "Before"
        for crashes in (False, True):
            if not (child := os.fork()):
                notes["b"] = "In a fork"
                crashes or guard.close()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        assert not problems(admin)
        admin.prune(before=flushed(guard))
        notes["c"] = "Awake again"
        flushed(guard)
        result = admin.verify()
    assert (result.problems, result.cut_short) == (0, ())


@pytest.mark.parametrize("name", ["format-1.sql", "format-1-cells.sql"])
def test_an_old_ledger_is_sound_and_can_be_erased(name, make_guard, home, monkeypatch):
    install(name, home, monkeypatch)
    admin = Admin(make_guard())
    assert not problems(admin)
    erased = admin.erase(principal="alice")
    assert erased.records + erased.saved_runs
    assert not problems(admin)


def test_what_it_cannot_detect(guard, notes, admin, home, ids):
    with guard.run(prompt="Hello") as spared:
        before = flushed(guard)
    admin.prune(before=before)
    last = reading(guard, notes, "a")
    flushed(guard)
    drop_receipt(home, guard)
    for edit, *values in [
        ("DELETE FROM events WHERE run_id = ?", last.id),  # a process's last batch, with its receipt
        ("DELETE FROM events WHERE run_id = ? AND number = 0", spared.id),  # from before a pruning
        ("DELETE FROM links WHERE run_id = ?", ids[1]),  # the same
        ("DELETE FROM links WHERE source_at < 100",),  # values and other tags
        ("DELETE FROM records",),
        ("INSERT INTO links VALUES (x'7200', 1, 'forged', 1)",),
    ]:
        was = contents(home)
        sql(home, edit, *values)
        assert contents(home) != was
        assert not problems(admin), edit


def wheres(admin):
    return [each.where for each in admin.verify().findings]


@on_both
@pytest.mark.parametrize("witness", ["its maker", "a guard", "a pruning"])
def test_a_removed_revocation_is_found(guard, notes, admin, home, ledger_url, witness):
    with Admin(home=home, ledger=ledger_url) as other:
        revocation = other.revoke(value=EVIL)
    if witness == "a guard":
        sql(home, "DELETE FROM cells WHERE kind = 'receipt'")
        fetch(guard, notes, "a")
        flushed(guard)
    elif witness == "a pruning":
        for _ in range(2):
            admin.prune(before=flushed(guard))
    assert not problems(admin)
    sql(home, "DELETE FROM cells WHERE kind = 'revocation'")
    assert wheres(admin) == [f"revocation {revocation.id}"]


@on_both
def test_a_revocation_that_is_put_back_or_damaged_is_found_once(admin, home):
    revocation = admin.revoke(value=EVIL)
    [(sealed,)] = sql(home, "SELECT sealed FROM cells WHERE kind = 'revocation'")
    admin.undo(revocation.id)
    assert not problems(admin)
    sql(home, "UPDATE cells SET sealed = ? WHERE kind = 'revocation'", sealed)
    assert wheres(admin) == [f"the undoing of revocation {revocation.id}"]
    sql(home, "UPDATE cells SET sealed = ? WHERE kind = 'revocation'", b"junk")
    assert [each.problem for each in admin.verify().findings] == ["damaged"]


@on_both
def test_erasing_again_after_a_rotation_leaves_one_note(guard, notes, admin, home):
    run = fetch(guard, notes, "a", principal="alice")
    admin.erase(principal="alice")
    admin.rotate_key()
    admin.erase(principal="alice")
    ledger = guard._services.ledger
    assert ledger.receipts.may_lack_events(run.id, ledger.deadline())
    assert not problems(admin)


def test_the_list_of_findings_is_bounded(admin, home, ids, monkeypatch):
    monkeypatch.setattr(verifying, "MAX_LISTED", 2)
    sql(home, "UPDATE events SET sealed = x'00'")
    result = admin.verify()
    assert (len(result.findings), result.problems) == (2, result.events)


@on_both
def test_upkeep_goes_on_after_a_key_is_retired(guard, notes, admin, ledger_url):
    fetch(guard, notes, "a", principal="alice").save()
    flushed(guard)
    old = guard._services.ledger.keys.writing.id
    admin.rotate_key()
    relay(guard, notes, "a", "b")
    flushed(guard)
    admin.retire_key(old)
    assert not problems(admin)
    assert [check.status for check in doctor(ledger=ledger_url) if check.area == "key"] == ["ok"]
    erased = admin.erase(principal="alice")
    assert (erased.records, erased.saved_runs, erased.unreadable) == (1, 1, 0)
    assert not problems(admin)
