"""Sessions of the OpenAI Agents SDK. Each entry of the history is an item, bound to the session's id."""

from typing import Any

from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, Scrubbed, each
from taintguard.memory.method import UNDESCRIBED, Call, Found, Method, Reading, Save


class _Add(Method):
    operation = "create_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        place = call.find(0, ["items"])
        if place is None:
            raise TypeError(f"{call.name}() takes a list of items")
        call.change(place, lambda items: [save(item, call.store.session_id) for item in items])
        return True


class _Read(Method):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        return True  # `wrapper` is the application's own context, which is not stored

    def found(self, call: Call, result: Any) -> list[Found]:
        items = result if isinstance(result, list) else [result]
        return [Found(item, [Reading(item, call.store.session_id)]) for item in items if item is not None]


class _NoSnapshot(Method):
    """A snapshot would rewrite history around the proxy. Without one, compaction uses the public methods."""

    def invoke(self, call: Call) -> None:
        return None


_METHODS = {
    "add_items": _Add(),
    **each("get_items pop_item", _Read()),
    **each("clear_session close ping run_compaction from_address from_uri from_url", NO_CONTENT),
    # The runner's own. The first two only call back into `get_items` and `add_items`.
    **each("_get_items_with_generation _add_items_with_generation", NO_CONTENT),
    **each("_defer_compaction _get_deferred_compaction_response_id", NO_CONTENT),
    "_get_compaction_snapshot": _NoSnapshot(),
    # AdvancedSQLiteSession's
    **each("delete_branch switch_to_branch store_run_usage", NO_CONTENT),
    **each("create_branch_from_content create_branch_from_turn list_branches", UNDESCRIBED),
    **each("find_turns_by_content get_conversation_by_turns get_conversation_turns", UNDESCRIBED),
    **each("get_session_usage get_tool_usage get_turn_usage", UNDESCRIBED),
}
_SETTINGS = ["session_id", "session_settings"]
KINDS = [
    Kind(
        classes=["agents.memory.session.SessionABC", "agents.memory.session.Session"],
        methods=_METHODS,
        settings=_SETTINGS,
        keeps_history=True,
    ),
    Kind(  # The server rewrites each item, and has given the session no id before its first write.
        classes=["agents.memory.openai_conversations_session.OpenAIConversationsSession"],
        methods={**_METHODS, "add_items": Scrubbed("items")},
        settings=_SETTINGS,
        keeps_history=True,
    ),
]
