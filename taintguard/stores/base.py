"""The methods of a key-value store, on the few steps that differ between them."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, Self

from taintguard.errors import StoreError
from taintguard.stores.protocol import Entry
from taintguard.stores.rows import Row, checked_key, checked_text, checked_turn
from taintguard.twins import async_twin

# The value that a key must have. None: it must be absent. `...`: anything will do.
Expected = str | EllipsisType | None


class Closing(ABC):
    @abstractmethod
    def close(self) -> Any: ...

    aclose = async_twin(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class BaseStore(Closing):
    _closed = False

    def get(self, key: str) -> Entry | None:
        row = self._open()._get(key := checked_key(key))
        return None if row is None else row.entry(key)

    def set(self, key: str, value: str, metadata: Mapping[str, Any] | None = None) -> None:
        """Replace the value, the metadata and any expiry."""
        self._open()._put(checked_key(key), Row.of(value, metadata), ...)

    def set_with_expiry(
        self, key: str, value: str, expires_at_turn: int, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """`set`, and keep the turn with the entry. The store itself never hides or deletes it."""
        self._open()._put(checked_key(key), Row.of(value, metadata, checked_turn(expires_at_turn)), ...)

    def compare_and_set(
        self, key: str, expected: str | None, value: str, metadata: Mapping[str, Any] | None = None
    ) -> bool:
        """`set`, atomically, only if the key's value is `expected`. None means that it must be absent."""
        expected = None if expected is None else checked_text(expected, "the expected value")
        return self._open()._put(checked_key(key), Row.of(value, metadata), expected)

    def list(self) -> builtins.list[Entry]:
        """Every entry, in the order in which Python sorts their keys."""
        return [row.entry(key) for key, row in sorted(self._open()._rows().items())]

    def delete(self, key: str) -> None:
        """A missing key is no error."""
        self._open()._delete(checked_key(key))

    def clear(self) -> None:
        self._open()._clear()

    def close(self) -> None:
        """Any later use is a `StoreError`."""
        self._closed = True

    aget = async_twin(get)
    aset = async_twin(set)
    aset_with_expiry = async_twin(set_with_expiry)
    acompare_and_set = async_twin(compare_and_set)
    alist = async_twin(list)
    adelete = async_twin(delete)
    aclear = async_twin(clear)

    def _open(self) -> Self:
        if self._closed:
            raise StoreError("The store is closed.")
        return self

    @abstractmethod
    def _get(self, key: str) -> Row | None: ...

    @abstractmethod
    def _rows(self) -> Mapping[str, Row]: ...

    @abstractmethod
    def _put(self, key: str, row: Row, expected: Expected) -> bool:
        """Atomically. A key that is there keeps its `created_at`."""

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    @abstractmethod
    def _clear(self) -> None: ...
