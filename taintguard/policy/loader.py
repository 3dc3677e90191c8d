"""Reading a policy file. Every mistake is an error that names the file, the key and what was expected."""

import difflib
import json
import math
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

from taintguard.errors import PolicyError
from taintguard.labels import PRINCIPAL, UNKNOWN, is_name, is_origin, kind_of
from taintguard.policy.model import PLACEHOLDER, OriginEntry, Policy, ToolPolicy
from taintguard.policy.paths import PATH, ArgPath
from taintguard.policy.patterns import AllowList, OriginPattern
from taintguard.policy.rules import Rule

MAX_FILE_SIZE = 4 * 1024 * 1024
_TYPE_NAMES = {
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "a table",
}


def load_policy(path: Path) -> Policy:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise PolicyError(f"{path}: a policy may be at most {MAX_FILE_SIZE >> 20} MiB")
        document = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise PolicyError(f"{path}: cannot read the policy: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PolicyError(f"{path}: the file is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PolicyError(f"{path}: not valid TOML: {error}") from None
    return _policy(_Node(str(path), "", document))


@dataclass(frozen=True)
class _Node:
    """A value in the file, which knows its own path."""

    file: str
    path: str
    value: Any

    def fail(self, problem: str) -> NoReturn:
        raise PolicyError(f"{self.file}: {self.path}: {problem}")

    def expect(self, holds: bool, expected: str) -> None:
        if not holds:
            self.fail(f"expected {expected}")

    def expect_type(self, kinds: tuple[type, ...], expected: str) -> Any:
        found = _TYPE_NAMES.get(type(self.value), "a date or time")
        self.expect(type(self.value) in kinds, f"{expected}, found {found}")
        return self.value

    def child(self, key: str) -> "_Node":
        shown = key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key)
        return _Node(self.file, f"{self.path}.{shown}".removeprefix("."), self.value.get(key))

    def entries(self) -> Iterator[tuple[str, "_Node"]]:
        if self.value is not None:
            yield from ((key, self.child(key)) for key in self.expect_type((dict,), "a table"))

    def table(self, *keys: str) -> Sequence["_Node"]:
        for key, node in self.entries():
            if key not in keys:
                close = difflib.get_close_matches(key.lower(), keys, n=1)
                hint = f"did you mean '{close[0]}'? " if close else ""
                node.fail(f"unknown key; {hint}expected one of {', '.join(keys)}")
        return [self.child(key) for key in keys]

    def items(self, expected: str) -> list["_Node"]:
        if self.value is None:
            return []
        self.expect(bool(self.expect_type((list,), expected)), f"{expected}, found an empty list")
        return [_Node(self.file, f"{self.path}[{at}]", item) for at, item in enumerate(self.value)]

    def text(self, is_valid: Callable[[str], object], expected: str) -> str:
        text: str = self.expect_type((str,), expected)
        self.expect(bool(is_valid(text)), expected)
        return text

    def choice(self, default: str, other: str) -> str:
        expected = f'"{default}" or "{other}"'
        return default if self.value is None else self.text(lambda text: text in (default, other), expected)

    def flag(self) -> bool | None:
        return None if self.value is None else bool(self.expect_type((bool,), "true or false"))


def _policy(root: _Node) -> Policy:
    version, origins, tools = root.table("version", "origins", "tools")
    version.expect(type(version.value) is int and version.value == 1, "version = 1 at the top of the file")
    return Policy(
        [_origin_entry(pattern, node) for pattern, node in origins.entries()],
        {name: _tool(name, node) for name, node in tools.entries()},
    )


def _origin_entry(pattern: str, node: _Node) -> OriginEntry:
    trusted, internal = node.table("trusted", "internal")
    node.expect(bool(node.value), "trusted or internal")
    return OriginEntry(_origin_pattern(_Node(node.file, node.path, pattern)), trusted.flag(), internal.flag())


def _origin_pattern(node: _Node) -> OriginPattern:
    text = node.text(
        lambda text: is_origin(text.replace("*", "x")) and not re.search(r": |[ ,]$|, |://", text),
        'an origin such as "user", "tool:get_supplier" or "web:*.acme.example"',
    )
    if kind_of(text) == UNKNOWN:
        node.fail("'unknown' is what has no proof of origin, so a policy cannot trust it or accept it")
    return OriginPattern(text)


def _arg_path(node: _Node) -> ArgPath:
    return ArgPath.parse(
        node.text(PATH.fullmatch, 'an argument such as "iban", "invoice.iban" or "items[].to"')
    )


def _tool(name: str, node: _Node) -> ToolPolicy:
    node.expect(is_name(name) and name == name.strip(), "a tool's name, with no hidden characters")
    origin, vouches, rules = node.table("origin", "vouches", "rules")
    listed = rules.items(f"a list of rules, each under [[{rules.path}]]")
    return ToolPolicy(
        origin=None if origin.value is None else _origin_template(origin),
        vouches=tuple(map(_arg_path, vouches.items('a list of arguments, such as ["iban"]'))),
        rules=tuple(_rule(number, rule) for number, rule in enumerate(listed, start=1)),
    )


def _origin_template(node: _Node) -> str:
    def is_template(text: str) -> bool:
        kind, colon, name = text.partition(":")
        filled = kind + colon + PLACEHOLDER.sub("x", name)
        paths_are_valid = all(map(PATH.fullmatch, PLACEHOLDER.findall(name)))
        return is_origin(filled) and paths_are_valid and not re.search("[{}*]", filled)

    template = node.text(is_template, 'an origin such as "mcp:crm" or "web:{url}", whose kind is fixed')
    if kind_of(template) == PRINCIPAL:
        node.fail("a result cannot be a principal's: a model could then speak as any user")
    return template


def _rule(number: int, node: _Node) -> Rule:
    when, arg, sources, allow, maximum, otherwise = node.table("when", "arg", "from", "allow", "max", "else")
    tests = [test for test in (sources, allow, maximum) if test.value is not None]
    if maximum in tests and len(tests) > 1:
        maximum.fail("cannot stand beside 'from' or 'allow'; expected a rule of its own")
    if arg.value is None and tests:
        tests[0].fail("expected 'arg' beside it, naming the argument to test")
    if arg.value is not None and not tests:
        arg.fail("expected 'from', 'allow' or 'max' beside it")
    patterns = [
        item.text(lambda text: text and text.isprintable() and text == text.strip(), "a value or a pattern")
        for item in allow.items('a list of values, such as ["*@acme.example"]')
    ]
    return Rule(
        number=number,
        only_when_influenced=when.choice("always", "influenced") == "influenced",
        otherwise="ask" if otherwise.choice("block", "ask") == "ask" else "block",
        arg=None if arg.value is None else _arg_path(arg),
        sources=tuple(map(_origin_pattern, sources.items('a list of origins, such as ["user"]'))),
        allow=AllowList(patterns) if patterns else None,
        maximum=None if maximum.value is None else _amount(maximum),
    )


def _amount(node: _Node) -> Decimal:
    amount = node.expect_type((int, float), "a number, such as 10000")
    node.expect(isinstance(amount, int) or math.isfinite(amount), "a finite number")
    return Decimal(repr(amount))
