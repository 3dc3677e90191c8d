"""One run's place among the links: what it descends from, and whether a revocation has reached it."""

from collections.abc import Callable, Collection, Iterable, Set
from operator import attrgetter

from taintguard.errors import LedgerError
from taintguard.family import Family
from taintguard.knowledge import Knowledge
from taintguard.labels import REVOKED, USER, kind_of, principal_origin
from taintguard.ledger import Ledger
from taintguard.ledger.revocations import Revocations
from taintguard.lineage import ALWAYS, ORIGIN, RUN, Author, Link
from taintguard.revoking import InForce

_NO_MARKS: frozenset[str] = frozenset()
_time_of = attrgetter("at")


class Descent:
    """`own` is what the run adds to, and `origins` the live set of its label."""

    def __init__(
        self,
        run_id: str,
        principal: str | None,
        origins: Set[str],
        own: Knowledge,
        family: Family,
        ledger: Ledger,
        parent: "Descent | None",
    ) -> None:
        self._run_id = run_id
        self._principal = principal
        self._origins = origins
        self._family = family
        self._ledger = ledger
        self.revocations: Revocations = parent.revocations if parent else ledger.revocations
        # All that its label rests on.
        self._basis: tuple[Knowledge, ...] = tuple(dict.fromkeys([*(parent._basis if parent else ()), own]))
        self._in_force: InForce | None = None  # those by which `_is_named` was judged
        self._is_named = False
        self._stores: set[str | None] = set()  # those to which it is linked
        with family.lock:
            own.lineage.as_of[run_id] = ALWAYS
        if parent:
            is_isolated = own not in parent._basis
            pairs = [(parent._run_id, run_id)] + [(run_id, parent._run_id)] * (not is_isolated)
            self._add([Link(RUN, giver, ALWAYS, taker, family.now()) for giver, taker in pairs])
        if principal and not (parent and parent._principal == principal):
            self.meet(USER)

    def author(self) -> Author:
        return Author(self._run_id, self._family.now())

    def meet(self, origin: str) -> None:
        """The run has read from `origin` at first hand."""
        names = [origin]
        if kind_of(origin) == USER and self._principal:
            names = [principal_origin(self._principal)] + [origin] * (origin != USER)
        at = self._family.now()
        self._add([Link(ORIGIN, name, at, self._run_id, at) for name in names])

    def read_from(self, authors: Collection[Author], store: str | None = None) -> None:
        run, at = self._run_id, self._family.now()
        links = []
        for author in authors if len(authors) == 1 else sorted(authors, key=_time_of, reverse=True):
            if author.run != run:
                links.append(Link(RUN, author.run, author.at, run, at))
        if store is not None and store not in self._stores:
            links.append(Link(ORIGIN, f"memory:{store}", ALWAYS, run, at))
        self._add(links)
        self._stores.add(store)

    def inherit(self, other: "Descent") -> None:
        """From a run whose knowledge it does not share, and which may never commit its own links."""
        with other._family.lock:
            author, lineages = other.author(), [each.lineage for each in other._basis]
            links = [link for each in lineages for link in each.links]
            times = [
                (run, author.at if at == ALWAYS else at)
                for each in lineages
                for run, at in each.as_of.items()
            ]
        with self._family.lock:
            self._basis[-1].hears_from(dict(sorted(times)))  # the latest of each
        self._add(links)
        self.read_from([author])

    def _add(self, links: Iterable[Link]) -> None:
        with self._family.lock:
            new = list(filter(self._basis[-1].lineage.add, links))
        if new:
            self._ledger.events.add(new)

    def new_links(self, ledger: Ledger | None = None) -> tuple[list[Link], Callable[[], None]]:
        """Those that must be in the ledger before anything that it writes, and how to say that they are.

        The writer then looks at the revocations again. So either a revocation finds the run by its links,
        or the run finds the revocation, and marks what it writes.
        """
        ledger = ledger or self._ledger
        with self._family.lock:
            links, ends = [], []
            for each in self._basis:
                links += each.lineage.links[each.lineage.committed.get(ledger, 0) :]
                ends.append((each.lineage, len(each.lineage.links)))

        def confirm() -> None:
            for lineage, end in ends:
                lineage.committed[ledger] = max(lineage.committed.get(ledger, 0), end)

        return links, confirm

    def commit_links(self, deadline: float) -> None:
        links, confirm = self.new_links()
        if links:
            self._ledger.backend.execute(self._ledger.links.statements(links, pin=True), deadline)
            if self.revocations.refresh(deadline).is_blind:
                raise LedgerError("its revocations cannot be read")
            confirm()
        else:  # a revoked value may be in what it has read, and no link says so
            self.revocations.refresh_if_due(deadline)

    def catch_up(self) -> None:
        """With the revocations. It may wait for the ledger."""
        if self.revocations.is_due:
            self.revocations.refresh_if_due(self._ledger.deadline())

    def gains(self, origins: Set[str]) -> None:
        """Before they join its label."""
        if self._in_force and self._in_force.names_any(origins - self._origins, self._principal):
            self._is_named = True

    def marks(self) -> Set[str]:
        """What revocations add to its origins. Each use of its knowledge begins here, so that they apply."""
        in_force = self.revocations.in_force
        if in_force is self._in_force and not in_force:
            return _NO_MARKS
        with self._family.lock:
            in_force = self.revocations.in_force  # another task may have gone by a later one
            if in_force is not self._in_force:
                self._is_named = in_force.names_any(self._origins, self._principal)
            marks = {REVOKED} if self._is_named else set()
            marks.update(*[each.heed(in_force) for each in self._basis])
            self._in_force = in_force
            return marks
