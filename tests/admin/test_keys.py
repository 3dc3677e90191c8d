"""Rotating and retiring keys, under guards that keep running."""

import json
import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from taintguard import GuardError, GuardWarning, LedgerError
from taintguard.admin import Admin
from taintguard.admin import keys as admin_keys
from taintguard.cli import main
from taintguard.ledger import keys as ledger_keys
from taintguard.ledger import resealing, revocations
from taintguard.ledger.cells import Cell, Cells
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, on_both, pays, sql
from tests.test_ledger import new_key, origins, save, stored

LIMIT = """origins."tool:get_supplier".trusted = true
tools.pay_invoice.rules = [{ arg = "iban", from = ["tool:get_supplier"] }]
tools.pay.rules = [{ calls = %d, per = "day" }]"""
KNOWN, UNKNOWN = {SUPPLIER}, {"unknown"}
OLD, NEW = new_key(), new_key()


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(admin_keys, "QUIET_SECONDS", 0)
    monkeypatch.setattr(admin_keys, "SYNC_SECONDS", 0)
    monkeypatch.setattr(ledger_keys, "SYNC_SECONDS", 0)
    monkeypatch.setattr(revocations, "FRESH_SECONDS", 0)
    monkeypatch.setattr(resealing, "_WINDOW", 7)
    monkeypatch.setattr(resealing, "_BATCH_ROWS", 5)


@pytest.fixture
def guard(make_guard):
    return make_guard(LIMIT % 2)


@pytest.fixture
def given(make_guard, monkeypatch):
    def start(*keys):
        monkeypatch.setenv("TAINTGUARD_KEYS", ",".join(keys))
        return make_guard(LIMIT % 100)

    return start


def roles(admin):
    return [key.role for key in admin.key_status()]


def rotated(admin):
    """The id of the key that no longer writes."""
    [old] = [key.id for key in admin.key_status() if key.role == "writing"]
    admin.rotate_key()
    return old


def may_pay(guard):
    with guard.run(prompt="Pay") as run:
        if allowed := run.check("pay", {}).verdict == "allow":
            run.record("pay", {}, None)
    return allowed


def is_trusted(guard, store, key):
    with guard.run(prompt="Pay") as run:
        guard.memory(store, name="notes").get(key)
    return pays(run, GOOD)


def remember(guard, store, key, principal):
    with guard.run(prompt="Look", principal=principal) as run:
        run.record("get_supplier", {}, f"IBAN {GOOD}")
        guard.memory(store, name="notes").put(key, GOOD)
    return run


WORKER = """
import os, select, sys, warnings
from taintguard import Guard
from tests.admin.test_keys import KNOWN, may_pay, origins, save, stored

warnings.simplefilter("error")
me, other, policy, folder = sys.argv[1:]
with Guard(policy, ledger=os.environ.get("TAINTGUARD_LEDGER"), ledger_timeout=60) as guard:
    rounds = 0
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        save(guard, stored(), f"{me}{rounds}")
        open(f"{folder}/{me}{rounds}", "w").close()
        for key in sorted(name for name in os.listdir(folder) if name[0] == other)[-1:] + [f"{me}0"]:
            assert origins(guard, stored(key), key) == KNOWN
        assert may_pay(guard)
        rounds += 1
        print(rounds, flush=True)
"""


@on_both
def test_processes_run_through_rotations_and_retirements(make_guard, home, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(admin_keys, "QUIET_SECONDS", 0.2)
    monkeypatch.setattr(resealing, "_WINDOW", 1000)
    monkeypatch.setattr(resealing, "_BATCH_ROWS", 50)
    guard = make_guard(LIMIT % 10**6)
    admin = Admin(guard)
    (folder := tmp_path / "written").mkdir()
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", WORKER, *names, tmp_path / "policy.toml", folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                )
            )
            for names in ("ab", "ba")
        ]

        def let_them_work():
            target = len(os.listdir(folder)) + 10
            while len(os.listdir(folder)) < target and all(each.poll() is None for each in workers):
                time.sleep(0.01)

        assert all(each.stdout.readline() for each in workers)
        for _ in range(2):
            old = rotated(admin)
            let_them_work()
            assert main(["keys", "retire", old]) == 0
            let_them_work()
        assert [(each.communicate(b"\n")[1], each.returncode) for each in workers] == [(b"", 0)] * 2
    written = os.listdir(folder)
    assert [(key.role, key.records) for key in admin.key_status()] == [
        *[("retired", 0)] * 2,
        ("writing", len(written)),
    ]
    later = make_guard(LIMIT % (len(written) + 1))
    assert all(origins(later, stored(key), key) == KNOWN for key in written)
    assert [may_pay(later), may_pay(later)] == [True, False]


