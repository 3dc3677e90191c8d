"""Stopping a call that later middleware has changed since it was checked.

`HumanInTheLoopMiddleware` takes another tool and other arguments from the checkpoint, which may be forged.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolRuntime


class ChangedCall(GraphBubbleUp):
    """Of that kind, so that nothing retries it or takes it for the tool's error."""


class CheckedCall(BaseCallbackHandler):
    """Callbacks are the only hook between the last middleware and the tool."""

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self._id: str | None = None
        self._expected: tuple[str, dict[str, Any]] | None = None
        self._running: UUID | None = None  # the tools that it calls are its own affair

    def expect(self, request: ToolCallRequest) -> ToolCallRequest:
        call, tool = request.tool_call, request.tool
        args = tool._filter_injected_args(call["args"]) if tool else call["args"]
        self._id, self._expected = call["id"], (call["name"], deepcopy(args))
        return request

    def on_tool_start(
        self,
        serialized: Mapping[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        inputs: Mapping[str, Any] | None = None,
        tool_call_id: str | None = None,
        **_: Any,
    ) -> None:
        if self._expected and not self._running and tool_call_id == self._id:
            args = {name: arg for name, arg in (inputs or {}).items() if not isinstance(arg, ToolRuntime)}
            if (serialized["name"], args) != self._expected:
                raise ChangedCall
            self._running = run_id

    def on_tool_end(self, output: object, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._running:
            self._running = None

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_tool_end(error, run_id=run_id)

    @contextmanager
    def enforced(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[CheckedCall | None] = ContextVar("taintguard.checked_call", default=None)
register_configure_hook(_current, inheritable=False)
