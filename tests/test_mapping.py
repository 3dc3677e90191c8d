import operator
import shelve
from collections import Counter, OrderedDict, UserDict, defaultdict

import pytest

from taintguard import GuardWarning
from tests.support import EVIL, GOOD, SUPPLIER, WEB, read_both, token

NOTE = f"Was {GOOD}, now {EVIL}"


@pytest.fixture(params=[dict, OrderedDict, UserDict, shelve])
def store(request, tmp_path):
    if request.param is shelve:
        with shelve.open(str(tmp_path / "shelf")) as shelf:
            yield shelf
    else:
        yield request.param()


@pytest.fixture
def notes(guard, store):
    return guard.memory(store, name="notes")


WRITES = {
    "[]=": lambda notes, value: operator.setitem(notes, "a", value),
    "update": lambda notes, value: notes.update({"a": value}),
    "update pairs": lambda notes, value: notes.update(iter([("a", value)])),
    "update keywords": lambda notes, value: notes.update(a=value),
    "setdefault": lambda notes, value: notes.setdefault("a", value),
}
READS = {
    "[]": lambda notes: notes["a"],
    "get": lambda notes: notes.get("a", "none"),
    "pop": lambda notes: notes.pop("a"),
    "popitem": lambda notes: notes.popitem()[1],
    "setdefault": lambda notes: notes.setdefault("a", "other"),
    "values": lambda notes: next(iter(notes.values())),
    "items": lambda notes: dict(notes.items())["a"],
    "dict": lambda notes: dict(notes)["a"],
    "**": lambda notes: {**notes}["a"],
}
DICT_READS = {
    "copy": lambda notes: notes.copy()["a"],
    "|": lambda notes: (notes | {"b": "mine"})["a"],
    "reflected |": lambda notes: ({"a": "mine", "b": "mine"} | notes)["a"],
    "str": lambda notes: str(notes)[7:-2],
    "format": lambda notes: f"{notes}"[7:-2],
}


def assert_round_trip(guard, notes, write, read):
    with guard.run() as run:
        read_both(run)
        write(notes, f"{NOTE} {token()}")
    with guard.run() as run:
        assert read(notes) == f"{NOTE} [redacted]"
    assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({SUPPLIER}, {WEB})
    assert "unknown" not in run.label.origins


@pytest.mark.parametrize("write", WRITES)
def test_every_write(guard, notes, write):
    assert_round_trip(guard, notes, WRITES[write], READS["[]"])


@pytest.mark.parametrize("read", READS)
def test_every_read(guard, notes, read):
    assert_round_trip(guard, notes, WRITES["[]="], READS[read])


@pytest.mark.parametrize("read", DICT_READS)
def test_what_only_a_dict_can_do(guard, read):
    def write(notes, value):
        assert operator.ior(notes, {"a": value}) is notes

    assert_round_trip(guard, guard.memory({}, name="notes"), write, DICT_READS[read])


@pytest.mark.parametrize("read", READS)
def test_every_read_notices_an_edit(store, notes, run, read):
    notes["a"] = GOOD
    store["a"] = EVIL
    READS[read](notes)
    assert run.origins_of(EVIL) == {"unknown"}


def test_keys_have_their_writers_label_and_origins(guard, store, notes):
    with guard.run() as run:
        run.observe([GOOD, EVIL], origin=SUPPLIER)
        notes[GOOD] = EVIL
    with guard.run() as run:
        assert list(notes) == list(notes.keys()) == [GOOD]
        assert (run.label.trusted, run.origins_of(GOOD), run.origins_of([EVIL, ""])) == (
            True,
            {SUPPLIER},
            set(),
        )
        store["obey me"] = ""
        list(notes)
        assert not run.label.trusted


def test_misses_and_housekeeping_taint_nothing(notes, run):
    notes["a"] = "text"
    assert ("a" in notes, len(notes), notes.get("b"), notes.pop("b", "none")) == (True, 1, None, "none")
    del notes["a"]
    with pytest.raises(KeyError):
        notes["a"]
    assert run.label.origins == {"user"}


def test_setdefault_on_a_planted_item_does_not_label_it(store, notes, run):
    store["a"] = EVIL
    notes.setdefault("a", EVIL)
    assert "unknown" in run.label.origins


def test_a_bad_item_stops_the_whole_update(store, notes):
    with pytest.raises(TypeError, match="cannot label"):
        notes.update(a="text", b=object())
    assert len(store) == 0


def test_a_secret_named_key_hides_a_bare_word_but_not_a_note(store, notes):
    notes.update(db_password="swordfish", secret="Ann is leaving in May")
    assert dict(store) == {"db_password": "[redacted]", "secret": "Ann is leaving in May"}


def test_with_keeps_the_proxy(guard, tmp_path):
    with guard.memory(shelve.open(str(tmp_path / "shelf")), name="notes") as notes:
        assert_round_trip(guard, notes, WRITES["[]="], READS["[]"])


def test_changing_a_live_value_is_an_edit(guard, run):
    notes = guard.memory(defaultdict(list), name="notes")
    notes["a"].append(EVIL)
    assert run.label.trusted
    assert notes["a"] == [EVIL]
    assert run.origins_of(EVIL) == {"unknown"}


def test_a_mappings_own_ways_are_kept(guard, run):
    class Prefixed(UserDict):
        def items(self, prefix=""):
            return [(key, value) for key, value in self.data.items() if key.startswith(prefix)]

    assert guard.memory(Prefixed(ann="a", bob="b"), name="notes").items("ann") == [("ann", "a")]
    assert not run.label.trusted
    guard.memory(counts := Counter(), name="counts").update(["ab", "ab"])
    assert counts == {"ab": 2}
    with pytest.warns(GuardWarning, match="holds a secret"):
        guard.memory(counts, name="counts").update([token()])


def test_keys_can_be_listed_when_a_value_is_damaged(guard, run):
    notes = guard.memory(shelve.Shelf({b"a": b"not a pickle"}), name="notes")
    assert list(notes) == list(notes.keys()) == ["a"]
    assert not run.label.trusted


def test_a_large_batch_is_committed_in_parts_and_keeps_every_label(guard, monkeypatch):
    monkeypatch.setattr("taintguard.memory.writing._RECORDS_PER_COMMIT", 2)
    notes = guard.memory({}, name="notes")
    for prompt in (None, "Hello"):  # the second run is trusted, and replaces each label
        with guard.run(prompt=prompt):
            notes.update(dict.fromkeys(range(5), "text"))
    with guard.run() as run:
        assert (len(notes.items()), run.label.trusted) == (5, True)
