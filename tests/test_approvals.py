import asyncio
import json
import os
import pty
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, Field, PrivateAttr, validate_call

from taintguard import Blocked, GuardWarning, ask_in_queue, ask_in_terminal
from taintguard.cli import main
from tests.support import EVIL, GOOD, WEB, on_both, sql, token

POLICY = f"""
tools.pay.rules = [{{ arg = "to", from = ["user"], else = "ask" }}, {{ arg = "to", deny = ["{GOOD}"] }}]
"""


def payer(make_guard, approver, policy=POLICY, **options):
    guard = make_guard(policy, approver=approver, **options)
    return guard, guard.tool(lambda to, memo=None: (to, memo), name="pay")


def answering(answer, is_async):
    async def later(request):
        await asyncio.sleep(0)
        return answer(request)

    return later if is_async else answer


def call(guard, is_async, **args):
    async def pay(to):
        return to

    tool = guard.tool(pay if is_async else lambda to: to, name="pay")
    return asyncio.run(tool(**args)) if is_async else tool(**args)


both = pytest.mark.parametrize(
    ("async_approver", "async_tool"), [(False, False), (False, True), (True, False), (True, True)]
)


@both
def test_either_kind_of_approver_answers_either_kind_of_tool(make_guard, async_approver, async_tool):
    guard = make_guard(POLICY, approver=answering(lambda request: request.args["to"] == "a", async_approver))
    assert call(guard, async_tool, to="a") == "a"
    with pytest.raises(Blocked, match="declined") as caught:
        call(guard, async_tool, to="b")
    assert caught.value.decision.verdict == "ask"


@both
def test_a_timeout_refuses(make_guard, async_approver, async_tool):
    released, requests = threading.Event(), []

    async def forever(request):
        requests.append(request)
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return True

    approver = forever if async_approver else lambda request: requests.append(request) or released.wait()
    with pytest.raises(Blocked, match="in time"):
        call(make_guard(POLICY, approver=approver, approval_timeout=0.2), async_tool, to="a")
    released.set()
    assert not any(request.is_open for request in requests)


@both
@pytest.mark.parametrize("answer", [lambda request: {}[EVIL], lambda request: "no"])
def test_a_broken_approver_refuses_and_is_reported(make_guard, async_approver, async_tool, answer):
    guard = make_guard(POLICY, approver=answering(answer, async_approver))
    with pytest.warns(GuardWarning, match="approver failed") as warned, pytest.raises(Blocked):
        call(guard, async_tool, to="a")
    assert EVIL not in str(warned[0].message)


def test_nobody_is_asked_about_a_block_or_by_check(make_guard):
    asked = []
    guard, pay = payer(make_guard, asked.append)
    with pytest.raises(Blocked):
        pay(GOOD)
    assert (guard.run().check("pay", {"to": "a"}).verdict, asked) == ("ask", [])


def test_the_approver_sees_each_value_and_its_origin_as_plain_text(make_guard):
    asked = []
    guard, pay = payer(make_guard, lambda request: not asked.append(request))
    with guard.run(prompt="Pay Ann", agent="billing") as run:
        run.observe(EVIL, origin=WEB)
        pay([EVIL, "Ann"], {"a\nb": "x\x1b[2J\u202e\u200b\ufe0f\n  to = 1", "n": "\u0430cme"})
    [request] = asked
    assert (request.args["to"], request.origins) == ([EVIL, "Ann"], {"to": {WEB, "user"}, "memo": set()})
    assert request.describe().splitlines()[:10] == [
        "Arguments:",
        r'  memo."a\nb" = "x\x1b[2J\u202e\u200b\ufe0f\n  to = 1" (not plain ASCII)',
        "      written by the model",
        '  memo.n = "\u0430cme" (not plain ASCII)',
        "      written by the model",
        f'  to[0] = "{EVIL}"',
        f"      from {WEB}",
        '  to[1] = "Ann"',
        "      from user",
        "pay needs approval (agent billing):",
    ]
    assert EVIL not in repr(request)


def test_padding_enums_and_defaults_are_shown_for_what_they_are(make_guard):
    asked, role = [], Enum("Role", "ADMIN")
    guard = make_guard(POLICY, approver=lambda request: not asked.append(request.describe()))
    guard.tool(lambda to, role=role.ADMIN: None, name="pay")(f"a{' ' * 70}from user")
    assert asked[0].splitlines()[1:4] == [
        '  role = "1" (Role.ADMIN)',
        "      the tool's default",
        r'  to = "a\x20{70}from user"',
    ]


