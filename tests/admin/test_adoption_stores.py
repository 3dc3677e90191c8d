"""Each built-in listing, against its real store: adopt, read in each ordinary way, revoke, purge."""

import asyncio
import uuid
from contextlib import closing

import chromadb
import pytest
import redis
from agents import SQLiteSession
from langgraph.store.memory import InMemoryStore as GraphStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from qdrant_client import AsyncQdrantClient, QdrantClient, models

from taintguard.admin.scanning import databases, listing, stores
from taintguard.stores import InMemoryStore, NoteStore
from taintguard.team import SharedMemory
from tests.admin.test_adoption import ORIGIN, POLICY, adopt_all
from tests.stores.test_chroma import SETTINGS
from tests.stores.test_mem0 import ALICE, mem0, opened
from tests.support import GOOD, pays

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
TEXTS = {f"k{n}": f"Pay {GOOD} on day {n}" for n in range(7)}
VECTORS = models.VectorParams(size=2, distance="Dot")


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


@pytest.fixture
def cycle(guard, admin, monkeypatch):
    for module in (databases, listing, stores):
        monkeypatch.setattr(module, "PAGE", 1)

    def cycle(store, reads, names=(), write=None, count=7):
        """`names` are reads that show no text. `write` adds one entry that must outlive the purge."""
        scan = admin.scan(store, text=True)
        assert (scan.counts["unlabelled"], scan.secrets) == (count, 0)
        assert all(GOOD in entry.text for entry in scan.entries)
        assert len(adopt_all(admin, store).adopted) == count
        for read in [*reads, *names]:
            with guard.run(prompt="Pay") as run:
                read()
                assert run.label.trusted
                assert ORIGIN in run.label.origins
                assert pays(run, GOOD) == (read in reads)
        if write:
            with guard.run(prompt="Hello", agent="clerk"):
                write()
            admin.revoke(origin=ORIGIN)
            assert len(admin.purge(store).deleted) == count
            assert [entry.state for entry in admin.scan(store).entries] == ["trusted"]

    return cycle


def test_a_mapping(guard, cycle):
    s = guard.memory(dict(TEXTS), name="s")
    cycle(s, [lambda: s["k0"], s.items, s.values], [s.keys], lambda: s.update(new="Hello"))


@pytest.mark.parametrize("is_shared", [False, True])
def test_key_value(guard, cycle, is_shared):
    bare = InMemoryStore()
    for key, text in TEXTS.items():
        bare.set(f"old/{key}", text, {"agent": "old", "format": "text"})
    s = SharedMemory(guard, bare) if is_shared else guard.memory(bare, name="s")
    get, put = (s.read, s.write) if is_shared else (s.get, s.set)
    if is_shared:
        s.advance_turn()
    cycle(s, [lambda: get("old/k0"), s.list], [], lambda: put("new", "Hello"))


def test_shared_memory_cannot_adopt_what_it_could_not_have_written(guard, admin):
    (bare := InMemoryStore()).set("old/a", "Hello")
    assert list(adopt_all(admin, SharedMemory(guard, bare)).skipped) == ["unsupported"]


def test_notes(guard, cycle, tmp_path):
    with NoteStore(tmp_path / "notes") as bare:
        ids = [bare.append("ab"[n % 2], text).id for n, text in enumerate(TEXTS.values())]
        s = guard.memory(bare, name="s")
        reads = [lambda: s.get("a", ids), lambda: s.read("b"), lambda: s.headers("a")]
        reads += [lambda: s.search("a", "pay"), lambda: s.nearest("a", "pay")]
        cycle(s, reads, [], lambda: s.append("a", "Hello"))


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_langgraph(guard, cycle, request, kind):
    def check(bare):
        for key, text in TEXTS.items():
            bare.put(("a", "b"), key, {"text": text})
        s = guard.memory(bare, name="s")
        reads = [lambda: s.get(("a", "b"), "k0"), lambda: s.search(("a",))]
        cycle(s, reads, [], lambda: s.put(("a",), "new", {"text": "Hello"}))

    if kind == "memory":
        return check(GraphStore())
    where = ":memory:" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    with (SqliteStore if kind == "sqlite" else PostgresStore).from_conn_string(where) as bare:
        bare.setup()
        return check(bare)


def test_langgraph_pages_that_overlap_lose_nothing(guard, admin, postgres_url):
    with PostgresStore.from_conn_string(postgres_url) as bare:
        bare.setup()
        bare.conn.execute(
            "INSERT INTO store (prefix, key, value) SELECT 'a', n, '{}' FROM generate_series(1, 2500) n"
        )
        assert len({entry.key for entry in admin.scan(guard.memory(bare, name="s")).entries}) == 2500


