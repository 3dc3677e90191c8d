import base64
import multiprocessing
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import pytest

from taintguard import Guard, GuardWarning, LedgerError
from taintguard.ledger import events, sqlite
from taintguard.ledger.cells import Cell, Cells
from taintguard.ledger.postgres import schema as postgres_schema
from tests.support import EVIL, GOOD, PAYMENTS, SUPPLIER, WEB, Notes, on_both, pays, read_both, sql, token


def save(guard, store, key="a"):
    with guard.run() as run:
        run.observe(GOOD, origin=SUPPLIER)
        guard.memory(store, name="notes").put(key, GOOD)


def origins(guard, store, key="a"):
    with guard.run() as run:
        assert guard.memory(store, name="notes").get(key) == GOOD
        return run.origins_of(GOOD)


def stored(*keys):
    store = Notes()
    for key in keys:
        store.put(key, GOOD)
    return store


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


def test_the_home_is_private(guard, home):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [home, *home.iterdir()]}
    assert modes == {
        "home": 0o700,
        **dict.fromkeys(["key", "ledger.db", "ledger.db-wal", "ledger.db-shm"], 0o600),
    }
    assert sql(home, "PRAGMA journal_mode") == [("wal",)]


def test_a_key_file_that_others_can_read_is_reported(make_guard, guard, home):
    (home / "key").chmod(0o644)
    with pytest.warns(GuardWarning, match="chmod 600"):
        make_guard()


def test_the_default_home_is_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TAINTGUARD_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    Guard().close()
    assert len(list(tmp_path.rglob("taintguard/key"))) == 1


def test_a_home_that_cannot_be_used_names_the_fix(home):
    home.write_text("a file")
    with pytest.raises(LedgerError, match="TAINTGUARD_HOME"):
        Guard()


@pytest.mark.parametrize("url", ["", "ledger.db", "postgresql+psycopg://app:pw@db/x", b"postgresql://", 1])
def test_a_ledger_that_is_no_postgresql_url_is_refused_without_showing_it(home, url):
    with pytest.raises(LedgerError, match="starts with postgresql://") as caught:
        Guard(ledger=url)
    assert "pw@" not in str(caught.value)
    assert not home.exists()


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_a_url_is_not_taken_for_a_home(tmp_path, monkeypatch, scheme):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAINTGUARD_HOME", url := f"{scheme}://app:{token()}@127.0.0.1/x")
    for home in (None, url, Path(url)):
        with pytest.raises(LedgerError, match="not a URL") as caught:
            Guard(home=home)
        assert (token() in str(caught.value), os.listdir()) == (False, [])


def start_and_save(barrier, home, ledger_url, key):
    barrier.wait()
    with Guard(PAYMENTS, home=home, ledger=ledger_url) as guard:
        save(guard, Notes(), key)


