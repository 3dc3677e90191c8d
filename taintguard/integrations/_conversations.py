"""The conversations of one integration, and its checks at start-up."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from taintguard import context
from taintguard.errors import report
from taintguard.forks import HeldAcrossForks
from taintguard.guard import Guard
from taintguard.integrations._conversation import Conversation
from taintguard.integrations._schemas import parameters_in
from taintguard.labels import check_name
from taintguard.state import RunState

_MOST_KEPT = 256  # any other is read from the ledger again


class Conversations(HeldAcrossForks):
    def __init__(self, guard: Guard) -> None:
        if not isinstance(guard, Guard):
            raise TypeError(f"expected a Guard, not a {type(guard).__name__}")
        super().__init__()
        self._services = guard._services
        self._kept: OrderedDict[tuple[str, str | None, RunState | None], Conversation] = OrderedDict()
        self._known_tools: set[tuple[str, tuple[str, ...] | None]] = set()

    def get(self, conversation_id: str, principal: str | None) -> Conversation:
        """It nests in the current run, if there is one. Call its `load` before relying on it."""
        if principal is not None:
            check_name(principal, "principal")
        key = (conversation_id, principal, context.parent_for_new_run())
        with self.lock:
            if conversation := self._kept.get(key):
                self._kept.move_to_end(key)
                return conversation
        conversation = Conversation(self._services, *key)  # outside the lock, since it takes its family's
        with self.lock:
            conversation = self._kept.setdefault(key, conversation)
            if len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
        return conversation

    def expect(self, schemas: Mapping[str, Mapping[str, Any] | None]) -> None:
        """Hold the policy to these tools, given with the JSON Schema of their arguments where that is known.

        Raises `PolicyError` if a rule names no parameter, and reports once each tool that is not listed.
        """
        policy_file = self._services.policy_file
        policy = policy_file.refresh()
        tools = {(name, parameters_in(schema)) for name, schema in schemas.items()} - self._known_tools
        for name, parameters in tools:
            if parameters is not None:
                policy_file.expect_parameters(name, parameters)
        self._known_tools |= tools
        if policy.hash and (unlisted := {policy.shown_name(n) for n, _ in tools if n not in policy.tools}):
            names = ", ".join(sorted(unlisted))
            report(f"The policy does not list these tools: {names}. {_FATES[policy.unlisted]}")


_FATES = {
    "allow": "Every call to them is allowed. If that is meant, list each under [tools], as name = {}.",
    "ask": "Every call to them needs approval.",
    "block": "Every call to them is blocked.",
}
