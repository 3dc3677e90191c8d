"""Reading the terms that rules and tools share: origins, paths, criteria and conditions."""

import re
from collections.abc import Collection, Mapping

from taintguard.labels import ISOLATED, REVOKED, UNKNOWN, is_origin, kind_of
from taintguard.policy import grammar
from taintguard.policy.criteria import Condition, Criteria
from taintguard.policy.document import Node
from taintguard.policy.paths import ITSELF, PATH, ArgPath
from taintguard.policy.patterns import AllowList, DenyList, OriginPattern
from taintguard.values.kinds import AMOUNT
from taintguard.values.shapes import scalar_text


def origin_pattern(node: Node) -> OriginPattern:
    text = node.text(
        lambda text: is_origin(text.replace("*", "x")) and not re.search(r": |[ ,]$|, |://|[{}]", text),
        'an origin such as "user", "tool:get_supplier" or "web:*.acme.example"',
    )
    if kind_of(text) in (UNKNOWN, ISOLATED, REVOKED):
        node.fail(f"'{kind_of(text)}' has no proof of origin, so a policy cannot trust it or accept it")
    return OriginPattern(text)


def arg_path(node: Node) -> ArgPath:
    expected = 'an argument such as "iban", "invoice.iban" or "items[].to"'
    return ArgPath.parse(node.text(PATH.fullmatch, expected))


def field_path(node: Node) -> ArgPath:
    expected = 'a field such as "id", "messages[].to" or ".". A list of records needs no [] before it'
    return ArgPath.parse(node.text(lambda text: text == ITSELF or PATH.fullmatch(text), expected))


def pattern(node: Node) -> str:
    return node.text(
        lambda text: text and text.isprintable() and text == text.strip(), "a value or a pattern"
    )


def criteria(keys: Mapping[str, Node], *, default_kinds: tuple[str, ...] = ()) -> Criteria:
    sources = tuple(map(origin_pattern, keys["from"].items('a list of origins, such as ["user"]')))
    for key in ("kind", "independent"):
        keys[key].expect(sources or not keys[key], "'from' beside it")
    allow, deny = (
        [pattern(item) for item in keys[key].items('a list of values, such as ["*@acme.example"]')]
        if key in keys
        else []
        for key in ("allow", "deny")
    )
    kinds = [
        item.text(re.compile(r"\w+").fullmatch, 'one word, such as "file"').lower()
        for item in keys["kind"].one_or_more()
    ]
    independent = keys["independent"].count(least=2) if keys["independent"] else 1
    if independent > 1 and independent > len({source.text for source in sources}):
        keys["from"].fail(f"expected {independent} different entries: each counts as one origin at most")
    return Criteria(
        sources=sources,
        allow=AllowList(allow) if allow else None,
        deny=DenyList(deny) if deny else None,
        kinds=tuple(kinds) or default_kinds,
        independent=independent,
        each=keys["each"].choice(grammar.RULE["each"]["enum"]) if "each" in keys else "value",
    )


def conditions(node: Node, *, of_result: bool, amounts: Collection[ArgPath] = ()) -> tuple[Condition, ...]:
    """A condition on one of `amounts` needs an amount, unless it names another kind."""
    found = []
    for key, test in node.entries():
        path = (field_path if of_result else arg_path)(test.holding(key))
        found.append(condition(path, test, default_kinds=(AMOUNT,) if path in amounts else ()))
    node.expect(found or not node, 'a condition, such as { status = "sent" }')
    return tuple(found)


def condition(path: ArgPath, node: Node, *, default_kinds: tuple[str, ...] = ()) -> Condition:
    if type(node.value) is dict:
        keys = node.table(grammar.CRITERIA, _hint_at_quotes)
        node.expect(keys["from"] or keys["allow"], "'from' or 'allow'")
        return Condition(path, criteria(keys, default_kinds=default_kinds))
    scalars = (str, int, float, bool)
    items = [item.holding(scalar_text(item.expect_type(scalars, "a value"))) for item in node.one_or_more()]
    return Condition(path, Criteria(allow=AllowList(map(pattern, items))))


def _hint_at_quotes(key: str) -> str:
    return 'a path with a dot needs quotes, as in "owner.email"; otherwise '


def hint_at_table(key: str) -> str:
    """In TOML, a key belongs to the last header above it."""
    if key in grammar.POLICY:
        return "put it at the top of the file; here "
    if key in grammar.TOOL:
        return "put it under the tool's own header, above its rules; here "
    return "put it under a header [[tools.<name>.rules]]; here " if key in grammar.RULE else ""
