"""Origins, labels and the provenance of values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

USER = "user"
UNKNOWN = "unknown"
PRINCIPAL = "principal"
ISOLATED = "isolated"  # only ever suspected: marks what an isolated run handed back
REVOKED = "revoked"  # marks a label or a value that a revocation has reached
MAX_NAME = 200

KIND = re.compile(r"[a-z][a-z0-9_-]{0,31}")


@dataclass(frozen=True, slots=True)
class Label:
    """How far something can be trusted, how sensitive it is, and where it came from."""

    trusted: bool
    internal: bool
    origins: frozenset[str]


NOTHING_READ = Label(trusted=False, internal=True, origins=frozenset())
UNKNOWN_LABEL = Label(trusted=False, internal=True, origins=frozenset({UNKNOWN}))


def mix(labels: Iterable[Label]) -> Label:
    """The least trusted, most sensitive mix of `labels`."""
    parts = [*labels]
    if len(parts) < 2:
        return parts[0] if parts else NOTHING_READ
    return Label(
        trusted=all(part.trusted for part in parts),
        internal=any(part.internal for part in parts),
        origins=frozenset().union(*(part.origins for part in parts)),
    )


class Provenance(NamedTuple):
    """Where a value was seen.

    Only `proven` origins satisfy a rule. `suspected` ones are untrusted sources that held the value or
    something like it; they explain a refusal and never lift one.
    """

    proven: frozenset[str] = frozenset()
    suspected: frozenset[str] = frozenset()

    @property
    def origins(self) -> frozenset[str]:
        return self.proven | self.suspected

    def plus(self, other: "Provenance") -> "Provenance":
        if other.proven <= self.proven and other.suspected <= self.suspected:
            return self
        return Provenance(self.proven | other.proven, self.suspected | other.suspected)

    def as_suspicion(self) -> "Provenance":
        """What is left for a value that only resembles the one seen."""
        return Provenance(suspected=self.suspected)

    def retold(self, speaker: str | None, listener: str | None) -> "Provenance":
        if speaker == listener:
            return self
        return Provenance(retell(self.proven, speaker, listener), retell(self.suspected, speaker, listener))


UNSEEN = Provenance()


def unite(provenances: Iterable[Provenance]) -> Provenance:
    distinct = set(provenances)
    distinct.discard(UNSEEN)
    if len(distinct) < 2:
        return distinct.pop() if distinct else UNSEEN
    proven, suspected = zip(*distinct, strict=True)
    return Provenance(frozenset().union(*proven), frozenset().union(*suspected))


def kind_of(origin: str) -> str:
    return origin.partition(":")[0]


def folded(kind: str) -> str:
    """The mark that stands for any origins of `kind`. No origin has an empty name, so none can pose as it."""
    return f"{kind}:"


def is_folded(origin: str) -> bool:
    return origin == folded(kind_of(origin))


def principal_origin(principal: str | None) -> str:
    return PRINCIPAL if principal is None else f"{PRINCIPAL}:{principal}"


def retell(origins: frozenset[str], speaker: str | None, listener: str | None) -> frozenset[str]:
    """One principal's origins as another must see them: `user` always means the listener."""
    theirs, mine = principal_origin(speaker), principal_origin(listener)
    return frozenset(
        theirs if kind_of(origin) == USER else USER if origin == mine else origin for origin in origins
    )


def is_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and not name.isspace()


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {type(name).__name__}")
    if not is_name(name):
        raise ValueError(f"{what} must be 1 to {MAX_NAME} printable characters")
    return name


def is_origin(origin: str) -> bool:
    kind, colon, name = origin.partition(":")
    return bool(KIND.fullmatch(kind)) and (not colon or is_name(name))


def check_origin(origin: object) -> str:
    if not isinstance(origin, str):
        raise TypeError(f"origin must be a string, not {type(origin).__name__}")
    if not is_origin(origin):
        raise ValueError(
            "origin must be 'kind' or 'kind:name', such as 'web:acme.example': a lower-case kind, "
            f"and a name of 1 to {MAX_NAME} printable characters"
        )
    return origin