@pytest.mark.parametrize("parameter", ["self", "invoice"])
def test_what_the_policy_reads_in_an_object_is_shown_and_must_not_change(make_guard, parameter):
    asked, invoice = [], SimpleNamespace(iban="a")

    def approver(request):
        asked.append(request.describe())
        invoice.iban = EVIL
        return True

    policy = f'tools.pay.rules = [{{ arg = "{parameter}.iban", from = ["user"], else = "ask" }}]'
    function = {"self": lambda self: None, "invoice": lambda invoice: None}[parameter]
    with pytest.raises(Blocked, match="changed"):
        make_guard(policy, approver=approver).tool(function, name="pay")(invoice)
    assert f'{parameter}.iban = "a"' in asked[0]


def test_an_approved_tool_keeps_its_own_defaults_and_private_parts(make_guard):
    class Invoice(BaseModel):
        iban: str
        _sent: list = PrivateAttr(default_factory=list)

    @make_guard(POLICY.replace('"to"', '"to.iban"'), approver=lambda request: True).tool
    @validate_call
    def pay(to: Invoice, tries: int = Field(3)):
        to._sent.append(tries)

    pay(invoice := Invoice(iban="a"))
    assert invoice._sent == [3]


def test_arguments_that_are_masked_after_an_approval_are_put_to_the_person_again(make_guard, tmp_path):
    asked = []

    def approver(request):
        asked.append(request.args["to"])
        edited = 'version = 1\ntools.pay.rules = [{ else = "ask" }, { secrets = "mask" }]'
        return bool((tmp_path / "policy.toml").write_text(edited))

    payer(make_guard, approver, 'tools.pay.rules = [{ else = "ask" }]')[1](token())
    assert asked == [token(), "[redacted]"]


def test_a_cancelled_question_is_closed_and_recorded(make_guard):
    asked = []

    async def approver(request):
        asked.append(request)
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    guard = make_guard(POLICY, approver=approver)
    with guard.run() as run, pytest.raises(asyncio.CancelledError):
        call(guard, True, to="a")
    events = guard._services.ledger.events_of(run.id)
    answers = [event.details["answer"] for event in events if event.kind == "approval"]
    assert (answers, asked[0].is_open) == (["cancelled"], False)


def test_the_tool_runs_with_what_was_approved(make_guard):
    to, client = ["a"], threading.Lock()
    memo = {"lines": ["one"], "client": client}

    def approver(request):
        for changed in (to, memo["lines"], request.args["to"], request.args["memo"]["lines"]):
            changed.append(EVIL)
        return True

    assert payer(make_guard, approver)[1](to, memo=memo) == (["a"], {"lines": ["one"], "client": client})


def test_the_tool_runs_with_what_was_checked(make_guard):
    to = ["a"]
    policy = 'tools.pay.rules = [{ arg = "to", allow = ["a"] }, { check = "meanwhile" }]'
    _, pay = payer(make_guard, None, policy, checks={"meanwhile": lambda call: not to.append(EVIL)})
    assert pay(to) == (["a"], None)


def test_an_approval_does_not_override_a_block_that_came_meanwhile(make_guard, tmp_path):
    def approver(request):
        return bool((tmp_path / "policy.toml").write_text("version = 1\ntools.pay.rules = [{}]"))

    with pytest.raises(Blocked, match="blocked by policy"):
        payer(make_guard, approver)[1]("a")


def test_a_limit_used_up_meanwhile_is_put_to_the_person_too(make_guard):
    policy = 'tools.pay.rules = [{ else = "ask" }, { calls = 1, per = "run", else = "ask" }]'
    asked = []

    def approver(request):
        asked.append(request.reasons)
        run.record("pay", {}, None)
        return True

    guard, pay = payer(make_guard, approver, policy)
    with guard.run() as run:
        pay("a")
    assert [[reason[:10] for reason in reasons] for reasons in asked] == [["pay rule 1"], ["pay rule 2"]]


def approvals(*args):
    command = [sys.executable, "-m", "taintguard", "approvals", *args]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def waiting(guard):
    ledger = guard._services.ledger
    return ledger.approvals.waiting(ledger.deadline())


def queued(make_guard, *args):
    """A call that has stopped waiting, and its request."""
    guard, pay = payer(make_guard, ask_in_queue, approval_timeout=0.3)
    with pytest.raises(Blocked, match="in time"):
        pay(*args)
    return guard, pay, waiting(guard)[-1]


@on_both
def test_another_process_answers_a_call_that_waits(make_guard):
    _, pay = payer(make_guard, ask_in_queue, approval_timeout=60)
    with ThreadPoolExecutor() as pool:
        for action in ("approve", "deny"):
            paying = pool.submit(pay, EVIL)
            while not (requests := json.loads(approvals("--json"))):
                assert not paying.done()
            assert f'to = "{EVIL}"' in approvals()
            approvals(action, requests[0]["id"])
            assert str(paying.exception() or "ran").endswith("ran" if action == "approve" else "declined.")
    assert approvals() == "No call is waiting.\n"