@on_both
def test_processes_that_start_together_agree_on_one_key(make_guard, home, ledger_url):
    spawn = multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(6)
    processes = [
        spawn.Process(target=start_and_save, args=(barrier, home, ledger_url, key)) for key in range(6)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    guard = make_guard()
    assert [origins(guard, stored(key), key) for key in range(6)] == [{SUPPLIER}] * 6
    assert len(sql(home, "SELECT * FROM keys")) == 1


@on_both
def test_threads_share_a_guard(guard):
    store = Notes()
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda key: save(guard, store, key) or origins(guard, store, key), range(200))
        assert list(found) == [{SUPPLIER}] * 200


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@on_both
def test_forks_share_a_guard_and_write_no_event_twice(make_guard, guard, home, ledger_url):
    def child(number):
        for key in range(20):
            save(guard, Notes(), f"{number}/{key}")

    save(guard, Notes())
    children = [multiprocessing.get_context("fork").Process(target=child, args=(n,)) for n in range(3)]
    for process in children:
        process.start()
        save(guard, Notes(), process.name)
    guard.close()  # while the children still write
    for process in children:
        process.join()
    keys = [f"{number}/{key}" for number in range(3) for key in range(20)]
    reader = make_guard()
    assert sql(home, "SELECT count(*) FROM events WHERE kind = 'write'") == [(64,)]
    assert [origins(reader, stored(key), key) for key in keys] == [{SUPPLIER}] * 60
    assert ledger_url or sql(home, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@on_both
def test_a_fork_can_go_on_with_a_run_that_another_thread_is_using(guard, run, home):
    busy = threading.Event()

    def use_run():
        with run._state.family.lock:
            busy.set()
            time.sleep(0.2)

    threading.Thread(target=use_run).start()
    busy.wait()
    child = multiprocessing.get_context("fork").Process(target=pays, args=(run, GOOD), daemon=True)
    child.start()
    child.join(60)
    pays(run, GOOD)
    guard._services.ledger.events.flush()
    assert sql(home, "SELECT count(DISTINCT number) FROM events WHERE kind = 'decision'") == [(2,)]


@on_both
def test_a_ledger_that_does_not_know_the_key_says_how_to_supply_it(make_guard, guard, home, monkeypatch):
    save(guard, store := Notes())
    key = (home / "key").read_text()
    (home / "key").unlink()
    with pytest.raises(LedgerError, match=r"no key was supplied.*TAINTGUARD_KEYS"):
        make_guard()
    monkeypatch.setenv("TAINTGUARD_KEYS", new_key())
    with pytest.raises(LedgerError, match=r"none of the keys.*TAINTGUARD_KEYS"):
        make_guard()
    for spelling in (key, base64.b64decode(key).hex()):
        monkeypatch.setenv("TAINTGUARD_KEYS", spelling)
        assert origins(make_guard(), store) == {SUPPLIER}
    assert not (home / "key").exists()


@pytest.mark.parametrize("text", ["tooshort", ",", "x" * 44])
def test_a_malformed_key_is_refused_without_showing_it(make_guard, monkeypatch, text):
    monkeypatch.setenv("TAINTGUARD_KEYS", text)
    with pytest.raises(LedgerError, match="32 bytes") as caught:
        make_guard()
    assert text == "," or text not in str(caught.value)


@on_both
def test_the_first_key_writes_and_all_keys_read(make_guard, monkeypatch):
    old, new, store = new_key(), new_key(), Notes()
    monkeypatch.setenv("TAINTGUARD_KEYS", old)
    with make_guard() as only_old:
        save(only_old, store, "old")
    monkeypatch.setenv("TAINTGUARD_KEYS", f"{new}, {old}")
    save(both := make_guard(), store, "new")
    assert origins(both, store, "old") == origins(both, store, "new") == {SUPPLIER}
    monkeypatch.setenv("TAINTGUARD_KEYS", new)
    with pytest.warns(GuardWarning, match="keys are missing"):
        only_new = make_guard()
    assert (origins(only_new, store, "old"), origins(only_new, store, "new")) == ({"unknown"}, {SUPPLIER})


def test_nothing_is_in_the_ledger_in_clear(guard, home):
    with guard.run(agent="agent-smith", principal="alice-jones", prompt="Hello") as run:
        read_both(run)
        guard.memory(Notes(), name="private-notes").put("acme-key", f"{GOOD} {EVIL} {token()} plain-words")
        pays(run, EVIL)
    guard.close()
    data = b"".join(path.read_bytes() for path in home.glob("ledger.db*"))
    names = ["agent-smith", "alice-jones", "private-notes", "acme-key", "plain-words", "evil.example"]
    assert b"decision" in data
    assert [text for text in (GOOD, EVIL, token(), *names) if text.encode() in data] == []


FORGERIES = [
    "UPDATE records SET sealed = (SELECT sealed FROM records WHERE seq = 2) WHERE seq = 1",
    f"UPDATE records SET sealed = x'{'00' * 200}'",
    "UPDATE records SET sealed = x''",
    "UPDATE records SET sealed = 'text'",
    "UPDATE records SET version = 2",
    "UPDATE records SET key_id = 'other'",
    "INSERT INTO records (address, version, key_id, sealed) SELECT address, 1, key_id, x'00' FROM records",
    "DROP TABLE records",
]


@pytest.mark.parametrize(
    ("ledger_url", "forgery"),
    [
        *((kind, forgery) for kind in ("sqlite", "postgres") for forgery in FORGERIES),
        ("sqlite", "UPDATE records SET sealed = 7"),
        ("sqlite", "UPDATE records SET sealed = CAST(x'ff' AS TEXT)"),
        ("postgres", "ALTER TABLE records ALTER sealed TYPE bigint USING 7"),
        ("postgres", "ALTER TABLE records ALTER sealed DROP NOT NULL; UPDATE records SET sealed = NULL"),
    ],
    indirect=["ledger_url"],
    ids=lambda text: text[:50],
)
def test_a_forged_record_reads_as_unknown_and_is_reported(guard, home, forgery):
    save(guard, store := Notes())
    save(guard, store, "b")
    sql(home, forgery)
    with pytest.warns(GuardWarning, match="unknown"):
        assert origins(guard, store) == {"unknown"}


@on_both
def test_when_the_ledger_is_locked_a_write_goes_ahead_redacted_with_a_warning(make_guard, rival, caplog):
    guard, store = make_guard(ledger_timeout=0.5), Notes()
    save(guard, store)
    guard._services.ledger.events.flush()
    rival.execute("BEGIN IMMEDIATE")
    assert origins(guard, store) == {SUPPLIER}
    with guard.run(prompt="Hello") as run:
        with pytest.warns(GuardWarning, match="no label.*(SQLITE_BUSY|timed out)"):
            guard.memory(store, name="notes").put("b", token())
        rival.execute("COMMIT")
        assert guard.memory(store, name="notes").get("b") == "[redacted]"
    assert "unknown" in run.label.origins
    assert "no label" in caplog.text


def test_a_look_up_times_out(make_guard, rival):
    guard, store = make_guard(ledger_timeout=0.05), Notes()
    save(guard, store)
    rival.executescript(
        """DROP TABLE records;
        CREATE VIEW records AS WITH RECURSIVE endless(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM endless)
        SELECT n AS seq, n AS address, n AS version, n AS key_id, n AS sealed FROM endless"""
    )
    with pytest.warns(GuardWarning, match="SQLITE_INTERRUPT"):
        assert origins(guard, store) == {"unknown"}


@pytest.mark.filterwarnings("ignore:Events:taintguard.GuardWarning")
@pytest.mark.parametrize(
    ("ledger_url", "fault"),
    [
        ("sqlite", lambda guard, home: guard.close()),
        ("sqlite", lambda guard, home: (home / "ledger.db").unlink()),
        ("postgres", lambda guard, home: guard.close()),
        ("postgres", lambda guard, home: sql(home, "DROP TABLE records")),
    ],
    indirect=["ledger_url"],
)
def test_no_write_loses_its_label_in_silence(guard, home, fault):
    fault(guard, home)
    with pytest.warns(GuardWarning, match="no label"):
        save(guard, store := Notes())
    assert store.get("a") == GOOD


def test_a_search_of_many_items_is_one_query(guard, monkeypatch):
    store, queries = Notes(), []
    notes = guard.memory(store, name="notes")
    with guard.run(prompt="Hello") as run:
        for number in range(50):
            notes.write(f"note {number}")
        with guard._services.ledger._measured._backend._reader.use(time.monotonic() + 5) as database:
            database.set_trace_callback(queries.append)
        assert len(notes.read()) == 50
    assert run.label.trusted
    assert sum("SELECT" in query for query in queries) == 1


def test_more_items_than_one_query_takes(guard, run, monkeypatch):
    monkeypatch.setattr(sqlite, "_PREFIXES_PER_QUERY", 7)
    notes = guard.memory({}, name="notes")
    notes.update({number: f"note {number}" for number in range(50)})
    assert len(notes.values()) == 50
    assert run.label.trusted


@on_both
def test_migrations_bring_an_old_ledger_forward_and_a_newer_one_is_refused(
    make_guard, guard, home, ledger_url, monkeypatch
):
    schema = postgres_schema if ledger_url else sqlite
    save(guard, store := Notes())
    with monkeypatch.context() as later:
        later.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ("CREATE TABLE added (n integer)",)))
        assert origins(make_guard(), store) == origins(make_guard(), store) == {SUPPLIER}
    assert sql(home, "SELECT * FROM added") == []
    with pytest.raises(LedgerError, match="newer taintguard"):
        make_guard()


