"""What only PostgreSQL has to get right. Tests marked `on_both` cover what it shares with SQLite."""

import gc
import multiprocessing
import os
import select
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from taintguard import Guard, GuardWarning, LedgerError
from taintguard.ledger.backend import CellRow, EventRow, RecordRow
from taintguard.ledger.postgres import PostgresBackend
from taintguard.ledger.postgres import pool as postgres_pool
from taintguard.ledger.postgres.schema import MIGRATIONS
from tests.servers import free_port, running_postgres
from tests.support import SUPPLIER, Notes, noise, sql
from tests.test_ledger import new_key, origins, save, stored

pytestmark = pytest.mark.parametrize("ledger_url", ["postgres"], indirect=True)


def soon(seconds=30):
    return time.monotonic() + seconds


def cell(address, sealed=b"", expires_at=None):
    return CellRow(address, "test", expires_at, 1, "key", sealed)


class Relay:
    """Stands before the server. It counts round trips, and can fall silent, hang up or lose an answer."""

    def __init__(self, port, url):
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.url = url.replace(f":{port}/", f":{self._listener.getsockname()[1]}/")
        self.round_trips, self.is_silent, self.loses_a_commit = 0, False, False
        self.hangs_up_on, self.hang_ups, self.clients = None, 0, []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            speaker = server
            self.clients.append(client)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                end = select.select([client, server], [], [])[0][0]
                while self.is_silent:
                    time.sleep(0.01)
                if not (data := end.recv(1 << 20)):
                    return
                if end is server and self.loses_a_commit and b"COMMIT" in data:
                    self.loses_a_commit = False
                    return
                if self.hangs_up_on and self.hangs_up_on in data:
                    self.hang_ups += 1
                    return
                self.round_trips += end is client and speaker is server
                speaker = end
                (server if end is client else client).sendall(data)

    def close(self):
        self.is_silent = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def relay(postgres, ledger_url):
    with closing(Relay(postgres.port, ledger_url)) as relay:
        yield relay


@pytest.fixture
def backend(relay):
    with closing(PostgresBackend(relay.url, soon())) as backend:
        backend.key_ids(soon())  # so that both of its pools are connected
        yield backend


def open_at_once(barrier, url):
    barrier.wait()
    Guard(ledger=url).close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_create_the_ledger_together_beside_the_applications_tables(ledger_url, home, monkeypatch):
    monkeypatch.setenv("TAINTGUARD_KEYS", new_key())
    url = ledger_url + "%20-cdefault_transaction_isolation%3Dserializable"
    with psycopg.connect(url) as database:
        database.execute("CREATE TABLE records (mine text); CREATE TABLE events (mine text)")
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(8)
    processes = [fork.Process(target=open_at_once, args=(barrier, url)) for _ in range(8)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0] * 8
    assert sql(home, "SELECT count(*) FROM keys, taintguard_migrations") == [(len(MIGRATIONS),)]
    assert not home.exists()


def test_a_second_machine_needs_the_key(make_guard, guard, home, tmp_path, monkeypatch, ledger_url):
    save(guard, store := Notes())
    with pytest.raises(LedgerError, match="no key was supplied"):
        make_guard(home=tmp_path / "other")
    monkeypatch.setenv("TAINTGUARD_KEYS", (home / "key").read_text())
    other = make_guard(home=tmp_path / "other", ledger=ledger_url.replace("postgresql:", "postgres:"))
    assert origins(other, store) == {SUPPLIER}
    assert ((tmp_path / "other").exists(), os.listdir(home)) == (False, ["key"])


def test_a_role_needs_only_the_rights_in_the_manual(make_guard, home, ledger_url):
    [(schema,)] = sql(home, "SELECT current_schema()")
    sql(home, f"CREATE ROLE {schema} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {schema}")
    url = ledger_url.replace("tests@", f"{schema}@")
    with pytest.raises(LedgerError, match="lacks a right"):
        make_guard(ledger=url)
    PostgresBackend(ledger_url, soon()).close()
    sql(home, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}")
    guard = make_guard('tools.pay.rules = [{ calls = 1, per = "day" }]', ledger=url)
    for _ in range(2):
        save(guard, store := Notes())
    guard.run().record("pay", {}, None)
    assert (origins(guard, store), guard.run().check("pay", {}).verdict) == ({SUPPLIER}, "block")


