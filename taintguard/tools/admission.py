"""Getting one call of a guarded tool admitted: judged, approved if need be, and counted."""

from collections.abc import Callable, Generator
from functools import partial

from taintguard.calls import Blocking, Outcome, Step
from taintguard.judging import Hearing, mask
from taintguard.policy import Policy
from taintguard.policy.decision import Question
from taintguard.state import RunState, Services
from taintguard.telemetry import Span
from taintguard.tools.arguments import Arguments
from taintguard.tools.asking import Asking, revoked_in
from taintguard.tools.blocked import Blocked

# Returns only if a person has approved the call.
Ask = Callable[[Asking, Span], Generator[Step, Outcome, None]]


def admit(
    services: Services,
    run: RunState,
    tool: str,
    arguments: Arguments,
    span: Span,
    *,
    ask: Ask | None = None,
    reserve: bool = True,
) -> Generator[Step, Outcome, Policy]:
    """Raises `Blocked`, or returns the policy that allowed the call, as `arguments` now stand.

    `ask` stands in if the guard has no approver. Without `reserve` it only asks, if that is needed: any
    other verdict is left for the call itself to reach and record.
    """
    if services.approver is not None:
        ask = Asking.put_to_approver
    policy = services.policy
    approved: set[Question] = set()
    revoked: list[str] = []
    while True:
        if run.descent.revocations.is_due:
            (yield Blocking(run.descent.catch_up)).unwrap()
        if approved and revoked != revoked_in(run, arguments):
            approved.clear()  # the person saw other origins
        entry = policy.tool(tool)
        arguments.follow(entry.parameters())
        if entry.rules:
            arguments.hold_still(entry.judged(arguments.by_name))
            if masked := mask(services, policy, run, tool, arguments.by_name):
                arguments.replace(masked)
                approved.clear()  # the person saw other arguments
        hearing = Hearing(services, policy, run, tool, arguments.by_name, approved)
        if entry.rules and (unplaced := arguments.unplaced):
            hearing.reject(f"its signature does not say where '{min(unplaced)}' is, so pass all by keyword")
        if hearing.needs_ledger:
            judged = entry.readings(arguments.by_name)  # an object that is not data has no copy
            (yield Blocking(partial(hearing.weigh, services.ledger.deadline(), reserve=reserve))).unwrap()
            if judged != entry.readings(arguments.by_name):
                hearing.reject("its arguments changed while its limits were counted")
        if not reserve and hearing.verdict != "ask":
            return policy
        decision = hearing.conclude(span)
        if decision.verdict == "allow":
            return policy
        if decision.verdict == "block" or ask is None:
            raise Blocked(decision)
        questions = [finding.question for finding in hearing.findings() if not finding.observes]
        revoked = revoked_in(run, arguments)
        yield from ask(Asking(services, run, tool, entry, arguments, decision, questions, revoked), span)
        # While the person thought, the policy may have changed, or other calls used up a limit.
        approved.update(questions)
        policy = services.policy_file.refresh()
