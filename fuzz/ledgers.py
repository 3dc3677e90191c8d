"""Properties of a real ledger's rows, and of carriers."""

import copy
import json
import sqlite3
import warnings
from contextlib import closing, contextmanager, suppress

from fuzz.texts import joined, texts_in
from taintguard import Guard, GuardWarning, LedgerError, Propagator
from taintguard.ledger import cells, events, records
from taintguard.ledger.backend import CellRow, EventRow, RecordRow
from taintguard.telemetry.baggage import reference_in
from taintguard.values.content import parse_json
from tests.support import EVIL, GOOD, PAYMENTS, SUPPLIER, Notes, pays

MESSAGE = f"Pay Acme Ltd at {GOOD}"
REFERENCE = "@@"  # in an input, stands for the reference of a message that was really sent
RECORD, EVENT, SENT, HEAD, SEGMENT = range(5)
ODD = [None, True, False, -1, -99, 0, 1, 99, 2**63, 1.5, "", "a", [], [[]], [1], ["a"], {}]


class World:
    """A trusted run has written a note, sent a message and been saved. Each input leaves it so."""

    @classmethod
    @contextmanager
    def open(cls, home):
        with (
            warnings.catch_warnings(action="ignore", category=GuardWarning),
            Guard(PAYMENTS, home=home) as guard,
            closing(sqlite3.connect(home / "ledger.db")) as database,
        ):
            database.isolation_level = None
            database.execute("PRAGMA synchronous = OFF")
            yield cls(guard, database)

    def __init__(self, guard, database):
        self.guard, self.database, self.ledger = guard, database, guard._services.ledger
        self.notes = guard.memory(Notes(), name="notes")
        with guard.run(prompt="Look Acme up") as self.writer:
            self.writer.observe(MESSAGE, origin=SUPPLIER)
            self.notes.put("acme", MESSAGE)
            self.carrier = self.writer.send(MESSAGE)
            self.writer.save()
        self.ledger.events.flush()
        self.rows = [
            self._row("records", RecordRow, ""),
            self._row("events", EventRow, "WHERE kind = 'write'"),
            self._row("cells", CellRow, "WHERE kind = 'message'"),
            self._row("cells", CellRow, "WHERE kind = 'run' ORDER BY rowid"),
            self._row("cells", CellRow, "WHERE kind = 'run' ORDER BY rowid DESC"),
        ]
        assert all(self._is_believed(which) for which in range(len(self.rows)))
        key = self.ledger.keys.writing
        self.plain = [key.unseal(row.sealed, _context(row)) for _, _, row in self.rows]
        self.seeds = {
            "edited_rows": [
                bytes([which, column, edit]) + b"1"
                for which, (_, _, row) in enumerate(self.rows)
                for column in range(len(row))
                for edit in range(7)
            ],
            "sealed_bytes": [bytes([which]) + plain for which, plain in enumerate(self.plain)],
            "sealed_fields": [bytes([which, at, at]) for which in range(len(self.rows)) for at in range(12)],
            "carriers": [
                joined(MESSAGE, "TaintGuard", REFERENCE),
                joined(MESSAGE, "baggage", f"a=1, taintguard = {REFERENCE};p=1", "Baggage", "b=2"),
                joined(MESSAGE, "taintguard", "a" * 32, "baggage", f"taintguard={REFERENCE}"),
                joined(f"Pay {EVIL}", "taintguard", REFERENCE),
            ],
        }

    def _row(self, table, kind, where):
        select = f"SELECT rowid, {', '.join(kind._fields)} FROM {table} {where} LIMIT 1"
        [(rowid, *row)] = self.database.execute(select).fetchall()
        return table, rowid, kind(*row)

    @contextmanager
    def _changed(self, which, column, value, expression="?"):
        """Gives whether the row now differs: SQLite converts some values, and refuses others."""
        table, rowid, row = self.rows[which]
        try:
            with suppress(sqlite3.IntegrityError):
                self.database.execute(
                    f"UPDATE {table} SET {column} = {expression} WHERE rowid = {rowid}", [value]
                )
            same = f"SELECT 1 FROM {table} WHERE rowid = {rowid} AND {column} IS ?"
            yield not self.database.execute(same, [getattr(row, column)]).fetchall()
        finally:
            columns = ", ".join(row._fields)
            self.database.execute(
                f"REPLACE INTO {table} (rowid, {columns}) VALUES (?{', ?' * len(row)})", [rowid, *row]
            )

    def _is_believed(self, which):
        """Whether what rests on that row is trusted. No error but the ledger's own may come of asking."""
        try:
            if which == EVENT:
                found = self.ledger.events_of(self.writer.id)
                return any(event and event.kind == "write" for event in found)
            if which == RECORD:
                with self.guard.run(prompt="Pay") as run:
                    self.notes.get("acme")
            elif which == SENT:
                run = self.guard.receive(MESSAGE, carrier=self.carrier)
            else:
                run = self.guard.resume(self.writer.id)
        except LedgerError:
            return False
        run.origins_of(GOOD)  # a check would turn an error into a refusal
        return pays(run, GOOD) | run.label.trusted

    def edited_rows(self, data):
        """Without the key, no change to any column leaves a row that is believed."""
        (which, column, edit), rest = data[:3].ljust(3, b"\0"), data[3:]
        row = self.rows[which := which % len(self.rows)][2]
        old = row[column := column % len(row)]
        raw, number = old if isinstance(old, bytes) else str(old).encode(), int.from_bytes(rest[:7])
        at = number % len(raw)
        other = self.rows[number % len(self.rows)][2]
        expression, value = [
            ("?", rest),
            ("CAST(? AS TEXT)", rest or raw),
            ("?", old + number if isinstance(old, int) else number),
            ("?", number / 2 or None),
            ("?", old[:at] if isinstance(old, str | bytes) else -old),
            ("?" if raw is old else "CAST(? AS TEXT)", raw[:at] + rest[-1:] + raw[at + 1 :]),
            ("?", getattr(other, row._fields[column], raw)),
        ][edit % 7]
        with self._changed(which, row._fields[column], value, expression) as is_changed:
            assert self._is_believed(which) != is_changed

    def sealed_bytes(self, data):
        """Whatever is behind a valid seal causes no stray error, and is believed only if it is JSON."""
        which, plain = int.from_bytes(data[:1]) % len(self.rows), data[1:]
        sealed = self.ledger.keys.writing.seal(plain, _context(self.rows[which][2]))
        with self._changed(which, "sealed", sealed):
            assert not self._is_believed(which) or parse_json(plain.decode("utf-8", "replace"))
        self.ledger.events.flush()  # with the links to what was read

    def sealed_fields(self, data):
        """As `sealed_bytes`, for the row's own JSON with odd values in some places."""
        which = int.from_bytes(data[:1]) % len(self.rows)
        root = [json.loads(self.plain[which])]
        for place, odd in zip(data[1:9:2], data[2:9:2], strict=False):
            places = list(_places_in(root))
            holder, name = places[place % len(places)]
            holder[name] = copy.deepcopy(ODD[odd % len(ODD)])
        self.sealed_bytes(bytes([which]) + json.dumps(root[0]).encode())

    def carriers(self, data):
        """Only the very message with its very reference has a label. Anything else is unknown."""
        reference = self.carrier["taintguard"]
        message, *texts = (text.replace(REFERENCE, reference) for text in texts_in(data, 5))
        headers = dict(zip(texts[::2], texts[1::2], strict=True))
        as_bytes = {
            name.encode(errors="replace"): text.encode(errors="replace") for name, text in headers.items()
        }
        for carrier in (headers, as_bytes):
            found = reference_in(carrier)
            assert found is None or any(found in text for text in texts)
            run = self.guard.receive(message, carrier=carrier)
            if message == MESSAGE and found == reference:
                assert run.label == self.writer.label
            else:
                assert (run.label.trusted, run.label.origins) == (False, {"unknown"})
                assert not pays(run, GOOD)
        # Whatever baggage is there already, the next service finds our member.
        onward = {"baggage": texts[1]}
        Propagator().inject(onward, Propagator().extract({"baggage": f"taintguard={reference}"}))
        assert reference_in(onward) == reference


def _places_in(holder):
    for name in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, name
        if isinstance(holder[name], dict | list):
            yield from _places_in(holder[name])


def _context(row):
    if isinstance(row, RecordRow):
        return records._context(row.address)
    return (events if isinstance(row, EventRow) else cells)._context(row)
