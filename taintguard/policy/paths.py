"""Paths into a call's arguments or a result's records: `iban`, `invoice.iban`, `items[].to`, `readers{}`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from taintguard.errors import ContentError
from taintguard.values.content import leaves_judged
from taintguard.values.disguises import squash
from taintguard.values.shapes import attributes_of, is_collection, scalar_text

PATH = re.compile(r"[\w-]+(?:\[\])*(?:\.[\w-]+(?:\[\])*)*(?:\{\})?")
ITSELF = "."
_STEP = re.compile(r"[\w-]+|\[\]|\{\}")
_ENTRIES, _KEYS = "[]", "{}"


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

    @property
    def head(self) -> "ArgPath":
        return ArgPath(self.parameter, self.steps[:1])

    @property
    def is_plural(self) -> bool:
        return _ENTRIES in self.steps or _KEYS in self.steps

    def split(self) -> tuple["ArgPath", "ArgPath"]:
        """The path to the record that holds the last name, and the rest."""
        at = max((at for at, step in enumerate(self.steps) if step not in (_ENTRIES, _KEYS)), default=0)
        return ArgPath(self.text, self.steps[:at]), ArgPath(self.text, self.steps[at:])

    def nodes(self, root: object, *, required: bool = False) -> list[Any]:
        """All that is at this path. `ContentError` if it cannot be read, or is `required` and missing."""
        nodes: list[Any] = [root]
        for step in self.steps:
            parents, nodes = nodes, []
            for node in parents:
                nodes += _children(node, step, required)
        return nodes

    def leaves(self, args: Mapping[str, Any]) -> list[str]:
        """Every leaf at this path; none if it is omitted or null. `ContentError` if it cannot be read."""
        nodes = self.nodes(args)
        return leaves_judged(nodes[0] if len(nodes) == 1 else nodes)


def _entry(mapping: Mapping[Any, Any], name: str, required: bool) -> Any:
    if name in mapping:
        return mapping[name]
    if required:
        raise ContentError(f"'{name}' is missing")
    # `IBAN` for `iban` is no omission: the rule is misspelt, or the call counts on a tool that ignores case.
    spelling = squash(name)
    if any(squash(scalar_text(key) or "") == spelling for key in mapping):
        raise ContentError(f"'{name}' is spelt another way in the call")
    return None


def _children(node: Any, step: str, required: bool) -> list[Any]:
    if node is None:
        return [None]
    if step == _ENTRIES:
        if not is_collection(node):
            raise ContentError(f"expected a list, not a {type(node).__name__}")
        return list(node)
    if type(node) is dict or isinstance(node, Mapping):
        return list(node) if step == _KEYS else [_entry(node, step, required)]
    fields = None if scalar_text(node) is not None else attributes_of(node)
    if fields is None or step == _KEYS:
        raise ContentError(f"expected an object with '{step}', not a {type(node).__name__}")
    # An object without the field is no omission: the rule is misspelt, and would pass everything.
    if step not in fields and not hasattr(node, step):
        raise ContentError(f"a {type(node).__name__} has no field '{step}'")
    return [getattr(node, step) if hasattr(node, step) else fields[step]]