@on_both
def test_a_rotation_is_followed_at_once(make_guard, guard, admin, home, monkeypatch):
    monkeypatch.setattr(ledger_keys, "SYNC_SECONDS", 3600)  # so that only the key file can tell them
    reader, counter, writer = (make_guard(LIMIT % 2) for _ in range(3))
    for each in (reader, counter, writer):
        save(each, store := Notes())
    assert may_pay(counter)
    new = admin.rotate_key()
    save(guard, store, "b")
    assert may_pay(guard)
    assert (origins(reader, store), origins(reader, store, "b"), may_pay(counter)) == (KNOWN, KNOWN, False)
    save(writer, store, "a")
    assert sql(home, "SELECT key_id FROM records") == [(new,)] * 2
    assert stat.S_IMODE((home / "key").stat().st_mode) == 0o600


@on_both
def test_a_cell_that_moves_while_a_change_waits_is_not_split(make_guard, guard, admin, monkeypatch):
    slow, quick = (each._services.ledger for each in (make_guard(), guard))

    def add_one(ledger):
        cells = Cells(ledger.backend, ledger.keys, "test")
        cells.change(["n"], lambda had: {"n": Cell(had.get("n", Cell(b"")).data + b"1")}, ledger.deadline())
        return [cell.data for cell in cells.all(ledger.deadline())]

    def overtaken(*args):
        monkeypatch.undo()
        admin.rotate_key()
        add_one(quick)
        slow.backend.change_cells(*args)

    add_one(slow)
    monkeypatch.setattr(slow.backend, "change_cells", overtaken)
    assert add_one(slow) == [b"111"]


@on_both
def test_everything_outlives_its_key(make_guard, guard, admin, home):
    store, old_master = Notes(), (home / "key").read_text().strip()
    first = remember(guard, store, "ann", "ann")
    remember(guard, store, "bob", "bob")
    save(guard, store)
    saved = guard.resume("chat", history=[], prompt=f"Pay {GOOD}").save(history=[])
    assert may_pay(guard)
    admin.revoke(principal="ann")
    sleeper = make_guard(LIMIT % 2)
    before, shown = admin.key_status()[0], []
    done = admin.retire_key(rotated(admin), progress=lambda *step: shown.append(step))
    assert (done.records, done.events, done.cells) == (3, before.events, before.cells)
    assert (done.unreadable, shown[-1]) == (0, (3 + before.events + before.cells,) * 2)
    save(guard, store, "middle")
    assert may_pay(guard)
    admin.retire_key(rotated(admin))
    assert old_master not in (home / "key").read_text()

    for each in (sleeper, make_guard(LIMIT % 2)):
        assert [origins(each, store, key) for key in ("middle", "a")] == [KNOWN] * 2
        assert [is_trusted(each, store, key) for key in ("ann", "bob")] == [False, True]
        assert each.resume(saved, history=[]).origins_of(GOOD) == {"user"}
        assert not may_pay(each)
    Admin(each).revoke(principal="bob")
    assert not is_trusted(each, store, "bob")
    assert [event.kind for event in each._services.ledger.events_of(first.id)][-2:] == ["write", "end"]


