"""Which conversation a run of the Agents SDK belongs to, and what in its input is new."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from agents import ItemHelpers, RunState

from taintguard.calls import Blocking, Doing
from taintguard.errors import LedgerError, report
from taintguard.integrations._conversation import Conversation
from taintguard.integrations._openai.items import as_dict, is_text, mark_of, parts_of, plain, stored_in
from taintguard.ledger import Ledger
from taintguard.ledger.cells import Cell
from taintguard.ledger.records import now
from taintguard.ledger.runs import KEPT

_MOST_MARKS = 100  # of the latest items


class Opening:
    """What one run was given."""

    def __init__(self, given: Any, options: Mapping[str, Any]) -> None:
        self.state = state = given if isinstance(given, RunState) else None
        self.items = [
            *map(as_dict, stored_in(state) if state else ItemHelpers.input_to_new_input_list(given))
        ]
        session = options.get("session")
        at_provider = options.get("conversation_id") or (state and state._conversation_id)
        self.previous = options.get("previous_response_id") or (state and state._previous_response_id)
        self.own_id: str | None = (at_provider or None) if session is None else session.session_id
        self._is_hidden = bool(at_provider or self.previous)
        self._written = [item for item in self.items if item.get("role") in (None, "assistant")]

    def marks(self) -> list[str]:
        """Those by which an earlier turn may be known, the latest last."""
        if self.previous:
            return [self.previous]
        return [*map(mark_of, self._written[-_MOST_MARKS:])]

    def tell(self, conversation: Conversation) -> None:
        if self._is_hidden:
            conversation.check(None)
        # A list that may hold stored history is trusted for its last message alone.
        is_all_new = (self.own_id or self._is_hidden) and not self._written
        for item in [] if self.state else self.items if is_all_new else self.items[-1:]:
            if item.get("type", "message") != "message":
                continue
            if item.get("role") == "user":
                parts = parts_of(item)
                conversation.hear(plain([item])[0], [part.get("text") for part in parts if is_text(part)])
                if not all(map(is_text, parts)):
                    conversation.observe("")  # a file or an image is not the user's word
            elif is_all_new and item.get("role") in ("system", "developer"):
                conversation.saw(plain([item]))
        conversation.check(plain(self.items))


class Aliases:
    """Leads from a response's id, or from an item that a model wrote, to the id of its conversation."""

    def __init__(self, ledger: Ledger, principal: str | None) -> None:
        self._ledger = ledger
        self._principal = principal

    def find(self, marks: Sequence[str]) -> Doing[str | None]:
        names = self._names(marks)
        found = (yield from self._ask(self._ledger.aliases.read, names)) or {}
        return next((found[name].data.decode() for name in reversed(names) if name in found), None)

    def add(self, marks: Iterable[str], conversation_id: str) -> Doing[None]:
        cells = dict.fromkeys(self._names(marks), Cell(conversation_id.encode(), now() + KEPT))
        yield from self._ask(self._ledger.aliases.change, list(cells), lambda _: cells)

    def _names(self, marks: Iterable[str]) -> list[str]:
        return [json.dumps([self._principal, mark]) for mark in marks]

    def _ask(self, method: Any, names: list[str], *more: object) -> Doing[Any]:
        if not names:
            return None
        outcome = yield Blocking(partial(method, names, *more, self._ledger.deadline()))
        if isinstance(outcome.error, LedgerError):
            report(f"A conversation cannot be recognised, so its history is unknown: {outcome.error}.")
            return None
        return outcome.unwrap()
