"""What every key-value store must do."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from taintguard.errors import ContentError, StoreError
from taintguard.stores import FileStore, InMemoryStore, MemoryStore, PostgresStore, RedactingStore, RedisStore
from taintguard.testing import StoreConformance
from tests.support import noise

SHARED = ["file", "redis", "postgres"]
ATOMIC = ["memory", *SHARED]
ODD = {"z": [1e300, -0.0, 1.0, 10**30, 0.1 + 0.2], "a": {"\0": "\0é😀"}, "": [None, True]}
CYCLE = {}
CYCLE["self"] = CYCLE


def only(kinds):
    return pytest.mark.parametrize("kind", kinds)


@pytest.fixture(params=[*ATOMIC, "redacting"])
def kind(request):
    return request.param


@pytest.fixture
def make(kind, request, tmp_path):
    """Where a kind can be shared, stores of one name are."""
    url = request.getfixturevalue("postgres").new_schema() if kind == "postgres" else None
    url = request.getfixturevalue("redis_url") if kind == "redis" else url
    makers = {
        "memory": lambda name: InMemoryStore(),
        "file": lambda name: FileStore(tmp_path / f"{name}.json"),
        "redis": lambda name: RedisStore(url, namespace=name),
        "postgres": lambda name: PostgresStore(url, namespace=name),
        "redacting": lambda name: RedactingStore(InMemoryStore(), patterns=["Was"]),
    }
    with ExitStack() as stack:
        yield lambda name="one": stack.enter_context(makers[kind](name))


@pytest.fixture
def store(make):
    return make()


def test_set_get_delete_and_clear(store):
    assert isinstance(store, MemoryStore)
    assert (store.get("a"), store.list(), store.delete("a"), store.clear()) == (None, [], None, None)
    for key in ("a", "b"):
        store.set(key, "")
    entry = store.get("a")
    assert (entry.key, entry.value, entry.metadata, entry.expires_at_turn) == ("a", "", {}, None)
    assert entry.created_at.tzinfo is UTC
    store.delete("a")
    assert [entry.key for entry in store.list()] == ["b"]
    store.clear()
    assert store.list() == []


def test_everything_comes_back_exactly_and_in_the_order_of_keys(store):
    keys = ["é", "b", "format", "B", "a*", "😀", "\uffff", "'; --", "v:b", "a\nb", noise(2048)]
    for key in keys:
        store.set(key, "\0\r\n\ufeff\\u0000 😀", ODD)
    assert [entry.key for entry in store.list()] == sorted(keys)
    for entry in store.list():
        assert entry == store.get(entry.key)
        assert (entry.value, repr(entry.metadata)) == ("\0\r\n\ufeff\\u0000 😀", repr(ODD))


def test_overwriting_replaces_all_but_the_time_of_creation(store):
    store.set_with_expiry("a", "1", 0, {"old": 1})
    first = store.get("a")
    assert first.expires_at_turn == 0
    store.set_with_expiry("a", "1", 2**63 - 1)
    assert store.get("a").expires_at_turn == 2**63 - 1
    store.set("a", "2")
    entry = store.get("a")
    assert (entry.value, entry.metadata, entry.expires_at_turn) == ("2", {}, None)
    assert entry.created_at == first.created_at
    store.delete("a")
    since = datetime.now(UTC)
    store.set("a", "3")
    assert store.get("a").created_at >= since


def test_entries_are_copies(store):
    metadata = {"tags": ["a"]}
    store.set("a", "1", metadata)
    for held in (metadata, store.get("a").metadata, store.list()[0].metadata):
        held["tags"].append("b")
    assert store.get("a").metadata == {"tags": ["a"]}


def test_bad_input_is_refused_without_being_shown(store):
    keys = ["", "private\0", "private\ud800", "private" * 300, 7, None, b"private"]
    values = [None, 7, b"private", "private\ud800", "é" * (2**23 + 1)]
    fields = [float("nan"), (1,), {1}, b"private", "private\ud800", {1: 2}, object(), 10**5000, CYCLE]
    calls = [(store.set, key, "v") for key in keys] + [(store.set, "k", value) for value in values]
    calls += [(method, key) for method in (store.get, store.delete) for key in keys]
    calls += [(store.set, "k", "v", bad) for bad in ["private", [], *({"private": each} for each in fields)]]
    calls += [(store.set_with_expiry, "k", "v", turn) for turn in (-1, True, 1.0, None, "1", 2**63)]
    for method, *arguments in calls:
        with pytest.raises(ContentError) as caught:
            method(*arguments)
        assert "private" not in str(caught.value)
    assert store.list() == []


def test_async_twins_and_closing(store):
    async def use():
        async with store:
            await asyncio.gather(store.aset("a", "1"), store.aset_with_expiry("b", "2", 5))
            await store.adelete("a")
            assert await store.alist() == [await store.aget("b")]
            await store.aclear()
            assert await store.alist() == []

    asyncio.run(use())
    with pytest.raises(StoreError, match="closed"):
        store.get("a")


@only(ATOMIC)
def test_compare_and_set(store):
    assert store.compare_and_set("a", "", "1") is False
    assert store.compare_and_set("a", None, "", {"n": 1}) is True
    first = store.get("a")
    assert not store.compare_and_set("a", None, "2")
    assert not store.compare_and_set("a", "other", "2")
    with pytest.raises(ContentError):
        store.compare_and_set("a", ..., "2")
    assert store.get("a") == first
    store.set_with_expiry("a", "", 4)
    assert asyncio.run(store.acompare_and_set("a", "", "2", {"n": 2}))
    entry = store.get("a")
    assert (entry.value, entry.metadata, entry.expires_at_turn) == ("2", {"n": 2}, None)
    assert entry.created_at == first.created_at


def count(store, name):
    for number in range(15):
        store.set(f"{name}-{number}", "")
        while True:
            seen = (entry := store.get("count")) and entry.value
            if store.compare_and_set("count", seen, str(int(seen or 0) + 1)):
                break


@only(ATOMIC)
def test_threads_lose_no_write(make, kind):
    stores = [make()] * 4 if kind == "memory" else [make(), make()] * 2
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, stores, "abcd"))
    assert (stores[0].get("count").value, len(stores[0].list())) == ("60", 61)


@only(SHARED)
def test_processes_lose_no_write_with_their_own_store_or_an_inherited_one(make, store):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(4, timeout=60)

    def race(name):
        start.wait()
        count(store if name == "a" else make(), name)

    processes = [context.Process(target=race, args=[name]) for name in "abc"]
    for process in processes:
        process.start()
    start.wait()
    count(store, "d")
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 3
    assert (store.get("count").value, len(store.list())) == ("60", 61)


@only(SHARED)
def test_clear_keeps_to_its_namespace(make):
    stores = [make(name) for name in ("a*", "a", "a:b")]
    for store in stores:
        store.set("b:k", "1")
    stores[0].clear()
    assert [len(store.list()) for store in stores] == [0, 1, 1]


class Guarded(StoreConformance):
    def write(self, store, key, text):
        return store.set(key, text, ODD)

    def write_in_metadata(self, store, key, text):
        return store.set_with_expiry(metadata={"text": text}, key=key, value="", expires_at_turn=3)

    def read(self, store, key):
        return store.get(key)

    def read_list(self, store, key):
        return store.list()


class TestGuarded(Guarded):
    @pytest.fixture(autouse=True)
    def _opener(self, make):
        self.open = lambda: make(uuid4().hex)

    async def write_twin(self, store, key, text):
        await store.aset(key, text)

    async def read_twin(self, store, key):
        return await store.alist(), await store.aget(key=key)


@only(ATOMIC)
class TestGuardedCompareAndSet(StoreConformance):
    @pytest.fixture(autouse=True)
    def _opener(self, make):
        self.open = lambda: make(uuid4().hex)

    def write(self, store, key, text):
        assert store.compare_and_set(key, None, text)

    def edit(self, store, key, text):
        store.set(key, text)

    def noop(self, store, key, text):
        assert not store.compare_and_set(key, None, text)

    async def noop_twin(self, store, key, text):
        assert not await store.acompare_and_set(key, expected="other", value=text)

    def read(self, store, key):
        return store.get(key)
