"""Reading a TOML file. Every mistake is an error that names the file, the key and what was expected."""

import difflib
import json
import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

from taintguard.errors import PolicyError

MAX_FILE_SIZE = 4 * 1024 * 1024
_TYPE_NAMES = {
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "a table",
    type(None): "nothing",
}


def read_file(path: Path, what: str = "policy") -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise PolicyError(f"{path}: cannot read the {what}: {error.strerror}") from None
    if len(data) > MAX_FILE_SIZE:
        raise PolicyError(f"{path}: the {what} may be at most {MAX_FILE_SIZE >> 20} MiB")
    return data


def parse(data: bytes, path: Path) -> "Node":
    try:
        return Node(str(path), "", tomllib.loads(text := data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise PolicyError(f"{path}: the file is not UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"{path}: not valid TOML: {error}{_pasted(text, str(error))}") from None


def _pasted(text: str, error: str) -> str:
    """What a copy from a page or a chat leaves in the line at fault, where it is hard to see."""
    at = re.search(r"at line ([0-9]+)", error)
    line = text.split("\n")[int(at[1]) - 1] if at else ""
    if line.startswith("```"):
        return "; remove the Markdown fence"
    odd = re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line)
    return f"; the line has a {unicodedata.name(odd[0]).lower()}" if odd else ""


def suggestion(word: str, known: Collection[str], likeness: float = 0.6) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=likeness)
    return f"did you mean '{close[0]}'? " if close else ""


@dataclass(frozen=True)
class Node:
    """A value in the file, which knows its own path. It is false if the file leaves it out."""

    file: str
    path: str
    value: Any

    def __bool__(self) -> bool:
        return self.value is not None

    def fail(self, problem: str) -> NoReturn:
        raise PolicyError(f"{self.file}: {self.path}: {problem}")

    def expect(self, holds: object, expected: str) -> None:
        if not holds:
            self.fail(f"expected {expected}")

    def expect_type(self, kinds: tuple[type, ...], expected: str) -> Any:
        found = _TYPE_NAMES.get(type(self.value), "a date or time")
        self.expect(type(self.value) in kinds, f"{expected}, found {found}")
        return self.value

    def holding(self, value: object) -> "Node":
        return Node(self.file, self.path, value)

    def child(self, key: str) -> "Node":
        shown = key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key)
        return Node(self.file, f"{self.path}.{shown}".removeprefix("."), self.value.get(key))

    def entries(self) -> Iterator[tuple[str, "Node"]]:
        if self:
            yield from ((key, self.child(key)) for key in self.expect_type((dict,), "a table"))

    def table(self, keys: Collection[str], hint: Callable[[str], str] = lambda key: "") -> dict[str, "Node"]:
        for key, node in self.entries():
            if key not in keys:
                node.fail(
                    f"unknown key; {hint(key) or suggestion(key, keys)}expected one of {', '.join(keys)}"
                )
        return {key: self.child(key) for key in keys}

    def items(self, expected: str, *, may_be_empty: bool = False) -> list["Node"]:
        if not self:
            return []
        self.expect(self.expect_type((list,), expected) or may_be_empty, f"{expected}, found an empty list")
        return [Node(self.file, f"{self.path}[{at}]", item) for at, item in enumerate(self.value)]

    def tables(self, what: str) -> list["Node"]:
        header = re.sub(r"\[[0-9]+\]", "", self.path)
        return self.items(f"a list of {what}, each under [[{header}]]")

    def one_or_more(self) -> list["Node"]:
        return self.items("one or more") if type(self.value) is list else [self] * bool(self)

    def text(self, is_valid: Callable[[str], object], expected: str) -> str:
        text: str = self.expect_type((str,), expected)
        self.expect(is_valid(text), expected)
        return text

    def choice(self, choices: list[str], default: str | None = None) -> Any:
        """One of `choices`. If the file names none, `default`, or else the first."""
        if not self:
            return default or choices[0]
        *others, last = map(json.dumps, choices)
        expected = f"{', '.join(others)} or {last}"
        if (text := self.expect_type((str,), expected)) not in choices:
            self.fail(f"{suggestion(text, choices)}expected {expected}")
        return text

    def flag(self) -> bool | None:
        return bool(self.expect_type((bool,), "true or false")) if self else None

    def number(self) -> Decimal:
        number = self.expect_type((int, float), "a number, such as 10000")
        self.expect(isinstance(number, int) or math.isfinite(number), "a finite number")
        return Decimal(number if isinstance(number, int) else repr(number))

    def count(self, least: int) -> int:
        count: int = self.expect_type((int,), "a whole number")
        self.expect(count >= least, f"{least} or more")
        return count
