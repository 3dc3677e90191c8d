"""Anyone's text inside a Markdown page of ours."""

import re

from taintguard.approvers.display import visible

# Markup, entities, table cells and maths; then what makes a bare link, a list item or a heading's underline.
_ACTIVE = re.compile(r"[\\`*_\[\]<>&#|~$@{}]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)", re.IGNORECASE)


def inert(text: str, *, most: int) -> str:
    """On one line, with no markup or link and nothing hidden. Past `most` characters, it ends in "…"."""
    shown = visible(text[:most]).strip()
    return _ACTIVE.sub(r"\\\g<0>", shown) + "…" * (len(text) > most)
