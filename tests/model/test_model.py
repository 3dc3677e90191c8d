"""Seeded histories against the reference model, and proof that a broken rule does not get past them."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from taintguard.ledger.records import Item
from taintguard.state import RunState
from taintguard.values.echo import CallEcho
from tests.model.machine import Machine
from tests.model.world import LessTrusted, MoreTrusted

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TAINTGUARD_MODEL_HISTORIES", "25")),
    stateful_step_count=50,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
UNTIL_IT_FAILS = settings(SEEDED, max_examples=500, phases=[Phase.generate])


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    """Each guard hears of a revocation at once, and retiring a key waits for nobody."""
    monkeypatch.setattr("taintguard.ledger.revocations.FRESH_SECONDS", 0)
    monkeypatch.setattr("taintguard.admin.keys.QUIET_SECONDS", 0)
    monkeypatch.setattr("taintguard.admin.keys.SYNC_SECONDS", 0)


def test_the_product_agrees_with_the_model():
    run_state_machine_as_test(Machine, settings=SEEDED)


def without_the_echo_rule(patch):
    patch.setattr(CallEcho, "muted", lambda self, words: frozenset())


def without_the_key_binding(patch):
    key_slot = Item.key_slot
    patch.setattr(Item, "key_slot", lambda self, key, _: key_slot(self, key, self.content))


def without_the_label_join(patch):
    join = RunState._join

    def trust_the_latest(self, label):
        self.has_read = False
        join(self, label)

    patch.setattr(RunState, "_join", trust_the_latest)


@pytest.mark.parametrize("sabotage", [without_the_echo_rule, without_the_key_binding, without_the_label_join])
def test_it_finds_the_hole(monkeypatch, sabotage):
    sabotage(monkeypatch)
    monkeypatch.setattr(Machine, "is_exact", False)
    with pytest.raises(MoreTrusted):
        run_state_machine_as_test(Machine, settings=UNTIL_IT_FAILS)


def test_it_finds_that_notes_lose_their_values(monkeypatch):
    monkeypatch.setattr("taintguard.state.locate", lambda *_: [])
    with pytest.raises(LessTrusted):
        run_state_machine_as_test(Machine, settings=UNTIL_IT_FAILS)