@on_both
def test_an_answer_survives_a_restart_binds_the_call_and_is_used_once(make_guard, home):
    first, _, request = queued(make_guard, EVIL, 1)
    first.close()
    assert not any(EVIL.encode() in file.read_bytes() for file in home.iterdir())
    assert [main(["approvals", "approve", request.id]) for _ in range(2)] == [0, 1]
    guard, pay = payer(make_guard, ask_in_queue, approval_timeout=0.3)
    for args in [(EVIL, 2), (EVIL, "1"), (EVIL, 1.0), (EVIL, True), (EVIL + " ", 1)]:
        with pytest.raises(Blocked):
            pay(*args)
    with guard.run(principal="bob"), pytest.raises(Blocked):
        pay(EVIL, 1)
    with ThreadPoolExecutor() as pool:
        outcomes = [pool.submit(pay, memo=1, to=EVIL) for _ in range(4)]
    assert [outcome.exception() for outcome in outcomes].count(None) == 1


@on_both
def test_an_answer_does_not_cover_a_reason_that_the_person_never_saw(make_guard):
    policy = 'tools.pay.rules = [{ else = "ask" }, { when = "influenced", else = "ask" }]'
    guard, pay = payer(make_guard, ask_in_queue, policy, approval_timeout=0.3)
    with guard.run(prompt="Pay"), pytest.raises(Blocked):
        pay("a")
    main(["approvals", "approve", waiting(guard)[0].id])
    with guard.run(), pytest.raises(Blocked):
        pay("a")
    with guard.run(prompt="Pay"):
        assert pay("a") == ("a", None)


@on_both
def test_an_answer_about_an_object_that_is_not_data_ends_with_its_call(make_guard):
    client = object()
    _, pay, request = queued(make_guard, "a", client)
    main(["approvals", "approve", request.id])
    with pytest.raises(Blocked):
        pay("a", client)


@on_both
def test_an_unused_answer_expires(make_guard, monkeypatch):
    _, pay, request = queued(make_guard, "a")
    monkeypatch.setattr("taintguard.ledger.approvals.LIFETIME", -1)
    assert main(["approvals", "approve", request.id]) == 0
    with pytest.raises(Blocked):
        pay("a")


@on_both
def test_an_answer_cannot_be_moved_to_another_call(make_guard, home):
    _, pay, request = queued(make_guard, "a")
    main(["approvals", "approve", request.id])
    [approved] = sql(home, "SELECT sealed, expires_at FROM cells")
    queued(make_guard, "b")
    sql(home, "UPDATE cells SET sealed = ?, expires_at = ?", *approved)
    with pytest.warns(GuardWarning, match="forged or damaged"), pytest.raises(Blocked):
        pay("b")


@on_both
def test_a_ledger_fault_refuses(make_guard, rival):
    _, pay = payer(make_guard, ask_in_queue, ledger_timeout=0.05)
    rival.execute("BEGIN IMMEDIATE")
    with pytest.warns(GuardWarning, match="approver failed"), pytest.raises(Blocked):
        pay("a")
    rival.execute("ROLLBACK")


@on_both
def test_the_command_makes_no_ledger_of_its_own(home, ledger_url, capsys):
    assert (main(["approvals"]), home.exists()) == (1, False)
    assert "no ledger" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "runs"), [(b" CODE\n", True), (b"y\n", False), (b"\n", False), (b"\x04", False)]
)
def test_the_terminal_takes_only_what_is_typed_after_the_question(make_guard, monkeypatch, typed, runs):
    _, pay = payer(make_guard, ask_in_terminal, approval_timeout=30)
    person, program = pty.openpty()
    with open(program) as keyboard, open(os.dup(program), "w") as screen, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(sys, "stdin", keyboard)
        monkeypatch.setattr(sys, "stderr", screen)
        os.write(person, b"y\n")
        shown = os.read(person, 100)
        paying = pool.submit(pay, "a\x1b[2J")
        while not (code := re.search(rb"Type (\d+) to allow", shown)):
            shown += os.read(person, 4096)
        os.write(person, typed.replace(b"CODE", code[1]))
        assert (paying.exception() is None, b"\x1b" in shown) == (runs, False)
        monkeypatch.undo()
    os.close(person)


def test_without_a_terminal_nobody_is_asked(make_guard):
    with pytest.warns(GuardWarning, match="needs a POSIX terminal"), pytest.raises(Blocked):
        payer(make_guard, ask_in_terminal)[1]("a")
