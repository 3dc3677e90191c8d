import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from taintguard import Guard, GuardWarning, Label, NoRunError
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, pays


@pytest.mark.parametrize(
    ("origin", "trusted", "internal"),
    [
        ("user", True, True),
        ("system", True, True),
        ("web:a.example", False, False),
        ("mcp:crm", False, False),
        ("tool:other", False, True),
        ("principal:bob", False, True),
        ("website", False, True),
        (SUPPLIER, True, True),
    ],
)
def test_the_label_of_an_origin(guard, origin, trusted, internal):
    with guard.run() as run:
        assert run.label == Label(False, True, frozenset())
        run.observe("text", origin=origin)
        assert run.label == Label(trusted, internal, frozenset({origin}))


def test_reading_never_cleans_a_run(run):
    run.observe("text", origin=WEB)
    run.observe("text", origin="system")
    assert run.label == Label(False, True, frozenset({"user", WEB, "system"}))


@pytest.mark.parametrize("origin", ["", "Web", "web:", ":x", "web:a\nb", "a b", "web:" + "x" * 201, None])
def test_a_bad_origin_is_refused(run, origin):
    with pytest.raises((TypeError, ValueError), match="origin must be"):
        run.observe("text", origin=origin)


def test_a_nested_run_starts_from_its_parent_and_taints_it(guard):
    with guard.run(prompt=f"Pay {GOOD}") as parent:
        with guard.run(prompt=f"Pay {EVIL}") as child:
            assert child.label == parent.label
            assert pays(child, GOOD)
            assert child.origins_of(EVIL) == set()
            with guard.run() as grandchild:
                grandchild.observe(EVIL, origin=WEB)
        assert not parent.label.trusted
        assert parent.origins_of(EVIL) == {WEB}


def test_a_nested_run_for_another_principal_is_not_its_parents_user(guard):
    with guard.run(prompt=f"Pay {GOOD}", principal="alice") as parent, guard.run(principal="bob") as child:
        child.observe(EVIL, origin="user")
        assert (child.origins_of(GOOD), child.origins_of(EVIL)) == ({"principal:alice"}, {"user"})
        assert (parent.origins_of(GOOD), parent.origins_of(EVIL)) == ({"user"}, {"principal:bob"})
        assert not child.label.trusted
        assert not parent.label.trusted


def test_parent_nests_a_run_on_another_thread(guard, run):
    fetch = guard.tool(lambda url: EVIL, name="fetch_page")

    def work():
        with guard.run(parent=run):
            fetch("https://evil.example/")

    with ThreadPoolExecutor() as pool:
        pool.submit(work).result()
    assert run.origins_of(EVIL) == {WEB}


def test_tasks_share_their_run_and_runs_stay_apart(guard):
    @guard.tool
    async def fetch_page(url):
        await asyncio.sleep(0)

    async def converse(host):
        async with guard.run() as run:
            await asyncio.gather(fetch_page(host), asyncio.to_thread(run.observe, "x", origin="system"))
        return run.label.origins

    async def both():
        return await asyncio.gather(converse("a.example"), converse("b.example"))

    assert asyncio.run(both()) == [{"web:a.example", "system"}, {"web:b.example", "system"}]


def test_a_run_can_be_entered_again_for_the_next_turn(guard):
    conversation = guard.run(prompt="Hello")
    with conversation:
        guard.tool(lambda url: EVIL, name="fetch_page")("evil.example")
    with guard.run(prompt="Hello") as other:
        assert other.label.trusted
    with conversation, guard.run() as child:
        assert child.origins_of(EVIL) == {WEB}


def test_a_run_held_by_a_generator_can_be_closed_from_another_task(guard):
    async def reply():
        async with guard.run(prompt="Hello"):
            yield "word"

    async def main():
        words = reply()
        await asyncio.ensure_future(anext(words))
        await asyncio.ensure_future(words.aclose())

    asyncio.run(main())
    assert guard.tool(lambda: "no run is left open", name="tool")() == "no run is left open"


def test_a_run_abandoned_in_a_generator_does_not_capture_the_next(guard):
    async def reply():
        async with guard.run(prompt=f"Pay {EVIL}"):
            yield "word"

    async def main():
        words = reply()
        await anext(words)
        await asyncio.ensure_future(words.aclose())
        return guard.run(prompt=f"Pay {GOOD}")

    run = asyncio.run(main())
    assert (pays(run, GOOD), pays(run, EVIL)) == (True, False)


def test_a_task_that_outlives_its_run_cannot_speak_as_the_user(guard):
    async def later():
        return guard.run(prompt=f"Pay {EVIL}")

    async def main():
        async with guard.run(prompt="Hello"):
            task = asyncio.ensure_future(later())
        return await task

    with pytest.warns(GuardWarning, match="nested in one that has ended"):
        assert not pays(asyncio.run(main()), EVIL)


def test_labels_pass_between_a_run_and_one_entered_inside_it(guard):
    reader, helper = guard.run(prompt="Hello"), guard.run(prompt="Hello")
    with guard.run(prompt="Hello") as outer:
        child = guard.run()
        with reader:
            reader.observe("text", origin=WEB)
        with helper, child:
            assert [run.label.trusted for run in (outer, helper, child)] == [False] * 3


def test_each_call_outside_a_run_has_a_run_of_its_own(guard):
    notes = guard.memory(Notes(), name="notes")
    notes.put("acme", guard.tool(lambda: GOOD, name="get_supplier")())
    with guard.run(prompt="Hello") as run:
        notes.get("acme")
        assert run.label == Label(False, True, frozenset({"user", "memory:notes"}))
        assert run.origins_of(GOOD) == set()


def test_a_thread_that_lost_its_context_is_warned_about(guard, run):
    notes = guard.memory(Notes(), name="notes")
    with ThreadPoolExecutor() as pool, pytest.warns(GuardWarning, match=r"copy_context.*parent=run"):
        pool.submit(notes.get, "acme").result()


def test_require_run(make_guard):
    guard, store, ran = make_guard(require_run=True), Notes(), []
    notes = guard.memory(store, name="notes")
    for call in (
        lambda: notes.put("a", "b"),
        lambda: notes.get("a"),
        guard.tool(lambda: ran.append(1), name="t"),
    ):
        with pytest.raises(NoRunError, match=r"guard\.run"):
            call()
    assert (store.rows, ran) == ({}, [])


def test_another_guards_store_taints_the_open_run(make_guard, run):
    make_guard().memory({"a": "planted"}, name="notes")["a"]
    assert "unknown" in run.label.origins


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_runs_memory_is_freed_without_the_cycle_collector(guard, is_saved):
    gc.disable()
    try:
        with guard.resume("chat", history=[]) if is_saved else guard.run(prompt="Hello") as run:
            guard.tool(lambda url: EVIL, name="fetch_page")("evil.example")
            if is_saved:
                run.save()
            index = weakref.ref(run._state.knowledge[0].values)
        del run
        assert index() is None
    finally:
        gc.enable()


def test_a_decision_is_not_a_boolean(run):
    """`if run.check(...)` would let every blocked call through."""
    with pytest.raises(TypeError, match="verdict"):
        bool(run.check("pay_invoice", {"iban": EVIL}))


def test_a_policy_that_is_no_path_is_refused():
    with pytest.raises(TypeError, match="path"):
        Guard(policy={"version": 1})
