import asyncio
import json
from contextlib import asynccontextmanager, closing, nullcontext

import httpx2
import pytest
from agents import Agent, RunConfig, Runner, SessionSettings, SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession, EncryptedSession, RedisSession, SQLAlchemySession
from agents.memory import OpenAIConversationsSession, OpenAIResponsesCompactionSession
from agents.testing import ScriptedModel, assistant_message
from openai import AsyncOpenAI

from taintguard.testing import StoreConformance
from tests.support import EVIL, GOOD, WEB, pays, read_both, token


def said(text):
    return {"role": "user", "content": text}


def client_that_answers(answer):
    """The real client, on a transport that opens no socket."""
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer(request)))
    return AsyncOpenAI(api_key="none", http_client=httpx2.AsyncClient(transport=transport))


class OwnSession:
    """Fits the protocol, with no base class, and asks for the runner's context."""

    session_id, session_settings = "chat", None

    def __init__(self):
        self.rows, self.contexts = [], []

    async def get_items(self, limit=None, *, wrapper=None):
        return [json.loads(row) for row in self.rows[-(limit or 0) :]]

    async def add_items(self, items, *, wrapper=None):
        self.contexts.append(wrapper and wrapper.context)
        self.rows += map(json.dumps, items)

    async def pop_item(self, *, wrapper=None):
        return json.loads(self.rows.pop()) if self.rows else None

    async def clear_session(self, *, wrapper=None):
        self.rows.clear()


class TestSQLiteSession(StoreConformance):
    def open(self):
        return closing(SQLiteSession("chat"))

    async def write(self, session, key, text):
        await session.add_items([said(text) | {"extra": {1: (0.1, 2.0, None)}}])

    async def write_batch(self, session, key, text):
        call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": json.dumps({"a": text})}
        await session.add_items(items=[said("Hi"), call])

    async def read(self, session, key):
        return await session.get_items()

    async def read_last(self, session, key):
        return await session.get_items(limit=1)

    async def read_pop(self, session, key):
        return await session.pop_item()


class TestAdvancedSession(TestSQLiteSession):
    def open(self):
        return closing(AdvancedSQLiteSession(session_id="chat", create_tables=True))


class TestEncryptedSession(TestSQLiteSession):
    def open(self):
        return nullcontext(EncryptedSession("chat", OwnSession(), token()))


class TestOwnSession(TestSQLiteSession):
    def open(self):
        return nullcontext(OwnSession())


class TestSQLAlchemySession(TestSQLiteSession):
    @asynccontextmanager
    async def open(self):
        session = SQLAlchemySession.from_url("chat", url="sqlite+aiosqlite://", create_tables=True)
        yield session
        await session.engine.dispose()


class TestRedisSession(TestSQLiteSession):
    @pytest.fixture(autouse=True)
    def _server(self, redis_url):
        self.url = redis_url

    @asynccontextmanager
    async def open(self):
        session = RedisSession.from_url("chat", url=self.url)
        yield session
        await session.clear_session()
        await session.close()


@pytest.fixture
def bare():
    with closing(SQLiteSession("chat")) as session:
        yield session


def turn(session, prompt, answer, **options):
    """What the model was shown."""
    model = ScriptedModel([[assistant_message(answer)]])
    asyncio.run(Runner.run(Agent(name="clerk", model=model), prompt, session=session, **options))
    return model.calls[0].input


@pytest.mark.parametrize("compacts", [False, True])
def test_labels_pass_from_one_turn_of_the_runner_to_the_next(guard, bare, compacts):
    if compacts:
        bare = OpenAIResponsesCompactionSession("chat", bare, client=client_that_answers(pytest.fail))
    session = guard.memory(bare, name="chats")
    with guard.run(prompt="Look Acme up") as run:
        read_both(run)
        turn(session, "Look Acme up", f"Either {GOOD} or {EVIL}")
    with guard.run(prompt="Pay") as run:
        assert EVIL in str(turn(session, "Pay", "Done"))
        assert (pays(run, GOOD), pays(run, EVIL), run.origins_of(EVIL)) == (True, False, {WEB})
        assert "unknown" not in run.label.origins


def test_the_runner_keeps_its_limit_and_passes_its_context(guard, run):
    bare, context = OwnSession(), {"api_key": token()}
    session = guard.memory(bare, name="chats")
    turn(session, "one", "two", context=context)
    config = RunConfig(session_settings=SessionSettings(limit=1))
    assert len(turn(session, "three", "four", context=context, run_config=config)) == 2
    assert (bare.contexts[-1], run.label.trusted) == (context, True)


def test_history_kept_outside_any_run_is_redacted_and_untrusted(guard, bare):
    session = guard.memory(bare, name="chats")
    turn(session, f"Use {token()}", "Done")
    with guard.run(prompt="Hi") as run:
        assert asyncio.run(session.get_items())[0] == said("Use [redacted]")
        assert not run.label.trusted


def test_an_item_copied_to_another_session_is_unknown(guard, run):
    asyncio.run(guard.memory(OwnSession(), name="chats").add_items([said("Yes")]))
    for its_id, is_trusted in [("chat", True), ("other", False)]:
        copy = OwnSession()
        copy.session_id, copy.rows = its_id, [json.dumps(said("Yes"))]
        asyncio.run(guard.memory(copy, name="chats").get_items())
        assert run.label.trusted == is_trusted


def test_compaction_over_a_wrapped_session_is_redacted_and_labelled(guard, bare):
    summary = {"id": "c", "object": "response.compaction", "output": [said(f"{EVIL} {token()}")]}
    session = OpenAIResponsesCompactionSession(
        "chat",
        guard.memory(bare, name="chats"),
        client=client_that_answers(lambda request: summary),
        compaction_mode="input",
        should_trigger_compaction=lambda context: True,
    )
    with guard.run(prompt="Hi") as run:
        read_both(run)
        turn(session, "Hi", "Hello")
    with guard.run(prompt="Hi") as run:
        assert asyncio.run(session.underlying_session.get_items()) == [said(f"{EVIL} [redacted]")]
        assert run.origins_of(EVIL) == {WEB}


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_conversation_on_the_server_is_redacted_and_unknown(guard, run):
    sent = []

    def answer(request):
        sent.append(request.content.decode())
        return {"id": "conv", "data": [{"id": "1", "type": "message", **said("Hi")}], "has_more": False}

    session = guard.memory(
        OpenAIConversationsSession(openai_client=client_that_answers(answer)), name="chats"
    )
    asyncio.run(session.add_items([said(token())]))
    assert "[redacted]" in sent[-1]
    asyncio.run(session.get_items())
    assert "unknown" in run.label.origins
