"""The Agents SDK's tools whose calls cannot be checked: those at the provider, and hand-offs."""

from collections.abc import Iterable, Iterator, Sequence

from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    Handoff,
    HostedMCPTool,
    ImageGenerationTool,
    ProgrammaticToolCallingTool,
    ShellTool,
    Tool,
    ToolSearchTool,
    WebSearchTool,
)

from taintguard.calls import Doing
from taintguard.errors import GuardError, report
from taintguard.integrations._conversation import Conversation, Request, cannot_check
from taintguard.integrations._openai.items import Item, hosted_call, parts_of
from taintguard.policy import Policy

_HOSTED = (
    CodeInterpreterTool,
    FileSearchTool,
    HostedMCPTool,
    ImageGenerationTool,
    ProgrammaticToolCallingTool,
    ToolSearchTool,
    WebSearchTool,
)
# By how the type of an item starts. A remote server's own names for its tools must give no origin.
_TOOL_OF_ITEM = {
    "code_interpreter": "code_interpreter",
    "file_search": "file_search",
    "image_generation": "image_generation",
    "mcp": "hosted_mcp",
    "program": "programmatic_tool_calling",
    "shell": "shell",
    "tool_search": "tool_search",
    "web_search": "web_search",
}
_MODELS_OWN = ("message", "reasoning", "function_call", "compaction")


def vet(agent: Agent[object], tools: Iterable[Tool], conversation: Conversation, policy: Policy) -> None:
    """Raise if anything could run that the policy means to check, and cannot."""
    for name in _unchecked_names(agent, tools):
        if policy.tool(name).rules:
            raise cannot_check(name, "it is a hand-off, or a tool of a hosted MCP server")
    for tool in (tool for tool in tools if not isinstance(tool, FunctionTool)):
        if not isinstance(tool, _HOSTED) and not (isinstance(tool, ShellTool) and tool.executor is None):
            raise GuardError(
                f"A {type(tool).__name__} runs on this machine, and taintguard cannot check its calls. "
                "Give the agent a function tool that does the same work."
            )
        conversation.expect_unrestricted(tool.name, agent.name)


def _unchecked_names(agent: Agent[object], tools: Iterable[Tool]) -> Iterator[str]:
    for each in agent.handoffs:
        yield each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
    for tool in tools:
        if isinstance(tool, HostedMCPTool):
            allowed = tool.tool_config.get("allowed_tools") or ()
            yield from allowed.get("tool_names", ()) if isinstance(allowed, dict) else allowed


def citations_in(items: Sequence[Item]) -> list[object]:
    """Those that no search in this response explains. Chat Completions shows its searches in no other way."""
    if any(item["type"] == "web_search_call" for item in items):
        return []
    parts = (part for item in items if item["type"] == "message" for part in parts_of(item))
    return [
        note for part in parts for note in part.get("annotations") or () if note["type"] == "url_citation"
    ]


def take_in(item: Item, agent: str, conversation: Conversation, policy: Policy) -> Doing[None]:
    """One item of a model's response, which may show that the provider ran a tool."""
    kind = item["type"]
    if kind in _MODELS_OWN:
        return
    chosen, results = hosted_call(item)
    tool = next((tool for start, tool in _TOOL_OF_ITEM.items() if kind.startswith(start)), None)
    if tool is None:
        return conversation.observe(results)
    for name in (tool, item.get("name")):
        if name and policy.tool(name).rules:
            report(f"{policy.shown_name(name)} was called at the provider, where its rules do not apply.")
    yield from conversation.record(Request(tool, "", chosen, agent), results)
