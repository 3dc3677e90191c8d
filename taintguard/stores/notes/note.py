"""What a `NoteStore` returns."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from taintguard.errors import StoreError


@dataclass(frozen=True, slots=True, kw_only=True)
class NoteHeader:
    """A note without its body.

    Attributes:
        description: As it was given, or else the start of the body.
        metadata: A JSON object.
        sources: The ids of the notes that it was consolidated from.
        created_at: In UTC, as `updated_at` is.
    """

    id: str
    scope: str
    name: str | None
    description: str
    metadata: dict[str, Any]
    sources: tuple[str, ...]
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Note(NoteHeader):
    body: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Match:
    """A note, and how far it is from the query: 0 for identical text."""

    note: Note
    distance: float


class MemoryFileError(StoreError):
    """The change is saved, so do not repeat it. Only ``MEMORY.md`` is out of date.

    Attributes:
        note: What `append` or `update` would have returned.
    """

    note: Note | None = None
