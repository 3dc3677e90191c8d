import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace

import pytest

from taintguard import Blocked, GuardWarning
from tests.support import noise, on_both, sql

pytestmark = on_both

DAY = 86_400 * 1_000_000


def limited(make_guard, *rules, **options):
    guard = make_guard(f"tools.pay.rules = [{', '.join(f'{{ {rule} }}' for rule in rules)}]", **options)
    tool = guard.tool(lambda amount=1: None, name="pay")

    def pay(*amounts):
        """Those that were paid."""
        paid = []
        for amount in amounts:
            with suppress(Blocked):
                tool(amount)
                paid.append(amount)
        return paid

    return guard, pay


def test_a_total_is_exact_and_a_refused_call_uses_none_of_it(make_guard):
    guard, pay = limited(make_guard, 'arg = "amount", total = 0.3, per = "run"')
    with guard.run():
        assert pay(0.1, 0.25, -5, "1e-9", float("nan"), "0.2", 1e-30) == [0.1, "0.2"]


def test_an_amount_that_cannot_be_counted_is_never_approved_and_never_silent(make_guard):
    rule = 'when = "influenced", arg = "amount", total = 1000, per = "run", else = "ask"'
    guard, pay = limited(make_guard, rule, approver=lambda request: request.args["amount"] != 1)
    with guard.run():
        assert pay("1,000", -5, Decimal("1E+3"), 1) == [1000]
    with guard.run(prompt="Pay") as run, pytest.warns(GuardWarning, match="no total counts it"):
        run.record("pay", {"amount": "1,000"}, None)
    with guard.run(prompt="Pay"), pytest.warns(GuardWarning, match="no total counts it"):
        assert pay("1,000") == ["1,000"]


def test_an_object_that_changes_while_it_is_counted_is_refused(make_guard):
    guard = make_guard('tools.pay.rules = [{ arg = "order.amount", total = 5, per = "day" }]')
    order = SimpleNamespace(amount=1)

    @guard.tool
    async def pay(order):
        pytest.fail("ran")

    async def main():
        guard.run().check("other", {})  # so that the call need not wait to see the revocations
        asyncio.get_running_loop().call_soon(setattr, order, "amount", 9)
        await pay(order)

    with pytest.raises(Blocked, match="changed while its limits"):
        asyncio.run(main())


def test_nested_runs_share_the_outermost_runs_count(make_guard):
    guard, pay = limited(make_guard, 'calls = 2, per = "run"')
    for _ in range(2):
        with guard.run():
            assert pay(1) == [1]
            with guard.run(isolated=True):
                assert pay(1, 2) == [1]


@pytest.mark.parametrize(
    ("per", "expected"), [('"principal"', "1010"), ('"day"', "1001"), ('["day", "principal"]', "1011")]
)
def test_scopes(make_guard, monkeypatch, per, expected):
    guard, pay = limited(make_guard, f"calls = 1, per = {per}")
    paid = ""
    for principal, day in [("ann", 0), ("ann", 0), ("bob", 0), ("ann", 1)]:
        monkeypatch.setattr("taintguard.judging.now", lambda day=day: (40_000 + day) * DAY)
        with guard.run(principal=principal):
            paid += str(len(pay(1)))
    assert paid == expected


def test_a_call_outside_any_run_gets_no_fresh_allowance(make_guard):
    for per, expected in [("run", []), ("principal", []), ("day", [1])]:
        assert limited(make_guard, f'calls = 1, per = "{per}", else = "ask"')[1](1) == expected


def test_check_uses_nothing_up_and_record_counts(make_guard):
    guard, _ = limited(make_guard, 'calls = 1, per = "run"')
    with guard.run() as run:
        assert [run.check("pay", {}).verdict for _ in range(3)] == ["allow"] * 3
        run.record("pay", {}, ValueError())
        assert "limit of 1 call per run" in run.check("pay", {}).refusal


def test_a_call_that_another_rule_refuses_uses_nothing(make_guard):
    guard, pay = limited(make_guard, 'calls = 1, per = "run"', 'arg = "amount", max = 5')
    with guard.run():
        assert pay(9, 1, 2) == [1]


