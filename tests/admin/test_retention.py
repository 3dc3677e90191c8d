"""Pruning and erasing take away history, and never make anything more trusted."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from taintguard import Blocked, GuardWarning
from taintguard.admin import Admin, retention, sweeping
from taintguard.approvers import ask_in_queue
from taintguard.cli import main
from taintguard.ledger import cells, events, records
from taintguard.ledger.backend import CellRow, EventRow, RecordRow
from taintguard.ledger.cells import Cell
from tests.admin.test_revocation import fetch, moment, reading, relay, trusted
from tests.admin.upkeep_support import contents, flushed, problems
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, on_both, pays, sql
from tests.team.fleet_support import TEXT, make_team, team  # noqa: F401

OPEN = 'origins."tool:get_supplier".trusted = true\norigins.principal.trusted = true'


@pytest.fixture
def notes(guard):
    return guard.memory({}, name="notes")


def runs_in(home):
    return {run for (run,) in sql(home, "SELECT run_id FROM events")}


@on_both
def test_pruning_takes_whole_idle_runs_and_leaves_labels(guard, notes, admin, home):
    writer, reader = fetch(guard, notes, "a"), reading(guard, notes, "a")
    pays(reader, EVIL)
    with guard.run(prompt="Go on") as active:
        before = moment()
        notes["a"]
    flushed(guard)
    was, steps = contents(home), []
    preview = admin.prune(before=before, dry_run=True)
    assert contents(home) == was
    done = admin.prune(before=before, progress=lambda *step: steps.append(step))
    left = contents(home)
    assert (done.runs, done.events, done.links) == (2, preview.events, preview.links)
    assert (done.events, done.links) == tuple(len(was[t]) - len(left[t]) for t in ("events", "links"))
    assert steps[-1][0] == steps[-1][1] > 0
    assert runs_in(home) == {active.id}
    assert sql(home, "SELECT min(number) FROM events") == [(0,)]
    assert {run for (run,) in sql(home, "SELECT run_id FROM links")} == {writer.id, active.id}
    assert pays(reading(guard, notes, "a"), EVIL)
    assert admin.prune(before=before).events == 0
    assert not problems(admin)


@on_both
@pytest.mark.parametrize("removal", ["prune", "erase"])
@pytest.mark.parametrize("is_later", [False, True])
def test_nothing_escapes_any_kind_of_revocation(make_guard, removal, is_later):
    guard = make_guard(OPEN)
    store, admin, start = {}, Admin(guard), moment()
    notes = guard.memory(store, name="notes")
    first = fetch(guard, notes, "a", principal="alice")
    with guard.run(prompt="Delegate"):
        with guard.run():  # it writes nothing itself
            notes["a"]
        notes["nested"] = "From a nested run"
    with guard.run(prompt="Tell") as sender:
        notes["a"]
        carrier = sender.send("News")
    with guard.receive("News", carrier=carrier):
        notes["sent"] = "From a message"
    with guard.resume(reading(guard, notes, "a").save()):
        notes["saved"] = "From a saved run"
    sleeper = reading(guard, notes, "a")
    with guard.run(prompt="Other"):
        notes["unrelated"] = GOOD
    end = flushed(guard)

    def remove():
        admin.prune(before=flushed(guard)) if removal == "prune" else admin.erase(principal="alice")

    if is_later:
        remove()
    with sleeper:
        notes["woke"] = "From a run that slept"
    derived = {"nested", "sent", "saved", "woke"}
    assert derived < trusted(guard, notes)
    for target in [
        {"origin": SUPPLIER},
        {"origin": SUPPLIER, "since": start, "until": end},
        {"origin": "tool:get_*", "since": start},
        {"run": first.id},
        {"value": EVIL},
        {"principal": "alice"},
        {"principal": "alice", "since": start, "until": end},
        {"origin": "principal:al*", "since": start},
    ]:
        revocation = admin.revoke(**target)
        if not is_later:
            remove()
        with make_guard(OPEN) as fresh:  # one that has not worked out the reach already
            assert trusted(fresh, fresh.memory(store, name="notes")) == {"unrelated"}, target
        admin.undo(revocation.id)
    assert not problems(admin)


@on_both
def test_a_run_that_writes_while_it_is_pruned_keeps_its_links(guard, notes, admin, monkeypatch):
    first = fetch(guard, notes, "a")
    sleeper, look = reading(guard, notes, "a"), retention.only_indexing

    def wake(*args):
        with sleeper:
            notes["b"] = "Derived"
        return look(*args)

    monkeypatch.setattr(retention, "only_indexing", wake)
    admin.prune(before=flushed(guard))
    admin.revoke(run=first.id)
    assert trusted(guard, notes) == set()


def test_a_pruned_runs_outcome_is_not_taken_for_an_uninfluenced_one(team):  # noqa: F811
    runs = [team.write(agent) for agent in "abc"]
    for run in runs:
        with run:
            run.observe("A page", origin=WEB)
    Admin(team.guard).prune(before=flushed(team.guard))
    for run in runs:
        team.fleet.report(run.id, success=True)
    assert team.lesson.state == "quarantined"


def opened(guard, home):
    """All that the key reveals."""
    keys = guard._services.ledger.keys

    def rows(kind, table):
        return [kind(*row) for row in sql(home, f"SELECT {', '.join(kind._fields)} FROM {table}")]

    return repr(
        [records.unseal(row, keys) for row in rows(RecordRow, "records")]
        + [events.unseal(row, keys) for row in rows(EventRow, "events")]
        + [cells.unseal(row, keys.ring.sealers) for row in rows(CellRow, "cells")]
    )


@on_both
def test_erasing_leaves_no_word_of_one_principal_and_all_of_another(make_guard, home):
    guard = make_guard('tools.pay.rules = [{ else = "ask" }]', approver=ask_in_queue, approval_timeout=0.05)
    notes, admin, ledger = guard.memory({}, name="notes"), Admin(guard), guard._services.ledger
    pay = guard.tool(lambda to: None, name="pay")
    for who in ("alice", "bob"):
        with guard.run(prompt=f"I am {who}, of {EVIL}", principal=who, session=f"{who}-1") as run:
            with guard.run():
                notes[who] = f"{who} has {EVIL}"
            with pytest.raises(Blocked):
                pay(who)
            run.send(who)
            saved = run.save()
        ledger.pauses.pass_or_pause(who, "call", f"Pay {who}", False, who, ledger.deadline())
        alias = {who: Cell(saved.encode())}
        ledger.aliases.change([who], alias.__or__, ledger.deadline())
    flushed(guard)
    was, bob = contents(home), opened(guard, home).count("bob")
    preview = admin.erase(principal="alice", dry_run=True)
    assert contents(home) == was
    done = admin.erase(principal="alice")
    assert repr(done) == repr(preview).replace("True", "False")
    assert (done.runs, done.records, done.saved_runs, done.messages) == (2, 1, 1, 1)
    assert (done.approvals, done.pauses, done.aliases, done.unreadable) == (1, 1, 1, 0)
    assert "alice" not in opened(guard, home)
    assert opened(guard, home).count("bob") == bob
    assert len(admin.runs(principal="bob").runs) == 2
    assert not admin.runs(principal="alice").runs
    again = admin.erase(principal="alice")
    assert (again.runs, again.records, again.links) == (0, 0, 0)
    assert reading(guard, notes, "alice", principal="alice").label.origins >= {"unknown"}
    assert reading(guard, notes, "bob", principal="bob").label.trusted
    assert not problems(admin)


@on_both
def test_an_erased_record_does_not_leave_its_item_to_a_more_trusted_one(guard, admin):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt=f"Pay {EVIL}"):
        notes.write(EVIL)
    with guard.run(principal="alice") as run:
        run.observe(EVIL, origin=WEB)
        notes.write(EVIL)
    admin.erase(principal="alice")
    with guard.run(prompt="Pay") as run:
        notes.read()
    assert not run.label.trusted
    assert not pays(run, EVIL)


def test_an_erased_key_can_be_written_again(guard, notes, admin):
    fetch(guard, notes, "a", principal="alice")
    admin.erase(principal="alice")
    assert trusted(guard, notes) == set()
    fetch(guard, notes, "a")
    assert trusted(guard, notes) == {"a"}


def test_erasing_lifts_no_limit(make_guard):
    guard = make_guard('unlisted = "allow"\ntools.book.rules = [{ calls = 1, per = "principal" }]')
    book = guard.tool(lambda: None, name="book")
    with guard.run(prompt="Book", principal="alice", tools=["book"]) as run:
        book()
        carrier, saved = run.send("Hello"), run.save()
    Admin(guard).erase(principal="alice")
    for run in (guard.receive("Hello", carrier=carrier), guard.resume(saved, principal="alice")):
        assert not run.label.trusted
        assert run.check("other", {}).verdict == "block"
    assert guard.run(principal="alice").check("book", {}).verdict == "block"


def test_erasing_blanks_and_rejects_their_lessons(team, home):  # noqa: F811
    team.write("a", WEB, scope="global", who={"principal": "alice"})
    assert team.lesson.text == TEXT
    assert Admin(team.guard).erase(principal="alice").lessons == 1
    assert (team.lesson.text, team.lesson.state) == ("", "rejected")
    assert team.lesson.principal is None
    assert TEXT not in opened(team.guard, home)


def test_an_erasure_can_be_interrupted_at_any_step(make_guard, tmp_path, monkeypatch):
    execute = sweeping.Sweep.execute
    for steps in range(100):
        with make_guard(home=(home := tmp_path / str(steps))) as guard:
            with guard.run(prompt=EVIL, principal="alice") as run, guard.run():
                guard.memory({}, name="notes")["a"] = EVIL
            run.save()
            left = iter(range(steps))

            def interrupted(sweep, *statements, left=left):
                if statements and next(left, None) is None:
                    raise KeyboardInterrupt
                execute(sweep, *statements)

            with monkeypatch.context() as patch:
                patch.setattr(sweeping.Sweep, "execute", interrupted)
                try:
                    Admin(guard).erase(principal="alice")
                    break
                except KeyboardInterrupt:
                    assert not problems(Admin(guard))
            Admin(guard).erase(principal="alice")
            assert "alice" not in opened(guard, home)
            assert not runs_in(home)
    assert steps > 3


def test_erased_bytes_leave_the_file_and_its_wal(guard, notes, admin, home):
    for number in range(600):
        fetch(guard, notes, number, principal=("alice", "bob")[number % 3 > 0])
    flushed(guard)

    def sealed():
        return {
            row for t in ("records", "events", "cells") for (row,) in sql(home, f"SELECT sealed FROM {t}")
        }

    was = sealed()
    assert admin.erase(principal="alice").records == 200
    gone = was - sealed()
    guard._services.ledger.backend.key_ids(guard._services.ledger.deadline())
    assert (home / "ledger.db-wal").stat().st_size == 0
    guard.close()
    data = (home / "ledger.db").read_bytes()
    assert len(gone) > 1000
    assert not [row for row in gone if row[:32] in data]


def test_it_says_so_if_a_reader_keeps_the_wal(guard, notes, rival, make_guard):
    fetch(guard, notes, "a", principal="alice")
    flushed(guard)
    rival.execute("BEGIN")
    rival.execute("SELECT * FROM records").fetchall()
    with pytest.warns(GuardWarning, match="WAL"):
        Admin(make_guard(ledger_timeout=0.5)).erase(principal="alice")


def test_bad_arguments_change_nothing(admin):
    with pytest.raises(ValueError, match="past"):
        admin.prune(before=datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(TypeError, match="time zone"):
        admin.prune(before=datetime.now())
    with pytest.raises(TypeError, match="principal"):
        admin.erase(principal=None)
    for arguments in (["prune"], ["prune", "--days", "0"], ["erase", "--principal", " "]):
        with pytest.raises(SystemExit):
            main(["ledger", *arguments])


@on_both
def test_the_commands(guard, notes, monkeypatch, capsys, home):
    def command(*arguments, code=0):
        assert main(["ledger", *arguments]) == code
        return capsys.readouterr().out

    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: 10**18)
        fetch(guard, notes, "old")
    relay(guard, notes, "old", "new", principal="alice")
    flushed(guard)
    assert command("prune", "--days", "30", "--dry-run").startswith("Would remove 1 run, ")
    assert json.loads(command("prune", "--days", "30", "--json"))["runs"] == 1
    assert command("prune", "--days", "30").startswith("Removed nothing")
    assert json.loads(command("erase", "--principal", "alice", "--dry-run", "--json"))["records"] == 1
    assert "1 record" in command("erase", "--principal", "alice")
    assert command("verify").startswith("0 problems in 2 records")
    sql(home, "UPDATE records SET sealed = x'00'")
    assert "2 damaged rows" in command("erase", "--principal", "alice", code=1)


@on_both
def test_an_erased_item_stays_withheld_and_cannot_be_adopted(guard, admin):
    notes = guard.memory({}, name="notes", withhold="revoked")
    fetch(guard, notes, "a", principal="alice")
    admin.revoke(principal="alice")
    admin.erase(principal="alice")
    entries = admin.scan(notes).entries
    assert [each.state for each in entries] == ["damaged"]
    admin.adopt(notes, entries, origin="adopted:old")
    with guard.run():
        assert notes.get("a") is None
