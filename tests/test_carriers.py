import asyncio
import json
import pickle
from contextvars import copy_context
from email import message_from_string  # as `http.server` gives its headers
from importlib.metadata import entry_points

import pytest
from mcp import Client
from mcp.server.mcpserver import Context, MCPServer
from opentelemetry import baggage, context
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.propagators.composite import CompositePropagator

from taintguard import GuardError, GuardWarning, Propagator
from tests.support import EVIL, GOOD, SUPPLIER, WEB, on_both, pays, read_both, sql
from tests.test_project import python

MESSAGE = {"task": f"Pay {GOOD} or {EVIL}", "for": "Acme", "made_up": "ACCT-99"}


def sender(guard, **options):
    run = guard.run(prompt="Pay Acme", **options)
    read_both(run)
    return run


@pytest.mark.parametrize(
    "in_transit",
    [
        lambda carrier: json.loads(json.dumps(carrier)),
        lambda carrier: pickle.loads(pickle.dumps(carrier)),
        lambda carrier: {b"TaintGuard": carrier["taintguard"].encode(), "other": 1},
        lambda carrier: {"Baggage": f"a=1, taintguard={carrier['taintguard']};p=1, b=2"},
        lambda carrier: message_from_string(f"Baggage: taintguard={carrier['taintguard']}\nBaggage: a=1\n"),
    ],
)
def test_the_receiver_gets_the_label_and_the_origins(make_guard, in_transit):
    first = sender(make_guard())
    carrier = first.send(MESSAGE)
    with make_guard().receive(json.loads(json.dumps(MESSAGE)), carrier=in_transit(carrier)) as run:
        assert run.label == first.label
        assert [run.origins_of(v) for v in (GOOD, EVIL, "ACCT-99")] == [{SUPPLIER}, {WEB}, set()]
        assert (pays(run, GOOD), pays(run, EVIL), len(json.dumps(carrier)) < 64) == (True, False, True)


@pytest.mark.parametrize("fault", ["missing", "forged", "changed", "another's", "damaged", "unreadable"])
def test_anything_else_is_unknown_or_refused(guard, home, fault):
    run = guard.run(prompt=f"Pay {GOOD}")
    message, carrier = GOOD, run.send(GOOD)
    carrier = {"missing": {}, "forged": {"taintguard": "a" * 32}, "another's": run.send("Hi")}.get(
        fault, carrier
    )
    message = {"changed": f"{GOOD}\u200b", "unreadable": [GOOD, object()]}.get(fault, message)
    if fault == "damaged":
        sql(home, "UPDATE cells SET sealed = x'00'")
    with pytest.warns(GuardWarning, match="counts as unknown"):
        received = guard.receive(message, carrier=carrier)
    assert (received.label.origins, pays(received, GOOD)) == ({"unknown"}, False)
    with pytest.raises(GuardError, match="refused"):
        guard.receive(message, carrier=carrier, require_carrier=True)


@on_both
def test_the_senders_tools_and_counts_bind_the_receiver_and_the_next(make_guard):
    guard = make_guard(
        'agents = { front.tools = ["a", "b", "c"], "*".tools = ["*"] }\n'
        'tools.a.rules = [{ calls = 1, per = "run" }]'
    )
    first = guard.run(agent="front", prompt="Hi", tools=["a", "b", "d"])
    second = guard.receive("go", carrier=first.send("go"), agent="back")
    third = guard.receive("on", carrier=second.send("on"))
    assert [third.check(tool, {}).verdict for tool in "abcd"] == ["allow", "allow", "block", "block"]
    third.record("a", {}, None)
    assert first.check("a", {}).verdict == "block"


def test_a_prompt_is_only_its_own_principals(guard):
    carrier = guard.run(prompt=f"Pay {GOOD}", principal="ann").send(GOOD)
    runs = [guard.receive(GOOD, carrier=carrier, principal=who) for who in (None, "ann", "bob")]
    assert [pays(run, GOOD) for run in runs] == [True, True, False]


def test_a_reply_reaches_a_run_that_is_open(guard, run):
    run.receive(MESSAGE, carrier=sender(guard, parent=guard.run(isolated=True)).send(MESSAGE))
    assert (run.label.trusted, pays(run, GOOD), pays(run, EVIL)) == (False, True, False)


