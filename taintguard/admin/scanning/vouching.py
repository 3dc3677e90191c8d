"""Records for content that is in the store already."""

from collections.abc import Sequence
from functools import cached_property, partial

from taintguard.admin.scanning.examining import Examined, check, item_of
from taintguard.admin.scanning.listing import pages
from taintguard.calls import Blocking, Doing
from taintguard.labels import ISOLATED, PRINCIPAL, REVOKED, UNKNOWN, USER, check_origin, kind_of
from taintguard.ledger.records import Claim, Item, Record, new_id, now
from taintguard.lineage import ALWAYS, ORIGIN, Link
from taintguard.memory.store import Store
from taintguard.state import RunState
from taintguard.values.index import ValueIndex
from taintguard.values.places import locate
from taintguard.values.sources import Source

_RESERVED = (UNKNOWN, REVOKED, ISOLATED, "memory", USER, PRINCIPAL)


class Voucher:
    """Its run is there to be found and revoked. It learns no values, so no item's can reach another."""

    def __init__(self, store: Store, origin: str) -> None:
        if kind_of(check_origin(origin)) in _RESERVED or "*" in origin:
            raise ValueError(
                f"origin must have no * and be of no reserved kind ({', '.join(_RESERVED)}); "
                "name one of your own, such as adopted:suppliers"
            )
        self._store, self._origin, self._ledger = store, origin, store.services.ledger
        self._policy = store.services.policy_file.refresh()
        self.label = self._policy.label_of(origin)
        self.run_id: str | None = None

    def refuse_if_revoked(self) -> Doing[None]:
        yield from check(self._store, [])
        self._refuse_if_follows([Link(ORIGIN, self._origin, at := now(), "", at)])

    def _refuse_if_follows(self, links: Sequence[Link]) -> None:
        if any(self._ledger.revocations.in_force.follows(link, ALWAYS) for link in links):
            raise ValueError("that origin is revoked, so all that it adopted would be too; name another")

    @cached_property
    def _run(self) -> RunState:
        run = RunState(self._store.services, agent="taintguard adopt")
        run.read([], self._origin, self._policy)
        details = {"store": self._store.name, "origin": self._origin, "trusted": self.label.trusted}
        run.log("adopt", details, origins=[self._origin])
        self.run_id = run.id
        return run

    def vouch(self, entries: Sequence[Examined]) -> Doing[None]:
        others = yield from check(self._store, [found for each in entries for found in each.entry.also])
        # The others first: after an interruption, an entry that lacks some must still be unlabelled.
        checked = [*others, *(item for each in entries for item in each.checked)]
        items = (
            item_of(self._store, each.entry) for each in checked if not (each.records or each.is_in_doubt)
        )
        distinct = {(item.content.canonical, item.key and item.key.canonical): item for item in items if item}
        for page in pages(distinct.values()):
            (yield Blocking(partial(self._commit, page))).unwrap()

    def _commit(self, items: Sequence[Item]) -> None:
        run, ledger, name = self._run, self._ledger, self._store.name
        values: set[str] = set()
        claims = [self._claim(item, values) for item in items]
        links, _ = run.descent.new_links()
        run.descent.commit_links(ledger.deadline())
        self._refuse_if_follows(links)  # a revocation that came before them will never find this run
        at = run.family.now()
        # With no agent, since shared memory holds a record's agent against the entry's namespace.
        records = [Record(new_id(), at, name, run.id, claim, linked=True) for claim in claims]
        rows = ledger.commit(list(zip(items, records, strict=True)), ledger.deadline())
        # An agent has written the same item since the look-up, and its record stands alone.
        if late := [added for added, earlier in rows if earlier]:
            ledger.retire(late, ledger.deadline())
        kept = [record.id for record, row in zip(records, rows, strict=True) if not row.earlier]
        counts = {"items": len(items), "labelled": len(kept), "redacted": 0}
        details = {"store": name, **counts, "records": kept, "trusted": self.label.trusted, "stored": True}
        run.log("write", details, values, at, origins=[self._origin])
        ledger.events.flush()

    def _claim(self, item: Item, values: set[str]) -> Claim:
        index = ValueIndex()
        index.add(item.leaves, Source(self._policy.provenance_of(self._origin)))
        return Claim.of(None, self.label, locate(item.leaves, index, values))

    def end(self) -> None:
        if self.run_id:
            self._run.log("end", {"trusted": self.label.trusted, "internal": self.label.internal})
            self._ledger.events.flush()
