"""Guards a LangChain agent, or a LangGraph graph that is built by hand."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

from taintguard.calls import Doing, Invoke, Outcome, Steps, drive, drive_async, is_async
from taintguard.errors import ContentError, PolicyError, needs_extra, report
from taintguard.guard import Guard
from taintguard.integrations._conversation import Conversation, Ran, Refused, Request
from taintguard.integrations._conversations import Conversations
from taintguard.labels import check_name

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
    from langchain_core.tools import BaseTool
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.runtime import get_runtime
    from langgraph.types import Command

    from taintguard.integrations._langchain import messages as data
    from taintguard.integrations._langchain.approvals import call_with_approval, can_ask, will_rerun
    from taintguard.integrations._langchain.changes import ChangedCall, CheckedCall
    from taintguard.integrations._langchain.invocations import MARK, Task, calling_tool, current_task

__all__ = ["GuardMiddleware"]

_Node = TypeVar("_Node", bound=Callable[..., Any])
_Result = ToolMessage | Command[Any]
_CHANGED = "The call was changed after it was checked, so it did not run."


class _Place(NamedTuple):
    """Where a hook is running."""

    conversation: Conversation
    task: Task
    agent: str | None
    mark: str | None  # the conversation's id, if it is not a thread's


class GuardMiddleware(AgentMiddleware[Any, Any, Any]):
    """Guards every tool of an agent, and keeps each thread as one run. Put it first in `middleware`.

    `principal` is the end user or tenant, or a function that finds them in the graph's `context`.
    """

    def __init__(self, guard: Guard, *, principal: str | Callable[[Any], str | None] | None = None) -> None:
        if principal is not None and not callable(principal):
            check_name(principal, "principal")
        self._conversations = Conversations(guard)
        self._policy_file = guard._services.policy_file
        self._principal = principal

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return cast(ModelResponse[Any], drive(self._model_call(request, handler)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return cast(ModelResponse[Any], await drive_async(self._model_call(request, handler)))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        """Also for ``ToolNode(wrap_tool_call=)``."""
        return cast(_Result, drive(self._tool_call(request, handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        """Also for ``ToolNode(awrap_tool_call=)``."""
        return cast(_Result, await drive_async(self._tool_call(request, handler)))

    def model_node(self, node: _Node) -> _Node:
        """Decorates the function that calls the model in a hand-built graph. Its state has `messages`."""

        def steps(state: object, *args: Any, **kwargs: Any) -> Steps:
            place = yield from self._open()
            work = partial(node, state, *args, **kwargs)
            return (yield from _ask_model(place, data.messages_in(state), work, data.written_by_model))

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            return await drive_async(steps(*args, **kwargs))

        def guarded(*args: Any, **kwargs: Any) -> Any:
            return drive(steps(*args, **kwargs))

        return cast(_Node, wraps(node)(guarded_async if is_async(node) else guarded))

    def _open(self) -> Doing[_Place]:
        config, task, who = get_config(), current_task(), self._principal
        thread = config["configurable"].get("thread_id")
        name = task.invocation.conversation_id if thread is None else str(thread)
        conversation = self._conversations.get(name, who(get_runtime().context) if callable(who) else who)
        yield from conversation.load()
        task.invocation.tell(conversation)
        agent = config.get("metadata", {}).get("lc_agent_name")
        return _Place(conversation, task, agent, name if thread is None else None)

    def _expect(self, tools: Sequence[BaseTool | dict[str, Any]]) -> None:
        self._conversations.expect(dict(map(data.declaration_of, tools)))

    def _model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Steps:
        self._expect(request.tools)
        place = yield from self._open()
        for name, _ in map(data.declaration_of, filter(data.is_hosted, request.tools)):
            place.conversation.expect_unrestricted(name, place.agent)
            place.conversation.observe([])  # not every provider says when it has used one
        place.conversation.saw([*map(data.plain, data.repairs_in(request))])
        work = partial(handler, request)
        return (yield from _ask_model(place, request.messages, work, lambda response: response.result))

    def _tool_call(self, given: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Steps:
        try:
            self._expect(given.runtime.tools)
        except PolicyError as error:
            report(f"No tool can run: {error}")  # with `handle_tool_errors`, only the model would be told
            raise
        conversation, task, agent, _ = yield from self._open()
        call, history = given.tool_call, data.messages_in(given.state)
        # A checkpoint holds a pending call apart from its message, so either may have been edited.
        asker = next(
            (m for m in reversed(history) if isinstance(m, AIMessage) and call in m.tool_calls), None
        )
        conversation.check([*map(data.plain, history), *([] if asker else [data.plain_call(call)])])

        checked_call = CheckedCall()
        try:
            reading = data.as_received(given.tool, call["args"], self._policy_file.policy.tool(call["name"]))
        except ContentError as error:
            return (yield from _answer(conversation, call, Refused(f"The call was not made: {error}.")))

        def run_tool(checked: dict[str, Any]) -> Any:
            return handler(
                checked_call.expect(given.override(tool_call={**call, "args": reading.after(checked)}))
            )

        def shown(outcome: Outcome) -> object:
            if outcome.error and (isinstance(outcome.error, GraphBubbleUp) or will_rerun(outcome.error)):
                raise outcome.error  # control flow, and no result
            return outcome.error or data.result_in(_new_in(outcome.value, history))

        can_pause = can_ask(task, asker)
        make_call = partial(conversation.call, tool=run_tool, shown=shown, can_pause=can_pause)
        # Some models use a call's id again in a later turn.
        last = next((m.id for m in reversed(history) if isinstance(m, AIMessage)), None)
        request = Request(call["name"], json.dumps([last, call["id"]]), reading.judged, agent)
        try:
            with calling_tool(task.invocation), checked_call.enforced():
                ending = yield from (
                    call_with_approval(conversation, task.invocation, request, make_call)
                    if can_pause
                    else make_call(request)
                )
        except ChangedCall:
            report("Later middleware changed a call after it was checked, so it is refused. List that first.")
            ending = Refused(_CHANGED)
        except Exception as error:
            ending = Ran(Outcome(error=error))
        assert isinstance(ending, Ran | Refused)
        return (yield from _answer(conversation, call, ending))


def _answer(conversation: Conversation, call: Mapping[str, Any], ending: Ran | Refused) -> Steps:
    if isinstance(ending, Ran):
        outcome = ending.outcome
    else:
        outcome = Outcome(
            ToolMessage(ending.text, name=call["name"], tool_call_id=call["id"], status="error")
        )
    conversation.saw([*map(data.plain, data.messages_in(outcome.value))])
    yield from conversation.save()
    return outcome


def _ask_model(
    place: _Place,
    history: Sequence[BaseMessage],
    work: Callable[[], Any],
    written: Callable[[Any], Sequence[BaseMessage]],
) -> Steps:
    conversation = place.conversation
    conversation.check([*map(data.plain, history)])
    with conversation.current(place.agent):
        outcome = yield Invoke(work)
    for message in [] if outcome.error else written(outcome.value):
        if hosted := data.hosted_results_in(message):
            conversation.observe(hosted)
        if place.mark:
            message.response_metadata[MARK] = place.mark
        conversation.saw([data.plain(message)])
    yield from conversation.save()
    return outcome


def _new_in(result: object, history: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A hand-off returns the history beside its own answer, and that must not gain the tool's origin."""
    old = {message.id for message in history}
    return [message for message in data.messages_in(result) if message.id is None or message.id not in old]
