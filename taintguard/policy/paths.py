"""Paths into a call's arguments: `iban`, `invoice.iban`, `items[].to`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from taintguard.errors import ContentError
from taintguard.values.content import leaves_judged
from taintguard.values.disguises import squash
from taintguard.values.shapes import attributes_of, is_collection, scalar_text

PATH = re.compile(r"[\w-]+(?:\[\])*(?:\.[\w-]+(?:\[\])*)*")
_STEP = re.compile(r"[\w-]+|\[\]")


@dataclass(frozen=True, slots=True)
class ArgPath:
    text: str
    steps: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "ArgPath":
        return cls(text, tuple(_STEP.findall(text)))

    @property
    def parameter(self) -> str:
        return self.steps[0]

    def leaves(self, args: Mapping[str, Any]) -> list[str]:
        """Every leaf at this path; none if it is omitted or null. `ContentError` if it cannot be read."""
        nodes: list[Any] = [_entry(args, self.parameter)]
        for step in self.steps[1:]:
            nodes = [child for node in nodes if node is not None for child in _children(node, step)]
        return leaves_judged(nodes[0] if len(nodes) == 1 else nodes)


def _entry(mapping: Mapping[Any, Any], name: str) -> Any:
    if name in mapping:
        return mapping[name]
    # `IBAN` for `iban` is no omission: the rule is misspelt, or the call counts on a tool that ignores case.
    spelling = squash(name)
    if any(squash(scalar_text(key) or "") == spelling for key in mapping):
        raise ContentError(f"'{name}' is spelt another way in the call")
    return None


def _children(node: Any, step: str) -> list[Any]:
    if step == "[]":
        if not is_collection(node):
            raise ContentError(f"expected a list, not a {type(node).__name__}")
        return list(node)
    fields = None if scalar_text(node) is not None else attributes_of(node)
    if fields is None:
        raise ContentError(f"expected an object with '{step}', not a {type(node).__name__}")
    if isinstance(node, Mapping):
        return [_entry(node, step)]
    # An object without the field is no omission: the rule is misspelt, and would pass everything.
    if not hasattr(node, step):
        raise ContentError(f"a {type(node).__name__} has no field '{step}'")
    return [getattr(node, step)]
