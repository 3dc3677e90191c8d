"""A call as a person sees it. Its text is an attacker's, so nothing in it may move the cursor or hide."""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum

from taintguard.ledger.approvals import Question, Value
from taintguard.state import RunState
from taintguard.values.disguises import is_hidden, unveil
from taintguard.values.shapes import fields_of, is_collection, scalar_text
from taintguard.values.snapshots import Uncopied

_NOT_PLAIN = re.compile(r"[^ -~]")
_SELECTORS = re.compile("[\u034f\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_PADDING = re.compile(" {3,}")  # where a terminal wraps, it could make text look like a line of ours
_PLAIN_KEY = re.compile(r"[\w-]+", re.ASCII)


def visible(text: str) -> str:
    """On one line, with each control or hidden character as its escape."""
    return _NOT_PLAIN.sub(lambda match: match[0] if _shows(match[0]) else ascii(match[0])[1:-1], text)


def _shows(character: str) -> bool:
    if unicodedata.category(character) == "Mn":  # many scripts cannot be read without their marks
        return not _SELECTORS.match(character)
    return character.isprintable() and not is_hidden(character)


def _quoted(text: str) -> str:
    escaped = visible(text.replace("\\", "\\\\").replace('"', '\\"'))
    return '"' + _PADDING.sub(lambda match: rf"\x20{{{len(match[0])}}}", escaped) + '"'


def values_in(path: str, node: object, run: RunState) -> Iterator[Value]:
    """Every leaf, in full: an approval covers all of it."""
    if isinstance(node, Uncopied):
        yield Value(path, "<a wrapped store>", [], [])
    elif (text := scalar_text(node)) is not None:
        proven, suspected = run.trace(text)
        shown = text if isinstance(node, int | float) else _quoted(text)
        if isinstance(node, Enum):
            shown += f" ({visible(type(node).__name__)}.{name_of(node.name)})"
        if not text.isascii() and unveil(text) != text:
            shown += " (not plain ASCII)"
        yield Value(path, shown, sorted(proven), sorted(suspected - proven))
    elif fields := fields_of(node):
        for key, child in fields.items():
            yield from values_in(f"{path}.{name_of(key)}", child, run)
    elif is_collection(node) and node:
        for at, child in enumerate(node):
            yield from values_in(f"{path}[{at}]", child, run)
    else:
        is_blank = node is None or fields is not None or is_collection(node)
        yield Value(path, "<empty>" if is_blank else f"<a {visible(type(node).__name__)} object>", [], [])


def name_of(key: object) -> str:
    text = repr(key) if (scalar := scalar_text(key)) is None else scalar
    return text if _PLAIN_KEY.fullmatch(text) else _quoted(text)


def describe(question: Question) -> str:
    """The tool and the reasons come last, where no long argument can push them off the screen."""
    lines = []
    for value in question.values:
        lines.append(f"  {value.path} = {value.text}")
        if not value.text.startswith("<"):
            lines.append(f"      {source_of(value)}")
    who = [
        f"{role} {name}" for role, name in [("agent", question.agent), ("for", question.principal)] if name
    ]
    lines.append(f"{question.tool} needs approval" + (f" ({', '.join(who)}):" if who else ":"))
    lines += (f"  - {reason.removeprefix(f'{question.tool} ')}" for reason in question.reasons)
    return "\n".join(map(visible, ["Arguments:"] * bool(question.values) + lines))


def source_of(value: Value) -> str:
    parts = ["the tool's default"] * value.is_default + [f"from {', '.join(value.proven)}"] * bool(
        value.proven
    )
    parts += [f"resembles text in {', '.join(value.suspected)}"] * bool(value.suspected)
    return "; ".join(parts) or "written by the model"
