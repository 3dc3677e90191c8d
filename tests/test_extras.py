"""A missing extra says what to install."""

import re
import tomllib

from tests.support import PAYMENTS, ROOT
from tests.test_project import python

WITHOUT_EXTRAS = """
import sys
from contextlib import redirect_stderr

libraries = "agents anyio httpx langchain langchain_core langgraph mcp mcp_types openai opentelemetry.sdk"
sys.modules |= dict.fromkeys(f"{libraries} psycopg psycopg_pool pydantic pydantic_ai".split())

from taintguard import Guard, GuardError
from taintguard.cli import main

for use in (
    "import taintguard.integrations.langchain",
    "import taintguard.integrations.openai_agents",
    "import taintguard.integrations.pydantic_ai",
    "Guard(ledger='postgresql:///ledger')",
):
    try:
        exec(use)
    except ImportError as error:
        assert isinstance(error, GuardError)
        print(error)
with redirect_stderr(sys.stdout):
    assert main(["mcp-proxy", "--policy", sys.argv[1], "--servers", "servers.json"]) == 1
"""


def test_each_names_an_extra_that_exists(tmp_path):
    (tmp_path / "servers.json").write_text('{"mcpServers": {"a": {"command": "unused"}}}')
    printed = python("-c", WITHOUT_EXTRAS, PAYMENTS, folder=tmp_path)
    named = re.findall(r"needs taintguard's '(.+)' extra.*pip install '/path/to/clone\[\1]'", printed)
    assert named == ["langchain", "openai-agents", "pydantic-ai", "postgres", "mcp"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(named) <= project["optional-dependencies"].keys()
