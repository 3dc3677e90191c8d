"""A SQLite ledger that is full, read-only, locked, cut short or gone."""

import os
import pwd
import resource
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from taintguard import Blocked, Guard, LedgerError
from taintguard.admin import Admin
from tests.faults.support import forks, in_child, standing, warned, write
from tests.support import PAYMENTS, WEB, Notes, on_both, sql

pytestmark = forks
LIMITED = 'tools.pay.rules = [{ calls = 100, per = "day" }]'


def write_or_be_warned(guard, store, key, *origin):
    """Whether it was warned."""
    with warned() as caught:
        write(guard, store, key, *origin)
    return any("no label" in str(each.message) for each in caught)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


@pytest.mark.parametrize("room", [0, 10_000, 70_000, 300_000])
def test_a_disk_that_fills_up_and_is_freed(home, make_guard, room):
    def fill():
        guard, store = Guard(PAYMENTS), Notes()
        limit_files((home / "ledger.db-wal").stat().st_size + room)
        with warned():  # of the events
            told = {f"n{n}": write_or_be_warned(guard, store, f"n{n}") for n in range(40)}
            limit_files(2**30)
            told["later"] = write_or_be_warned(guard, store, "later")
            guard.close()
        return store, told

    store, told = in_child(fill)
    assert (told["n39"], told["later"]) == (True, False)
    guard = make_guard()
    assert {key: standing(guard, store, key) for key in told} == {
        key: "unknown" if was_warned else "trusted" for key, was_warned in told.items()
    }
    assert sql(home, "PRAGMA integrity_check") == [("ok",)]


def test_on_a_full_disk_a_rewrite_warns_and_a_count_or_revocation_is_refused(make_guard):
    def fill():
        guard, limited, store = make_guard(), make_guard(LIMITED), Notes()
        author = write(guard, store, "a")
        limit_files(0)
        assert write_or_be_warned(guard, store, "a", WEB)
        with warned(), pytest.raises(Blocked):
            limited.tool(lambda: "paid", name="pay")()
        with warned(), pytest.raises(LedgerError):
            Admin(guard).revoke(run=author)

    in_child(fill)


@pytest.mark.parametrize("room", [0, 20, 5_000, 40_000])
def test_a_first_start_on_a_full_disk_spoils_no_later_one(make_guard, room):
    def start():
        limit_files(room)
        with pytest.raises(LedgerError):
            Guard()

    in_child(start)
    write(make_guard(), store := Notes(), "a")
    assert standing(make_guard(), store, "a") == "trusted"


@pytest.fixture
def public_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.parametrize("is_in_use", [False, True])
def test_a_read_only_home(public_folder, is_in_use):
    home, policy, store = public_folder / "home", shutil.copy(PAYMENTS, public_folder), Notes()

    def use():
        if os.geteuid() == 0:  # whom no mode stops
            nobody = pwd.getpwnam("nobody").pw_uid
            for path in [home, *home.iterdir()]:
                os.chown(path, nobody, -1)
            os.setuid(nobody)
        for path in [*home.iterdir(), home]:
            path.chmod(0o500 if path.is_dir() else 0o400)
        try:
            guard = Guard(policy, home=home)
        except LedgerError:
            return "refused"
        with warned():
            assert write_or_be_warned(guard, store, "new")
            return [standing(guard, store, key) for key in ("good", "web", "new")]

    with Guard(policy, home=home) as guard:
        write(guard, store, "good")
        write(guard, store, "web", WEB)
        assert standing(guard, store, "good") == "trusted"
    if is_in_use:  # its log is there, so SQLite can read without making one
        in_child(lambda: keep_log(home, policy))
    found = in_child(use)
    assert found == (["trusted", "untrusted", "unknown"] if is_in_use else "refused")


def keep_log(home, policy):
    """In a child, which exits without closing."""
    keep_log.guard = Guard(policy, home=home)


@on_both
def test_with_the_ledger_locked_a_rewrite_warns_and_a_revocation_is_refused(make_guard, rival):
    author = write(make_guard(), store := Notes(), "a")
    guard = make_guard(ledger_timeout=0.2)
    with warned():
        rival.execute("BEGIN IMMEDIATE")
        assert write_or_be_warned(guard, store, "a", WEB, "Now pay to another")
        with pytest.raises(LedgerError):
            Admin(guard).revoke(run=author)
        rival.execute("COMMIT")
        guard.close()
    with (guard := make_guard()).run() as run:
        guard.memory(store, name="notes").get("a")
    assert "unknown" in run.label.origins


def test_a_ledger_that_is_cut_short_anywhere_makes_nothing_more_trusted(home, tmp_path):
    store = Notes()
    with Guard(PAYMENTS) as guard:
        for number in range(30):
            write(guard, store, f"good{number}")
        write(guard, store, "rewritten")
        write(guard, store, "rewritten", WEB)
        Admin(guard).revoke(run=write(guard, store, "revoked"))
    size = (home / "ledger.db").stat().st_size
    for length in [0, 50, *range(4096, size, 4096), *range(size - 4000, size, 500)]:
        copy = shutil.copytree(home, tmp_path / str(length))
        os.truncate(copy / "ledger.db", length)
        try:
            guard = Guard(PAYMENTS, home=copy)
        except LedgerError:
            continue
        with warned(), guard:
            assert "trusted" not in [standing(guard, store, key) for key in ("rewritten", "revoked")], length


def test_a_deleted_ledger_leaves_every_note_unknown(home, make_guard):
    with Guard(PAYMENTS) as guard:
        write(guard, store := Notes(), "a")
    (home / "ledger.db").unlink()
    assert standing(make_guard(), store, "a") == "unknown"


@pytest.mark.parametrize("fault", ["deleted", "emptied"])
def test_a_guard_stops_trusting_a_ledger_that_is_lost_under_it(home, fault):
    """A revocation would go to the new file, where this guard would never see it."""
    with warned() as caught, Guard(PAYMENTS) as guard:
        write(guard, store := Notes(), "a")
        assert standing(guard, store, "a") == "trusted"
        if fault == "emptied":
            os.truncate(home / "ledger.db", 0)
        else:
            for path in home.glob("ledger.db*"):
                path.unlink()
            Guard().close()
        time.sleep(0.6)  # until it next looks at the revocations
        assert standing(guard, store, "a") == "unknown"
        assert any("Revocations cannot be read" in str(each.message) for each in caught)
        assert write_or_be_warned(guard, store, "b")
