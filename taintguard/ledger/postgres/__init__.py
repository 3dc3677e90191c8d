"""The PostgreSQL ledger, shared by machines."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress

from taintguard.errors import LedgerError
from taintguard.ledger.backend import (
    AFTER_ANY_SUFFIX,
    EVENTS_PER_PAGE,
    CellRow,
    Committed,
    EventRow,
    RecordRow,
    RowId,
    Sql,
    accepts_keys,
    contents_of,
)
from taintguard.ledger.postgres.connection import COMMIT, FSYNC, Rows, Statement
from taintguard.ledger.postgres.pool import Pool
from taintguard.ledger.postgres.schema import FIND_LEDGER, KEY_IDS, insert, migrate, translated
from taintguard.ledger.records import now

_EVENT_COLUMNS = ", ".join(EventRow._fields)
# OFFSET 0 keeps the inner query apart, so that it is one probe of the index for each prefix.
_FIND_RECORDS = f"""SELECT seq, place, {", ".join(RecordRow._fields)}
    FROM unnest($1::bytea[]) WITH ORDINALITY AS asked (prefix, place), LATERAL (
        SELECT * FROM taintguard_records WHERE address BETWEEN prefix AND prefix || $2 OFFSET 0
    ) AS found"""
# A write that is sent again must leave one copy, so that it can be withdrawn. No two seals are alike.
_DROP_COPIES = (
    "DELETE FROM taintguard_records WHERE address = ANY ($1::bytea[]) AND sealed = ANY ($2::bytea[])"
)
# Locks each row that exists, and holds the place of each that does not with one that has expired.
# Everyone goes in the order of the addresses, so nobody deadlocks.
_LOCK_CELLS = """INSERT INTO taintguard_cells
    SELECT address, '', 0, 0, '', '' FROM unnest($1::bytea[]) AS address ORDER BY address
    ON CONFLICT (address) DO UPDATE SET kind = '' WHERE false"""
_ANY_EXPIRED = "SELECT 1 FROM taintguard_cells WHERE expires_at <= $1 ORDER BY expires_at LIMIT 1"
# Deleting takes time by the byte, so stop after 4 MB. Taking a length does not read the value.
_SWEEP_CELLS = """WITH expired AS (
        SELECT address, length(sealed) AS size FROM taintguard_cells
        WHERE expires_at <= $1 ORDER BY expires_at LIMIT 1000 FOR UPDATE SKIP LOCKED
    ), summed AS (SELECT address, sum(size) OVER (ORDER BY size, address) - size AS before FROM expired)
    DELETE FROM taintguard_cells WHERE address = ANY (ARRAY(SELECT address FROM summed WHERE before < 4e6))"""
_FSYNC_IF_RECORDED = f"""{FSYNC[0]} AND EXISTS (SELECT FROM unnest($1::bytea[]) AS content, LATERAL (
    SELECT FROM taintguard_records WHERE address BETWEEN content AND content || $2 LIMIT 1) AS found)"""


class PostgresBackend:
    def __init__(self, url: str, deadline: float, *, create: bool = True, fsync: bool = False) -> None:
        self._fsync = fsync
        # Two, so that writes waiting for another process never hold up a read.
        self._reader, self._writer = Pool(url), Pool(url)
        try:
            with self._writer.transaction(deadline, FIND_LEDGER, FSYNC) as (connection, [exists, is_hasty]):
                if not exists and not create:
                    raise LedgerError("There is no ledger in that PostgreSQL database.")
                migrate(connection, bool(exists))
                connection.send(COMMIT)
        except BaseException:
            self.close()
            raise
        # Asking whether a record must wait takes time, which is wasted where every commit waits anyway.
        self._records_wait = fsync or not is_hasty

    def key_ids(self, deadline: float) -> list[str]:
        [rows] = self._reader.run(deadline, KEY_IDS)
        return [key_id for (key_id,) in rows]

    def add_key_ids(self, key_ids: Sequence[str], deadline: float) -> bool:
        lock = ("LOCK TABLE taintguard_keys IN EXCLUSIVE MODE", ())
        with self._writer.transaction(deadline, lock, KEY_IDS) as (connection, [_, known]):
            accepted = accepts_keys([key_id for (key_id,) in known], key_ids)
            at = now()
            connection.send(insert("keys", [(key_id, at) for key_id in key_ids if accepted]), FSYNC, COMMIT)
        return accepted

    def add_records(
        self,
        rows: Sequence[RecordRow],
        rivals: Sequence[Sequence[bytes]],
        deadline: float,
        also: Sequence[Sql] = (),
    ) -> list[Committed]:
        select = "SELECT seq, address FROM taintguard_records WHERE address = ANY ($1::bytea[])"
        # The server may still be committing the first copy, unseen, when the second comes.
        lock = ("SELECT pg_advisory_xact_lock($1::bigint)", (secrets.randbits(63),))
        *_, found, added = self._writer.run(
            deadline,
            lock,
            FSYNC if self._records_wait else (_FSYNC_IF_RECORDED, (contents_of(rivals), AFTER_ANY_SUFFIX)),
            *map(translated, also),
            (select, [[address for each in rivals for address in each]]),
            insert("records", rows, "RETURNING seq, address"),
            undo=[lock, (_DROP_COPIES, ([row.address for row in rows], [row.sealed for row in rows]))],
        )
        earlier: dict[bytes, list[RowId]] = {}
        for seq, address in sorted(found):
            earlier.setdefault(address, []).append((seq, address))
        return [
            Committed(row, [rival for address in each for rival in earlier.get(address, ())])
            for row, each in zip(sorted(added), rivals, strict=True)
        ]

    def remove_records(self, ids: Sequence[RowId], deadline: float) -> None:
        # Locked in order, so that two writers which replace the same records cannot deadlock.
        delete = """DELETE FROM taintguard_records WHERE seq = ANY (ARRAY(
            SELECT seq FROM unnest($1::bigint[], $2::bytea[]) AS asked (seq, address)
            JOIN taintguard_records AS found USING (seq, address) ORDER BY seq FOR UPDATE OF found))"""
        self._writer.run(
            deadline, FSYNC, (delete, [[seq for seq, _ in ids], [address for _, address in ids]])
        )

    def find_records(self, prefixes: Sequence[bytes], deadline: float) -> list[list[RecordRow]]:
        found: list[list[RecordRow]] = [[] for _ in prefixes]
        [rows] = self._reader.run(deadline, (_FIND_RECORDS, (list(prefixes), AFTER_ANY_SUFFIX)))
        for _, place, *row in sorted(rows):
            found[place - 1].append(RecordRow(*row))
        return found

    def add_events(self, rows: Sequence[EventRow], deadline: float, also: Sequence[Sql] = ()) -> None:
        self._writer.run(deadline, *[FSYNC] * self._fsync, *map(translated, also), insert("events", rows))

    def events_of(self, run_id: str, deadline: float) -> list[EventRow]:
        select = f"SELECT {_EVENT_COLUMNS} FROM taintguard_events WHERE run_id = $1 ORDER BY number, seq"
        [rows] = self._reader.run(deadline, (select, (run_id,)))
        return [EventRow(*row) for row in rows]

    def events_of_kind(
        self, kind: str, since: int, after: int, deadline: float
    ) -> list[tuple[int, EventRow]]:
        select = f"""SELECT seq, {_EVENT_COLUMNS} FROM taintguard_events
            WHERE seq > $1 AND kind = $2 AND at >= $3 ORDER BY seq LIMIT $4"""
        [rows] = self._reader.run(deadline, (select, (after, kind, since, EVENTS_PER_PAGE)))
        return [(seq, EventRow(*row)) for seq, *row in rows]

    def find_cells(self, addresses: Sequence[bytes], deadline: float) -> list[CellRow]:
        [rows] = self._reader.run(deadline, _cells_at(addresses))
        return [CellRow(*row) for row in rows]

    def cells_of_kind(self, kind: str, deadline: float) -> list[CellRow]:
        [rows] = self._reader.run(deadline, _cells("kind = $1", kind))
        return [CellRow(*row) for row in rows]

    def change_cells(
        self, addresses: Sequence[bytes], change: Callable[[list[CellRow]], list[CellRow]], deadline: float
    ) -> None:
        places = [list(set(addresses))]
        opening = (_ANY_EXPIRED, (now(),)), (_LOCK_CELLS, places), _cells_at(addresses)
        with self._writer.transaction(deadline, *opening) as (connection, [any_expired, _, found]):
            rows = change([CellRow(*row) for row in found])
            delete = ("DELETE FROM taintguard_cells WHERE address = ANY ($1::bytea[])", places)
            connection.send(delete, insert("cells", rows, ending=""), FSYNC, COMMIT)
        if any_expired:
            with suppress(LedgerError):  # the change stands, and the next one sweeps again
                self._writer.run(deadline, (_SWEEP_CELLS, (now(),)))

    def select(self, query: str, parameters: Sequence[object], deadline: float) -> Rows:
        return self._reader.run(deadline, translated((query, parameters)))[0]

    def execute(self, statements: Sequence[Sql], deadline: float) -> list[Rows]:
        return self._writer.run(deadline, FSYNC, *map(translated, statements))[1:]

    def file(self) -> None:
        return None

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


def _cells_at(addresses: Sequence[bytes]) -> Statement:
    return _cells("address = ANY ($1::bytea[])", list(addresses))


def _cells(condition: str, value: object) -> Statement:
    select = f"""SELECT {", ".join(CellRow._fields)} FROM taintguard_cells
        WHERE {condition} AND coalesce(expires_at > $2, true)"""
    return select, (value, now())
