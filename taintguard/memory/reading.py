"""A read: look the items up, in one query, and add them to the run."""

from collections.abc import Sequence, Set
from functools import partial
from operator import attrgetter

import msgspec

from taintguard import context
from taintguard.calls import Blocking, Doing, Outcome
from taintguard.errors import ContentError, report
from taintguard.journal import Leaves, Restored
from taintguard.labels import UNKNOWN, UNKNOWN_LABEL, Label, mix
from taintguard.ledger.ledger import Proof
from taintguard.ledger.records import Claim, Item, Record
from taintguard.lineage import Author
from taintguard.memory.method import Found, Reading
from taintguard.memory.store import Store, cause_of
from taintguard.revoking import InForce, marked
from taintguard.state import RunState
from taintguard.telemetry import Span
from taintguard.values.content import holds_text

_id_of, _claim_of, _author_of = attrgetter("id"), attrgetter("claim"), attrgetter("author")


class _Match(msgspec.Struct, frozen=True):
    reading: Reading
    item: Item
    proof: Proof


class Checked(msgspec.Struct, frozen=True):
    """One entry of a result, with what the ledger says of it. No run has read it yet."""

    store: Store
    entry: Found
    match: _Match | None
    marks: Sequence[str] = ()  # the origins that revocations add
    is_in_doubt: bool = False  # it may have a record, but the ledger failed or the record is damaged

    @property
    def is_miss(self) -> bool:
        return self.match is None and bool(self.entry.readings) and _is_blank(self.entry.shown)

    @property
    def records(self) -> list[Record]:
        return self.match.proof.records if self.match else []

    def label_for(self, principal: str | None) -> Label:
        """What a run of `principal` takes on by reading it."""
        if self.match is None:
            is_item = bool(self.entry.readings)
            return Label(False, True, frozenset({UNKNOWN, *[f"memory:{self.store.name}"] * is_item}))
        label = marked(_recorded_label(self.store, self.match.proof, principal), self.marks)
        return mix([label, UNKNOWN_LABEL]) if _extras(self.match) else label


class _Tally(msgspec.Struct, frozen=True):
    items: int
    labelled: int
    label: Label | None  # of all that was read
    records: list[Record]


def look_up(store: Store, found: Sequence[Found], *, strict: bool = False) -> Doing[list[Checked]]:
    """With `strict`, the ledger's error is raised, so that it cannot pass for items with no record."""
    ledger = store.services.ledger
    options: list[tuple[Found, list[tuple[Reading, Item]]]] = []
    items: list[Item] = []
    for entry in found:
        each: list[tuple[Reading, Item]] = []
        options.append((entry, each))
        for reading in entry.readings:
            try:
                items.append(item := store.item(reading.content, reading.key))
            except ContentError:
                continue  # no write could have stored this, so it has no record
            each.append((reading, item))
    outcome = (yield Blocking(partial(ledger.look_up, items, ledger.deadline()))) if items else Outcome([])
    proofs = iter([Proof([])] * len(items) if outcome.error and not strict else outcome.unwrap())
    checked, in_force = [], ledger.revocations.in_force
    damaged = False
    for entry, each in options:
        best = None
        for reading, item in each:
            proof = next(proofs)
            if best is None and (proof.records or proof.damaged or proof.erased):
                best, damaged = _Match(reading, item, proof), damaged or proof.damaged
        if not best or not best.proof.records:
            checked.append(Checked(store, entry, None, (), bool(outcome.error or best)))
        elif in_force:
            marks = [mark for _, its_marks in _claims_under(in_force, store, best) for mark in its_marks]
            checked.append(Checked(store, entry, best, marks))
        else:
            checked.append(Checked(store, entry, best))
    if outcome.error:
        report(
            f"The ledger gave no labels for {store.shown_name}, so items read as unknown: "
            f"{cause_of(outcome.error)}."
        )
    if damaged:
        report(f"A ledger record for {store.shown_name} is forged or damaged, so its item reads as unknown.")
    return checked


