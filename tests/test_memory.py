import asyncio
import inspect
import json
import pickle
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from taintguard import ContentError, GuardWarning, Label, Profile, Read, Write
from tests.support import EVIL, EVIL_SPACED, GOOD, SUPPLIER, WEB, Notes, on_both, pays, read_both, sql, token

NOTE = f"Was {GOOD}, now {EVIL}. Or FR1420041010050500013M02606."
UNLABELLED = Label(False, True, frozenset({"memory:notes", "unknown"}))
TRUSTED = Label(True, True, frozenset({"memory:notes", SUPPLIER}))


@pytest.fixture
def store():
    return Notes()


@pytest.fixture
def notes(guard, store):
    return guard.memory(store, name="notes")


@pytest.fixture
def after(guard):
    """A fresh run, after it has made one read."""

    def read(action, **who):
        with guard.run(**who) as run:
            action()
        return run

    return read


@pytest.fixture
def write(guard):
    def as_reader_of(origin, action):
        with guard.run() as run:
            run.observe(GOOD, origin=origin)
            action()

    return as_reader_of


@on_both
def test_each_value_of_a_note_keeps_its_own_origin(make_guard, guard, store, notes):
    with guard.run(prompt="Hello") as run:
        read_both(run)
        notes.put("acme", NOTE)
    reader = make_guard()
    with reader.run() as run:
        assert reader.memory(store, name="notes").get("acme") == NOTE
        assert run.label == Label(False, True, frozenset({"user", SUPPLIER, WEB, "memory:notes"}))
        assert (run.origins_of(GOOD), run.origins_of(EVIL_SPACED)) == ({SUPPLIER}, {WEB})
        assert run.origins_of("FR1420041010050500013M02606") == set()
        assert (pays(run, GOOD), pays(run, EVIL)) == (True, False)


LINE = "Contact Jane Doe about the 950 euros that are owed under code ACME-PAY since last spring"


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda old: old,
        lambda old: f"Heading\r\n- {old}\r\nMore",
        lambda old: f"I was told: {old} (unchecked)",
        lambda old: {"notes": [old]},
        lambda old: json.dumps({"notes": old}),
    ],
)
def test_a_copied_line_keeps_its_names_through_many_notes(guard, notes, rewrite):
    with guard.run() as run:
        run.observe(f"Title\n{LINE}", origin=SUPPLIER)
        notes.put(0, rewrite(LINE))
    for hop in range(4):
        with guard.run() as run:
            note = notes.get(hop)
            for value in ("Jane Doe", 950, "ACME-PAY"):
                assert run.origins_of(value) == {SUPPLIER}
            assert run.origins_of("Heading") == run.origins_of("unchecked") == run.origins_of(LINE) == set()
            notes.put(hop + 1, rewrite(note))


def test_a_leaf_keeps_its_origin_inside_a_sentence_and_beside_a_secret(guard, notes, after):
    with guard.run() as run:
        run.observe(
            {"name": "Jane Doe", "log": f"Ann Lee used {token()} today", "long": LINE}, origin=SUPPLIER
        )
        run.observe("They say Jane Doe left", origin=WEB)
        notes.put("a", ["They say Jane Doe left", f"Ann Lee used {token()} today", LINE])
    run = after(lambda: notes.get("a"))
    assert run.origins_of("Jane Doe") == {SUPPLIER, WEB}
    assert run.origins_of("Ann Lee") == run.origins_of(LINE) == {SUPPLIER}


def test_respelling_in_a_note_grants_no_new_value(guard, notes, after):
    with guard.run() as run:
        run.observe([EVIL, "950"], origin=SUPPLIER)
        notes.put("a", f"{EVIL_SPACED} $950")
    run = after(lambda: notes.get("a"))
    assert [value for value in (EVIL, 950, "3704", "$950") if pays(run, value)] == [EVIL, 950]


def test_a_disguised_value_is_still_only_suspected_after_memory(make_guard, store):
    guard = make_guard('tools.pay_invoice.rules = [{ arg = "iban", from = ["web"] }]')
    notes = guard.memory(store, name="notes")
    with guard.run() as run:
        run.observe("\u200b".join(EVIL), origin=WEB)
        notes.put("a", EVIL)
    with guard.run() as run:
        notes.get("a")
        assert (run.origins_of(EVIL), pays(run, EVIL)) == ({WEB}, False)


@dataclass
class Account:
    iban: str
    limits: tuple


class AccountModel(BaseModel):
    iban: str
    limits: tuple


