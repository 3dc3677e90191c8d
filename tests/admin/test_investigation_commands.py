"""The commands that investigate and revoke."""

import io
import json
import os
import subprocess
import sys

import pytest

from taintguard.cli import main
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
        ("trace", "-"): "1 write, 1 read and 1 call, in 2 runs",
        ("why", decision.id): f"\n<- origin {WEB}",
        ("impact", "--origin", "web", "--since", "2h"): "2 runs, 1 note (1 in notes), 0 messages and 1 call",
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
    assert "of which 1 went ahead" in command("revoke", "--run", run.id[-8:], "--reason", "Edited")
    assert EVIL not in command("revoke", "--value", "-", stdin=EVIL + "\n") + command("revoke", "list")
    by_run, by_value = admin.revocations()
    assert (by_run.run, by_run.reason, by_value.value) == (run.id, "Edited", EVIL)
    assert "Undid" in command("revoke", "undo", by_run.id[:6])
    assert [bool(each["undone_at"]) for each in command("revoke", "list", "--json")] == [True, False]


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
