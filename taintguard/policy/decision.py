"""The outcome of checking a call."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, NamedTuple

import msgspec

from taintguard.policy.evidence import Failure

Verdict = Literal["allow", "ask", "block"]
Question = tuple[int | None, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """What the policy says about one call.

    Attributes:
        tool: The tool's name.
        verdict: The strictest verdict of any enforced rule.
        reasons: One sentence for each failure, with the full origins. For people and logs.
        refusal: The same for the model: fixed words and kinds of origin only. Empty if the call is allowed.
        advice: For the model: what it can still do. Empty if the call is allowed.
        would_be: The verdict if the rules in observe mode were enforced too.
        observed: As `reasons`, for the rules in observe mode.
        policy_hash: The SHA-256 of the policy file, in hex. Empty if the guard has none.
        id: Names it for ``taintguard why``.
    """

    tool: str
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    refusal: str = ""
    advice: str = ""
    would_be: Verdict = "allow"
    observed: tuple[str, ...] = ()
    policy_hash: str = ""
    id: str = field(default="", compare=False)

    def __bool__(self) -> bool:
        """`if run.check(...)` would let every call through."""
        raise TypeError('A Decision is not a boolean: write decision.verdict == "allow".')


class Finding(NamedTuple):
    rule: int | None
    failure: Failure
    otherwise: Literal["ask", "block"]
    observes: bool

    @property
    def verdict(self) -> Verdict:
        return "block" if self.failure.is_fault else self.otherwise

    @property
    def question(self) -> Question:
        """What an approval answers. Not the origins, which grow while the person thinks."""
        return self.rule, self.failure.sentence

    @property
    def explanation(self) -> Failure:
        return self.failure.about("access:" if self.rule is None else f"rule {self.rule}:")


class Meter(NamedTuple):
    """What a limit counts. Not a rule's number or size, so that editing the policy resets nothing."""

    name: str
    per: tuple[str, ...]


class Allowance(NamedTuple):
    meter: Meter
    most: Fraction
    if_exceeded: Finding


class Assessment(msgspec.Struct, frozen=True):
    """A judged call, but for its limits, which need the ledger."""

    tool: str
    policy_hash: str
    findings: list[Finding]
    allowances: list[Allowance]  # the limits that apply to it
    charges: dict[Meter, Fraction]  # what it uses if it runs, whether or not those apply
    is_countable: bool

    def open_findings(
        self, used: Mapping[Meter, Fraction | Failure], approved: Set[Question]
    ) -> list[Finding]:
        """All that stands against the call, less the asks that a person has `approved`."""
        findings = list(self.findings)
        for meter, most, finding in self.allowances:
            if isinstance(so_far := used[meter], Failure):
                findings.append(finding._replace(failure=so_far))
            elif so_far + self.charges[meter] > most:
                findings.append(finding)
        if not approved:
            return findings
        return [each for each in findings if each.verdict == "block" or each.question not in approved]

    def decision(self, findings: list[Finding]) -> Decision:
        if not findings:
            return Decision(tool=self.tool, verdict="allow", policy_hash=self.policy_hash)
        enforced = [finding for finding in findings if not finding.observes]
        verdict = _strictest(enforced)
        outcome = "was blocked by policy" if verdict == "block" else "needs a person's approval"
        explanation = "; ".join(finding.explanation.for_model() for finding in enforced)
        return Decision(
            tool=self.tool,
            verdict=verdict,
            reasons=self._reasons(enforced),
            refusal=f"The call to {self.tool} {outcome}: {explanation}." if enforced else "",
            advice=_advice(enforced) if enforced else "",
            would_be=_strictest(findings),
            observed=self._reasons(finding for finding in findings if finding.observes),
            policy_hash=self.policy_hash,
        )

    def _reasons(self, findings: Iterable[Finding]) -> tuple[str, ...]:
        return tuple(f"{self.tool} {finding.explanation.for_people()}" for finding in findings)


def _advice(findings: list[Finding]) -> str:
    remedies = dict.fromkeys(finding.failure.remedy for finding in findings)
    # Trying again is of use only if every failure has a remedy.
    first = "Do not try it again." if "" in remedies else f"To go on, {' and '.join(remedies)}."
    return f"{first} You can still use your other tools, and tell the user what was refused."


def _strictest(findings: list[Finding]) -> Verdict:
    verdicts = {finding.verdict for finding in findings}
    return "block" if "block" in verdicts else "ask" if verdicts else "allow"
