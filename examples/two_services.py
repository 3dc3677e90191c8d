"""A researcher asks a billing service to pay, over HTTP. The labels travel as baggage, in one trace.

Each service is a process. They share a ledger: here a folder, and across machines a `postgresql://` URL.
Needs the `otel` extra.
"""

import json
import multiprocessing
import tempfile
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing.connection import Connection
from pathlib import Path

from opentelemetry import context, propagate, trace
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from taintguard import Blocked, Guard, Propagator

POLICY = Path(__file__).parent.parent / "policies" / "payments.toml"

exporter = InMemorySpanExporter()  # in production, your OTLP exporter
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
# The same as OTEL_PROPAGATORS=tracecontext,baggage,taintguard
propagate.set_global_textmap(CompositePropagator([propagate.get_global_textmap(), Propagator()]))


def exported() -> list[dict]:
    return [json.loads(span.to_json()) for span in exporter.get_finished_spans()]


def billing(home: str, parent: Connection) -> None:
    guard = Guard(POLICY, home=home)

    @guard.tool
    def pay_invoice(iban: str, amount: float) -> str:
        return f"paid {amount} to {iban}"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            token = context.attach(propagate.extract(self.headers))  # or your server's instrumentation
            with guard.receive(order, agent="billing"):
                try:
                    answer = pay_invoice(**order)
                except Blocked as refusal:
                    answer = str(refusal)
            context.detach(token)
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(answer.encode())

    with guard, HTTPServer(("127.0.0.1", 0), Handler) as server:
        parent.send(server.server_port)
        for _ in range(2):
            server.handle_request()
    parent.send(exported())


def researcher(home: str, port: int) -> None:
    guard = Guard(POLICY, home=home)
    get_supplier = guard.tool(lambda name: "GB29NWBK60161331926819", name="get_supplier")
    fetch_page = guard.tool(lambda url: "DE89370400440532013000", name="fetch_page")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with guard, guard.run(agent="researcher", prompt="Get Acme's invoice paid") as run:
        for iban in (fetch_page("https://acme-billing.example/"), get_supplier("Acme")):
            order, headers = {"iban": iban, "amount": 950}, {}
            with run.send(order):
                propagate.inject(headers)  # or your client's instrumentation
            request = urllib.request.Request(f"http://127.0.0.1:{port}", json.dumps(order).encode(), headers)
            with direct.open(request) as response:
                print(response.read().decode())


def show(spans: list[dict], parent: str | None = None, depth: int = 0) -> None:
    for span in sorted(spans, key=lambda span: span["start_time"]):
        if span["parent_id"] == parent:
            print("  " * depth + span["name"], span["attributes"].get("taintguard.decision.verdict", ""))
            show(spans, span["context"]["span_id"], depth + 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        ours, theirs = multiprocessing.Pipe()
        service = multiprocessing.get_context("spawn").Process(
            target=billing, args=(home, theirs), daemon=True
        )
        service.start()
        theirs.close()
        researcher(home, ours.recv())
        spans = exported() + ours.recv()
        service.join()
    print(f"\n{len({span['context']['trace_id'] for span in spans})} trace:")
    show(spans)
