"""One tool call in a run: its verdict, and the origin of its results."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from taintguard.context import Scope
from taintguard.errors import ContentError, report
from taintguard.labels import Label, Provenance, kind_of
from taintguard.policy import Decision
from taintguard.state import RunState, Services, WrappedStore
from taintguard.telemetry import Span
from taintguard.values.content import leaves_seen
from taintguard.values.echo import CallEcho
from taintguard.values.supplied import Supplied


class _Witness:
    """A run as a rule sees it. Notes the values asked about, for the decision's event."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self.influenced = run.influenced
        self.values: list[str] = []

    @property
    def label(self) -> Label:
        return self._run.label

    def trace(self, value: str) -> Provenance:
        self.values.append(value)
        return self._run.trace(value)


def decide(services: Services, run: RunState, tool: str, args: Mapping[str, Any], span: Span) -> Decision:
    witness = _Witness(run)
    decision = services.policy.judge(tool, args, witness)
    details = {"tool": decision.tool, "verdict": decision.verdict, "reasons": decision.reasons}
    run.log("decision", {**details, "trusted": not witness.influenced}, witness.values)
    span.set("taintguard.decision.verdict", decision.verdict)
    if span.is_recording:
        span.set_label(run.label)
    return decision


class ToolCall:
    """A call that is running or has run.

    `args` are all that the tool got, and `passed` those that the run chose. Memory read after the family's
    first `reads_before` reads counts as read by this call, unless another call is known to have read it.
    """

    def __init__(
        self,
        services: Services,
        run: RunState,
        tool: str,
        args: Mapping[str, Any],
        passed: Mapping[str, Any],
        reads_before: int,
    ) -> None:
        self._policy = services.policy
        self._run = run
        self._tool = services.policy.shown_name(tool)
        self._reads_seen = reads_before
        self._vouched = services.policy.vouched(tool, args)
        self._origin = services.policy.origin_of_result(tool, args)
        name = self._origin.partition(":")[2]
        if services.policy.tool(tool).origin and services.redactor.redact(name) != name:
            self._origin = kind_of(self._origin)  # an argument's secret must not live on as a name
        self._own = Supplied()
        self._told: set[str] = set()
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
            (self._run.family.passed if self._run.influenced else self._own).add(leaves)
        if fault:
            report(f"The arguments of {self._tool} cannot be read, so any value may be their echo: {fault}.")

    def enter(self, span: Span | None) -> Callable[[], object]:
        """Make this call current while the tool's code runs, so that its reads are known from a sibling's."""
        self._is_entered = True
        return Scope(self._run, span, self._name_in_reads).leave

    def took(self, result: object, reader: RunState, *, failed: bool = False) -> None:
        """`reader` has seen one result: a return value, a yielded item or an exception."""
        if reader.id not in self._told:
            self._told.add(reader.id)
            reader.log("result", {"tool": self._tool, "origin": self._origin})
        scope = Scope(reader, None, self._name_in_reads)  # a result may hold a wrapped store
        try:
            reader.observe(result, self._origin, self._policy, partial(self._echo, failed))
        finally:
            scope.leave()

    def _echo(self, failed: bool) -> CallEcho:
        family = self._run.family
        for leaves, calls in family.recalled[self._reads_seen :]:
            if not calls or self._name_in_reads in calls or not self._is_entered:
                self._own.add(leaves)
            self._reads_seen += 1
        return CallEcho([self._own, family.passed], () if failed else self._vouched)
