"""Holding the messages of one Pydantic AI run to its conversation."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic_ai import messages as m

from taintguard.calls import Doing
from taintguard.integrations._conversation import Conversation, Request
from taintguard.integrations._pydantic.data import entries_of, entry_of, plain, result_in, words_and_files

# The words of the application, the framework or the model, which bring in nothing from outside.
_OWN = (
    str,
    m.BaseToolCallPart,
    m.CapabilityLoadDeltaPart,
    m.CompactionPart,
    m.FilePart,
    m.InstructionBaselinePart,
    m.InstructionCapabilityPart,
    m.InstructionDeltaPart,
    m.ModelSettingsDeltaPart,
    m.RetryFeedbackPart,
    m.SystemPromptPart,
    m.TextPart,
    m.ThinkingPart,
    m.ToolAvailabilityDeltaPart,
)


class History:
    def __init__(self, conversation: Conversation, run_id: str | None, agent: str | None) -> None:
        self._conversation = conversation
        self._run_id = run_id
        self._agent = agent
        self._began = datetime.now(UTC)
        self.answered: set[tuple[str, str]] = set()  # by tool and id, calls whose results need no more label

    def begin(self, messages: Sequence[m.ModelMessage], prompt: str | Sequence[m.UserContent] | None) -> None:
        self._conversation.check([entry for _, _, entry in entries_of(messages)])
        if prompt is not None:
            words, files = words_and_files(prompt)
            self._conversation.hear(entry_of(m.UserPromptPart(prompt)), words)
            if files:
                self._conversation.observe(files)

    def is_resumed(self, messages: Sequence[m.ModelMessage]) -> bool:
        """Whether the calls now being made came with the history."""
        last = next((each for each in reversed(messages) if isinstance(each, m.ModelResponse)), None)
        return last is not None and last.run_id != self._run_id

    def hand_over(self, call: m.ToolCallPart) -> None:
        """The policy has allowed this call, whose result will come from elsewhere."""
        self.answered.discard((call.tool_name, call.tool_call_id))
        self._conversation.saw([entry_of(call), _receipt(call)])

    def follow(self, messages: Sequence[m.ModelMessage]) -> Doing[None]:
        """Label what this run has added. Anything else that is new is unknown."""
        conversation, others = self._conversation, []
        calls: dict[tuple[str, str], m.BaseToolCallPart] = {}
        for message, part, entry in entries_of(messages):
            if isinstance(part, m.BaseToolCallPart):
                calls[part.tool_name, part.tool_call_id] = part
            if message.run_id != self._run_id and not self._is_fresh_prompt(part):
                others.append(entry)
            elif conversation.unseen([entry]):
                if isinstance(part, m.BaseToolReturnPart):
                    yield from self._take_result(part, calls.get((part.tool_name, part.tool_call_id)))
                elif not isinstance(part, _OWN):
                    conversation.observe(entry)
                elif isinstance(part, m.TextPart) and part.citations:  # a search that no part reports
                    conversation.observe(plain(part.citations))
                conversation.saw([entry])
        conversation.check(others)

    def _is_fresh_prompt(self, part: object) -> bool:
        """The framework writes a dynamic or reinjected system prompt into an earlier run's message."""
        if not isinstance(part, m.SystemPromptPart):
            return False
        return self._began <= part.timestamp.astimezone(UTC) <= datetime.now(UTC)

    def _take_result(self, part: m.BaseToolReturnPart, call: m.BaseToolCallPart | None) -> Doing[None]:
        conversation = self._conversation
        request = Request(part.tool_name, part.tool_call_id, call.args_as_dict() if call else {}, self._agent)
        if not isinstance(part, m.ToolReturnPart):
            yield from conversation.record(request, result_in(part))
        elif (request.tool, request.id) in self.answered or _never_ran(part):
            return
        elif call and not conversation.unseen([_receipt(call)]):
            yield from conversation.record(request, result_in(part), is_counted=True)
        else:
            conversation.observe(plain(part.content))


def _receipt(call: m.BaseToolCallPart) -> object:
    return {"allowed": entry_of(call)}


def _never_ran(part: m.ToolReturnPart) -> bool:
    is_unknown = part.retry is not None and part.retry.cause in ("unknown_tool", "unavailable_tool")
    return is_unknown or part.outcome in ("denied", "skipped")
