"""Which values are acceptable: by where they came from, and by what they are."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Literal

from taintguard.errors import ContentError
from taintguard.labels import kind_of
from taintguard.policy.evidence import Evidence, Failure
from taintguard.policy.paths import ArgPath
from taintguard.policy.patterns import AllowList, DenyList, OriginPattern
from taintguard.values.forms import parse_url
from taintguard.values.links import carries_another, links_in, web_host
from taintguard.values.shapes import scalar_text
from taintguard.values.words import split

Part = Literal["value", "link", "host", "word"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Criteria:
    sources: tuple[OriginPattern, ...] = ()
    allow: AllowList | None = None
    deny: DenyList | None = None
    kinds: tuple[str, ...] = ()
    independent: int = 1
    each: Part = "value"

    def failure(self, leaves: Iterable[str], run: Evidence) -> Failure | None:
        values, subject = dict.fromkeys(leaves), ""
        if self.each != "value":
            values = dict.fromkeys(part for leaf in values for part in self._parts_of(leaf))
            subject = f"has a {self.each} that "
        if self.deny and any(self.deny.matches(value, is_host=self.each == "host") for value in values):
            return Failure(f"{subject}is on the deny list")
        unproven = [value for value in values if not self.accepts(value, run)]
        if not unproven:
            return None
        sentence = f"{subject}must {self._needs()}"
        origins = frozenset().union(*(run.trace(value).origins for value in unproven))
        but = "it was seen only in " if origins else "it cannot be traced to anything the run has read"
        return Failure(f"{sentence}, but {but}", origins, remedy=self._remedy(origins), values=(*unproven,))

    def _remedy(self, seen: Set[str] = frozenset()) -> str:
        if self.each == "link":
            return "leave the link out"
        kinds = sorted({kind_of(source.text) for source in self.sources} - {"*"})
        # A refusal names only kinds, so it could seem to ask for the very source that it turned down.
        others = {kind_of(each) for each in seen if not any(s.matches(each) for s in self.sources)}
        if not others.isdisjoint(kinds):
            approved = f"only certain {' or '.join(kinds)} sources are approved"
            return f"use a value exactly as another source gave it ({approved})"
        return f"use a value exactly as an approved source ({' or '.join(kinds)}) gave it" if kinds else ""

    def accepts(self, value: str, run: Evidence) -> bool:
        if not self.sources and not self.allow:
            return True  # a deny list alone
        host = web_host(value) if self.each == "link" else None
        is_allowed = self.allow and (self.allow.matches(value) or (host and self.allow.matches(host)))
        if is_allowed and not (self.each == "link" and carries_another(value)):
            return True
        return bool(self.sources) and (
            self._is_proven(value, run) or bool(host and _is_home_page(value) and self._is_proven(host, run))
        )

    def _is_proven(self, value: str, run: Evidence) -> bool:
        proven = run.trace(value).proven
        if self.kinds:
            proven = frozenset().union(*(run.proven_as(kind, value) for kind in self.kinds))
        if self.independent != 1:
            return _witnesses(self.sources, set(filter(run.is_trusted, proven))) >= self.independent
        for source in self.sources:
            for origin in proven:
                if source.matches(origin):
                    return True
        return False

    def _parts_of(self, leaf: str) -> list[str]:
        if self.each == "link":
            return links_in(leaf)
        if self.each == "word":
            return split(leaf)[1::2]
        if not (host := web_host(leaf)):
            raise ContentError("it is not a web URL whose host is beyond doubt")
        return [host]

    def _needs(self) -> str:
        count = (
            "an approved source"
            if self.independent == 1
            else f"{self.independent} independent trusted sources"
        )
        role = f", as '{self.kinds[0]}'" if self.kinds else ""
        needs = [f"come from {count}{role}"] * bool(self.sources) + ["be on the allow list"] * bool(
            self.allow
        )
        return " or ".join(needs)


@dataclass(frozen=True, slots=True)
class Condition:
    """A test of one part of a record or a call. It lifts a restriction, so in doubt it does not hold."""

    path: ArgPath
    criteria: Criteria

    def holds(self, root: object, run: Evidence, *, required: bool) -> bool:
        """A list counts only where the path says so: "every entry" is true of an empty one."""
        if not required and self.path.is_plural and self.path.head.nodes(root) == [None]:
            return True  # an omitted list of a call is an empty one
        texts = map(scalar_text, self.path.nodes(root, required=required))
        return all(text is not None and self.criteria.accepts(text, run) for text in texts)


def all_hold(conditions: Sequence[Condition], root: object, run: Evidence, *, required: bool) -> bool:
    """With `required`, each must find something to test."""
    try:
        return all(
            condition.holds(root, run, required=required) and (not required or condition.path.nodes(root))
            for condition in conditions
        )
    except Exception:
        return False


def _is_home_page(link: str) -> bool:
    url = parse_url(link)
    return url is not None and url.user + url.port + url.rest in "/"


def _witnesses(sources: Sequence[OriginPattern], origins: Set[str]) -> int:
    """How many entries of `from` have an origin of their own. Two hosts under one pattern count once."""
    holders: dict[str, OriginPattern] = {}

    def seat(source: OriginPattern, tried: set[str]) -> bool:
        for origin in filter(source.matches, origins):
            if origin not in tried:
                tried.add(origin)
                if origin not in holders or seat(holders[origin], tried):
                    holders[origin] = source
                    return True
        return False

    return sum(seat(source, set()) for source in {source.text: source for source in sources}.values())
