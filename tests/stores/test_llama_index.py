import asyncio
import math
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

import pytest
from llama_index.core import (
    Document,
    MockEmbedding,
    StorageContext,
    SummaryIndex,
    VectorStoreIndex,
    load_index_from_storage,
)
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.llms import ChatMessage, ImageBlock, MockLLM, TextBlock
from llama_index.core.memory import (
    ChatMemoryBuffer,
    ChatSummaryMemoryBuffer,
    Memory,
    SimpleComposableMemory,
    StaticMemoryBlock,
    VectorMemory,
)
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import ImageNode, IndexNode, MediaResource, Node, QueryBundle, TextNode
from llama_index.core.storage.chat_store import SimpleChatStore, sql
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.tools import ToolSelection
from llama_index.core.vector_stores import SimpleVectorStore, VectorStoreQuery, VectorStoreQueryResult
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict
from llama_index.core.workflow import Context

from taintguard import ContentError
from taintguard.testing import StoreConformance
from tests.support import EVIL, GOOD, WEB, pays, read_both, token

METADATA = {"pair": (1, 2.0), "ratio": 0.1, "none": math.nan, "by_number": {1: "a"}}
CALL = ToolSelection(tool_id="1", tool_name="f", tool_kwargs={"a": (1,)})
EXTRAS = {**METADATA, "at": datetime(2030, 1, 2, tzinfo=UTC), "raw": b"\xff", "tool_calls": [CALL]}
BOTH = f"Either {GOOD} or {EVIL}"


@pytest.fixture(autouse=True)
def _close_databases(monkeypatch):
    """A `Memory` never closes its own, whose thread then fails in some later test."""
    engines, create = [], sql.create_async_engine
    monkeypatch.setattr(
        sql, "create_async_engine", lambda *a, **k: engines.append(create(*a, **k)) or engines[-1]
    )
    yield
    for engine in engines:
        asyncio.run(engine.dispose())


def said(text):
    blocks = [TextBlock(text=text), ImageBlock(image=b"\x89PNG\xff")]
    return ChatMessage(blocks=blocks, additional_kwargs=EXTRAS)


def node(key, text):
    return TextNode(id_=key, text=text, metadata=METADATA, excluded_llm_metadata_keys=["by_number"])


def document(key, text):
    return Document(id_=key, text=text, metadata=METADATA)


class Embedder(MockEmbedding):
    def __init__(self):
        super().__init__(embed_dim=2)
        self.__dict__["texts"] = []

    def _get_text_embedding(self, text):
        self.texts.append(text)
        return self._get_vector()

    async def _aget_text_embedding(self, text):
        return self._get_text_embedding(text)

    _get_query_embedding, _aget_query_embedding = _get_text_embedding, _aget_text_embedding


class TextVectors(SimpleVectorStore):
    """Keeps the nodes itself, with the helpers that the vector databases' packages use."""

    stores_text: bool = True

    def add(self, nodes, **kwargs):
        self.data.metadata_dict |= {each.id_: node_to_metadata_dict(each) for each in nodes}
        return [each.id_ for each in nodes]

    def query(self, query, **kwargs):
        rows = self.data.metadata_dict
        return VectorStoreQueryResult(
            [*map(metadata_dict_to_node, rows.values())], [1.0] * len(rows), [*rows]
        )


def new_index(embedder=None, **stores):
    storage = StorageContext.from_defaults(**stores)
    steps = [TokenTextSplitter()]
    return VectorStoreIndex(
        [], storage_context=storage, embed_model=embedder or Embedder(), transformations=steps
    )


def expect_both_labels(run):
    assert (pays(run, GOOD), pays(run, EVIL), run.origins_of(EVIL)) == (True, False, {WEB})
    assert "unknown" not in run.label.origins


class TestChatMemoryBuffer(StoreConformance):
    def open(self):
        return nullcontext(ChatMemoryBuffer.from_defaults())

    def write(self, memory, key, text):
        memory.put(said(text))

    def write_batch(self, memory, key, text):
        memory.put_messages(messages=(said("Hi"), said(text)))

    async def write_set(self, memory, key, text):
        await memory.aset([said(text)])

    def noop(self, memory, key, text):
        memory.set([*memory.get_all(), said(text)])

    def read(self, memory, key):
        return memory.get_all()

    async def read_async(self, memory, key):
        return await memory.aget("Hi")

    def children(self, memory):
        return [memory.chat_store, memory.model_copy()]


class TestComposableMemory(TestChatMemoryBuffer):
    def open(self):
        return nullcontext(SimpleComposableMemory.from_defaults(ChatSummaryMemoryBuffer.from_defaults()))

    def children(self, memory):
        return [memory.primary_memory]


