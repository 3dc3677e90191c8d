"""A key-value store in one JSON file."""

import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from taintguard.errors import ContentError, StoreError
from taintguard.forks import HeldAcrossForks
from taintguard.ledger.files import sync_folder
from taintguard.stores.files import replace_file
from taintguard.stores.memory import DictStore
from taintguard.stores.rows import FORMAT, Row, check_format, checked_key, checked_timeout


class FileStore(DictStore):
    """A `MemoryStore` that threads and processes on one machine can share. Each write rewrites the file.

    Args:
        path: The file. It and its folder are made by the first write. A symlink is followed.
        timeout: Seconds to wait for another process's write.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 30) -> None:
        if "\0" in os.fspath(path) or not Path(path).name:
            raise ContentError("the path must name a file, and hold no NUL character")
        self._path = Path(path).absolute()
        self._timeout = checked_timeout(timeout)
        self._threads = HeldAcrossForks()
        self._last: tuple[bytes | None, dict[str, Row]] = (None, {})  # so that it is parsed only once

    @contextmanager
    def _held(self, *, to_change: bool) -> Iterator[dict[str, Row]]:
        # Windows cannot replace a file that is being read, so there readers take the lock too.
        try:
            path = Path(os.path.realpath(self._path))  # every name of the file leads to one lock
            locks = to_change or (sys.platform == "win32" and path.exists())
            with self._locked(path) if locks else nullcontext():
                before = self._read(path)
                yield (rows := dict(before) if to_change else before)
                if to_change and rows != before:
                    replace_file(path, data := _encoded(rows))
                    self._last = (data, rows)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else f"taking its .lock file failed: {error}"
            raise StoreError(f"Cannot use {self._path}: {cause}.") from None

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        """An empty SQLite database is a lock on any system, and is released if its process dies."""
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_folder(folder.parent)
        with self._threads.lock, closing(sqlite3.connect(f"{path}.lock", timeout=self._timeout)) as lock:
            # On a file that it may only read, BEGIN succeeds and locks nothing. A write fails.
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE; PRAGMA user_version = 0")
            yield

    def _read(self, path: Path) -> dict[str, Row]:
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return {}
        last, rows = self._last
        if data != last:
            self._last = (data, rows := _decoded(data, str(self._path)))
        return rows


def _encoded(rows: dict[str, Row]) -> bytes:
    """An entry to a line, for people and for diffs."""
    text = json.JSONEncoder(ensure_ascii=False).encode
    entries = ",".join(
        f'\n  {text(key)}: {{"value": {text(row.value)}, "metadata": {row.metadata}, '
        f'"created_at": {text(row.created_at)}, "expires_at_turn": {text(row.expires_at_turn)}}}'
        for key, row in sorted(rows.items())
    )
    return f'{{"format": {FORMAT}, "entries": {{{entries}\n}}}}\n'.encode()


def _decoded(data: bytes, where: str) -> dict[str, Row]:
    """Refuses whatever the next write would lose, such as a repeated key or a field that it does not know."""
    place = ""
    try:
        document = json.loads(data, object_pairs_hook=_without_repeats)
        check_format(document["format"], where)
        if document.keys() != {"format", "entries"}:
            raise ContentError('it must have only "format" and "entries"')
        rows = {}
        for number, (key, fields) in enumerate(document["entries"].items(), 1):
            place = f"in entry {number}, "
            rows[checked_key(key)] = _row(**fields)
        return rows
    except json.JSONDecodeError as error:
        problem = f"it is not JSON at line {error.lineno}, column {error.colno}" if data else "it is empty"
    except UnicodeError:
        problem = "it is not UTF-8"
    except ContentError as error:
        problem = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        problem = "a field is missing, unknown or of the wrong form"
    raise StoreError(f"{where} is damaged, and is left as it is: {place}{problem}. Repair it or remove it.")


def _row(*, value: Any, created_at: Any, metadata: Any = None, expires_at_turn: Any = None) -> Row:
    return Row.of(value, metadata, expires_at_turn, created_at or "")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ContentError("a key appears twice in one object")
    return fields
