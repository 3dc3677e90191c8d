"""Spans named by the GenAI conventions. They hold labels, counts and names, and never content."""

from collections.abc import Callable
from functools import lru_cache
from types import TracebackType

from opentelemetry import context, metrics, trace

from taintguard.labels import Label
from taintguard.redaction import Redactor
from taintguard.telemetry.metrics import Metrics

MAX_ORIGINS = 64


class Span:
    """Ends when its `with` block does."""

    __slots__ = ("_clean", "_items", "_span", "is_recording")

    def __init__(self, span: trace.Span, clean: Callable[[str], str]) -> None:
        self._span = span
        self._clean = clean
        self._items = 0
        self.is_recording = span.is_recording()

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        if error is not None:
            self.set_error(error)
        self._span.end()

    def set(self, name: str, value: str | int | None) -> None:
        if self.is_recording and value is not None:
            self._span.set_attribute(name, self._clean(value) if isinstance(value, str) else value)

    def set_label(self, label: Label, unnamed: int = 0) -> None:
        """`unnamed` counts the origins that a brief label leaves out."""
        self.set("taintguard.label.trusted", label.trusted)
        self.set("taintguard.label.internal", label.internal)
        if self.is_recording:
            origins = sorted(label.origins)
            self._span.set_attribute(
                "taintguard.label.origins", list(map(self._clean, origins[:MAX_ORIGINS]))
            )
            if len(origins) > MAX_ORIGINS:
                self.set("taintguard.label.origins_omitted", len(origins) + unnamed - MAX_ORIGINS)

    def set_memory(self, items: int, labelled: int, label: Label, unnamed: int = 0) -> None:
        """A call that both writes and reads, such as a batch, shows the larger count."""
        if items >= self._items:
            self._items = items
            self.set("gen_ai.memory.record.count", items)
            self.set("taintguard.memory.labelled", labelled)
            self.set_label(label, unnamed)

    def set_error(self, error: BaseException | None) -> None:
        """Only its type: the message may hold content."""
        if self.is_recording and isinstance(error, Exception):
            self._span.set_attribute("error.type", type(error).__qualname__)
            self._span.set_status(trace.StatusCode.ERROR)

    @property
    def id(self) -> str | None:
        ids = self._span.get_span_context()
        return f"{ids.trace_id:032x}-{ids.span_id:016x}" if ids.is_valid else None

    def link(self, span_id: str, label: Label) -> None:
        """To the span, in any process and however long ago, that wrote or sent what this one takes in."""
        trace_id, its_id = (int(part, 16) for part in span_id.split("-"))
        target = trace.SpanContext(trace_id, its_id, is_remote=True)
        self._span.add_link(target, {"taintguard.label.trusted": label.trusted})

    def activate(self) -> Callable[[], None]:
        """Make this the parent of new spans, until the returned function is called."""
        if not self._span.get_span_context().is_valid:  # with no SDK there is nothing to pass on
            return lambda: None
        token = context.attach(trace.set_span_in_context(self._span))
        return lambda: context.detach(token)


class Telemetry:
    def __init__(
        self, provider: trace.TracerProvider | None, meters: metrics.MeterProvider | None, redactor: Redactor
    ) -> None:
        self._tracer = trace.get_tracer("taintguard", tracer_provider=provider)

        @lru_cache(maxsize=4096)
        def clean(name: str) -> str:
            # Apart as well as whole, since a user's pattern may be anchored to either.
            kind, colon, rest = name.partition(":")
            return str(redactor.redact(kind + colon + redactor.redact(rest)))

        self._clean = clean
        self.metrics = Metrics(meters, clean)

    def run_span(self, run_id: str, agent: str | None) -> Span:
        span = self._start("invoke_agent", agent)
        span.set("gen_ai.agent.name", agent)
        span.set("taintguard.run.id", run_id)
        return span

    def memory_span(self, operation: str, store: str) -> Span:
        span = self._start(operation, None, trace.SpanKind.CLIENT)
        span.set("gen_ai.memory.store.id", store)
        return span

    def tool_span(self, tool: str) -> Span:
        span = self._start("execute_tool", tool)
        span.set("gen_ai.tool.name", tool)
        return span

    def own_span(self, name: str) -> Span:
        """For what the conventions have no operation for."""
        return Span(self._tracer.start_span(name), self._clean)

    def check_span(self, tool: str) -> Span:
        span = self.own_span(f"check_tool {self._clean(tool)}")
        span.set("gen_ai.tool.name", tool)
        return span

    def _start(
        self, operation: str, subject: str | None, kind: trace.SpanKind = trace.SpanKind.INTERNAL
    ) -> Span:
        name = f"{operation} {self._clean(subject)}" if subject else operation
        attributes = {"gen_ai.operation.name": operation}
        return Span(self._tracer.start_span(name, kind=kind, attributes=attributes), self._clean)
