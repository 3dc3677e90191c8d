"""Anyone's text inside a Markdown page of ours."""

import re

from taintguard.approvers.display import visible


def inert(text: str, *, most: int) -> str:
    """A code span on one line, with nothing hidden. Past `most` characters, it ends in "…".

    Escapes in its place would spoil an address for whoever copies it.
    """
    shown = visible(text[:most]) + "…" * (len(text) > most)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence} {shown} {fence}" if "`" in shown or not shown else f"`{shown}`"
