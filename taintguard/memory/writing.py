"""A write: redact, fingerprint, commit the record, call the store."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import msgspec

from taintguard.calls import Blocking, Doing
from taintguard.errors import report
from taintguard.ledger.backend import Committed, RowId
from taintguard.ledger.records import Item, Record, new_id
from taintguard.lineage import Link
from taintguard.memory.method import ABSENT, is_plain_token
from taintguard.memory.store import Store, cause_of
from taintguard.redaction.names import key_marks_secret
from taintguard.state import RunState
from taintguard.telemetry import Span
from taintguard.values.content import leaves_seen
from taintguard.values.shapes import scalar_text

_RECORDS_PER_COMMIT = 2000  # so that a large batch neither times out nor holds up other writers


class Writes:
    """The items that one call stores."""

    def __init__(self, store: Store, run: RunState) -> None:
        self._store = store
        self._run = run
        self.items: list[Item] = []
        self._redacted = 0
        self._rows: list[Committed] = []
        self._writes: list[tuple[Item, Record]] = []
        self._values: set[str] = set()
        self._written_at = 0

    def save(self, content: Any, key: Any) -> Any:
        item = self._store.item(content, key)  # refuses what is unsupported or too large before any scan
        clean = self._redact(content, key)
        if clean is not content:
            self._count_redaction()
            item = self._store.item(clean, key)
        if key is not ABSENT:
            self._store.warn_of_secrets(key, "a key")
        self.items.append(item)
        return clean

    def scrub(self, argument: Any) -> Any:
        if not self._store.services.redacts_writes:
            return argument
        leaves_seen(argument)  # for its limits
        clean = self._store.services.redactor.redact(argument)
        if clean is not argument:
            self._count_redaction()
        return clean

    def _count_redaction(self) -> None:
        self._redacted += 1
        self._store.services.telemetry.metrics.redacted(1, store=self._store.name)

    def _redact(self, content: Any, key: Any) -> Any:
        if not self._store.services.redacts_writes:
            return content
        redact = self._store.services.redactor.redact
        text = scalar_text(content) if isinstance(key, str) else None
        if text is not None and key_marks_secret(key, text):
            return next(iter(redact({key: content}).values()))
        return redact(content)

    def commit(self, span: Span) -> Doing[None]:
        run, ledger = self._run, self._store.services.ledger
        revocations = run.descent.revocations
        while True:
            in_force = revocations.in_force
            claims = [run.claim(item.leaves, self._values) for item in self.items]
            at = self._written_at = run.family.now()
            links, confirm = run.descent.new_links(ledger)
            who = (run.agent, run.session, span.id)
            records = [Record(new_id(), at, self._store.name, run.id, c, *who, linked=True) for c in claims]
            yield from self._commit(list(zip(self.items, records, strict=True)), links)
            if not self._rows or not (links or revocations.is_due):
                break
            # A revocation that is not there yet will find the run by these links. One that is may not have.
            latest = (yield Blocking(partial(revocations.refresh, ledger.deadline()))).unwrap()
            is_in_doubt = latest.is_blind and bool(links)
            if not is_in_doubt:
                confirm()
                if latest is in_force:
                    break
            # If they cannot be taken back, the store must not get what they would prove.
            added = [added for added, _ in self._rows]
            (yield Blocking(partial(ledger.retire, added, ledger.deadline()))).unwrap()
            self._rows, self._writes = [], []
            if is_in_doubt:
                report(f"A write to {self._store.shown_name} has no label, since revocations cannot be read.")
                break
        if span.is_recording:
            span.set_memory(len(self.items), len(self._writes), *run.shown_label())

    def _commit(self, writes: list[tuple[Item, Record]], links: Sequence[Link] = ()) -> Doing[None]:
        ledger = self._store.services.ledger
        for first in range(0, len(writes), _RECORDS_PER_COMMIT):
            batch = writes[first : first + _RECORDS_PER_COMMIT]
            outcome = yield Blocking(partial(ledger.commit, batch, ledger.deadline(), () if first else links))
            if outcome.error:
                name, cause = self._store.shown_name, cause_of(outcome.error)
                report(
                    f"A write to {name} has no label in the ledger: {cause}. "
                    "It will read as unknown, unless the same content has an earlier record."
                )
                return
            self._writes += batch
            self._rows += outcome.value

    def settle(self, receipt: object, taken: Sequence[bool | None]) -> Doing[None]:
        """An item that the store took replaces its old labels, and one that it skipped loses its new one."""
        labelled, stored = len(self._writes), all(taken)
        try:
            if stored and receipt is not None:
                given = receipt.get("id") if isinstance(receipt, Mapping) else receipt
                yield from self._bind_to_new_id(given)
        finally:  # even if it is cancelled
            self.log(stored=stored, labelled=labelled)
        void = []
        for (added, earlier), is_taken in zip(self._rows, chain(taken, repeat(True)), strict=False):
            void += earlier if is_taken else [] if is_taken is None else [added]
        if void:
            yield from self._retire(void)

    def log(self, *, stored: bool, labelled: int | None = None) -> None:
        """By this event, the revocation of a value finds what was made from the items."""
        details = {
            "store": self._store.name,
            "items": len(self.items),
            "labelled": len(self._writes) if labelled is None else labelled,
            "redacted": self._redacted,
            "records": [record.id for _, record in self._writes],
            "trusted": not self._run.influenced,
            "stored": stored,
        }
        origins: set[str] = set()
        for _, record in self._writes:
            origins |= record.claim.value_origins
        self._run.log("write", details, self._values, self._written_at, origins=origins)

    def _retire(self, void: Sequence[RowId]) -> Doing[None]:
        ledger = self._store.services.ledger
        retired = yield Blocking(partial(ledger.retire, void, ledger.deadline()))
        if retired.error:
            report(
                f"A rewritten item in {self._store.shown_name} keeps its earlier label in the ledger "
                f"beside the new one: {cause_of(retired.error)}."
            )

    def _bind_to_new_id(self, receipt: object) -> Doing[None]:
        """`write(text)` may answer with the id under which the item can be read."""
        if isinstance(receipt, str) and is_plain_token(receipt) and len(self._writes) == 1:
            [(item, record)] = self._writes
            if item.key is None:
                keyed = Item(item.store, item.content, self._store.item(None, receipt).key)
                yield from self._commit([(keyed, msgspec.structs.replace(record, id=new_id()))])
