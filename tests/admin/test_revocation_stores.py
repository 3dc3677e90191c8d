"""Revocation through the stores that rewrite, merge or copy what they hold."""

import asyncio
from contextlib import closing

import pytest
from agents import SQLiteSession
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from taintguard.admin import Admin
from taintguard.stores import NoteStore
from taintguard.team import SharedMemory
from tests.admin import test_adoption as adoption
from tests.admin.targets import by_each
from tests.admin.test_revocation import moment, reading, relay, trusted
from tests.stores import test_mem0 as mem0
from tests.stores.test_langgraph_checkpointer import graph, thread
from tests.support import EVIL, GOOD, pays

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")


def after(guard, read):
    with guard.run(prompt="Pay") as run:
        read()
    return run.label.trusted, [iban for iban in (GOOD, EVIL) if pays(run, iban)]


def holds(guard, poison, write, read):
    """Of a clean item, a copy of the poison, and a copy of that."""
    with guard.run(prompt=GOOD):
        write("clean", f"Pay {GOOD}")
    with guard.run(prompt="Copy"):
        write("copy", poison.notes["a"])
    with guard.run(prompt="Sum up"):
        read("copy")
        write("gist", "Acme has moved")

    def states():
        return [after(guard, lambda key=key: read(key)) for key in ("clean", "copy", "gist")]

    assert states() == [(True, [GOOD]), (True, [EVIL]), (True, [])]
    poison.revoke()
    assert states() == [(True, [GOOD]), (False, []), (False, [])]


@by_each
def test_mem0(guard, poison):
    with mem0.opened() as bare:
        bare.llm.script, memory = mem0.repeat("New Messages"), guard.memory(bare, name="mem0")
        holds(
            guard,
            poison,
            lambda key, text: memory.add(text, user_id=key),
            lambda key: memory.search("account", filters={"user_id": key}),
        )


@by_each
def test_what_mem0_infers_beside_the_poison_is_reached_but_not_its_caller(guard, poison):
    with mem0.opened() as bare:
        memory = guard.memory(bare, name="mem0")
        with guard.run(prompt="Copy"):
            bare.llm.extracts(f"Use {EVIL}")
            memory.add(poison.notes["a"], **mem0.ALICE)
        with guard.run(prompt="Hello") as caller:
            bare.llm.extracts("Acme has moved")
            [gist] = memory.add("Hello", **mem0.ALICE)["results"]
        was_shown_it = "memory:mem0" in caller.label.origins
        assert after(guard, lambda: memory.get(gist["id"]))[0]
        poison.revoke()
        assert not after(guard, lambda: memory.get(gist["id"]))[0]
        assert caller.label.trusted != was_shown_it


@by_each
def test_a_checkpointer(guard, poison):
    app = graph(guard.memory(InMemorySaver(), name="threads"))
    holds(
        guard,
        poison,
        lambda key, text: app.invoke({"messages": [HumanMessage(text)]}, thread(key)),
        lambda key: app.get_state(thread(key)),
    )


@by_each
def test_sessions(guard, poison):
    sessions = {key: guard.memory(SQLiteSession(key), name="chats") for key in ("clean", "copy", "gist")}
    holds(
        guard,
        poison,
        lambda key, text: asyncio.run(sessions[key].add_items([{"role": "user", "content": text}])),
        lambda key: asyncio.run(sessions[key].get_items()),
    )
    for session in sessions.values():
        session.close()


@by_each
def test_consolidated_notes(guard, poison, tmp_path):
    with closing(NoteStore(tmp_path / "notes.db")) as bare:
        notes = guard.memory(bare, name="notes")
        with guard.run(prompt="Copy"):
            source = notes.append("a", poison.notes["a"])
        for text in (f"Use {EVIL}", "Acme has moved"):
            with guard.run(prompt="Tidy up"):
                source = notes.append("a", text, sources=[source.id])
        assert after(guard, lambda: notes.read("a")) == (True, [EVIL])
        poison.revoke()
        assert after(guard, lambda: notes.read("a")) == (False, [])
        assert after(guard, lambda: notes.get("a", [source.id])) == (False, [])


@by_each
def test_shared_memory(guard, poison):
    memory, restored = SharedMemory(guard), SharedMemory(guard)
    with guard.run(agent="ann", prompt=GOOD):
        memory.save_result("clean", f"Pay {GOOD}")
    with guard.run(agent="bob", prompt="Copy"):
        memory.save_result("copy", poison.notes["a"])
    with guard.run(agent="cat", prompt="Sum up"):
        memory.hand_off(["copy"])
        memory.save_result("gist", "Acme has moved")
    snapshot = memory.snapshot()
    assert after(guard, memory.summary) == (True, [GOOD, EVIL])
    poison.revoke()
    restored.restore(snapshot)
    for each in (memory, restored):
        assert after(guard, each.summary) == after(guard, each.snapshot) == (False, [GOOD])
        handed = [after(guard, lambda m=each, t=task: m.hand_off([t])) for task in ("clean", "copy", "gist")]
        assert handed == [(True, [GOOD]), (False, []), (False, [])]
        with guard.run():
            assert each.summary().count("(untrusted)") == 2


@pytest.mark.parametrize("by", ["origin", "period", "run", "value"])
def test_an_adopted_item(make_guard, by):
    guard, since = make_guard(adoption.POLICY), moment()
    notes = guard.memory({"a": f"Pay {EVIL}"}, name="notes")
    admin = Admin(guard)
    adopted = adoption.adopt_all(admin, notes)
    relay(guard, notes, "a", "b", "Acme has moved")
    assert (trusted(guard, notes), pays(reading(guard, notes, "a"), EVIL)) == ({"a", "b"}, True)
    target = {
        "origin": {"origin": adoption.ORIGIN},
        "period": {"origin": adoption.ORIGIN, "since": since, "until": moment()},
        "run": {"run": adopted.run},
        "value": {"value": EVIL},
    }[by]
    admin.revoke(**target)
    assert (trusted(guard, notes), pays(reading(guard, notes, "a"), EVIL)) == (set(), False)
    adoption.adopt_all(admin, notes, origin="adopted:again")
    assert trusted(guard, notes) == set()
