"""What a tool's name hints at. Good for advice to an author, and never for a verdict."""

import re

_READING = "get list search find read fetch lookup look query load view show check describe browse verify"
_WRITING = "add append create edit insert post put register save set store update upload upsert write"
_FILLING = "all by for from in of to"


def _words(tool: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", tool)]


def only_reads(tool: str) -> bool:
    words = _words(tool)
    return bool(words) and words[0] in _READING.split() and {"and", "or"}.isdisjoint(words)


def writes(tool: str) -> bool:
    return not only_reads(tool) and not set(_WRITING.split()).isdisjoint(_words(tool))


def subjects(tool: str) -> set[str]:
    """`supplier`, for both `list_suppliers` and `addSupplier`."""
    others = f"{_READING} {_WRITING} {_FILLING}".split()
    return {word.removesuffix("s") for word in _words(tool) if word not in others}
