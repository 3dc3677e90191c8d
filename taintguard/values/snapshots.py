"""Holding an argument still between its check and its use."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from taintguard.values.content import Walker


class Uncopied:
    """Marks a live object that looks like data, such as the proxy of a dict."""

    __slots__ = ()


class Survey(NamedTuple):
    canonical: bytes  # equal only for equal data and identical other objects
    objects: list[object]  # the parts that are not data: clients, connections and the like


class _Surveyor(Walker):
    def __init__(self) -> None:
        super().__init__()
        self.objects: list[object] = []

    def walk(self, node: Any, depth: int) -> None:
        if isinstance(node, Uncopied):
            return self.walk_unsupported(node)
        if type(node) not in (str, list, dict):  # a tool may tell 1 from 1.0, or one model from another
            self.canonical.append(f"t{type(node).__qualname__}:")
        return super().walk(node, depth)

    def walk_fields(self, node: object, fields: Mapping[Any, Any], depth: int) -> None:
        self.walk([list(pair) for pair in sorted(fields.items(), key=lambda pair: repr(pair[0]))], depth - 2)

    def walk_unsupported(self, node: object) -> None:
        self.objects.append(node)
        self.canonical.append(f"o{id(node)}:")


def survey(value: object) -> Survey:
    """Raises `ContentError` past a limit."""
    surveyor = _Surveyor()
    surveyor.walk(value, 0)
    return Survey("".join(surveyor.canonical).encode("utf-8", "surrogatepass"), surveyor.objects)


def snapshot(value: Any) -> Any:
    """A copy of the data in `value`, around the same other objects. What cannot be copied is itself."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    try:
        return copy.deepcopy(value, {id(each): each for each in survey(value).objects})
    except Exception:  # whoever waits on it must compare surveys
        return value
