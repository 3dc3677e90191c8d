"""Reading one rule."""

import re
from collections.abc import Mapping
from decimal import Decimal

from taintguard.labels import KIND, is_name
from taintguard.policy import grammar, terms
from taintguard.policy.document import Node
from taintguard.policy.origins import SameSource
from taintguard.policy.paths import PATH, ArgPath
from taintguard.policy.patterns import OriginPattern
from taintguard.policy.requirements import (
    Check,
    Limit,
    Maximum,
    NoSecrets,
    Paths,
    PromptMentions,
    Requirement,
    Values,
)
from taintguard.policy.rules import Rule

_VALUE_TESTS = ("from", "allow", "deny")
_OTHER_TESTS = ("max", "calls", "total", "secrets", "prompt_mentions", "check")
# A key, and those of which it needs one beside it.
_NEEDS = {
    **dict.fromkeys((*_VALUE_TESTS, "max", "total"), ("arg",)),
    "arg": (*_VALUE_TESTS, "max", "total", "secrets"),
    "each": _VALUE_TESTS,
    "kind": ("from",),
    "independent": ("from",),
    "per": ("calls", "total"),
    "budget": ("calls", "total"),
}
_SAME_SOURCE = re.compile(rf"({KIND.pattern}):\{{({PATH.pattern})\}}")
_PHRASE = re.compile(r"[^\s*](?:[^*]*[^\s*])?\*?")


def load_rule(number: int, node: Node, default_mode: str) -> Rule:
    keys = node.table(grammar.RULE, terms.hint_at_table)
    tests = [key for key in _VALUE_TESTS if keys[key]][:1] + [key for key in _OTHER_TESTS if keys[key]]
    if len(tests) > 1:
        keys[tests[1]].fail(f"cannot stand beside '{tests[0]}'; expected a rule of its own")
    for key, companions in _NEEDS.items():
        if keys[key] and not any(keys[companion] for companion in companions):
            keys[key].fail(f"expected {' or '.join(map(repr, companions))} beside it")
    paths = tuple(dict.fromkeys(map(terms.arg_path, keys["arg"].one_or_more())))
    amounts = paths if keys["max"] or keys["total"] else ()
    return Rule(
        number=number,
        when=keys["when"].choice(grammar.RULE["when"]["enum"]),
        after=tuple(map(_source, keys["after"].items('a list of origins, such as ["tool:read_vault"]'))),
        unless=terms.conditions(keys["unless"], of_result=False, amounts=amounts),
        paths=paths,
        requirement=_requirement(tests[0], keys, paths) if tests else None,
        otherwise=keys["else"].choice(grammar.RULE["else"]["enum"]),
        observes=keys["mode"].choice(grammar.RULE["mode"]["enum"], default_mode) == "observe",
    )


def _source(node: Node) -> OriginPattern | SameSource:
    if type(node.value) is str and (match := _SAME_SOURCE.fullmatch(node.value)):
        return SameSource(match[1], ArgPath.parse(match[2]))
    return terms.origin_pattern(node)


def _requirement(test: str, keys: Mapping[str, Node], paths: Paths) -> Requirement:
    node = keys[test]
    match test:
        case "max":
            return Maximum(node.number())
        case "calls" | "total":
            return _limit(Decimal(node.count(least=0)) if test == "calls" else node.number(), node, keys)
        case "secrets":
            masks = node.choice(grammar.RULE["secrets"]["enum"]) == "mask"
            is_whole = all(len(path.steps) == 1 for path in paths)
            keys["arg"].expect(is_whole or not masks, "whole arguments to mask, not paths into them")
            return NoSecrets(masks)
        case "prompt_mentions":
            items = node.items('a list of words, such as ["book", "reserv*"]')
            expected = "a word or phrase, with * only at its end"
            return PromptMentions.any_of([item.text(_PHRASE.fullmatch, expected) for item in items])
        case "check":
            return Check(node.text(is_name, "the name of a function in Guard(checks=...)"))
    return Values(terms.criteria(keys))


def _limit(most: Decimal, node: Node, keys: Mapping[str, Node]) -> Limit:
    node.expect(most >= 0, "0 or more")
    node.expect(keys["per"], '\'per\' beside it: "run", "principal", "day", or a list of them')
    scopes = grammar.RULE["per"]["anyOf"][0]["enum"]
    chosen = {item.choice(scopes) for item in keys["per"].one_or_more()}
    return Limit(
        most=most,
        per=tuple(scope for scope in scopes if scope in chosen),
        budget=keys["budget"].text(is_name, "a name") if keys["budget"] else None,
    )
