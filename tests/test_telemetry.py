import asyncio
import hashlib

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from taintguard import Blocked, GuardWarning
from tests.support import EVIL, PAYMENTS, SUPPLIER, WEB, Notes, token
from tests.test_project import python


@pytest.fixture
def provider():
    provider = TracerProvider()
    provider.exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(provider.exporter))
    return provider


@pytest.fixture
def guard(make_guard, provider):
    return make_guard(tracer_provider=provider)


def spans_of(provider):
    return {span.name: span for span in provider.exporter.get_finished_spans()}


def test_spans_follow_the_conventions_and_carry_labels(guard, provider):
    store = Notes()
    store.put("planted", "text")
    notes = guard.memory(store, name="notes")
    with guard.run(agent="billing", prompt="Hello") as run:
        notes.put("a", guard.tool(lambda url: EVIL, name="fetch_page")("evil.example"))
        notes.read()
        run.check("deploy", {})
        with pytest.raises(Blocked):
            guard.tool(lambda iban, amount: None, name="pay_invoice")(EVIL, 1)

    spans = spans_of(provider)
    root = spans.pop("invoke_agent billing")
    assert root.attributes["taintguard.run.id"] == run.id
    assert {span.parent.span_id for span in spans.values()} == {root.context.span_id}
    label = {
        "taintguard.label.trusted": False,
        "taintguard.label.internal": True,
        "taintguard.label.origins": ("user", WEB),
    }
    assert dict(spans["execute_tool fetch_page"].attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "fetch_page",
        "taintguard.decision.verdict": "allow",
        "taintguard.decision.id": f"{run.id}-2",
        "taintguard.decision.would_be": "allow",
        "taintguard.policy.hash": hashlib.sha256(PAYMENTS.read_bytes()).hexdigest(),
        **label,
    }
    assert dict(spans["upsert_memory"].attributes) == {
        "gen_ai.operation.name": "upsert_memory",
        "gen_ai.memory.store.id": "notes",
        "gen_ai.memory.record.count": 1,
        "taintguard.memory.labelled": 1,
        **label,
    }
    read = spans["search_memory"].attributes
    assert (read["gen_ai.memory.record.count"], read["taintguard.memory.labelled"]) == (2, 1)
    assert read["taintguard.label.origins"] == ("memory:notes", "unknown", "user", WEB)
    assert spans["execute_tool pay_invoice"].attributes["taintguard.decision.verdict"] == "block"
    assert spans["check_tool deploy"].attributes["taintguard.decision.verdict"] == "allow"


def test_no_span_holds_content_or_a_secret(guard, provider):
    @guard.tool
    def fail(text):
        raise ValueError(text)

    store = Notes()
    store.put = lambda key, value: fail.__wrapped__(value)
    for action in (lambda: fail(EVIL), lambda: guard.memory(store, name=token()).put(EVIL, EVIL)):
        with pytest.raises(ValueError, match=EVIL), guard.run(prompt=EVIL, agent=token()) as run:  # noqa: PT012
            run.observe(EVIL, origin=f"web:{token()}")
            action()

    spans = provider.exporter.get_finished_spans()
    assert {(span.status.status_code, span.attributes["error.type"]) for span in spans} == {
        (StatusCode.ERROR, "ValueError")
    }
    exported = "".join(span.to_json() for span in spans)
    assert "web:[redacted]" in exported
    assert EVIL not in exported
    assert token() not in exported


def test_an_async_tools_span_is_the_parent_of_its_work(guard, provider):
    @guard.tool
    async def get_supplier():
        await asyncio.sleep(0)
        provider.get_tracer("app").start_span("query").end()

    asyncio.run(get_supplier())
    spans = spans_of(provider)
    assert spans["query"].parent.span_id == spans["execute_tool get_supplier"].context.span_id
    assert spans["execute_tool get_supplier"].attributes["taintguard.label.origins"] == (SUPPLIER,)


@pytest.mark.parametrize("count", [70, 400])
def test_a_span_lists_a_bounded_number_of_origins(guard, provider, count):
    with guard.run() as run:
        for number in range(count):
            run.observe("text", origin=f"web:site{number}.example")
    attributes = spans_of(provider)["invoke_agent"].attributes
    assert len(attributes["taintguard.label.origins"]) == 64
    assert attributes["taintguard.label.origins_omitted"] == count - 64


def test_a_read_links_to_its_write_in_another_trace_and_a_message_to_its_sending(make_guard, guard, provider):
    store = Notes()
    with guard.run(agent="researcher") as run:
        guard.memory(store, name="notes").put(
            "a", guard.tool(lambda url: EVIL, name="fetch_page")("evil.example")
        )
        carrier = run.send("Pay")
    later = make_guard(tracer_provider=provider)
    with later.receive("Pay", carrier=carrier, agent="billing"):
        later.memory(store, name="notes").get("a")
    spans = spans_of(provider)
    for reader, writer in [("search_memory", "upsert_memory"), ("receive_message", "send_message")]:
        [link], target = spans[reader].links, spans[writer].context
        assert (link.context.trace_id, link.context.span_id) == (target.trace_id, target.span_id)
        assert (
            target.trace_id
            == spans["execute_tool fetch_page"].context.trace_id
            != spans[reader].context.trace_id
        )
        assert link.attributes == {"taintguard.label.trusted": False}


def test_metrics(make_guard, rival):
    reader, store = InMemoryMetricReader(), Notes()
    guard = make_guard(meter_provider=MeterProvider([reader]), ledger_timeout=0.05)
    notes = guard.memory(store, name="notes")
    store.put("planted", "text")
    with guard.run(prompt="Hello") as run:
        notes.put("a", token())
        notes.read()
        run.check("pay_invoice", {"iban": EVIL}), run.check("made-up-by-a-model", {})
        guard._services.ledger.events.flush()
        rival.execute("BEGIN IMMEDIATE")
        with pytest.warns(GuardWarning, match="no label"):
            notes.put("b", "text")
        rival.execute("ROLLBACK")
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        (metric.name, *point.attributes.values()): getattr(point, "value", None) or point.count
        for metric in scope.metrics
        for point in metric.data.data_points
    }
    assert points.items() >= {
        (("taintguard.decisions", "block", "block", "pay_invoice"), 1),
        (("taintguard.decisions", "allow", "allow"), 1),
        (("taintguard.decision.duration",), 2),
        (("taintguard.memory.reads", "notes", True), 1),
        (("taintguard.memory.reads", "notes", False), 1),
        (("taintguard.redactions", "notes"), 1),
        (("taintguard.ledger.faults", "add_records"), 1),
        (("taintguard.ledger.duration", "add_records"), 2),
    }


LATE = """
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from taintguard import Guard

with Guard(home="home") as guard:
    traced = guard.tool(lambda: trace.get_current_span().is_recording(), name="traced")
    before = traced()
    trace.set_tracer_provider(TracerProvider())
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    after = traced()
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    [timer] = (each for each in scope.metrics if each.name == "taintguard.decision.duration")
    print(before, after, timer.unit, timer.data.data_points[0].explicit_bounds[0])
"""


def test_global_providers_may_be_set_after_the_guard_is_made(tmp_path):
    assert python("-c", LATE, folder=tmp_path).split() == ["False", "True", "s", "0.0001"]
