"""The verdict on one call: its rules, its limits, and the event that records both."""

import json
import re
import time
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

from taintguard.errors import ContentError, LedgerError, report
from taintguard.ledger.counters import Amounts, Counter
from taintguard.ledger.records import now
from taintguard.ledger.trails import MAX_GROUNDS, Ground
from taintguard.policy import Decision, Policy
from taintguard.policy.decision import Finding, Meter, Question
from taintguard.policy.evidence import Failure
from taintguard.state import RunState, Services
from taintguard.telemetry import Span
from taintguard.values.content import leaves_judged
from taintguard.values.forms import clean_host, number_form
from taintguard.values.words import MAX_PHRASE_WORDS
from taintguard.witness import Witness, without_secrets

_DAY = 86_400 * 1_000_000
_ARGUMENT_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_MAX_SURVEYED = 64  # arguments of a call, and leaves of an argument
_OUTSIDE_A_RUN = Failure("its limit cannot be counted outside a run", is_fault=True)


class Hearing:
    """One call, judged against one version of the policy. Limits are weighed apart: they need the ledger."""

    def __init__(
        self,
        services: Services,
        policy: Policy,
        run: RunState,
        tool: str,
        args: Mapping[str, Any],
        approved: Set[Question] = frozenset(),
    ) -> None:
        self._services = services
        self._run = run
        self._approved = approved
        self._policy = policy
        self._began = time.perf_counter()
        self._witness = Witness(services, policy, run, tool)
        self._assessment = policy.assess(tool, args, self._witness, run.callers)
        self._texts = [value for value in islice(args.values(), _MAX_SURVEYED) if type(value) is str]
        self._counters = _counters(run, self._assessment.charges)
        self._survey = _survey(services, run, args) if policy.observes or not policy.hash else None
        # What cannot be counted blocks, until `weigh` has counted it.
        self._used: dict[Meter, Fraction | Failure] = dict.fromkeys(self._assessment.charges, _OUTSIDE_A_RUN)

    @property
    def needs_ledger(self) -> bool:
        return bool(self._counters)

    def weigh(self, deadline: float, *, reserve: bool) -> None:
        """Look up what is used of each limit. With `reserve`, an allowed call also takes its share."""
        counters = self._services.ledger.counters

        def admits(used: Amounts) -> bool:
            self._used.update({meter: used[counter] for meter, counter in self._counters.items()})
            return all(finding.observes for finding in self.findings())

        try:
            if reserve:
                charges = {counter: self._assessment.charges[m] for m, counter in self._counters.items()}
                counters.reserve(charges, admits, deadline)
            else:
                admits(counters.read(self._counters.values(), deadline))
        except LedgerError as error:
            uncounted = Failure("its limit cannot be counted, because the ledger failed", is_fault=True)
            self._used = dict.fromkeys(self._used, uncounted)
            self._witness.faults.append(f"A limit on {self._assessment.tool} cannot be counted: {error}.")
            if reserve and all(finding.observes for finding in self.findings()):
                counters.owe(charges)  # no enforced limit applies, so the call runs

    def reject(self, sentence: str) -> None:
        """What the rules were shown is not what the tool would get."""
        self._assessment.findings.append(Finding(None, Failure(sentence), "block", self._policy.observes))

    def findings(self) -> list[Finding]:
        return self._assessment.open_findings(self._used, self._approved)

    def _grounds(self, findings: list[Finding]) -> Iterator[Ground]:
        """What failed or, if nothing did, the values that rules traced."""
        traced = self._witness.values
        if not findings:
            for value, provenance in traced.items():
                yield Ground(value, provenance.origins)
        for _, failure, _, _ in findings:
            yield from (Ground(value, traced[value].origins) for value in failure.values)
            if not failure.values and (failure.origins or failure.is_influence):
                yield Ground(None, failure.origins, failure.is_influence)

    @property
    def verdict(self) -> str:
        return self._assessment.decision(self.findings()).verdict

    def conclude(self, span: Span) -> Decision:
        decision = self._assessment.decision(findings := self.findings())
        details: dict[str, Any] = {
            "tool": decision.tool,
            "verdict": decision.verdict,
            "reasons": decision.reasons,
            "trusted": not self._witness.influenced,
            "policy": decision.policy_hash,
        }
        if decision.observed:
            details |= {"would_be": decision.would_be, "observed": decision.observed}
        if self._survey is not None:
            details["arguments"] = self._survey
        grounds = [*islice(self._grounds(findings), MAX_GROUNDS)]
        event = self._run.log("decision", details, {*self._witness.values, *self._texts}, grounds=grounds)
        object.__setattr__(decision, "id", event.id)  # nobody has it yet, and a copy is slow
        listed = decision.tool if decision.tool in self._policy.tools else None  # a model can make up others
        seconds = time.perf_counter() - self._began
        self._services.telemetry.metrics.decided(listed, decision.verdict, decision.would_be, seconds)
        if span.is_recording:
            span.set("taintguard.decision.verdict", decision.verdict)
            span.set("taintguard.decision.id", decision.id)
            span.set("taintguard.decision.would_be", decision.would_be)
            span.set("taintguard.policy.hash", decision.policy_hash or None)
            span.set_label(*self._run.shown_label())
        if decision.verdict == "allow" and not self._assessment.is_countable:
            _report_uncountable(decision.tool)
        for fault in self._witness.faults:
            report(fault)
        return decision


