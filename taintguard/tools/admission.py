"""Getting one call of a guarded tool admitted: judged, approved if need be, and counted."""

from collections.abc import Generator
from functools import partial

from taintguard.calls import Blocking, Outcome, Step
from taintguard.judging import Hearing, mask
from taintguard.policy import Policy
from taintguard.policy.decision import Question
from taintguard.state import RunState, Services
from taintguard.telemetry import Span
from taintguard.tools.arguments import Arguments
from taintguard.tools.asking import Asking
from taintguard.tools.blocked import Blocked


def admit(
    services: Services, run: RunState, tool: str, arguments: Arguments, span: Span
) -> Generator[Step, Outcome, Policy]:
    """Raises `Blocked`, or returns the policy that allowed the call, as `arguments` now stand."""
    policy = services.policy
    approved: set[Question] = set()
    while True:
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
            (yield Blocking(partial(hearing.weigh, services.ledger.deadline(), reserve=True))).unwrap()
            if judged != entry.readings(arguments.by_name):
                hearing.reject("its arguments changed while its limits were counted")
        decision = hearing.conclude(span)
        if decision.verdict == "allow":
            return policy
        if decision.verdict == "block" or services.approver is None:
            raise Blocked(decision)
        questions = [finding.question for finding in hearing.findings() if not finding.observes]
        yield from Asking(run, tool, entry, arguments, decision, questions).steps(services, span)
        # While the person thought, the policy may have changed, or other calls used up a limit.
        approved.update(questions)
        policy = services.policy_file.refresh()
