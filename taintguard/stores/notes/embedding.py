"""Calling the user's embedder. The queue is in the database: a row of `vectors` that has no vector yet."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from taintguard.calls import Wait
from taintguard.errors import StoreError, report
from taintguard.forks import HeldAcrossForks
from taintguard.stores.notes.database import Database
from taintguard.stores.notes.vectors import STORED, Matrix, Near, Vector, has_pending, model_of
from taintguard.twins import wait_on_loop

_PROBE = "Which model turns this sentence into a vector?"  # part of the format
_BATCH = 32
_CALLS_AT_ONCE = 8  # a call that hangs cannot be stopped, and keeps its thread
_REST_SECONDS = 5.0


class _EmbedderFailed(Exception):
    """Its message holds nothing of the embedder's, which could quote a note."""


class Embedding(HeldAcrossForks):
    def __init__(self, database: Database, embedder: Callable[[list[str]], Any], timeout: float) -> None:
        super().__init__()
        self._database, self._embedder, self._timeout = database, embedder, timeout
        self._slots = threading.Semaphore(_CALLS_AT_ONCE)
        self._probe: Vector | None = None
        self._matrices: dict[tuple[int, int], Matrix] = {}
        self._worker: threading.Thread | None = None
        self._is_wanted = self._is_stopped = self._retries = False
        self._tried_up_to = 0  # so that a note that cannot be embedded is not tried at every write
        self._rests_until = 0.0
        self.wake()

    def after_fork_in_child(self) -> None:
        self._worker, self._slots = None, threading.Semaphore(_CALLS_AT_ONCE)

    def wake(self) -> None:
        with self.lock:
            self._is_wanted = True
            if self._worker is None and self._may_work():
                worker = threading.Thread(target=self._work, name="taintguard-embedder", daemon=True)
                try:
                    worker.start()
                except RuntimeError:  # no thread to be had: the queue keeps the work, and the write stands
                    return
                self._worker = worker

    def stop(self) -> None:
        self._is_stopped, self._matrices = True, {}

    def flush(self, timeout: float | None) -> bool:
        with self.lock:
            self._retries, self._rests_until = True, 0.0
            self.wake()
            worker = self._worker
        if worker:
            worker.join(timeout)
        with self._database.reading() as database:
            return self._probe is not None and not has_pending(database, model_of(database, self._probe))

    def near(self, query: str) -> Near | None:
        if self._is_stopped:
            return None
        self.wake()  # a process with no embedder may have added notes
        try:
            probe = self._identify()
            return Near(self._embed([query])[0], probe, self._matrices)
        except _EmbedderFailed as failure:
            report(f"A search of notes went by words alone, because the embedder {failure}.")
            return None

    def _may_work(self) -> bool:
        return self._is_wanted and not self._is_stopped and time.monotonic() >= self._rests_until

    def _work(self) -> None:
        try:
            while self._begin_round():
                try:
                    self._embed_pending()
                except (_EmbedderFailed, StoreError) as failure:
                    self._rests_until = time.monotonic() + _REST_SECONDS
                    cause = failure if isinstance(failure, StoreError) else f"the embedder {failure}"
                    if not self._is_stopped:
                        report(f"Some notes are saved but have no vector yet: {cause}.")
        finally:
            with self.lock:
                if self._worker is threading.current_thread():
                    self._worker = None

    def _begin_round(self) -> bool:
        with self.lock:
            if not self._may_work():
                self._worker = None
                return False
            if self._retries:
                self._tried_up_to = 0
            self._is_wanted = self._retries = False
            return True

    def _embed_pending(self) -> None:
        model = self._register(self._identify())
        while not self._is_stopped:
            with self._database.reading() as database:
                batch = database.execute(
                    """SELECT number, body FROM vectors CROSS JOIN notes USING (place)
                    WHERE model = ? AND vector IS NULL AND number > ? ORDER BY number LIMIT ?""",
                    (model, self._tried_up_to, _BATCH),
                ).fetchall()
            if not batch:
                return
            self._embed_batch(batch)
            self._tried_up_to = batch[-1][0]

    def _embed_batch(self, batch: list[tuple[int, str]]) -> None:
        try:
            vectors = self._embed([body for _, body in batch])
        except _EmbedderFailed as failure:
            if self._is_stopped:
                raise
            self._embed([_PROBE])  # raises if the embedder is at fault, and not one of these notes
            if len(batch) == 1:
                report(f"A note is saved but has no vector: the embedder {failure}.")
            else:
                self._embed_batch(batch[: len(batch) // 2])
                self._embed_batch(batch[len(batch) // 2 :])
            return
        with self._database.writing() as database:
            for (number, _), vector in zip(batch, vectors, strict=True):
                # If the note has changed meanwhile, its row is gone, and this vector goes nowhere.
                database.execute(
                    "INSERT INTO vectors SELECT NULL, model, scope, place, ? FROM vectors WHERE number = ?",
                    (vector.astype(STORED).tobytes(), number),
                )
                database.execute("DELETE FROM vectors WHERE number = ?", (number,))

    def _register(self, probe: Vector) -> int | None:
        """A new model has every note to do."""
        with self._database.reading() as database:
            if model := model_of(database, probe):
                return model
        with self._database.writing() as database:
            if not (model := model_of(database, probe)):  # another process may have won
                blob = probe.astype(STORED).tobytes()
                model = database.execute("INSERT INTO models VALUES (NULL, ?)", (blob,)).lastrowid
                database.execute(
                    "INSERT INTO vectors SELECT NULL, ?, place >> 32, place, NULL FROM notes", (model,)
                )
        return model

    def _identify(self) -> Vector:
        if (probe := self._probe) is None:
            probe = self._probe = self._embed([_PROBE])[0]
        return probe

    def _embed(self, texts: list[str]) -> Vector:
        """A row of length 1, or of zeros, for each text."""
        try:
            vectors = np.asarray(Wait(self._call, list(texts), self._timeout).work(), np.float64)
        except TimeoutError:
            raise _EmbedderFailed("timed out") from None
        except Exception as error:
            raise _EmbedderFailed(f"failed with {type(error).__name__}") from None
        size = vectors.size // len(texts) if self._probe is None else len(self._probe)
        if not size or vectors.shape != (len(texts), size) or not np.isfinite(vectors).all():
            raise _EmbedderFailed("did not give one finite vector of its usual size for each text")
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        units: Vector = (vectors / np.where(lengths, lengths, 1)).astype(np.float32)
        return units

    def _call(self, texts: list[str]) -> Any:
        if not (slots := self._slots).acquire(timeout=self._timeout):
            raise TimeoutError
        try:
            result = self._embedder(texts)
            if not inspect.isawaitable(result):
                return result
            return wait_on_loop("embedder", asyncio.wait_for(result, self._timeout))
        finally:
            slots.release()