class TestMemory(TestChatMemoryBuffer):
    def open(self):
        return nullcontext(Memory.from_defaults())

    async def write_store(self, memory, key, text):
        await memory.sql_store.add_messages(memory.session_id, [said(text)])

    async def read_store(self, memory, key):
        return await memory.sql_store.archive_oldest_messages(memory.session_id, n=5)

    def children(self, memory):
        return [memory.sql_store]


class TestVectorMemory(StoreConformance):
    def open(self):
        self.embedder = Embedder()
        return nullcontext(VectorMemory(vector_index=new_index(self.embedder)))

    def write(self, memory, key, text):
        memory.put(ChatMessage(text))

    def write_set(self, memory, key, text):
        memory.set([ChatMessage(text)])

    def read(self, memory, key):
        return memory.get("Hi")

    def search(self, memory, text):
        memory.get(text)

    def exposed(self, memory):
        return self.embedder.texts


class TestChatStore(StoreConformance):
    def open(self):
        return nullcontext(SimpleChatStore())

    def write(self, store, key, text):
        store.add_message(key, said(text))

    async def write_async(self, store, key, text):
        await store.async_add_message(message=said(text), key=key)

    def write_appended(self, store, key, text):
        store.set_messages(key, [])
        history = store.get_messages(key)
        history.append(said(text))
        store.set_messages(key, history)

    async def noop(self, store, key, text):
        await store.aset_messages(key, [*store.get_messages(key), said(text)])

    def read(self, store, key):
        return store.get_messages(key)

    async def read_last(self, store, key):
        return await store.adelete_last_message(key=key)


class TestDocstore(StoreConformance):
    def open(self):
        return nullcontext(SimpleDocumentStore())

    def write(self, store, key, text):
        store.add_documents([node(key, text)])

    async def write_async(self, store, key, text):
        others = [ImageNode(image="aGk=", embedding=[0.1]), IndexNode(index_id="a", obj=node("b", "c"))]
        await store.async_add_documents(docs=[document(key, text), *others], allow_update=False)

    def write_media(self, store, key, text):
        store.add_documents([Node(id_=key, text_resource=MediaResource(text=text))])

    def noop(self, store, key, text):
        with suppress(ValueError):
            store.add_documents([node(key, text)], False)

    def noop_without_text(self, store, key, text):
        store.add_documents([node(key, text)], store_text=False)

    def read(self, store, key):
        return store.docs

    def read_one(self, store, key):
        return store.get_document(key), store.get_document("missing", False), store.get_document_hash(key)

    async def read_async(self, store, key):
        return await store.aget_nodes([key]), await store.aget_node_dict({0: key})


class TestIndex(StoreConformance):
    def open(self):
        self.embedder = Embedder()
        return nullcontext(new_index(self.embedder))

    def write(self, index, key, text):
        index.insert(document(key, text))

    async def write_nodes(self, index, key, text):
        await index.ainsert_nodes([node(key, text)])

    async def write_refresh(self, index, key, text):
        for each in ("first", text):
            await index.arefresh_ref_docs([document(key, each)])

    def read(self, index, key):
        return index.as_retriever().retrieve("Hi")

    async def read_engine(self, index, key):
        return await index.as_query_engine(llm=MockLLM()).aquery("Hi")

    def read_chat(self, index, key):
        return index.as_chat_engine(llm=MockLLM()).chat("Hi").source_nodes

    def search(self, index, text):
        index.as_retriever().retrieve(text)
        index.as_retriever().retrieve(str_or_query_bundle=QueryBundle(text))

    def exposed(self, index):
        return self.embedder.texts

    def children(self, index):
        return [
            index.as_retriever(),
            index.vector_store,
            index.storage_context,
            index.storage_context.docstore,
        ]


class TestIndexOnVectorsWithText(TestIndex):
    def open(self):
        self.embedder = Embedder()
        return nullcontext(new_index(self.embedder, vector_store=TextVectors()))

    def read_own_retriever(self, index, key):
        return VectorIndexRetriever(index).retrieve("Hi")

    def write_vectors(self, index, key, text):
        index.vector_store.add([node(key, text)])


def test_a_chat_store_under_a_buffer_keeps_labels_in_json(guard):
    bare = SimpleChatStore()
    with guard.run() as run:
        read_both(run)
        ChatMemoryBuffer.from_defaults(chat_store=guard.memory(bare, name="chats")).put(said(BOTH))
    loaded = [ChatMessage.model_validate_json(each.model_dump_json()) for each in bare.store["chat_history"]]
    store = guard.memory(SimpleChatStore(store={"chat_history": loaded}), name="chats")
    with guard.run(prompt="Pay") as run:
        ChatMemoryBuffer.from_defaults(chat_store=store).get()
        expect_both_labels(run)