def test_a_damaged_ledger_is_an_error_and_is_left_as_it_is(make_guard, home):
    home.mkdir()
    (home / "ledger.db").write_bytes(b"not a database" * 100)
    with pytest.raises(LedgerError, match="SQLITE_NOTADB"):
        make_guard()
    assert (home / "ledger.db").read_bytes() == b"not a database" * 100


@on_both
def test_each_read_write_and_decision_is_an_event_of_its_run(guard, home):
    store = stored("planted")
    notes = guard.memory(store, name="notes")
    with guard.run(agent="billing", principal="alice") as run:
        run.record("fetch_page", {"url": "evil.example"}, EVIL)
        notes.put("a", EVIL)
        notes.read()
        decision = run.check("pay_invoice", {"iban": EVIL.lower()})
    ledger = guard._services.ledger
    logged = ledger.events_of(run.id)
    assert [(event.number, event.kind) for event in logged] == list(
        enumerate(["start", "result", "write", "read", "decision", "end"])
    )
    start, result, write, read, decided, _ = (event.details for event in logged)
    assert (start["agent"], start["principal"], result["origin"]) == ("billing", "alice", WEB)
    assert (write["store"], write["items"], write["labelled"]) == ("notes", 1, 1)
    assert (read["items"], read["labelled"], read["records"]) == (2, 1, write["records"])
    assert (decided["tool"], decided["verdict"], decided["reasons"]) == (
        "pay_invoice",
        "block",
        list(decision.reasons),
    )
    assert len(decided["values"]) == 1
    assert set(decided["values"]) < set(write["values"])  # which has the key too

    sql(home, "UPDATE events SET at = at + 1 WHERE kind = 'read'")
    assert [event is None for event in ledger.events_of(run.id)] == [False] * 3 + [True] + [False] * 2


