"""What is left when only the commits that waited for the disk survive."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from taintguard import Blocked
from taintguard.admin import Admin
from tests.faults.support import standing, write
from tests.support import GOOD, WEB, Notes, on_both, sql

ONCE_A_DAY = 'tools.pay.rules = [{ calls = 1, per = "day" }]'


@pytest.fixture
def cut(request, monkeypatch, tmp_path, home, ledger_url):
    """Cuts the power, and returns the options for a guard on what is left."""
    monkeypatch.setattr("taintguard.ledger.events.BATCH_SECONDS", 3600)  # or a tally would save the rest
    if ledger_url:
        return partial(crash, request.getfixturevalue("postgres"))
    disk, connect = tmp_path / "disk.db", sqlite3.connect

    class Watched(sqlite3.Connection):
        def execute(self, statement, *parameters):
            cursor = super().execute(statement, *parameters)
            if statement == "COMMIT" and super().execute("PRAGMA synchronous").fetchall() == [(2,)]:
                with closing(connect(disk)) as copy:  # syncing the log saves all that came before, too
                    self.backup(copy)
            return cursor

    def cut():
        (left := tmp_path / "left").mkdir()
        shutil.copy(home / "key", left)
        with closing(connect(disk)) as source, closing(connect(left / "ledger.db")) as copy:
            source.backup(copy)
        return {"home": left}

    monkeypatch.setattr(sqlite3, "connect", partial(connect, factory=Watched))
    return cut


def crash(postgres):
    """It loses the commits that it has not yet handed to the system."""
    postgres.stop("immediate")
    postgres.start()
    return {}


@pytest.fixture
def hasty(make_guard, home, ledger_url):
    """Makes guards whose database would not wait for the disk by itself."""
    if not ledger_url:
        return make_guard
    sql(home, "CHECKPOINT")
    return partial(make_guard, ledger=ledger_url + "%20-csynchronous_commit%3Doff", ledger_timeout=120)


def test_by_default_a_new_note_can_become_unknown(cut, hasty):
    write(hasty(), store := Notes(), "a")
    assert standing(hasty(**cut()), store, "a") == "unknown"


@on_both
def test_with_fsync_it_keeps_its_label(cut, hasty):
    write(hasty(ledger_fsync=True), store := Notes(), "a")
    assert standing(hasty(**cut()), store, "a") == "trusted"


@on_both
def test_a_less_trusted_record_of_the_same_text_is_kept(cut, hasty):
    guard, store = hasty(), Notes()
    write(hasty(ledger_fsync=True), Notes(), "a", text=GOOD)
    write(guard, store, "b", WEB, GOOD)
    guard = hasty(**cut())
    with guard.run() as run:
        assert guard.memory(store, name="notes").search(GOOD) == [GOOD]
    assert WEB in run.label.origins


def test_a_less_trusted_rewrite_is_kept(cut, hasty):
    write(hasty(ledger_fsync=True), store := Notes(), "a")
    write(hasty(), store, "a", WEB)
    assert standing(hasty(**cut()), store, "a") == "untrusted"


@on_both
def test_a_revocation_is_kept_with_the_links_that_it_follows(cut, hasty):
    guard, store = hasty(), Notes()
    author = write(hasty(ledger_fsync=True), store, "a")
    with guard.run():
        notes = guard.memory(store, name="notes")
        notes.put("copy", "Again: " + notes.get("a"))
    Admin(guard).revoke(run=author)
    guard = hasty(**cut())
    assert [standing(guard, store, key) for key in ("a", "copy")] == ["revoked"] * 2


@on_both
def test_a_count_is_kept(cut, hasty):
    hasty(ONCE_A_DAY).tool(lambda: "paid", name="pay")()
    with pytest.raises(Blocked):
        hasty(ONCE_A_DAY, **cut()).tool(lambda: "paid", name="pay")()
