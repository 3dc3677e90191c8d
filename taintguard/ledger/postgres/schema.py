"""The ledger's tables in PostgreSQL: making them, and adding rows."""

from collections.abc import Sequence
from typing import Any

from taintguard.ledger.backend import COLUMNS, Sql, checked_version
from taintguard.ledger.postgres.connection import Connection, Statement

# Append only: `taintguard_migrations` has a row for each of these that a ledger has had.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE taintguard_keys (
            seq bigint GENERATED ALWAYS AS IDENTITY, key_id text PRIMARY KEY, added_at bigint NOT NULL)""",
        """CREATE TABLE taintguard_records (
            seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, address bytea NOT NULL,
            version bigint NOT NULL, key_id text NOT NULL, sealed bytea NOT NULL)""",
        "CREATE INDEX taintguard_records_by_address ON taintguard_records (address)",
        """CREATE TABLE taintguard_events (
            seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id text NOT NULL,
            number bigint NOT NULL, at bigint NOT NULL, kind text NOT NULL,
            version bigint NOT NULL, key_id text NOT NULL, sealed bytea NOT NULL)""",
        # Unique, so that a batch which is sent again adds nothing.
        "CREATE UNIQUE INDEX taintguard_events_by_run ON taintguard_events (run_id, number, at, kind)",
        """CREATE TABLE taintguard_cells (
            address bytea PRIMARY KEY, kind text NOT NULL, expires_at bigint,
            version bigint NOT NULL, key_id text NOT NULL, sealed bytea NOT NULL)""",
        "ALTER TABLE taintguard_cells ALTER sealed SET STORAGE EXTERNAL",  # ciphertext does not compress
        """CREATE INDEX taintguard_cells_by_expiry ON taintguard_cells (expires_at)
            WHERE expires_at IS NOT NULL""",
        "CREATE INDEX taintguard_cells_by_kind ON taintguard_cells (kind)",
    ),
    (
        """CREATE TABLE taintguard_links (
            source bytea, at bigint, run_id text COLLATE "C", source_at bigint,
            PRIMARY KEY (source, at, run_id, source_at))""",
        "CREATE INDEX taintguard_links_by_run ON taintguard_links (run_id, source, at, source_at)",
        "CREATE INDEX taintguard_run_endings ON taintguard_events (substr(run_id, 27)) WHERE kind = 'start'",
    ),
)
FIND_LEDGER: Statement = ("SELECT 1 WHERE to_regclass('taintguard_migrations') IS NOT NULL", ())
KEY_IDS: Statement = ("SELECT key_id FROM taintguard_keys ORDER BY seq", ())
_MIGRATION_LOCK = int.from_bytes(b"taintgrd")
_TABLES = {table: f"taintguard_{table}" for table in COLUMNS}
_ARRAYS = {bytes: "bytea[]", str: "text[]", int: "bigint[]"}


def migrate(connection: Connection, exists: bool) -> None:
    """Within the caller's transaction. A ledger that is up to date takes no lock, and no right to create."""
    if exists and _version(connection) == len(MIGRATIONS):
        return
    connection.send(("SELECT pg_advisory_xact_lock($1)", (_MIGRATION_LOCK,)))
    if not exists:
        connection.send(("CREATE TABLE IF NOT EXISTS taintguard_migrations (version bigint PRIMARY KEY)", ()))
    for version in range(_version(connection), len(MIGRATIONS)):  # another process may have won
        statements = [(text, ()) for text in MIGRATIONS[version]]
        connection.send(*statements, ("INSERT INTO taintguard_migrations VALUES ($1)", (version + 1,)))


def _version(connection: Connection) -> int:
    [[(version,)]] = connection.send(("SELECT coalesce(max(version), 0) FROM taintguard_migrations", ()))
    return checked_version(version, MIGRATIONS, "The ledger in PostgreSQL")


def translated(statement: Sql) -> Statement:
    text, values = statement
    first, *rest = text.format_map(_TABLES).split("?")
    return first + "".join(f"${number}{piece}" for number, piece in enumerate(rest, 1)), values


def insert(table: str, rows: Sequence[Sequence[Any]], ending: str = "ON CONFLICT DO NOTHING") -> Statement:
    """Any number of rows, in order."""
    columns = COLUMNS[table]
    arrays = ", ".join(f"${at}::{_ARRAYS[kind]}" for at, kind in enumerate(columns.values(), 1))
    text = f"INSERT INTO taintguard_{table} ({', '.join(columns)}) SELECT * FROM unnest({arrays}) {ending}"
    return text, [[row[at] for row in rows] for at in range(len(columns))]