@pytest.mark.parametrize("is_client", [False, True])
def test_chroma(guard, cycle, tmp_path, is_client):
    client, name = chromadb.PersistentClient(tmp_path / "chroma", SETTINGS), uuid.uuid4().hex
    bare = client.create_collection(name, embedding_function=None)
    bare.add([*TEXTS], [[1.0, 1.0]] * 7, [{"rank": 0.1, "by": "hand"}] * 7, [*TEXTS.values()])
    s = guard.memory(bare, name="s")
    cycle(
        guard.memory(client, name="s") if is_client else s,
        [lambda: s.get("k0"), s.peek, lambda: s.query([[1.0, 1.0]])],
        [lambda: s.get(include=[]), lambda: s.get(include=["metadatas"])],
        lambda: s.add("new", [1.0, 1.0], documents="Hello"),
    )


def point(number, text):
    return models.PointStruct(
        id=number, vector={"v": [1, 1]}, payload={"text": text, "more": {"tags": ["a"]}}
    )


def test_qdrant(guard, cycle):
    bare = QdrantClient(":memory:")
    bare.create_collection("c", {"v": VECTORS})
    bare.upsert("c", [point(*each) for each in enumerate(TEXTS.values())])
    s = guard.memory(bare, name="s")
    reads = [lambda: s.retrieve("c", [0]), lambda: s.scroll("c", with_vectors=True)]
    reads.append(lambda: s.query_points("c", [1, 1], using="v"))
    cycle(s, reads, [lambda: s.scroll("c", with_payload=False)], lambda: s.upsert("c", [point(9, "Hello")]))


def test_mem0(guard, cycle):
    with opened() as bare:
        ids = [bare.add(text, **ALICE, infer=False)["results"][0]["id"] for text in TEXTS.values()]
        s = guard.memory(bare, name="s")
        reads = [lambda: s.get(ids[0]), lambda: s.get_all(filters=ALICE), lambda: s.history(ids[0])]
        reads.append(lambda: s.search("Pay", filters=ALICE))
        cycle(s, reads, [], lambda: s.add("Hello", **ALICE, infer=False))


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3, "decode_responses": True}])
def test_redis(guard, cycle, redis_url, options):
    with redis.Redis.from_url(redis_url, **options) as bare:
        for key, text in [*TEXTS.items()][:2]:
            bare.set(key, text), bare.hset("h", key, text), bare.rpush("l", text)
            bare.sadd("s", text), bare.zadd("z", {text: 1}), bare.xadd("x", {"text": text})
        s = guard.memory(bare, name="s")
        reads = [lambda: s.get("k0"), lambda: s.hgetall("h"), lambda: s.lrange("l", 0, -1)]
        reads += [lambda: s.smembers("s"), lambda: s.zrange("z", 0, -1), lambda: s.xrange("x")]
        cycle(s, reads, [s.keys, lambda: s.hkeys("h")], lambda: s.rpush("l", "Hello"), count=12)


def test_a_session(guard, cycle):
    with closing(SQLiteSession("talk")) as bare:
        asyncio.run(bare.add_items([{"role": "user", "content": text} for text in TEXTS.values()]))
        s = guard.memory(bare, name="s")
        cycle(s, [lambda: asyncio.run(s.get_items())])


def test_async_stores(guard, admin, redis_url):
    async def check(bare):
        store = guard.memory(bare, name=type(bare).__name__)
        adoption = await admin.aadopt(store, (await admin.ascan(store)).entries, origin=ORIGIN)
        assert (await admin.ascan(store)).counts["trusted"] == 1
        admin.revoke(run=adoption.run)
        assert len((await admin.apurge(store)).deleted) == 1
        assert not (await admin.ascan(store)).entries

    async def main():
        async with redis.asyncio.Redis.from_url(redis_url) as client:
            await client.hset("h", "a", "Hello")
            await check(client)
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await store.aput(("a",), "b", {"text": "Hello"})
            await check(store)
        qdrant = AsyncQdrantClient(":memory:")
        await qdrant.create_collection("c", {"v": VECTORS})
        await qdrant.upsert("c", [point(1, "Hello")])
        await check(qdrant)
        with opened(mem0.AsyncMemory) as memory:
            await memory.add("Hello", **ALICE, infer=False)
            await check(memory)

    asyncio.run(main())
