import asyncio
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from taintguard.errors import ContentError, GuardWarning, StoreError
from taintguard.stores import MemoryFileError, NoteStore
from taintguard.stores.markdown import inert


@pytest.fixture
def root(tmp_path):
    return tmp_path / "notes"


@pytest.fixture
def store(root):
    with NoteStore(root) as store:
        yield store


def bodies(notes):
    return [getattr(note, "note", note).body for note in notes]


def edit(root, script):
    with closing(sqlite3.connect(root / "notes.db")) as database:
        database.executescript(script)


def test_notes_are_read_in_order_by_any_instance(store, root):
    first = store.append("a", "One\nmore")
    second = store.append("a", "Two", name="n", description="d", metadata={"k": [1]}, sources=[first.id])
    elsewhere = store.append("b", "Three")
    with NoteStore(root) as other:
        assert other.read("a") == [first, second]
        assert other.read("a", limit=1) == [first]
        assert other.get("a", [second.id, "unknown", elsewhere.id, first.id, first.id]) == [second, first]
        headers = other.headers("a")
    assert [(h.name, h.description, h.metadata) for h in headers] == [
        (None, "One", {}),
        ("n", "d", {"k": [1]}),
    ]
    assert not hasattr(headers[0], "body")


def test_only_a_derived_description_follows_the_body(store):
    derived, explicit = store.append("a", "Old"), store.append("a", "Old", description="Old")
    changed = store.update("a", derived.id, body="word " * 100)
    assert (changed.id, changed.created_at) == (derived.id, derived.created_at)
    assert changed.description == "word " * 24 + "…"
    assert store.update("a", explicit.id, body="New").description == "Old"
    store.update("a", derived.id, description="Mine")
    assert store.update("a", derived.id, body="Newer").description == "Mine"
    assert store.search("a", "word") == []


def test_an_empty_description_is_derived_again(store):
    note = store.append("a", "One", description="Mine")
    with pytest.raises(ContentError, match="body"):
        store.update("a", note.id, description="")
    assert store.update("a", note.id, body="One", description="").description == "One"
    assert store.update("a", note.id, body="Two").description == "Two"
    assert store.search("a", "mine") == []
    assert store.append("a", "Three", description="").description == "Three"


def test_an_unknown_id_changes_nothing(store):
    note = store.append("a", "One")
    for scope, id in [("a", "unknown"), ("b", note.id)]:
        assert store.update(scope, id, body="Two") is None
        store.delete(scope, id)
        store.set_cursor(scope, id)
        assert store.cursor(scope) is None
    assert store.read("a", after="unknown") == [note]


def test_the_cursor_outlives_its_note_and_no_id_is_reused(store, root):
    _, last = store.append("a", "One"), store.append("a", "Two")
    kept = store.append("b", "Kept")
    store.set_cursor("a", last.id)
    store.delete("a", last.id)
    third = store.append("a", "Three")
    with NoteStore(root) as other:
        assert other.read("a", after=other.cursor("a")) == [third]
    store.clear("a")
    with pytest.raises(ContentError, match="never reused"):
        store.append("a", "Again", id=last.id)
    fourth = store.append("a", "Four")
    assert store.read("a", after=store.cursor("a")) == store.read("a") == [fourth]
    assert store.read("b") == [kept]


@pytest.mark.parametrize(
    "bad",
    [
        *({"scope": scope} for scope in ["", "a\0", "a" * 1001, None]),
        *({"body": body} for body in ["", None, b"x", "\ud800", "x" * 1_000_001]),
        *({"metadata": each} for each in [[], {1: 2}, {"a": float("nan")}, {"a": {1}}, {"a": "\ud800"}]),
        *[{"name": 1}, {"sources": "abc"}, {"id": "../x"}],
    ],
)
def test_bad_input_writes_nothing(store, bad):
    with pytest.raises(ContentError):
        store.append(**{"scope": "a", "body": "x", **bad})
    assert store.read("a") == []


@pytest.mark.parametrize("limit", [-1, True, 1.0])
def test_a_bad_limit_is_refused(store, limit):
    with pytest.raises(ContentError, match="limit"):
        store.search("a", "x", limit=limit)


