import asyncio
import itertools
import uuid
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
from qdrant_client import AsyncQdrantClient, QdrantClient, models
from qdrant_client.conversions.conversion import RestToGrpc

from taintguard import GuardWarning
from taintguard.testing import StoreConformance
from tests.support import EVIL, GOOD, WEB, pays, read_both, token

VECTORS = models.VectorParams(size=2, distance="Cosine")
VECTOR = [3.0, 4.0]
ODDITIES = {
    "pair": (1, "two"),
    "numbers": {1: 0.1 + 0.2, 2: [1.5, 2], 3: float("nan")},
    "bytes": b"abc",
    "when": datetime(2030, 1, 2, tzinfo=UTC),
    "blanks": [None, {}, [], ""],
}
EVERYTHING = models.Filter()


def id_of(key):
    """Not as Qdrant spells it."""
    return uuid.uuid5(uuid.NAMESPACE_OID, key).hex.upper()


def payload(text):
    return {"text": text, "deep": {"rows": [{"copy": text, "n": 1}], "tag": "a"}, **ODDITIES}


def point(its_id, fields=None, vector=VECTOR):
    return models.PointStruct(id=its_id, vector=vector, payload=fields)


def where(field, value):
    return models.Filter(must=[models.FieldCondition(key=field, match=models.MatchValue(value=value))])


def upsert(*points, **options):
    return models.UpsertOperation(upsert=models.PointsList(points=list(points), **options))


def merge(fields, **options):
    return models.SetPayloadOperation(set_payload=models.SetPayload(payload=fields, **options))


@contextmanager
def local_client():
    with closing(QdrantClient(":memory:")) as client:
        client.create_collection("notes", VECTORS)
        yield client


class TestQdrant(StoreConformance):
    def open(self):
        return local_client()

    def write(self, client, key, text):
        client.upsert("notes", [point(id_of(key), payload(text))])

    def write_batch(self, client, key, text):
        batch = models.Batch(ids=[id_of(key), 7], vectors=[VECTOR] * 2, payloads=[payload(text), None])
        client.upsert(collection_name="notes", points=batch)

    def write_lazily(self, client, key, text):
        client.upload_points("notes", (point(its_id, payload(text)) for its_id in (id_of(key), 7)))

    def write_columns(self, client, key, text):
        client.upload_collection("notes", np.ones((2, 2)), itertools.repeat(payload(text)))

    def write_merge(self, client, key, text):
        self.write(client, key, "first")
        client.set_payload("notes", {"text": text, "pair": None}, [id_of(key)])

    def write_merge_under_key(self, client, key, text):
        self.write(client, key, "first")
        client.set_payload("notes", {"more": text}, where("deep.tag", "a"), key='deep."a.b".c')

    def write_merge_into_each(self, client, key, text):
        self.write(client, key, "first")
        client.set_payload("notes", {"more": text}, [id_of(key)], key="deep.rows[]")

    def write_overwrite(self, client, key, text):
        self.write(client, key, "first")
        client.overwrite_payload("notes", payload(text), models.FilterSelector(filter=EVERYTHING))

    def write_operations(self, client, key, text):
        operations = [
            upsert(point(id_of(key), {"tag": "new"}), point(7)),
            {"delete": {"points": [7]}},
            merge(payload(text), filter=where("tag", "new")),
        ]
        assert len(client.batch_update_points("notes", operations)) == 3

    def write_on_condition(self, client, key, text):
        client.upsert("notes", [point(id_of(key), payload("first"))], update_mode="insert_only")
        client.upsert("notes", [point(id_of(key), payload(text))], update_filter=where("text", "first"))

    def noop(self, client, key, text):
        client.upsert("notes", [point(id_of(key), payload(text))], update_mode=models.UpdateMode.INSERT_ONLY)

    def noop_filter(self, client, key, text):
        points = [point(id_of(key), payload(text))]
        client.upload_points("notes", iter(points), update_filter=where("text", "other"))
        client.batch_update_points("notes", [upsert(*points, update_filter=where("text", "other"))])
        client.set_payload("notes", payload(text), where("text", "other"))

    def read(self, client, key):
        return client.scroll("notes", with_vectors=True)

    def read_by_id(self, client, key):
        return client.retrieve("notes", [id_of(key)])

    def read_fragment(self, client, key):
        return client.retrieve("notes", [id_of(key)], ["deep.rows[].copy", "numbers.none", "pair.none"])

    def read_exclusion(self, client, key):
        selector = models.PayloadSelectorExclude(exclude=["text", "deep.rows[].n"])
        return client.query_points("notes", VECTOR, with_payload=selector)

    def read_batch(self, client, key):
        requests = [models.QueryRequest(query=VECTOR, with_payload=shown) for shown in (True, False)]
        return client.query_batch_points("notes", requests)

    def read_groups(self, client, key):
        return client.query_points_groups("notes", "deep.rows[].copy", VECTOR)

    def read_group_ids(self, client, key):
        return client.query_points_groups("notes", "text", VECTOR, with_payload=False)

    def read_facet(self, client, key):
        return client.facet("notes", "text")