def test_a_search_of_any_size_is_one_round_trip_through_the_index(backend, relay, home):
    rows = [RecordRow(os.urandom(49), 1, "key", b"%d" % number) for number in range(20_000)]
    backend.add_records(rows, [()] * len(rows), soon())
    for size in (1, *[50] * 8, 20_000):
        relay.round_trips = 0
        found = backend.find_records([row.address[:32] for row in rows[:size]], soon())
        assert (found, relay.round_trips) == ([[row] for row in rows[:size]], 1)
    backend.close()  # the server counts scans as a connection ends
    scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelid = to_regclass(?) AND idx_scan > 20400"
    deadline = soon()
    while not sql(home, scans, "taintguard_records_by_address"):
        assert time.monotonic() < deadline


def test_a_write_is_one_round_trip_and_a_change_two(backend, relay):
    relay.round_trips = 0
    [committed] = backend.add_records([RecordRow(b"a", 1, "key", b"")], [[b"a"]], soon())
    assert relay.round_trips == 1
    backend.change_cells([b"a", b"b"], lambda rows: [cell(b"a"), cell(b"b")], soon())
    assert (relay.round_trips, committed.earlier) == (3, [])


def test_the_round_trips_in_the_manual(make_guard, relay, monkeypatch):
    for name in ("events.BATCH_SECONDS", "keys.SYNC_SECONDS", "revocations.FRESH_SECONDS"):
        monkeypatch.setattr(f"taintguard.ledger.{name}", 3600)
    guard = make_guard(ledger=relay.url)
    notes = guard.memory(Notes(), name="notes")

    def trips(method, *args):
        relay.round_trips = 0
        method(*args)
        return relay.round_trips

    with guard.run(prompt="Take notes"):
        assert [trips(notes.put, key, key) for key in "abb"] == [2, 1, 2]
        assert (trips(notes.get, "a"), trips(notes.read)) == (1, 1)


@pytest.mark.parametrize(("setting", "waits"), [("off", ["off", "on"]), ("local", ["local", "local"])])
def test_only_a_first_record_need_not_wait_for_the_disk(ledger_url, home, setting, waits):
    with closing(PostgresBackend(f"{ledger_url}%20-csynchronous_commit%3D{setting}", soon())) as backend:
        sql(home, "ALTER TABLE records ADD waits text DEFAULT current_setting('synchronous_commit')")
        for address in (bytes(32) + b"one key", bytes(32) + b"another"):
            backend.add_records([RecordRow(address, 1, "key", address)], [[address]], soon())
    assert [each for (each,) in sql(home, "SELECT waits FROM records ORDER BY seq")] == waits


def test_a_replica_is_passed_over_since_it_may_lack_a_revocation(make_guard, postgres, ledger_url):
    with running_postgres() as replica:
        make_guard(ledger=replica.url("postgres")).close()
        replica.stop()
        Path(replica.folder, "standby.signal").touch()
        replica.start()
        with pytest.raises(LedgerError, match="hot standby"):
            make_guard(ledger=replica.url("postgres"))
        both = ledger_url.replace("@", f"@127.0.0.1:{replica.port},")
        save(make_guard(ledger=both), store := Notes())
    assert origins(make_guard(), store) == {SUPPLIER}


@pytest.mark.skipif(sys.platform != "linux", reason="the options have other names elsewhere")
def test_an_idle_connection_to_a_host_that_is_gone_ends_within_a_minute(backend):
    options = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT
    with backend._reader.transaction(soon()) as (used, _), socket.socket(fileno=os.dup(used.fileno())) as end:
        idle, interval, count = (end.getsockopt(socket.IPPROTO_TCP, each) for each in options)
    assert idle + interval * count <= 60


def test_a_pooler_that_hangs_up_on_every_query_is_not_flooded(backend, relay):
    relay.hangs_up_on = b"BEGIN"
    with pytest.raises(LedgerError, match="was lost"):
        backend.key_ids(soon(1))
    assert 1 <= relay.hang_ups <= 10