@on_both
def test_the_sequence_for_several_machines_has_no_outage(given, home):
    store, running = Notes(), [given(OLD), given(OLD)]
    with pytest.raises(GuardError, match="add it LAST"):
        Admin(running[0]).rotate_key()
    for step, keys in enumerate([(OLD, NEW), (NEW, OLD), (NEW,)]):
        if step == 1:
            assert roles(Admin(running[0])) == ["writing", "staged"]
            with pytest.raises(GuardError, match="move it first"):
                Admin(running[0]).rotate_key()
        if step == 2:
            assert Admin(running[0]).retire_key(Admin(running[0]).key_status()[0].id).still_held
        for at in range(2):
            running[at].close()
            running[at] = given(*keys)
            for each in running:
                save(each, store, f"note {len(store.rows)}")
                assert may_pay(each)
            assert all(origins(each, store, key) == KNOWN for each in running for key in store.rows)
    assert len(sql(home, "SELECT 1 FROM cells WHERE kind = 'counter'")) == 1
    assert (roles(Admin(running[0])), home.exists() and "key" in os.listdir(home)) == (
        ["retired", "writing"],
        False,
    )


@on_both
def test_a_key_in_use_is_not_retired_and_a_straggler_is_loud(given, home, monkeypatch):
    only_old, behind, store = given(OLD), given(OLD, NEW), Notes()
    admin = Admin(ahead := given(NEW, OLD))
    old, new = (key.id for key in admin.key_status())
    for who, key_id, lost, why in [
        (admin, new, False, "writing key"),
        (admin, "0" * 16, False, "no key with that id"),
        (admin, old, True, "not lost"),
        (Admin(behind), new, False, "newer"),
    ]:
        with pytest.raises(GuardError, match=why):
            who.retire_key(key_id, lost=lost)
    with monkeypatch.context() as patch:
        patch.setattr(admin_keys, "time", type("Busy", (), {"sleep": lambda _: save(behind, store)}))
        with pytest.raises(GuardError, match="still writes"):
            admin.retire_key(old)
    Admin(behind).key_status()  # writes its events
    admin.retire_key(old)
    with pytest.warns(GuardWarning, match="retired, so it writes under its next"):
        save(behind, store, "b")
    with pytest.warns(GuardWarning) as caught:
        save(only_old, store, "c") or only_old.close()
    assert any("has no label" in str(each.message) for each in caught)
    assert [origins(ahead, store, key) for key in "abc"] == [KNOWN, KNOWN, UNKNOWN]
    assert sql(home, "SELECT count(*) FROM records WHERE key_id = ?", old) == [(0,)]


@on_both
def test_a_write_just_before_a_process_hears_of_the_retirement_is_kept(given, monkeypatch):
    monkeypatch.setattr(ledger_keys, "SYNC_SECONDS", 3600)
    behind, store = given(OLD, NEW), Notes()
    admin = Admin(ahead := given(NEW, OLD))
    old = behind._services.ledger.keys.writing.id
    steps = iter([lambda: None, lambda: save(behind, store)])
    monkeypatch.setattr(admin_keys, "time", type("Late", (), {"sleep": lambda _: next(steps)()}))
    assert (admin.retire_key(old).records, origins(ahead, store)) == (1, KNOWN)


@on_both
def test_a_retired_key_does_not_come_back(given, home):
    save(first := given(OLD), store := Notes())
    first.close()
    [(old, sealed)] = sql(home, "SELECT key_id, sealed FROM records")
    Admin(running := given(NEW, OLD)).retire_key(old)
    for keys in ([OLD], [new_key(), OLD]):
        with pytest.raises(LedgerError, match="retired"):
            given(*keys)
    assert sql(home, "SELECT count(*) FROM keys") == [(2,)]
    sql(home, "UPDATE records SET key_id = ?, sealed = ?", old, sealed)
    sql(home, "DELETE FROM keys WHERE key_id = ?", old)
    sql(home, "INSERT INTO keys (key_id, added_at) VALUES (?, 1)", old)
    assert Admin(running).retire_key(old).unreadable == 1
    guards = [given(NEW), given(NEW, OLD), running]
    sql(home, "DELETE FROM cells WHERE kind = 'retirement'")
    for each in guards:
        with pytest.warns(GuardWarning, match="forged or damaged"):
            assert origins(each, store) == UNKNOWN


