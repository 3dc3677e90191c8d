"""What the stores on servers held in format 1 must open whole. Never regenerate a sample."""

import json
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psycopg
import pytest
import redis

from taintguard.stores import PostgresStore, RedisStore

FOLDER = Path(__file__).parent
# By namespace: each entry's key, value, metadata, creation time and last turn.
ENTRIES = {
    "default": [
        (
            "acme",
            "Café\npays monthly",
            {"agent": "billing", "score": 1.0},
            datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
            None,
        ),
        ("draft", "", {}, datetime(2026, 1, 3, tzinfo=UTC), 3),
    ],
    "équipe": [("v:clé", "a\0b", {"z": [None, True], "a": "é"}, datetime(2026, 1, 4, tzinfo=UTC), None)],
}


@pytest.fixture
def in_redis(redis_url):
    with redis.from_url(redis_url) as server:
        for name, fields in json.loads((FOLDER / "redis-format-1.json").read_bytes()).items():
            server.hset(name, mapping=fields)
    return partial(RedisStore, redis_url)


@pytest.fixture
def in_postgres(postgres_url):
    with psycopg.connect(postgres_url) as database:
        database.execute((FOLDER / "postgres-format-1.sql").read_bytes())
    return partial(PostgresStore, postgres_url)


@pytest.mark.parametrize("namespace", ENTRIES)
@pytest.mark.parametrize("sample", ["in_redis", "in_postgres"])
def test_format_1_opens_and_takes_writes(request, sample, namespace):
    with request.getfixturevalue(sample)(namespace=namespace) as store:
        found = [(e.key, e.value, e.metadata, e.created_at, e.expires_at_turn) for e in store.list()]
        assert found == ENTRIES[namespace]
        for key, value, _, created_at, _ in found:
            assert store.compare_and_set(key, value, "new")
            assert (store.get(key).value, store.get(key).created_at) == ("new", created_at)
