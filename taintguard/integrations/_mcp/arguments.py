"""Servers parse and convert arguments, so a rule must be shown what the tool will get."""

import json
from collections.abc import Mapping
from typing import Any

from taintguard.errors import ContentError
from taintguard.policy.model import ToolPolicy
from taintguard.policy.requirements import Values

_MAX_DEPTH = 100  # a server never answers a message that is too deep for it to parse
_Schema = dict[str, Any]
_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def settled(
    args: Mapping[str, Any], schema: _Schema, policy: ToolPolicy, *, is_memory: bool
) -> dict[str, Any]:
    """The arguments to judge and to send. `ContentError` if the server might read one in another way."""
    result = dict(args)
    for name in args if is_memory else policy.judged(args) & args.keys():
        if isinstance(args[name], str) and (declared := _part(schema, "properties", name)) is not None:
            result[name] = _decoded(args[name], _choices([declared], schema))
    # Only a deny list passes what it does not recognise, such as `"01"` for 1 or `"yes"` for true.
    for rule in policy.rules:
        if isinstance(rule.requirement, Values) and rule.requirement.criteria.deny and not rule.observes:
            for name in (path.parameter for path in rule.paths):
                if not _fits(result.get(name), _choices([_part(schema, "properties", name)], schema), schema):
                    raise ContentError(f"'{name}' must have the type that the tool's schema gives it")
    return result


def _decoded(text: str, choices: list[_Schema]) -> Any:
    """Some clients send a list or an object as JSON text, and the SDK's server parses it."""
    shape = {"[": list, "{": dict}.get(text.lstrip()[:1])
    if shape is None or not _taking(shape, choices):
        return text
    try:
        try:
            value = json.loads(text)
        except ValueError:
            return text
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        _check_depth(value, 0)
    except (ValueError, RecursionError):
        raise ContentError("an argument is JSON text that is too deep, or not standard") from None
    return value


def _check_depth(value: Any, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(each, depth + 1)


def _fits(value: Any, choices: list[_Schema], root: _Schema) -> bool:
    """By type alone. A validator would run the server's patterns and follow its links."""
    if not (taking := _taking(type(value), choices)):
        return value is None
    if isinstance(value, list):
        inner = _choices([choice.get("items") for choice in taking], root)
        return all(_fits(each, inner, root) for each in value)
    return not isinstance(value, dict) or all(
        _fits(each, _choices([_part(choice, "properties", name) for choice in taking], root), root)
        for name, each in value.items()
    )


def _taking(shape: type, choices: list[_Schema]) -> list[_Schema]:
    def takes(types: object) -> bool:
        return types is None or any(
            t in (types if isinstance(types, list) else [types]) for t in _TYPES[shape]
        )

    return [choice for choice in choices if takes(choice.get("type"))]


def _choices(schemas: list[Any], root: _Schema) -> list[_Schema]:
    """With unions and references opened. What cannot be read takes anything."""
    choices: list[_Schema] = []
    waiting, seen = [*schemas], set()
    while waiting:
        if id(schema := waiting.pop()) in seen:
            continue
        seen.add(id(schema))
        if not isinstance(schema, dict):
            choices.append({})
        elif isinstance(reference := schema.get("$ref"), str):
            waiting.append(_part(root, *reference.split("/")[1:]))
        elif isinstance(union := schema.get("anyOf") or schema.get("oneOf"), list) and "type" not in schema:
            waiting += union
        else:
            choices.append(schema)
    return choices


def _part(schema: Any, *names: str) -> Any:
    for name in names:
        schema = schema.get(name) if isinstance(schema, dict) else None
    return schema
