"""One PostgreSQL connection: several statements in one round trip, by a deadline."""

import selectors
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from taintguard.errors import LedgerError, needs_extra

with needs_extra("postgres"):
    import psycopg
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.pq import DiagnosticField, ExecStatus, Format
    from psycopg.pq.abc import PGresult

Statement = tuple[str, Sequence[object]]
Rows = list[tuple[Any, ...]]

COMMIT: Statement = ("COMMIT", ())
# Makes this transaction wait for the disk. Every other value does already, and some for a replica too.
FSYNC: Statement = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
    (),
)
TIMED_OUT = "timed out waiting for PostgreSQL"
# Whatever the database's default is, a statement must see what was committed while it waited for a lock.
_BEGIN: Statement = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())
# The server gives up when we do. Every query has an index, which stale statistics must not hide.
_SETTINGS = """SELECT set_config('statement_timeout', $1, true),
    set_config('idle_in_transaction_session_timeout', $1, true),
    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"""
_CAUSES = {
    "42501": "the role lacks a right in PostgreSQL; docs/ledger.md and docs/key-value-stores.md list them",
    "3F000": "the role's search_path in PostgreSQL names no schema that it can use",
    "57014": TIMED_OUT,
    "25P03": TIMED_OUT,
}


class Connection(psycopg.Connection[tuple[Any, ...]]):
    deadline = 0.0

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """The pool connects on a thread of its own, and would keep the reason for a failure to itself."""
        refusal: list[str] = options.pop("refusal")
        try:
            connection = super().connect(conninfo, **options)
        except Exception as error:
            text = str(error).partition("\n")[0]
            refusal[:] = [text.replace(options["password"], "***") if options.get("password") else text]
            raise
        refusal.clear()
        return connection

    def send(self, *statements: Statement, begin: bool = False) -> list[Rows]:
        """The rows of each. Raises `psycopg.OperationalError` if the connection is lost, else `LedgerError`.

        psycopg's own pipeline has no deadline, and ends with a message that stops the server's idle timer,
        so that a frozen process would keep its locks.
        """
        opening = [_BEGIN] * begin + [(_SETTINGS, (str(1 + int(self._patience() * 1000)),))]
        adapter = Transformer(self)
        self.pgconn.enter_pipeline_mode()
        for text, values in (*opening, *statements):
            data = adapter.dump_sequence(values, [PyFormat.BINARY] * len(values))
            self.pgconn.send_query_params(text.encode(), data, adapter.types, adapter.formats, Format.BINARY)
        self.pgconn.pipeline_sync()
        rows = []
        for result in list(self._results())[len(opening) :]:
            adapter.set_pgresult(result)
            rows.append(adapter.load_rows(0, result.ntuples, tuple))
        self.pgconn.exit_pipeline_mode()
        return rows

    def _results(self) -> Iterator[PGresult]:
        with selectors.DefaultSelector() as selector:
            selector.register(socket := self.pgconn.socket, selectors.EVENT_READ)
            while True:
                has_unsent = self.pgconn.flush()
                if self.pgconn.is_busy():
                    selector.modify(socket, selectors.EVENT_READ | selectors.EVENT_WRITE * has_unsent)
                    selector.select(self._patience())
                    self.pgconn.consume_input()
                elif (result := self.pgconn.get_result()) is not None:
                    if result.status == ExecStatus.PIPELINE_SYNC:
                        return
                    if result.status == ExecStatus.FATAL_ERROR:
                        raise _fault(result)
                    yield result

    def _patience(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise LedgerError(TIMED_OUT)
        return seconds


def _fault(result: PGresult) -> Exception:
    """Named by its code alone: the server's text can quote a row, which an attacker may have written."""
    code = (result.error_field(DiagnosticField.SQLSTATE) or b"08").decode()
    if code.startswith(("08", "57P")):  # the connection has failed, or the server is ending it
        return psycopg.OperationalError()
    with suppress(KeyError):
        return LedgerError(_CAUSES.get(code) or f"{psycopg.errors.lookup(code).__name__} in PostgreSQL")
    return LedgerError(f"error {code} in PostgreSQL")