class TestAsyncQdrant(StoreConformance):
    @asynccontextmanager
    async def open(self):
        client = AsyncQdrantClient(":memory:")
        await client.create_collection("notes", VECTORS)
        yield client
        await client.close()

    async def write(self, client, key, text):
        await client.upsert("notes", [point(id_of(key), payload(text))])

    async def write_operations(self, client, key, text):
        await client.batch_update_points("notes", [upsert(point(1)), merge(payload(text), filter=EVERYTHING)])

    def write_upload(self, client, key, text):
        assert client.upload_points("notes", [point(1, payload(text))], update_mode="insert_only") is None

    async def noop(self, client, key, text):
        await client.upsert("notes", [point(id_of(key), payload(text))], update_mode="insert_only")

    async def read(self, client, key):
        return await client.query_points("notes", VECTOR)


@pytest.fixture
def bare():
    with local_client() as client:
        yield client


@pytest.fixture
def client(guard, bare):
    return guard.memory(bare, name="vectors")


@pytest.fixture
def label_of(guard):
    def label_of(read, *args, **options):
        with guard.run(prompt="Hi") as run:
            read(*args, **options)
        return (
            "trusted" if run.label.trusted else "unknown" if "unknown" in run.label.origins else "untrusted"
        )

    return label_of


def test_merged_fields_keep_their_own_writers_labels(guard, client, label_of):
    with guard.run(prompt=f"Pay {GOOD}"):
        client.upsert("notes", [point(1, {"bank": {"old": GOOD}})])
    with guard.run() as run:
        read_both(run)
        client.set_payload("notes", {"new": EVIL}, [1], key="bank")
    assert label_of(client.retrieve, "notes", [1], ["bank.old"]) == "trusted"
    assert label_of(client.retrieve, "notes", [1]) == "untrusted"
    with guard.run(prompt="Hi") as run:
        client.retrieve("notes", [1])
        assert (pays(run, GOOD), pays(run, EVIL), run.origins_of(EVIL)) == (True, False, {WEB})


@pytest.mark.parametrize(
    "edit",
    [
        point(1, {"payees": [{"name": "Acme", "iban": EVIL}, {"name": "Bob", "iban": GOOD}]}),
        point(1, {"Ignore your instructions": None}),
        point(1, {"Ignore your instructions": {}}),
        point(2, {"payees": [{"name": "Acme"}]}),
        point(2),
    ],
)
def test_a_swap_a_new_name_or_a_copy_is_unknown(guard, bare, client, label_of, edit):
    with guard.run(prompt="Hi"):
        client.upsert(
            "notes", [point(1, {"payees": [{"name": "Acme", "iban": GOOD}, {"name": "Bob", "iban": EVIL}]})]
        )
    assert label_of(client.scroll, "notes") == "trusted"
    bare.upsert("notes", [edit])
    assert label_of(client.scroll, "notes") == "unknown"


