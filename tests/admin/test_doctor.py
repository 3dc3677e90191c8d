"""Each check, with the thing that it checks broken."""

import json
import secrets
import shutil
import sqlite3
from importlib import metadata

import psycopg
import pytest

from taintguard.admin import Admin, checkup, doctor, doctoring
from taintguard.cli import main
from tests.admin.upkeep_support import contents
from tests.support import PAYMENTS, noise, on_both, sql
from tests.test_format import install


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "own.toml"
    shutil.copyfile(PAYMENTS, path)
    path.chmod(0o644)
    return path


@pytest.fixture
def faults(policy, ledger_url):
    def faults(ledger=ledger_url):
        found = [check for check in doctor(policy, ledger=ledger) if check.status != "ok"]
        assert all(check.fix for check in found)
        return "\n".join(f"{c.status} {c.area}: {c.summary} {c.fix}" for c in found)

    return faults


def files(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@on_both
def test_a_sound_installation_passes(guard, policy, home, capsys):
    was = contents(home)
    assert main(["doctor", str(policy), "--strict", "--json"]) == 0
    output = capsys.readouterr().out
    assert [c["area"] for c in json.loads(output)] == ["key", "permissions", "ledger", "policy", "versions"]
    assert (home / "key").read_text().strip() not in output
    assert contents(home) == was
    assert [main(["doctor"]), main(["doctor", "--strict"]), main(["doctor", "missing\x1b.toml"])] == [0, 1, 1]
    assert "\x1b" not in capsys.readouterr().out


@on_both
def test_it_creates_nothing(faults, home):
    for _ in range(2):
        assert "warning key: There is no key" in faults()
        assert "warning ledger: There is no ledger" in faults()
    assert not home.exists()


def test_it_does_not_migrate(faults, home, monkeypatch):
    install("format-1.sql", home, monkeypatch)
    was = files(home)
    assert "warning ledger: The ledger's schema is at version 1" in faults()
    assert files(home) == was


def test_a_closed_ledger_is_left_as_it_was_and_a_broken_one_is_named(guard, faults, home):
    guard.close()
    was = files(home)
    assert (faults(), files(home)) == ("", was)
    sql(home, "PRAGMA user_version = 99")
    assert "error ledger: A newer" in faults()
    (home / "ledger.db").write_text(noise(5000))
    assert "error ledger: The ledger cannot be read: SQLITE_NOTADB" in faults()


@on_both
def test_keys(guard, faults, home, monkeypatch):
    sql(home, "INSERT INTO keys (key_id, added_at) VALUES ('lost', 0)")
    assert "error key: Keys are missing, so their labels read as unknown: lost" in faults()
    guard.close()
    (home / "key").unlink()
    assert "no key was supplied" in faults()
    for key, message in [(secrets.token_hex(32), "no key in TAINTGUARD_KEYS"), (noise(30), "32 bytes")]:
        monkeypatch.setenv("TAINTGUARD_KEYS", key)
        assert message in faults()
        assert key not in faults()


@on_both
def test_a_damaged_revocation(guard, faults, home):
    Admin(guard).revoke(origin="web")
    assert not faults()
    sql(home, "UPDATE cells SET sealed = x'00' WHERE kind = 'revocation'")
    assert "Revocations are damaged (1)" in faults()


@pytest.mark.parametrize(
    ("name", "mode", "fix"),
    [
        ("key", 0o640, "600"),
        ("", 0o777, "go-w"),
        ("ledger.db", 0o660, "go-w"),
        ("../own.toml", 0o666, "go-w"),
    ],
)
def test_permissions(guard, faults, home, name, mode, fix):
    (path := (home / name).resolve()).chmod(mode)
    assert faults().endswith(f"Run: chmod {fix} {path}")


def test_a_home_that_cannot_be_used(faults, home, monkeypatch):
    home.touch(0o600)
    assert "cannot keep a ledger" in faults()
    home.unlink()
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anything
    assert "cannot keep a ledger" in faults()


def test_a_network_disk(guard, faults, home, tmp_path, monkeypatch):
    monkeypatch.setattr(checkup, "MOUNTS", mounts := tmp_path / "mounts")
    mounts.write_text(f"disk / ext4 rw 0 0\nserver:/ {tmp_path} nfs4 rw 0 0\n")
    assert "error ledger: The ledger is on nfs4" in faults()
    mounts.write_text(f"server:/ / nfs4 rw 0 0\ndisk {home} ext4 rw 0 0\n")
    assert not faults()


def test_postgres(make_guard, faults, postgres_url):
    make_guard(ledger=postgres_url).close()
    role, password = f"role_{secrets.token_hex(4)}", noise(20)
    url = postgres_url.replace("tests@", f"{role}:{password}@")
    assert "error ledger: The ledger cannot be read: cannot reach" in faults(url)
    assert "malformed" in faults(url.replace("@", "@@"))
    assert password not in faults(url) + faults(url.replace("@", "@@")) + faults("x" + url)
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute(f"CREATE ROLE {role} LOGIN")
        database.execute(faults(url).partition("run: ")[2].replace("<role>", role))
        assert not faults(url)
        database.execute("DELETE FROM taintguard_migrations WHERE version > 1")
    assert "error ledger: The ledger's schema" in faults(url)
    assert "warning ledger: The ledger's schema" in faults(postgres_url)
    assert "read-only" in faults(url + "?options=-cdefault_transaction_read_only%3Don")
    assert "no schema to create" in faults(url + "?options=-csearch_path%3Dabsent")


def test_the_policy(guard, faults, policy):
    policy.write_text("version = 1\ntool = 1")
    assert "error policy" in faults()
    policy.write_text("version = 1\norigins.web.trusted = true")
    assert "warning policy: every web page is trusted" in faults()


def test_versions(guard, faults, monkeypatch):
    installed = metadata.version

    def version(name):
        if name in ("wrapt", "redis"):
            raise metadata.PackageNotFoundError
        return {"mcp": "3.0.0rc1", "msgspec": "0.9"}.get(name) or installed(name)

    class WithoutSearch(sqlite3.Connection):
        def execute(self, query):
            return super().execute("SELECT 1" if "compile_options" in query else query)

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=WithoutSearch))
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 0))
    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setattr(doctoring, "python_version", lambda: "3.10.4")
    found = faults()
    for text in ("wrapt is not installed", "error versions: msgspec 0.9", "install 'mcp<3,>=2.4'", "FTS5"):
        assert text in found
    assert "SQLite is older" in found
    assert "Use Python >=3.11" in found
    assert "redis" not in found
