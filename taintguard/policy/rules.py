"""Rules, and the fixed sentences that explain a failure. No sentence holds an argument's content."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

from taintguard.errors import ContentError
from taintguard.labels import Label, Provenance, kind_of
from taintguard.policy.paths import ArgPath
from taintguard.policy.patterns import AllowList, OriginPattern

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


class Evidence(Protocol):
    """What a rule may ask of a run."""

    @property
    def influenced(self) -> bool: ...

    @property
    def label(self) -> Label: ...

    def trace(self, value: str) -> Provenance: ...


class Failure(NamedTuple):
    """`sentence` is followed by `origins`: in full for people, by kind for the model."""

    sentence: str
    origins: frozenset[str] = frozenset()

    def for_people(self) -> str:
        return self.sentence + ", ".join(sorted(self.origins))

    def for_model(self) -> str:
        return self.sentence + ", ".join(sorted(set(map(kind_of, self.origins))))


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    number: int
    only_when_influenced: bool
    otherwise: Literal["ask", "block"]
    arg: ArgPath | None = None
    sources: tuple[OriginPattern, ...] = ()
    allow: AllowList | None = None
    maximum: Decimal | None = None

    def failure(self, args: Mapping[str, Any], run: Evidence) -> Failure | None:
        if self.only_when_influenced and not run.influenced:
            return None
        if self.arg is None:
            return self._failure_of_call(run)
        subject = f"rule {self.number}: argument '{self.arg.text}'"
        try:
            leaves = self.arg.leaves(args)
            if self.maximum is not None:
                return _failure_of_amounts(subject, leaves, self.maximum)
            return self._failure_of_values(subject, leaves, run)
        except Exception as error:  # a rule that cannot be evaluated fails
            cause = str(error) if isinstance(error, ContentError) else type(error).__name__
            return Failure(f"{subject} cannot be checked ({cause})")

    def _failure_of_call(self, run: Evidence) -> Failure:
        if not self.only_when_influenced:
            return Failure(f"rule {self.number}: it applies to every call")
        if origins := run.label.origins:
            return Failure(f"rule {self.number}: the run is influenced; it has read ", origins)
        return Failure(f"rule {self.number}: the run has read nothing trusted, so it counts as influenced")

    def _failure_of_values(self, subject: str, leaves: list[str], run: Evidence) -> Failure | None:
        unproven = []
        for leaf in dict.fromkeys(leaves):
            if self.allow is not None and self.allow.matches(leaf):
                continue
            seen = run.trace(leaf)
            if not any(source.matches(origin) for source in self.sources for origin in seen.proven):
                unproven.append(seen.origins)
        if not unproven:
            return None
        needs = ["come from an approved source"] * bool(self.sources) + ["be on the allow list"] * bool(
            self.allow
        )
        sentence = f"{subject} must {' or '.join(needs)}"
        if origins := frozenset().union(*unproven):
            return Failure(f"{sentence}, but it was seen only in ", origins)
        return Failure(f"{sentence}, but it cannot be traced to anything the run has read")


def _failure_of_amounts(subject: str, leaves: list[str], maximum: Decimal) -> Failure | None:
    # Plain digits only: a tool may read `1,000` as one or as a thousand.
    if not all(map(_PLAIN_NUMBER.fullmatch, leaves)):
        return Failure(f"{subject} must be a plain number, at most {maximum}")
    if any(Decimal(leaf) > maximum for leaf in leaves):
        return Failure(f"{subject} must be at most {maximum}")
    return None