def take_in(
    store: Store, checked: Sequence[Checked], run: RunState, span: Span | None = None, *, withheld: int = 0
) -> None:
    """`run` has read these, and not the `withheld` others."""
    telemetry = store.services.telemetry
    if span is None:
        with telemetry.memory_span("search_memory", store.name) as span:
            return take_in(store, checked, run, span, withheld=withheld)
    tally = _add_to_run(store, run, checked, withheld)
    for other in context.readers(run)[1:]:
        _add_to_run(store, other, checked, withheld)
    telemetry.metrics.read(store.name, tally.items, tally.labelled, withheld)
    if span.is_recording:
        span.set_memory(
            tally.items, tally.labelled, *((tally.label, 0) if tally.label else run.shown_label())
        )
        if store.withhold:
            span.set("taintguard.memory.withheld", withheld)
        writes = {record.span: record.claim.label for record in tally.records if record.span}
        # The untrusted last, since an SDK drops the earliest of too many links.
        for span_id, label in sorted(writes.items(), key=lambda write: not write[1].trusted):
            span.link(span_id, label)
    return None


def _claims_under(in_force: InForce, store: Store, match: _Match) -> list[tuple[Claim, list[str]]]:
    records = match.proof.records
    if not in_force:
        return [(record.claim, []) for record in records]
    leaves = match.item.leaves
    return [record.claim.under(in_force, record.author, store.name, leaves) for record in records]


def _add_to_run(store: Store, run: RunState, checked: Sequence[Checked], withheld: int) -> _Tally:
    labels: list[Label] = []
    records: list[Record] = []
    authors: list[Author] = []
    proofs_added: set[int] = set()  # a search may return one text many times
    items = labelled = 0
    calls = context.running_calls()
    for each in checked:
        if each.match:
            authors += map(_author_of, each.match.proof.records)
    if authors:
        run.descent.read_from(authors, store.name)
    for each in checked:
        if match := each.match:
            if id(match.proof) not in proofs_added:
                proofs_added.add(id(match.proof))
                labels.append(_add_labelled(run, each, match, calls))
                records += match.proof.records
            if extras := _extras(match):
                labels.append(UNKNOWN_LABEL)
                run.recall_unknown(extras, calls)
            items, labelled = items + 1, labelled + 1
        elif not each.is_miss:
            labels.append(each.label_for(run.principal))
            run.absorb(labels[-1])
            run.recall_unknown(each.entry.shown, calls)
            items += bool(each.entry.readings)
    label = mix(labels) if labels else None
    details = {"store": store.name, "items": items, "labelled": labelled, "records": [*map(_id_of, records)]}
    if withheld:
        details["withheld"] = withheld
    details["trusted"] = label.trusted if label else None
    run.log("read", details, origins=label.origins if label else (), authors=authors)
    return _Tally(items, labelled, label, records)


def _is_blank(content: object) -> bool:
    """Some stores answer a miss with an empty string, list or dict."""
    return isinstance(content, str | bytes | list | tuple | dict | set) and not content


def _recorded_label(store: Store, proof: Proof, principal: str | None) -> Label:
    as_read, labels = store.services.policy.as_read, []
    for record in proof.records:
        claim = record.claim
        labels.append(
            as_read(claim.trusted, claim.internal, (*claim.origins,), store.name, claim.principal, principal)
        )
    return mix(labels)


def _add_labelled(run: RunState, checked: Checked, match: _Match, calls: Set[object]) -> Label:
    store, records = checked.store, match.proof.records
    as_written = _recorded_label(store, match.proof, run.principal)
    label = marked(as_written, checked.marks)
    claims, authors = [*map(_claim_of, records)], [*map(_author_of, records)]
    # A run applies its own guard's revocations as they come and go. Another guard's apply now, and for good.
    if (revocations := store.services.ledger.revocations) is not run.descent.revocations:
        as_written, claims = label, [claim for claim, _ in _claims_under(revocations.in_force, store, match)]
    if len(claims) > 1 and match.proof.by_key:
        # A key has several records only while it is unknown whether the store took the later ones.
        at = min(range(len(claims)), key=lambda at: claims[at].trusted)
        claims, authors = [claims[at]], [authors[at]]
    leaves = match.item.leaves
    if checked.entry.key_only:
        hidden = len(match.item.content.leaves)
        leaves = [""] * hidden + leaves[hidden:]
    run.recall(Restored(Leaves(leaves), claims, authors, store.name), as_written, calls)
    return label


def _extras(match: _Match) -> list[object]:
    """Text that came with the item, and that its record does not cover."""
    added = [*match.reading.added, *(() if match.proof.by_key else match.reading.added_unless_keyed)]
    return added if added and holds_text(added) else []
