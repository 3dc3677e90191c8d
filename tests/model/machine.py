"""The steps of a history. Each is taken by the product and by the model."""

import sys

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from taintguard.admin import Admin
from tests.admin.upkeep_support import flushed
from tests.model.reference import BANK, DIRECTORY, HIDDEN, INBOX, UNKNOWN, VALUES, WEB, Mind, values_in
from tests.model.world import AGENT, PRINCIPALS, SHARED, STORES, Actor, World
from tests.support import sql

TOOLS = {DIRECTORY: "directory", BANK: "bank", INBOX: "inbox", WEB: "evil"}
SPELLINGS = {
    "same": str,
    "lower": str.lower,
    "spaced": lambda value: " ".join(value[at : at + 4] for at in range(0, len(value), 4)),
}
MOST_ACTORS = 4

# Few texts and keys, so that writers often collide.
texts = st.sampled_from(
    [f"Use {VALUES[0]} or {VALUES[1]}", f"{VALUES[2]}\nCode: {VALUES[3]}", ", ".join(VALUES), VALUES[1]]
)
some_values = st.sets(st.sampled_from(VALUES), max_size=2)
keys, stores = st.sampled_from(["acme", "globex"]), st.sampled_from(STORES[:1] + STORES)
maybe_keys = st.none() | keys
principals, origins = st.sampled_from(PRINCIPALS[:1] + PRINCIPALS), st.sampled_from([DIRECTORY, *TOOLS])
prompts, guards, picks = st.none() | texts | st.just("Hello"), st.sampled_from([0, 1]), st.integers(0, 11)


def pick(things, number):
    return things[-1 - number % len(things)]


