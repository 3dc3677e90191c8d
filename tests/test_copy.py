"""`taintguard ledger copy`."""

import json
import os
import sqlite3
import sys
from contextlib import closing

import pytest

from taintguard import GuardWarning, ask_in_queue
from taintguard.cli import main
from taintguard.ledger import copying
from taintguard.ledger.backend import COLUMNS
from tests.support import EVIL, GOOD, ROOT, SUPPLIER, WEB, InPostgres, Notes, noise, sql
from tests.test_approvals import POLICY, queued
from tests.test_format import MASTER, NOTE
from tests.test_ledger import new_key, origins, save

LIMIT = 'tools.pay.rules = [{ calls = 2, per = "day" }]'


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


def copy(url, *args):
    return main(["ledger", "copy", "--to", url, *args])


def in_postgres(url, statement):
    with closing(InPostgres(url)) as database:
        return database.execute(statement)


def test_every_label_count_and_approval_reads_the_same(make_guard, home, url, capsys, monkeypatch):
    monkeypatch.setattr(copying, "_BATCH_ROWS", 2)
    asker, _, request = queued(make_guard, EVIL)
    with make_guard(LIMIT) as guard:
        store = Notes()
        for key in range(10):
            save(guard, store, key)
        guard.run().record("pay", {}, None)
    asker.close()
    before = (home / "ledger.db").read_bytes()
    assert copy(url, "--json") == 0
    assert (home / "ledger.db").read_bytes() == before
    shown = capsys.readouterr()
    assert {name for (name,) in sql(home, "SELECT tbl_name FROM sqlite_master")} == set(COLUMNS)
    for table, columns in COLUMNS.items():
        order = {"cells": "address", "links": "1, 2, 3, 4"}.get(table, "%s")
        select = f"SELECT {', '.join(columns)} FROM {table} ORDER BY {order}"
        assert (rows := sql(home, select.replace("%s", "rowid"))) == in_postgres(
            url, select.replace("%s", "seq")
        )
        assert json.loads(shown.out)[table] == len(rows) > 0
    assert ("\r" in shown.err, len(shown.err.splitlines()), shown.err[-7:]) == (False, 11, "(100%)\n")

    moved = make_guard(LIMIT, ledger=url)
    save(moved, store, "later")
    assert [origins(moved, store, key) for key in store.rows] == [{SUPPLIER}] * 11
    assert moved.run().check("pay", {}).verdict == "allow"
    moved.run().record("pay", {}, None)
    assert moved.run().check("pay", {}).verdict == "block"
    assert main(["approvals", "approve", request.id, "--ledger", url]) == 0
    assert make_guard(POLICY, approver=ask_in_queue, ledger=url).tool(lambda to, memo=None: to, name="pay")(
        EVIL
    )


def test_a_draft_from_the_copy_is_the_same(make_guard, url, capsys):
    with make_guard(None) as guard, guard.run(prompt=f"Pay {GOOD}") as run:
        run.check("pay", {"iban": GOOD})
    assert copy(url) == 0
    capsys.readouterr()
    drafts = [
        main(["policy", "suggest", *args]) or capsys.readouterr().out for args in ([], ["--ledger", url])
    ]
    assert drafts[0] == drafts[1]
    assert "iban" in drafts[1]


def test_format_1_is_copied_and_not_migrated(make_guard, home, url, monkeypatch, capsys):
    home.mkdir()
    with closing(sqlite3.connect(home / "ledger.db")) as database:
        database.executescript((ROOT / "tests/ledgers/format-1.sql").read_text())
    with monkeypatch.context() as terminal:
        terminal.setenv("TAINTGUARD_LEDGER", url)
        terminal.setattr(sys.stderr, "isatty", lambda: True)
        assert main(["ledger", "copy"]) == 0
    shown = capsys.readouterr()
    assert shown.out.startswith("Copied 1 key, 2 records, 7 events, 0 cells, 0 links.")
    assert shown.err.endswith("\rCopying: 10 of 10 rows (100%)\n")
    assert (sql(home, "PRAGMA user_version"), os.listdir(home)) == ([(1,)], ["ledger.db"])
    monkeypatch.setenv("TAINTGUARD_KEYS", MASTER.hex())
    guard = make_guard(ledger=url)
    with guard.run() as run:
        store = Notes()
        store.put("acme", NOTE)
        guard.memory(store, name="notes").get("acme")
    assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({SUPPLIER}, {WEB})


def test_a_destination_may_have_been_opened_but_not_used(make_guard, guard, url, tmp_path, capsys):
    save(guard, store := Notes())
    make_guard(home=tmp_path / "other", ledger=url).close()  # with a key of its own
    assert [copy(url), copy(url)] == [0, 1]
    assert "already holds" in capsys.readouterr().err
    assert origins(make_guard(ledger=url), store) == {SUPPLIER}
    assert in_postgres(url, "SELECT count(*) FROM records") == [(1,)]


def test_a_guard_that_waits_at_the_destination_keeps_its_newer_key(make_guard, guard, home, url, monkeypatch):
    save(guard, store := Notes())
    monkeypatch.setenv("TAINTGUARD_KEYS", f"{new_key()},{(home / 'key').read_text()}")
    waiting = make_guard(ledger=url)
    assert copy(url) == 0
    assert (origins(waiting, store), in_postgres(url, "SELECT count(*) FROM keys")) == ({SUPPLIER}, [(2,)])


def test_a_copy_is_of_one_moment_and_is_all_or_nothing(guard, home, url):
    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    save(guard, Notes())
    with pytest.raises(KeyboardInterrupt):
        copying.copy_ledger(home / "ledger.db", url, 30, interrupt)
    assert in_postgres(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()") == []
    copying.copy_ledger(home / "ledger.db", url, 30, lambda done, total: save(guard, Notes(), done))
    assert in_postgres(url, "SELECT count(*) FROM records") == [(1,)]


@pytest.mark.parametrize(
    "damage",
    [
        "address, 'one', x'ff', 7",
        "address, version, key_id || char(0), sealed",
        "address, version, CAST(x'ff' AS TEXT), sealed",
        "CAST(address || randomblob(9000) AS BLOB), version, key_id, sealed",
    ],
)
def test_a_damaged_record_still_counts_against_its_item(make_guard, guard, home, url, damage):
    save(guard, store := Notes())
    sql(home, f"INSERT INTO records SELECT NULL, {damage} FROM records")
    sql(home, "INSERT INTO events VALUES (NULL, hex(randomblob(9000)), 0, 0, 'start', 1, '', x'')")
    assert copy(url) == 0
    with pytest.warns(GuardWarning, match="unknown"):
        assert origins(make_guard(ledger=url), store) == {"unknown"}


def test_a_source_that_is_missing_newer_or_no_ledger_is_refused(make_guard, home, url, capsys):
    assert (copy(url), home.exists()) == (1, False)
    make_guard().close()
    sql(home, "PRAGMA user_version = 99")
    assert copy(url) == 1
    (home / "ledger.db").write_bytes(b"not a database" * 100)
    assert (copy(url), copy("sqlite:///x")) == (1, 1)
    errors = capsys.readouterr().err.splitlines()
    for error, part in zip(errors, ["no ledger", "newer", "NOTADB", "starts with"], strict=True):
        assert part in error


@pytest.mark.parametrize("command", [["ledger", "copy"], ["approvals"]])
def test_a_misplaced_url_is_not_shown(capsys, command):
    with pytest.raises(SystemExit):
        main([*command, f"postgresql://app:{noise(20)}@127.0.0.1/x"])
    assert noise(20) not in capsys.readouterr().err
