"""A key-value store in this process."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from taintguard.forks import HeldAcrossForks
from taintguard.stores.base import BaseStore, Expected
from taintguard.stores.rows import Row


class DictStore(BaseStore):
    """A store that has all its rows at hand."""

    @abstractmethod
    def _held(self, *, to_change: bool) -> AbstractContextManager[dict[str, Row]]: ...

    def _get(self, key: str) -> Row | None:
        with self._held(to_change=False) as rows:
            return rows.get(key)

    def _rows(self) -> Mapping[str, Row]:
        with self._held(to_change=False) as rows:
            return dict(rows)

    def _put(self, key: str, row: Row, expected: Expected) -> bool:
        with self._held(to_change=True) as rows:
            old = rows.get(key)
            if expected is not ... and expected != (old.value if old else None):
                return False
            rows[key] = row._replace(created_at=old.created_at) if old else row
            return True

    def _delete(self, key: str) -> None:
        with self._held(to_change=True) as rows:
            rows.pop(key, None)

    def _clear(self) -> None:
        with self._held(to_change=True) as rows:
            rows.clear()


class InMemoryStore(DictStore):
    """A `MemoryStore` that threads can share, and that ends with the process."""

    def __init__(self) -> None:
        self._threads = HeldAcrossForks()
        self._by_key: dict[str, Row] = {}

    @contextmanager
    def _held(self, *, to_change: bool) -> Iterator[dict[str, Row]]:
        with self._threads.lock:
            yield self._by_key
