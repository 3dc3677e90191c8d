"""One tool call in a run, and the origins of its results."""

import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from taintguard.context import Scope
from taintguard.errors import ContentError, report
from taintguard.journal import INFLUENCED, Echoing
from taintguard.labels import Provenance, kind_of
from taintguard.policy import Policy
from taintguard.policy.fields import Share, shares_of
from taintguard.state import RunState, Services, WrappedStore
from taintguard.telemetry import Span
from taintguard.values.content import leaves_seen
from taintguard.witness import Witness


class ToolCall:
    """A call that is running or has run.

    `args` are all that the tool got, and `passed` those that the run chose. Memory read after the family's
    first `reads_before` reads counts as read by this call, unless another call is known to have read it.
    """

    def __init__(
        self,
        services: Services,
        policy: Policy,
        run: RunState,
        tool: str,
        args: Mapping[str, Any],
        passed: Mapping[str, Any],
        reads_before: int,
        default_origin: str | None = None,
    ) -> None:
        self._services = services
        self._policy = policy
        self._entry = policy.tool(tool)
        self._run = run
        self._tool = policy.shown_name(tool)
        self._reads_seen = reads_before
        self._vouched = self._entry.vouched(args)
        self._origin = policy.origin_of_result(tool, args, default_origin)
        name = self._origin.partition(":")[2]
        if self._entry.origin and services.redactor.redact(name) != name:
            self._origin = kind_of(self._origin)  # an argument's secret must not live on as a name
        self._own_log = 1 + secrets.randbits(52)  # unlike those of any other process that saves this run
        self._told: dict[str, set[str]] = {}  # by run, the origins that its events name
        self._is_entered = False
        self._name_in_reads = object()  # not `self`, which would tie the run's memory into a cycle
        self.passes([*passed.values(), *passed])

    def passes(self, arguments: Sequence[object]) -> None:
        """The run hands these to the tool: with the call, or later, as with a generator's `send`."""
        fault, leaves = None, None
        try:
            leaves = leaves_seen([each for each in arguments if not isinstance(each, WrappedStore)])
        except ContentError as error:
            fault = error
        with self._run.family.lock:
            self._run.family.passes(leaves, INFLUENCED if self._run.influenced else self._own_log)
        if fault:
            report(f"The arguments of {self._tool} cannot be read, so any value may be their echo: {fault}.")

    def enter(self, span: Span | None) -> Callable[[], object]:
        """Make this call current while the tool's code runs, so that its reads are known from a sibling's."""
        self._is_entered = True
        return Scope(self._run, span, self._name_in_reads).leave

    def took(self, result: object, reader: RunState, *, failed: bool = False) -> None:
        """`reader` has seen one result: a return value, a yielded item or an exception."""
        origins = {self._origin}
        scope = Scope(reader, None, self._name_in_reads)  # a result may hold a wrapped store
        try:
            self._take(result, reader, failed, origins)
        finally:
            scope.leave()
            if not origins <= (told := self._told.setdefault(reader.id, set())):
                told |= origins
                reader.log("result", {"tool": self._tool, "origin": self._origin}, origins=origins)

    def _take(self, result: object, reader: RunState, failed: bool, origins: set[str]) -> None:
        policy, entry = self._policy, self._entry
        if (leaves := reader.read(result, self._origin, policy)) is None:
            return
        witness = Witness(self._services, policy, reader, self._tool)
        shares = shares_of(result, entry.fields, witness) if entry.fields else []
        vouched = self._vouched if self._vouched and not failed and entry.confirms(result, witness) else []
        provenance = policy.provenance_of(self._origin)
        astray = self._untrusted_fields_astray(shares)
        for share in shares:
            if share.taken or not share.is_complete:
                origins.add(share.field.origin)
                reader.descent.meet(share.field.origin)
                reader.absorb(policy.label_of(share.field.origin))
        if shares:
            leaves = [*(Counter(leaves) - Counter(leaf for share in shares for leaf in share.taken))]
        with self._run.family.lock:
            echo = self._echo(vouched)  # only now: walking the result may itself read wrapped memory
        reader.learn(leaves, Provenance(suspected=astray) if astray else provenance, echo)
        for field, _, granted, _ in shares:
            its = policy.provenance_of(field.origin)
            reader.learn(granted, its, echo, whole=not field.is_text, via=self._origin)
        if entry.vouches_if and vouched:
            reader.learn(vouched, provenance, whole=True)
        if astray and not failed:
            report(f"A result of {self._tool} lacks a field that the policy distrusts, so none is trusted.")

    def _untrusted_fields_astray(self, shares: Sequence[Share]) -> frozenset[str]:
        """Their origins, if the tool is trusted: their text may be anywhere in the result."""
        origins = {share.field.origin for share in shares if not share.is_complete}
        if not origins or not self._policy.label_of(self._origin).trusted:
            return frozenset()
        return frozenset(origin for origin in origins if not self._policy.label_of(origin).trusted)

    def _echo(self, vouched: Sequence[str]) -> Echoing:
        family = self._run.family
        for read in family.recalled[self._reads_seen :]:
            if not read.calls or self._name_in_reads in read.calls or not self._is_entered:
                family.passes(read.leaves, self._own_log)
            self._reads_seen += 1
        return Echoing(self._own_log, vouched)
