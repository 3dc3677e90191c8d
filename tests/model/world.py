"""Real guards and stores beside the reference model, and the comparison of the two."""

import json
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from taintguard import Guard, GuardWarning, Run
from taintguard.stores import InMemoryStore
from taintguard.team import SharedMemory
from tests.model.reference import DIRECTORY, VALUES, Ledger, Mind, Record, as_seen_by
from tests.support import Notes, sql

POLICY = """
version = 1
origins."tool:directory" = { trusted = true }
origins."tool:bank" = { trusted = true, internal = false }
tools.evil.origin = "web:evil.example"
tools.pay.rules = [{ arg = "to", from = ["tool:directory", "user"] }]
tools.probe.rules = [{ check = "probe" }]
"""
AGENT, PRINCIPALS, STORES, SHARED = "clerk", ["ann", "bob"], ["notes", "drafts"], "shared"


class MoreTrusted(AssertionError):
    """Than the model allows: a hole."""


class LessTrusted(AssertionError):
    """Than the model promises: honest work would be refused."""


class Actor(NamedTuple):
    run: Run
    mind: Mind
    guard: Guard
    outermost: Run


class World:
    is_exact = True  # False looks only for what an attacker could use: a trusted run, or a payment

    def __init__(self):
        super().__init__()
        self.closing = ExitStack()
        self.home = Path(self.closing.enter_context(TemporaryDirectory()))
        (self.home / "policy.toml").write_text(POLICY, encoding="utf-8")
        self.bare = {name: Notes() for name in STORES} | {SHARED: InMemoryStore()}
        self.wrapped, self.actors = {}, []
        self.guards = [self.new_guard(), self.new_guard()]
        self.ledger, self.revocations = Ledger(), {}

    def new_guard(self):
        guard = Guard(self.home / "policy.toml", home=self.home, checks={"probe": self.probe})
        self.wrapped[guard] = {name: guard.memory(self.bare[name], name=name) for name in STORES}
        self.wrapped[guard][SHARED] = SharedMemory(guard, self.bare[SHARED], name=SHARED)
        return self.closing.enter_context(guard)

    def probe(self, call):
        self.proven = {(value, origin) for value in VALUES for origin in call.proven_origins(value)}
        return True

    @property
    def revoked(self):
        return frozenset(self.revocations)

    def items(self, store):
        """Each key and its text, as the attacker sees them."""
        if store == SHARED:
            return {e.key: e.value for e in self.bare[SHARED].list() if e.key.startswith(AGENT)}
        return {key: json.loads(row) for key, row in self.bare[store].rows.items()}

    def places(self):
        return [(store, key) for store in self.bare for key in self.items(store)]

    def plant(self, store, key, text):
        if store == SHARED:
            self.bare[SHARED].set(key, text, {"agent": AGENT, "format": "text"})
        else:
            self.bare[store].put(key, text)

    def wrote(self, actor, store, key, text):
        rows = {row for (row,) in sql(self.home, "SELECT seq FROM records")}
        self.ledger.add(Record(store, key, text, actor.mind.says(text, self.revoked), max(rows)), rows)

    @contextmanager
    def reading(self, actor, guard, store, items):
        """Around a read of these keys and texts through `guard`. Gives what the model says of each text."""
        found = [(text, *self.ledger.look_up(store, key, text)) for key, text in items]
        # A run follows its own guard's revocations as they come and go. Another's apply now, and for good.
        for_good = frozenset() if guard is actor.guard else self.revoked
        with self.warns(any(is_damaged for *_, is_damaged in found)), actor.run:
            yield [(text, known.under(for_good)) for text, known, _ in found]

    def read_by_key(self, actor, guard, store, key):
        memory = self.wrapped[guard][store]
        with self.reading(actor, guard, store, [(key, self.items(store)[key])]) as [(text, known)]:
            assert (memory.read(key).value if store == SHARED else memory.get(key)) == text
            actor.mind.take(known)

    @contextmanager
    def warns(self, is_expected):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GuardWarning)
            yield
        said = [str(each.message) for each in caught if each.category is GuardWarning]
        assert bool(said) == is_expected or not self.is_exact, said

    def compare(self, what, given, allowed):
        """Both are sets of things that each add to trust."""
        if not self.is_exact and what not in ("trust", "payable"):
            return
        if given - allowed:
            raise MoreTrusted(f"{what}: {sorted(given - allowed)}")
        if allowed - given and self.is_exact:
            raise LessTrusted(f"{what}: {sorted(allowed - given)}")

    def compare_label(self, actor):
        with actor.run:  # a nested run catches up with its parent here
            real, model = actor.run.label, actor.mind.knows(self.revoked)
        origins = as_seen_by(actor.mind.principal, model.origins)
        self.compare("trust", *({"trusted"} if label.trusted else set() for label in (real, model)))
        self.compare("sensitivity", *(set() if label.internal else {"public"} for label in (real, model)))
        self.compare("absent origins", origins - real.origins, real.origins - origins)

    def compare_values(self, actor):
        proofs = actor.mind.knows(self.revoked).proofs
        proofs = {(v, seen) for v, origin in proofs for seen in as_seen_by(actor.mind.principal, [origin])}
        with actor.run as run:
            assert run.check("probe", {}).verdict == "allow"
            payable = {value for value in VALUES if run.check("pay", {"to": value}).verdict == "allow"}
        self.compare("proofs", self.proven, proofs)
        self.compare("payable", payable, {v for v, origin in proofs if origin in (DIRECTORY, "user")})

    def audit(self):
        """Every run as it stands, and every item as a new process reads it for each principal."""
        guard, readers = self.new_guard(), []
        for place in self.places():
            for principal in PRINCIPALS:
                run = guard.run(principal=principal)
                readers.append(Actor(run, Mind(principal), guard, run))
                self.read_by_key(readers[-1], guard, *place)
        for actor in self.actors + readers:
            self.compare_label(actor)
            self.compare_values(actor)
