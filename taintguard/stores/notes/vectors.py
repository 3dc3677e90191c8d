"""Search by cosine, over a copy in memory of the vectors of the scopes that were last searched."""

import json
import sqlite3
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from taintguard.errors import report
from taintguard.stores.notes.lexical import Query
from taintguard.stores.notes.rows import Rows

Vector = NDArray[np.float32]
STORED = np.dtype("<f4")
_BYTES_KEPT = 512 * 2**20
_LEAST_BYTES = 2**19
_DONE = "FROM vectors WHERE model = ? AND scope = ? AND vector IS NOT NULL"
_SPARE = 100  # candidates, in case some have since been deleted or replaced


def model_of(database: sqlite3.Connection, probe: Vector) -> int | None:
    """A model is known by its vector for one fixed text, give or take the noise between machines."""
    same_size = database.execute("SELECT number, probe FROM models WHERE length(probe) = ?", (probe.nbytes,))
    for number, known in same_size.fetchall():
        if np.linalg.norm(np.frombuffer(known, STORED) - probe) < 0.02:
            return int(number)
    return None


def has_pending(database: sqlite3.Connection, model: int | None) -> bool:
    select = "SELECT 1 FROM vectors WHERE model = ? AND vector IS NULL LIMIT 1"
    return model is None or bool(database.execute(select, (model,)).fetchall())


class Matrix:
    """One scope's vectors from one model. A row of the table never changes, so only new ones are loaded."""

    def __init__(self, model: int, size: int) -> None:
        self._model = model
        self._numbers: list[int] = []
        self._vectors: Vector = np.empty((0, size), np.float32)

    @property
    def size(self) -> int:
        """In bytes, but no less than a floor that bounds the number of scopes too."""
        return max(self._vectors.nbytes, _LEAST_BYTES)

    def distances(self, rows: Rows, query: Vector, limit: int) -> dict[int, float]:
        self._load(rows)
        # Not `@`, whose pool of threads stalls on a busy machine.
        scores = np.nan_to_num(np.einsum("ij,j->i", self._vectors[: len(self._numbers)], query))
        most = limit + _SPARE
        best = np.argpartition(-scores, most)[:most].tolist() if most < len(scores) else range(len(scores))
        by_number = {self._numbers[at]: min(2.0, max(0.0, round(1 - float(scores[at]), 6))) for at in best}
        live = rows.database.execute(
            "SELECT number, place FROM vectors WHERE number IN (SELECT value FROM json_each(?))",
            (json.dumps(list(by_number)),),
        ).fetchall()
        if len(by_number) - len(live) > _SPARE // 2:
            self._refit(rows)
            return self.distances(rows, query, limit)
        return {place: by_number[number] for number, place in live}

    def _load(self, rows: Rows) -> None:
        new = rows.database.execute(
            f"SELECT number, vector {_DONE} AND number > ? ORDER BY number",
            (self._model, rows.number, self._numbers[-1] if self._numbers else 0),
        )
        while batch := new.fetchmany(1000):
            if len(self._numbers) + len(batch) > len(self._vectors):
                self._refit(rows)
            numbers, blobs = zip(*batch, strict=True)
            first, end = len(self._numbers), len(self._numbers) + len(batch)
            self._vectors[first:end] = self._decoded(blobs)
            self._numbers += numbers

    def _decoded(self, blobs: tuple[object, ...]) -> Vector:
        zeros = bytes(self._vectors.shape[1] * STORED.itemsize)
        sound = [blob if isinstance(blob, bytes) and len(blob) == len(zeros) else zeros for blob in blobs]
        if any(blob is zeros for blob in sound):
            report("A note's vector is damaged, so searches may miss it until rebuild() is called.")
        return np.frombuffer(b"".join(sound), STORED).reshape(len(blobs), -1)

    def _refit(self, rows: Rows) -> None:
        """Drop the vectors that have left the table, and make room for all that are in it and some more."""
        live = {
            number
            for (number,) in rows.database.execute(f"SELECT number {_DONE}", (self._model, rows.number))
        }
        kept = [at for at, number in enumerate(self._numbers) if number in live]
        vectors = np.empty((len(live) * 9 // 8 + 1, self._vectors.shape[1]), np.float32)
        self._vectors.take(kept, axis=0, out=vectors[: len(kept)], mode="clip")  # the default makes a copy
        self._vectors, self._numbers = vectors, [self._numbers[at] for at in kept]


class Near(NamedTuple):
    """An embedded query. Use it only while reading the database, whose lock also covers `matrices`."""

    query: Vector
    probe: Vector
    matrices: dict[tuple[int, int], Matrix]

    def distances(self, rows: Rows, lexical: Query, limit: int) -> dict[int, float]:
        """By place. A note that has no vector yet has its lexical distance."""
        if (model := model_of(rows.database, self.probe)) is None:
            return lexical.distances(limit)
        key = (model, rows.number)
        matrix = self.matrices.pop(key, Matrix(model, len(self.query)))
        self.matrices[key] = matrix  # last, as the most recently used
        distances = matrix.distances(rows, self.query, limit)
        excess = sum(each.size for each in self.matrices.values()) - _BYTES_KEPT
        while excess > 0 and len(self.matrices) > 1:
            excess -= self.matrices.pop(next(iter(self.matrices))).size
        if has_pending(rows.database, model):
            by_words = lexical.distances(limit)
            waiting = rows.database.execute(
                """SELECT place FROM json_each(?) CROSS JOIN vectors INDEXED BY vectors_by_place
                ON place = value WHERE model = ? AND vector IS NULL""",
                (json.dumps(list(by_words)), model),
            )
            distances |= {place: by_words[place] for (place,) in waiting}
        return distances