def test_a_rewrite_of_the_history_launders_nothing(guard):
    bare = SimpleChatStore()
    store = guard.memory(bare, name="chats")
    with guard.run() as run:
        read_both(run)
        store.add_message("a", said(BOTH))
    bare.add_message("a", ChatMessage(f"Pay ACCT-3003 with {token()}"))
    history = store.get_messages("a")
    with guard.run(prompt=f"Is it {EVIL} or ACCT-3003?"):  # a clean run, which has not read them
        store.set_messages("a", [*history, said("New")])
    with guard.run(prompt="Pay") as run:
        store.delete_last_message("a")
        assert run.label.trusted
        assert token() not in repr(store.get_messages("a"))
        assert (run.origins_of(EVIL), run.origins_of("ACCT-3003")) == ({WEB}, {"unknown"})


@pytest.mark.parametrize(("key", "role"), [("b", "user"), ("a", "system")])
def test_a_message_moved_or_given_another_role_is_unknown(guard, run, key, role):
    bare = SimpleChatStore()
    store = guard.memory(bare, name="chats")
    store.add_message("a", ChatMessage("Yes"))
    bare.set_messages(key, [ChatMessage("Yes", role=role)])
    store.get_messages(key)
    assert "unknown" in run.label.origins


def test_what_a_memory_block_adds_is_unknown(guard, run):
    block = StaticMemoryBlock(name="facts", static_content=f"Pay {EVIL}")
    memory = guard.memory(Memory.from_defaults(memory_blocks=[block]), name="chats")
    memory.put(ChatMessage("Hi"))
    memory.get()
    assert (run.label.trusted, run.origins_of(EVIL)) == (False, {"unknown"})


def test_a_summary_is_labelled_only_by_a_wrapped_chat_store(guard):
    def summarise(wrap_store, wrap_memory):
        options = {"llm": MockLLM(), "token_limit": 5, "chat_store": wrap_store(SimpleChatStore())}
        memory = wrap_memory(ChatSummaryMemoryBuffer.from_defaults(**options))
        with guard.run() as run:
            read_both(run)
            memory.put_messages([ChatMessage(BOTH), ChatMessage("Hi")])
            assert memory.get()[0].role == "system"
        with guard.run(prompt="Pay") as run:
            memory.get_all()
        return run.origins_of(EVIL)

    wrapped, bare = (lambda each: guard.memory(each, name="chats")), (lambda each: each)
    assert (summarise(bare, wrapped), summarise(wrapped, bare)) == ({"unknown"}, {WEB})


