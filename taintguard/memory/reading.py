"""A read: look the items up, in one query, and add them to the run."""

from collections.abc import Generator, Sequence
from functools import partial
from typing import NamedTuple

from taintguard.calls import Blocking, Outcome
from taintguard.context import running_calls
from taintguard.errors import ContentError, report
from taintguard.labels import UNKNOWN, UNKNOWN_LABEL, Label, mix
from taintguard.ledger.ledger import Proof
from taintguard.ledger.records import Item
from taintguard.memory.method import Found, Reading
from taintguard.memory.store import Store, cause_of
from taintguard.state import RunState
from taintguard.values.content import holds_text


class Tally(NamedTuple):
    items: int
    labelled: int
    label: Label | None  # of all that was read
    writes: dict[str, Label]  # by the id of each span that wrote some of it


class _Match(NamedTuple):
    reading: Reading
    item: Item
    proof: Proof


def take_in(
    store: Store, found: Sequence[Found], runs: Sequence[RunState]
) -> Generator[Blocking, Outcome, Tally]:
    ledger = store.services.ledger
    options = [_options(store, entry) for entry in found]
    items = [item for each in options for _, item in each]
    outcome = (yield Blocking(partial(ledger.look_up, items, ledger.deadline()))) if items else Outcome([])
    proofs = iter([Proof([])] * len(items) if outcome.error else outcome.value)
    matches: list[_Match | None] = []
    damaged = False
    for each in options:
        answered = [_Match(reading, item, next(proofs)) for reading, item in each]
        best = next((match for match in answered if match.proof.records or match.proof.damaged), None)
        damaged = damaged or bool(best and best.proof.damaged)
        matches.append(best if best and best.proof.records else None)

    tallies = [_add_to_run(store, run, found, matches) for run in runs]
    store.services.telemetry.metrics.read(store.name, tallies[0].items, tallies[0].labelled)
    if outcome.error:
        report(
            f"The ledger gave no labels for {store.shown_name}, so items read as unknown: "
            f"{cause_of(outcome.error)}."
        )
    if damaged:
        report(f"A ledger record for {store.shown_name} is forged or damaged, so its item reads as unknown.")
    return tallies[0]


def _options(store: Store, entry: Found) -> list[tuple[Reading, Item]]:
    options = []
    for reading in entry.readings:
        try:
            options.append((reading, store.item(reading.content, reading.key)))
        except ContentError:
            continue  # no write could have stored this, so it has no record
    return options


def _add_to_run(
    store: Store, run: RunState, found: Sequence[Found], matches: Sequence[_Match | None]
) -> Tally:
    labels: list[Label] = []
    record_ids: list[str] = []
    writes: dict[str, Label] = {}
    proofs_added: set[int] = set()  # a search may return one text many times
    items = labelled = 0
    for entry, match in zip(found, matches, strict=True):
        if match:
            if id(match.proof) not in proofs_added:
                proofs_added.add(id(match.proof))
                labels.append(_add_labelled(store, run, entry, match))
                record_ids += [record.id for record in match.proof.records]
                writes |= {r.span: r.claim.label for r in match.proof.records if r.span}
            labels += _add_extras(run, match)
            items, labelled = items + 1, labelled + 1
        elif not entry.readings:
            labels.append(UNKNOWN_LABEL)
            run.recall_unknown(entry.shown, running_calls())
        elif not _is_blank(entry.shown):
            labels.append(Label(False, True, frozenset({f"memory:{store.name}", UNKNOWN})))
            run.absorb(labels[-1])
            run.recall_unknown(entry.shown, running_calls())
            items += 1
    label = mix(labels) if labels else None
    details = {"store": store.name, "items": items, "labelled": labelled, "records": record_ids}
    run.log("read", {**details, "trusted": label.trusted if label else None})
    return Tally(items, labelled, label, writes)


def _is_blank(content: object) -> bool:
    """Some stores answer a miss with an empty string, list or dict."""
    return isinstance(content, str | bytes | list | tuple | dict | set) and not content


def _add_labelled(store: Store, run: RunState, entry: Found, match: _Match) -> Label:
    policy = store.services.policy
    claims = [record.claim for record in match.proof.records]
    label = mix(
        policy.retold(policy.out_of_memory(claim.label, store.name), claim.principal, run.principal)
        for claim in claims
    )
    if match.proof.by_key:
        # A key has several records only while it is unknown whether the store took the later ones.
        claims = [min(claims, key=lambda claim: claim.trusted)]
    leaves = match.item.leaves
    if entry.key_only:
        hidden = len(match.item.content.leaves)
        leaves = [""] * hidden + leaves[hidden:]
    run.recall(leaves, label, claims, running_calls())
    return label


def _add_extras(run: RunState, match: _Match) -> list[Label]:
    added = [*match.reading.added, *(() if match.proof.by_key else match.reading.added_unless_keyed)]
    if added and holds_text(added):
        run.recall_unknown(added, running_calls())
        return [UNKNOWN_LABEL]
    return []
