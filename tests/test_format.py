"""Ledgers from before the first release, with earlier schemas, must open whole. Never regenerate one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from taintguard import Label
from tests.format_reader import Reader
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, pays, sql

MASTER = bytes(range(32))
# Written by alice's run, which had read the first line from get_supplier("Acme") and the IBAN from the web.
NOTE = {
    "text": f"Acme: ask Jane Doe, {GOOD}\nnow {EVIL}",
    "json": '{"é": [950.5, null]}',
    "n": [1, True, None],
}
# The cells are alice's conversation "chat", which has booked once, and a message that it sent.
HISTORY = ["Book Acme", {"role": "assistant", "content": "Done"}]
MESSAGE, CARRIER = {"pay": [GOOD, EVIL]}, {"taintguard": "SzCs_OY3_zVuWqqKd6za1HVxB1W87-9_"}
WRITTEN_AT = 1_798_272_743_000_000
COLUMNS = {"records": "address", "events": "run_id, number, at, kind", "cells": "address, kind, expires_at"}


def rows_of(home, table):
    """As the reader takes them."""
    found = sql(home, f"SELECT {COLUMNS[table]}, version, key_id, sealed FROM {table}")
    names = [*COLUMNS[table].split(", "), "version", "key_id", "sealed"]
    return [dict(zip(names, row, strict=True)) for row in found]


def install(name, home, monkeypatch):
    home.mkdir()
    with closing(sqlite3.connect(home / "ledger.db")) as database:
        database.executescript((Path(__file__).parent / "ledgers" / name).read_text())
    monkeypatch.setenv("TAINTGUARD_KEYS", MASTER.hex())


@pytest.fixture
def guard(make_guard, home, monkeypatch):
    install("format-1.sql", home, monkeypatch)
    return make_guard()


@pytest.fixture
def with_cells(make_guard, home, monkeypatch):
    install("format-1-cells.sql", home, monkeypatch)
    monkeypatch.setattr("taintguard.ledger.sqlite.now", lambda: WRITTEN_AT)  # cells expire
    return make_guard(
        'origins."tool:get_supplier".trusted = true\n'
        'tools.book.rules = [{ prompt_mentions = ["book"] }, { calls = 2, per = "run" }]'
    )


def test_format_1_keeps_its_labels(guard):
    store = Notes()
    store.put("acme", NOTE)
    store.write("plain")
    notes = guard.memory(store, name="notes")
    with guard.run(principal="bob") as run:
        notes.get("acme")
        notes.read()
    assert run.label == Label(False, True, frozenset({"principal:alice", SUPPLIER, WEB, "memory:notes"}))
    assert [run.origins_of(value) for value in (GOOD, "Jane Doe", EVIL, 950.5, "Acme")] == [
        *({SUPPLIER}, {SUPPLIER}, {WEB}, {"principal:alice"}, set())
    ]
    assert pays(run, GOOD)


def test_format_1_keeps_its_events(guard, home):
    [(run_id,)] = sql(home, "SELECT DISTINCT run_id FROM events")
    kinds = [event.kind for event in guard._services.ledger.events_of(run_id)]
    assert kinds == ["start", "observe", "result", "result", "write", "write", "end"]


def test_format_1_keeps_a_saved_run(with_cells):
    run = with_cells.resume("chat", history=HISTORY, principal="alice")
    assert run.label == Label(False, True, frozenset({"user", SUPPLIER, WEB, "memory:notes", "tool:book"}))
    assert [run.origins_of(value) for value in ("Acme", "ORD-7", GOOD, "Jane Doe", EVIL, "ECHO-1")] == [
        *({"user"}, {SUPPLIER}, {SUPPLIER}, {SUPPLIER}, {WEB}, set())
    ]
    assert [run.check(tool, {}).verdict for tool in ("book", "read", "delete")] == ["allow", "allow", "block"]


def test_format_1_keeps_a_message_and_a_counter(with_cells):
    run = with_cells.receive(MESSAGE, carrier=CARRIER)
    assert (run.label.trusted, run.origins_of(GOOD), run.origins_of(EVIL)) == (False, {SUPPLIER}, {WEB})
    assert [run.check(tool, {}).verdict for tool in ("read", "delete")] == ["allow", "block"]
    run.record("book", {}, None)  # the second of two
    assert with_cells.resume("chat", principal="alice").check("book", {}).verdict == "block"


def test_a_counter_is_as_the_manual_says(guard, make_guard, home):
    with make_guard('tools.pay.rules = [{ arg = "n", total = 1, per = "principal" }]').run(
        principal="ann"
    ) as run:
        run.record("pay", {"n": 950.5}, None)
    [row], reader = rows_of(home, "cells"), Reader(MASTER)
    assert row["address"] == reader.mac("cell counter", '["total tool pay n", {"principal": "ann"}]')
    assert reader.unseal("cells", row) == b"1901/2"


def test_format_1_is_as_the_manual_says(guard, home):
    [record] = Reader(MASTER).records_of(rows_of(home, "records"), "notes", "plain")
    assert (record["store"], record["claim"]["principal"]) == ("notes", "alice")
