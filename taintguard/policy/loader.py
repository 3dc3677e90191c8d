"""Reading a policy."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from taintguard.labels import ISOLATED, PRINCIPAL, is_name, is_origin, kind_of
from taintguard.policy import grammar, terms
from taintguard.policy.criteria import Condition
from taintguard.policy.document import Node, parse, suggestion
from taintguard.policy.fields import Field
from taintguard.policy.model import OriginEntry, Policy, ToolPolicy
from taintguard.policy.origins import PLACEHOLDER
from taintguard.policy.paths import ITSELF, PATH, ArgPath
from taintguard.policy.patterns import ToolList
from taintguard.policy.rule_loader import load_rule


def load_policy(data: bytes, path: Path) -> Policy:
    keys = parse(data, path).table(grammar.POLICY)
    version = keys["version"]
    expected = "version = 1 at the top of the file"
    version.expect(version.expect_type((int,), expected) == 1, expected)
    mode = keys["mode"].choice(grammar.POLICY["mode"]["enum"])
    for name, node in keys["tools"].entries():
        node.expect(
            "*" not in name, "one tool's name: * is no wildcard here, so give each its own, with 'like'"
        )
    tools = {
        _name(node.holding(name)): node.table(grammar.TOOL, terms.hint_at_table)
        for name, node in keys["tools"].entries()
    }
    agents = keys["agents"]
    agents.expect(agents.value != {}, "an agent under it")
    policy = Policy(
        origins=[_origin_entry(pattern, node) for pattern, node in keys["origins"].entries()],
        tools={name: _tool(_with_model(its_keys, tools), mode) for name, its_keys in tools.items()},
        agents={_name(node.holding(name)): _agent(node) for name, node in agents.entries()},
        unlisted=keys["unlisted"].choice(grammar.POLICY["unlisted"]["enum"]),
        observes=mode == "observe",
        hash=hashlib.sha256(data).hexdigest(),
    )
    for name, node in keys["tools"].entries():
        _check_distrusted_fields(policy, name, node.child("fields"))
    return policy


def _check_distrusted_fields(policy: Policy, tool: str, node: Node) -> None:
    """In these shapes, an untrusted field's text would pass for trusted."""
    fields = policy.tool(tool).fields
    trusted = [field.path.steps for field in fields if policy.label_of(field.origin).trusted]
    for field in (field for field in fields if not policy.label_of(field.origin).trusted):
        path = field.path
        if field.where and policy.may_trust_result(tool):
            node.fail(
                f"'where' cannot take trust from '{path.text}', since a record that dodges it would keep it; "
                "distrust the tool, and use 'where' for the fields to trust"
            )
        if any(len(steps) < len(path.steps) and path.steps[: len(steps)] == steps for steps in trusted):
            node.fail(
                f"the untrusted '{path.text}' is inside a trusted field; list the trusted parts one by one"
            )


def _name(node: Node) -> str:
    return node.text(lambda name: is_name(name) and name == name.strip(), "a name with no hidden characters")


def _origin_entry(pattern: str, node: Node) -> OriginEntry:
    keys = node.table(grammar.ORIGIN)
    node.expect(node.value, "trusted or internal")
    return OriginEntry(terms.origin_pattern(node.holding(pattern)), *(keys[k].flag() for k in grammar.ORIGIN))


def _agent(node: Node) -> ToolList:
    tools = node.table(grammar.AGENT)["tools"]
    tools.expect(tools, "a list of tools")
    return ToolList(map(_name, tools.items("a list of tools", may_be_empty=True)))


def _with_model(keys: dict[str, Node], tools: Mapping[str, dict[str, Node]]) -> dict[str, Node]:
    if not (like := keys["like"]):
        return keys
    if (name := _name(like)) not in tools:
        like.fail(f"{suggestion(name, tools)}expected a tool of this policy")
    like.expect(not tools[name]["like"], "a tool that is not itself like another")
    return {key: node or tools[name][key] for key, node in keys.items()}


def _tool(keys: Mapping[str, Node], mode: str) -> ToolPolicy:
    keys["vouches_if"].expect(keys["vouches"] or not keys["vouches_if"], "'vouches' beside it")
    return ToolPolicy(
        origin=_origin_template(keys["origin"]) if keys["origin"] else None,
        fields=tuple(field for node in keys["fields"].tables("fields") for field in _fields(node)),
        vouches=tuple(map(terms.arg_path, keys["vouches"].items('a list of arguments, such as ["iban"]'))),
        vouches_if=_confirmation(keys["vouches_if"]),
        rules=tuple(load_rule(at, node, mode) for at, node in enumerate(keys["rules"].tables("rules"), 1)),
    )


def _confirmation(node: Node) -> tuple[Condition, ...]:
    if node and type(node.value) is not dict:
        return (terms.condition(ArgPath.parse(ITSELF), node),)
    return terms.conditions(node, of_result=True)


def _fields(node: Node) -> Iterator[Field]:
    keys = node.table(grammar.FIELD, terms.hint_at_table)
    keys["path"].expect(keys["path"], 'a field such as "id"')
    origin = _origin_template(keys["origin"])
    keys["origin"].expect(not PLACEHOLDER.search(origin), "a fixed origin")
    where = terms.conditions(keys["where"], of_result=True)
    for path in map(terms.field_path, keys["path"].one_or_more()):
        yield Field(path=path, where=where, origin=origin, is_text=bool(keys["text"].flag()))


def _origin_template(node: Node) -> str:
    def is_template(text: str) -> bool:
        kind, colon, name = text.partition(":")
        filled = kind + colon + PLACEHOLDER.sub("x", name)
        paths_are_valid = all(map(PATH.fullmatch, PLACEHOLDER.findall(name)))
        return is_origin(filled) and paths_are_valid and not re.search("[{}*]|: | $", filled)

    template = node.text(is_template, 'an origin such as "mcp:crm" or "web:{url}", whose kind is fixed')
    if kind_of(template) == PRINCIPAL:
        node.fail("a result cannot be a principal's: a model could then speak as any user")
    node.expect(kind_of(template) != ISOLATED, f"another kind: '{ISOLATED}' is for answers of isolated runs")
    return template
