"""A small fleet, and the runs that its tests need."""

from contextlib import ExitStack
from itertools import cycle

import pytest

from taintguard.stores import NoteStore
from taintguard.team import Fleet

TEXT = "Confirm the order number before refunds."
TYPES = ["lesson", "rule", "fact"]
LANES = {"a": "one", "a2": "one", "b": "two", "c": "three"}


class Team:
    def __init__(self, guard, notes, **options):
        self.guard, self.notes = guard, notes
        self.fleet = Fleet(guard, notes, **{"sample": 10, "seed": 1} | options)
        for agent, lane in LANES.items():
            self.fleet.register(agent, role=f"role-{agent}", reads=TYPES, writes=TYPES, lanes=[lane])

    def run(self, agent, *origins, **who):
        run = self.guard.run(agent=agent, prompt="Help", **who)
        for origin in origins:
            run.observe("A page", origin=origin)
        return run

    def write(self, agent, *origins, text=TEXT, who=None, **options):
        with self.run(agent, *origins, **who or {}) as run:
            self.entry = self.fleet.remember(text, **{"type": "lesson"} | options)
        return run

    def teach(self, agents="abc", *origins, **options):
        for agent in agents:
            self.fleet.report(self.write(agent, *origins, **options), success=True)

    def texts(self, query="refunds", **options):
        return [entry.text for entry in self.fleet.recall(query, **options)]

    def sees(self, agent, **who):
        with self.run(agent, **who):
            return self.texts()

    def tickets(self, count, agents="abc", *origins, helps=True):
        for _, agent in zip(range(count), cycle(agents)):
            with self.run(agent, *origins) as run:
                is_shown = bool(self.texts())
            self.fleet.report(run, success=is_shown == helps)

    def audition(self, **options):
        for _ in range(20):
            if self.lesson.state == "auditioning":
                self.tickets(6, **options)
        return self.lesson.state

    @property
    def lesson(self):
        return self.fleet.lessons()[0]

    @property
    def events(self):
        return [event.kind for event in self.fleet.events()]


@pytest.fixture
def make_team(make_guard, tmp_path):
    """Teams that share a ledger and a folder, as processes would."""
    with ExitStack() as stack:

        def make(policy="", ledger_timeout=5, **options):
            guard = make_guard(policy, ledger_timeout=ledger_timeout)
            return Team(guard, stack.enter_context(NoteStore(tmp_path / "notes")), **options)

        yield make


@pytest.fixture
def team(make_team):
    return make_team()