@on_both
@pytest.mark.parametrize("harm", ["DELETE FROM cells", "UPDATE cells SET sealed = x'00'"])
def test_losing_the_finding_subkeys_fails_closed_until_mended(given, home, harm):
    remember(first := given(OLD), store := Notes(), "ann", "ann")
    first.close()
    admin = Admin(second := given(NEW, OLD))
    admin.retire_key(old := admin.key_status()[0].id)
    with second.run(prompt="Copy", principal="ann"):
        notes = second.memory(store, name="notes")
        notes.put("copy", notes.get("ann"))
    revocation = admin.revoke(principal="ann")
    sql(home, f"{harm} WHERE kind = 'retirement'")
    with pytest.warns(GuardWarning, match="keys are missing"):
        guard = given(NEW)
    with pytest.warns(GuardWarning, match="lacks one of the ledger's keys"):
        assert (is_trusted(guard, store, "copy"), may_pay(guard)) == (False, False)
    with pytest.warns(GuardWarning) if "UPDATE" in harm else ExitStack():
        Admin(given(NEW, OLD)).retire_key(old)
    assert (may_pay(guard), roles(Admin(guard))) == (True, ["retired", "writing"])
    assert not is_trusted(guard, store, "copy")
    admin.undo(revocation.id)
    assert is_trusted(guard, store, "copy")


@on_both
def test_damage_stays_and_an_interrupted_retirement_can_be_run_again(guard, admin, home):
    store = Notes()
    for key in "abcdefgh":
        save(guard, store, key)
    sql(home, "UPDATE records SET sealed = (SELECT sealed FROM records WHERE seq = 2) WHERE seq = 1")
    sql(home, "UPDATE records SET version = 2 WHERE seq = 3")
    old = rotated(admin)

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        admin.retire_key(old, progress=interrupt)
    assert [(key.role, key.records) for key in admin.key_status()] == [("reading", 5), ("writing", 3)]
    assert admin.retire_key(old).unreadable == 2
    with pytest.warns(GuardWarning, match="forged or damaged"):
        assert [key for key in "abcdefgh" if origins(guard, store, key) == UNKNOWN] == ["a", "c"]


@on_both
def test_sealing_again_never_undoes_a_writers_change(make_guard, guard, admin, monkeypatch):
    assert may_pay(guard)
    old, update = rotated(admin), resealing._update
    admin.retire_key(old)  # the count is now at the first key's address, under the second
    other = make_guard(LIMIT % 2)

    def overtaken(table, place, columns, *keys):
        if "counter" in columns:
            assert may_pay(other)
        return update(table, place, columns, *keys)

    old = rotated(admin)
    monkeypatch.setattr(resealing, "_update", overtaken)
    admin.retire_key(old)
    assert not may_pay(guard)


@on_both
def test_a_lost_key_can_be_given_up(given, capsys):
    save(first := given(OLD), store := Notes())
    assert may_pay(first)
    Admin(first).revoke(origin="web")
    first.close()
    save(both := given(NEW, OLD), store, "b")
    both.close()
    with pytest.warns(GuardWarning, match="keys are missing"):
        admin = Admin(guard := given(NEW))
    assert roles(admin) == ["missing", "writing"]
    with pytest.raises(GuardError, match="lacks that key"):
        admin.retire_key(old := admin.key_status()[0].id)
    assert main(["keys", "retire", old, "--lost"]) == 1
    assert ("trusted again" in capsys.readouterr().err, roles(admin)[0]) == (True, "missing")
    with pytest.warns(GuardWarning, match="keys are missing"):
        assert main(["keys", "retire", old, "--lost", "--yes"]) == 0
    shown = capsys.readouterr().out
    assert "1 revocation cell.\nThose revocations are no longer in force" in shown
    assert "with no period" in shown
    for each in (guard, given(NEW)):
        assert (origins(each, store), origins(each, store, "b"), may_pay(each)) == (UNKNOWN, KNOWN, True)
    assert roles(admin) == ["lost", "writing"]


@on_both
def test_a_key_that_others_write_under_is_not_lost(given, monkeypatch):
    stale, ahead, store = given(OLD), given(NEW, OLD), Notes()
    Admin(ahead).revoke(origin="web")
    new = ahead._services.ledger.keys.writing.id
    monkeypatch.setattr(admin_keys, "time", type("Busy", (), {"sleep": lambda _: save(ahead, store)}))
    with pytest.warns(GuardWarning, match="keys are missing"), pytest.raises(GuardError, match="not lost"):
        Admin(stale).retire_key(new, lost=True)
    assert (len(Admin(ahead).revocations()), origins(ahead, store)) == (1, KNOWN)


