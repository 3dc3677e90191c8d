"""The guard as a Pydantic AI capability: ``Agent(model, capabilities=[GuardCapability(guard)])``."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from taintguard.calls import do
from taintguard.errors import needs_extra
from taintguard.guard import Guard
from taintguard.integrations._conversations import Conversations

with needs_extra("pydantic-ai"):
    from pydantic_ai import CallDeferred, CallToolsNode, ModelRetry, RunContext, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import ToolCallPart
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.output import OutputContext
    from pydantic_ai.tool_manager import _ValidationDeferral

    from taintguard.integrations._pydantic.data import functions_in
    from taintguard.integrations._pydantic.turn import Handler, Turn

__all__ = ["GuardCapability"]


class GuardCapability(AbstractCapability[Any]):
    """Guards every tool of an agent, and keeps each conversation as a saved run under its `conversation_id`.

    `principal` is the end user or tenant: a string, or a function of the `RunContext`.
    """

    _turn: Turn  # each run has its own copy of the capability

    def __init__(
        self, guard: Guard, *, principal: str | Callable[[RunContext[Any]], str | None] | None = None
    ) -> None:
        self._conversations = Conversations(guard)
        self._policy_file = guard._services.policy_file
        self._principal = principal

    @classmethod
    def get_serialization_name(cls) -> None:
        """A spec file cannot hold a guard."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # nearest to what the model and the tools get

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy.copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Any]) -> Any:
        assert ctx.conversation_id is not None
        principal = self._principal(ctx) if callable(self._principal) else self._principal
        conversation = self._conversations.get(ctx.conversation_id, principal)
        turn = self._turn = Turn(conversation, self._policy_file, ctx)
        await do(conversation.load())
        turn.history.begin(ctx.messages, ctx.prompt)
        try:
            with conversation.current(turn.agent):
                return await handler()
        finally:
            await do(turn.catch_up())

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        self._turn.messages = ctx.messages  # the framework replaces the list once the run has begun
        if isinstance(node, CallToolsNode):
            await do(self._turn.catch_up())
            self._turn.is_provider_at_work = False
        return node

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        """`run_stream` hands over the calls of external tools before any hook, so the guard defers them."""
        self._turn.external = {tool.name for tool in tool_defs if tool.kind == "external"}
        return [replace(tool, kind="function") if tool.kind == "external" else tool for tool in tool_defs]

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        turn, offered = self._turn, request_context.model_request_parameters
        self._conversations.expect(
            {tool.name: tool.parameters_json_schema for tool in offered.function_tools}
        )
        for tool in offered.native_tools:
            turn.conversation.expect_unrestricted(tool.unique_id, turn.agent)
        await do(turn.history.follow(request_context.messages))
        turn.is_provider_at_work = bool(offered.native_tools)
        return request_context

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Handler,
    ) -> Any:
        """A call that is deferred from here never comes to `wrap_tool_execute`."""
        turn = self._turn
        try:
            args = await handler(args)
        except _ValidationDeferral as deferred:
            if isinstance(deferred.deferral, CallDeferred):
                await do(turn.hand_over(call, tool_def, deferred.validated_args))
            raise
        except Exception:
            turn.history.answered.add((call.tool_name, call.tool_call_id))
            raise
        if tool_def.kind == "external" or tool_def.name in turn.external:
            await do(turn.hand_over(call, tool_def, args))
            raise CallDeferred
        if tool_def.kind == "unapproved" and not ctx.tool_call_approved:
            await do(turn.ask_early(call, tool_def, args))
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Handler,
    ) -> Any:
        return await do(self._turn.execute(ctx, call, tool_def, args, handler))

    async def before_output_validate(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        if call := output_context.tool_call:
            self._turn.history.answered.add((call.tool_name, call.tool_call_id))
        return output

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        conversation, agent = self._turn.conversation, self._turn.agent
        name, definition = output_context.function_name, output_context.object_def
        if not output_context.has_function:
            return await handler(output)
        if name is None or definition is None:
            for each in functions_in(output_context):
                conversation.expect_unrestricted(
                    each, agent, "its output is text, or one of several in a single schema"
                )
            return await handler(output)
        if not ctx.partial_output:
            self._conversations.expect({name: definition.json_schema})
            return await do(self._turn.finish(ctx, output_context, output, handler))
        if conversation.restricts(name, agent):
            raise ModelRetry("The arguments are not complete.")  # the stream then skips this piece
        return await handler(output)
