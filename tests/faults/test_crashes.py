"""Processes that write, rewrite and copy notes while they are killed, or while PostgreSQL restarts."""

import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from itertools import count
from multiprocessing.connection import wait

import pytest

from taintguard import Guard
from taintguard.admin import Admin
from tests.faults.support import FORK, forks, standing, write
from tests.support import GOOD, PAYMENTS, SUPPLIER, WEB, on_both, sql

pytestmark = forks
KILLS, AT_ONCE = 200, 8
PATIENCE = 120  # so that no write is warned of anything, however busy the machine


class Folder:
    """A store that a kill leaves whole."""

    def __init__(self, path):
        self.path = path
        path.mkdir()

    def put(self, key, value):
        draft = self.path / f".{os.getpid()}"
        draft.write_text(value)
        draft.replace(self.path / key)

    def get(self, key):
        return (self.path / key).read_text()

    def names(self, *kinds):
        return sorted(name for name in os.listdir(self.path) if name.startswith(kinds))


class Workload:
    """A note's key starts with where its text first came from: `good`, `web`, or the run `doomed`."""

    def __init__(self, guard, folder):
        self.store, self.diary = Folder(folder / "notes"), Folder(folder / "diary")
        self.doomed = write(guard, self.store, "doomed")
        write(guard, self.store, "good")
        write(guard, self.store, "web", WEB)

    def steps(self, guard, writer, chance):
        for number in count():
            step = chance.choice([self.add, self.copy, self.copy, self.rewrite, self.rewrite, self.contend])
            step(guard, writer, number, chance)
            yield

    def add(self, guard, writer, number, chance):
        kind, origin = chance.choice([("good", SUPPLIER), ("web", WEB)])
        write(guard, self.store, f"{kind}-{writer}-{number}", origin)

    def copy(self, guard, writer, number, chance):
        kind = chance.choice(["good", "web", "doomed", "doomed"])
        notes = guard.memory(self.store, name="notes")
        with guard.run():
            notes.put(f"{kind}-{writer}-{number}", notes.get(chance.choice(self.store.names(kind))))

    def rewrite(self, guard, writer, number, chance):
        """The same text, by turns trusted and not, so that only the ledger can tell which was last."""
        key = f"own-{writer}"
        before = self.diary.get(key) if self.diary.names(key) else ""
        after, origin = ("trusted", SUPPLIER) if before == "untrusted" else ("untrusted", WEB)
        self.diary.put(key, f"{before} {after}")
        write(guard, self.store, key, origin)
        self.diary.put(key, after)

    def contend(self, guard, writer, number, chance):
        """Every process rewrites these two keys: one with a text that names its origin, one with the same."""
        origin = chance.choice([SUPPLIER, WEB])
        write(guard, self.store, "same", origin)
        write(guard, self.store, "named", origin, f"{origin} gave {GOOD}")
        self.check_contended(guard)

    def check_contended(self, guard):
        assert standing(guard, self.store, "same") in ("trusted", "untrusted")
        with guard.run() as run:
            text = guard.memory(self.store, name="notes").get("named")
        assert run.origins_of(GOOD) == {text.split()[0]}
        assert run.label.trusted == text.startswith(SUPPLIER)

    def check(self, make_guard):
        """A record comes before its item, so even a note that was never acknowledged has its label."""
        guard = make_guard(ledger_timeout=PATIENCE)
        self.check_contended(guard)
        for key in self.store.names("own"):
            assert standing(guard, self.store, key) in self.diary.get(key).split(), key
        assert self.census(guard) == {"good": {"trusted"}, "web": {"untrusted"}, "doomed": {"trusted"}}
        Admin(guard).revoke(run=self.doomed)
        assert self.census(make_guard()) == {"good": {"trusted"}, "web": {"untrusted"}, "doomed": {"revoked"}}

    def census(self, guard):
        kinds = {kind: self.store.names(kind) for kind in ("good", "web", "doomed")}
        assert min(map(len, kinds.values())) > 1
        return {kind: {standing(guard, self.store, key) for key in keys} for kind, keys in kinds.items()}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_soon(chance):
    """A timer strikes inside the database's own code, and a count of calls between any two of ours."""
    if chance.random() < 0.5:
        threading.Timer(chance.uniform(0, 0.01), die).start()
    else:
        calls, last = count(), chance.randrange(8_000)
        sys.setprofile(lambda *_: next(calls) == last and die())


@pytest.fixture
def start():
    started = []

    def start(target, *args):
        started.append(process := FORK.Process(target=target, args=args, daemon=True))
        process.start()
        return process

    yield start
    for process in started:
        process.kill()
        process.join()


@on_both
def test_writers_that_are_killed_at_random(make_guard, start, tmp_path, home, ledger_url):
    inherited = make_guard(ledger_timeout=PATIENCE)
    work = Workload(inherited, tmp_path)

    def writer(number):
        chance = random.Random(number)
        doomed_at = chance.randrange(-1, 6)
        if doomed_at < 0:  # perhaps while it opens the ledger
            die_soon(chance)
        guard = inherited if number % 2 else Guard(PAYMENTS, ledger=ledger_url, ledger_timeout=PATIENCE)
        for done, _ in enumerate(work.steps(guard, f"{number:03}", chance)):
            if done == doomed_at:
                die_soon(chance)

    writers = []
    for number in range(KILLS):
        if len(living := [each.sentinel for each in writers if each.is_alive()]) == AT_ONCE:
            wait(living)
        writers.append(start(writer, number))
    assert Counter(each.join() or each.exitcode for each in writers) == {-signal.SIGKILL: KILLS}
    assert ledger_url or sql(home, "PRAGMA integrity_check") == [("ok",)]
    work.check(make_guard)


@pytest.mark.parametrize("ledger_url", ["postgres"], indirect=True)
def test_postgresql_restarts_and_crashes_under_load(make_guard, start, tmp_path, home, postgres):
    guard = make_guard(ledger_timeout=PATIENCE)
    work, progress, enough = Workload(guard, tmp_path), FORK.RawArray("i", AT_ONCE), FORK.RawValue("b")

    def writer(number):
        for _ in work.steps(guard, str(number), random.Random(number)):
            progress[number] += 1
            if enough.value:
                return

    def let_each_work():
        goals = [done + 3 for done in progress]
        while any(done < goal for done, goal in zip(progress, goals, strict=True)):
            assert all(each.is_alive() for each in writers)
            time.sleep(0.01)

    sql(home, "CHECKPOINT")  # or recovery would replay what other tests wrote
    writers = [start(writer, number) for number in range(AT_ONCE)]
    for mode in ("fast", "immediate"):
        let_each_work()
        postgres.stop(mode)
        postgres.start()
    let_each_work()
    enough.value = True
    assert [each.join() or each.exitcode for each in writers] == [0] * AT_ONCE
    work.check(make_guard)
