import random
import subprocess
import sys
import time
import uuid
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import chromadb
import pytest
from chromadb.config import Settings

from taintguard import GuardWarning
from taintguard.testing import StoreConformance
from tests.servers import free_port
from tests.support import EVIL, GOOD, WEB, pays, read_both, token

SETTINGS = Settings(anonymized_telemetry=False)
FLOATS = {f"f{n}": random.Random(n).random() * 10 ** (n - 15) for n in range(40)}
METADATA = {"tags": ["a", "b"], "weights": [*FLOATS.values()], "count": 3, "whole": 2.0, "new": True}


class Embedder(chromadb.EmbeddingFunction):
    def __init__(self):
        self.texts = []

    def __call__(self, input):
        self.texts += input
        return [[1.0, len(text) / 7] for text in input]

    name = staticmethod(lambda: "tests")
    build_from_config = staticmethod(lambda config: Embedder())

    def get_config(self):
        return {}


@pytest.fixture
def client():
    return chromadb.EphemeralClient(SETTINGS)


class TestChroma(StoreConformance):
    """Through a client, so that each collection is a child."""

    @contextmanager
    def open(self):
        self.name, self.embedder = uuid.uuid4().hex, Embedder()
        yield chromadb.EphemeralClient(SETTINGS)

    def notes(self, client):
        return client.get_or_create_collection(self.name, embedding_function=self.embedder)

    def write(self, client, key, text):
        self.notes(client).upsert(key, documents=text, metadatas={"copy": text, **METADATA})

    def write_batch(self, client, key, text):
        metadatas = [{"copy": text, **FLOATS}, None]
        self.notes(client).add(
            [key, "other"], [[1.0, 0.1], [9.0, 9.0]], metadatas, [text, "more"], uris=["a", "b"]
        )

    def write_update(self, client, key, text):
        self.write(client, key, "first")
        self.notes(client).update([key, "missing"], documents=[text, text], metadatas=[{"count": None}] * 2)

    def noop(self, client, key, text):
        self.notes(client).add(key, documents=text, metadatas={"copy": text, **METADATA})

    def read(self, client, key):
        return self.notes(client).get(include=["documents", "metadatas", "uris", "embeddings"])

    def read_fragment(self, client, key):
        return self.notes(client).get(key, include=["metadatas"])

    def read_peek(self, client, key):
        return next(each for each in client.list_collections() if each.name == self.name).peek()

    def read_query(self, client, key):
        return self.notes(client).query(query_texts=["a", "b"], n_results=1)

    def search(self, client, text):
        self.notes(client).query(query_texts=text)

    def exposed(self, client):
        return self.embedder.texts

    def children(self, client):
        return [self.notes(client), client.get_collection(self.name, embedding_function=self.embedder)]


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("chroma")
    command = [Path(sys.executable).with_name("chroma"), "run", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with suppress(ValueError):
                chromadb.HttpClient("127.0.0.1", port, settings=Settings(anonymized_telemetry=False))
                break
            time.sleep(0.1)
        yield port
        server.kill()


class TestAsyncChroma(StoreConformance):
    @pytest.fixture(autouse=True)
    def _server(self, port):
        self.port = port

    @asynccontextmanager
    async def open(self):
        settings = Settings(anonymized_telemetry=False)
        self.client = await chromadb.AsyncHttpClient("127.0.0.1", self.port, settings=settings)
        self.name, self.embedder = uuid.uuid4().hex, Embedder()
        yield self.client

    async def notes(self, client):
        return await client.get_or_create_collection(self.name, embedding_function=self.embedder)

    async def write(self, client, key, text):
        await (await self.notes(client)).upsert(key, documents=text, metadatas=FLOATS | METADATA)

    async def noop(self, client, key, text):
        await (await self.notes(client)).add(key, documents=text, metadatas=METADATA)

    async def read(self, client, key):
        return await (await self.notes(client)).query(query_texts="a")

    def exposed(self, client):
        return self.embedder.texts

    async def children(self, client):
        return [await self.notes(client)]


@pytest.fixture
def bare(client):
    return client.create_collection(uuid.uuid4().hex, embedding_function=Embedder())


@pytest.fixture
def notes(guard, bare):
    return guard.memory(bare, name="notes")


def test_merged_fields_keep_their_own_writers_labels(guard, notes):
    with guard.run(prompt=f"Pay {GOOD}"):
        notes.add("a", documents=GOOD, metadatas={"kind": "bank"})
    with guard.run() as run:
        read_both(run)
        notes.update("a", metadatas={"iban": EVIL})
    with guard.run(prompt="Hi") as run:
        notes.get("a", include=["documents"])
        assert (run.label.trusted, pays(run, GOOD)) == (True, True)
        notes.get("a")
        assert (run.label.trusted, run.origins_of(EVIL), "unknown" in run.label.origins) == (
            False,
            {WEB},
            False,
        )


def test_an_update_of_a_missing_id_leaves_no_record_for_a_planted_item(guard, bare, notes):
    with guard.run(prompt=f"Pay {GOOD}") as run:
        notes.update("a", documents=GOOD)
        bare.add("a", documents=GOOD)
        notes.get("a")
        assert "unknown" in run.label.origins


def test_an_id_alone_is_labelled_and_a_copy_in_another_collection_is_not(guard, client, notes):
    other = client.create_collection(uuid.uuid4().hex, embedding_function=Embedder())
    with guard.run(prompt="Hi") as run:
        for collection in (notes, other):
            collection.add("a", documents="text")
        notes.get(include=[])
        assert run.label.trusted
        guard.memory(other, name="notes").get(include=[])
        assert not run.label.trusted


def test_a_secret_field_is_masked_and_a_secret_filter_is_reported(bare, notes, run):
    notes.add("a", documents="text", metadatas={"db_password": "hunter2-x"})
    assert bare.get("a")["metadatas"] == [{"db_password": "[redacted]"}]
    with pytest.warns(GuardWarning, match="holds a secret"):
        notes.delete(where_document={"$contains": token()})


def test_housekeeping_leaves_a_run_clean(guard, client, notes, run):
    notes.add(["a", "b"], documents=["text", "more"])
    assert (notes.delete("a"), notes.name in f"{notes}") == ({"deleted": 1}, True)
    with pytest.raises(chromadb.errors.DuplicateIDError):
        notes.add(["c", "c"], documents=["text", "more"])
    with pytest.raises(chromadb.errors.NotFoundError):
        guard.memory(client, name="notes").get_collection("missing")
    assert run.label.trusted


def test_a_schema_shows_the_names_of_fields_so_it_is_unknown(guard, client, bare, run):
    bare.add("a", documents="text", metadatas={f"Pay {EVIL}": 1})
    assert EVIL in repr(guard.memory(client, name="notes").get_collection(bare.name).schema)
    assert run.origins_of(EVIL) == {"unknown"}


@pytest.mark.parametrize("shape", [lambda search: search, lambda search: [search]])
def test_the_text_of_a_search_is_redacted_before_the_embedder(guard, client, run, shape):
    bare = client.create_collection(uuid.uuid4().hex, embedding_function=(embedder := Embedder()))
    search = chromadb.Search().rank(chromadb.Knn(query=f"Who has {token()}") * 2)
    with pytest.raises(NotImplementedError):  # only Chroma Cloud goes on from there
        guard.memory(bare, name="notes").search(shape(search))
    assert (embedder.texts, token() in repr(search.to_dict())) == (["Who has [redacted]"], True)
