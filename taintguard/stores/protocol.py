"""What a key-value store must do."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, runtime_checkable


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One key of a `MemoryStore`.

    Attributes:
        metadata: A JSON object.
        created_at: When the key was first set, in UTC. It survives overwriting.
        expires_at_turn: From this turn on, `SharedMemory` hides it. A store only keeps the number.
    """

    key: str
    value: str
    metadata: Mapping[str, Any]
    created_at: datetime
    expires_at_turn: int | None = None


@runtime_checkable
class MemoryStore(Protocol):
    """Strings by key. In a store of your own, each method may be async instead.

    Two more methods are optional:

    - ``compare_and_set(key, expected, value, metadata=None) -> bool`` sets the key, atomically, only if its
      value is `expected`. None means that it must be absent.
    - ``set_with_expiry(key, value, expires_at_turn, metadata=None)``.
    """

    def get(self, key: str) -> Entry | None: ...

    def set(self, key: str, value: str, metadata: Mapping[str, Any] | None = None) -> None:
        """Replace the value, the metadata and any expiry."""

    def list(self) -> builtins.list[Entry]: ...

    def delete(self, key: str) -> None:
        """A missing key is no error."""

    def clear(self) -> None: ...
