import asyncio
from datetime import UTC, datetime
from typing import TypedDict
from uuid import uuid4

import pytest
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, Item, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from tests.support import EVIL, GOOD, SUPPLIER, WEB, pays, read_both, token

SPACE = ("suppliers", "eu")
VALUE = {
    "text": f"Was {GOOD}, now {EVIL} {token()}",
    "changed by SQL stores": [
        (1, 2.0),
        float("nan"),
        float("inf"),
        uuid4(),
        datetime.now(UTC),
        datetime.now(),
    ],
}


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


def assert_labelled(run, item):
    assert type(item).__mro__[-2] is Item
    assert item.value["text"].endswith("[redacted]")
    assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({SUPPLIER}, {WEB})
    assert "unknown" not in run.label.origins


@pytest.mark.parametrize(
    "write",
    [
        lambda notes: notes.put(SPACE, 7, VALUE),
        lambda notes: notes.put(namespace=SPACE, key="7", value=VALUE, index=False),
        lambda notes: notes.batch(op for op in [PutOp(SPACE, "7", VALUE)]),
    ],
)
@pytest.mark.parametrize(
    "read",
    [
        lambda notes: notes.get(SPACE, key="7"),
        lambda notes: notes.search(SPACE[:1])[0],
        lambda notes: notes.batch([GetOp(SPACE, "none"), GetOp(SPACE, "7")])[1],
        lambda notes: notes.batch(ops=[SearchOp(SPACE)])[0][0],
    ],
)
def test_round_trip(guard, notes, write, read):
    with guard.run() as run:
        read_both(run)
        write(notes)
    with guard.run() as run:
        assert_labelled(run, read(notes))


def test_async_twins(guard):
    async def exercise(store):
        notes = guard.memory(store, name="notes")
        async with guard.run() as run:
            read_both(run)
            await notes.aput(SPACE, "a", VALUE)
            await notes.abatch([PutOp(("other",), "b", VALUE)])
        async with guard.run() as run:
            assert_labelled(run, await notes.aget(("other",), "b"))
        async with guard.run() as run:
            assert_labelled(run, (await notes.asearch(SPACE))[0])
        async with guard.run() as run:
            assert_labelled(run, (await notes.abatch([GetOp(SPACE, "a")]))[0])

    async def main():
        await exercise(InMemoryStore())
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await exercise(store)

    asyncio.run(main())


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


def test_the_embedder_never_sees_a_secret(guard, run):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[1.0, 0.5] for _ in texts]

    notes = guard.memory(InMemoryStore(index={"dims": 2, "embed": embed}), name="notes")
    notes.put(SPACE, "a", {"text": token()})
    assert notes.search(SPACE, query="key")[0].score == pytest.approx(1)
    assert embedded == ['{"text": "[redacted]"}', "key"]
    assert run.label.trusted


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
