"""What the application passed to the graph that is running.

A graph's state cannot say: whoever edits a checkpoint can plant a message, a pending input or an answer to
an interrupt. Only callbacks see the real input, and middleware cannot add one, so ours is given to every run.
"""

import re
import secrets
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.config import get_config
from langgraph.types import Command

from taintguard.integrations._conversation import Conversation
from taintguard.integrations._langchain.messages import entries_in, messages_in, plain, words_and_files
from taintguard.values.shapes import declared_fields

MARK = "taintguard_conversation"  # in the metadata of a model's message, where there is no thread
_MADE_ID = re.compile(r"langchain-[0-9a-f]{32}")  # so that a mark cannot name a thread
_TASK = "langgraph_checkpoint_ns"  # in the metadata of all that runs within a node


class Invocation:
    """One call of a graph: by the application, or by a guarded tool of `caller`. Subgraphs share it."""

    def __init__(self, given: object, caller: "Invocation | None") -> None:
        self._caller = caller
        self._resume = given.resume if isinstance(given, Command) else None
        # This sees unguarded code's input too, where a `messages` property may do anything.
        is_data = isinstance(given, dict | list) or declared_fields(given) is not None
        self._entries = entries_in(given) if is_data else []
        if self._entries and isinstance(self._entries[-1], BaseMessage | dict):
            self._entries[-1] = copy(self._entries[-1])  # a node may change it in place
        self._new_id = f"langchain-{secrets.token_hex(16)}"
        self._told: set[Conversation] = set()

    @cached_property
    def _messages(self) -> list[BaseMessage]:
        try:
            return messages_in(self._entries)
        except (ValueError, NotImplementedError):  # the input of a graph that is not a chat
            return []

    @property
    def conversation_id(self) -> str:
        """For want of a thread. A false mark gains nothing: the history is held to the run that it names."""
        if self._caller:
            return self._caller.conversation_id
        marks = (m.response_metadata.get(MARK) for m in reversed(self._messages) if isinstance(m, AIMessage))
        return next((m for m in marks if isinstance(m, str) and _MADE_ID.fullmatch(m)), self._new_id)

    def gave(self, answer: object) -> bool:
        """Whether the application passed this very object to resume with. A stored one is a copy."""
        by_id = self._resume.values() if isinstance(self._resume, dict) else ()
        return any(answer is each for each in (self._resume, *by_id)) or bool(
            self._caller and self._caller.gave(answer)
        )

    def tell(self, conversation: Conversation) -> None:
        """Only the last message is the user's turn: those before it may be stored history."""
        if conversation in self._told or not self._messages:
            return
        *earlier, last = self._messages
        if isinstance(last, HumanMessage) and "lc_source" not in last.additional_kwargs:
            words, files = words_and_files(last)
            if files:
                conversation.observe(files)
            conversation.hear(plain(last), words)
            if all(isinstance(message, SystemMessage) for message in earlier):
                conversation.saw([*map(plain, earlier)])
        self._told.add(conversation)


class Task(NamedTuple):
    """A node, or anything else that LangChain runs."""

    invocation: Invocation
    given: object


# The guarded tool call in progress: its invocation, and its node's task.
_calling: ContextVar[tuple[Invocation | None, object]] = ContextVar(
    "taintguard.calling", default=(None, None)
)


class _Watcher(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}

    def on_chain_start(
        self,
        serialized: object,
        inputs: object,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> None:
        caller, calling_task = _calling.get()
        if (metadata or {}).get(_TASK) in (None, calling_task):
            invocation = Invocation(inputs, caller)
        else:  # a node or a subgraph, whose input may come from a checkpoint
            parent = self.tasks.get(str(parent_run_id))
            invocation = parent.invocation if parent else Invocation(None, caller)
        self.tasks[str(run_id)] = Task(invocation, inputs)
        if isinstance(run_id, UUID):  # a run that is cancelled as it starts never reports its end
            weakref.finalize(run_id, self.tasks.pop, str(run_id), None)

    def on_chain_end(self, outputs: object, *, run_id: UUID, **_: Any) -> None:
        self.tasks.pop(str(run_id), None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.tasks.pop(str(run_id), None)


_watcher = _Watcher()
register_configure_hook(ContextVar("taintguard.watcher", default=_watcher), inheritable=True)


def current_task() -> Task:
    run_id = getattr(get_config().get("callbacks"), "parent_run_id", None)
    return _watcher.tasks.get(str(run_id)) or Task(Invocation(None, _calling.get()[0]), None)


@contextmanager
def calling_tool(invocation: Invocation) -> Iterator[None]:
    """A graph that is called within this is a sub-agent."""
    token = _calling.set((invocation, get_config().get("metadata", {}).get(_TASK)))
    try:
        yield
    finally:
        _calling.reset(token)
