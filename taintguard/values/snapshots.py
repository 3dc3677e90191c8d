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
    private: list[object]  # what a model or dataclass holds beside its fields


class _Surveyor(Walker):
    def __init__(self) -> None:
        super().__init__()
        self.objects: list[object] = []
        self.private: list[object] = []

    def walk(self, node: Any, depth: int) -> None:
        if isinstance(node, Uncopied):
            return self.walk_unsupported(node)
        if type(node) not in (str, list, dict):  # a tool may tell 1 from 1.0, or one model from another
            self.canonical.append(f"t{type(node).__qualname__}:")
        return super().walk(node, depth)

    def walk_fields(self, node: object, fields: Mapping[Any, Any], depth: int) -> None:
        if fields is not node:
            attributes = {
                **getattr(node, "__dict__", {}),
                **(getattr(node, "__pydantic_private__", None) or {}),
            }
            self.private += (value for name, value in attributes.items() if name not in fields)
        self.walk([list(pair) for pair in sorted(fields.items(), key=lambda pair: repr(pair[0]))], depth - 2)

    def walk_unsupported(self, node: object) -> None:
        self.objects.append(node)
        self.canonical.append(f"o{id(node)}:")


def survey(value: object) -> Survey:
    """Raises `ContentError` past a limit."""
    surveyor = _Surveyor()
    surveyor.walk(value, 0)
    canonical = "".join(surveyor.canonical).encode("utf-8", "surrogatepass")
    return Survey(canonical, surveyor.objects, surveyor.private)


def snapshot(value: Any) -> Any:
    """A copy of the data in `value`, around the same other objects. What cannot be copied is itself."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    try:
        _, objects, private = survey(value)
        return copy.deepcopy(value, {id(each): each for each in objects + private})
    except Exception:  # whoever waits on it must compare surveys
        return value
