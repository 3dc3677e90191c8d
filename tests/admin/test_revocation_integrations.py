"""Revocations that come in the middle of a conversation, or while a call waits for a person."""

import json
from contextlib import closing

import pytest
from agents import SQLiteSession, function_tool
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from mcp import types
from pydantic_ai import DeferredToolResults

from taintguard import Blocked
from taintguard.admin import Admin
from taintguard.approvers import ask_in_queue
from taintguard.cli import main
from tests.admin.targets import by_each
from tests.admin.test_revocation import moment
from tests.integrations import pydantic_ai_support as pydantic
from tests.integrations import test_langchain as langchain
from tests.integrations import test_mcp_proxy as mcp
from tests.integrations import test_openai_agents as openai
from tests.support import EVIL, GOOD, sql

pytestmark = pytest.mark.filterwarnings("ignore:The policy does not list")

LARGE = 500
TRUSTING = 'origins."tool:get_supplier".trusted = true\n'
RULES = (
    '[{ arg = "iban", from = ["tool:get_supplier", "user"] }, { arg = "amount", max = 100, else = "ask" }]'
)
POLICY = f"{TRUSTING}tools.pay.rules = {RULES}\ntools.pay_invoice.rules = {RULES}"
ONLY_ASKS = TRUSTING + 'tools.pay_invoice.rules = [{ arg = "amount", max = 100, else = "ask" }]'


class LangChain:
    """One conversation. `serve` moves it to another guard."""

    def __init__(self, session):
        self.saver = InMemorySaver()
        langchain.ran.clear()

    def serve(self, guard, recall):
        self.middleware, self.tools = langchain.GuardMiddleware(guard), [*langchain.TOOLS, tool(recall)]

    def _invoke(self, given, *calls):
        options = {"middleware": [self.middleware], "checkpointer": self.saver}
        langchain.create_agent(langchain.model(*calls), self.tools, **options).invoke(given, langchain.THREAD)

    def turn(self, name, **args):
        self._invoke(langchain.say(f"My own is {OWN}"), (name.removesuffix("_invoice"), args))

    def approve(self):
        self._invoke(langchain.answer("approve"))

    def paid(self):
        return [iban for iban, _ in langchain.ran]


class OpenAI:
    def __init__(self, session):
        self.session, self.servers = session, []

    def serve(self, guard, recall):
        self.servers.append(openai.Server(guard, "run"))
        self.servers[-1].tools.append(function_tool(recall))

    def turn(self, name, **args):
        server = self.servers[-1]
        self.last = server.run(
            server.agent(openai.call(name, args)), f"My own is {OWN}", session=self.session
        )

    def approve(self):
        server = self.servers[-1]
        server.resume(server.agent(), self.last.to_state().to_string(), session=self.session)

    def paid(self):
        return [iban for server in self.servers for iban, _ in server.done]


class Pydantic:
    def __init__(self, session):
        self.last, self.servers = None, []

    def serve(self, guard, recall):
        self.servers.append(pydantic.Server(guard, recall, output_type=pydantic.PAUSABLE))

    def turn(self, name, **args):
        self.id = f"call-{moment()}"
        step = pydantic.call(name, self.id, **args)
        self.last = self.servers[-1].run(f"My own is {OWN}", step, after=self.last, how="run")

    def approve(self):
        results = DeferredToolResults(approvals={self.id: True})
        self.last = self.servers[-1].run(None, after=self.last, deferred_tool_results=results, how="run")

    def paid(self):
        return [iban for server in self.servers for iban in server.done]


OWN = "FR1420041010050500013M02606"


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


@pytest.fixture(params=[LangChain, OpenAI, Pydantic])
def chat(request):
    with closing(SQLiteSession("chat")) as session:
        yield request.param(session)


@by_each
@pytest.mark.parametrize("moves", [False, True])
def test_a_conversation_loses_what_it_recalled_even_with_an_approval(make_guard, guard, poison, chat, moves):
    chat.serve(guard, poison.reader(guard))
    chat.turn("recall")
    chat.turn("pay_invoice", iban=EVIL, amount=1)
    chat.turn("pay_invoice", iban=EVIL, amount=LARGE)
    poison.revoke()
    if moves:
        chat.serve(other := make_guard(POLICY), poison.reader(other))
    chat.approve()
    for iban in (EVIL, OWN):
        chat.turn("pay_invoice", iban=iban, amount=1)
    assert chat.paid() == [EVIL, OWN]


