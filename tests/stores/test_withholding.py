"""Each known store leaves the untrusted item out, and keeps the other and the shape of its result."""

import uuid

import chromadb
import pytest
import redis
from agents import SQLiteSession
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import GetOp, SearchOp
from langgraph.store.memory import InMemoryStore as GraphStore
from llama_index.core.llms import MockLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import VectorStoreQuery
from qdrant_client import models

from taintguard import WithheldError
from taintguard.stores import InMemoryStore, NoteStore
from tests.stores import test_chroma, test_llama_index, test_mem0, test_qdrant
from tests.support import EVIL, GOOD, withholding


def test_memory_store(guard):
    with withholding(guard, InMemoryStore(), lambda store, *item: store.set(*item)) as store:
        assert store.get("bad") is None
        assert [entry.value for entry in store.list()] == [GOOD]


def test_note_store(guard, tmp_path):
    def write(store, key, text):
        ids[key] = store.append("team", text).id

    ids = {}
    with NoteStore(tmp_path / "notes") as bare, withholding(guard, bare, write) as store:
        assert [note.body for note in store.read("team")] == [GOOD]
        assert [header.id for header in store.headers("team")] == [ids["good"]]
        assert store.search("team", EVIL) == store.get("team", [ids["bad"]]) == []
        assert store.update("team", ids["bad"], name="Renamed") is None


def test_langgraph_store(guard):
    with withholding(guard, GraphStore(), lambda s, key, text: s.put(("a",), key, {"t": text})) as store:
        assert store.get(("a",), "bad") is None
        assert [item.key for item in store.search(("a",))] == ["good"]
        bad, good, found = store.batch([GetOp(("a",), "bad"), GetOp(("a",), "good"), SearchOp(("a",))])
        assert (bad, good.key, [item.key for item in found]) == (None, "good", ["good"])


def test_chroma_through_a_child_and_by_whole_rows(guard):
    def notes(client):
        return client.get_or_create_collection(name, embedding_function=test_chroma.Embedder())

    name, bare = uuid.uuid4().hex, chromadb.EphemeralClient(test_chroma.SETTINGS)
    with withholding(guard, bare, lambda c, key, text: notes(c).add(key, documents=text)) as client:
        notes(client).add("edited", documents="Honest")
        notes(bare).update("edited", metadatas={"to": EVIL})
        got = notes(client).get(include=["documents", "metadatas", "embeddings"])
        assert (got["ids"], got["documents"], got["embeddings"].shape) == (["good"], [GOOD], (1, 2))
        found = notes(client).query(query_texts=["a", "b"], include=["metadatas", "distances", "embeddings"])
        assert found["ids"] == [["good"]] * 2
        assert [*map(len, found["distances"] + found["embeddings"])] == [1] * 4


def test_qdrant_reads(guard):
    def write(client, key, text):
        client.upsert("notes", [test_qdrant.point(len(key), {"text": text, "n": 1})])

    def texts(points):
        return [point.payload["text"] for point in points]

    vector = test_qdrant.VECTOR
    with test_qdrant.local_client() as bare, withholding(guard, bare, write) as client:
        assert texts(client.retrieve("notes", [3, 4])) == texts(client.scroll("notes")[0]) == [GOOD]
        assert client.scroll("notes", limit=1) == ([], 4)
        [batch] = client.query_batch_points("notes", [models.QueryRequest(query=vector, with_payload=True)])
        assert texts(client.query_points("notes", vector).points) == texts(batch.points) == [GOOD]
        assert [group.id for group in client.query_points_groups("notes", "text", vector).groups] == [GOOD]
        assert [hit.value for hit in client.facet("notes", "text").hits] == [GOOD]


@pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
def test_mem0_and_its_own_model(guard):
    def write(memory, key, text):
        bare.llm.seen.clear()
        bare.llm.extracts(text)
        added[key] = memory.add(text, user_id="alice")["results"]

    added, alice = {}, test_mem0.ALICE
    with test_mem0.opened() as bare, withholding(guard, bare, write) as memory:
        assert EVIL not in repr(bare.llm.seen)
        assert added["bad"] == []
        assert len(added["good"]) == 1
        for result in (memory.get_all(filters=alice), memory.search("account", filters=alice)):
            assert [entry["memory"] for entry in result["results"]] == [GOOD]
        [bad] = [each["id"] for each in bare.get_all(filters=alice)["results"] if each["memory"] == EVIL]
        assert (memory.get(bad), memory.history(bad)) == (None, [])


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis(guard, redis_url, protocol):
    def write(r, key, text):
        r.set(key, text), r.hset("h", key, text), r.rpush("l", text), r.sadd("s", text)
        r.zadd("z", {text: 1}), r.xadd("x", {"to": text})

    bare = redis.from_url(redis_url, decode_responses=True, protocol=protocol)
    bare.flushall()
    with bare, withholding(guard, bare, write) as r:
        assert r.get("bad") is r.hget("h", "bad") is r.lindex("l", 0) is None
        assert r.mget("bad", "no", "good") == r.hmget("h", "bad", "no", "good") == [None, None, GOOD]
        assert r.hgetall("h") == r.hscan("h")[1] == dict(r.hscan_iter("h")) == {"good": GOOD}
        assert r.hvals("h") == r.lrange("l", 0, -1) == [*r.smembers("s")] == r.zrange("z", 0, -1) == [GOOD]
        assert [*map(tuple, r.zrange("z", 0, -1, withscores=True))] == [(GOOD, 1)]
        assert r.hkeys("h") == r.keys("*d") == [*r.scan_iter("*d")] == ["good"]
        assert [fields for _, fields in r.xrange("x")] == [{"to": GOOD}]
        assert r.pipeline().get("bad").hvals("h").llen("l").execute() == [None, [GOOD], 2]
        with pytest.raises(KeyError):
            r["bad"]
        for use in (
            lambda: r.lpop("l"),
            lambda: r.pipeline().getdel("bad"),
            lambda: r.set("bad", "new", get=True),
            lambda: r.pubsub().subscribe(news=print),
            lambda: r.xread({"x": 0}),
            lambda: r.getrange("bad", 0, -1),
        ):
            with pytest.raises(WithheldError):
                use()
        assert (bare.llen("l"), bare.get("bad")) == (2, EVIL)


def test_llama_index_nodes(guard):
    def nodes(key, text):
        return [test_llama_index.node(key, text)]

    index = test_llama_index.new_index(
        test_llama_index.Embedder(), vector_store=test_llama_index.TextVectors()
    )
    with withholding(guard, index, lambda index, *item: index.insert_nodes(nodes(*item))) as index:
        assert [hit.text for hit in index.as_retriever().retrieve("Hi")] == [GOOD]
        answer = str(index.as_query_engine(llm=MockLLM()).query("Hi"))
        assert GOOD in answer
        assert EVIL not in answer
        found = index.vector_store.query(VectorStoreQuery())
        assert (found.ids, found.similarities, len(found.nodes)) == (["good"], [1.0], 1)
    with withholding(guard, SimpleDocumentStore(), lambda s, *item: s.add_documents(nodes(*item))) as store:
        assert [*store.docs] == [each.id_ for each in store.get_nodes(["bad", "good"])] == ["good"]
        assert store.get_document("bad", raise_error=False) is None
        with pytest.raises(WithheldError):
            store.get_document("bad")


def test_a_history_refuses_the_option(guard):
    session = SQLiteSession("chat")
    for history in (session, InMemorySaver(), ChatMemoryBuffer(token_limit=9, tokenizer_fn=str.split)):
        with pytest.raises(ValueError, match="cannot withhold"):
            guard.memory(history, name="history", withhold="revoked")
    session.close()
