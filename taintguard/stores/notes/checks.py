"""What a `NoteStore` accepts. No error here shows the argument."""

import json
import re
from typing import Any

from taintguard.errors import ContentError
from taintguard.values.content import flatten

ID = re.compile("[0-9a-f]{32}")
MAX_IDS = 10_000
# In characters; for metadata, those of its JSON.
_MOST = {
    "scope": 1000,
    "id": 1000,
    "name": 1000,
    "description": 10_000,
    "query": 10_000,
    "body": 1_000_000,
    "metadata": 1_000_000,
}
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ContentError(f"{what} must be a string, not {type(value).__name__}")
    if len(value) > _MOST[what]:
        raise ContentError(f"{what} is longer than {_MOST[what]:,} characters")
    if not value and what in ("scope", "body"):
        raise ContentError(f"{what} must not be empty")
    if _UNSTORABLE.search(value):
        raise ContentError(f"{what} must not hold NUL or a lone surrogate")
    return value


def fields(*, metadata: object = None, **texts: object) -> dict[str, Any]:
    """The columns for those that are not None."""
    columns = {what: text(what, value) for what, value in texts.items() if value is not None}
    return columns if metadata is None else {**columns, "metadata": text("metadata", _json(metadata))}


def _json(metadata: object) -> str:
    try:
        flatten(metadata)  # for its limits: shared references can expand without end
        encoded = json.dumps(metadata, allow_nan=False, ensure_ascii=False)
        if isinstance(metadata, dict) and json.loads(encoded) == metadata:
            return encoded
    except (TypeError, ValueError, RecursionError):
        pass
    raise ContentError("metadata must be a JSON object, within the limits on size and nesting")


def ids(values: object) -> list[str]:
    """Without repeats."""
    if not isinstance(values, list | tuple) or len(values) > MAX_IDS:
        raise ContentError(f"ids must be a list of at most {MAX_IDS:,} strings")
    return list(dict.fromkeys(text("id", value) for value in values))


def new_id(value: object) -> str:
    if not ID.fullmatch(id := text("id", value)):
        raise ContentError("a new note's id must be 32 lower-case hexadecimal digits")
    return id


def limit(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ContentError("limit must be a whole number, 0 or more")
    return min(value, 2**31 - 1)


def page(after: object, most: object) -> tuple[str | None, int | None]:
    return None if after is None else text("id", after), None if most is None else limit(most)


def seconds(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 86_400:
        raise ValueError(f"{what} must be a number of seconds, above 0 and at most a day")
    return value
