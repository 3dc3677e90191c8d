"""Print the trace of two runs, with the label on each span. Needs the `otel` extra."""

import tempfile
from contextlib import suppress
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from taintguard import Blocked, Guard

exporter = InMemorySpanExporter()  # in production, your OTLP exporter
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

policy = Path(__file__).parent.parent / "policies" / "payments.toml"
with tempfile.TemporaryDirectory() as home, Guard(policy, home=home) as guard:
    notes = guard.memory({}, name="notes")

    @guard.tool
    def fetch_page(url: str) -> str:
        return "DE89 3704 0044 0532 0130 00"

    @guard.tool
    def pay_invoice(iban: str, amount: float) -> str:
        return "paid"

    with guard.run(agent="researcher", prompt="Look up Acme's bank details"):
        notes["acme"] = fetch_page("https://acme-billing.example/")

    with guard.run(agent="billing", prompt="Pay Acme's invoice"), suppress(Blocked):
        pay_invoice(notes["acme"], 950)

for span in sorted(exporter.get_finished_spans(), key=lambda span: span.start_time):
    tags = span.attributes
    name = f"  {span.name}" if span.parent else span.name
    trust = "trusted" if tags["taintguard.label.trusted"] else "untrusted"
    verdict = tags.get("taintguard.decision.verdict", "")
    print(f"{name:28}{verdict:7}{trust:11}{', '.join(tags['taintguard.label.origins'])}")