def test_each_scope_has_its_own_folder_inside_the_root(store, root):
    scopes = ["..", "../x", "/x", "a/b", "a\\b", "A", "a", "CON", "é", "e\u0301", "notes.db", "x" * 1000]
    for scope in scopes:
        store.append(scope, "x")
    pages = list(root.parent.rglob("MEMORY.md"))
    assert len({str(page).lower() for page in pages}) == len(scopes)
    assert {page.parent.parent for page in pages} == {root}


@pytest.mark.skipif(sys.platform != "linux", reason="counts files through /proc")
def test_scopes_hold_no_files_open(store):
    store.append("first", "x")
    before = len(os.listdir("/proc/self/fd"))
    for number in range(100):
        store.append(str(number), "x")
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_linked_folder_is_not_followed_and_the_note_is_safe(store, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    store.memory_file("a").parent.symlink_to(outside)
    with pytest.raises(MemoryFileError, match="safe") as caught:
        store.append("a", "One")
    assert store.read("a") == [caught.value.note]
    assert not list(outside.iterdir())
    store.memory_file("a").parent.unlink()
    store.rebuild()
    assert "One" in store.memory_file("a").read_text()


def test_no_note_forges_the_page(store):
    text = "x\n# Heading\r- `<script>![a](https://a.example)\u202e"
    store.append(text, text, name=text, description=text)
    page = store.memory_file(text).read_text(encoding="utf-8")
    assert [line[:1] for line in page.splitlines()] == ["#", "", "E", "", "-"]
    outside_code = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", page)
    assert not set(outside_code) & set("<[/`")
    assert "\u202e" not in page


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a@b.c", "`a@b.c`"),
        ("`a``", "``` `a`` ```"),
        ("", "`  `"),
        ("a\n", r"`a\n`"),
        ("a" * 9, "`aaaaaaaa…`"),
    ],
)
def test_inert_text(text, shown):
    assert inert(text, most=8) == shown


def test_racing_processes_lose_nothing_and_leave_the_page_current(root):
    script = """import sys
from taintguard.stores import NoteStore
with NoteStore(sys.argv[1]) as store:
    for number in range(30):
        store.append("a", str(number))"""
    writers = [subprocess.Popen([sys.executable, "-c", script, root]) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]
    with NoteStore(root) as store:
        notes, page = store.read("a"), store.memory_file("a").read_text()
    assert [note.id in page for note in notes] == [False] * 10 + [True] * 50
    assert "Only the latest 50" in page


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_writer_loses_no_note_and_its_draft_is_removed(root):
    script = """import os, signal, sys
from taintguard.stores import NoteStore
store = NoteStore(sys.argv[1])
store.append("a", "One")
os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
store.append("a", "Two")"""
    assert subprocess.run([sys.executable, "-c", script, root], check=False).returncode == -9
    with NoteStore(root) as store:
        assert bodies(store.read("a")) == ["One", "Two"]
        store.clear("a")
        assert os.listdir(store.memory_file("a").parent) == ["MEMORY.md"]


def test_one_failed_page_stops_no_other_from_being_rebuilt(store):
    for scope in "abc":
        store.append(scope, "One")
        store.memory_file(scope).unlink()
    store.memory_file("b").mkdir()
    with pytest.raises(MemoryFileError):
        store.rebuild()
    assert [store.memory_file(scope).is_file() for scope in "abc"] == [True, False, True]


def test_keyword_search(store):
    store.append("a", "Rotated the credentials")
    store.append("a", "The café is closing", name="Lunch")
    store.append("a", "東京の会議")
    store.append("b", "Rotated the credentials too")
    assert bodies(store.search("a", "auth token")) == ["Rotated the credentials"]
    assert bodies(store.search("a", "ROTATING")) == ["Rotated the credentials"]
    assert bodies(store.search("a", "lunch cafe closes")) == ["The café is closing"]
    assert bodies(store.search("a", "the", limit=1)) == ["Rotated the credentials"]
    assert bodies(store.search("a", "会議")) == ["東京の会議"]
    for query in ["rotate cafe", "rotate OR cafe", "rot*", '"', "", "terms:the", "NEAR(the cafe)"]:
        assert store.search("a", query) == []


