import asyncio
import operator
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated, Any, TypedDict

import numpy
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from taintguard import GuardWarning
from taintguard.testing import StoreConformance
from tests.stores import OnPostgres
from tests.support import EVIL, GOOD, ROOT, WEB, pays, read_both, token

ODD = [(1, (2.5, b"\xff")), {3, "a"}, {1: None}, datetime.now(UTC), numpy.arange(3), float("nan"), 1e300]


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    sent: Annotated[list, operator.add]
    odd: Any
    score: float


def graph(saver, state=State):
    """It answers, fans out, and then waits for a person."""
    builder = StateGraph(state)
    builder.add_node("answer", lambda state: {"messages": [AIMessage("Done")], "odd": ODD, "score": 1e300})
    builder.add_node("send", lambda text: {"sent": [text]})
    builder.add_node("wait", lambda state: {"sent": [interrupt(state["sent"])]})
    builder.add_edge(START, "answer").add_edge("send", "wait")
    builder.add_conditional_edges("answer", lambda state: [Send("send", state["messages"][0].content)])
    return builder.compile(checkpointer=saver)


def thread(key, **settings):
    return {"configurable": {"thread_id": key, **settings}}


def by_task(saved):
    """Its pending writes, less those that a repeat replaces."""
    for task, writes in groupby(saved.pending_writes, lambda write: write[0]):
        yield task, [(channel, value) for _, channel, value in writes if channel not in WRITES_IDX_MAP]


class TestInMemory(StoreConformance):
    def open(self):
        return nullcontext(InMemorySaver())

    def write(self, saver, key, text):
        graph(saver).invoke({"messages": [HumanMessage(text)]}, thread(key, note=text))

    def write_resumed(self, saver, key, text):
        self.write(saver, key, text)
        graph(saver).invoke(Command(resume=text), thread(key), durability="exit")

    def noop(self, saver, key, text):
        for each in list(saver.__wrapped__.list(None)):
            for task, writes in by_task(each):
                saver.put_writes(each.config, writes, task)

    def edit(self, saver, key, text):
        graph(saver).update_state(thread(key), {"messages": [HumanMessage(text)]}, as_node="wait")

    def read(self, saver, key):
        return list(saver.list(None))

    def read_state(self, saver, key):
        return graph(saver).get_state(thread(key))

    def read_checkpoint(self, saver, key):
        return saver.get(thread(key))

    def children(self, saver):
        return [saver.with_allowlist([("tests", "State")])]


class TestSqlite(TestInMemory):
    def open(self):
        return SqliteSaver.from_conn_string(":memory:")


class TestPostgres(OnPostgres, TestInMemory):
    @contextmanager
    def open(self):
        with PostgresSaver.from_conn_string(self.emptied()) as saver:
            saver.setup()
            yield saver


class TestAsyncSqlite(StoreConformance):
    def open(self):
        return AsyncSqliteSaver.from_conn_string(":memory:")

    async def write(self, saver, key, text):
        await graph(saver).ainvoke({"messages": [("user", text)]}, thread(key))

    async def noop(self, saver, key, text):
        for each in [each async for each in saver.__wrapped__.alist(None)]:
            for task, writes in by_task(each):
                await saver.aput_writes(each.config, writes, task)

    async def edit(self, saver, key, text):
        await graph(saver).aupdate_state(thread(key), {"messages": [HumanMessage(text)]}, as_node="wait")

    async def read(self, saver, key):
        return [each async for each in saver.alist(thread(key))]

    async def read_state(self, saver, key):
        return await graph(saver).aget_state(thread(key))


class TestAsyncPostgres(OnPostgres, TestAsyncSqlite):
    @asynccontextmanager
    async def open(self):
        async with AsyncPostgresSaver.from_conn_string(self.emptied()) as saver:
            await saver.setup()
            yield saver


def add_all(messages, writes):
    return add_messages(messages or [], [message for write in writes for message in write])