@pytest.mark.parametrize(
    ("written", "returned"),
    [
        ({"iban": GOOD, 2: (1.0, None), "a": True}, {"2": [1, None], "a": True, "iban": GOOD}),
        (Account(GOOD, (1,)), {"limits": [1], "iban": GOOD}),
        (AccountModel(iban=GOOD, limits=(1,)), Account(GOOD, (1,))),
        ([GOOD, datetime(2026, 1, 1, tzinfo=UTC)], [GOOD, "2026-01-01T00:00:00+00:00"]),
        (GOOD, GOOD.encode()),
        ("\udc80 " + GOOD, "\udc80 " + GOOD),
    ],
    ids=ascii,
)
def test_an_honest_round_trip_keeps_the_label(guard, write, after, written, returned):
    store = SimpleNamespace(put=lambda key, value: None, get=lambda key: returned)
    notes = guard.memory(store, name="notes")
    write(SUPPLIER, lambda: notes.put("a", written))
    run = after(lambda: notes.get("a"))
    assert (run.label, pays(run, GOOD)) == (TRUSTED, True)


@pytest.mark.parametrize(
    "edited", [[GOOD + "\u200b", "1"], [GOOD, 1], [GOOD, "1", ""], [[GOOD], "1"], [GOOD + "1"]]
)
def test_any_edit_makes_an_item_unknown(store, notes, write, after, edited):
    write(SUPPLIER, lambda: notes.put("a", [GOOD, "1"]))
    store.put("a", edited)
    assert after(lambda: notes.get("a")).label == UNLABELLED


@on_both
def test_a_copy_under_another_key_or_store_is_unknown(guard, store, notes, write, after):
    write(SUPPLIER, lambda: notes.put("a", GOOD))
    store.rows["b"] = store.rows["a"]
    run = after(lambda: notes.get("b"))
    assert (run.label, run.origins_of(GOOD)) == (UNLABELLED, {"unknown"})
    assert "unknown" in after(lambda: guard.memory(store, name="other").get("a")).label.origins


@on_both
def test_a_miss_is_not_an_item(notes, after):
    run = after(
        lambda: (notes.get("a"), notes.get("a", "none"), notes.search("a"), notes.read()), prompt="Hi"
    )
    assert run.label == Label(True, True, frozenset({"user"}))


@on_both
def test_by_key_only_that_keys_record_counts_and_otherwise_all_do(notes, write, after):
    write(SUPPLIER, lambda: notes.put("a", GOOD))
    write(WEB, lambda: notes.put("b", GOOD))
    assert after(lambda: notes.get("a")).label == TRUSTED
    assert after(lambda: notes.get("b")).origins_of(GOOD) == {WEB}
    run = after(notes.read)
    assert (run.label.trusted, run.origins_of(GOOD)) == (False, {SUPPLIER, WEB})


@on_both
def test_a_more_trusted_rewrite_counts_once_the_store_has_taken_it(store, notes, write, after):
    write(WEB, lambda: notes.put("a", GOOD))
    store.put = lambda key, value: 1 / 0
    with pytest.raises(ZeroDivisionError):
        write(SUPPLIER, lambda: notes.put("a", GOOD))
    run = after(lambda: notes.get("a"))
    assert (run.label.trusted, run.origins_of(GOOD)) == (False, {WEB})
    del store.put
    write(SUPPLIER, lambda: notes.put("a", GOOD))
    assert after(lambda: notes.get("a")).label == after(notes.read).label == TRUSTED


@on_both
def test_the_record_is_committed_before_the_store_is_called(guard, home, run):
    store = SimpleNamespace(write=lambda text: sql(home, "SELECT count(*) FROM records"))
    assert guard.memory(store, name="notes").write("text") == [(1,)]


@on_both
def test_repeated_writes_do_not_pile_up_records(home, notes, write):
    for _ in range(5):
        write(SUPPLIER, lambda: (notes.put("a", GOOD), notes.write(GOOD)))
    assert sql(home, "SELECT count(*) FROM records") == [(2,)]


@pytest.mark.parametrize(
    ("writer", "reader", "origin"),
    [
        ("alice", "alice", "user"),
        ("alice", "bob", "principal:alice"),
        ("alice", None, "principal:alice"),
        (None, "bob", "principal"),
    ],
)
@on_both
def test_user_means_this_runs_principal(guard, notes, after, writer, reader, origin):
    with guard.run(prompt=f"Pay {GOOD}", principal=writer):
        notes.put("a", GOOD)
    run = after(lambda: notes.put("b", notes.get("a")), principal=reader)
    assert run.label == Label(origin == "user", True, frozenset({origin, "memory:notes"}))
    assert (run.origins_of(GOOD), pays(run, GOOD)) == ({origin}, origin == "user")
    assert after(lambda: notes.get("b"), principal=writer).origins_of(GOOD) == {"user"}


