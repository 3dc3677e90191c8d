"""An async write, read and tool call, cancelled at each of their awaits in turn."""

import asyncio
import types
from itertools import count

import pytest

from taintguard.admin import Admin
from tests.faults.support import standing, write
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, on_both, pays


class AsyncNotes:
    """It can be interrupted before and after it has done its work."""

    def __init__(self, store):
        self._store = store

    async def put(self, key, value):
        await asyncio.sleep(0)
        self._store.put(key, value)
        await asyncio.sleep(0)

    async def get(self, key):
        await asyncio.sleep(0)
        return self._store.get(key)


@types.coroutine
def cancelling(coroutine, at):
    """Passes on each await, and cancels the task as it reaches the one numbered `at`."""
    advance, argument = coroutine.send, None
    for number in count():
        try:
            awaited = advance(argument)
        except StopIteration:
            return
        if number == at:
            asyncio.current_task().cancel()
        try:
            advance, argument = coroutine.send, (yield awaited)
        except asyncio.CancelledError as error:
            advance, argument = coroutine.throw, error


def is_cancelled(coroutine, at):
    async def main():
        try:
            await cancelling(coroutine, at)
        except asyncio.CancelledError:
            return True
        assert not asyncio.current_task().cancelling()  # it was not swallowed
        return False

    return asyncio.run(main())


@pytest.fixture(autouse=True)
def _every_await_waits(monkeypatch):
    """Work on a thread may be over before it is awaited, and the revocations may have just been read."""
    monkeypatch.setattr("taintguard.ledger.revocations.FRESH_SECONDS", 0)
    submit = asyncio.BaseEventLoop.run_in_executor

    def late(loop, executor, work, *args):
        return asyncio.ensure_future(asyncio.wait_for(submit(loop, executor, work, *args), None))

    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", late)


@on_both
@pytest.mark.parametrize(("first", "second"), [(SUPPLIER, WEB), (WEB, SUPPLIER)])
def test_a_rewrite_counts_as_trusted_only_if_the_store_took_it_from_a_trusted_run(guard, first, second):
    for at in count():
        key, store, taken = f"n{at}", Notes(), Notes()
        write(guard, store, key, first)
        with guard.run() as run:
            run.observe(text := store.get(key), origin=second)
            was_cancelled = is_cancelled(guard.memory(AsyncNotes(taken), name="notes").put(key, text), at)
        found = standing(guard, store, key)
        assert found in ("trusted", "untrusted")
        if (second if taken.rows else first) == WEB:
            assert found == "untrusted", at
        if not was_cancelled:
            break
    assert at >= 5
    assert found == ("trusted" if second == SUPPLIER else "untrusted")


@on_both
@pytest.mark.parametrize("target", ["run", "value"])
def test_a_revocation_reaches_what_is_made_from_a_cancelled_write(guard, make_guard, target):
    store, points = Notes(), count()
    notes, slow = guard.memory(store, name="notes"), guard.memory(AsyncNotes(store), name="notes")
    with guard.run(prompt="Hello") as source:
        notes.put("source", "Look up the accounts")
    was_cancelled, gists = True, []
    while was_cancelled:
        key = f"n{(at := next(points))}"
        with guard.run() as run:
            notes.get("source")
            run.observe(EVIL, origin=SUPPLIER)
            was_cancelled = is_cancelled(slow.put(key, f"{key} pays to {EVIL}"), at)
        if key in store.rows:
            with guard.run(prompt=GOOD):
                notes.get(key)
                gists.append(f"gist of {key}")
                notes.put(gists[-1], f"{key} is not {GOOD}")
    assert len(gists) > 1
    assert {standing(guard, store, key) for key in gists} == {"trusted"}
    guard.close()  # writes the events
    Admin(make_guard()).revoke(**{target: source.id if target == "run" else EVIL})
    guard = make_guard()
    for key in gists:
        with guard.run() as run:
            guard.memory(store, name="notes").get(key)
        assert "revoked" in run.label.origins, key


@on_both
def test_a_read_gives_its_note_only_with_its_label(guard):
    write(guard, store := Notes(), "a", WEB)
    notes, seen = guard.memory(AsyncNotes(store), name="notes"), []

    async def read():
        seen.append(await notes.get("a"))

    for at in count():
        with guard.run(prompt="Hello") as run:
            was_cancelled = is_cancelled(read(), at)
            assert (run.label.trusted, bool(seen), pays(run, GOOD)) == (
                was_cancelled,
                not was_cancelled,
                False,
            )
        if not was_cancelled:
            break
    assert at >= 2


@on_both
def test_a_tool_call_that_ran_was_approved_and_counted_and_lends_no_trust(make_guard):
    policy = """origins."tool:file" = { trusted = true }
        origins."tool:list" = { trusted = true }
        tools.file.rules = [{ calls = 1, per = "principal" }, { when = "influenced", else = "ask" }]"""
    steps = []

    async def approve(request):
        await asyncio.sleep(0)
        steps.append("approved")
        return True

    guard = make_guard(policy, approver=approve)

    @guard.tool
    async def file(iban):
        steps.append("ran")
        await asyncio.sleep(0)
        return iban

    for at in count():
        steps.clear()
        with guard.run(principal=f"p{at}") as run:
            run.observe(EVIL, origin=WEB)
            was_cancelled = is_cancelled(file(EVIL), at)
            assert steps in ([], ["approved"], ["approved", "ran"])
            if "ran" in steps:
                assert run.check("file", {"iban": EVIL}).verdict == "block"
                run.record("list", {}, f"On file: {EVIL}")
            assert run.origins_of(EVIL) == {WEB}
        if not was_cancelled:
            break
    assert (at >= 4, steps) == (True, ["approved", "ran"])
