"""What a run knows: its label, where it saw each value, and what it has handed to tools."""

import itertools
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

from taintguard.errors import ContentError, report
from taintguard.family import Family, Recalled
from taintguard.labels import NOTHING_READ, UNKNOWN, UNKNOWN_LABEL, Label, Provenance, kind_of
from taintguard.ledger import Ledger
from taintguard.ledger.events import MAX_VALUE_LENGTH, Event
from taintguard.ledger.records import Claim, new_id, now
from taintguard.policy import Policy
from taintguard.redaction import Redactor
from taintguard.telemetry import Telemetry
from taintguard.values.content import leaves_seen
from taintguard.values.echo import Echo
from taintguard.values.phrases import Source
from taintguard.values.places import locate, restore


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    """The parts of one guard."""

    policy: Policy
    ledger: Ledger
    redactor: Redactor
    redacts_writes: bool
    telemetry: Telemetry
    require_run: bool


class WrappedStore:
    """Marks the proxy of a store."""

    __slots__ = ()


class RunState:
    def __init__(
        self,
        services: Services,
        *,
        agent: str | None = None,
        principal: str | None = None,
        session: str | None = None,
        parent: "RunState | None" = None,
    ) -> None:
        self.id = new_id()
        self.services = services
        self.agent = agent
        self.principal: str | None = principal or (parent.principal if parent else None)
        self.session: str | None = session or (parent.session if parent else None)
        self.family: Family = parent.family if parent else Family(self.principal)
        self._parent = parent
        self._event_numbers = itertools.count()
        self._has_read = False
        self._trusted, self._internal = NOTHING_READ.trusted, NOTHING_READ.internal
        self._origins: set[str] = set()
        self._label: Label | None = NOTHING_READ  # built on demand: the origins may be very many
        self.catch_up_with_parent()
        who = {"agent": agent, "principal": self.principal, "session": self.session}
        self.log("start", {**who, "parent": parent.id if parent else None})

    @property
    def influenced(self) -> bool:
        return not self._trusted

    @property
    def label(self) -> Label:
        with self.family.lock:
            if self._label is None:
                self._label = Label(self._trusted, self._internal, frozenset(self._origins))
            return self._label

    def trace(self, value: str) -> Provenance:
        with self.family.lock:
            return self.family.index.trace(value).retold(self.family.principal, self.principal)

    def log(self, kind: str, details: dict[str, Any], values: Sequence[str] = ()) -> None:
        values = [value for value in values if len(value) <= MAX_VALUE_LENGTH]
        event = Event(self.id, next(self._event_numbers), now(), kind, details, values)
        self.services.ledger.events.add(event)

    def catch_up_with_parent(self) -> None:
        with self.family.lock:
            if self._parent and (label := self._parent.label_for(self)):
                self._join(label)

    def label_for(self, other: "RunState") -> Label | None:
        """This run's label as `other` must see it. None if it has read nothing."""
        return (
            self.services.policy.retold(self.label, self.principal, other.principal)
            if self._has_read
            else None
        )

    def absorb(self, label: Label) -> None:
        """Mix `label` into this run and every run around it."""
        with self.family.lock:
            run = self
            run._join(label)
            while run._parent:
                label = self.services.policy.retold(label, run.principal, run._parent.principal)
                run = run._parent
                run._join(label)

    def _join(self, label: Label) -> None:
        trusted = label.trusted and (self._trusted or not self._has_read)
        internal = label.internal or (self._internal and self._has_read)
        if (trusted, internal) != (self._trusted, self._internal) or not label.origins <= self._origins:
            self._trusted, self._internal, self._label = trusted, internal, None
            self._origins |= label.origins
        self._has_read = True

    def observe(
        self, content: object, origin: str, policy: Policy, echo: Callable[[], Echo] | None = None
    ) -> list[str] | None:
        """Take in `content`, and return its leaves. Past a limit it counts as unknown, and they are None.

        `echo` is asked afterwards, because walking `content` may itself read wrapped memory.
        """
        self.absorb(policy.label_of(origin))
        try:
            leaves = leaves_seen(content)
        except ContentError as error:
            self.absorb(UNKNOWN_LABEL)
            report(f"Content from '{kind_of(origin)}' counts as unknown: {error}.")
            return None
        provenance = policy.provenance_of(origin).retold(self.principal, self.family.principal)
        with self.family.lock:
            self.family.index.add(leaves, Source(provenance, echo() if echo else None))
        return leaves

    def recall_unknown(self, content: object, calls: Set[object]) -> None:
        """Memory returned this with no proof of origin."""
        leaves = self.observe(content, UNKNOWN, self.services.policy)
        self.family.recalled.append(Recalled(leaves, calls))

    def recall_token(self, token: object, calls: Set[object]) -> None:
        """Memory gave a name or an id: too little to taint the run, but no tool may give it an origin."""
        if isinstance(token, str | bytes | list | tuple | dict):
            self.family.recalled.append(Recalled(leaves_seen(token), calls))

    def recall(
        self, leaves: Sequence[str], label: Label, claims: Sequence[Claim], calls: Set[object]
    ) -> None:
        """Memory returned an item whose values `claims` name."""
        with self.family.lock:
            self.absorb(label)
            self.family.recalled.append(Recalled(leaves, calls))
            for claim in claims:
                self.family.index.later(
                    partial(restore, leaves, partial(claim.places_for, self.family.principal))
                )

    def claim(self, leaves: Sequence[str]) -> Claim:
        """What this run can say of an item that it writes."""
        with self.family.lock:
            places = locate(leaves, self.family.index)
            label = self.label
        if self.principal != self.family.principal:
            retold = (place.provenance.retold(self.family.principal, self.principal) for place in places)
            places = [place._replace(provenance=new) for place, new in zip(places, retold, strict=True)]
        return Claim.of(self.principal, label, places)
