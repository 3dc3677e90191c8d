"""`taintguard scan`, `adopt` and `purge`."""

import json
import subprocess
import sys
from types import ModuleType

import pytest

from taintguard import GuardWarning
from taintguard.admin import Listing
from taintguard.cli import main
from tests.admin.test_adoption import ORIGIN, POLICY
from tests.support import EVIL, GOOD, ROOT, token

ADOPT = ("adopt", "app:notes", "--origin", ORIGIN)


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


@pytest.fixture
def app(guard, monkeypatch):
    app = ModuleType("app")
    app.bare = {"suppliers/acme": f"Pay {GOOD}", "odd\x1b[2J": f"Pay {EVIL}\x07", "login": token()}
    app.notes = guard.memory(app.bare, name="notes")
    app.broken = Listing(keys=lambda store: [int(token())], read=print)
    monkeypatch.setitem(sys.modules, "app", app)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return app


@pytest.fixture
def ask(app, capsys):
    def ask(*args, code=0):
        assert main(args) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out) if "--json" in args else printed.out

    return ask


def test_a_scan_shows_text_as_text_and_no_secret(ask):
    shown = ask("scan", "app:notes", "--text")
    assert "notes has 3 entries: 3 unlabelled.\n1 entry with a secret." in shown
    assert rf"Pay {EVIL}\x07" in shown
    assert not any(part in shown for part in ("\x1b", "\x07", token()))
    assert [entry["key"] for entry in ask("scan", "app:notes", "--secrets", "--json")["entries"]] == ["login"]
    assert "Listed 1 of 3" in ask("scan", "app:notes", "--limit", "1")


def test_adoption_is_of_what_was_shown(ask, app):
    plan = ask(*ADOPT, "--match", "suppliers/*", "--json")
    assert (plan["dry_run"], plan["run"], len(plan["adopted"])) == (True, None, 1)
    app.bare["suppliers/new"] = f"Pay {EVIL}"
    assert "nothing was done" in ask(*ADOPT, "--match", "suppliers/*", "--confirm", plan["confirm"], code=1)
    assert ask("scan", "app:notes", "--json")["counts"]["trusted"] == 0
    done = ask(*ADOPT, "--id", plan["adopted"][0]["id"], "--confirm", plan["confirm"])
    assert f"Adopted 1 entry as {ORIGIN}.\nTo take it back: taintguard revoke --run " in done
    shown = ask("adopt", "app:notes", "--origin", "other", "--all")
    assert "does not trust other" in shown
    assert "Skipped 1 entry with a secret" in shown


def test_a_purge_is_of_the_revoked_unless_others_are_chosen(ask, app, admin):
    chosen = (*ADOPT, "--key", "suppliers/acme")
    ask(*chosen, "--confirm", ask(*chosen, "--json")["confirm"])
    assert ask("purge", "app:notes") == "Would delete 0 entries.\n"
    admin.revoke(origin=ORIGIN)
    code = ask("purge", "app:notes").split()[-1]
    ask("purge", "app:notes", "--secrets", "--confirm", code, code=1)
    assert len(app.bare) == 3
    assert "Deleted 1 entry." in ask("purge", "app:notes", "--confirm", code)
    assert "suppliers/acme" not in app.bare


def test_a_purge_takes_folded_origins_only_if_they_are_chosen(ask, app, admin, guard, monkeypatch):
    monkeypatch.setattr("taintguard.folding.MAX_NAMED", 1)
    with guard.run() as run:
        for name in "ab":
            run.observe("Hello", origin=f"web:{name}.example")
        app.notes["honest"] = "Hello there"
    admin.revoke(origin="web:never.example")
    with pytest.warns(GuardWarning, match="spares 1 of the revoked"):
        assert ask("purge", "app:notes") == "Would delete 0 entries.\n"
    assert "Would delete 1 entry." in ask("purge", "app:notes", "--state", "revoked")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (ADOPT, "Choose entries"),
        (("adopt", "app:notes", "--all", "--origin", "user"), "reserved"),
        (("scan", "app.py"), "module:attribute"),
        (("scan", "app:missing"), "no attribute"),
        (("scan", "app:bare"), "no wrapped store"),
        (("scan", "app:notes", "--limit", "-1"), "limit must"),
        (("scan", "app:notes", "--listing", "app:broken"), "The store raised ValueError"),
    ],
)
def test_a_mistake_is_one_line(ask, args, message):
    [line] = ask(*args, code=1).splitlines()
    assert message in line
    assert token() not in line


def test_two_processes_and_an_async_store(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "shop.py").write_text(
        "from taintguard import Guard\n"
        "from taintguard.stores import InMemoryStore\n"
        "class Store(InMemoryStore):\n"
        "    async def list(self): return super().list()\n"
        "async def notes():\n"
        "    print('Starting')\n"
        "    (store := Store()).set('a', 'Hello')\n"
        "    return Guard().memory(store, name='notes')\n"
    )

    def adopt(*more):
        command = [sys.executable, "-m", "taintguard", "adopt", "shop:notes", "--origin", "system", "--all"]
        return json.loads(subprocess.check_output([*command, "--json", *more], cwd=tmp_path))

    assert adopt("--confirm", adopt()["confirm"])["run"]


def test_a_refusal_is_traced_back_to_the_adoption(ask, app, guard, admin):
    admin.adopt(app.notes, admin.scan(app.notes).entries, origin="adopted:other")
    with guard.run(prompt="Pay") as run:
        app.notes["suppliers/acme"]
        decision = run.check("pay_invoice", {"iban": GOOD})
    guard._services.ledger.events.flush()
    last = ask("why", decision.id).splitlines()[-1]
    assert "adopted:other" in last
    assert "not recorded" not in last
