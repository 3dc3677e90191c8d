"""The steps of docs/upkeep.md, while guards write."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from itertools import count

import pytest

from taintguard import GuardError
from taintguard.admin import Admin
from taintguard.cli import main
from tests.admin.test_revocation import fetch, trusted
from tests.admin.upkeep_support import flushed, problems
from tests.support import EVIL, on_both


@contextmanager
def writing(guard, notes):
    stop, started = threading.Event(), threading.Event()

    def write():
        for number in count():
            with guard.run(prompt="Note"):
                notes[number % 20] = "Busy"
            flushed(guard)
            started.set()
            if stop.is_set():
                return

    (thread := threading.Thread(target=write)).start()
    try:
        assert started.wait(30)
        yield
    finally:
        stop.set()
        thread.join()


@on_both
def test_a_restore_brings_back_labels_and_undoes_later_revocations(
    make_guard, guard, admin, home, tmp_path, ledger_url, request
):
    store, backup, restored = {}, tmp_path / "backup", tmp_path / "restored"
    notes = guard.memory(store, name="notes")
    fetch(guard, notes, "early")
    with writing(guard, guard.memory({}, name="busy")):
        if ledger_url:
            programs, schema = request.getfixturevalue("postgres")._programs, ledger_url.rpartition("%3D")[2]
            dump = [
                programs / "pg_dump",
                "--format=custom",
                f"--table={schema}.taintguard_*",
                "--file",
                backup,
            ]
            subprocess.run([*dump, ledger_url], check=True)
        else:
            assert main(["ledger", "backup", str(backup)]) == 0
    fetch(guard, notes, "late", "another")
    admin.revoke(value=EVIL)

    restored.mkdir(mode=0o700)
    shutil.copy(home / "key", restored)
    url = None
    if ledger_url:
        database = request.getfixturevalue("postgres_url")
        subprocess.run([programs / "psql", "-qc", f"CREATE SCHEMA {schema}", database], check=True)
        restore = [programs / "pg_restore", "--single-transaction", "--dbname", database, backup]
        subprocess.run(restore, check=True)
        url = f"{database}?{ledger_url.partition('?')[2]}"
    else:
        assert backup.stat().st_mode & 0o777 == 0o600
        shutil.copy(backup, restored / "ledger.db")
    with make_guard(home=restored, ledger=url) as other:
        notes = other.memory(store, name="notes")
        assert not problems(Admin(other))
        assert trusted(other, notes) == {"early"}
        fetch(other, notes, "new", "a third")
        Admin(other).revoke(value=EVIL)
        assert trusted(other, notes) == {"new"}


@on_both
def test_a_backup_overwrites_nothing(admin, home, tmp_path, ledger_url):
    for target, message in [(home / "key", "exists already"), (tmp_path / "no" / "file", "Cannot write")]:
        with pytest.raises(GuardError, match="pg_dump" if ledger_url else message):
            admin.backup(target)