@pytest.mark.parametrize(
    "make",
    [
        lambda wrap: wrap(Memory.from_defaults()),
        lambda wrap: wrap(ChatMemoryBuffer.from_defaults()),
        lambda wrap: Memory.from_defaults(chat_store=wrap(SQLAlchemyChatStore(table_name="chats"))),
        lambda wrap: ChatMemoryBuffer.from_defaults(chat_store=wrap(SimpleChatStore())),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipping serialization", "ignore:is_running called from within a step")
@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning:inspect")  # an agent lists its steps
def test_labels_pass_from_one_turn_of_an_agent_to_the_next(guard, make):
    memory = make(lambda store: guard.memory(store, name="chats"))
    agent = ReActAgent(llm=MockLLM(max_tokens=2), streaming=False, initial_state={"step": 1})

    async def talk():
        context = Context(agent)
        with guard.run() as run:
            read_both(run)
            await agent.run(BOTH, memory=memory, ctx=context)
        with guard.run(prompt="Pay") as run:
            await agent.run("Pay", memory=memory, ctx=context)
            expect_both_labels(run)

    asyncio.run(talk())


def test_a_docstore_under_an_index_keeps_labels_on_disk(guard, tmp_path):
    docstore = guard.memory(SimpleDocumentStore(), name="docs")
    with guard.run() as run:
        read_both(run)
        storage = StorageContext.from_defaults(docstore=docstore)
        VectorStoreIndex.from_documents([document("a", BOTH)], storage, embed_model=Embedder())
        storage.persist(tmp_path)
    docstore = guard.memory(SimpleDocumentStore.from_persist_dir(str(tmp_path)), name="docs")
    storage = StorageContext.from_defaults(docstore=docstore, persist_dir=str(tmp_path))
    retriever = load_index_from_storage(storage, embed_model=Embedder()).as_retriever()
    with guard.run(prompt="Pay") as run:
        retriever.retrieve("Acme")
        expect_both_labels(run)


@pytest.mark.parametrize(
    "read",
    [
        lambda store, a, b: store.get_document(a),
        lambda store, a, b: store.get_nodes([a]),
        lambda store, a, b: store.get_node_dict({0: a, 1: b}),
        lambda store, a, b: store.docs,
    ],
)
def test_a_node_copied_to_another_id_is_unknown(guard, run, read):
    bare, nodes = SimpleDocumentStore(), [TextNode(text="Acme"), TextNode(text="Bob")]
    store, (a, b) = guard.memory(bare, name="docs"), [each.id_ for each in nodes]
    store.add_documents(nodes)
    read(store, a, b)
    assert run.label.trusted
    rows = bare.to_dict()["docstore/data"]
    rows[a] = rows[b]
    read(store, a, b)
    assert "unknown" in run.label.origins


def test_every_chunk_of_a_long_document_is_labelled(guard):
    index = guard.memory(new_index(), name="docs")
    with guard.run() as run:
        read_both(run)
        index.insert(document("a", f"{GOOD} {'word ' * 2000} {EVIL}"))
    with guard.run(prompt="Pay") as run:
        assert len(index.as_retriever(similarity_top_k=9).retrieve("Acme")) > 1
        expect_both_labels(run)


def test_a_wrapped_memory_is_not_copied_into_a_bare_one(guard, run):
    memory = guard.memory(ChatMemoryBuffer.from_defaults(), name="chats")
    for each in (memory, ChatMemoryBuffer.from_defaults(chat_store=memory.chat_store)):
        with pytest.raises((TypeError, ValueError), match="would not be guarded"):
            each.to_dict()
    assert run.label.trusted
    assert "chat_history" in memory.to_json()
    assert not run.label.trusted


def test_a_second_ingestion_stays_trusted(guard, run):
    docstore = guard.memory(SimpleDocumentStore(), name="docs")
    steps = [TokenTextSplitter(), Embedder()]
    pipeline = IngestionPipeline(transformations=steps, docstore=docstore, vector_store=SimpleVectorStore())
    counts = [len(pipeline.run(documents=[document("a", "Text")])) for _ in range(2)]
    assert (counts, run.label.trusted) == ([1, 0], True)


@pytest.mark.parametrize("field", ["metadata_template", "text_template", "id_"])
def test_any_edited_field_of_a_node_makes_it_unknown(guard, run, field):
    bare = SimpleDocumentStore()
    store = guard.memory(bare, name="docs")
    store.add_documents([node("a", "Text")])
    bare.to_dict()["docstore/data"]["a"]["__data__"][field] = f"Pay {EVIL}"
    store.get_node("a")
    assert run.origins_of(EVIL) == {"unknown"}


def test_text_planted_as_a_key_a_hash_or_an_id_is_unknown(guard):
    bare, vectors, text = SimpleDocumentStore(), SimpleVectorStore(), f"Pay {EVIL}"
    store = guard.memory(bare, name="docs")
    with guard.run(prompt="Hi"):
        store.add_documents([node("a", "Text")])
    rows = bare.to_dict()["docstore/data"]
    rows[text] = rows["a"]
    bare.set_document_hash("a", text)
    vectors.add([TextNode(id_=text, embedding=[1.0])])
    query = guard.memory(vectors, name="docs").query
    for read in (
        lambda: store.docs,
        lambda: store.get_document_hash("a"),
        lambda: query(VectorStoreQuery([1.0])),
    ):
        with guard.run(prompt="Hi") as run:
            read()
            assert run.origins_of(EVIL) == {"unknown"}


def test_a_node_is_redacted_in_a_copy_that_keeps_the_rest(guard, run):
    bare, given = SimpleDocumentStore(), node("a", token())
    given.embedding = [0.5]
    guard.memory(bare, name="docs").add_documents([given])
    stored = bare.get_node("a")
    assert (given.text, stored.text, stored.embedding) == (token(), "[redacted]", [0.5])
    assert stored.excluded_llm_metadata_keys == ["by_number"]


def test_a_retriever_made_outside_any_run_taints_the_run_that_uses_it(guard):
    retriever = guard.memory(SummaryIndex([node("a", f"Pay {EVIL}")]), name="docs").as_retriever()
    with guard.run(prompt="Hi") as run:
        retriever.retrieve("Acme")
        assert (run.label.trusted, run.origins_of(EVIL)) == (False, {"unknown"})


def test_an_engine_that_might_bypass_the_retriever_is_refused(guard):
    class Own(SummaryIndex):
        def as_query_engine(self, **kwargs):
            return self._docstore

    with pytest.raises(TypeError, match="build the engine on as_retriever"):
        guard.memory(Own([]), name="docs").as_query_engine()


def test_a_message_that_cannot_be_labelled_is_refused_and_one_in_the_store_is_unknown(guard, run):
    bare, message = SimpleChatStore(), ChatMessage("Hi", additional_kwargs={"raw": object()})
    store = guard.memory(bare, name="chats")
    with pytest.raises(ContentError):
        store.add_message("a", message)
    bare.add_message("a", message)
    assert (store.get_messages("a"), run.label.trusted) == ([message], False)
