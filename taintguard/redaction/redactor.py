"""Replacing secrets while keeping the shape of the content."""

import copy
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, AnyStr

from taintguard.redaction.names import (
    holds_secret,
    is_password_name,
    is_secret_name,
    name_within,
    names_next_entry,
)
from taintguard.redaction.personal import find_cards, find_national_ids
from taintguard.redaction.secrets import find_secrets
from taintguard.values.content import check_depth, looks_like_json, parse_json
from taintguard.values.places import MASK, Span
from taintguard.values.shapes import BYTES, COLLECTIONS, fields_of, is_pydantic, scalar_text

_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[\[\]{}]|-?[0-9][0-9.eE+-]*+')


class Redactor:
    """Finds secrets by their shape or their field's name, and puts ``[redacted]`` in their place.

    Args:
        patterns: Regular expressions for secrets of your own, on top of the built-in rules.
        cards: Also redact payment card numbers.
        national_ids: Also redact US social security and UK national insurance numbers.
    """

    def __init__(
        self,
        *,
        patterns: Iterable[str | re.Pattern[str]] = (),
        cards: bool = False,
        national_ids: bool = False,
    ) -> None:
        if isinstance(patterns, str | re.Pattern):
            raise TypeError("patterns must be a list of regular expressions")
        self._finders = [_finder(pattern, number) for number, pattern in enumerate(patterns)]
        self._finders += [find_cards] * cards + [find_national_ids] * national_ids

    def redact(self, content: Any) -> Any:
        """`content` without its secrets, in the same types. The caller's object is never changed.

        What holds no secret is returned itself, so ``redact(content) is content`` means nothing was found.
        """
        return self._redact(content, "", 0)

    def _redact(self, node: Any, name: str, depth: int) -> Any:
        check_depth(depth)
        if type(node) is str:
            return node if (clean := self._redact_string(node, name, depth)) == node else clean
        if node is None or isinstance(node, bool):
            return node
        if (text := scalar_text(node)) is not None:
            is_number = isinstance(node, int | float)
            clean = self._redact_number(text, name) if is_number else self._redact_string(text, name, depth)
            if clean == text:
                return node
            if isinstance(node, BYTES):
                data = clean.encode("utf-8", "surrogateescape")
                return bytearray(data) if isinstance(node, bytearray) else data
            return clean
        if (fields := fields_of(node)) is not None:
            return self._redact_fields(node, fields, name, depth + 1)
        if isinstance(node, tuple) and hasattr(node, "_fields"):
            return self._redact_fields(node, dict(zip(node._fields, node, strict=True)), name, depth + 1)
        if isinstance(node, COLLECTIONS):
            return self._redact_entries(node, name, depth + 1)
        return node

    def _redact_fields(self, node: Any, fields: Mapping[Any, Any], outer: str, depth: int) -> Any:
        clean: dict[Any, Any] = {}
        changed = False
        label = fields.get("name") or fields.get("key") if "value" in fields else None
        if isinstance(label, str) and is_secret_name(label):  # {"name": "DB_PASSWORD", "value": ...}
            outer = label
        for key, value in fields.items():
            clean_key = self._redact(key, "", depth) if fields is node else key
            clean_value = self._redact(value, name_within(outer, scalar_text(key) or ""), depth)
            changed = changed or clean_key is not key or clean_value is not value
            if clean_key is not key and (clean_key in clean or clean_key in fields):
                clean_key = f"{clean_key} ({len(clean) + 1})"  # two masked keys must not become one
            clean[clean_key] = clean_value
        return _with_fields(node, clean) if changed else node

    def _redact_entries(self, node: Any, name: str, depth: int) -> Any:
        entries = list(node)
        names = [name] * len(entries)
        if len(entries) == 2 and names_next_entry(*(scalar_text(entry) or "" for entry in entries)):
            names[1] = scalar_text(entries[0]) or ""
        clean = [self._redact(entry, its_name, depth) for entry, its_name in zip(entries, names, strict=True)]
        if all(new is old for new, old in zip(clean, entries, strict=True)):
            return node
        if isinstance(node, deque):
            return deque(clean, node.maxlen)
        return next((kind(clean) for kind in (tuple, set, frozenset) if isinstance(node, kind)), clean)

    def _redact_number(self, text: str, name: str) -> str:
        if is_password_name(name) and is_secret_name(name):
            return MASK
        return MASK if self._finders and self._redact_text(text) != text else text

    def _redact_string(self, text: str, name: str, depth: int) -> str:
        if _is_json(text):
            return self._redact_json(text, name, depth + 1)
        clean = MASK if name and holds_secret(name, text) else self._redact_text(text)
        # A secret may have been all that kept it from being JSON, whose names mark other secrets.
        return self._redact_json(clean, name, depth + 1) if clean != text and _is_json(clean) else clean

    def _redact_json(self, text: str, name: str, depth: int) -> str:
        """Edit the literals in place, so that the text still parses and keeps its layout."""
        containers = [name]
        # The name that the string just before may give to a value, as in ["X-Api-Key", "..."].
        previous = ""

        def redact_token(match: re.Match[str]) -> str:
            nonlocal name, previous
            token, string, colon = match[0], match[1], match[2]
            before, previous = previous, ""
            if token in ("[", "{"):
                containers.append(name)
            elif token in ("]", "}"):
                name = containers.pop()
            elif not string:
                return token if self._redact_number(token, name) == token else json.dumps(MASK)
            else:
                value = json.loads(string)
                if colon:
                    clean = self._redact(value, "", depth)
                    name = name_within(before if value == "value" and before else containers[-1], value)
                else:
                    clean = self._redact(value, before if names_next_entry(before, value) else name, depth)
                    previous = value if is_secret_name(value) else ""
                if clean != value:
                    return json.dumps(clean, ensure_ascii=string.isascii()) + (colon or "")
            return token

        return _JSON_TOKEN.sub(redact_token, text)

    def _redact_text(self, text: str) -> str:
        data = text.encode("utf-8", "surrogatepass")
        for _ in range(3):  # a mask can uncover a secret that the text before it had swallowed
            if not (spans := find_secrets(data)):
                break
            data = _masked(data, spans, MASK.encode())
            text = data.decode("utf-8", "surrogatepass")
        for find in self._finders:
            text = MASK.join(_masked(piece, list(find(piece)), MASK) for piece in text.split(MASK))
        return text