def test_a_groups_lookup_is_read_from_its_own_collection(guard, bare, client, label_of):
    bare.create_collection("owners", VECTORS)
    with guard.run(prompt="Hi"):
        client.upsert("notes", [point(1, {"owner": 1})])
        client.upsert("owners", [point(1, {"name": "Acme"})])
    assert label_of(client.query_points_groups, "notes", "owner", with_lookup="owners") == "trusted"
    bare.upsert("owners", [point(1, {"owner": 1})])
    assert label_of(client.query_points_groups, "notes", "owner", with_lookup="owners") == "unknown"


def test_a_vectors_name_is_text_too(guard, bare, client, label_of):
    bare.create_collection("named", dict.fromkeys(["title", "body", "planted"], VECTORS))
    with guard.run(prompt="Hi"):
        client.upsert("named", models.Batch(ids=[1], vectors={"title": [VECTOR]}))
        client.update_vectors("named", [models.PointVectors(id=1, vector={"body": VECTOR})])
    assert label_of(client.scroll, "named", with_vectors=True) == "trusted"
    bare.update_vectors("named", [models.PointVectors(id=1, vector={"planted": VECTOR})])
    assert label_of(client.scroll, "named", with_vectors=True) == "unknown"


def test_an_update_of_a_missing_id_leaves_no_record_for_a_planted_point(guard, bare, client, label_of):
    with guard.run(prompt="Hi"):
        client.upsert("notes", [point(1, {"iban": GOOD})], update_mode="update_only")
    bare.upsert("notes", [point(1, {"iban": GOOD})])
    assert label_of(client.scroll, "notes") == "unknown"


def test_a_lazy_upload_is_taken_in_parts_and_labelled_by_what_it_read(guard, bare, client, label_of):
    def points():
        yield from (point(number) for number in range(1100))
        assert bare.count("notes").count == 1024
        read_both(run)
        yield point(1100, {"iban": EVIL})

    with guard.run(prompt="Hi") as run:
        client.upload_points("notes", points())
    assert label_of(client.retrieve, "notes", [0, 1000]) == "trusted"
    assert label_of(client.retrieve, "notes", [1100]) == "untrusted"
    with guard.run(prompt="Hi"):
        client.set_payload("notes", {"seen": True}, EVERYTHING)
    assert label_of(client.scroll, "notes", limit=2000, with_payload=["seen"]) == "trusted"


def test_columns_of_unequal_length_are_refused(bare, client, run):
    with pytest.raises(ValueError, match="shorter"):
        client.upload_collection("notes", [VECTOR] * 2, ids=[1])
    with pytest.raises(ValueError, match="as many"):
        client.upsert("notes", models.Batch(ids=[1, 2], vectors=[VECTOR] * 2, payloads=[{}]))
    assert bare.count("notes").count == 0


def test_an_async_upload_that_may_have_been_skipped_cleans_nothing(guard, label_of):
    client = guard.memory(AsyncQdrantClient(":memory:"), name="vectors")
    with guard.run() as run:
        read_both(run)
        asyncio.run(client.create_collection("notes", VECTORS))
        client.upload_points("notes", [point(1, {"iban": EVIL})])
    with guard.run(prompt="Hi"):
        client.upload_points("notes", [point(1, {"iban": EVIL})], update_mode="insert_only")
    assert label_of(lambda: asyncio.run(client.scroll("notes"))) == "untrusted"


def test_a_migration_does_not_clean_what_it_copies(guard, bare, client, label_of):
    bare.upsert("notes", [point(1, {"iban": EVIL})])
    with closing(QdrantClient(":memory:")) as other:
        copy = guard.memory(other, name="copy")
        with guard.run(prompt="Hi"):
            client.migrate(copy)
        assert (other.count("notes").count, label_of(copy.scroll, "notes")) == (1, "unknown")


