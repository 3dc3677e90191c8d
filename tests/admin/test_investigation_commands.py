"""The commands that investigate and revoke."""

import io
import json
import os
import subprocess
import sys

import pytest

from taintguard.cli import main
from taintguard.stores import NoteStore
from tests.admin.test_investigating import notes, paying, poison  # noqa: F401
from tests.admin.test_revocation import fetch
from tests.support import EVIL, ROOT, SUPPLIER, WEB, on_both

# ruff: noqa: F811


@pytest.fixture
def command(guard, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def command(*words, stdin="", code=0):
        guard._services.ledger.events.flush()
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        try:
            assert main(words) == code
        except SystemExit as refusal:
            assert refusal.code == code  # noqa: PT017
        out, error = capsys.readouterr()
        return json.loads(out) if "--json" in words else out + error

    return command


@on_both
def test_each_command_as_text_and_as_json(guard, notes, command):
    writer = poison(guard, notes, agent="look\u3164out")
    payer, decision = paying(guard, notes, "a", agent="billing")
    for words, expected in {
        ("runs",): writer.id,
        ("runs", "--limit", "1"): f"--before {payer.id}",
        ("runs", payer.id[-6:]): "read from notes: 1 item, 1 labelled",
        ("decisions",): decision.id,
        ("decisions", "--limit", "1"): "only the latest",
        ("trace", "-"): "1 write, 1 read and 1 call, in 2 runs",
        ("why", decision.id): f"untrusted   which read the origin {WEB}",
        ("impact", "--origin", "web", "--since", "2h"): "2 runs, 1 write (1 to notes), 0 messages and 1 call",
    }.items():
        text = command(*words, stdin=EVIL + "\n")
        assert expected in text
        assert text.isascii()
        assert "\x1b" not in text
        assert command(*words, "--json", stdin=EVIL)


@on_both
def test_revoke_previews_applies_lists_and_undoes(guard, notes, admin, command):
    run = fetch(guard, notes, "a")
    _, paid = paying(guard, notes, "a")
    preview = command("revoke", "--origin", SUPPLIER, "--since", "2020-01-01", "--dry-run")
    assert (paid.id in preview, "dry run" in preview, admin.revocations()) == (True, True, [])
    assert "with 1 of those allowed" in command("revoke", "--run", run.id[-8:], "--reason", "Edited")
    assert EVIL not in command("revoke", "--value", "-", stdin=EVIL + "\n") + command("revoke", "list")
    by_run, by_value = admin.revocations()
    assert (by_run.run, by_run.reason, by_value.value) == (run.id, "Edited", EVIL)
    assert "Undid" in command("revoke", "undo", by_run.id[:6])
    assert [bool(each["undone_at"]) for each in command("revoke", "list", "--json")] == [True, False]


def test_a_value_in_a_file_that_windows_saved(admin, command):
    assert "UTF-8" in command("revoke", "--value", "-", stdin=EVIL.encode("utf-16-le").decode(), code=1)
    command("revoke", "--value", "-", stdin=f"\ufeff{EVIL}\r\n")
    assert [each.value for each in admin.revocations()] == [EVIL]


def test_an_option_cannot_be_abbreviated(command):
    assert "unrecognized arguments: --dry" in command("revoke", "--origin", "web", "--dry", code=2)
    assert "unrecognized arguments: --js" in command("keys", "status", "--js", code=2)


def test_a_wrong_argument_says_what_to_give(admin, command):
    assert "taintguard decisions" in command("why", "DECISION", code=1)
    with pytest.raises(TypeError, match=r"^value must be a string, not int"):
        admin.trace(950)


def test_a_note_is_one_write_and_a_report_says_what_it_lacks(guard, command, tmp_path):
    with NoteStore(tmp_path / "notes") as store, guard.run(prompt="Look") as run:
        run.record("get_supplier", {}, EVIL)
        (notes := guard.memory(store, name="notes")).append("briefs", EVIL)
        notes.read("briefs")
    assert "every item in those stores" in command("impact", "--origin", "memory:notes")
    report = command("revoke", "--origin", SUPPLIER)
    assert ("1 write (1 to notes)" in report, "last second may be missing" in report) == (True, True)


def test_a_chain_reads_as_a_sentence_with_the_labels_of_the_time(guard, notes, admin, command):
    writer = fetch(guard, notes, "a", agent="researcher")
    made = admin.revoke(run=writer.id)
    payer, decision = paying(guard, notes, "a")
    assert [line[22:] for line in command("why", decision.id).split("\n\n")[1].splitlines()] == [
        "LABEL THEN  CHAIN",
        "untrusted   call to pay_invoice blocked",
        f"untrusted   made by a run ({payer.id})",
        "-           |- which was reached by a revocation",
        "trusted     `- which read a note in notes",
        f"trusted        written by a run of researcher ({writer.id}, named by the revocation {made.id})",
        f"trusted        which read the origin {SUPPLIER} (through get_supplier)",
    ]


def test_a_target_that_was_never_seen_is_called_a_typo(guard, notes, command):
    fetch(guard, notes, "a")
    assert "typo" in command("revoke", "--origin", "tool:get_suplier", "--dry-run")
    assert "typo" in command("revoke", "--origin", "tool:get_suplier")
    assert "not in this period" in command("revoke", "--origin", SUPPLIER, "--until", "1d")


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("revoke", 2),
        ("revoke undo", 2),
        ("revoke undo abcdef --dry-run", 2),
        ("revoke undo abcdef", 1),
        ("revoke --origin web --since yesterday", 2),
        ("revoke --origin web --since 99999999999d", 2),
        ("revoke --origin web --since 1h --until 2h", 1),
        ("revoke --origin web --limit 0", 1),
        ("revoke --origin https://evil.example", 1),
        ("revoke --value -", 1),
        ("revoke --value=", 1),
        ("revoke --run abcdef", 1),
        ("runs --after 3", 1),
        ("why nonsense", 1),
    ],
)
def test_a_mistake_gets_one_line_and_revokes_nothing(command, admin, words, code):
    assert "error: " in command(*words.split(), code=code).splitlines()[-1]
    assert admin.revocations() == []


def test_a_closed_pipe_is_no_error(run, admin):
    admin.runs()
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "taintguard", "runs"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_the_benchmark_builds_a_ledger_that_the_product_reads():
    words = [sys.executable, ROOT / "benchmarks/investigation.py", "--records", "1000"]
    assert "The slowest took" in subprocess.run(words, capture_output=True, text=True).stdout
