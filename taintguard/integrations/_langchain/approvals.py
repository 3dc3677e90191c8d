"""Putting a call to a person with `interrupt()`, in the shapes of `HumanInTheLoopMiddleware`.

LangGraph reruns the hook on resume, and matches answers to `interrupt()` calls by their order alone.
"""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain_core.messages import AIMessage
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.types import interrupt

from taintguard.calls import Doing
from taintguard.integrations._conversation import Conversation, Ran, Refused, Request
from taintguard.integrations._langchain.invocations import Invocation, Task
from taintguard.ledger.pauses import Pause

_DECLINED = Refused("The person did not approve this call, so it did not run. Do not retry it unless asked.")


def can_ask(task: Task, asker: AIMessage | None) -> bool:
    """Not if calls share a task: they race for its answers, and are all made again when it resumes."""
    if not get_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER):
        return False
    match task.given:
        case [{"type": "tool_call"}] | {"__type": "tool_call_with_context"}:
            return True
    return asker is not None and len(asker.tool_calls) == 1


def call_with_approval(
    conversation: Conversation,
    invocation: Invocation,
    request: Request,
    call: Callable[[Request], Doing[Ran | Refused | Pause]],
) -> Doing[Ran | Refused]:
    """Raises `GraphInterrupt` to ask."""
    asked = yield from conversation.pause_of(request.id)
    if isinstance(asked, Refused):
        return asked
    approved = False
    if asked:  # before the policy is consulted, which may no longer ask
        answers = [_ask(request, asked) for _ in range(asked.count)]
        if _decision(answers[-1]) != "approve" or "reject" in map(_decision, answers):
            return _DECLINED
        approved = asked.is_approved or invocation.gave(answers[-1])
    while True:
        try:
            ending = yield from call(request._replace(approved=approved))
        except Exception as error:
            if asked and approved and will_rerun(error):
                yield from conversation.keep_approval(request.id, asked)
            raise
        if not isinstance(ending, Pause):
            return ending
        # If this returns, the answer is to an older question: it can stop the call, but not approve it.
        if _decision(_ask(request, ending)) == "reject":
            return _DECLINED
        approved = False


def will_rerun(error: Exception) -> bool:
    """Whether the tool is waiting for an answer of its own."""
    return isinstance(error, GraphInterrupt) or is_invalid_resume(error)


def _ask(request: Request, pause: Pause) -> Any:
    action = request.tool
    return interrupt(
        HITLRequest(
            action_requests=[{"name": action, "args": dict(request.args), "description": pause.description}],
            review_configs=[{"action_name": action, "allowed_decisions": ["approve", "reject"]}],
        )
    )


def _decision(answer: object) -> object:
    match answer:
        case {"decisions": [{"type": decision}]}:
            return decision
    return None