def _finder(pattern: str | re.Pattern[str], number: int) -> Callable[[str], Iterator[Span]]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"patterns[{number}] is not a regular expression: {error.msg}") from None
    if not isinstance(compiled.pattern, str):
        raise TypeError(f"patterns[{number}] must be text, not bytes")
    return lambda text: (match.span() for match in compiled.finditer(text) if match[0])


def _is_json(text: str) -> bool:
    """One document, or one on each line."""
    return looks_like_json(text) and (
        parse_json(text) is not None
        or all(parse_json(line) is not None for line in text.split("\n") if line.strip())
    )


def _masked(text: AnyStr, spans: list[Span], mask: AnyStr) -> AnyStr:
    kept: list[AnyStr] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            kept += [text[done:start], mask]
        done = max(done, end)
    kept.append(text[done:])
    return text[:0].join(kept)


def _with_fields(node: Any, fields: dict[Any, Any]) -> Any:
    """A copy of `node` with other values. No constructor runs: a validator could reject the mask."""
    if issubclass(type(node), dict):  # not `isinstance`, which a proxy of a dict passes
        clone: MutableMapping[Any, Any] = copy.copy(node)
        clone.clear()
        for key, value in fields.items():
            clone[key] = value
        return clone
    if isinstance(node, Mapping):  # a copy of any other mapping may share its storage with the original
        return fields
    if isinstance(node, tuple):
        return tuple.__new__(type(node), fields.values())
    if is_pydantic(node):
        return node.model_copy(update={k: v for k, v in fields.items() if v is not getattr(node, k)})
    record = copy.copy(node)
    for key, value in fields.items():
        object.__setattr__(record, key, value)
    return record
