"""What `doctor` finds out about a ledger without opening it as a guard would, which migrates it."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from taintguard.errors import LedgerError
from taintguard.ledger import files, sqlite
from taintguard.ledger.backend import COLUMNS, CellRow
from taintguard.ledger.ledger import FILE_NAME, checked_url
from taintguard.ledger.registry import RETIREMENT

MOUNTS = Path("/proc/self/mounts")
_SECONDS = 5.0
_REMOTE = re.compile(r"nfs4?|cifs|smb3|smbfs|9p|afs|ceph|lustre|fuse\.(sshfs|glusterfs|s3fs|gcsfuse|rclone)")
_Read = Callable[[str], list[tuple[Any, ...]]]


class Survey(NamedTuple):
    version: int
    latest: int
    key_ids: tuple[str, ...] = ()
    cells: tuple[CellRow, ...] = ()  # the revocations, and the retirements of keys
    lacking: tuple[str, ...] = ()  # rights in PostgreSQL, as GRANT names them
    is_read_only: bool = False
    can_migrate: bool = True


def survey(home: Path, url: str | None) -> Survey | None:
    """None if there is no ledger yet."""
    if url is not None:
        return _of_postgres(checked_url(url))
    if not (path := home / FILE_NAME).exists():
        return None
    # Without a WAL nobody is using it, and any other way of opening it would leave one behind.
    with files.connected(path, "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1") as database:
        found = Survey(database.execute("PRAGMA user_version").fetchone()[0], len(sqlite.MIGRATIONS))
        return _with_rows(found, lambda query: database.execute(query).fetchall(), "")


def _with_rows(found: Survey, read: _Read, prefix: str) -> Survey:
    if not 0 < found.version <= found.latest:
        return found
    key_ids = tuple(str(key_id) for (key_id,) in read(f"SELECT key_id FROM {prefix}keys"))
    query = (
        f"SELECT {', '.join(CellRow._fields)} FROM {prefix}cells WHERE kind IN ('revocation', '{RETIREMENT}')"
    )
    rows = read(query) if prefix or found.version > 1 else []  # SQLite's first had no cells
    return found._replace(key_ids=key_ids, cells=tuple(map(CellRow._make, rows)))


@contextmanager
def _reading(url: str) -> Iterator[_Read]:
    from taintguard.ledger.postgres.pool import Pool  # needs the extra

    with closing(Pool(url)) as pool:
        yield lambda query: pool.run(time.monotonic() + _SECONDS, (query, ()))[0]


def _of_postgres(url: str) -> Survey | None:
    from taintguard.ledger.postgres import schema

    with _reading(url) as read:
        [(is_read_only, can_create)] = read(
            """SELECT current_setting('transaction_read_only') = 'on',
            coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)"""
        )
        if not read(schema.FIND_LEDGER[0]):
            if not can_create:
                raise LedgerError(
                    "the role sees no ledger, and its search_path has no schema to create one in"
                )
            return None
        tables = ",".join(f"taintguard_{table}" for table in [*COLUMNS, "migrations"])
        rights = read(
            f"""SELECT wanted, name, has_table_privilege(oid, wanted), pg_has_role(relowner, 'USAGE')
            FROM unnest('{{{tables}}}'::text[]) AS name JOIN pg_class ON oid = to_regclass(name),
            unnest('{{SELECT,INSERT,UPDATE,DELETE}}'::text[]) AS wanted
            WHERE wanted = 'SELECT' OR name <> 'taintguard_migrations' ORDER BY 2, 1"""
        )
        lacking = tuple(f"{right} ON {table}" for right, table, has, _ in rights if not has)
        latest, owns = len(schema.MIGRATIONS), all(row[3] for row in rights)
        found = Survey(latest, latest, (), (), lacking, is_read_only, can_create and owns)
        if any(right.startswith("SELECT") for right in lacking):
            return found
        [(version,)] = read("SELECT coalesce(max(version), 0) FROM taintguard_migrations")
        return _with_rows(found._replace(version=version), read, "taintguard_")


def remote_filesystem(path: Path) -> str | None:
    """The kind that `path` is on, if it is known not to be local. Only Linux says."""
    lines = MOUNTS.read_text(errors="replace").splitlines() if MOUNTS.exists() else []
    kinds = {Path(line.split()[1].replace(r"\040", " ")): line.split()[2] for line in lines}
    kind = next((kinds[each] for each in path.resolve().parents if each in kinds), "")
    return kind if _REMOTE.fullmatch(kind) else None
