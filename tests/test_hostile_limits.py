"""Past a limit, each way in refuses or counts as unknown, and trusts no part."""

import pytest

from taintguard import Blocked, ContentError, GuardWarning
from taintguard.stores import FileStore, InMemoryStore, NoteStore, RedactingStore
from tests.support import GOOD, SUPPLIER, pays


def nested(levels, wrap=lambda inner: [inner], core="x"):
    for _ in range(levels):
        core = wrap(core)
    return core


def cycle():
    (items := []).append(items)
    return items


PAST = {
    "large": lambda: "x" * (16 << 20),
    "deep": lambda: nested(5000),
    "cycle": cycle,
    "shared": lambda: nested(60, lambda inner: [inner, inner], "x" * 1000),
    "shared in sets": lambda: nested(60, lambda s: frozenset({(s, 1), (s, 2)}), "x" * 1000),
    "deep in a set": lambda: {nested(5000, lambda inner: (inner,))},
    "integer": lambda: 1 << 100_000,
}


@pytest.fixture(params=PAST)
def past(request):
    """Makes content whose harmless part comes first. As an argument of a test, pytest might print it."""
    return lambda: [GOOD, PAST[request.param]()]


def is_unknown(run):
    return "unknown" in run.label.origins and not run.label.trusted and not pays(run, GOOD)


def test_a_write_is_refused_and_keeps_the_item(guard, run, past):
    notes = guard.memory(raw := {}, name="notes")
    notes["a"] = "Hello"
    with pytest.raises(ContentError):
        notes["a"] = past()
    assert raw == {"a": "Hello"}


def test_a_message_is_not_sent(run, past):
    with pytest.raises(ContentError):
        run.send(past())


@pytest.mark.parametrize("way", ["read", "observe", "result", "error", "message"])
def test_what_comes_in_is_unknown(guard, run, past, way):
    def get_supplier():
        return past()

    ways = {
        "read": lambda: guard.memory({"a": past()}, name="notes")["a"],
        "observe": lambda: run.observe(past(), origin=SUPPLIER),
        "result": guard.tool(get_supplier),
        "error": lambda: run.record("get_supplier", {}, ValueError(past())),
        "message": lambda: run.receive(past(), carrier=run.send([GOOD])),
    }
    with pytest.warns(GuardWarning):
        ways[way]()
    assert is_unknown(run)


def test_a_history_is_unknown(guard, past):
    saved = guard.run(prompt="Hello").save(history=[past()])
    with pytest.warns(GuardWarning), guard.resume(saved, history=[past()]) as resumed:
        assert is_unknown(resumed)


def test_an_argument_fails_its_rule(guard, run, past):
    run.observe([GOOD, "x", 1, 2], origin=SUPPLIER)
    with pytest.raises(Blocked, match="cannot be checked"):
        guard.tool(lambda iban, amount=1: pytest.fail("ran"), name="pay_invoice")(past())


@pytest.mark.filterwarnings("ignore::taintguard.GuardWarning")
def test_an_argument_with_no_rule_gives_its_echo_no_origin(guard, run, past):
    run.observe("Hello", origin="web:a.example")
    guard.tool(lambda query: GOOD, name="get_supplier")(past())
    assert not pays(run, GOOD)


@pytest.mark.parametrize("kind", ["memory", "file", "redacting", "notes"])
def test_our_stores_refuse(tmp_path, past, kind):
    stores = {
        "memory": InMemoryStore,
        "file": lambda: FileStore(tmp_path / "store.json"),
        "redacting": lambda: RedactingStore(InMemoryStore()),
        "notes": lambda: NoteStore(tmp_path / "notes"),
    }
    with stores[kind]() as store:
        write = store.append if kind == "notes" else store.set
        with pytest.raises(ContentError):
            write("a", "Hello", metadata={"m": past()})
        assert not (store.read("a") if kind == "notes" else store.list())


def test_the_deepest_item_keeps_its_origins(guard):
    notes, item = guard.memory({}, name="notes"), nested(200, core=GOOD)
    with guard.run() as run:
        run.observe(item, origin=SUPPLIER)
        notes["a"] = item
    with guard.run() as run:
        assert pays(run, notes["a"])