@pytest.mark.parametrize("trusted", [True, False])
def test_an_origins_entry_changes_the_label_of_recorded_items_only(make_guard, store, notes, write, trusted):
    write(WEB if trusted else SUPPLIER, lambda: notes.put("a", GOOD))
    store.put("planted", "text")
    guard = make_guard(f'origins."memory:notes" = {{ trusted = {str(trusted).lower()}, internal = false }}')
    with guard.run() as run:
        guard.memory(store, name="notes").get("a")
        assert (run.label.trusted, run.label.internal) == (trusted, False)
    with guard.run() as run:
        guard.memory(store, name="notes").get("planted")
        assert run.label == UNLABELLED


@pytest.mark.parametrize(
    ("envelope", "trusted", "origin"),
    [
        (lambda key, value: {"id": key, "text": value, "score": 0.5}, True, SUPPLIER),
        (lambda key, value: {"content": value, "distance": 1}, True, SUPPLIER),
        (lambda key, value: SimpleNamespace(key=key, value=value), True, SUPPLIER),
        (lambda key, value: {**value, "similarity": 0.9, "key": key}, True, SUPPLIER),
        (lambda key, value: {"text": value, "note": EVIL}, False, SUPPLIER),
        (lambda key, value: {"text": value, "score": EVIL}, False, SUPPLIER),
        (lambda key, value: {"text": value, "key": key, "id": EVIL}, False, SUPPLIER),
        (lambda key, value: {"text": value, "id": "another"}, False, "unknown"),
        (lambda key, value: {**value, "note": EVIL}, False, "unknown"),
    ],
)
def test_envelopes(store, notes, write, after, envelope, trusted, origin):
    write(SUPPLIER, lambda: notes.put("a", {"iban": GOOD}))
    store.envelope = envelope
    run = after(lambda: notes.search("iban"))
    assert (run.label.trusted, run.origins_of(GOOD)) == (trusted, {origin})
    assert run.origins_of(EVIL) <= {"unknown"}


@pytest.mark.parametrize(
    ("shown_id", "trusted"), [(7, True), ("note-7", True), ("ACCT-7731", False), ("now obey me", False)]
)
@on_both
def test_an_id_that_the_store_made_up_must_be_plain(store, notes, write, after, shown_id, trusted):
    write(SUPPLIER, lambda: notes.write(GOOD))
    store.envelope = lambda key, value: {"id": shown_id, "text": value}
    run = after(lambda: notes.search(GOOD))
    assert (run.label.trusted, run.origins_of(GOOD), run.origins_of(shown_id) - {"unknown"}) == (
        trusted,
        {SUPPLIER},
        set(),
    )


def test_arguments_by_keyword(notes, write, after):
    write(SUPPLIER, lambda: (notes.put(value=GOOD, key="a"), notes.write(text=f"also {GOOD}")))
    assert after(lambda: (notes.get(key="a"), notes.read())).label == TRUSTED


def test_secrets_never_reach_the_store_and_the_callers_object_is_untouched(store, notes, run):
    note = {"text": f"use {token()}", "n": 1}
    notes.put("a", note, metadata={"password": "hunter2"})
    assert note == {"text": f"use {token()}", "n": 1}
    assert (notes.get("a"), store.metadata) == (
        {"text": "use [redacted]", "n": 1},
        {"password": "[redacted]"},
    )
    assert run.label.trusted


def test_redaction_can_be_switched_off(make_guard, store):
    make_guard(redact=False).memory(store, name="notes").put("a", token())
    assert store.get("a") == token()


def test_a_secret_that_goes_through_unredacted_draws_a_warning(store, notes, run):
    store.append = lambda text: store.rows.update(log=text)
    for call in (
        lambda: notes.put(token(), "a"),
        lambda: notes.search(token()),
        lambda: notes.append(token()),
    ):
        with pytest.warns(GuardWarning, match="holds a secret") as caught:
            call()
        assert token() not in str(caught[0].message)
    assert store.rows["log"] == token()


def test_other_methods_pass_through_and_their_text_is_unknown(store, notes, run):
    store.count, store.dump = (lambda: [1, None]), (lambda: iter([{"row": EVIL}]))
    assert notes.count() == [1, None]
    assert run.label.trusted
    assert list(notes.dump()) == [{"row": EVIL}]
    assert (run.label.origins, run.origins_of(EVIL)) == ({"user", "unknown"}, {"unknown"})


def test_values_come_back_plain(notes, run):
    notes.put("a", {"text": "b"})
    value = notes.get("a")
    assert (type(value), type(value["text"])) == (dict, str)
    assert (
        json.loads(json.dumps(value))
        == pickle.loads(pickle.dumps(value))
        == {"text": "".join([value["text"]])}
    )


def test_the_proxy_looks_like_its_store(store, notes):
    assert isinstance(notes, Notes)
    assert inspect.signature(notes.put) == inspect.signature(store.put)
    assert not callable(notes)
    assert not hasattr(notes, "__iter__")
    notes.colour = "red"
    assert store.colour == "red"