def count(services: Services, policy: Policy, run: RunState, tool: str, args: Mapping[str, Any]) -> None:
    """Charge the limits for a call that has run."""
    charges, is_countable = policy.charges(tool, args)
    amounts = {counter: charges[meter] for meter, counter in _counters(run, charges).items()}
    try:
        if amounts:
            services.ledger.counters.reserve(amounts, lambda used: True, services.ledger.deadline())
    except LedgerError as error:
        services.ledger.counters.owe(amounts)
        report(f"A call to {tool} counts towards its limits only when this process next uses them: {error}.")
    if not is_countable:
        _report_uncountable(tool)


def _report_uncountable(tool: str) -> None:
    report(f"An amount in a call to {tool} is negative or not a plain number, so no total counts it.")


def mask(
    services: Services, policy: Policy, run: RunState, tool: str, args: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of `args` that the policy masks and that held a secret, without it."""
    masked = {}
    for name in policy.tool(tool).masked(args, Witness(services, policy, run, tool)) & args.keys():
        with suppress(ContentError):  # the rule then fails
            if (clean := without_secrets(services, name, args[name])) is not args[name]:
                masked[name] = clean
    services.telemetry.metrics.redacted(len(masked), tool=tool)
    return masked


def _counters(run: RunState, meters: Collection[Meter]) -> dict[Meter, Counter]:
    """A call outside any run may belong to any run and principal, so it has no counter of theirs."""
    if not meters:
        return {}
    run.family.has_counted = True
    day = now() // _DAY
    scopes = {"run": run.family.run_id, "principal": run.principal, "day": day}
    return {
        meter: Counter(
            json.dumps([meter.name, {scope: scopes[scope] for scope in meter.per}]),
            (day + 2) * _DAY if "day" in meter.per else None,  # a day more, for clocks that differ
        )
        for meter in meters
        if run.family.run_id or meter.per == ("day",)
    }


def _survey(services: Services, run: RunState, args: Mapping[str, Any]) -> dict[str, list[Any]]:
    """For `policy suggest`: by argument, each distinct pair of a leaf's shape and its origins."""
    survey = {}
    for name, value in list(args.items())[:_MAX_SURVEYED]:
        if (
            isinstance(name, str)
            and _ARGUMENT_NAME.fullmatch(name)
            and services.redactor.redact(name) == name
        ):
            with suppress(ContentError):
                leaves = leaves_judged(value)[:_MAX_SURVEYED]
                survey[name] = sorted(
                    {(_shape(leaf), tuple(sorted(run.trace(leaf).proven))) for leaf in leaves}
                )
    return survey


def _shape(leaf: str) -> str:
    if leaf in ("true", "false"):
        return "flag"
    if len(leaf.split(maxsplit=MAX_PHRASE_WORDS)) > MAX_PHRASE_WORDS:
        return "text"
    if leaf.startswith(("http://", "https://", "www.")) and clean_host(leaf):
        return "url"
    return "value" if number_form(leaf) is None else "number"