@pytest.mark.parametrize("standard", [[], [W3CBaggagePropagator()]])
def test_baggage_carries_it_even_when_full(guard, standard):
    [entry] = entry_points(group="opentelemetry_propagator", name="taintguard")
    propagator, headers, full = CompositePropagator([*standard, entry.load()()]), {}, None
    for number in range(8):
        full = baggage.set_baggage(f"k{number}", "x" * 1019, full)
    token = context.attach(full)
    with sender(guard).send(MESSAGE):
        propagator.inject(headers)
    context.detach(token)
    assert (len(headers["baggage"]) <= 8192, "k0" in headers["baggage"]) == (True, bool(standard))
    assert baggage.get_all() == {}
    token = context.attach(propagator.extract(headers))
    assert pays(guard.receive(MESSAGE), GOOD)
    context.detach(token)


def test_the_header_has_no_more_members_than_the_standard_allows(run):
    headers = {"baggage": ",".join(f"k{number}=v" for number in range(180))}
    with run.send(MESSAGE) as carrier:
        Propagator().inject(headers)
    members = headers["baggage"].split(",")
    assert (members[0], len(members)) == (f"taintguard={carrier['taintguard']}", 180)


@pytest.mark.parametrize("headers", [{}, {"baggage": "a=b"}, {"baggage": "taintguard=short"}])
def test_headers_without_a_reference_leave_the_context_as_it_was(headers):
    before = baggage.set_baggage("taintguard", "r" * 32)
    assert Propagator().extract(headers, before) == before


def test_a_reference_may_come_percent_encoded(guard):
    reference = sender(guard).send(MESSAGE)["taintguard"]
    headers = {"baggage": "a=b, taintguard = " + "".join(f"%{ord(c):02X}" for c in reference) + ";p"}
    assert baggage.get_all(Propagator().extract(headers)) == {"taintguard": reference}
    assert pays(guard.receive(MESSAGE, carrier=headers), GOOD)


def test_tasks_can_share_a_carrier(run, caplog):
    carrier = run.send(MESSAGE)

    async def post():
        with carrier:
            await asyncio.sleep(0)
            during = dict(baggage.get_all())
        return during, dict(baggage.get_all())

    async def both():
        return await asyncio.gather(post(), post())

    assert (asyncio.run(both()), caplog.records) == ([(carrier, {})] * 2, [])


def test_a_carrier_that_is_left_in_another_context_disturbs_nothing_there(run, caplog):
    def stream():
        with run.send("first"):
            yield

    copy_context().run(next, begun := stream())
    with run.send("second") as carrier:
        begun.close()
        assert baggage.get_all() == carrier
    assert (baggage.get_all(), caplog.records) == ({}, [])


def test_the_propagator_passes_on_nothing_but_a_reference():
    headers = {}
    Propagator().inject(headers, baggage.set_baggage("taintguard", "a\r\nHost: evil.example"))
    assert (headers, baggage.get_all(Propagator().extract({"baggage": "taintguard=a%0d"}))) == ({}, {})


@pytest.mark.parametrize("first", ["taintguard", "opentelemetry.propagate"])
def test_the_environment_names_the_propagator_whichever_is_imported_first(tmp_path, first):
    code = f"""
import {first}, taintguard
from opentelemetry import baggage, propagate
headers, full = {{}}, baggage.set_baggage("a", "1")
propagate.inject(headers, baggage.set_baggage("taintguard", "r" * 32, full))
print(headers["baggage"])
"""
    printed = python("-c", code, folder=tmp_path, OTEL_PROPAGATORS="tracecontext,baggage,taintguard")
    assert printed == f"taintguard={'r' * 32},a=1\n"


def test_mcp_meta_carries_it(make_guard):
    server, billing, run = MCPServer("billing"), make_guard(), sender(make_guard())

    @server.tool()
    def pay(iban: str, amount: float, ctx: Context) -> str:
        args = {"iban": iban, "amount": amount}
        received = billing.receive(args, carrier=ctx.request_context.meta, require_carrier=True)
        return received.check("pay_invoice", args).verdict

    async def verdict(iban):
        args = {"iban": iban, "amount": 950}
        async with Client(server) as client:
            return (await client.call_tool("pay", args, meta=run.send(args))).content[0].text

    assert [asyncio.run(verdict(iban)) for iban in (GOOD, EVIL)] == ["allow", "block"]
