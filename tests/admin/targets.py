"""One poisoned note, which each kind of target reaches."""

import pytest

from taintguard.admin import Admin
from tests.admin.test_revocation import moment
from tests.support import EVIL, SUPPLIER

by_each = pytest.mark.parametrize("by", ["origin", "period", "run", "principal", "value"])


class Poison:
    """`notes["a"]` is trusted, and proves `EVIL`, until `revoke`. Its admin has its own connection."""

    def __init__(self, guard, home, ledger_url, by):
        self.notes, self._home, since = guard.memory({}, name="poisoned"), home, moment()
        with guard.run(principal="mallory") as run:
            run.record("get_supplier", {}, f"IBAN {EVIL}")
            self.notes["a"] = f"IBAN {EVIL}"
        self.target = {
            "origin": {"origin": SUPPLIER},
            "period": {"origin": SUPPLIER, "since": since, "until": moment()},
            "run": {"run": run.id},
            "principal": {"principal": "mallory"},
            "value": {"value": EVIL},
        }[by]
        self._guard, self._ledger_url = guard, ledger_url

    def reader(self, guard):
        notes = guard.memory(self.notes.__wrapped__, name="poisoned")

        def recall() -> str:
            "Recall."
            return notes["a"]

        return recall

    def revoke(self):
        self._guard._services.ledger.events.flush()
        with Admin(home=self._home, ledger=self._ledger_url) as admin:
            return admin.revoke(**self.target)
