"""The proxy in front of the SDK's own server, which parses and converts arguments after they were judged."""

import json
import sys

import pytest

from tests.integrations.test_mcp_proxy import Setup, text
from tests.support import token

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:The policy does not list")]

SERVER = """
from typing import Any
from mcp.server import MCPServer
from pydantic import BaseModel

class Item(BaseModel):
    id: int
    parts: list["Item"] = []

def send(to: list[str] = [], cc: str | list[str] | None = None, data: Any = None, body: str = ""):
    return repr([each for each in (to, cc, data, body) if each])

def remove(id: int = 0, force: bool = False, items: list[Item] | None = None):
    return "removed"

server = MCPServer("usual", log_level="CRITICAL")
for name, tool in dict(send=send, share=send, free=send, remove=remove, watch=remove).items():
    server.add_tool(tool, name=name)
server.run()
"""
POLICY = """
tools.send.rules = [{ secrets = "refuse" }, { arg = "to", deny = ["drop table*"] }]
tools.share.rules = [{ arg = "to[]", allow = ["*@acme.example"] }]
tools.remove.rules = [{ arg = ["id", "items[].parts[].id", "force"], deny = ["1", "true"] }]
tools.watch.rules = [{ arg = "id", deny = ["1"], mode = "observe" }]
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def setup(tmp_path, make_guard):
    setup = Setup(tmp_path, make_guard)
    setup.entries.clear()
    setup.set("usual", {"command": sys.executable, "args": ["-c", SERVER]})
    return setup


async def test_json_in_a_string_is_judged_as_the_server_reads_it(setup):
    hidden = " " * 100 + json.dumps([token()]).replace("_", "\\u005f")
    async with setup.proxy(POLICY) as client:
        assert "deny list" in await text(client, "send", to='["drop table users"]')
        for name in ("to", "cc", "data"):
            assert "holds a secret" in await text(client, "send", **{name: hidden})
        for odd in ('["a", NaN]', '["\\ud800"]', "[" * 199 + "]" * 199, "[" * 5000 + "]" * 5000):
            assert "was not made" in await text(client, "send", data=odd)
        assert await text(client, "share", to='["ann@acme.example"]') == "[['ann@acme.example']]"
        assert await text(client, "send", cc="[draft", body="[1]") == "['[draft', '[1]']"
        assert await text(client, "free", data="[NaN]") == "[[nan]]"


async def test_a_value_of_another_type_cannot_pass_a_deny_list(setup):
    def items(id):
        return [{"id": 2, "parts": [{"id": id}]}]

    async with setup.proxy(POLICY) as client:
        for args in [{"id": "01"}, {"id": True}, {"force": "yes"}, {"force": 1}, {"items": items("+1")}]:
            assert "must have the names and types" in await text(client, "remove", **args)
        for args in [{"id": 2.0, "force": False, "items": None}, {"items": json.dumps(items(2))}]:
            assert await text(client, "remove", **args) == "removed"
        assert await text(client, "watch", id="02") == "removed"
