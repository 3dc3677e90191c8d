"""A large ledger, quickly: made-up runs go through the product's own sealing and writing, in huge batches.

The runs span 30 days. Each belongs to one of many customers, may read earlier notes of that customer, asks a
supplier directory or a web site, writes ten notes in three calls, and may try to pay.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from taintguard.labels import Label, Provenance, mix
from taintguard.ledger import Ledger
from taintguard.ledger.events import Event
from taintguard.ledger.records import Claim, Item, Record, now
from taintguard.ledger.trails import Draft, Ground
from taintguard.lineage import ALWAYS, ORIGIN, RUN, Link
from taintguard.values.content import flatten
from taintguard.values.places import Place

POLICY = """version = 1
[origins]
"tool:get_supplier" = { trusted = true }
[[tools.pay_invoice.rules]]
arg = "iban"
from = ["tool:get_supplier", "user"]
"""
SUPPLIER = "tool:get_supplier"
COMMON = "GB29NWBK60161331926819"  # a tenth of the runs handle it
DAY = 86_400_000_000
AGENTS = ["researcher", "billing", "support", "planner", "archivist"]
STORES = ["notes", "crm", "wiki"]
_WRITES = (1, 1, 8)
_RUNS_PER_CUSTOMER = 50
_RUNS_PER_BATCH = 10_000


class Note(NamedTuple):
    record: Record
    iban: str
    origin: str


def label_of(origin):
    return Label(origin in ("user", SUPPLIER), not origin.startswith("web"), frozenset({origin}))


class MadeRun:
    def __init__(self, batch, at, agent, principal):
        self.batch, self.at, self.agent, self.principal = batch, at, agent, principal
        self.id = f"{at:014x}{random.getrandbits(72):018x}"
        self.number, self.label = 0, None
        who = {"agent": agent, "principal": principal, "session": None, "parent": None, "isolated": False}
        self.meet(f"principal:{principal}")
        self.log("start", who)
        self.meet(f"principal:{principal}")
        self.log("observe", {"origin": "user"}, label_of("user"))

    def meet(self, origin):
        self.at += 1
        self.batch.append([Link(ORIGIN, origin, self.at, self.id, self.at)])

    def log(self, kind, details, read=None, values=(), origins=(), authors=(), grounds=(), written_at=None):
        before = self.label.origins if self.label else frozenset()
        if read:
            self.label, origins = mix([self.label or read, read]), read.origins
        label = self.label or Label(False, True, before)
        gained = label.origins - before
        draft = Draft(
            label.trusted,
            label.internal,
            gained,
            frozenset(),
            label_of,
            origins,
            authors,
            grounds,
            written_at,
        )
        self.at += 1000
        event = Event(self.id, self.number, self.at, kind, details, values, None, draft)
        self.number += 1
        self.batch.append(event)
        return event

    def read(self, note):
        record, name = note.record, f"memory:{note.record.store}"
        self.batch.append(
            [Link(RUN, record.run, record.at, self.id, self.at), Link(ORIGIN, name, ALWAYS, self.id, self.at)]
        )
        label = Label(record.claim.trusted, True, frozenset([*record.claim.origins, name]))
        details = {"store": record.store, "items": 1, "labelled": 1, "records": [record.id]}
        self.log("read", details | {"trusted": label.trusted}, label, authors=[record.author])

    def look_up(self, origin):
        self.meet(origin)
        tool = "get_supplier" if origin == SUPPLIER else "fetch_page"
        self.log("result", {"tool": tool, "origin": origin}, label_of(origin))

    def write(self, records, store, count, iban, origin):
        place = Place(0, 4, 4 + len(iban), Provenance(frozenset({origin})))
        claim, values, ids = Claim.of(self.principal, self.label, [place]), [iban], []
        for _ in range(count):
            ids.append(f"{self.at:014x}{random.getrandbits(72):018x}")
            record = Record(ids[-1], self.at, store, self.id, claim, self.agent, linked=True)
            values.append(text := text_of(record.id, iban))
            records.append((Item(store, flatten(text), None), record))
        details = {"store": store, "items": count, "labelled": count, "redacted": 0, "records": ids}
        details |= {"trusted": self.label.trusted, "stored": True}
        self.log("write", details, values=values, origins=[origin], written_at=self.at)
        return Note(record, iban, origin)

    def pay(self, iban, origin):
        reason = (
            "pay_invoice rule 1: argument 'iban' must come from an approved source, but it was seen only in "
        )
        verdict, reasons = ("allow", []) if origin == SUPPLIER else ("block", [reason + origin])
        details = {"tool": "pay_invoice", "verdict": verdict, "reasons": reasons}
        details |= {"trusted": self.label.trusted, "policy": "0" * 64}
        return self.log("decision", details, values=[iban], grounds=[Ground(iban, frozenset({origin}))])


def text_of(record_id, iban):
    return f"Pay {iban} for the order that is filed as {record_id}"


def build(
    home: Path, url: str | None, size: int, pauses: int = 0, pause: Callable[[], None] = lambda: None
) -> dict:
    """Returns what there is to ask about. `pause` is called `pauses` times, evenly among the records."""
    random.seed(size)
    ledger = Ledger.open(home, 3600, url)
    count, start = size // sum(_WRITES), now() - 30 * DAY
    notes, batch, records, marks = defaultdict(list), [], [], {"records": size, "start": start, "hops": 0}
    hops, paused = {}, 0
    for number in range(count):
        customer = f"customer-{random.randrange(count // _RUNS_PER_CUSTOMER + 1)}"
        run = MadeRun(batch, start + 30 * DAY * number // count, random.choice(AGENTS), customer)
        known = notes[customer]
        read = random.sample(known[-5:], min(len(known), random.choice([0, 0, 1, 2])))
        for note in read:
            run.read(note)
        if read and random.random() < 0.7:
            iban, origin, hops[run.id] = read[0].iban, read[0].origin, hops[read[0].record.run] + 1
        else:
            is_web, hops[run.id] = random.random() < 0.3, 0
            origin = f"web:site-{int(random.paretovariate(0.5)) % 5000}.example" if is_web else SUPPLIER
            iban = COMMON if random.random() < 0.1 else f"DE{random.randrange(10**20):020}"
            run.look_up(origin)
        written = [run.write(records, random.choice(STORES), each, iban, origin) for each in _WRITES]
        known.append(written[0])
        if random.random() < 0.5:
            decision = run.pay(iban, origin)
            if origin != SUPPLIER and iban != COMMON and hops[run.id] >= marks["hops"]:
                marks |= {"hops": hops[run.id], "decision": decision.id, "rare": iban, "origin": origin}
        if origin == SUPPLIER and not read and run.at - start >= 15 * DAY and "run" not in marks:
            note = known[-1].record
            marks |= {"run": run.id, "at": run.at, "principal": customer, "store": note.store}
            marks |= {"text": text_of(note.id, iban), "iban": iban}
        run.log("end", {"trusted": run.label.trusted, "internal": run.label.internal})
        while paused < (number + 1) * pauses // count:
            ledger.commit(records, ledger.deadline())
            records.clear()
            pause()
            paused += 1
        if (number + 1) % _RUNS_PER_BATCH == 0 or number + 1 == count:
            ledger.commit(records, ledger.deadline())
            ledger.events._write(batch)
            ledger.tallies.save()
            batch.clear()
            records.clear()
            print(f"built {(number + 1) * sum(_WRITES):,} of {size:,} records", file=sys.stderr)
    if url:
        ledger.backend.execute([("ANALYZE {events}, {links}, {records}, {cells}", ())], ledger.deadline())
    ledger.close()
    return marks
