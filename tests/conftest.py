import os
from contextlib import ExitStack, closing
from sqlite3 import connect

import pytest

from taintguard import Guard
from tests.support import PAYMENTS, InPostgres

pytest_plugins = ["tests.servers"]

# No library may report on these tests.
os.environ |= {
    "ANONYMIZED_TELEMETRY": "False",
    "LANGSMITH_TRACING": "false",
    "MEM0_TELEMETRY": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
# libpq would apply the developer's own settings, such as PGSSLMODE or PGHOSTADDR, to the tests' server.
for name in [name for name in os.environ if name.startswith("PG")]:
    del os.environ[name]


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, home):
    monkeypatch.setenv("TAINTGUARD_HOME", str(home))
    monkeypatch.delenv("TAINTGUARD_KEYS", raising=False)
    monkeypatch.delenv("TAINTGUARD_LEDGER", raising=False)


@pytest.fixture
def ledger_url(request, monkeypatch, _own_home):
    """None, for SQLite, unless `tests.support.on_both` asks for PostgreSQL."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return None
    url = request.getfixturevalue("postgres").new_schema()
    monkeypatch.setenv("TAINTGUARD_LEDGER", url)
    return url


@pytest.fixture
def make_guard(tmp_path, ledger_url):
    """Guards that share one home, as processes would. A string is the policy, less its version line."""
    with ExitStack() as stack:

        def make(policy=PAYMENTS, **options):
            if isinstance(policy, str):
                text, policy = policy, tmp_path / "policy.toml"
                policy.write_text("version = 1\n" + text, encoding="utf-8")
            return stack.enter_context(Guard(policy, **{"ledger": ledger_url} | options))

        yield make


@pytest.fixture
def guard(make_guard):
    return make_guard()


@pytest.fixture
def run(guard):
    with guard.run(prompt="Hello") as run:
        yield run


@pytest.fixture
def rival(guard, home, ledger_url):
    """Another connection to the ledger, to lock it with."""
    if ledger_url:
        database = InPostgres(ledger_url)
    else:
        database = connect(home / "ledger.db", isolation_level=None, check_same_thread=False)
    with closing(database):
        yield database
