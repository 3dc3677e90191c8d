"""Keeping items from a reader. A method says how to drop entries, and whatever it leaves is judged again."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from taintguard import context
from taintguard.calls import Doing, Outcome
from taintguard.errors import WithheldError
from taintguard.labels import REVOKED
from taintguard.memory.method import MISSING, Call, Found, Method
from taintguard.memory.reading import Checked, look_up, take_in
from taintguard.memory.store import Store
from taintguard.state import RunState
from taintguard.telemetry import Span


def is_withheld(checked: Checked, run: RunState) -> bool:
    if not checked.store.withhold or checked.is_miss:
        return False
    labels = [checked.label_for(reader.principal) for reader in context.readers(run)]
    if checked.store.withhold == "untrusted":
        return not all(label.trusted for label in labels)
    # Text that is no item may quote a revoked one, and a record that cannot be had may be of one.
    may_be_revoked = checked.marks or checked.is_in_doubt or not checked.entry.readings
    return bool(may_be_revoked) or REVOKED in labels[0].origins


def refusal(store: Store, what: str) -> WithheldError:
    return WithheldError(
        f"In {store.shown_name}, which withholds {store.withhold} items, {what}. "
        "If you need it, use the store through a second proxy without `withhold`."
    )


class Withholding:
    """Of one result. Each method ends with the run having read what it may, and the rest counted."""

    def __init__(self, store: Store, call: Call, run: RunState, span: Span | None) -> None:
        self._store, self._call, self._run, self._span = store, call, run, span

    def from_result(self, method: Method, result: Any, found: list[Found]) -> Doing[Outcome]:
        entries: list[list[Found]] = []

        def listed(entry: list[Found]) -> bool:
            entries.append(entry)
            return True

        # A dry run names the entries, so that one query can judge them all.
        method.without(self._call, result, listed)
        checked = yield from look_up(self._store, [each for entry in entries for each in entry])
        in_turn = iter(checked)
        keeps = [not self._count(list(islice(in_turn, len(entry)))) for entry in entries]
        withheld = sum(len(entry) for entry, is_kept in zip(entries, keeps, strict=True) if not is_kept)
        if withheld:
            result = method.without(self._call, result, _answering(keeps))
            found = [] if result is MISSING else method.found(self._call, result)
        if withheld or len(found) != len(checked):
            checked = yield from look_up(self._store, found)
        if left := self._count(checked):
            return self.refuse("returned text that cannot be left out of its result", withheld + left)
        take_in(self._store, checked, self._run, self._span, withheld=withheld)
        if result is MISSING:
            return Outcome(error=KeyError(self._call.get(0, ["key"])))
        return Outcome(method.present(self._call, result))

    def admits(self, found: list[Found]) -> Doing[bool]:
        """For one entry of a stream."""
        checked = yield from look_up(self._store, found)
        withheld = len(checked) if self._count(checked) else 0
        take_in(self._store, [] if withheld else checked, self._run, self._span, withheld=withheld)
        return not withheld

    def refuse(self, what: str, withheld: int = 1) -> Outcome:
        take_in(self._store, [], self._run, self._span, withheld=withheld)
        error = refusal(self._store, f"{self._call.name}() was called, but {what}")
        if self._span:
            self._span.set_error(error)
        return Outcome(error=error)

    def _count(self, checked: Sequence[Checked]) -> int:
        return sum(is_withheld(each, self._run) for each in checked)


def _answering(answers: list[bool]) -> Callable[[object], bool]:
    in_turn = iter(answers)
    return lambda _: next(in_turn)
