"""Holding arguments to a tool's JSON Schema, since the SDK and MCP servers validate only after the check.

They may read "yes" as true, take a field under a second name, or fill in a default: no rule would see it.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from taintguard.errors import ContentError
from taintguard.values.shapes import scalar_text

Schema = Mapping[str, Any]
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def as_read(arguments: dict[str, Any], schema: Schema) -> dict[str, Any] | None:
    """With the schema's types and defaults. None if the tool might read them in another way."""
    try:
        read: dict[str, Any] = _read(arguments, [schema], schema)
    except (ContentError, RecursionError, LookupError, TypeError, AttributeError):  # or no valid schema
        return None
    return read


def _read(value: Any, schemas: list[Any], root: Schema) -> Any:
    options = _options(schemas, root)
    if value is None or not options:
        return value
    fitting = [each for each in options if _fits(value, each)]
    if not fitting and isinstance(value, str):  # some models quote numbers
        with suppress(ValueError):
            if scalar_text(bare := json.loads(value)) == value and any(_fits(bare, o) for o in options):
                return bare
    if not fitting:
        raise ContentError("a value has another type than the schema gives")
    if isinstance(value, list):
        return [_read(each, [_entry(o, at) for o in fitting], root) for at, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    fields = {name: _read(each, [_field(o, name) for o in fitting], root) for name, each in value.items()}
    declared = fitting[0].get("properties", {}) if len(fitting) == 1 else {}
    return {n: s["default"] for n, s in declared.items() if isinstance(s, dict) and "default" in s} | fields


def _options(schemas: list[Any], root: Schema) -> list[Schema]:
    """The members of unions, each once, so that no schema takes time out of proportion."""
    options, seen, waiting = [], set(), [each for each in schemas if each is not False]
    while waiting:
        if id(schema := waiting.pop()) in seen:
            continue
        seen.add(id(schema))
        schema = schema if isinstance(schema, Mapping) else {}
        members = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        if len(parts := schema.get("allOf", ())) == 1:  # with several, none lists every field
            members += parts
        if "$ref" in schema:
            target = root
            for step in schema["$ref"].split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step]
            members.append(target)
        if "properties" in schema or not members:  # a union beside fields only adds conditions
            options.append(schema)
        else:
            waiting += members
    return options


def _fits(value: object, schema: Schema) -> bool:
    """A field that the schema does not list may be another name for one that it does."""
    kind = "integer" if isinstance(value, float) and value.is_integer() else _TYPES[type(value)]
    kinds = schema.get("type", kind)
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if isinstance(value, dict) and any(_field(schema, name) is False for name in value):
        return False
    return kind in kinds or (kind == "integer" and "number" in kinds)


def _field(schema: Schema, name: str) -> Any:
    declared = schema.get("properties", {})
    is_open = not declared or "patternProperties" in schema
    return declared.get(name, schema.get("additionalProperties") or is_open)


def _entry(schema: Schema, at: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[at] if at < len(first) else schema.get("items", True)
