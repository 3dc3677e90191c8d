"""Getting one call of a guarded tool admitted: judged, approved if need be, and counted."""

import hashlib
import secrets
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from taintguard.approvers import ApprovalRequest
from taintguard.approvers.display import name_of, values_in
from taintguard.calls import Blocking, Outcome, Step, Wait
from taintguard.errors import ContentError, GuardError, LedgerError, report
from taintguard.judging import Hearing, mask
from taintguard.ledger.approvals import Question
from taintguard.policy import Decision, Policy
from taintguard.state import RunState, Services
from taintguard.telemetry import Span
from taintguard.tools.arguments import Arguments
from taintguard.tools.blocked import Blocked
from taintguard.values.snapshots import snapshot, survey
from taintguard.witness import origins_of

# An object that is not data is known by its `id`, which means nothing to another process.
_THIS_PROCESS = secrets.token_hex(16)


def admit(
    services: Services, run: RunState, tool: str, arguments: Arguments, span: Span
) -> Generator[Step, Outcome, Policy]:
    """Raises `Blocked`, or returns the policy that allowed the call, as `arguments` now stand."""
    policy = services.policy
    approved: set[tuple[int | None, str]] = set()
    while True:
        if policy.tool(tool).rules:
            arguments.hold_still(policy.tool(tool).judged(arguments.by_name))
            arguments.replace(mask(services, policy, run, tool, arguments.by_name))
        hearing = Hearing(services, policy, run, tool, arguments.by_name, approved)
        if hearing.needs_ledger:
            (yield Blocking(partial(hearing.weigh, services.ledger.deadline(), reserve=True))).unwrap()
        decision = hearing.conclude(span)
        if decision.verdict == "allow":
            return policy
        if decision.verdict == "block" or services.approver is None:
            raise Blocked(decision)
        yield from _ask(services, policy, run, tool, arguments, decision, span)
        # While the person thought, the policy may have changed, or other calls used up a limit.
        approved.update(finding.question for finding in hearing.findings() if not finding.observes)
        policy = services.policy_file.refresh()


def _ask(
    services: Services,
    policy: Policy,
    run: RunState,
    tool: str,
    arguments: Arguments,
    ask: Decision,
    span: Span,
) -> Generator[Step, Outcome, None]:
    """Returns only if a person approved exactly these arguments."""

    def settle(answer: str) -> None:
        run.log("approval", {"tool": ask.tool, "answer": answer})
        span.set("taintguard.approval.answer", answer)

    def refuse(answer: str, sentence: str) -> NoReturn:
        settle(answer)
        raise Blocked(replace(ask, refusal=f"{ask.refusal} {sentence}")) from None

    assert services.approver is not None
    arguments.hold_still(arguments.chosen)
    try:
        request = _request(services, run, ask, arguments.chosen, _binding(policy, run, tool, arguments))
    except ContentError:
        refuse("unshowable", "Its arguments are too large to show.")
    try:
        outcome = yield Wait(services.approver, request, services.approval_timeout)
        is_late = not request.is_open
    finally:
        request._closed.set()
    if is_late or isinstance(outcome.error, TimeoutError):
        refuse("timeout", "No answer came in time.")
    if outcome.error or not isinstance(outcome.value, bool):
        error = outcome.error or GuardError("it returned neither True nor False")
        cause = error if type(error) in (GuardError, LedgerError) else type(error).__name__
        report(f"The approver failed, so the call to {ask.tool} is refused: {cause}.")
        refuse("fault", "Nobody could be asked.")
    if not outcome.value:
        refuse("declined", "The person declined.")
    with suppress(ContentError):
        if _binding(policy, run, tool, arguments) == request._binding:
            return settle("approved")
    refuse("changed", "Its arguments changed while the person was asked.")


def _request(
    services: Services, run: RunState, ask: Decision, args: dict[str, Any], binding: str
) -> ApprovalRequest:
    values = [value for name, node in args.items() for value in values_in(name_of(name), node, run)]
    return ApprovalRequest(
        tool=ask.tool,
        args={name: snapshot(value) for name, value in args.items()},
        origins={name: origins_of(run, value) for name, value in args.items()},
        reasons=ask.reasons,
        agent=run.agent,
        principal=run.principal,
        _question=Question(
            ask.tool, values, [*ask.reasons], run.id, run.agent, run.principal, ask.policy_hash
        ),
        _binding=binding,
        _ledger=services.ledger,
        _deadline=time.monotonic() + services.approval_timeout,
    )


def _binding(policy: Policy, run: RunState, tool: str, arguments: Arguments) -> str:
    """Equal only for the same call, by the same agent for the same principal."""
    call = survey([tool, run.agent, run.principal, arguments.chosen])
    if not call.objects:
        return hashlib.sha256(call.canonical).hexdigest()
    # Such objects are not copied, so what the policy reads in them must be part of what is approved.
    judged = []
    for path in policy.tool(tool).paths():
        with suppress(ContentError):
            judged.append(path.leaves(arguments.by_name))
    return hashlib.sha256(call.canonical + survey([_THIS_PROCESS, judged]).canonical).hexdigest()
