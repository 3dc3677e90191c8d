"""A store that keeps secrets out of another."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from taintguard.memory.known.key_value import Redacted, under_key
from taintguard.redaction import Redactor
from taintguard.stores.base import Closing
from taintguard.stores.protocol import MemoryStore
from taintguard.stores.rows import checked_key, checked_metadata, checked_text
from taintguard.twins import async_twin


class RedactingStore(Closing):
    """`store`, with secrets taken out of each value and its metadata. It needs no guard.

    It has no ``compare_and_set``, since any two secrets are equal once they are redacted. It has
    ``set_with_expiry`` if `store` does. Where a method of `store` is async, so is this one's.

    Args:
        patterns: Regular expressions for secrets of your own, on top of the built-in rules.
    """

    def __init__(self, store: Any, *, patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        if isinstance(store, type) or not isinstance(store, MemoryStore):
            raise TypeError("RedactingStore takes a store with get, set, list, delete and clear")
        self._store: Any = store
        self._redact = Redactor(patterns=patterns).redact
        self._is_nested = issubclass(type(store), RedactingStore)  # a guard's proxy of one is not
        if hasattr(store, "set_with_expiry"):
            self.set_with_expiry, self.aset_with_expiry = self._set_with_expiry, self._aset_with_expiry

    def get(self, key: str) -> Any:
        return self._store.get(key)

    def set(self, key: str, value: str, metadata: Mapping[str, Any] | None = None) -> Any:
        return self._store.set(key, *self._to_store(key, value, metadata))

    def _set_with_expiry(
        self, key: str, value: str, expires_at_turn: int, metadata: Mapping[str, Any] | None = None
    ) -> Any:
        value, metadata = self._to_store(key, value, metadata)
        return self._store.set_with_expiry(key, value, expires_at_turn, metadata)

    def list(self) -> Any:
        return self._store.list()

    def delete(self, key: str) -> Any:
        return self._store.delete(key)

    def clear(self) -> Any:
        return self._store.clear()

    def close(self) -> Any:
        """Close the inner store, if it can be."""
        return self._store.close() if hasattr(self._store, "close") else None

    aget = async_twin(get)
    aset = async_twin(set)
    _aset_with_expiry = async_twin(_set_with_expiry)
    alist = async_twin(list)
    adelete = async_twin(delete)
    aclear = async_twin(clear)

    def _to_store(self, key: str, value: str, metadata: Any) -> tuple[str, Any]:
        if isinstance(value, Redacted) and value.metadata is metadata:
            return value if self._is_nested else str(value), metadata
        return self._redacted(key, value, metadata)

    def _redacted(self, key: str, value: str, metadata: Any) -> tuple[str, Any]:
        value = under_key(checked_key(key), checked_text(value, "a value"), self._redact)
        checked_metadata(metadata)
        return self._redact(value), self._redact(metadata)

    def _taintguard_redacted(self, key: str, value: str, metadata: Any) -> tuple[str, Any]:
        """What will be stored. A guard asks first, so that it labels that and not what it was given."""
        clean = self._redacted(key, value, metadata)
        return self._store._taintguard_redacted(key, *clean) if self._is_nested else clean