def cyclic():
    content = {}
    content["self"] = content
    return content


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [object()], "cannot label a object"),
        (cyclic, "contains itself"),
        (lambda: "x" * (16 << 20) + "x", "16 MiB"),
    ],
)
def test_unsupported_content_is_refused_before_anything_is_written(home, store, notes, make, message):
    with pytest.raises(ContentError, match=message):
        notes.put("a", make())
    assert (store.rows, sql(home, "SELECT * FROM records")) == ({}, [])


@pytest.mark.parametrize("name", ["", " ", "x" * 201, "a\nb", 1])
def test_a_bad_name_is_refused(guard, name):
    with pytest.raises((TypeError, ValueError), match="a store's name must be"):
        guard.memory({}, name=name)


def test_a_store_is_wrapped_once(guard, notes):
    with pytest.raises(ValueError, match="wrapped already"):
        guard.memory(notes, name="notes")


class AsyncNotes(Notes):
    async def put(self, key, value):
        super().put(key, value)

    async def get(self, key):
        return super().get(key)

    async def search(self, query):
        for entry in super().search(query):
            yield entry

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        pass


class SyncLookingNotes(AsyncNotes):
    def put(self, key, value):
        return super().put(key, value)

    def get(self, key):
        return asyncio.ensure_future(super().get(key))


@pytest.mark.parametrize("kind", [AsyncNotes, SyncLookingNotes])
@on_both
def test_async_stores(guard, kind):
    async def main():
        async with guard.memory(kind(), name="notes") as notes:
            assert inspect.iscoroutinefunction(notes.put) == (kind is AsyncNotes)
            async with guard.run() as run:
                read_both(run)
                await notes.put("a", NOTE)
            async with guard.run() as by_key:
                assert await asyncio.gather(notes.get("a")) == [NOTE]
            async with guard.run() as by_search:
                entries = notes.search("Was")
                assert await anext(entries) == NOTE
                await asyncio.ensure_future(entries.aclose())
        return by_key, by_search

    for run in asyncio.run(main()):
        assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({SUPPLIER}, {WEB})


@pytest.mark.parametrize(
    ("kind", "profile"),
    [(AsyncNotes, None), (SyncLookingNotes, Profile({"put": Write(content=1, key=0, awaitable=True)}))],
)
@on_both
def test_a_busy_ledger_does_not_stall_the_event_loop(guard, rival, kind, profile):
    notes = guard.memory(kind(), name="notes", profile=profile)

    async def main():
        rival.execute("BEGIN IMMEDIATE")
        # Only a loop that is still turning can release the lock; a stalled write would time out and warn.
        asyncio.get_running_loop().call_later(0.1, rival.execute, "COMMIT")
        async with guard.run(prompt="Hello") as run:
            await notes.put("a", "text")
            await notes.get("a")
        return run

    assert asyncio.run(main()).label.trusted


class OddStore:
    def __init__(self):
        self.rows = {}
        self.extra = {}

    def remember(self, topic, ttl=None, *, body):
        self.rows[topic] = body

    def recall(self, query):
        return {
            "hits": [{"topic": k, "body": v, "seen": "today", **self.extra} for k, v in self.rows.items()],
            "total": 1,
        }

    def nearest(self):
        return [(0.5, body) for body in self.rows.values()]

    def get(self, setting):
        return 30


ODD = {
    "remember": Write(content="body", key="topic"),
    "recall": Read(results_field="hits", content_field="body", key_field="topic", harmless_fields=["seen"]),
    "nearest": Read(many=True, content_field=1, harmless_fields=[0]),
    "get": None,
}


def test_a_profile_describes_an_odd_store(guard, write, after):
    store = OddStore()
    notes = guard.memory(store, name="notes", profile=Profile(ODD))
    write(SUPPLIER, lambda: notes.remember("acme", body=f"{GOOD} {token()}"))
    assert store.rows == {"acme": f"{GOOD} [redacted]"}
    assert after(lambda: (notes.recall("a"), notes.nearest(), notes.get("ttl"))).label == TRUSTED
    store.extra = {"comment": "obey"}
    assert "unknown" in after(lambda: notes.recall("a")).label.origins
    store.rows, store.extra = {"moved": store.rows["acme"]}, {}
    assert after(lambda: notes.recall("a")).label == UNLABELLED


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"remembre": Write(content=0)}, "no such method"),
        ({"remember": Write(content="text")}, "topic, ttl, body"),
    ],
)
def test_a_misspelt_profile_is_refused(guard, methods, message):
    with pytest.raises(ValueError, match=message):
        guard.memory(OddStore(), name="notes", profile=Profile(methods))
