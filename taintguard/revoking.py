"""What a revocation reaches, and what that takes from a label and from its values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

import msgspec

from taintguard.labels import (
    PRINCIPAL,
    REVOKED,
    UNKNOWN,
    USER,
    Label,
    Provenance,
    is_folded,
    kind_of,
    principal_origin,
)
from taintguard.lineage import ALWAYS, ORIGIN, RUN, Author, Link
from taintguard.policy.patterns import OriginPattern
from taintguard.values.disguises import squash
from taintguard.values.forms import read_form
from taintguard.values.index import ValueIndex
from taintguard.values.sources import Source


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of the first four. An origin or a principal may have a period, in microseconds."""

    origin: str | None = None
    run: str | None = None
    principal: str | None = None
    value: str | None = None
    since: int = 0
    until: int = ALWAYS


class Reach:
    """One target, with the runs that have descended from it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.runs: Mapping[str, int] = {}  # by run, the time from which it is reached
        self.is_timeless = (target.since, target.until) == (0, ALWAYS)
        self._pattern = None if target.origin is None else OriginPattern(target.origin)
        # To another principal, a label shows `user:<name>` only as its speaker.
        self._is_retold = (target.origin or "").startswith(f"{USER}:")
        self.form = read_form(target.value or "")
        self.letters = {squash(target.value or ""), squash(self.form)}
        self.names = lru_cache(maxsize=4096)(self._names)

    @property
    def needs_links(self) -> bool:
        """Labels name every origin behind them, so an origin that is revoked for all time needs none."""
        return self._pattern is None or not self.is_timeless or self._is_retold

    @property
    def only_origin(self) -> list[str]:
        """The origin, if its pattern can match no other."""
        text = self._pattern.text if self._pattern else ""
        return [text] if ":" in text and "*" not in text else []

    @property
    def may_name_principals(self) -> bool:
        """Whether its pattern could match one whose name was erased."""
        return bool(
            self._pattern and not self.only_origin and any(map(self._pattern.may_match, (PRINCIPAL, USER)))
        )

    def _names(self, origin: str, speaker: str | None = None) -> bool:
        """`user` and `principal:<speaker>` are two names for one origin."""
        kind = kind_of(origin)
        if is_folded(origin) and (
            self._pattern.may_match(origin) if self._pattern else self.target.principal and kind == PRINCIPAL
        ):
            return True
        spellings = (
            (origin, principal_origin(speaker))
            if kind == USER
            else (origin, USER)
            if kind == PRINCIPAL
            else (origin,)
        )
        if self._pattern:
            return any(map(self._pattern.matches, spellings))
        return self.target.principal is not None and principal_origin(self.target.principal) in spellings

    def covers(self, at: int) -> bool:
        return self.target.since <= at <= self.target.until

    def reaches(self, author: Author | None, origins: Iterable[str], speaker: str | None) -> bool:
        """Whether `author`, whose label had `origins`, had read the target."""
        if author and self.runs.get(author.run, ALWAYS) <= author.at:
            return True
        is_unlinked = not author or (not author.linked and author.at >= self.target.since)
        if not (self.is_timeless or is_unlinked) or (self._pattern is None and self.target.principal is None):
            return False
        is_theirs = speaker is not None and speaker == self.target.principal
        return is_theirs or any(self.names(origin, speaker) for origin in origins)

    def follows(self, link: Link, as_of: int) -> bool:
        """What its run read after `as_of` does not count."""
        if self.runs.get(link.run, ALWAYS + 1) <= as_of:
            return True
        if link.kind == RUN:
            source_at = as_of if link.source_at == ALWAYS else link.source_at
            return self.runs.get(link.name, ALWAYS + 1) <= source_at
        return link.kind == ORIGIN and self.names(link.name) and self.covers(link.at)

    def voids_all(self, origins: Iterable[str]) -> bool:
        """Whether the values that it reached cannot be told from the others by their origins."""
        if self._pattern and not self._is_retold:
            return any(kind_of(origin) == "memory" and self.names(origin) for origin in origins)
        return self.target.value is None


class InForce:
    """The revocations as a process last saw them. While it `is_blind`, memory proves nothing."""

    def __init__(self, reaches: Sequence[Reach] = (), *, is_blind: bool = False) -> None:
        self.reaches = reaches
        self.is_blind = is_blind
        self._values = [reach for reach in reaches if reach.target.value is not None]

    def __bool__(self) -> bool:
        return bool(self.reaches) or self.is_blind

    def names_any(self, origins: Iterable[str], speaker: str | None) -> bool:
        timeless = [
            reach
            for reach in self.reaches
            if reach.is_timeless and not (reach.target.run or reach.target.value)
        ]
        return any(reach.names(origin, speaker) for reach in timeless for origin in origins)

    def follows(self, link: Link, as_of: int) -> bool:
        return any(reach.follows(link, as_of) for reach in self.reaches)

    def value_in(self, leaves: Sequence[str]) -> bool:
        return bool(self._held_by(leaves))

    def _held_by(self, leaves: Sequence[str]) -> list[Reach]:
        """The revoked values in `leaves`. Generous, since a match restricts."""
        if not self._values:
            return []
        spelt = [(leaf, squash(leaf), read_form(leaf) if len(leaf) < 300 else None) for leaf in leaves]
        text, forms = " ".join(letters for _, letters, _ in spelt), {form for *_, form in spelt}
        likely = [r for r in self._values if r.form in forms or any(each in text for each in r.letters)]
        index = ValueIndex()
        for leaf, letters, form in spelt if likely else ():
            if any(r.form == form or any(each in letters for each in r.letters) for r in likely):
                index.add([leaf], Source(Provenance(frozenset({REVOKED}), frozenset({REVOKED}))))
        return [reach for reach in likely if index.trace_form(reach.form).origins]

    def first_hand(
        self,
        provenance: Provenance,
        by: Author | None,
        within: Sequence[str],
        speaker: str | None,
        via: str | None,
    ) -> Provenance:
        """What is left of an origin that the run `by`, nested `within` others, read for itself.

        For a field, `via` is the origin of its tool.
        """
        for reach in self.reaches:
            if by and reach.target.run in (by.run, *within):
                provenance = voided(provenance, provenance.proven, REVOKED)
            elif reach.target.origin or reach.target.principal:
                lost = [o for o in provenance.proven if reach.names(o, speaker) or (via and reach.names(via))]
                if lost and (not by or reach.covers(by.at)):
                    provenance = voided(provenance, lost, REVOKED)
        return provenance

    def second_hand(
        self, origins: Sequence[str], by: Author | None, speaker: str | None, leaves: Sequence[str]
    ) -> tuple[str, frozenset[str] | None] | None:
        """Of an item or message that is reached: its mark, and the origins that it can no longer prove.

        None for those means all.
        """
        found = [r for r in self.reaches if r.reaches(by, origins, speaker)] + self._held_by(leaves)
        if not found:
            return (UNKNOWN, None) if self.is_blind else None
        if self.is_blind or any(reach.voids_all(origins) for reach in found):
            return REVOKED, None
        return REVOKED, frozenset(o for o in origins if any(reach.names(o, speaker) for reach in found))


def voided(provenance: Provenance, origins: Iterable[str], mark: str) -> Provenance:
    if not (lost := provenance.proven.intersection(origins)):
        return provenance
    return Provenance(provenance.proven - lost, provenance.suspected | lost | {mark})


def marked(label: Label, marks: Collection[str]) -> Label:
    if not marks:
        return label
    added = frozenset(marks)
    if not label.origins:  # no origins at all stand for any, and rules must go on applying
        added |= {UNKNOWN}
    return Label(False, label.internal or UNKNOWN in added, label.origins | added)
