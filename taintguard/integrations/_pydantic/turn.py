"""The calls of one Pydantic AI run, which is one turn of a conversation."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolDefinition, ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.output import OutputContext

from taintguard.calls import Doing, Outcome
from taintguard.errors import report
from taintguard.integrations._conversation import Conversation, Refused, Request, Results
from taintguard.integrations._pydantic.data import Given, bare_parameter, entry_of, parts_for, plain, shown
from taintguard.integrations._pydantic.history import History
from taintguard.ledger.pauses import Pause
from taintguard.policyfile import PolicyFile

Handler = Callable[[Any], Any]


class Turn:
    """A refusal is raised as `ToolFailed`, which uses up none of the tool's retries."""

    def __init__(self, conversation: Conversation, policy_file: PolicyFile, ctx: RunContext[Any]) -> None:
        self.conversation = conversation
        self.agent = ctx.agent.name if ctx.agent else None
        self.history = History(conversation, ctx.run_id, self.agent)
        self.messages = ctx.messages
        self.is_provider_at_work = False  # its tools may have run, and its response has not been read yet
        self.external: set[str] = set()  # the tools that the application runs
        self._policy_file = policy_file

    def catch_up(self) -> Doing[None]:
        yield from self.history.follow(self.messages)
        yield from self.conversation.save()

    def execute(
        self, ctx: RunContext[Any], call: ToolCallPart, tool: ToolDefinition, args: Any, handler: Handler
    ) -> Doing[Any]:
        given = Given.to_tool(args, call, tool.parameters_json_schema)
        request = self._request(call.tool_name, call.tool_call_id, given, ctx.tool_call_approved)
        # A call that awaits its answer must not run because the history came back without one.
        is_unanswered = not request.approved and self.history.is_resumed(ctx.messages)
        if is_unanswered and (earlier := (yield from self.conversation.pause_of(request.id))):
            raise _stop(earlier)
        try:
            outcome = yield from self._call(
                request, lambda args: handler(given.with_args(args)), shown, can_pause=_can_pause(ctx)
            )
        except ToolFailed as refusal:
            outcome = Outcome(error=refusal)
        if isinstance(outcome.error, CallDeferred):
            self.history.hand_over(call)
        elif isinstance(outcome.error, ApprovalRequired):
            self.history.answered.discard((request.tool, request.id))
        self.conversation.saw([entry_of(part) for part in parts_for(call, outcome)])
        return outcome.unwrap()

    def ask_early(self, call: ToolCallPart, tool: ToolDefinition, args: Any) -> Doing[None]:
        """The tool needs approval anyway, so one answer can serve both."""
        given = Given.to_tool(args, call, tool.parameters_json_schema)
        request = Request(call.tool_name, call.tool_call_id, given.args, self.agent)
        if pause := (yield from self.conversation.would_pause(request)):
            raise _stop(pause)

    def hand_over(self, call: ToolCallPart, tool: ToolDefinition, args: Any) -> Doing[None]:
        """Check a call that the application will make, and mask its arguments in place."""
        given = Given.to_tool(args, call, tool.parameters_json_schema)
        request = self._request(call.tool_name, call.tool_call_id, given)
        checked = (yield from self._call(request, dict, _nothing)).unwrap()
        if checked != given.args:
            call.args = plain(checked)  # the application is handed this very part
            args.update(given.with_args(checked))
        self.history.hand_over(call)

    def finish(
        self, ctx: RunContext[Any], context: OutputContext, output: Any, handler: Handler
    ) -> Doing[Any]:
        """Call an output function, whose result no model sees."""
        assert context.function_name
        assert context.object_def
        schema = context.object_def.json_schema
        bare = bare_parameter(output, context, schema)
        given = Given({bare: output} if bare else output, schema)

        def function(args: Mapping[str, Any]) -> Any:
            return handler(given.with_args(args)[bare] if bare else given.with_args(args))

        try:
            request = self._request(context.function_name, ctx.tool_call_id or "", given)
            outcome = yield from self._call(request, function, lambda o: o.error or Results([]))
        except ToolFailed as refusal:
            raise ModelRetry(refusal.message) from None
        return outcome.unwrap()

    def _request(self, tool: str, call_id: str, given: Given, approved: bool = False) -> Request:
        self.history.answered.add((tool, call_id))
        if misplaced := given.misplaced(self._policy_file.refresh().tool(tool).parameters()):
            name = min(misplaced)
            report(f"A call to {tool} is refused: its argument '{name}' may be under an alias or a wrapper.")
            raise ToolFailed(f"The call was refused, because its argument '{name}' cannot be checked.")
        return Request(tool, call_id, given.args, self.agent, approved)

    def _call(
        self, request: Request, tool: Handler, seen: Callable[[Outcome], object], *, can_pause: bool = False
    ) -> Doing[Outcome]:
        if self.is_provider_at_work:
            self.conversation.observe([])
        ending = yield from self.conversation.call(request, tool, seen, can_pause=can_pause)
        if isinstance(ending, Pause):
            self.history.answered.discard((request.tool, request.id))
        if isinstance(ending, Pause | Refused):
            raise _stop(ending)
        return ending.outcome


def _nothing(outcome: Outcome) -> Results:
    return Results([])


def _stop(reason: Pause | Refused) -> Exception:
    if isinstance(reason, Refused):
        return ToolFailed(reason.text)
    return ApprovalRequired({"taintguard": reason.description})


def _can_pause(ctx: Any) -> bool:
    """Otherwise `ApprovalRequired` ends the run in an error. Nothing public tells a run's own output type."""
    is_output = ctx._output_submitter.ctx.deps.output_schema.allows_deferred_tools
    return bool(is_output or ctx.root_capability._handles_deferred_tool_calls(ctx))
