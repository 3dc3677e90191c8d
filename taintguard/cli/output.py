"""What the commands print. Any text in it may be an attacker's."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from taintguard.approvers.display import visible

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"


def paint(text: str, style: str) -> str:
    wanted = os.environ.get("FORCE_COLOR") or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")
    return f"\x1b[{style}m{text}\x1b[0m" if wanted and not os.environ.get("NO_COLOR") else text


def show(as_json: bool, data: object, as_text: Callable[[], str]) -> None:
    """`data` may hold dataclasses, datetimes and sets. `as_text` must make what it quotes `visible`."""
    print(json.dumps(msgspec.to_builtins(data, order="deterministic"), indent=2) if as_json else as_text())


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(headings), *([visible("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*lines, strict=True)]
    first, *rest = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join([paint(first, BOLD), *rest])


def when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Progress:
    """On stderr: one line that changes on a terminal and, elsewhere, a line for each tenth."""

    def __init__(self, verb: str, noun: str = "row") -> None:
        self._verb, self._noun = verb, noun
        self._is_live = sys.stderr.isatty()
        self._tenth: int | None = None

    def __enter__(self) -> Callable[[int, int], None]:
        return self._show

    def _show(self, done: int, total: int) -> None:
        percent = 100 * done // total if total else 100
        line = f"{self._verb}: {done:,} of {counted(total, self._noun)} ({percent}%)"
        if self._is_live:
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        elif percent // 10 != self._tenth:
            print(line, file=sys.stderr)
        self._tenth = percent // 10

    def __exit__(self, *exception: object) -> None:
        if self._is_live and self._tenth is not None:
            print(file=sys.stderr)
