"""Holding arguments to a tool's JSON Schema, since most tools validate only after the check.

They may read "yes" as true, parse a list from text, take a field under a second name or fill in a default,
and no rule would see it.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from taintguard.errors import ContentError
from taintguard.policy.model import ToolPolicy
from taintguard.values.shapes import scalar_text

Schema = Mapping[str, Any]
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_MAX_DEPTH = 100  # an MCP server never answers a message that is too deep for it to parse
_UNREADABLE = (ContentError, RecursionError, LookupError, TypeError, AttributeError)  # or no valid schema


class Reading(NamedTuple):
    given: dict[str, Any]  # for the tool
    judged: dict[str, Any]  # for the rules: as the tool will read them, with its defaults

    def after(self, checked: Mapping[str, Any]) -> dict[str, Any]:
        """What to call the tool with. A default is left to it, unless it was masked."""
        return self.given | {name: value for name, value in checked.items() if value != self.judged[name]}


def as_read(args: Mapping[str, Any], schema: Schema, tool: ToolPolicy, *, stores: bool = False) -> Reading:
    """`ContentError` if the tool might get other values than a rule judges. `stores`: it is a memory's."""
    given, read = dict(args), defaults_in(schema) | dict(args)
    judged, is_enforced = tool.judged(args), not all(rule.observes for rule in tool.rules)
    for name, value in args.items() if judged or stores else ():
        declared = _field(schema, name) if _properties(schema) else True
        if not (stores or name in judged or declared is False):  # an unlisted name may be an alias
            continue
        given[name] = read[name] = _decoded(value, declared, schema)
        try:
            read[name] = _read(given[name], [declared], schema)
        except _UNREADABLE:
            if is_enforced:
                raise ContentError(
                    "the arguments must have the names and types in the tool's schema"
                ) from None
    return Reading(given, read)


def defaults_in(schema: Schema | None) -> dict[str, Any]:
    """What a tool uses for the arguments that a call leaves out. Rules judge those too."""
    properties = _properties(schema)
    return {
        n: each["default"]
        for n, each in properties.items()
        if isinstance(each, Mapping) and "default" in each
    }


def _properties(schema: Schema | None) -> Mapping[str, Any]:
    properties = (schema or {}).get("properties")
    return properties if isinstance(properties, Mapping) else {}


def parameters_in(schema: Schema | None) -> tuple[str, ...] | None:
    """None if the tool may take others."""
    if schema is None or "properties" not in schema or schema.get("additionalProperties"):
        return None
    return tuple(_properties(schema))


def _decoded(value: Any, declared: Any, root: Schema) -> Any:
    """Some clients send a list or an object as JSON text, and the usual MCP server parses it."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("[", "{"):
        return value
    takes_it = False
    with suppress(*_UNREADABLE):  # `_read` then fails too
        shape: object = [] if value.lstrip()[0] == "[" else {}
        takes_it = declared is not True and any(_fits(shape, each) for each in _options([declared], root))
    if not takes_it:
        return value
    try:
        parsed = json.loads(value)
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
        _check_depth(parsed, 0)
    except json.JSONDecodeError:
        return value
    except (ValueError, RecursionError):
        raise ContentError("an argument is JSON text that is too deep, or not standard") from None
    return parsed


def _check_depth(value: Any, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(each, depth + 1)


def _read(value: Any, schemas: list[Any], root: Schema) -> Any:
    options = _options(schemas, root)
    if value is None:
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