def test_a_restart_fails_no_call(make_guard, postgres):
    guard = make_guard('tools.pay.rules = [{ calls = 2, per = "day" }]', ledger_timeout=60)
    pay, store = guard.tool(lambda: "paid", name="pay"), Notes()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: save(guard, store, key) or origins(guard, store, key), range(20)))
        pay()
        postgres.stop()
        try:
            waiting = pool.submit(origins, guard, store, 0)
        finally:
            postgres.start()
        assert waiting.result() == {SUPPLIER}
    save(guard, store)
    assert (origins(guard, store), pay()) == ({SUPPLIER}, "paid")
    assert guard.run().check("pay", {}).verdict == "block"


def test_a_commit_whose_answer_is_lost_is_repeated_only_if_that_is_harmless(backend, relay):
    relay.loses_a_commit = True
    backend.add_events([event := EventRow("run", 0, 0, "start", 1, "key", b"")], soon())
    assert (backend.events_of("run", soon()), relay.loses_a_commit) == ([event], False)

    relay.loses_a_commit = True
    with pytest.raises(LedgerError, match="was lost"):
        backend.change_cells([b"a"], lambda rows: [cell(b"a", b"%d" % len(rows))], soon())
    assert backend.find_cells([b"a"], soon()) == [cell(b"a", b"0")]


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_record_that_is_sent_again_replaces_or_is_withdrawn_like_any_other(backend, relay, is_taken):
    old, new = (RecordRow(b"a", 1, "key", sealed) for sealed in (b"old", b"new"))
    backend.add_records([old], [[b"a"]], soon())
    relay.loses_a_commit = True
    [committed] = backend.add_records([new], [[b"a"]], soon())
    backend.remove_records(committed.earlier if is_taken else [committed.added], soon())
    assert (backend.find_records([b"a"], soon()), relay.loses_a_commit) == (
        [[new if is_taken else old]],
        False,
    )


