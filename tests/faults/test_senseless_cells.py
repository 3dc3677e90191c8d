"""A cell that is soundly sealed and yet cannot be decoded is as any other damaged one."""

import pytest

from taintguard import GuardWarning, LedgerError
from taintguard.admin import Admin
from taintguard.ledger.approvals import Question
from taintguard.ledger.cells import Cell, Cells
from taintguard.ledger.counters import Counter
from taintguard.ledger.events import Event
from taintguard.ledger.records import now
from taintguard.ledger.tallies import HOUR, LIFETIME
from tests.support import WEB, Notes

QUESTION = Question("pay", [], [], "run", None, None, "")


@pytest.fixture
def ledger(guard):
    return guard._services.ledger


def spoil(ledger, kind, name="name", data=b"[1]"):
    cells = {name: Cell(data, now() + LIFETIME)}
    Cells(ledger.backend, ledger.keys, kind).change(cells, lambda _: cells, ledger.deadline())


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("approval", lambda ledger, by: ledger.approvals.poll("name", QUESTION, by)),
        ("pause", lambda ledger, by: ledger.pauses.pass_or_pause("name", "call", "", True, None, by)),
        ("lesson", lambda ledger, by: ledger.lessons.transact(lambda cells: cells.get("name", str), by)),
        ("revocation", lambda ledger, by: ledger.revocations.undo("name", by)),
        ("revocation", lambda ledger, by: ledger.revocations.all(by)),
        ("counter", lambda ledger, by: ledger.counters.read([Counter("name", None)], by)),
    ],
)
@pytest.mark.parametrize("data", [b"[1]", b"1/0", b'"\xff"'])
def test_using_it_is_a_fault_of_the_ledger(ledger, kind, use, data):
    spoil(ledger, kind, data=data)
    with pytest.raises(LedgerError, match="damaged"):
        use(ledger, ledger.deadline())


def test_it_hides_no_other_approval(ledger):
    spoil(ledger, "approval")
    ledger.approvals.poll("sound", QUESTION, ledger.deadline())
    with pytest.warns(GuardWarning, match="1 queued approvals"):
        assert [each.binding for each in ledger.approvals.waiting(ledger.deadline())] == ["sound"]


def test_a_revocation_makes_memory_unknown_and_the_others_still_hold(guard, ledger):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Hello"):
        notes.put("key", "Honest")
    Admin(guard).revoke(origin=WEB)
    spoil(ledger, "revocation")
    with pytest.warns(GuardWarning, match="Revocations cannot be read"):
        assert len(ledger.revocations.refresh(ledger.deadline()).reaches) == 1
    with guard.run(prompt="Hello") as run:
        notes.get("key")
    assert "unknown" in run.label.origins


def test_a_tally_holds_up_no_other_hour(ledger, caplog):
    hour = now() // HOUR
    spoil(ledger, "tally", str(hour))
    events = [Event("run", 0, at * HOUR, "start", {"agent": "a"}, trail=True) for at in (hour, hour - 1)]
    ledger.tallies.count(events)
    ledger.tallies.save()
    assert "counts are behind" in caplog.text
    assert {each and each.hour for each in ledger.tallies.since(0)} == {None, hour - 1}
