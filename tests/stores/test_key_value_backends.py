"""What is particular to each key-value store."""

import json
import os
import socket
import sqlite3
import subprocess
import time
import traceback
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
import redis

from taintguard.errors import StoreError
from taintguard.stores import Entry, FileStore, InMemoryStore, PostgresStore, RedactingStore, RedisStore
from tests.servers import free_port, program
from tests.support import noise, token
from tests.test_project import python

SAMPLE = (Path(__file__).parent / "key-value-format-1.json").read_text(encoding="utf-8")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_however_an_editor_saved_it(path, encoding):
    path.write_text(SAMPLE, encoding=encoding, newline="\r\n")
    store = FileStore(path)
    metadata, created = {"agent": "billing", "score": 1.0}, datetime(2026, 1, 2, 3, 4, 5, 6, UTC)
    assert store.get("acme") == Entry(
        key="acme", value="Café\npays monthly", metadata=metadata, created_at=created
    )
    store.set("draft", "")
    store.set_with_expiry("draft", "", 3)
    assert path.read_text(encoding="utf-8") == SAMPLE


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "empty"),
        (SAMPLE[:-9], "line 3"),
        ("[" * 100_000, "damaged"),
        ("{}", "missing"),
        (SAMPLE.replace('"draft"', '"acme"'), "twice"),
        (SAMPLE.replace('"format": 1', '"format": 2'), "newer"),
        (SAMPLE.replace('"format": 1', '"format": 1, "note": 1'), "only"),
        (SAMPLE.replace('"value": ""', '"value": "", "monthly": 1'), "entry 2"),
        (SAMPLE.replace("1.0", "NaN"), "finite"),
        (SAMPLE.replace("2026-01-03", "monthly"), "entry 2"),
    ],
    ids=range(10),
)
def test_a_damaged_file_is_never_overwritten(path, text, problem):
    store = FileStore(path)
    store.set("a", "1")
    path.write_text(text, encoding="utf-8")
    for use in (store.list, store.clear, lambda: store.set("a", "2"), lambda: store.delete("a")):
        with pytest.raises(StoreError, match=problem) as caught:
            use()
        assert "monthly" not in str(caught.value)
        assert caught.value.__context__ is None
    assert path.read_text(encoding="utf-8") == text


def test_a_symlink_is_followed_and_permissions_are_kept(path, tmp_path):
    path.symlink_to(target := tmp_path / "new" / "real.json")
    FileStore(path).set("a", "1")
    assert target.stat().st_mode & 0o777 == 0o600
    target.chmod(0o640)
    FileStore(path).set("b", "2")
    assert (path.is_symlink(), target.stat().st_mode & 0o777, len(FileStore(target).list())) == (
        True,
        0o640,
        2,
    )


def test_a_write_is_synced_and_a_failed_one_changes_nothing(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    store, synced = FileStore(path), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.exists())))
    store.set("a", "1")
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space"):
        store.set("a", "2")
    assert store.get("a").value == "1"
    assert sorted(os.listdir(path.parent)) == ["store.json", "store.json.lock"]


