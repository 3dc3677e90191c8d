"""The calls at which a framework has paused for a person, so that an answer covers only what was asked."""

import msgspec

from taintguard.ledger.cells import Cell, Cells, decoder
from taintguard.ledger.records import now
from taintguard.ledger.runs import KEPT


class Pause(msgspec.Struct, frozen=True):
    count: int  # how often this call has been put to a person
    description: str  # what they were last shown, as plain text that is safe in a terminal
    binding: str | None  # a digest of the call; None once its approval is used
    is_approved: bool = False  # and the call stopped half way, to be made again
    principal: str | None = None  # so that it can be erased


_decode = decoder(Pause)


class Pauses:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def find(self, call: str, deadline: float) -> Pause | None:
        cell = self._cells.read([call], deadline).get(call)
        return _decode(cell.data) if cell else None

    def pass_or_pause(
        self,
        call: str,
        binding: str,
        description: str,
        approved: bool,
        principal: str | None,
        deadline: float,
    ) -> Pause | None:
        """None if `approved` answers this very question, which nobody can then use again."""
        pause = None

        def change(cells: dict[str, Cell]) -> dict[str, Cell]:
            nonlocal pause
            last = _decode(cells[call].data) if cells else Pause(0, "", None)
            pause = (
                None
                if approved and last.binding == binding
                else Pause(last.count + 1, description, binding, principal=principal)
            )
            kept = pause or msgspec.structs.replace(last, binding=None, is_approved=False)
            return {call: Cell(msgspec.json.encode(kept), now() + KEPT)}

        self._cells.change([call], change, deadline)
        return pause

    def keep_approved(self, call: str, pause: Pause, deadline: float) -> None:
        cell = Cell(msgspec.json.encode(msgspec.structs.replace(pause, is_approved=True)), now() + KEPT)
        self._cells.change([call], lambda _: {call: cell}, deadline)
