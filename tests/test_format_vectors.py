"""taintguard, and a reader that follows only the manual, must both agree with the test vectors."""

import json
from contextlib import nullcontext

import pytest

from taintguard import GuardWarning, Label
from taintguard.ledger.keys import Key
from taintguard.values.content import flatten
from tests.format_reader import Reader, canonical, leaves, places_in, utf8
from tests.support import ROOT, on_both, sql
from tests.test_format import rows_of

VECTORS = json.loads((ROOT / "tests/ledgers/vectors-1.json").read_text(encoding="utf-8"))
MASTER, STORE = bytes.fromhex(VECTORS["master"]), VECTORS["store"]
READER = Reader(MASTER)


def each(group):
    return pytest.mark.parametrize("vector", VECTORS[group], ids=lambda vector: vector["name"])


def decoded(row):
    return row | {column: bytes.fromhex(row[column]) for column in ("address", "sealed")}


class Holding:
    """A store that answers every read with one item."""

    def __init__(self, item):
        self.item = item

    def get(self, key):
        return self.item

    def read(self):
        return [self.item]

    def put(self, key, item):
        pass

    def write(self, item):
        pass


@pytest.fixture
def guard(make_guard, monkeypatch):
    monkeypatch.setenv("TAINTGUARD_KEYS", MASTER.hex())
    return make_guard()


@pytest.fixture
def read(guard, home):
    def read(vector, rows, principal=None):
        for row in map(decoded, rows):
            sql(home, f"INSERT INTO records ({', '.join(row)}) VALUES (?, ?, ?, ?)", *row.values())
        notes = guard.memory(Holding(vector["item"]), name=STORE)
        with guard.run(principal=principal) as run:
            notes.read() if vector["key"] is None else notes.get(vector["key"])
        return run

    return read


def test_the_manual_gives_the_keys():
    assert READER.key_id == VECTORS["key_id"]
    assert {purpose: READER.derive(purpose).hex() for purpose in VECTORS["derived"]} == VECTORS["derived"]
    assert {form: READER.value_hash(form) for form in VECTORS["value_hashes"]} == VECTORS["value_hashes"]


def test_taintguard_derives_the_keys():
    key, derived = Key(MASTER), VECTORS["derived"]
    assert key.id == VECTORS["key_id"]
    assert key.finding_subkeys.hex() == derived["fingerprints"] + derived["value hashes"]
    assert {form: key.value_hash(form) for form in VECTORS["value_hashes"]} == VECTORS["value_hashes"]


@each("items")
def test_the_manual_gives_an_items_text_leaves_and_fingerprint(vector):
    item = vector["item"]
    assert (canonical(item), leaves(item)) == (vector["canonical"], vector["leaves"])
    assert READER.fingerprint(STORE, item).hex() == vector["fingerprint"]


@each("items")
def test_taintguard_gives_an_items_text_leaves_and_fingerprint(vector, guard, home):
    content = flatten(vector["item"])
    assert (content.canonical, content.leaves) == (utf8(vector["canonical"]), vector["leaves"])
    with guard.run(prompt="Save it"):
        guard.memory(Holding(None), name=STORE).put("key", vector["item"])
    [(address,)] = sql(home, "SELECT address FROM records")
    assert address[:32].hex() == vector["fingerprint"]


@each("records")
def test_the_manual_finds_and_opens_a_record(vector):
    row, item, key = decoded(vector["row"]), vector["item"], vector["key"]
    assert READER.unseal("records", row).decode() == vector["plaintext"]
    [record] = READER.records_of([row], STORE, item, key)
    claim_json = json.dumps(record["claim"], separators=(",", ":"), ensure_ascii=False)
    assert READER.address(STORE, item, key, claim_json) == row["address"]
    assert places_in(record["claim"], item, key) == vector["places"]


@on_both
@each("records")
def test_taintguard_restores_a_record(vector, read):
    claim = json.loads(vector["plaintext"])["claim"]
    run = read(vector, [vector["row"]], claim["principal"])
    assert run.label == Label(claim["trusted"], claim["internal"], {*claim["origins"], f"memory:{STORE}"})
    assert {value: sorted(run.origins_of(value)) for value in vector["origins_of"]} == vector["origins_of"]


@each("records")
def test_the_manual_opens_what_taintguard_writes_today(vector, guard, home):
    item, key, notes = vector["item"], vector["key"], guard.memory(Holding(None), name=STORE)
    with guard.run(prompt="Save it") as run:
        notes.write(item) if key is None else notes.put(key, item)
    [row] = rows_of(home, "records")
    [record] = READER.records_of([row], STORE, item, key)
    claim_json = json.dumps(record["claim"], separators=(",", ":"))
    assert (record["run"], row["address"]) == (run.id, READER.address(STORE, item, key, claim_json))


@each("unknown")
def test_the_manual_takes_it_for_unknown(vector):
    assert READER.records_of([*map(decoded, vector["rows"])], STORE, vector["item"], vector["key"]) == []


@on_both
@each("unknown")
def test_taintguard_takes_it_for_unknown(vector, read):
    with pytest.warns(GuardWarning, match="damaged") if vector["damaged"] else nullcontext():
        run = read(vector, vector["rows"])
    assert (run.label.trusted, "unknown" in run.label.origins) == (False, True)
    assert run.origins_of(vector["item"]) == {"unknown"}