def test_a_held_lock_times_a_write_out(path):
    store = FileStore(path, timeout=0.05)
    with closing(sqlite3.connect(f"{path}.lock")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            store.set("a", "1")
    assert store.compare_and_set("a", None, "1")


def test_postgres_outlives_a_restart_and_refuses_damage_and_newer_formats(postgres, postgres_url):
    with PostgresStore(postgres_url) as store:
        store.set("a", "1")
        postgres.stop()
        postgres.start()
        assert store.compare_and_set("a", "1", "2")
        with psycopg.connect(postgres_url) as database:
            database.execute("UPDATE taintguard_store SET metadata = '[', created_at = 'never'")
            database.execute("UPDATE taintguard_store_format SET format = 2")
        with pytest.raises(StoreError, match="damaged"):
            store.get("a")
        store.delete("a")
        assert store.list() == []
    with pytest.raises(StoreError, match="newer"):
        PostgresStore(postgres_url)


@contextmanager
def own_redis(port, folder):
    program("redis-server")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(StoreError), RedisStore(f"redis://127.0.0.1:{port}"):
                    break
                time.sleep(0.02)
            yield
        finally:
            server.terminate()


def test_redis_outlives_a_restart(tmp_path):
    with own_redis(port := free_port(), tmp_path):
        store = RedisStore(f"redis://127.0.0.1:{port}")
        store.set("a", "1")
    with own_redis(port, tmp_path), store:
        assert store.compare_and_set("a", "1", "2")


def test_redis_refuses_damage_and_newer_formats(redis_url):
    with RedisStore(redis_url + "?decode_responses=1") as store, redis.from_url(redis_url) as server:
        store.set("a", "1")
        assert store.compare_and_set("a", "1", "2")
        server.hset("taintguard:store:default", "v:a", b"\xff")
        with pytest.raises(StoreError, match="damaged"):
            store.get("a")
        server.hset("taintguard:store:default", "format", 2)
        with pytest.raises(StoreError, match="newer"):
            store.clear()
        assert server.exists("taintguard:store:default")


@pytest.mark.parametrize("ending", ["/prod", "/1/2", "/l?protocol=2", "/secret@127.0.0.1/0"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_misspelt_redis_database_is_not_taken_for_another(redis_url, ending, case):
    with pytest.raises(StoreError, match="malformed"):
        RedisStore(case(redis_url) + ending)


def test_redis_needs_only_the_documented_rights(redis_url):
    rights = [f"+{name}" for name in ("eval", "exists", "hget", "hmget", "hgetall", "hset", "hdel", "unlink")]
    with redis.from_url(redis_url) as server:
        server.execute_command(
            "ACL SETUSER few on", f">{(word := noise(20))}", "~taintguard:store:*", *rights
        )
        try:
            with RedisStore(redis_url.replace("//", f"//few:{word}@") + "/0/") as store:
                store.set("a", "1")
                assert store.list() == [store.get("a")]
                store.delete("a")
                store.clear()
        finally:
            server.acl_deluser("few")


@pytest.mark.parametrize(("cls", "scheme"), [(RedisStore, "redis"), (PostgresStore, "postgresql")])
def test_a_server_that_is_down_silent_or_misspelt_shows_no_password(cls, scheme):
    password = noise(20)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for rest in (
            f"user:{password}@127.0.0.1:{free_port()}/0",
            f"user:{password}@127.0.0.1:{silent.getsockname()[1]}/0",
            f"127.0.0.1:{password}/0",
            f"127.0.0.1:{free_port()}/{password}@127.0.0.1/0",
        ):
            with pytest.raises(StoreError) as caught:
                cls(f"{scheme}://{rest}", timeout=0.2)
            assert password not in "".join(traceback.format_exception(caught.value))


def test_a_missing_extra_is_named(tmp_path):
    script = """import sys
sys.modules |= dict.fromkeys(["redis", "psycopg", "psycopg_pool"])
from taintguard.stores import PostgresStore, RedisStore
for cls in (PostgresStore, RedisStore):
    try: cls("")
    except ImportError as error: print(str(error).split("'")[2])"""
    assert python("-c", script, folder=tmp_path).split() == ["postgres", "redis"]


def test_redacting_store_needs_no_guard():
    store = RedactingStore(inner := InMemoryStore(), patterns=[r"EMP-\d+"])
    metadata = {"by": ["EMP-7"], "n": 1}
    store.set("a", json.dumps({"note": f"Use {token()}", "who": "EMP-7"}), metadata)
    store.set_with_expiry("db_password", noise(12), 2)
    assert json.loads(inner.get("a").value) == {"note": "Use [redacted]", "who": "[redacted]"}
    assert (inner.get("a").metadata, metadata["by"]) == ({"by": ["[redacted]"], "n": 1}, ["EMP-7"])
    assert inner.get("db_password").value == "[redacted]"
    assert not [name for name in dir(store) if "compare" in name]
    with pytest.raises(TypeError, match="takes a store"):
        RedactingStore({})
