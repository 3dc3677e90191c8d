"""Content as a canonical text to fingerprint, and as a list of leaves to trace.

Both are part of the record format: a record names a value by leaf number and offset. What a store may
change in an honest round trip (tuple to list, order of keys, model to dict) changes neither.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from enum import Enum
from typing import Any, TypeGuard

import msgspec

from taintguard.errors import ContentError
from taintguard.values.shapes import COLLECTIONS, attributes_of, declared_fields, fields_of, scalar_text

MAX_SIZE = 16 * 1024 * 1024
MAX_DEPTH = 200
_ENTRY_SIZE = 16  # what each entry of a list or dict counts towards the limit, beside its text
_OPENS_JSON = re.compile('[\ufeff \t\r\n]*+[{\\["]')

FloatRule = Callable[[float], float | None]


class JsonText(str):
    """A leaf that is JSON. Its own leaves follow it, so it counts only as a whole."""

    __slots__ = ()


class Content(msgspec.Struct, frozen=True):
    canonical: bytes
    leaves: list[str]


def flatten(item: object, *, floats: FloatRule | None = None) -> Content:
    """An item that is stored. `floats` says what the store does to a float.

    Raises `ContentError` for an unsupported type, a cycle, or content past a limit.
    """
    if _is_plain_text(item):
        return Content(f"s{len(item)}:{item}".encode("utf-8", "surrogatepass"), [item])
    walker = Walker(floats)
    walker.walk(item, 0)
    return Content("".join(walker.canonical).encode("utf-8", "surrogatepass"), _with_json(walker.leaves))


def leaves_seen(content: object) -> list[str]:
    """The leaves of something read or passed. An unsupported object shows what text it can."""
    if _is_plain_text(content):
        return [content]
    walker = _LenientWalker()
    walker.walk(content, 0)
    return _with_json(walker.leaves)


def holds_text(content: object) -> bool:
    """Whether anything in it is more than a number, a boolean or a blank. Unreadable content may be."""
    walker = _LenientWalker()
    try:
        walker.walk(content, 0)
    except ContentError:
        return True
    return walker.has_text


def leaves_judged(argument: object) -> list[str]:
    """The leaves that a rule must pass: all that the model chose, so dict keys but not field names."""
    if _is_plain_text(argument):
        return [argument]
    if type(argument) in (int, float) and (number := scalar_text(argument)):
        return [number]
    walker = _ArgumentWalker()
    walker.walk(argument, 0)
    return walker.leaves


def _is_plain_text(content: object) -> TypeGuard[str]:
    """Most content is, and needs no walk."""
    return type(content) is str and len(content) <= MAX_SIZE and not _OPENS_JSON.match(content)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ContentError(f"content is nested more than {MAX_DEPTH} levels deep, or contains itself")


def looks_like_json(text: str) -> bool:
    return _OPENS_JSON.match(text) is not None


def parse_json(text: str) -> list[Any] | None:
    """JSON text as nested lists that keep repeated keys. None if it is not JSON."""
    try:
        return [json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_keys_and_values)]
    except (ValueError, RecursionError):
        return None


def _keys_and_values(pairs: list[tuple[str, Any]]) -> list[Any]:
    return [part for pair in pairs for part in pair]


def _with_json(leaves: list[str], nesting: int = 0) -> list[str]:
    expanded: list[str] = []
    for leaf in leaves:
        inner = _json_leaves(leaf) if nesting < 4 and looks_like_json(leaf) else None
        expanded += [leaf] if inner is None else [JsonText(leaf), *_with_json(inner, nesting + 1)]
    return expanded


def _json_leaves(text: str) -> list[str] | None:
    if (parsed := parse_json(text)) is None:
        return None
    walker = Walker()
    try:
        walker.walk(parsed, 0)
    except ContentError:
        return None  # still a legal string, so it is read as plain text
    return walker.leaves


class Walker:
    def __init__(self, floats: FloatRule | None = None) -> None:
        self.canonical: list[str] = []
        self.leaves: list[str] = []
        self.has_text = False
        self._floats = floats
        self._size = 0
        self._measurer: _Measurer | None = None

    def walk(self, node: Any, depth: int) -> None:
        check_depth(depth)
        if self._floats and isinstance(node, float):
            node = self._floats(node)
        kind = type(node)
        if kind is str:
            self._leaf("s", node)
        elif kind is dict:
            self.walk_fields(node, node, depth + 1)
        elif kind is list:
            self._walk_entries(node, depth + 1)
        elif node is None:
            self.canonical.append("z")
        elif isinstance(node, Enum):
            self.walk(node.value, depth)
        elif (text := scalar_text(node)) is not None:
            self._leaf("n" if isinstance(node, int | float) else "s", text)
        elif (fields := fields_of(node)) is not None:
            self.walk_fields(node, fields, depth + 1)
        elif isinstance(node, COLLECTIONS):
            self._walk_entries(sorted(node, key=self._rank) if isinstance(node, Set) else node, depth + 1)
        else:
            self.walk_unsupported(node)

    def _walk_entries(self, entries: Collection[Any], depth: int) -> None:
        self._count(_ENTRY_SIZE * len(entries))
        self.canonical.append("[")
        for entry in entries:
            self.walk(entry, depth)
        self.canonical.append("]")

    def walk_fields(self, node: object, fields: Mapping[Any, Any], depth: int) -> None:
        self._count(_ENTRY_SIZE * len(fields))
        self.canonical.append("{")
        for key, value in sorted(fields.items(), key=lambda pair: self._rank(pair[0])):
            # JSON turns every key into a string.
            name = "null" if key is None else scalar_text(key)
            self.walk(key if name is None else name, depth)
            self.walk(value, depth)
        self.canonical.append("}")

    def walk_unsupported(self, node: object) -> None:
        raise ContentError(
            f"cannot label a {type(node).__name__}: use text, bytes, numbers, dates, lists, dicts, "
            "dataclasses or pydantic models"
        )

    def _leaf(self, tag: str, text: str) -> None:
        self._count(len(text))
        self.canonical += (tag, str(len(text)), ":", text)
        self.leaves.append(text)
        if text and tag == "s":
            self.has_text = True

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise ContentError(f"content is larger than the limit of {MAX_SIZE >> 20} MiB")

    def _rank(self, key: object) -> str:
        if (text := "null" if key is None else scalar_text(key)) is not None:
            return text
        self._measurer = self._measurer or _Measurer()
        if id(key) not in self._measurer.seen:
            self._measurer.walk(key, 0)
        return repr(key)


class _Measurer(Walker):
    """Holds content to the limits before `repr` or `str`, which have none, is given it."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[int, object] = {}  # keys, and entries of sets

    def walk_unsupported(self, node: object) -> None:
        pass

    def _rank(self, key: object) -> str:
        self.seen[id(key)] = key
        return ""


class _LenientWalker(Walker):
    def walk_unsupported(self, node: object) -> None:
        if isinstance(node, BaseException):
            _Measurer().walk(node.args, 0)
        try:
            parts: Iterable[object] = [str(node), *(attributes_of(node) or {}).values()]
        except Exception as error:
            raise ContentError(f"cannot read a {type(node).__name__} as text") from error
        for part in parts:
            if (text := scalar_text(part)) is not None:
                self._leaf("s", text)


class _ArgumentWalker(Walker):
    def walk_fields(self, node: object, fields: Mapping[Any, Any], depth: int) -> None:
        self._count(_ENTRY_SIZE * len(fields))
        declared = declared_fields(node) or {}
        for key, value in fields.items():
            if key not in declared:
                self.walk(key, depth)
            self.walk(value, depth)
