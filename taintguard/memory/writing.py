"""A write: redact, fingerprint, commit the record, call the store."""

from collections.abc import Generator
from functools import partial
from typing import Any

from taintguard.calls import Blocking, Outcome
from taintguard.errors import report
from taintguard.ledger.backend import RowId
from taintguard.ledger.records import Item, Record, new_id, now
from taintguard.memory.method import ABSENT
from taintguard.memory.store import Store, cause_of
from taintguard.redaction.names import is_secret_name
from taintguard.state import RunState
from taintguard.telemetry import Span
from taintguard.values.content import leaves_seen
from taintguard.values.places import MAX_LOGGED_VALUE


class Writes:
    """The items that one call stores."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.items: list[Item] = []
        self._redacted = 0
        self._replaced: list[RowId] = []
        self._details: dict[str, Any] = {}
        self._values: list[str] = []

    def save(self, content: Any, key: Any) -> Any:
        item = self._store.item(content, key)  # refuses what is unsupported or too large before any scan
        clean = self._redact(content, key)
        if clean is not content:
            self._redacted += 1
            item = self._store.item(clean, key)
        if key is not ABSENT:
            self._store.warn_of_secrets(key, "a key")
        self.items.append(item)
        return clean

    def scrub(self, argument: Any) -> Any:
        if not self._store.services.redacts_writes:
            return argument
        leaves_seen(argument)  # for its limits
        return self._store.services.redactor.redact(argument)

    def _redact(self, content: Any, key: Any) -> Any:
        if not self._store.services.redacts_writes:
            return content
        redact = self._store.services.redactor.redact
        # A key is a field name to one bare word, as in notes["db_password"], but only a title to a note.
        if isinstance(key, str) and is_secret_name(key) and isinstance(content, str) and " " not in content:
            return next(iter(redact({key: content}).values()))
        return redact(content)

    def commit(self, run: RunState, span: Span) -> Generator[Blocking, Outcome, int]:
        """Returns how many of the items have a record."""
        store, ledger = self._store, self._store.services.ledger
        writes = []
        for item in self.items:
            leaves = item.leaves
            claim = run.claim(leaves)
            writes.append(
                (item, Record(new_id(), now(), store.name, run.id, claim, run.agent, run.session, span.id))
            )
            self._values += [
                leaves[leaf][start:end]
                for leaf, start, end, _, muted in claim.places
                if muted is None and end - start <= MAX_LOGGED_VALUE
            ]
        outcome = yield Blocking(partial(ledger.commit, writes, ledger.deadline()))
        record_ids = [] if outcome.error else [record.id for _, record in writes]
        self._replaced = outcome.value or []
        self._details = {
            "store": store.name,
            "items": len(writes),
            "labelled": len(record_ids),
            "redacted": self._redacted,
            "records": record_ids,
            "trusted": not run.influenced,
        }
        if outcome.error:
            report(
                f"A write to {store.shown_name} has no label in the ledger, so it will read as unknown: "
                f"{cause_of(outcome.error)}."
            )
        return len(record_ids)

    def settle(self, run: RunState, *, stored: bool) -> Generator[Blocking, Outcome, None]:
        """Once the store has the items, their new labels replace the old."""
        ledger = self._store.services.ledger
        run.log("write", {**self._details, "stored": stored}, self._values)
        if stored and self._replaced:
            outcome = yield Blocking(partial(ledger.retire, self._replaced, ledger.deadline()))
            if outcome.error:
                report(
                    f"A rewritten item in {self._store.shown_name} keeps its earlier label in the ledger "
                    f"beside the new one: {cause_of(outcome.error)}."
                )
