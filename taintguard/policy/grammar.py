"""Every key of a policy file. The loader and the JSON Schema for editors both come from here."""

from typing import Any

Schema = dict[str, Any]
Table = dict[str, Schema]

_TEXT: Schema = {"type": "string", "minLength": 1}
_FLAG: Schema = {"type": "boolean"}
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}


def _list(entry: Schema) -> Schema:
    return {"type": "array", "items": entry, "minItems": 1}


def _one_or_more(entry: Schema) -> Schema:
    return {"anyOf": [entry, _list(entry)]}


def _choice(*choices: str) -> Schema:
    return {"enum": list(choices)}


def _table(keys: Table, *required: str) -> Schema:
    return {"type": "object", "properties": keys, "additionalProperties": False, "required": list(required)}


def _named(entry: Schema) -> Schema:
    return {"type": "object", "additionalProperties": entry}


def _key(schema: Schema, description: str) -> Schema:
    return {"description": description, **schema}


CRITERIA: Table = {
    "from": _key(_list(_TEXT), "Origins. A value passes if it was seen in one of them."),
    "allow": _key(_list(_TEXT), "Values that pass too. * matches within one value."),
    "kind": _key(_one_or_more(_TEXT), 'The word that must introduce the value, as "file" in "file 13".'),
    "independent": _key(
        {"type": "integer", "minimum": 2},
        "How many entries of 'from' must have a trusted origin of the value.",
    ),
}
_CONDITIONS: Schema = {"$ref": "#/definitions/conditions"}
_MODE = _choice("enforce", "observe")

RULE: Table = {
    "when": _key(_choice("always", "influenced", "internal"), "Apply the rule only to such a run."),
    "after": _key(_list(_TEXT), "Apply the rule only once the run has read one of these origins."),
    "unless": _key(_CONDITIONS, "Waive the rule for a call whose arguments meet all these conditions."),
    "arg": _key(_one_or_more(_TEXT), "The arguments to test: iban, invoice.iban, items[].to."),
    "each": _key(_choice("value", "link", "host", "word"), "The parts of the argument to test."),
    **CRITERIA,
    "deny": _key(_list(_TEXT), "Values that fail, wherever they came from. * matches anything."),
    "max": _key({"type": "number"}, "The largest number that passes."),
    "calls": _key({"type": "integer", "minimum": 0}, "A limit on the number of calls."),
    "total": _key({"type": "number", "minimum": 0}, "A limit on the sum of the argument over calls."),
    "per": _key(_one_or_more(_choice("run", "principal", "day")), "What a limit is counted for."),
    "budget": _key(_TEXT, "A name under which several tools share a limit."),
    "secrets": _key(_choice("refuse", "mask"), "What becomes of a secret in the arguments."),
    "prompt_mentions": _key(
        _list(_TEXT), "The user must have said one of these. A final * matches any ending."
    ),
    "check": _key(_TEXT, "The name of a function in Guard(checks=...)."),
    "else": _key(_choice("block", "ask"), "The verdict when the rule fails."),
    "mode": _key(_MODE, "In observe mode, a failure is only recorded."),
}
FIELD: Table = {
    "path": _key(_one_or_more(_TEXT), 'The field in each record of the result. "." is the record itself.'),
    "where": _key(_CONDITIONS, "Only in records that meet all these conditions."),
    "origin": _key(_TEXT, "The origin that the field has in place of the tool's."),
    "text": _key(_FLAG, "Values inside the field have the origin too, not only the field as a whole."),
}
TOOL: Table = {
    "like": _key(_TEXT, "A tool whose settings this one has, except those that it sets itself."),
    "origin": _key(_TEXT, "The origin of its results. {url} takes a host or a slug from that argument."),
    "fields": _key(_list(_table(FIELD, "path", "origin")), "Origins for parts of its results."),
    "vouches": _key(_list(_TEXT), "Arguments that gain the tool's origin."),
    "vouches_if": _key({"anyOf": [_SCALAR, _list(_SCALAR), _CONDITIONS]}, "The result that means: verified."),
    "rules": _key(_list(_table(RULE)), "Every rule is checked, and the strictest verdict wins."),
}
ORIGIN: Table = {
    "trusted": _key(_FLAG, "No outsider and no agent can write what it says."),
    "internal": _key(_FLAG, "What it says must not become public."),
}
AGENT: Table = {
    "tools": _key({"type": "array", "items": _TEXT}, "The tools that it may use. * is a wildcard."),
}
POLICY: Table = {
    "version": _key({"enum": [1]}, "The version of the policy language."),
    "mode": _key(_MODE, "The mode of every rule that sets none."),
    "unlisted": _key(_choice("allow", "ask", "block"), "The verdict on a tool that the policy lacks."),
    "origins": _key(_named(_table(ORIGIN)), "Trust and sensitivity, by origin pattern."),
    "agents": _key(_named(_table(AGENT, "tools")), 'What each agent may use. "*" stands for all others.'),
    "tools": _key(_named(_table(TOOL)), "Origins and rules, by tool."),
}


def json_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "taintguard policy",
        **_table(POLICY, "version"),
        "definitions": {"conditions": _named({"anyOf": [_SCALAR, _list(_SCALAR), _table(CRITERIA)]})},
    }
