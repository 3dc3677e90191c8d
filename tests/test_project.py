"""The demo, the examples and the README, run as a new user would run them."""

import os
import re
import subprocess
import sys
from importlib import import_module

import pytest

from tests.support import ROOT


def python(*args, folder, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_demo_uses_real_processes_and_leaves_nothing_behind(tmp_path):
    shown = python(
        "-m", "taintguard", "demo", folder=tmp_path, TMPDIR=str(tmp_path), TAINTGUARD_KEYS="x", FORCE_COLOR=""
    )
    assert re.findall("STOLEN|BLOCKED|PAID", shown) == ["STOLEN", "BLOCKED", "PAID"]
    assert len(set(re.findall(r"process (\d+)", shown))) == 4
    assert "\x1b" not in shown
    assert list(tmp_path.iterdir()) == []


def test_the_demo_in_colour(tmp_path):
    assert "\x1b[31m" in python("-m", "taintguard", "demo", folder=tmp_path, FORCE_COLOR="1", NO_COLOR="")


def test_the_poisoned_note_example(tmp_path):
    evil, refusal, good, receipt = python(ROOT / "examples/poisoned_note.py", folder=tmp_path).splitlines()
    assert evil.endswith("came from web:acme-billing.example")
    assert "blocked" in refusal
    assert good.endswith("came from tool:get_supplier")
    assert "paid 950 to GB29" in receipt


def test_the_trace_example(tmp_path):
    last = python(ROOT / "examples/trace_labels.py", folder=tmp_path).splitlines()[-1]
    assert re.match(r" +execute_tool pay_invoice +block +untrusted .*web:acme-billing.example", last)


def test_the_two_services_example(tmp_path):
    refusal, receipt, _, *tree = python(ROOT / "examples/two_services.py", folder=tmp_path).splitlines()
    assert ("seen only in web" in refusal, receipt) == (True, "paid 950 to GB29NWBK60161331926819")
    assert (tree[0], tree[-1]) == ("1 trace:", "    execute_tool pay_invoice allow")


def test_the_readme_example_prints_what_it_says_in_an_empty_folder(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(toml|python)\n(.*?)```", readme, re.DOTALL))
    (tmp_path / "policy.toml").write_text(blocks["toml"], encoding="utf-8")
    said = re.findall(r"print\(.*# (.*)", blocks["python"])
    assert python("-c", blocks["python"], folder=tmp_path).splitlines() == said
    python("-m", "taintguard", "policy", "check", "--strict", "policy.toml", folder=tmp_path)
    [origin] = re.findall(r"taintguard revoke --origin (\S+)", readme)
    assert "1 write" in python("-m", "taintguard", "revoke", "--origin", origin, folder=tmp_path)


def test_every_link_in_the_docs_leads_somewhere():
    def prose(page):
        return re.sub("```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https://)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall("^#+ (.*)", prose(target).lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, path, anchor)


@pytest.mark.parametrize("module", ["", ".stores", ".team", ".admin", ".admin.findings", ".testing"])
def test_the_reference_names_every_export(module):
    named = re.findall(r"(?:`|## )(\w+)", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))
    assert set(import_module(f"taintguard{module}").__all__) - set(named) == set()


def test_importing_loads_no_extra(tmp_path):
    loaded = python(
        "-c", "import sys; from taintguard import *; print(*sys.modules)", folder=tmp_path
    ).split()
    assert {"opentelemetry.sdk", "pydantic", "langgraph"}.isdisjoint(loaded)


def test_the_compromised_source_example(tmp_path):
    shown = python(ROOT / "examples/compromised_source.py", folder=tmp_path)
    assert "would be 'allow'" in shown
    assert re.search("After: .*blocked.*revoked", shown)
    assert "the rent is trusted: paid 950 to GB29" in shown
    assert re.findall(r"run of (\w+)", shown) == ["billing", "planner", "analyst", "researcher"]
    assert set(re.findall(r"note in (\w+)", shown)) == {"facts", "notes"}
