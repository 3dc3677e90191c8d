from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import TypedDict
from uuid import uuid4

import pytest
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from taintguard.testing import StoreConformance
from tests.stores import OnPostgres
from tests.support import EVIL, GOOD, WEB, pays, read_both

SPACE = ("suppliers", "eu")
JSON = [(1, 2.0), -0.0, 1e300, 1e-9, 0.1 + 0.2]
ODD = [*JSON, float("nan"), float("inf"), uuid4(), datetime.now(UTC), datetime.now()]


@pytest.fixture(params=["memory", "sqlite"])
def store(request):
    if request.param == "memory":
        yield InMemoryStore()
    else:
        with SqliteStore.from_conn_string(":memory:") as store:
            yield store


@pytest.fixture
def notes(guard, store):
    return guard.memory(store, name="notes")


class Sync(StoreConformance):
    odd = ODD

    def write(self, store, key, text):
        store.put(namespace=SPACE, key=key, value={"text": text, "odd": self.odd})

    def write_batch(self, store, key, text):
        store.batch(op for op in [PutOp(SPACE, key, {"text": text}), PutOp(SPACE, 7, {"odd": self.odd})])

    def read(self, store, key):
        return store.get(SPACE, key=key)

    def read_search(self, store, key):
        return store.search(SPACE[:1], query="note")

    def read_batch(self, store, key):
        return store.batch(ops=[GetOp(SPACE, "none"), GetOp(SPACE, key), SearchOp(SPACE)])


class TestInMemory(Sync):
    def open(self):
        self.embedded = []
        return nullcontext(InMemoryStore(index={"dims": 2, "embed": self.embed, "fields": ["text"]}))

    def embed(self, texts):
        self.embedded += texts
        return [[1.0, 0.5] for _ in texts]

    def search(self, store, text):
        store.search(SPACE, query=text), store.batch([SearchOp(SPACE, query=text)])

    def exposed(self, store):
        return self.embedded


class TestSqlite(Sync):
    def open(self):
        return SqliteStore.from_conn_string(":memory:")


class TestPostgres(OnPostgres, Sync):
    odd = JSON

    @contextmanager
    def open(self):
        with PostgresStore.from_conn_string(self.emptied()) as store:
            store.setup()
            yield store


class TestAsyncSqlite(StoreConformance):
    odd = ODD

    def open(self):
        return AsyncSqliteStore.from_conn_string(":memory:")

    async def write(self, store, key, text):
        await store.aput(SPACE, key, {"text": text, "odd": self.odd})

    async def write_batch(self, store, key, text):
        await store.abatch([PutOp(SPACE, key, {"text": text})])

    async def read(self, store, key):
        return await store.aget(SPACE, key)

    async def read_search(self, store, key):
        return await store.asearch(SPACE)

    async def read_batch(self, store, key):
        return await store.abatch([GetOp(SPACE, key)])


class TestAsyncPostgres(OnPostgres, TestAsyncSqlite):
    odd = JSON

    @asynccontextmanager
    async def open(self):
        async with AsyncPostgresStore.from_conn_string(self.emptied()) as store:
            await store.setup()
            yield store


@pytest.mark.parametrize(("space", "key"), [(SPACE, "b"), (("suppliers", "us"), "a")])
def test_a_copy_to_another_key_or_namespace_is_unknown_even_in_a_search(store, notes, run, space, key):
    notes.put(SPACE, "a", {"iban": GOOD})
    store.put(space, key, {"iban": GOOD})
    notes.delete(SPACE, "a")
    assert run.label.trusted
    notes.search(("suppliers",))
    assert run.origins_of(GOOD) == {"unknown"}


@pytest.mark.parametrize("read", [lambda n: n.list_namespaces(), lambda n: n.batch([ListNamespacesOp()])])
def test_namespaces_are_text_with_no_record(notes, run, read):
    notes.batch([PutOp(SPACE, "a", {"n": 1}), PutOp(SPACE, "b", None)])
    assert run.label.trusted
    read(notes)
    assert not run.label.trusted


def test_inside_a_compiled_graph(guard, notes):
    class State(TypedDict):
        text: str

    def remember_or_recall(state):
        if state["text"]:
            get_store().put(SPACE, "a", {"text": state["text"]})
            return state
        return get_store().get(SPACE, "a").value

    graph = (
        StateGraph(State).add_node("node", remember_or_recall).add_edge(START, "node").compile(store=notes)
    )
    with guard.run() as run:
        read_both(run)
        graph.invoke({"text": f"{GOOD} or {EVIL}"})
    with guard.run() as run:
        graph.invoke({"text": ""})
        assert (pays(run, GOOD), run.origins_of(EVIL)) == (True, {WEB})
