"""What runs know, less what has been revoked since they learned it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import zip_longest

from taintguard.journal import Learned, Restored, Said
from taintguard.labels import REVOKED, USER, Provenance, retell
from taintguard.ledger.records import Claim
from taintguard.lineage import Lineage
from taintguard.revoking import InForce
from taintguard.values.echo import CallEcho
from taintguard.values.index import ValueIndex
from taintguard.values.places import restore
from taintguard.values.sources import Source

_Step = tuple[Learned | Restored | Said, CallEcho | None]
_NONE = InForce()


def retell_via(
    pairs: Iterable[tuple[str, str]], speaker: str | None, listener: str | None
) -> list[tuple[str, str]]:
    """Pairs of a field's origin and its tool's, as another principal must see them."""
    return sorted(
        (told, tool) for origin, tool in pairs for told in retell(frozenset({origin}), speaker, listener)
    )


def _restore(texts: Sequence[str], claims: Sequence[Claim], principal: str | None, index: ValueIndex) -> None:
    for claim in claims:
        restore(texts, claim.places_for(principal), index)


class Knowledge:
    """What the runs of a family know, or what an isolated one among them knows besides.

    Its origins are as `principal` sees them. Not thread-safe: its family holds the lock.
    """

    def __init__(self, principal: str | None) -> None:
        self._principal = principal
        self.messages: set[str] = set()  # by digest
        self.lineage = Lineage()
        self.via: defaultdict[str, set[str]] = defaultdict(set)  # by a field's origin, those of its tools
        self._steps: list[_Step] = []
        self._in_force = _NONE
        self._forget()

    def _forget(self) -> None:
        self.values = ValueIndex()
        self.requests: list[tuple[str | None, str]] = []  # what each principal said
        self._marks: set[str] = set()
        self._links_judged = 0

    def learn(self, entry: Learned | Restored | Said, echo: CallEcho | None = None) -> None:
        self._steps.append((entry, echo))
        if isinstance(entry, Restored):
            for claim in entry.claims:
                for origin, tool in claim.via and retell_via(claim.via, claim.principal, self._principal):
                    self.via[origin].add(tool)
        elif isinstance(entry, Learned) and entry.via:
            for origin in entry.proven:
                self.via[origin].add(entry.via)
        self._apply(entry, echo)

    def hears_from(self, runs: Mapping[str, int]) -> None:
        """It holds what these runs had read by these times."""
        as_of = self.lineage.as_of
        as_of |= {run: max(at, as_of.get(run, 0)) for run, at in runs.items()}
        self._links_judged = 0

    def heed(self, in_force: InForce) -> set[str]:
        """Go by these revocations from now on. Returns the origins that they add to a label."""
        if in_force is not self._in_force:
            has_changed, self._in_force = bool(in_force or self._marks), in_force
            if has_changed:  # an index cannot unlearn, but it is built only when it is next needed
                self._forget()
                for step in self._steps:
                    self._apply(*step)
        if in_force:
            links, as_of = self.lineage.links, self.lineage.as_of
            if any(in_force.follows(link, as_of[link.run]) for link in links[self._links_judged :]):
                self._marks.add(REVOKED)
            self._links_judged = len(links)
        return self._marks

    def _apply(self, entry: Learned | Restored | Said, echo: CallEcho | None) -> None:
        texts = entry.leaves.texts
        if isinstance(entry, Learned):
            provenance = self._left_of(Provenance(entry.proven, entry.suspected), entry, self._principal)
            (self.values.add_whole if entry.whole else self.values.add)(texts, Source(provenance, echo))
            if self._in_force and self._in_force.value_in(texts):
                self._marks.add(REVOKED)
        elif isinstance(entry, Said):
            if self._left_of(Provenance(frozenset({USER})), entry, entry.principal).proven:
                self.requests += [(entry.principal, text) for text in texts]
        else:
            claims = self._claims_left(entry) if self._in_force else entry.claims
            self.values.later(partial(_restore, texts, claims, self._principal))

    def _claims_left(self, entry: Restored) -> list[Claim]:
        left = []
        for claim, by in zip_longest(entry.claims, entry.by):
            claim, mark = claim.under(self._in_force, by, entry.store, entry.leaves.texts)
            left.append(claim)
            self._marks.update(mark)
        return left

    def _left_of(self, provenance: Provenance, entry: Learned | Said, speaker: str | None) -> Provenance:
        via = entry.via if isinstance(entry, Learned) else None
        left = self._in_force.first_hand(provenance, entry.by, entry.within, speaker, via)
        if left is not provenance:
            self._marks.add(REVOKED)
        return left
