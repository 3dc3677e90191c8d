"""The public `NoteStore`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from taintguard.errors import ContentError, StoreError, needs_extra
from taintguard.ledger.records import new_id
from taintguard.stores.base import Closing
from taintguard.stores.notes import checks, words
from taintguard.stores.notes.database import Database
from taintguard.stores.notes.lexical import Query
from taintguard.stores.notes.note import Match, MemoryFileError, Note, NoteHeader
from taintguard.stores.notes.page import page_path, write_page
from taintguard.stores.notes.rows import Rows
from taintguard.twins import async_twin


class NoteStore(Closing):
    """Durable notes by scope, shared by every thread and process that opens the folder `root`.

    Args:
        embedder: From a list of texts to a vector for each, sync or async. With it, `nearest` uses cosines.
        embed_timeout: Seconds for one call of `embedder`.
        timeout: Seconds for one use of the database, waiting for other writers included.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        embedder: Callable[[list[str]], Any] | None = None,
        embed_timeout: float = 30.0,
        timeout: float = 30.0,
    ) -> None:
        checks.seconds("embed_timeout", embed_timeout)
        if not os.fspath(root):
            raise ValueError("root must name a folder")
        if embedder is not None:
            if not callable(embedder):
                raise TypeError("embedder must be a function from a list of texts to their vectors")
            with needs_extra("embeddings"):
                from taintguard.stores.notes.embedding import Embedding
        self._root = Path(root).expanduser().absolute()
        self._database = Database(self._root, checks.seconds("timeout", timeout))
        with self._database.reading() as database:
            self._synonyms = words.synonyms(database)
        self._embedding = None if embedder is None else Embedding(self._database, embedder, embed_timeout)

    def append(
        self,
        scope: str,
        body: str,
        *,
        name: str | None = None,
        description: str | None = None,
        metadata: dict[str, Any] | None = None,
        sources: Sequence[str] = (),
        id: str | None = None,
    ) -> Note:
        """Add a note. It is on disk before anyone can read it.

        Args:
            description: If None or empty, the start of the body, which it then follows.
            sources: The ids of the notes in `scope` that it is consolidated from. Under a guard, the run
                reads them first, so the note carries all their labels.
            id: 32 hexadecimal digits that no note here has ever had. By default, random ones.
        """
        fields = checks.fields(name=name, description=description, metadata=metadata)
        fields["body"] = checks.text("body", body)
        checks.ids(sources)
        id = new_id() if id is None else checks.new_id(id)
        with self._rows(scope, writes=True, creates=True) as rows:
            note = rows.add(id, fields, list(sources))
        if note is None:
            raise ContentError("that id has been used, and an id is never reused")
        self._changed(scope, note)
        return note

    def update(
        self,
        scope: str,
        id: str,
        *,
        body: str | None = None,
        name: str | None = None,
        description: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Note | None:
        """Replace the fields that are not None. An unknown id changes nothing, and gives None.

        Args:
            description: Empty, with a `body`, to follow the body again.
        """
        checks.text("id", id)
        if description == "" and body is None:  # a guard labels a description only from text that it sees
            raise ContentError("an empty description is derived from the body, so give the body too")
        fields = checks.fields(body=body, name=name, description=description, metadata=metadata)
        with self._rows(scope, writes=True) as rows:
            note = rows.change(id, fields)
        if note:
            self._changed(scope, note)
        return note

    def delete(self, scope: str, id: str) -> None:
        checks.text("id", id)
        with self._rows(scope, writes=True) as rows:
            place = rows.place_of(id)
            rows.remove(place, place)
        self._changed(scope)

    def clear(self, scope: str) -> None:
        with self._rows(scope, writes=True) as rows:
            rows.remove(*rows.range)
        self._changed(scope)

    def read(self, scope: str, *, after: str | None = None, limit: int | None = None) -> list[Note]:
        """Oldest first. `after` is an id, even a deleted note's; an unknown one skips nothing."""
        page = checks.page(after, limit)
        with self._rows(scope) as rows:
            return rows.notes(*page)

    def headers(self, scope: str, *, after: str | None = None, limit: int | None = None) -> list[NoteHeader]:
        """As `read`, without the bodies."""
        page = checks.page(after, limit)
        with self._rows(scope) as rows:
            return rows.headers(*page)

    def get(self, scope: str, ids: Sequence[str]) -> list[Note]:
        """Those that exist, once each, in the order asked."""
        ids = checks.ids(ids)
        with self._rows(scope) as rows:
            return list(rows.at(map(rows.place_of, ids)).values())

    def search(self, scope: str, query: str, *, limit: int = 10) -> list[Note]:
        """Notes that hold every word of `query`, in some form or as a synonym, best first."""
        query, limit = checks.text("query", query), checks.limit(limit)
        with self._rows(scope) as rows:
            lexical = Query(rows, query, self._synonyms)
            return [match.note for match in lexical.best(lexical.with_every_term(limit), limit)]

    def nearest(self, scope: str, query: str, *, limit: int = 10) -> list[Match]:
        """Nearest first: by shared words or, with an embedder, by cosine."""
        scope, query, limit = checks.text("scope", scope), checks.text("query", query), checks.limit(limit)
        vectors = self._embedding.near(query) if self._embedding and query.strip() else None
        with self._rows(scope) as rows:
            lexical = Query(rows, query, self._synonyms)
            distances = vectors.distances(rows, lexical, limit) if vectors else lexical.distances(limit)
            return lexical.best(distances, limit)

    def cursor(self, scope: str) -> str | None:
        """The id of the last note that was consolidated, for ``read(scope, after=...)``."""
        with self._rows(scope) as rows:
            return rows.cursor()

    def set_cursor(self, scope: str, id: str | None) -> None:
        """None goes back to the start. An id that `scope` never had changes nothing."""
        checks.fields(id=id)
        with self._rows(scope, writes=True) as rows:
            rows.set_cursor(id)

    def memory_file(self, scope: str) -> Path:
        """Where the scope's ``MEMORY.md`` is, once it has had a note."""
        return page_path(self._root, checks.text("scope", scope))

    def flush(self, *, timeout: float | None = None) -> bool:
        """Embed what is waiting, earlier failures too. Returns whether every note then has its vector."""
        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        return self._embedding is None or self._embedding.flush(seconds)

    def rebuild(self) -> None:
        """Make what is derived again: the index, each ``MEMORY.md`` and, in the background, the vectors."""
        with self._database.writing() as database:
            database.execute("INSERT INTO search (search) VALUES ('rebuild')")
            database.execute("DELETE FROM models")
            database.execute("DELETE FROM vectors")
            scopes = [checks.text("scope", name) for (name,) in database.execute("SELECT name FROM scopes")]
        failure = None
        for scope in scopes:
            try:
                self._changed(scope)
            except MemoryFileError as error:
                failure = error
        if failure:
            raise failure

    def close(self) -> None:
        """Notes that await a vector get one when the store is next opened."""
        if self._embedding:
            self._embedding.stop()
        self._database.close()

    aappend, aupdate = async_twin(append), async_twin(update)
    adelete, aclear = async_twin(delete), async_twin(clear)
    aread, aheaders, aget = async_twin(read), async_twin(headers), async_twin(get)
    asearch, anearest = async_twin(search), async_twin(nearest)
    acursor, aset_cursor = async_twin(cursor), async_twin(set_cursor)
    aflush, arebuild = async_twin(flush), async_twin(rebuild)

    @contextmanager
    def _rows(self, scope: str, *, writes: bool = False, creates: bool = False) -> Iterator[Rows]:
        checks.text("scope", scope)
        with self._database.writing() if writes else self._database.reading() as database:
            yield Rows(database, scope, create=creates)

    def _changed(self, scope: str, note: Note | None = None) -> None:
        if self._embedding:
            self._embedding.wake()
        try:
            with self._rows(scope, writes=True) as rows:
                write_page(self._root, rows)
        except StoreError as cause:
            error = MemoryFileError(
                f"The change is saved and the notes are safe, but MEMORY.md could not be replaced: {cause}"
            )
            error.note = note
            raise error from None