class Machine(World, RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.messages, self.admin = [], Admin(self.guards[0])

    def add(self, run, mind, guard, outermost=None):
        self.actors.append(Actor(run, mind, guard, outermost or run))
        if len(self.actors) > MOST_ACTORS:
            self.compare_values(self.actors.pop(0))

    @initialize(arguments=some_values, text=texts)
    def begin(self, arguments, text):
        """With an honest note and a poisoned one, so that short histories have something to work on."""
        for number, (origin, key) in enumerate([(DIRECTORY, "acme"), (WEB, "globex")]):
            self.research(number, "ann", origin, arguments, key, text)

    @rule(via=guards, principal=principals, origin=origins, arguments=some_values, key=maybe_keys, text=texts)
    def research(self, via, principal, origin, arguments, key, text):
        """Runs only grow dirtier, so fresh ones must keep up the supply of trusted notes."""
        self.start(via, principal, "Hello")
        self.call(0, origin, arguments, "same", text)
        self.write(0, via, "notes", key, text)

    @rule(via=guards, principal=principals, prompt=prompts)
    def start(self, via, principal, prompt):
        guard, mind = self.guards[via], Mind(principal)
        if prompt:
            mind.hear(values_in(prompt))
        self.add(guard.run(agent=AGENT, principal=principal, prompt=prompt), mind, guard)

    @rule(who=picks, prompt=texts, isolated=st.booleans())
    def nest(self, who, prompt, isolated):
        run, mind, guard, outermost = pick(self.actors, who)
        with run:
            nested = guard.run(prompt=prompt, isolated=isolated)
        self.add(nested, mind.isolated() if isolated else mind, guard, outermost)

    @rule(
        who=picks, origin=origins, arguments=some_values, spelling=st.sampled_from([*SPELLINGS]), text=texts
    )
    def call(self, who, origin, arguments, spelling, text):
        run, mind, guard, _ = pick(self.actors, who)
        tool = guard.tool(lambda query: text, name=TOOLS[origin])
        with run:
            tool([SPELLINGS[spelling](value) for value in sorted(arguments)])
        mind.call(origin, arguments, [], values_in(text), self.revoked)

    @rule(who=picks, origin=origins, key=keys, text=texts)
    def call_a_tool_that_reads_memory(self, who, origin, key, text):
        actor = pick(self.actors, who)
        notes = self.wrapped[actor.guard]["notes"]
        tool = actor.guard.tool(lambda: [notes.get(key), text], name=TOOLS[origin])
        with self.reading(actor, actor.guard, "notes", [(key, self.items("notes")[key])]) as recalled:
            actor.mind.call(origin, set(), recalled, values_in(" ".join(tool())), self.revoked)

    @rule(who=picks, via=guards, store=stores, key=maybe_keys, text=texts)
    def write(self, who, via, store, key, text):
        actor, memory = pick(self.actors, who), self.wrapped[self.guards[via]][store]
        with actor.run:
            memory.put(key, text) if key else memory.write(text)
        self.wrote(actor, store, key, text)

    @rule(who=picks, via=guards, which=picks)
    def read(self, who, via, which):
        self.read_by_key(pick(self.actors, who), self.guards[via], *pick(self.places(), which))

    @rule(who=picks, which=picks, store=stores, key=maybe_keys)
    def copy(self, who, which, store, key):
        actor, (source, its_key) = pick(self.actors, who), pick(self.places(), which)
        self.read_by_key(actor, actor.guard, source, its_key)
        self.write(who, self.guards.index(actor.guard), store, key, self.items(source)[its_key])

    @rule(who=picks, via=guards, store=stores, query=st.sampled_from(VALUES))
    def search(self, who, via, store, query):
        actor, guard = pick(self.actors, who), self.guards[via]
        hits = [(None, text) for text in self.items(store).values() if query in text]
        with self.reading(actor, guard, store, hits) as found:
            assert self.wrapped[guard][store].search(query) == [text for text, _ in found]
            for _, known in found:
                actor.mind.take(known)

    @rule(who=picks, via=guards, task=keys, text=texts)
    def save_result(self, who, via, task, text):
        actor = pick(self.actors, who)
        with actor.run:
            key = self.wrapped[self.guards[via]][SHARED].save_result(task, text)
        self.wrote(actor, SHARED, key, text)

    @precondition(lambda self: self.items(SHARED))
    @rule(who=picks, via=guards, which=st.none() | picks)
    def hand_off(self, who, via, which):
        actor, guard, results = pick(self.actors, who), self.guards[via], [*self.items(SHARED).items()]
        results = results if which is None else [pick(results, which)]
        tasks = None if which is None else [key.split(":")[1] for key, _ in results]
        with self.reading(actor, guard, SHARED, results) as found:
            self.wrapped[guard][SHARED].hand_off(tasks)
            for _, known in found:
                actor.mind.take(known)

    @rule(who=picks, text=texts)
    def send(self, who, text):
        run, mind, *_ = pick(self.actors, who)
        with run:
            self.messages.append((text, run.send(text), mind.says(text, self.revoked)))

    @precondition(lambda self: self.messages)
    @rule(which=picks, who=st.none() | picks, via=guards, principal=principals, swap=st.none() | texts)
    def receive(self, which, who, via, principal, swap):
        text, carrier, known = pick(self.messages, which)
        arrived = swap or text
        with self.warns(arrived != text):
            if who is None:
                guard, mind = self.guards[via], Mind(principal)
                run = guard.receive(arrived, carrier=carrier, agent=AGENT, principal=principal)
            else:
                run, mind, *_ = pick(self.actors, who)
                run.receive(arrived, carrier=carrier)
        mind.take(known if arrived == text else UNKNOWN)
        if who is None:
            self.add(run, mind, guard)

    @rule(who=picks, via=guards, principal=principals, prompt=prompts)
    def save_and_resume(self, who, via, principal, prompt):
        """The conversation moves to `via`. A stranger who has its id gets nothing of it."""
        _, mind, _, outermost = pick(self.actors, who)
        while mind.parent:
            mind = mind.parent
        guard, is_stranger = self.guards[via], principal != mind.principal
        with self.warns(is_stranger):
            run = guard.resume(outermost.save(), agent=AGENT, principal=principal, prompt=prompt)
        mind = Mind(principal, read=[UNKNOWN]) if is_stranger else mind.resumed(self.revoked)
        if prompt:
            mind.hear(values_in(prompt))
        self.actors = [actor for actor in self.actors if actor.outermost is not outermost]
        self.add(run, mind, guard)
        if is_stranger:  # saving it again would make a second conversation under that id
            self.compare_label(self.actors[-1])
            self.compare_values(self.actors.pop())
            self.start(via, principal, prompt)

    @rule(which=picks, text=texts, hidden=st.sampled_from(["", HIDDEN]))
    def edit_an_item(self, which, text, hidden):
        self.plant(*pick(self.places(), which), hidden + text)

    @rule(which=picks, onto=picks)
    def move_an_item(self, which, onto):
        store, key = pick(self.places(), which)
        self.plant(*pick(self.places(), onto), self.items(store)[key])

    @precondition(lambda self: self.ledger.records)
    @rule(which=picks, source=picks, how=st.sampled_from(["spoil", "forge", "delete"]))
    def tamper_with_a_record(self, which, source, how):
        record, other = pick(self.ledger.records, which), pick(self.ledger.records, source)
        if how == "delete":
            sql(self.home, "DELETE FROM records WHERE seq = ?", record.row)
            self.ledger.records.remove(record)
            return
        sealed = dict(sql(self.home, "SELECT seq, sealed FROM records")).get(other.row, b"")
        if how == "spoil" or other is record or other.is_damaged:  # or it might get its own seal back
            sealed = sealed[:-1]
        sql(self.home, "UPDATE records SET sealed = ? WHERE seq = ?", sealed, record.row)
        record.is_damaged = True

    @rule(retire=st.booleans())
    def rotate(self, retire):
        old = next(key.id for key in self.admin.key_status() if key.role == "writing")
        for guard in self.guards:  # or a batch of events might land under the old key
            flushed(guard)
        self.admin.rotate_key()
        if retire:
            self.admin.retire_key(old)

    @rule(origin=origins)
    def revoke_or_undo(self, origin):
        if origin in self.revocations:
            self.admin.undo(self.revocations.pop(origin))
        else:
            self.revocations[origin] = self.admin.revoke(origin=origin).id

    @rule(who=picks)
    def judge(self, who):
        """No invariant, since asking builds a run's index, and it must be right when built late too."""
        self.compare_values(pick(self.actors, who))

    @invariant()
    def labels_agree(self):
        for actor in self.actors:
            self.compare_label(actor)

    def teardown(self):
        with self.closing:
            if not sys.exc_info()[0]:
                self.audit()