def test_a_record_that_is_sent_again_waits_for_a_first_copy_that_is_still_on_its_way(backend, relay, home):
    def wait_for(waiting):
        deadline = soon()
        while sql(home, "SELECT count(*) FROM pg_locks WHERE NOT granted") != [(waiting,)]:
            assert time.monotonic() < deadline

    # Holds a write up in its commit, as a slow disk or replica would.
    sql(
        home,
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON records INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION stall()""",
    )
    with ThreadPoolExecutor() as pool, psycopg.connect(relay.url) as disk:
        disk.execute("SELECT pg_advisory_xact_lock(1)")
        writing = pool.submit(backend.add_records, [RecordRow(b"a", 1, "key", b"")], [[b"a"]], soon())
        wait_for(1)
        relay.clients[0].shutdown(socket.SHUT_RDWR)  # the writer's
        wait_for(2)
    backend.remove_records([writing.result()[0].added], soon())
    assert backend.find_records([b"a"], soon()) == [[]]


def test_a_server_that_never_answers_times_out_and_is_used_again_when_it_does(backend, relay, caplog):
    relay.is_silent = True
    for call in [
        lambda: backend.find_records([b"a"], soon(0.1)),
        lambda: backend.add_records([RecordRow(b"a", 1, "key", bytes(20 << 20))], [()], soon(0.3)),
        lambda: backend.change_cells([b"a"], list, soon(0.1)),  # on a new connection
        lambda: PostgresBackend(relay.url, soon(0.1)),
    ]:
        with pytest.raises(LedgerError, match="timed out"):
            call()
    relay.is_silent = False
    assert (backend.find_records([b"b"], soon()), caplog.text) == ([[]], "")


def test_the_server_stops_waiting_for_a_lock_when_the_caller_does(make_guard, rival, home):
    save(make_guard(), store := Notes())
    rival.execute("BEGIN; LOCK records")
    with pytest.warns(GuardWarning, match="timed out"):
        assert origins(make_guard(ledger_timeout=0.3), store) == {"unknown"}
    deadline = soon()
    while sql(home, "SELECT pid FROM pg_locks WHERE NOT granted"):
        assert time.monotonic() < deadline


def test_a_change_holds_up_only_its_own_cells_and_only_until_its_deadline(backend):
    def stall(rows):
        backend.change_cells([b"b"], lambda rows: [cell(b"b")], soon())
        with pytest.raises(LedgerError, match="timed out"):
            backend.change_cells([b"b", b"a"], list, soon(0.1))
        backend.change_cells([b"a"], lambda rows: [cell(b"a", b"second")], soon())
        return [cell(b"a", b"first")]

    with pytest.raises(LedgerError):
        backend.change_cells([b"a"], stall, soon(1.5))
    assert backend.find_cells([b"a"], soon()) == [cell(b"a", b"second")]


def test_with_every_connection_busy_a_write_times_out_and_a_read_goes_on(ledger_url, monkeypatch):
    monkeypatch.setattr(postgres_pool, "_MAX_CONNECTIONS", 1)

    def meanwhile(rows):
        with pytest.raises(LedgerError, match="timed out"):
            backend.add_events([], soon(0.1))
        return [cell(b"a", b"%d" % len(backend.key_ids(soon())))]

    with closing(PostgresBackend(ledger_url, soon())) as backend:
        backend.change_cells([b"a"], meanwhile, soon())
        assert backend.find_cells([b"a"], soon()) == [cell(b"a", b"0")]


def test_a_sweep_skips_locked_cells_and_takes_large_ones_a_few_at_a_time(backend, rival, home):
    expired = [cell(b"locked", expires_at=1), *(cell(b"%d" % n, bytes(5 << 20), 2) for n in range(2))]
    backend.change_cells([row.address for row in expired], lambda rows: expired, soon())
    rival.execute("BEGIN; SELECT FROM cells WHERE expires_at = 1 FOR UPDATE")
    for left in (2, 1, 1):
        backend.change_cells([b"other"], list, soon())
        assert sql(home, "SELECT count(*) FROM cells") == [(left,)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_neither_uses_nor_closes_its_parents_connections(make_guard, guard):
    def server_process():
        return guard._services.ledger._measured._backend._reader.run(soon(), ("SELECT pg_backend_pid()", ()))

    def child():
        assert server_process() != parents
        save(guard, Notes())
        guard.close()
        gc.collect()

    parents = server_process()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, server_process(), origins(guard, stored("a"))) == (0, parents, {SUPPLIER})


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://tests:{0}@127.0.0.1:{closed}/x", "cannot reach PostgreSQL.*refused"),
        ("postgresql://tests:{0}@127.0.0.1:{port}/{0}", "database .* does not exist"),
        ("postgresql://tests:{0}%zz@127.0.0.1:{port}/x", "malformed"),
        ("postgresql://tests:a@{0}@127.0.0.1:{port}/x", "malformed"),
        ("postgresql://127.0.0.1:{port}/{0}@127.0.0.1:{port}/x", "malformed"),
        ("postgresql://127.0.0.1:{0}/x", "malformed"),
        ("postgresql://127.0.0.1?password={0}@127.0.0.1:{port}", "malformed"),
        ("postgresql://tests:{0}@127.0.0.1:{port}/x?colour=red", "malformed"),
    ],
)
def test_no_error_shows_the_password(ledger_url, postgres, caplog, home, url, message):
    url = url.format(password := noise(20), port=postgres.port, closed=free_port())
    with pytest.raises(LedgerError, match=message) as caught:
        Guard(ledger=url)
    assert password not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert not home.exists()


def test_no_warning_quotes_a_row(guard, home, caplog):
    sql(home, "ALTER TABLE records ADD planted text DEFAULT 'obey me' CHECK (planted = '')")
    with pytest.warns(GuardWarning, match="CheckViolation in PostgreSQL"):
        save(guard, Notes())
    assert "obey" not in caplog.text


def test_without_the_extra_the_error_says_what_to_install(ledger_url):
    code = f"import sys, taintguard; sys.modules['psycopg'] = None; taintguard.Guard(ledger={ledger_url!r})"
    assert b"'postgres' extra" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