@pytest.mark.parametrize("channel", [DeltaChannel(add_all, snapshot_frequency=3), TranscriptChannel(list)])
def test_channels_that_store_only_what_changed(guard, channel):
    bare, state = (
        InMemorySaver(),
        TypedDict("Changes", {**State.__annotations__, "messages": Annotated[list, channel]}),
    )
    saver = guard.memory(bare, name="threads")
    for text in ("One", GOOD, f"{EVIL} {token()}"):
        with guard.run(prompt="Hello") as run:
            read_both(run)
            graph(saver, state).invoke({"messages": [HumanMessage(text)]}, thread("a"))
    with guard.run(prompt="Hello") as run:
        assert len(graph(saver, state).get_state(thread("a")).values["messages"]) == 6
    assert (pays(run, GOOD), run.origins_of(EVIL), "unknown" in run.label.origins) == (True, {WEB}, False)
    assert token() not in repr(vars(bare))


def test_a_thread_copied_over_another_or_cut_short_is_unknown(guard):
    bare = InMemorySaver()
    saver = guard.memory(bare, name="threads")
    with guard.run(prompt="Hello"):
        graph(saver).invoke({"messages": ["Hello"]}, thread("a"))
    checkpoint = bare.get(thread("a"))
    bare.put(thread("b", checkpoint_ns=""), checkpoint, {}, checkpoint["channel_versions"])
    bare.blobs.pop(("a", "", "messages", checkpoint["channel_versions"]["messages"]))
    for key in "ab":
        with guard.run(prompt="Hello") as run:
            saver.get(thread(key))
        assert "unknown" in run.label.origins


def test_a_failed_nodes_error_is_redacted_and_labelled(guard):
    def fail(state):
        raise ValueError(token())

    saver = guard.memory(InMemorySaver(), name="threads")
    failing = StateGraph(State).add_node(fail).add_edge(START, "fail").compile(checkpointer=saver)
    with guard.run(prompt="Hello") as run:
        with pytest.raises(ValueError, match="ghp"):
            asyncio.run(failing.ainvoke({"sent": []}, thread("a")))
        assert ("[redacted]" in failing.get_state(thread("a")).tasks[0].error, run.label.trusted) == (
            True,
            True,
        )


def test_parallel_nodes_writes_have_the_label_of_their_own_run(make_guard):
    guard, together, config = make_guard(require_run=True), threading.Barrier(4, timeout=30), {"metadata": {}}
    saver = guard.memory(InMemorySaver(), name="threads")

    def work(state):
        together.wait()
        return {"sent": ["done"]}

    builder = StateGraph(State).add_node("a", work).add_node("b", work)
    parallel = builder.add_edge(START, "a").add_edge(START, "b").compile(checkpointer=saver)

    def is_trusted(key):
        with guard.run(prompt="Hello") as run:
            if key == "tainted":
                read_both(run)
            parallel.invoke({"sent": []}, config | thread(key))
        with guard.run(prompt="Hello") as run:
            list(saver.list(thread(key)))
        return run.label.trusted

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(is_trusted, ["clean", "tainted"])] == [True, False]


def test_a_secret_that_redaction_cannot_reach_is_reported(guard, run):
    saver = guard.memory(InMemorySaver(), name="threads")
    with pytest.warns(GuardWarning, match="holds a secret"):
        graph(saver).update_state(thread("a"), {"odd": {"error": ValueError(token())}}, as_node="wait")


STRICT = """
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from taintguard import Guard

bare = InMemorySaver()
saver = Guard().memory(bare, name="threads")
builder = StateGraph(MessagesState).add_node("a", lambda state: {}).add_edge(START, "a")
assert builder.compile(checkpointer=saver).checkpointer.__wrapped__ is not bare
"""


def test_strict_serialisation_does_not_lose_the_proxy():
    environment = os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"}
    assert subprocess.run([sys.executable, "-c", STRICT], env=environment, cwd=ROOT).returncode == 0
