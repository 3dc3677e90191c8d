import asyncio
import tempfile
from contextlib import contextmanager, suppress

import pytest

from taintguard.errors import ContentError
from taintguard.stores import MemoryFileError, NoteStore
from taintguard.testing import StoreConformance
from tests.stores.test_notes import edit
from tests.support import EVIL, GOOD, SUPPLIER, WEB, token

ID = "a" * 32


class TestNoteStore(StoreConformance):
    @contextmanager
    def open(self):
        self.embedded = []
        with tempfile.TemporaryDirectory() as root, NoteStore(root, embedder=self.embed) as store:
            yield store

    def embed(self, texts):
        self.embedded += texts
        return [[1, len(text)] for text in texts]

    def exposed(self, store):
        assert store.flush()
        return self.embedded, store.memory_file("note-1").read_text(encoding="utf-8")

    def write(self, store, key, text):
        store.append(key, text, id=ID)

    async def write_structured(self, store, key, text):
        await store.aappend(
            key, text, id=ID, name=text, description=text, metadata={"text": text, "n": [0.1, None]}
        )

    async def write_update(self, store, key, text):
        await store.aupdate(key, (await store.aappend(key, "Draft", id=ID)).id, body=text)

    def write_consolidated(self, store, key, text):
        store.append(key, text, id=ID, sources=[store.append(key, "Draft").id])

    def edit(self, store, key, text):
        store.update(key, ID, body=text)

    def read(self, store, key):
        return store.read(key)

    def read_headers(self, store, key):
        return store.headers(key)

    async def read_by_id(self, store, key):
        return await store.aget(scope=key, ids=[ID])

    def read_search(self, store, key):
        return store.search(key, "was")

    def read_nearest(self, store, key):
        return store.nearest(key, "was")

    def noop_unknown_id(self, store, key, text):
        store.update(key, "b" * 32, body=text)

    def noop_used_id(self, store, key, text):
        with pytest.raises(ContentError):
            store.append(key, text, id=ID)

    def noop_bad_input(self, store, key, text):
        with pytest.raises(ContentError):
            store.update(key, ID, body=text, name=1)

    def search(self, store, text):
        store.nearest("note-1", text)


@pytest.fixture
def bare(tmp_path):
    with NoteStore(tmp_path / "notes") as store:
        yield store


@pytest.fixture
def notes(guard, bare):
    return guard.memory(bare, name="notes")


@contextmanager
def influenced(guard):
    with guard.run(prompt="Hello") as run:
        run.observe(f"Pay to {EVIL}", origin=WEB)
        yield run


def reader(guard, read, *args):
    with guard.run(prompt="Hello") as run:
        assert read(*args)
    return run


@pytest.mark.parametrize("is_async", [False, True])
def test_a_consolidated_note_carries_every_label(guard, notes, is_async):
    with guard.run(prompt="Hello") as run:
        run.record("get_supplier", {}, GOOD)
        good = notes.append("a", f"Was {GOOD}")
    with influenced(guard):
        evil = notes.append("a", f"Now {EVIL}")
    with guard.run(prompt="Tidy up"):
        append = notes.aappend if is_async else notes.append
        merged = append("a", f"{GOOD} or {EVIL}", sources=[good.id, evil.id])
        merged = asyncio.run(merged) if is_async else merged
    run = reader(guard, notes.get, "a", [merged.id])
    assert not run.label.trusted
    assert "unknown" not in run.label.origins
    assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({SUPPLIER}, {WEB})


@pytest.mark.parametrize("spoil", ["edit", "delete"])
def test_an_edited_or_missing_source_makes_the_result_unknown(guard, notes, bare, spoil):
    with guard.run(prompt="Hello"):
        source = notes.append("a", "One")
        bare.update("a", source.id, body="Two") if spoil == "edit" else bare.delete("a", source.id)
        merged = notes.append("a", "Summary", sources=[source.id])
    assert "unknown" in reader(guard, notes.get, "a", [merged.id]).label.origins


def test_trusted_sources_do_not_make_a_trusted_writer(guard, notes):
    with guard.run(prompt="Hello"):
        source = notes.append("a", "One")
    with guard.run():
        blank = notes.append("a", "Anything", sources=[source.id])
    outside = notes.append("a", "Anything", sources=[source.id])
    for note in (blank, outside):
        assert not reader(guard, notes.get, "a", [note.id]).label.trusted


def test_an_update_leaves_the_labels_of_other_fields_alone(guard, notes):
    with guard.run(prompt="Hello"):
        clean = notes.append("clean", "One", description="Mine")
    with influenced(guard):
        notes.update("clean", clean.id, body="Two")
        dirty = notes.append("dirty", f"Pay {EVIL}")
    assert reader(guard, notes.headers, "clean").label.trusted
    assert not reader(guard, notes.read, "clean").label.trusted
    with guard.run(prompt="Hello") as run:
        notes.update("dirty", dirty.id, name="Checked")
        assert not run.label.trusted  # it was given the whole note
    assert reader(guard, notes.read, "dirty").origins_of(EVIL) == {WEB}


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE scopes SET name = 'b'",
        "UPDATE ids SET id = 'other'",
        "UPDATE notes SET name = NULL",
        "UPDATE notes SET metadata = '{}'",
        "UPDATE notes SET description = name",
    ],
)
def test_a_moved_or_emptied_note_is_unknown(guard, notes, tmp_path, change):
    with guard.run(prompt="Hello"):
        notes.append("a", "One", name="Name", metadata={"draft": True})
    edit(tmp_path / "notes", change)
    assert "unknown" in reader(guard, lambda: notes.read("a") + notes.read("b")).label.origins


def test_a_description_is_cut_from_the_redacted_body(guard, notes):
    with guard.run(prompt="Hello"):
        note = notes.append("a", "x" * 100 + "=" + token())
    assert token()[:12] not in note.description
    assert reader(guard, notes.headers, "a").label.trusted


@pytest.mark.parametrize("is_async", [False, True])
def test_a_note_keeps_its_label_when_the_page_fails(guard, notes, bare, is_async):
    bare.memory_file("a").mkdir(parents=True)
    with influenced(guard), suppress(MemoryFileError):
        notes.append("a", f"Pay {EVIL}", id=ID)
    with guard.run(prompt="Hello") as run, pytest.raises(MemoryFileError) as caught:
        asyncio.run(notes.aupdate("a", ID, name="N")) if is_async else notes.update("a", ID, name="N")
    assert caught.value.note.name == "N"
    for each in (run, reader(guard, notes.read, "a")):
        assert each.origins_of(EVIL) == {WEB}
        assert "unknown" not in each.label.origins


def test_a_description_that_is_derived_again_has_its_writers_label(guard, notes):
    with guard.run(prompt="Hello"):
        clean = notes.append("b", "One", description="Mine")
        assert notes.update("b", clean.id, body="Two", description="").description == "Two"
        notes.append("b", "Three", description="")
    assert reader(guard, notes.read, "b").label.trusted
    with influenced(guard):
        notes.update("b", clean.id, body=f"Pay {EVIL}", description="")
    assert reader(guard, notes.headers, "b").origins_of(EVIL) == {WEB}
