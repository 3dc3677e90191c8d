"""One scope's notes, within one transaction."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

import msgspec

from taintguard.errors import report
from taintguard.ledger.records import now
from taintguard.memory.known.notes import derived_description
from taintguard.stores.notes.checks import ID
from taintguard.stores.notes.database import DAMAGE
from taintguard.stores.notes.note import Note, NoteHeader
from taintguard.stores.notes.words import terms_of

_HEADER = "id, name, description, metadata, sources, created_at, updated_at"
_N = TypeVar("_N", bound=NoteHeader)
_EPOCH = datetime.fromtimestamp(0, UTC)


def digest_of(body: str) -> bytes:
    return hashlib.sha256(body.encode()).digest()[:16]


def _is_id(value: object) -> bool:
    """Whether it is safe to show, though no label covers it."""
    return isinstance(value, str) and bool(ID.fullmatch(value))


class Rows:
    """A note's place is its scope's number, then 32 bits that count up: a scope is a range of every index."""

    def __init__(self, database: sqlite3.Connection, scope: str, *, create: bool = False) -> None:
        self.database, self.scope = database, scope
        if create:
            database.execute("INSERT OR IGNORE INTO scopes (name) VALUES (?)", (scope,))
        self.number: int = self._one("SELECT number FROM scopes WHERE name = ?", scope) or 0  # 0 has no notes
        self.range = (self.number << 32, ((self.number + 1) << 32) - 1)

    def _one(self, select: str, *parameters: object) -> Any:
        row = self.database.execute(select, parameters).fetchone()
        return row and row[0]

    def last_place(self) -> int:
        last = self._one("SELECT max(place) FROM ids WHERE place BETWEEN ? AND ?", *self.range)
        return int(last or self.range[0])

    def place_of(self, id: str | None) -> int:
        """Even if it was deleted. For an unknown id, the place before the first."""
        place = self._one("SELECT place FROM ids WHERE id = ? AND place BETWEEN ? AND ?", id, *self.range)
        return int(place or self.range[0])

    def add(self, id: str, fields: dict[str, Any], sources: list[str]) -> Note | None:
        """None if the id has been used."""
        place, at = self.last_place() + 1, now()
        if not self.database.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (place, id)).rowcount:
            return None
        row = {"name": None, "metadata": "{}", "is_derived": not fields.get("description"), **fields}
        self.database.execute(
            """INSERT INTO notes VALUES (:place, :at, :at, :name, :description, :is_derived, :sources,
            :metadata, :digest, :terms, :body)""",
            {**self._completed(row), "place": place, "at": at, "sources": json.dumps(sources)},
        )
        return self._written(place)

    def change(self, id: str, fields: dict[str, Any]) -> Note | None:
        place = self.place_of(id)
        columns = ("name", "description", "is_derived", "metadata", "body")
        old = self.database.execute(f"SELECT {', '.join(columns)} FROM notes WHERE place = ?", (place,))
        if (values := old.fetchone()) and fields:
            row = dict(zip(columns, values, strict=True)) | fields
            if "description" in fields:
                row["is_derived"] = not fields["description"]
            self.database.execute(
                """UPDATE notes SET updated_at = :at, name = :name, description = :description,
                is_derived = :is_derived, metadata = :metadata, digest = :digest, terms = :terms, body = :body
                WHERE place = :place""",
                {**self._completed(row), "place": place, "at": now()},
            )
        return self._written(place)

    def _written(self, place: int) -> Note | None:
        """Damage raises here, which undoes the write."""
        rows = self._select([place])
        return next((msgspec.convert(self._fields(*row), Note) for _, *row in rows.fetchall()), None)

    def _completed(self, row: dict[str, Any]) -> dict[str, Any]:
        body = row["body"]
        searched = [row["name"] or "", "" if row["is_derived"] else row["description"], body]
        return row | {
            "description": derived_description(body) if row["is_derived"] else row["description"],
            "terms": " ".join(terms_of(self.database, "\n".join(searched))),
            "digest": digest_of(body),
        }

    def remove(self, first: int, last: int) -> None:
        self.database.execute("DELETE FROM notes WHERE place BETWEEN ? AND ?", (first, last))

    def at(self, places: Iterable[int]) -> dict[int, Note]:
        """In the order of `places`."""
        return dict(self._sound(self._select(places), Note))

    def _select(self, places: Iterable[int]) -> sqlite3.Cursor:
        return self.database.execute(
            f"""SELECT place, {_HEADER}, body FROM (SELECT key, value AS place FROM json_each(?))
            CROSS JOIN notes USING (place) JOIN ids USING (place) ORDER BY key""",
            (json.dumps(list(places)),),
        )

    def notes(self, after: str | None, limit: int | None) -> list[Note]:
        return self._page(Note, after, limit)

    def headers(
        self, after: str | None, limit: int | None, *, newest_first: bool = False
    ) -> list[NoteHeader]:
        return self._page(NoteHeader, after, limit, "DESC" * newest_first)

    def _page(self, kind: type[_N], after: str | None, limit: int | None, order: str = "") -> list[_N]:
        rows = self.database.execute(
            f"""SELECT place, {_HEADER}, {"body" if kind is Note else "NULL"} FROM notes
            CROSS JOIN ids USING (place) WHERE place > ? AND place <= ? ORDER BY place {order}""",
            (self.place_of(after), self.range[1]),
        )
        with closing(rows):  # with LIMIT, damage would shorten a page, which then looks like the last
            return [note for _, note in islice(self._sound(rows, kind), limit)]

    def _sound(self, rows: sqlite3.Cursor, kind: type[_N]) -> Iterator[tuple[int, _N]]:
        for place, *row in rows:
            try:
                note = msgspec.convert(self._fields(*row), kind)
            except DAMAGE:
                name = f"The note {row[0]}" if _is_id(row[0]) else "A note"
                report(f"{name} is damaged, so it is left out.")
            else:
                yield place, note

    def _fields(self, *row: Any) -> dict[str, Any]:
        id, name, description, metadata, sources, created_at, updated_at, body = row
        return {
            "id": id,
            "scope": self.scope,  # as it was asked for, so that a note that was moved here has no label
            "name": name,
            "description": description,
            "metadata": json.loads(metadata),
            "sources": json.loads(sources),
            "created_at": _EPOCH + timedelta(microseconds=created_at),
            "updated_at": _EPOCH + timedelta(microseconds=updated_at),
            "body": body,
        }

    def cursor(self) -> str | None:
        id = self._one("SELECT cursor FROM scopes WHERE number = ?", self.number)
        return id if _is_id(id) else None

    def set_cursor(self, id: str | None) -> None:
        if id is None or self.place_of(id) != self.range[0]:
            self.database.execute("UPDATE scopes SET cursor = ? WHERE number = ?", (id, self.number))
