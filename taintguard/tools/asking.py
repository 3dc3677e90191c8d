"""Putting one call to the approver, and holding the answer to exactly that call."""

import hashlib
import secrets
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

import msgspec

from taintguard.approvers import ApprovalRequest
from taintguard.approvers.display import name_of, values_in
from taintguard.calls import Outcome, Step, Wait
from taintguard.errors import ContentError, GuardError, LedgerError, report
from taintguard.labels import REVOKED
from taintguard.ledger import approvals
from taintguard.policy import Decision
from taintguard.policy.decision import Question
from taintguard.policy.model import ToolPolicy
from taintguard.state import RunState, Services
from taintguard.telemetry import Span
from taintguard.tools.arguments import Arguments
from taintguard.tools.blocked import Blocked
from taintguard.values.snapshots import snapshot, survey
from taintguard.witness import origins_of

_ENDINGS = {
    "declined": "The person declined.",
    "timeout": "No answer came in time.",
    "fault": "Nobody could be asked.",
    "changed": "Its arguments changed while the person was asked.",
    "unshowable": "Its arguments are too large to show.",
}


def revoked_in(run: RunState, arguments: Arguments) -> list[str]:
    """Empty unless a revocation has reached the run. Then also the arguments with values that it reached."""
    if REVOKED not in run.label.origins:
        return []
    return [REVOKED, *sorted(n for n, value in arguments.chosen.items() if REVOKED in origins_of(run, value))]


@dataclass(frozen=True, slots=True)
class Asking:
    services: Services
    run: RunState
    tool: str
    entry: ToolPolicy
    arguments: Arguments
    decision: Decision
    questions: Sequence[Question]
    revoked: Sequence[str]  # `revoked_in`, as the person is asked
    # An object that is not data is known by its `id`, which another may have once this call is over.
    _nonce: bytes = field(default_factory=secrets.token_bytes)

    def settle(self, span: Span, answer: str) -> None:
        self.run.log("approval", {"tool": self.decision.tool, "answer": answer})
        span.set("taintguard.approval.answer", answer)

    def refuse(self, span: Span, answer: str) -> NoReturn:
        self.settle(span, answer)
        raise Blocked(replace(self.decision, refusal=f"{self.decision.refusal} {_ENDINGS[answer]}")) from None

    def put_to_approver(self, span: Span) -> Generator[Step, Outcome, None]:
        """Returns only if a person approved exactly these arguments."""
        services, request = self.services, self.request(span)
        assert services.approver is not None
        try:
            outcome = yield Wait(services.approver, request, services.approval_timeout)
            is_late = not request.is_open
        except GeneratorExit:
            self.settle(span, "cancelled")
            raise
        finally:
            request._closed.set()
        if is_late or isinstance(outcome.error, TimeoutError):
            self.refuse(span, "timeout")
        if outcome.error or not isinstance(outcome.value, bool):
            error = outcome.error or GuardError("it returned neither True nor False")
            cause = error if type(error) in (GuardError, LedgerError) else type(error).__name__
            report(f"The approver failed, so the call to {request.tool} is refused: {cause}.")
            self.refuse(span, "fault")
        if not outcome.value:
            self.refuse(span, "declined")
        with suppress(ContentError):
            if self._binding() == request._binding:
                return self.settle(span, "approved")
        self.refuse(span, "changed")

    def request(self, span: Span) -> ApprovalRequest:
        self.arguments.hold_still(self.arguments.chosen)
        try:
            return self._request()
        except ContentError:
            self.refuse(span, "unshowable")

    def _request(self) -> ApprovalRequest:
        services, run, ask, args = self.services, self.run, self.decision, self.arguments.chosen
        binding = self._binding()  # first, for its limits
        return ApprovalRequest(
            tool=ask.tool,
            args={name: snapshot(value) for name, value in args.items()},
            origins={name: origins_of(run, value) for name, value in args.items()},
            reasons=ask.reasons,
            agent=run.agent,
            principal=run.principal,
            _question=approvals.Question(
                ask.tool, [*self._values()], [*ask.reasons], run.id, run.agent, run.principal, ask.policy_hash
            ),
            _binding=binding,
            _ledger=services.ledger,
            _deadline=time.monotonic() + services.approval_timeout,
        )

    def _values(self) -> Iterator[approvals.Value]:
        """Those that the policy reads come last, where no other argument can push them off the screen."""
        args, passed, judged = self.arguments.chosen, self.arguments.passed, self.entry.parameters()
        for name in sorted(args, key=judged.__contains__):
            for value in values_in(name_of(name), args[name], self.run):
                yield msgspec.structs.replace(value, is_default=name not in passed)
        readings = self.entry.readings(self.arguments.by_name)
        for path in dict.fromkeys(self.entry.paths()):
            name = path.parameter
            is_unshown = survey(args[name]).objects if name in args else name in self.arguments.by_name
            if is_unshown:
                for leaf in readings[path.text] or ():
                    yield from values_in(path.text, leaf, self.run)

    def _binding(self) -> str:
        """Equal only for the same call, by the same agent for the same principal, with the same reasons."""
        run, arguments = self.run, self.arguments
        call = survey([self.tool, run.agent, run.principal, self.questions, arguments.chosen, *self.revoked])
        # Neither a method's object nor one that is not data is copied, so this covers what is read in them.
        judged = survey(self.entry.readings(arguments.by_name))
        nonce = self._nonce if call.objects else b""
        return hashlib.sha256(call.canonical + judged.canonical + nonce).hexdigest()
