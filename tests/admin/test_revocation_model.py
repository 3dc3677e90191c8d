"""Random histories, against a plain model of "derived": the set of what lies behind each run and note."""

import random

import pytest

from taintguard.admin import Admin
from tests.admin.test_revocation import moment
from tests.admin.upkeep_support import flushed, problems
from tests.support import on_both

POLICY = 'origins."tool:*".trusted = true\norigins."principal:*".trusted = true'


@pytest.mark.parametrize("seed", range(24))
def test_it_reaches_just_what_is_derived(make_guard, seed):
    check(make_guard, seed)


@on_both
@pytest.mark.parametrize("seed", range(8))
def test_upkeep_lets_nothing_escape(make_guard, seed):
    check(make_guard, seed, ["prune", "prune", "rotate"] + ["erase"] * (seed // 4 % 2))


def check(make_guard, seed, upkeep=()):
    rng, guards, stored = random.Random(seed), [make_guard(POLICY), make_guard(POLICY)], {}
    stores = {guard: guard.memory(stored, name="notes") for guard in guards}
    behind, runs = {}, []

    def start(run, guard, principal, inherited=()):
        behind[run] = {run.id, principal, *inherited}
        runs.append((run, guard, principal))

    def keep_up():
        admin, before = Admin(rng.choice(guards)), max(map(flushed, guards))
        match rng.choice(upkeep):
            case "prune":
                admin.prune(before=before)
            case "rotate":
                admin.rotate_key()
            case "erase":
                admin.erase(principal=rng.choice(["ann", "bob"]))

    def act():
        if upkeep and rng.random() < 0.1:
            keep_up()
        run, guard, principal = rng.choice(runs[-5:])
        other, key = rng.choice(guards), str(rng.randrange(12))
        match rng.choice(["start"] * 3 + ["write"] * 4 + ["read"] * 2 + ["tool", "nest", "save", "send"]):
            case "start":
                principal = rng.choice(["ann", "bob", "cy"])
                start(other.run(principal=principal, prompt="Hello"), other, principal)
            case "tool":
                run.record(tool := rng.choice("xy"), {}, "Fine")
                behind[run] |= {tool, (tool, period)}
            case "write":
                with run:
                    stores[other][key] = rng.choice(["Same", str(rng.random())])
                behind[key] = set(behind[run])
            case "read" if key in stored:
                with run:
                    stores[other][key]
                behind[run] |= behind[key]
            case "nest" if key in stored:
                with run, guard.run(isolated=(isolated := rng.random() < 0.5)):
                    stores[guard][f"{key}n"] = stores[guard][key]
                behind[f"{key}n"] = behind[run] | behind[key]
                behind[run] |= set() if isolated else behind[key]
            case "save" if run not in saved:  # once, since those that share a saved run learn from each other
                saved.append(resumed := other.resume(run.save(), principal=principal))
                saved.append(run)
                start(resumed, other, principal, behind[run])
            case "send":
                start(other.receive("Hi", carrier=run.send("Hi")), other, principal, behind[run])

    start(guards[0].run(principal="ann", prompt="Hello"), guards[0], "ann")
    times, saved = [], []
    for period in range(3):  # noqa: B007  # `act` reads it
        times.append(moment())
        for _ in range(20):
            act()
    name, target = [
        ("x", {"origin": "tool:x"}),
        (("x", 1), {"origin": "tool:x", "since": times[1], "until": times[2]}),
        ("bob", {"principal": "bob"}),
        (run_id := rng.choice(runs)[0].id, {"run": run_id}),
    ][seed % 4]
    Admin(guards[0]).revoke(**target)
    for _ in range(20):  # the second guard may not have heard yet
        act()

    def agrees(label, things):
        """Erasing may take trust from more."""
        return label.trusted == (name not in things) or ("erase" in upkeep and not label.trusted)

    if upkeep:
        keep_up()
        guards.append(fresh := make_guard(POLICY))  # it has not worked out the reach already
        stores[fresh] = fresh.memory(stored, name="notes")
        assert not problems(Admin(fresh))
    for guard in guards:
        guard._services.ledger.revocations.refresh(guard._services.ledger.deadline())
        for key in stored:
            with guard.run() as reader:
                stores[guard][key]
            assert agrees(reader.label, behind[key]), key
    assert [run.id for run, *_ in runs if not agrees(run.label, behind[run])] == []
