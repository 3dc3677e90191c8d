import asyncio
import threading

import pytest

from taintguard import GuardWarning
from taintguard.stores import NoteStore
from tests.stores.test_notes import bodies, edit


def animals(texts):
    return [[text.count("cat") + text.count("kitten"), text.count("dog"), 0.1] for text in texts]


def test_nearest_by_cosine_follows_every_change(tmp_path):
    with NoteStore(tmp_path, embedder=animals) as store, NoteStore(tmp_path) as plain:
        cat, _ = store.append("a", "a cat"), plain.append("a", "a dog")
        store.append("b", "another cat")
        assert store.flush()
        matches = store.nearest("a", "kitten")
        assert bodies(matches) == ["a cat", "a dog"]
        assert [match.distance for match in matches] == pytest.approx([0, 1 - 0.01 / 1.01], abs=1e-5)
        plain.update("a", cat.id, body="dog dog")
        assert all(match.distance > 0.9 for match in store.nearest("a", "kitten"))
        plain.clear("a")
        assert store.nearest("a", "kitten") == []


def test_many_deleted_vectors_hide_no_live_one(tmp_path, monkeypatch):
    monkeypatch.setattr("taintguard.stores.notes.vectors._SPARE", 2)
    with NoteStore(tmp_path, embedder=animals) as store:
        cats = [store.append("a", "cat") for _ in range(5)]
        store.append("a", "dog")
        assert store.flush()
        assert bodies(store.nearest("a", "kitten", limit=1)) == ["cat"]
        for note in cats:
            store.delete("a", note.id)
        assert bodies(store.nearest("a", "kitten", limit=1)) == ["dog"]


def test_a_note_changed_while_it_is_embedded_gets_the_new_vector(tmp_path):
    started, release = threading.Event(), threading.Event()

    def slow(texts):
        if "a cat" in texts:
            started.set()
            release.wait()
        return animals(texts)

    with NoteStore(tmp_path, embedder=slow) as store:
        note = store.append("a", "a cat")
        assert started.wait(30)
        store.update("a", note.id, body="a dog")
        assert bodies(store.nearest("a", "dogs")) == ["a dog"]  # by its words
        assert not store.flush(timeout=0.01)
        release.set()
        assert store.flush()
        assert store.nearest("a", "kitten")[0].distance > 0.9


def test_a_hung_embedder_loses_nothing_and_its_work_survives_a_restart(tmp_path):
    release = threading.Event()

    def use():
        with NoteStore(tmp_path, embedder=lambda _: release.wait(), embed_timeout=0.05) as store:
            store.append("a", "a cat")
            assert not store.flush()
            assert bodies(store.nearest("a", "cats")) == ["a cat"]

    with pytest.warns(GuardWarning, match="timed out"):
        use()
    release.set()
    with NoteStore(tmp_path, embedder=animals) as store:
        assert store.flush()
        assert bodies(store.nearest("a", "kitten")) == ["a cat"]


@pytest.mark.parametrize("bad", [[1.0], [float("nan"), 0, 0], "hush", None])
def test_one_bad_vector_holds_up_no_other(tmp_path, bad):
    answers = {"hush": bad}

    def embed(texts):
        return [answers.get(text, vector) for text, vector in zip(texts, animals(texts), strict=True)]

    def use():
        with NoteStore(tmp_path, embedder=embed) as store:
            assert not store.flush()
            assert bodies(store.nearest("a", "kitten")) == ["a cat", "a dog"]
            assert "hush" in bodies(store.nearest("a", "hushed"))
            answers.clear()
            assert store.flush()

    with NoteStore(tmp_path) as plain:
        for body in ["a dog", "hush", "a cat"]:
            plain.append("a", body)
    with pytest.warns(GuardWarning, match="has no vector") as caught:
        use()
    assert not any("hush" in str(warning.message) for warning in caught)


def test_another_model_and_a_rebuild_embed_again(tmp_path):
    seen = []

    async def other(texts):
        seen.extend(texts)
        return [vector[::-1] for vector in animals(texts)]

    for embedder in (animals, other, other):
        with NoteStore(tmp_path, embedder=embedder) as store:
            if not store.read("a"):
                store.append("a", "a cat")
            assert store.flush()
            assert store.nearest("a", "kitten")[0].distance == 0
    assert seen.count("a cat") == 1
    with NoteStore(tmp_path, embedder=other) as store:
        store.rebuild()
        assert store.flush()
    assert seen.count("a cat") == 2


def test_an_async_embedder_keeps_one_loop(tmp_path):
    loops = set()

    async def embed(texts):  # a client's open connections belong to the loop that made them
        loops.add(asyncio.get_running_loop())
        return animals(texts)

    with NoteStore(tmp_path, embedder=embed) as store:
        store.append("a", "a cat")
        assert store.flush()
        assert bodies(asyncio.run(store.anearest("a", "kitten"))) == ["a cat"]
    assert len(loops) == 1


def held(store):
    return {scope: matrix.size for (_, scope), matrix in store._embedding._matrices.items()}


def test_vectors_in_memory_are_bounded_by_size_and_not_by_scopes(tmp_path, monkeypatch):
    with NoteStore(tmp_path, embedder=animals) as store:
        for number in range(20):
            store.append(str(number), "a cat")
        assert store.flush()
        for number in range(20):
            store.nearest(str(number), "kitten")
        assert len(held(store)) == 20
        monkeypatch.setattr("taintguard.stores.notes.vectors._BYTES_KEPT", 2 * held(store)[1])
        assert bodies(store.nearest("0", "kitten")) == ["a cat"]
        assert list(held(store)) == [20, 1]
    assert not held(store)


def test_replaced_vectors_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr("taintguard.stores.notes.vectors._SPARE", 2)
    with NoteStore(tmp_path, embedder=animals) as store:
        *_, dog = [store.append("a", body) for body in ["cat", "cat", "cat", "dog"]]
        for number in range(20):
            store.update("a", dog.id, body=f"dog {number}")
            assert store.flush()
            assert bodies(store.nearest("a", "kitten", limit=1)) == ["cat"]
        [matrix] = store._embedding._matrices.values()
        assert len(matrix._vectors) < 8
        assert bodies(store.nearest("a", "dog", limit=1)) == ["dog 19"]


@pytest.mark.parametrize("damage", ["x'00'", "'twelve chars'"])
def test_a_damaged_vector_hides_no_other_note(tmp_path, damage):
    with NoteStore(tmp_path, embedder=animals) as store:
        for body in ["a dog", "a cat"]:
            store.append("a", body)
        assert store.flush()
        edit(tmp_path, f"UPDATE vectors SET vector = {damage} WHERE place & 255 = 1")
        with pytest.warns(GuardWarning, match="rebuild"):
            assert bodies(store.nearest("a", "kitten", limit=1)) == ["a cat"]
