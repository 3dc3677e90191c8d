"""How a Qdrant point is cut into items. This is part of the stored format.

Qdrant merges and selects at any depth of a payload, so each value is an item, under its own path. So is each
name that a read can show with nothing in it: the point's id, a dict's, a list's, a vector's or a shard's.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from qdrant_client.local.json_path_parser import parse_json_path

from taintguard.memory.kinds import rounded

Path = tuple[str | int | None, ...]  # None stands for every entry of a list


def stored_float(number: float) -> float | None:
    """JSON has no NaN."""
    return rounded(number) if math.isfinite(number) else None


def stored_id(its_id: Any) -> Any:
    """Qdrant takes any spelling of a UUID, and returns the usual one."""
    if not isinstance(its_id, int):
        with suppress(ValueError):
            return str(UUID(str(its_id)))
    return its_id


def key_of(collection: str, its_id: Any, *path: Any) -> list[Any]:
    return [collection, stored_id(its_id), *path]


def path_of(key: str | None) -> Path:
    steps = parse_json_path(key) if key else []
    return ("payload", *(step.index if step.key is None else step.key for step in steps))


def items_in(node: Any, path: Path, *, every_name: bool = False) -> Iterator[tuple[Any, Path]]:
    """Those of a JSON value. A read needs a name only if it shows nothing under it."""
    if not isinstance(node, dict | list):
        yield node, path
        return
    if every_name or not node:
        yield None, path
    if node and isinstance(node, list) and all(isinstance(entry, int | float) for entry in node):
        yield node, path  # it may be an embedding
        return
    for step, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from items_in(child, (*path, step), every_name=every_name)


def names_beside(vector: Any, shard_key: Any) -> list[tuple[None, Path]]:
    names = [("vector", name) for name in vector if name] if isinstance(vector, Mapping) else []
    return [(None, path) for path in names + [("shard", shard_key)] * isinstance(shard_key, str)]


def paths_in(node: Any, pattern: Path, path: Path = ()) -> Iterator[Path]:
    """The paths that `pattern` names in `node`."""
    if None not in pattern:
        yield path + pattern
        return
    children = node if isinstance(node, dict) else dict(enumerate(node)) if isinstance(node, list) else {}
    for step, child in children.items():
        if step == pattern[0] or (pattern[0] is None and isinstance(step, int)):
            yield from paths_in(child, pattern[1:], (*path, step))
