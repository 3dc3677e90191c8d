import pytest

from taintguard.admin import Admin
from tests.admin.targets import Poison


@pytest.fixture
def admin(guard):
    return Admin(guard)


@pytest.fixture
def poison(guard, home, ledger_url, by, monkeypatch):
    monkeypatch.setattr("taintguard.ledger.revocations.FRESH_SECONDS", 0)
    return Poison(guard, home, ledger_url, by)