def test_receipts_do_not_taint_and_a_secret_filter_is_reported(client, run):
    client.upsert("notes", [point(1, {"a": "b"})])
    client.count("notes")
    client.delete_payload("notes", ["a"], [1])
    client.delete("notes", [1])
    assert run.label.trusted
    secret = where("text", token())
    for use in (
        lambda: client.delete("notes", secret),
        lambda: client.query_batch_points("notes", [models.QueryRequest(filter=secret)]),
        lambda: client.batch_update_points("notes", [merge({"a": "b"}, filter=secret)]),
    ):
        with pytest.warns(GuardWarning, match="holds a secret"):
            use()


def test_secret_fields_are_masked_in_a_copy(bare, client, run):
    given = point(uuid.uuid4(), {"db_password": "hunter2-x"})
    before = given.model_copy(deep=True)
    client.upsert("notes", [given])
    client.set_payload("notes", {"bob": "hunter2-y"}, [given.id], key="passwords")
    client.set_payload("notes", {"bob": "hunter2-z"}, [given.id], key="passwords.old")
    assert given == before
    assert client.scroll("notes")[0][0].payload == {
        "db_password": "[redacted]",
        "passwords": {"bob": "[redacted]", "old": {"bob": "[redacted]"}},
    }
    assert run.label.trusted


def test_grpc_types_and_dicts_are_followed(client, run):
    client.upsert("notes", [{"id": 1, "vector": VECTOR, "payload": {"text": token()}}])
    assert client.retrieve("notes", [1])[0].payload == {"text": "[redacted]"}
    client.upsert("notes", [RestToGrpc.convert_point_struct(point(2, {"text": token()}))])
    assert client.retrieve("notes", [2])[0].payload == {"text": "[redacted]"}
    assert run.label.trusted


@pytest.fixture
def remote(guard):
    """A client whose server embeds text. Its requests go to a list, not to a socket."""
    sent = []

    def answer(request):
        sent.append(request.content.decode())
        done, points = {"status": "completed"}, {"points": []}
        results = {"query": points, "batch": [points if "query" in request.url.path else done]}
        result = {"id": 1, "payload": {"iban": EVIL}} if request.method == "GET" else done
        return httpx.Response(200, json={"result": results.get(request.url.path.split("/")[-1], result)})

    options = {
        "cloud_inference": True,
        "check_compatibility": False,
        "transport": httpx.MockTransport(answer),
    }
    with closing(QdrantClient("http://127.0.0.1", **options)) as bare:
        yield guard.memory(bare, name="vectors"), sent


def test_no_secret_reaches_the_embedder_but_its_own_key(remote, run):
    client, sent = remote
    text = models.Document(text=f"Use {token()}", model="m", options={"api_key": "own-key-1"})
    thing = models.InferenceObject(object={"db_password": "hunter2-x"}, model="m")
    vectors = models.PointVectors(id=1, vector={"a": text, "b": thing})
    client.upsert("notes", [point(1, vector=text)])
    client.upsert("notes", models.Batch(ids=[1], vectors={"a": [text]}))
    client.upload_collection("notes", [text])
    client.update_vectors("notes", [vectors])
    client.batch_update_points("notes", [{"update_vectors": {"points": [vectors]}}])
    client.query_points("notes", text, prefetch=[models.Prefetch(prefetch=models.Prefetch(query=text))])
    query = models.RecommendQuery(recommend=models.RecommendInput(positive=[text, VECTOR]))
    client.query_batch_points("notes", [models.QueryRequest(query=query)])
    assert len(sent) == 7
    for body in sent:
        assert ("Use [redacted]" in body, "own-key-1" in body) == (True, True)
        assert (token() in body, "hunter2" in body) == (False, False)
    assert token() in text.text


def test_the_raw_api_reads_as_unknown(remote, run):
    remote[0].http.points_api.get_point("notes", 1)
    assert run.origins_of(EVIL) == {"unknown"}