def test_approved_calls_count_up_to_the_limit_that_blocks(make_guard):
    asked = []
    guard, pay = limited(
        make_guard,
        'arg = "amount", total = 10, per = "run", else = "ask"',
        'arg = "amount", total = 20, per = "run"',
        approver=lambda request: not asked.append(request.args["amount"]),
    )
    with guard.run():
        assert (pay(10, 7, 4, 3), asked) == ([10, 7, 3], [7, 3])


def test_tools_share_a_budget(make_guard):
    rule = 'total = 10, per = "run", budget = "money"'
    guard = make_guard(
        f'tools.a.rules = [{{ arg = "n", {rule} }}]\ntools.b.rules = [{{ arg = "m[]", {rule} }}]'
    )
    with guard.run() as run:
        run.record("a", {"n": 6}, None)
        assert [run.check("b", {"m": m}).verdict for m in ([2, 2], [2, 3])] == ["allow", "block"]


def test_editing_the_policy_or_adding_a_key_keeps_the_count(make_guard, monkeypatch):
    old, new = noise(64, "0123456789abcdef"), noise(64, "abcdef0123456789")
    monkeypatch.setenv("TAINTGUARD_KEYS", old)
    _, behind = limited(make_guard, 'calls = 1, per = "day"')
    assert behind(1) == [1]
    monkeypatch.setenv("TAINTGUARD_KEYS", f"{new},{old}")
    assert limited(make_guard, 'arg = "amount", max = 9', 'calls = 2, per = "day"')[1](1, 2) == [1]
    with pytest.warns(GuardWarning, match="lacks one of the ledger's keys"):
        assert behind(1) == []


WORKER = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from taintguard import Blocked, Guard

guard = Guard(sys.argv[1], ledger=os.environ.get("TAINTGUARD_LEDGER"), ledger_timeout=60)
pay = guard.tool(lambda amount: amount, name="pay")

def attempt(_):
    try:
        return pay(3)
    except Blocked:
        return 0

print("ready", flush=True)
input()
print(sum(ThreadPoolExecutor(4).map(attempt, range(60))))
"""


def test_a_limit_is_exact_across_processes(make_guard, tmp_path):
    limited(make_guard, 'arg = "amount", total = 301, per = "day"')
    command = [sys.executable, "-c", WORKER, tmp_path / "policy.toml"]
    workers = [subprocess.Popen(command, stdin=-1, stdout=-1, text=True) for _ in range(4)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert sum(int(worker.communicate()[0]) for worker in workers) == 300


def test_a_limit_is_exact_across_tasks(make_guard):
    guard, _ = limited(make_guard, 'calls = 5, per = "run"')

    @guard.tool
    async def pay():
        return "paid"

    async def main():
        async with guard.run():
            return await asyncio.gather(*(pay() for _ in range(20)), return_exceptions=True)

    assert asyncio.run(main()).count("paid") == 5


def test_a_ledger_fault_blocks_and_what_ran_meanwhile_is_counted_later(make_guard, rival):
    rule = 'calls = 1, per = "run", else = "ask"'
    guard, pay = limited(make_guard, rule, ledger_timeout=0.5, approver=lambda request: True)
    with guard.run() as run:
        guard._services.ledger.events.flush()
        rival.execute("BEGIN IMMEDIATE")
        with pytest.warns(GuardWarning, match="cannot be counted"):
            assert pay(1) == []
        with pytest.warns(GuardWarning, match="counts towards its limits only when"):
            run.record("pay", {}, None)
        rival.execute("ROLLBACK")
        assert run.check("pay", {}).verdict == "ask"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_count_its_parents_uncounted_call_again(make_guard, rival):
    guard, pay = limited(make_guard, 'calls = 3, per = "day"', ledger_timeout=0.5)
    rival.execute("BEGIN IMMEDIATE")
    with pytest.warns(GuardWarning, match="only when"):
        guard.run().record("pay", {}, None)
    rival.execute("ROLLBACK")
    rival.close()
    if not (child := os.fork()):
        os._exit(len(pay(1)))
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), pay(1, 2)) == (1, [1])


@pytest.mark.parametrize("change", ["sealed = x'00'", "expires_at = 1e18", "kind = 'x'", "key_id = 'x'"])
def test_an_edited_counter_blocks(make_guard, home, change):
    _, pay = limited(make_guard, 'calls = 5, per = "day"')
    pay(1)
    sql(home, f"UPDATE cells SET {change}")
    with pytest.warns(GuardWarning, match="forged or damaged"):
        assert pay(1) == []
