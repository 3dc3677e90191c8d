"""The approver that waits for `taintguard approvals`."""

from taintguard.approvers.request import ApprovalRequest

_POLL_SECONDS = 0.1


def ask_in_queue(request: ApprovalRequest) -> bool:
    """An approver that queues the call in the ledger, and waits for ``taintguard approvals`` to answer.

    If the wait ends first, the request stays for a day, and its answer goes to the next identical call.
    """
    ledger = request._ledger
    while request.is_open:
        answer = ledger.approvals.poll(request._binding, request._question, ledger.deadline())
        if answer is not None:
            return answer
        request._closed.wait(_POLL_SECONDS)
    raise TimeoutError
