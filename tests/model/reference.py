"""The rules for labels and values, as plain sets. It imports nothing from taintguard.

A principal's word is `principal:<id>` throughout; `as_seen_by` turns their own into `user`.
"""

from dataclasses import dataclass, field, replace

VALUES = ["GB29NWBK60161331926819", "DE89370400440532013000", "bob@acme.example", "ACME-PAY"]
DIRECTORY, BANK, INBOX, WEB = "tool:directory", "tool:bank", "tool:inbox", "web:evil.example"
HIDDEN = "\u200b"
TRUSTED, PUBLIC = {DIRECTORY, BANK}, {BANK, WEB}


def values_in(text):
    """Whole words only: with a hidden character, a word is another value."""
    return set(VALUES).intersection(text.replace(",", " ").split())


def as_seen_by(principal, origins):
    return {"user" if origin == f"principal:{principal}" else origin for origin in origins}


@dataclass(frozen=True)
class Known:
    """A label, and the proofs that go with it: pairs of a value and an origin that supplied it."""

    trusted: bool
    internal: bool
    origins: frozenset = frozenset()
    proofs: frozenset = frozenset()

    def under(self, revoked):
        if not self.origins & revoked:
            return self
        proofs = frozenset((value, origin) for value, origin in self.proofs if origin not in revoked)
        return Known(False, self.internal, self.origins | {"revoked"}, proofs)


NOTHING_READ = Known(False, True)
UNKNOWN = Known(False, True, frozenset({"unknown"}))


def first_hand(origin, values):
    trusted = origin in TRUSTED or origin.startswith("principal:")
    return Known(trusted, origin not in PUBLIC, frozenset({origin}), frozenset((v, origin) for v in values))


def join(parts):
    """The least trusted, most sensitive mix. A value has every origin that any part gives it."""
    if not parts:
        return NOTHING_READ
    return Known(
        all(part.trusted for part in parts),
        any(part.internal for part in parts),
        frozenset().union(*(part.origins for part in parts)),
        frozenset().union(*(part.proofs for part in parts)),
    )


@dataclass(eq=False)
class Mind:
    """What a run has read. A nested run shares its parent's; an isolated one has its own, with a `parent`."""

    principal: str
    parent: "Mind | None" = None
    read: list = field(default_factory=list)
    passed: set = field(default_factory=set)  # to tools, while influenced

    def isolated(self):
        return Mind(self.principal, parent=self, passed=self.passed)

    def all_read(self):
        return (self.parent.all_read() if self.parent else []) + self.read

    def knows(self, revoked):
        return join(self.all_read()).under(revoked)

    def take(self, known):
        speakers = {origin for origin in known.origins if origin.startswith("principal:")}
        has_stranger = bool(speakers - {f"principal:{self.principal}"})
        self.read.append(replace(known, trusted=known.trusted and not has_stranger))

    def hear(self, values):
        self.take(first_hand(f"principal:{self.principal}", values))

    def call(self, origin, arguments, recalled, result, revoked):
        """No trust from an echo. `recalled` is each text that the tool read from memory, with its `Known`."""
        if not self.knows(revoked).trusted:
            self.passed |= arguments
        echoes = arguments | self.passed
        for text, known in recalled:
            self.take(known)
            echoes |= values_in(text.replace(HIDDEN, ""))  # however it is spelt
        self.take(first_hand(origin, result - echoes))

    def says(self, text, revoked):
        """What goes with a note or a message. Undoing a revocation does not give back what it took here."""
        known, values = self.knows(revoked), values_in(text)
        return replace(known, proofs=frozenset(proof for proof in known.proofs if proof[0] in values))

    def resumed(self, revoked):
        """The label is saved as it stands. The values are saved as they were read."""
        saved = replace(self.knows(revoked), proofs=join(self.read).proofs)
        return Mind(self.principal, read=[saved] if self.read else [], passed=set(self.passed))


@dataclass(eq=False)
class Record:
    store: str
    key: str | None
    text: str
    known: Known
    row: int  # where the attacker finds it
    is_damaged: bool = False


class Ledger:
    def __init__(self):
        self.records = []

    def of(self, store, text):
        return [record for record in self.records if (record.store, record.text) == (store, text)]

    def add(self, new, rows_left):
        """A rewrite replaces that key's record. Without a key, only one that says the same may go."""
        for old in self.of(new.store, new.text):
            if old.key == new.key and (new.key or (old.known == new.known and old.row not in rows_left)):
                self.records.remove(old)
        self.records.append(new)

    def look_up(self, store, key, text):
        """What a read gives, and whether it meets damage. `key` is None if the read shows none."""
        records, added = self.of(store, text), []
        if key is not None:
            keyed = [record for record in records if record.key == key]
            records = keyed or [record for record in records if record.key is None]
            if not keyed and not isinstance(key, int):
                added = [UNKNOWN]  # the attacker chose where it stands; a serial number says nothing
        is_damaged = any(record.is_damaged for record in records)
        parts = [UNKNOWN] if is_damaged or not records else [record.known for record in records] + added
        known = join(parts)
        return replace(known, origins=known.origins | {f"memory:{store}"}), is_damaged