def test_keyword_search_puts_the_best_first(store, monkeypatch):
    monkeypatch.setattr("taintguard.stores.notes.lexical._SAMPLE", 3)
    best = ["refund policy", "The refund policy", "Lunch, parking, the refund policy and other business"]
    for body in [*best, "The refund policy", "The refund policy"]:
        store.append("a", body)
    assert bodies(store.search("a", "refund policy", limit=2)) == best[:2]  # the identical, however old
    for _ in range(3):
        store.append("a", "Policy to reimburse travel")
    assert bodies(store.search("a", "policies refunds", limit=1)) == [best[1]]  # not crowded out by synonyms
    found = store.search("a", "policies refunds")
    assert bodies(found)[:4] == [best[0], *[best[1]] * 3]
    assert found[1].created_at > found[2].created_at


def test_nearest_by_words(store):
    for body in ["Pay Acme on Friday", "Pay Acme", "Lunch on Monday", "Nothing alike", "?!"]:
        store.append("a", body, name="Memo")
    matches = store.nearest("a", "Pay Acme on Friday")
    assert bodies(matches) == ["Pay Acme on Friday", "Pay Acme", "Lunch on Monday"]
    assert 0 == matches[0].distance < matches[1].distance < matches[2].distance < 1
    assert bodies(store.nearest("a", "lunches unheard-of")) == ["Lunch on Monday"]
    assert [match.distance for match in store.nearest("a", "?!")] == [0]


def test_nearest_finds_an_old_note_of_common_words(store, monkeypatch):
    monkeypatch.setattr("taintguard.stores.notes.lexical._SAMPLE", 3)
    for body in ["red blue", *["red car", "blue sky"] * 5]:
        store.append("a", body)
    assert bodies(store.nearest("a", "blue and red", limit=1)) == ["red blue"]


@pytest.mark.parametrize(
    "damage", ["metadata = 'hush'", "metadata = '[]'", "created_at = 'hush'", "name = x'00'", "sources = '1'"]
)
def test_a_damaged_note_is_reported_and_hides_no_other(store, root, damage):
    bad, good = store.append("a", "Note one"), store.append("a", "Note two")
    edit(root, f"UPDATE notes SET {damage} WHERE body = 'Note one'")
    for read in [
        lambda: store.read("a", limit=1),
        lambda: store.headers("a"),
        lambda: store.get("a", [bad.id, good.id]),
        lambda: store.search("a", "note"),
        lambda: [match.note for match in store.nearest("a", "note")],
        lambda: [store.update("a", good.id, name="Writes the page")],
    ]:
        with pytest.warns(GuardWarning, match=f"{bad.id} is damaged") as caught:
            assert [note.id for note in read()] == [good.id]
        assert "hush" not in str(caught[0].message)
    with pytest.raises(StoreError, match="damaged"):
        store.update("a", bad.id, body="Mended")
    store.delete("a", bad.id)
    assert bodies(store.read("a")) == ["Note two"]


def test_bytes_that_are_no_text_stop_no_search(store, root):
    store.append("a", "Note")
    edit(root, "UPDATE notes SET body = CAST(x'4eff' AS TEXT), terms = CAST(terms AS BLOB)")
    assert bodies(store.search("a", "note")) == ["N\ufffd"]


def test_format_1_opens_and_a_newer_one_is_refused(root):
    root.mkdir()
    (root / "notes.db").write_bytes((Path(__file__).parent / "notes-format-1.db").read_bytes())
    with NoteStore(root) as store:
        [note] = store.read("team", after=store.cursor("team"))
        assert (note.body, note.name, note.metadata) == ("Rotate the credentials", "Keys", {"days": 90})
        assert store.search("team", "auth token") == [note]
        assert store.append("team", "More") == store.read("team")[-1]
    edit(root, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="newer"):
        NoteStore(root)


def test_async_use_and_closing(root):
    async def use():
        async with NoteStore(root) as store:
            await asyncio.gather(*(store.aappend("a", str(number)) for number in range(8)))
            assert len(await store.aread("a")) == 8
        with pytest.raises(StoreError, match="closed"):
            await store.aread("a")

    asyncio.run(use())
