"""A guarded copy of one of the Agents SDK's function tools. MCP tools and agents as tools are such tools."""

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from agents import FunctionTool, RunContextWrapper, Tool
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting

from taintguard.calls import Doing, Outcome, do
from taintguard.errors import ContentError
from taintguard.integrations._conversation import Conversation, Ran, Refused, Request
from taintguard.integrations._openai.items import call_name, shown_of
from taintguard.integrations._schemas import Reading, as_read
from taintguard.ledger.pauses import Pause
from taintguard.policyfile import PolicyFile

_NOT_AN_OBJECT = "The call did not run, because its arguments are not a JSON object."
_NOT_APPROVED = "The call was refused, because a person has not approved this very call. Tell the user."
_DISABLED = "The call did not run, because the tool is disabled."


def arguments_in(text: str) -> dict[str, Any] | None:
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


class _Suspended(BaseException):
    """An agent used as a tool has paused for a person, so it has no result yet."""


class GuardedTool:
    def __init__(
        self,
        tool: FunctionTool,
        agent: str,
        conversation: Conversation,
        policy_file: PolicyFile,
        on_pause: Callable[[str, Pause], None],
    ) -> None:
        self._original, self._agent, self._policy_file = tool, agent, policy_file
        self._conversation, self._on_pause = conversation, on_pause
        self._failed: set[str] = set()
        self.tool = set_function_tool_failure_error_function(_copy_of(tool), self._fail)
        self._invoke = self.tool.on_invoke_tool  # bound to the copy, so that its errors come to `_fail`
        self.tool.on_invoke_tool = self._call
        self.tool.needs_approval = self._needs_approval
        vars(self.tool)["_taintguard"] = self

    @staticmethod
    def of(tool: object) -> "GuardedTool | None":
        return getattr(tool, "_taintguard", None)

    @staticmethod
    def original_of(tool: Tool) -> Tool:
        """An agent may have been given another's guarded copy, which must not be judged twice."""
        guarded = GuardedTool.of(tool)
        return guarded._original if guarded and guarded.tool is tool else tool

    def never_pause(self) -> None:
        """Given a function to ask, the SDK pauses at any call whose arguments it cannot read."""
        self.tool.needs_approval = self._original.needs_approval

    async def _fail(self, context: Any, error: Exception) -> Any:
        """The SDK turns an error into text, which must not pass for a result that vouches for something."""
        self._failed.add(context.tool_call_id)
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._original, context=context, error=error
        )

    def _request(self, call_id: str, given: dict[str, Any]) -> tuple[Request, Reading]:
        name = self.tool.qualified_name
        reading = as_read(given, self.tool.params_json_schema, self._policy_file.refresh().tool(name))
        return Request(
            name, call_name(self._agent, call_id, name, given), reading.judged, self._agent
        ), reading

    async def _needs_approval(self, context: RunContextWrapper[Any], given: dict[str, Any], id: str) -> bool:
        with suppress(ContentError):  # the call is then refused
            request, _ = self._request(id, given)
            if pause := await do(self._conversation.would_pause(request)):
                self._on_pause(request.id, pause)
                return True
        own = await evaluate_function_tool_approval(self._original, context, json.dumps(given), id)
        return own.outcome != "invoke"

    async def _call(self, context: ToolContext[Any], text: str) -> Any:
        if (given := arguments_in(text)) is None:
            return _refuse(context, _NOT_AN_OBJECT)
        # The SDK asks this again just before a call, but only of the agent's own objects.
        if not await evaluate_needs_approval_setting(self.tool.is_enabled, context, context.agent):
            return _refuse(context, _DISABLED)
        try:
            conversation, (request, reading) = self._conversation, self._request(context.tool_call_id, given)
        except ContentError as error:
            return _refuse(context, f"The call was not made: {error}.")
        suspension = [{"suspended": request.id}]
        invoke, shown = partial(self._run, context, reading), partial(self._shown, context)
        try:
            if _is_suspended(context) and not conversation.unseen(suspension):  # admitted before it paused
                with conversation.current(self._agent):
                    result = await self._invoke(context, context.tool_arguments)
                await do(conversation.record(request, shown(Outcome(result))))
                return result
            ending = await do(self._admit(context, request, invoke, shown))
        except _Suspended:
            conversation.saw(suspension)
            return None
        if isinstance(ending, Ran):
            return ending.outcome.unwrap()
        return _refuse(context, ending.text if isinstance(ending, Refused) else _NOT_APPROVED)

    def _admit(
        self, context: ToolContext[Any], request: Request, invoke: Any, shown: Any
    ) -> Doing[Ran | Refused | Pause]:
        asked = yield from self._conversation.pause_of(request.id)
        if isinstance(asked, Refused):
            return asked
        # The SDK cannot pause from here, so nobody has seen any question but the first.
        if asked and not (asked.count == 1 and asked.binding and _is_approved_by_id(context)):
            return asked
        request = request._replace(approved=bool(asked))
        return (yield from self._conversation.call(request, invoke, shown, can_pause=request.approved))

    def _run(self, context: ToolContext[Any], reading: Reading, checked: dict[str, Any]) -> Any:
        context.tool_arguments = json.dumps(reading.after(checked))
        return self._invoke(context, context.tool_arguments)

    def _shown(self, context: ToolContext[Any], outcome: Outcome) -> object:
        if outcome.error:
            return outcome.error
        if context.tool_call_id in self._failed:
            return RuntimeError(outcome.value)
        if _is_suspended(context):
            raise _Suspended
        assert context.tool_call is not None
        return outcome.value if self.tool.output_json_schema else shown_of(context.tool_call, outcome.value)


def _copy_of(tool: FunctionTool) -> FunctionTool:
    """Each step copies every tool, and the SDK would rebuild the schema of each that is strict."""
    if type(tool) is not FunctionTool:  # its invoker may be its own method, which only a direct copy rebinds
        return copy.copy(tool)
    lax = object.__new__(FunctionTool)
    vars(lax).update(vars(tool), strict_json_schema=False)
    copied = copy.copy(lax)
    copied.strict_json_schema = tool.strict_json_schema
    return copied


def _refuse(context: ToolContext[Any], text: str) -> str:
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)  # or it would be held to the tool's output schema
    return text


def _is_approved_by_id(context: ToolContext[Any]) -> bool:
    """`is_tool_approved` would also count `always_approve`, given for another call."""
    return any(
        context._get_per_call_approval_status_for_record(record, context.tool_call_id)
        for record in context._approvals.values()
    )


def _is_suspended(context: ToolContext[Any]) -> bool:
    assert context.tool_call is not None
    nested = peek_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))
    return bool(nested and nested.interruptions)
