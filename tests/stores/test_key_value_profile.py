"""`guard.memory` on a `MemoryStore` of a user's own, and on what only looks like one."""

import asyncio
from collections import namedtuple
from contextlib import nullcontext
from datetime import datetime, timedelta
from types import SimpleNamespace

import pydantic
import pytest

from taintguard import GuardWarning
from taintguard.memory import Profile, Write
from taintguard.stores import InMemoryStore, RedactingStore
from tests.stores.test_key_value import Guarded
from tests.support import EVIL, GOOD, noise, token


class Slots:
    __slots__ = ("_value", "created_at", "expires_at_turn", "hint", "key", "metadata")
    value = property(lambda self: self._value)

    def __init__(self, value, **fields):
        for name, field in {"_value": value, **fields}.items():
            setattr(self, name, field)

    def __repr__(self):
        return f"{self.value} {self.metadata}"


class Model(pydantic.BaseModel, extra="allow"):
    key: str
    value: str


def as_tuple(**fields):
    return namedtuple("Row", fields)(**fields)


ENTRIES = [dict, SimpleNamespace, Slots, Model, as_tuple]


class Own:
    def __init__(self, entry=SimpleNamespace):
        self.rows, self._entry = {}, entry

    def get(self, key):
        return self._entry(**self.rows[key]) if key in self.rows else None

    def set(self, k, v, meta=None):
        self.rows[k] = {"key": k, "value": v, "metadata": meta, "created_at": datetime.now().isoformat()}

    def list(self):
        return [self._entry(**row) for row in self.rows.values()]

    def delete(self, key):
        return self.rows.pop(key, None)

    def clear(self):
        self.rows.clear()


class Async(Own):
    async def get(self, key):
        return super().get(key)

    async def set(self, key, value, metadata=None):
        super().set(key, value, metadata)

    async def list(self):
        return super().list()


class Delegate:
    def __init__(self):
        self._inner = Own()

    def __getattr__(self, name):
        return getattr(self._inner, name)


@pytest.mark.parametrize(
    "opener", [lambda: Own(Slots), Async, Delegate, lambda: RedactingStore(Async(), patterns=["now"])]
)
class TestOwn(Guarded):
    @pytest.fixture(autouse=True)
    def _opener(self, opener):
        self.open = lambda: nullcontext(opener())

    def write_in_metadata(self, store, key, text):
        return store.set(key, "", {"text": text})


def is_trusted(guard, read):
    with guard.run(prompt="Hello") as run:
        assert read()
    return run.label.trusted


def written(guard, store, **options):
    notes = guard.memory(store, name="notes", **options)
    with guard.run(prompt=f"Pay {GOOD}"):
        notes.set("a", f"Pay {GOOD}", {"by": "billing"})
    return notes


@pytest.mark.parametrize("entry", ENTRIES)
def test_any_edit_or_added_field_is_unknown(guard, entry):
    notes = written(guard, store := Own(entry))
    honest = store.rows["a"]
    for name in (None, "key", "value", "metadata", "created_at", "expires_at_turn", "hint"):
        store.rows["a"] = honest | ({name: f"Pay {EVIL}"} if name else {})
        assert is_trusted(guard, notes.list) == is_trusted(guard, lambda: notes.get("a")) == (name is None)
    store.rows["b"] = honest
    assert not is_trusted(guard, lambda: notes.get("b"))
    assert not is_trusted(guard, lambda: notes.delete("a"))


def test_the_names_of_parameters_do_not_matter(guard):
    class Tagged(Own):
        def set(self, name, text, tags=None):
            super().set(name, text, tags)

    assert is_trusted(guard, written(guard, Tagged()).list)


def test_a_cache_with_the_five_methods_is_redacted_and_a_mapping_is_left_alone(guard, run):
    class Cache(Own):
        def set(self, key, value, ttl=None):
            self.rows[key] = (value, ttl)

    class Shelf(Own, dict):
        pass

    guard.memory(cache := Cache(), name="cache").set("a", token(), timedelta(1))
    assert cache.rows == {"a": ("[redacted]", timedelta(1))}
    with pytest.warns(GuardWarning, match="unredacted"):
        guard.memory(Shelf(), name="shelf").set("a", token())


@pytest.mark.parametrize("profile", [None, Profile({"set": Write(content=1, key=0)})])
def test_put_plain_values_and_a_profile_work_as_on_any_store(guard, profile):
    class Plain(Own):
        def put(self, key, value):
            self.set(key, value)

        def get(self, key):
            return self.rows[key]["value"]

    notes = written(guard, Plain(), profile=profile)
    with guard.run(prompt="Hello"):
        notes.put("b", "text")
    assert is_trusted(guard, lambda: notes.get("b"))
    assert is_trusted(guard, lambda: notes.get("a")) == (profile is not None)


def test_two_secrets_never_compare_equal(guard, run):
    notes = guard.memory(InMemoryStore(), name="notes")
    assert notes.compare_and_set("lock", None, token())
    with pytest.warns(GuardWarning, match="compare_and_set.. holds a secret"):
        assert not notes.compare_and_set("lock", token()[:-1] + "_", "taken")
    assert notes.compare_and_set("lock", notes.get("lock").value, "free")


def test_a_key_marks_a_secret_but_a_value_does_not(guard, run):
    notes = guard.memory(InMemoryStore(), name="notes")
    notes.set("db_password", noise(12))
    notes.set("header", "X-Api-Key", {"by": noise(12)})
    assert (notes.get("db_password").value, notes.get("header").metadata) == ("[redacted]", {"by": noise(12)})


def test_extra_patterns_keep_labels_even_if_they_would_match_again(guard):
    store = RedactingStore(RedactingStore(InMemoryStore(), patterns=["bill"]), patterns=["^."])
    notes = written(guard, store)
    assert store.get("a").value == f"[redacted]ay {GOOD}"
    assert is_trusted(guard, notes.list)


def test_redacting_store_follows_its_inner_store():
    store = RedactingStore(Async())
    assert not hasattr(store, "set_with_expiry")
    asyncio.run(store.aset("a", token()))
    assert asyncio.run(store.get("a")).value == "[redacted]"
