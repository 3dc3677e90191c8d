"""One call of the Agents SDK's runner, as a turn of a conversation."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import wrapt
from agents import Agent, FunctionTool, ModelResponse, RunConfig, RunHooks, Tool, ToolApprovalItem
from agents._run_state_agent_identity import _iter_agent_graph
from agents.run_config import CallModelData, ModelInputData, _coerce_run_config
from agents.util._approvals import parse_function_tool_arguments

from taintguard.calls import Doing, do
from taintguard.errors import GuardError
from taintguard.integrations._conversations import Conversations
from taintguard.integrations._openai import hosted
from taintguard.integrations._openai.history import Aliases, Opening
from taintguard.integrations._openai.items import as_dict, call_name, inputs_of, mark_of, plain
from taintguard.integrations._openai.tools import GuardedTool, arguments_in
from taintguard.ledger.pauses import Pause
from taintguard.ledger.records import new_id
from taintguard.state import Services

current_turn: ContextVar["Turn | None"] = ContextVar("taintguard.openai_turn", default=None)


class Turn:
    def __init__(
        self, runner: Any, services: Services, conversations: Conversations, principal: str | None
    ) -> None:
        self.runner, self.principal = runner, principal
        self._services, self._conversations = services, conversations
        self._aliases = Aliases(services.ledger, principal)
        self._outer = outer = current_turn.get()
        self._pauses: dict[str, Pause] = outer._pauses if outer else {}
        self._tools: list[GuardedTool] = []  # those that the model was last offered
        self._calls: set[object] = set()  # the ids of the calls that this turn answers
        self._marks: list[str] = []
        self._was_handed_off = False

    def open(self, agent: Agent[Any], given: Any, options: dict[str, Any]) -> Doing[dict[str, Any]]:
        """Returns the options with which to call the SDK."""
        opening = Opening(given, options)
        found = opening.own_id or (yield from self._aliases.find(opening.marks()))
        self._id: str = found or (self._outer._id if self._outer and not opening.previous else new_id())
        self._conversation = conversation = self._conversations.get(self._id, self.principal)
        for each in _iter_agent_graph(agent):
            self._vet(each, each.tools)
        yield from conversation.load()
        opening.tell(conversation)
        if opening.previous:
            self._marks.append(opening.previous)
        if opening.state:
            self._calls = {item.get("call_id") for item in opening.items}
        self.hooks = _Hooks(options.get("hooks") or RunHooks(), self)
        config = _coerce_run_config(options.get("run_config") or RunConfig())
        if not isinstance(own_filter := config.call_model_input_filter, _BeforeModel):  # else inherited
            config = dataclasses.replace(config, call_model_input_filter=_BeforeModel(own_filter))
        return {**options, "hooks": self.hooks, "run_config": config}

    @contextmanager
    def current(self) -> Iterator[None]:
        token = current_turn.set(self)
        try:
            with self._conversation.current(None):
                yield
        finally:
            current_turn.reset(token)

    def close(self, result: Any) -> Doing[dict[ToolApprovalItem, str]]:
        """`result` may be an error's details, or None. Returns what to show a person of each interruption."""
        self._conversation.saw(plain(inputs_of(getattr(result, "new_items", ()))))
        yield from self._conversation.save()
        if not self._outer or self._id != self._outer._id:
            yield from self._aliases.add(self._marks, self._id)
        descriptions = {}
        for item in getattr(result, "interruptions", ()):
            arguments = arguments_in(item.arguments or "") or {}
            name = call_name(item.agent.name, item.call_id, item.qualified_name or "", arguments)
            pause = self._pauses.get(name) or (yield from self._conversation.pause_of(name))
            descriptions[item] = pause.description if isinstance(pause, Pause) else ""
        return descriptions

    def guard(self, agent: Agent[Any], tools: Sequence[Tool]) -> list[Tool]:
        self._vet(agent, tools)
        policy_file = self._services.policy_file
        guarded = [
            GuardedTool(tool, agent.name, self._conversation, policy_file, self._pauses.__setitem__).tool
            if isinstance(tool, FunctionTool)
            else tool
            for tool in map(GuardedTool.original_of, tools)
        ]
        self._tools = [each for each in map(GuardedTool.of, guarded) if each]
        return guarded

    def _vet(self, agent: Agent[Any], tools: Sequence[Tool]) -> None:
        hosted.vet(agent, tools, self._conversation, self._services.policy_file.refresh())
        self._conversations.expect(
            {getattr(t, "qualified_name", t.name): getattr(t, "params_json_schema", None) for t in tools}
        )

    def before_model(self, shown: Sequence[object]) -> Doing[None]:
        items = plain(shown)
        # After a hand-off, the SDK or a filter may have rewritten the history, which was checked before.
        self._conversation.saw([item for item in items if self._was_handed_off or self._answers(item)])
        self._was_handed_off = False
        self._conversation.check(items)
        yield from self._conversation.save()

    def _answers(self, item: dict[str, Any]) -> bool:
        """A guarded tool's result has been taken in. Any other answer is the SDK's or the application's."""
        if item.get("type") == "mcp_approval_response":
            return item.get("approval_request_id") in self._calls
        return item.get("type") == "function_call_output" and item.get("call_id") in self._calls

    def after_model(self, agent: str, response: ModelResponse) -> Doing[None]:
        items = [*map(as_dict, response.to_input_items())]
        for item in items:
            yield from hosted.take_in(item, agent, self._conversation, self._services.policy_file.refresh())
        if citations := hosted.citations_in(items):
            self._conversation.observe(citations)
        self._conversation.saw(plain(items))
        self._calls = {item.get("call_id") or item.get("id") for item in items}
        self._marks += filter(None, [*map(mark_of, items), response.response_id])
        calls = (item for item in items if item["type"] == "function_call")
        unreadable = {c["name"] for c in calls if parse_function_tool_arguments(c["arguments"]) is None}
        for each in self._tools:
            if each.tool.name in unreadable:
                each.never_pause()
        yield from self._conversation.save()


class _BeforeModel:
    """Sees the history before the application's own filter, which may trim or rewrite it."""

    def __init__(self, own_filter: Any) -> None:
        self._own_filter = own_filter

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        if turn := current_turn.get():
            await do(turn.before_model(data.model_data.input))
        filtered = self._own_filter(data) if self._own_filter else data.model_data
        result: ModelInputData = await filtered if inspect.isawaitable(filtered) else filtered
        return result


class _Hooks(wrapt.BaseObjectProxy[Any]):
    """The application's hooks, after ours."""

    def __init__(self, hooks: Any, turn: Turn) -> None:
        super().__init__(hooks)
        self._self_turn = turn

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        await do(self._self_turn.after_model(agent.name, response))
        await self.__wrapped__.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        self._self_turn._was_handed_off = True
        await self.__wrapped__.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Tool) -> None:
        if not GuardedTool.of(tool):
            raise GuardError(
                "A tool was about to run unguarded. If an agent overrides get_all_tools, it must get every "
                "tool from Agent's own method: add them to `tools`, or in get_mcp_tools."
            )
        await self.__wrapped__.on_tool_start(context, agent, tool)
