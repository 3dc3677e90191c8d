"""SQL that every backend takes: `?` marks a parameter, and `{events}` a table."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from taintguard.ledger.backend import COLUMNS, Sql

_T = TypeVar("_T")
_PER_STATEMENT = 500


def marks(values: Sequence[object]) -> str:
    return f"({','.join('?' * len(values))})"


def batches(values: Sequence[_T]) -> Iterator[Sequence[_T]]:
    """Few enough for one statement."""
    return (values[first : first + _PER_STATEMENT] for first in range(0, len(values), _PER_STATEMENT))


def inserts(table: str, rows: Sequence[Sequence[Any]]) -> list[Sql]:
    """Add the rows that are not there. Sorted, so that two writers of the same rows cannot deadlock."""
    return [
        (
            f"INSERT INTO {{{table}}} ({', '.join(COLUMNS[table])}) "
            f"VALUES {','.join([marks(batch[0])] * len(batch))} ON CONFLICT DO NOTHING",
            [value for row in batch for value in row],
        )
        for batch in batches(sorted(map(tuple, rows)))
    ]
