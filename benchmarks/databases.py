"""PostgreSQL for a benchmark: a throwaway server, and schemas that leave the rest of a database alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def server(url: str | None) -> Iterator[str | None]:
    """For `new`, the URL of a throwaway PostgreSQL server that syncs its commits."""
    if url != "new":
        yield url
        return
    from tests.servers import running_postgres

    for name in [name for name in os.environ if name.startswith("PG")]:  # they are meant for another server
        del os.environ[name]
    with running_postgres(fsync="on") as postgres:
        yield postgres.url("postgres")


def execute(url: str, statement: str) -> list[tuple]:
    import psycopg

    with psycopg.connect(url, autocommit=True) as database:
        cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def schema(url: str, name: str, *, keep: bool = False) -> Iterator[str]:
    """Its URL."""
    execute(url, f"CREATE SCHEMA {'IF NOT EXISTS' * keep} {name}")
    try:
        yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name}"
    finally:
        if not keep:
            execute(url, f"DROP SCHEMA {name} CASCADE")
