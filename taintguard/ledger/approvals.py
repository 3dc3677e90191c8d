"""The queue of calls that wait for a person."""

import secrets

import msgspec

from taintguard.errors import report
from taintguard.ledger.cells import Cell, Cells, decoder, held_in
from taintguard.ledger.records import now

LIFETIME = 24 * 3600 * 1_000_000  # microseconds, for a request and then again for its answer


class Value(msgspec.Struct, frozen=True):
    """One leaf of a call's arguments. `path` and `text` are safe to print."""

    path: str
    text: str
    proven: list[str]
    suspected: list[str]
    is_default: bool = False


class Question(msgspec.Struct, frozen=True):
    """All that a person is shown."""

    tool: str
    values: list[Value]
    reasons: list[str]
    run: str
    agent: str | None
    principal: str | None
    policy_hash: str


class Entry(msgspec.Struct, frozen=True):
    id: str
    binding: str  # a digest of the call, and the name of its cell
    asked_at: int
    question: Question
    answer: bool | None = None


_decode = decoder(Entry)


class Approvals:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def poll(self, binding: str, question: Question, deadline: float) -> bool | None:
        """Take the answer for this call, so that nobody else can. With none, see that the call is queued."""
        waiting = self._cells.read([binding], deadline).get(binding)
        if waiting and _decode(waiting.data).answer is None:
            return None
        answer = None

        def take(cells: dict[str, Cell]) -> dict[str, Cell]:
            nonlocal answer
            if not cells:
                return _cells_for(Entry(secrets.token_hex(6), binding, now(), question))
            answer = _decode(cells[binding].data).answer
            return cells if answer is None else {}

        self._cells.change([binding], take, deadline)
        return answer

    def waiting(self, deadline: float) -> list[Entry]:
        """Oldest first."""
        entries = [held_in(cell, _decode) for cell in self._cells.all(deadline)]
        if damaged := entries.count(None):
            report(
                f"{damaged} queued approvals are forged, damaged or under a missing key, and are left out."
            )
        waiting = (entry for entry in entries if entry and entry.answer is None)
        return sorted(waiting, key=lambda entry: entry.asked_at)

    def answer(self, entry: Entry, approved: bool, deadline: float) -> bool:
        """False if that very request no longer waits."""
        is_waiting = False

        def put(cells: dict[str, Cell]) -> dict[str, Cell]:
            nonlocal is_waiting
            is_waiting = bool(cells) and _decode(cells[entry.binding].data) == entry
            return _cells_for(msgspec.structs.replace(entry, answer=approved)) if is_waiting else cells

        self._cells.change([entry.binding], put, deadline)
        return is_waiting


def _cells_for(entry: Entry) -> dict[str, Cell]:
    return {entry.binding: Cell(msgspec.json.encode(entry), now() + LIFETIME)}