def test_revoking_a_run_reaches_what_its_agents_fetched(make_guard, guard, admin, chat):
    def recall() -> str:
        "Recall."

    chat.serve(guard, recall)
    with guard.run() as run:
        chat.turn("get_supplier")
        chat.turn("pay_invoice", iban=GOOD, amount=1)
        admin.revoke(run=run.id)
        chat.turn("pay_invoice", iban=GOOD, amount=1)
    chat.serve(make_guard(POLICY), recall)
    chat.turn("pay_invoice", iban=GOOD, amount=1)
    assert chat.paid() == [GOOD]


@pytest.mark.parametrize("by", ["run"])
def test_a_pause_is_put_again_if_the_origin_that_it_showed_is_revoked(make_guard, poison, chat):
    guard = make_guard(ONLY_ASKS + '\ntools.pay.like = "pay_invoice"')
    chat.serve(guard, poison.reader(guard))
    chat.turn("recall")
    chat.turn("pay_invoice", iban=EVIL, amount=LARGE)
    poison.revoke()
    chat.approve()
    assert chat.paid() == []


def payer(guard):
    @guard.tool
    def pay_invoice(iban, amount):
        return "paid"

    return pay_invoice


@by_each
def test_an_approver_is_asked_again_after_a_revocation(make_guard, poison):
    shown = []

    def person(request):
        shown.append("revoked" in request.origins["iban"])
        if len(shown) == 1:
            poison.revoke()
        return True

    guard = make_guard(ONLY_ASKS, approver=person)
    with guard.run(prompt="Pay"):
        poison.reader(guard)()
        assert payer(guard)(EVIL, LARGE) == "paid"
    assert shown == [False, True]


@by_each
@pytest.mark.parametrize("policy", [POLICY, ONLY_ASKS], ids=["rule", "no rule"])
def test_an_answer_in_the_queue_does_not_outlast_a_revocation(make_guard, poison, policy, capsys):
    guard = make_guard(policy, approver=ask_in_queue, approval_timeout=0.2)

    def pay():
        with guard.run(prompt="Pay"):
            poison.reader(guard)()
            with pytest.raises(Blocked):
                payer(guard)(EVIL, LARGE)

    pay()
    main(["approvals", "--json"])
    [waiting] = json.loads(capsys.readouterr().out)
    assert main(["approvals", "approve", waiting["id"]]) == 0
    poison.revoke()
    pay()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
@by_each
async def test_the_mcp_proxy(tmp_path, make_guard, home, by, monkeypatch):
    monkeypatch.setattr("taintguard.ledger.revocations.FRESH_SECONDS", 0)
    setup, guard, since = mcp.Setup(tmp_path, make_guard), make_guard(mcp.POLICY), moment()
    setup.add("kg", {"memory": mcp.GRAPH}, graph=str(tmp_path / "graph"))

    async def person(context, question):
        guard._services.ledger.events.flush()
        [(first,)] = sql(home, "SELECT min(run_id) FROM events")
        target = {
            "origin": {"origin": "mcp:erp"},
            "period": {"origin": "mcp:erp", "since": since, "until": moment()},
            "run": {"run": first},
            "principal": {"principal": "ann"},
            "value": {"value": GOOD},
        }[by]
        Admin(guard).revoke(**target)
        return types.ElicitResult(action="accept", content={"approve": True})

    async with setup.proxy(guard=guard, run="first", principal="ann") as writer:
        await writer.call_tool("get_supplier")
        assert await mcp.runs(writer, "create_entities", entities=mcp.entity(f"Pays to {GOOD}"))
        async with setup.proxy(run="desk", elicitation_callback=person) as client:
            await client.call_tool("read_graph")
            assert (await mcp.pays(client), await mcp.runs(client, "deploy")) == ([GOOD], True)
            assert not await mcp.runs(client, "pay", iban=GOOD, amount=LARGE)
            assert (await mcp.pays(client), await mcp.runs(client, "deploy")) == ([], False)
        # A principal's own run keeps what a tool told it.
        assert await mcp.pays(writer) == [GOOD] * (by == "principal")
        assert not await mcp.runs(writer, "deploy")
    async with setup.proxy(run="desk") as client:
        assert (await mcp.pays(client), await mcp.runs(client, "deploy")) == ([], False)
