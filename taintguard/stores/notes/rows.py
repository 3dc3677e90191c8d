"""One scope's notes, within one transaction."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from taintguard.ledger.records import now
from taintguard.memory.known.notes import derived_description
from taintguard.stores.notes.checks import ID
from taintguard.stores.notes.note import Note, NoteHeader
from taintguard.stores.notes.words import terms_of

_HEADER = "id, name, description, metadata, sources, created_at, updated_at"
_EPOCH = datetime.fromtimestamp(0, UTC)


def digest_of(body: str) -> bytes:
    return hashlib.sha256(body.encode()).digest()[:16]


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
        return self.at([place])[place]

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
        return self.at([place]).get(place)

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
        rows = self.database.execute(
            f"""SELECT place, {_HEADER}, body FROM (SELECT key, value AS place FROM json_each(?))
            CROSS JOIN notes USING (place) JOIN ids USING (place) ORDER BY key""",
            (json.dumps(list(places)),),
        )
        return {place: self._note(*row) for place, *row in rows}

    def notes(self, after: str | None, limit: int) -> list[Note]:
        return [self._note(*row) for row in self._page(f"{_HEADER}, body", after, limit)]

    def headers(self, after: str | None, limit: int, *, newest_first: bool = False) -> list[NoteHeader]:
        rows = self._page(_HEADER, after, limit, "DESC" * newest_first)
        return [msgspec.convert(self._fields(*row), NoteHeader) for row in rows]

    def _page(self, columns: str, after: str | None, limit: int, order: str = "") -> sqlite3.Cursor:
        return self.database.execute(
            f"""SELECT {columns} FROM notes CROSS JOIN ids USING (place)
            WHERE place > ? AND place <= ? ORDER BY place {order} LIMIT ?""",
            (self.place_of(after), self.range[1], limit),
        )

    def _note(self, *row: Any) -> Note:
        return msgspec.convert({**self._fields(*row[:-1]), "body": row[-1]}, Note)

    def _fields(self, *row: Any) -> dict[str, Any]:
        id, name, description, metadata, sources, created_at, updated_at = row
        return {
            "id": id,
            "scope": self.scope,  # as it was asked for, so that a note that was moved here has no label
            "name": name,
            "description": description,
            "metadata": json.loads(metadata),
            "sources": json.loads(sources),
            "created_at": _EPOCH + timedelta(microseconds=created_at),
            "updated_at": _EPOCH + timedelta(microseconds=updated_at),
        }

    def cursor(self) -> str | None:
        id = self._one("SELECT cursor FROM scopes WHERE number = ?", self.number)
        return id if isinstance(id, str) and ID.fullmatch(id) else None  # no label covers it, so no text

    def set_cursor(self, id: str | None) -> None:
        if id is None or self.place_of(id) != self.range[0]:
            self.database.execute("UPDATE scopes SET cursor = ? WHERE number = ?", (id, self.number))