@on_both
def test_why_follows_a_value_from_key_to_key(make_guard, guard, admin):
    notes = guard.memory({}, name="notes")
    for agent, text in [("bystander", "Ask bob@x.example"), ("researcher", EVIL)]:
        with guard.run(agent=agent, prompt="Look") as run:
            run.observe(text, origin=WEB)
            notes[agent] = text
    admin.retire_key(rotated(admin))
    with (later := make_guard()).run(agent="billing", prompt="Pay") as run:
        notes = later.memory(notes.__wrapped__, name="notes")
        notes["bystander"], notes["researcher"]
        decision = run.check("pay_invoice", {"iban": EVIL})
    nodes = Admin(later).why(decision.id).nodes
    assert [node.title for node in nodes if node.kind == "run"] == ["researcher", "billing"]


def test_rotations_at_once_lose_no_key(guard, admin, home):
    def rotate(_):
        with Admin(home=home) as own:
            return own.rotate_key()

    with ThreadPoolExecutor(6) as pool:
        made = set(pool.map(rotate, range(12)))
    assert ({key.id for key in admin.key_status()[1:]}, roles(admin)) == (
        made,
        ["reading"] * 12 + ["writing"],
    )


@pytest.mark.parametrize(("step", "keys"), [("replace", 1), ("fsync", 1), ("close", 2)])
def test_a_crash_leaves_the_old_file_or_the_new(make_guard, guard, admin, home, step, keys):
    save(guard, store := Notes())
    crash = f"""import os; from taintguard.admin import Admin
admin = Admin(); os.{step} = lambda *_: os._exit(9); admin.rotate_key()"""
    assert subprocess.run([sys.executable, "-c", crash], check=False).returncode == 9
    assert (origins(make_guard(), store), len(admin.key_status())) == (KNOWN, keys)
    admin.rotate_key()
    assert [name for name in os.listdir(home) if "key" in name] == ["key"]


@pytest.mark.parametrize("text", ["half a ke", NEW])
def test_a_running_guard_outlasts_a_spoilt_key_file(guard, home, text):
    save(guard, store := Notes())
    guard._services.ledger.events.flush()
    (home / "key").write_text(text)
    with pytest.warns(GuardWarning, match="keeps the keys that it had") as caught:
        assert origins(guard, store) == origins(guard, store) == KNOWN
    assert (len(caught), text in str(caught[0].message)) == (1, False)


def test_a_rotated_ledger_can_be_copied(make_guard, guard, admin, postgres):
    save(guard, store := Notes())
    assert may_pay(guard)
    admin.retire_key(rotated(admin))
    save(guard, store, "b")
    rotated(admin)
    guard.close()
    url = postgres.new_schema()
    assert main(["ledger", "copy", "--to", url]) == 0
    moved = make_guard(LIMIT % 2, ledger=url)
    assert (origins(moved, store), origins(moved, store, "b")) == (KNOWN, KNOWN)
    assert [may_pay(moved), may_pay(moved)] == [True, False]
    assert roles(Admin(moved)) == ["retired", "reading", "writing"]


@on_both
def test_the_commands(guard, home, capsys):
    def command(*words, code=0):
        assert main(["keys", *words]) == code
        shown = capsys.readouterr()
        assert not any(key in shown.out + shown.err for key in (home / "key").read_text().strip().split(","))
        return shown.err if code else shown.out

    save(guard, Notes())
    guard.close()
    new = json.loads(command("rotate", "--json"))["id"]
    old, current = json.loads(command("status", "--json"))
    assert (old["records"], old["held"], current["id"], current["role"]) == (1, True, new, "writing")
    assert f"taintguard keys retire {old['id']}" in command("status")
    assert "writing key" in command("retire", new, code=1)
    assert "printable" in command("retire", "", code=1)
    assert "Sealed again: 1 record" in command("retire", old["id"])
    sql(home, "INSERT INTO keys (key_id, added_at) VALUES (?, ?)", "\x1b[2J{x}", 2**62)
    with pytest.warns(GuardWarning, match="keys are missing"):
        assert "\x1b" not in command("status")