@on_both
def test_events_of_a_kind_come_in_pages_from_a_time(guard, monkeypatch):
    for backend in ("sqlite", "postgres"):
        monkeypatch.setattr(f"taintguard.ledger.{backend}.EVENTS_PER_PAGE", 3)
    ledger = guard._services.ledger
    for number in range(30):
        ledger.events.add(events.Event("run", number, number, "odd" if number % 2 else "even", {}))
    ledger.events.flush()
    assert [event.number for event in ledger.events_of_kind("odd", since=9)] == list(range(9, 30, 2))


def cells_of(guard):
    ledger = guard._services.ledger
    return Cells(ledger.backend, ledger.keys, "test"), time.monotonic() + 60


@on_both
def test_cells_can_be_many_or_large(guard):
    cells, deadline = cells_of(guard)
    saved = {str(number): Cell(b"%d" % number) for number in range(999)} | {"big": Cell(os.urandom(20 << 20))}
    cells.change(saved, lambda old: saved, deadline)
    assert cells.read(saved, deadline) == saved
    cells.change(saved, lambda old: {"7": old["8"]}, deadline)
    assert (list(cells.all(deadline)), cells.read([], deadline)) == ([Cell(b"8")], {})


@on_both
def test_a_change_that_raises_changes_nothing_and_an_expired_cell_is_deleted(guard, home):
    cells, deadline = cells_of(guard)
    cells.change("ab", lambda old: {"a": Cell(b"kept"), "b": Cell(b"expired", 1)}, deadline)
    with pytest.raises(ZeroDivisionError):
        cells.change("ac", lambda old: 1 / 0, deadline)
    assert cells.read("abc", deadline) == {"a": Cell(b"kept")}
    cells.change("d", lambda old: old, deadline)
    assert sql(home, "SELECT count(*) FROM cells") == [(1,)]


@on_both
def test_changes_to_overlapping_new_cells_are_exact_in_any_order(make_guard):
    shared = [cells_of(make_guard()) for _ in range(2)]

    def add_one(turn):
        cells, deadline = shared[turn % 2]
        names = [f"{turn // 6} {name}" for name in list(permutations("abc"))[turn % 6]]
        cells.change(names, lambda old: {n: Cell(old.get(n, [b""])[0] + b"1") for n in names}, deadline)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(120)))
    cells, deadline = shared[0]
    assert list(cells.all(deadline)) == [Cell(b"111111")] * 60


def test_events_are_batched_kept_through_a_fault_and_bounded(monkeypatch):
    monkeypatch.setattr(events, "BATCH_SECONDS", 60)
    monkeypatch.setattr(events, "MAX_WAITING", 3)
    batches, faults = [], [LedgerError("down")]

    def write(batch):
        if faults:
            raise faults.pop()
        batches.append(list(batch))

    queue = events.EventQueue(write)
    for number in range(3):
        queue.add(number)
    with pytest.warns(GuardWarning, match="could not be written"):
        queue.flush()
    with pytest.warns(GuardWarning, match="dropped"):
        queue.add(3)
    queue.close()
    assert batches == [[0, 1, 2]]


@pytest.mark.parametrize("ending", ["", "import os, time; time.sleep(3); os._exit(0)"])
@on_both
def test_events_are_written_without_close(home, ledger_url, ending):
    code = f"import taintguard; run = taintguard.Guard(ledger={ledger_url!r}).run()\n{ending}"
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stderr == b""
    assert sql(home, "SELECT kind FROM events") == [("start",)]


def test_a_batch_that_cannot_be_encoded_holds_up_no_later_one():
    written = []
    queue = events.EventQueue(lambda batch: written.extend(each.kind.encode() for each in batch))
    queue.add(events.Event("run", 0, 0, "\ud800", {}))
    with pytest.warns(GuardWarning, match="A batch of events is lost: UnicodeEncodeError"):
        queue.flush()
    queue.add(events.Event("run", 1, 0, "end", {}))
    queue.close()
    assert written == [b"end"]
