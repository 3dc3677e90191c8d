"""The steps of any call to a wrapped store."""

from collections.abc import Callable
from functools import partial
from typing import Any

from taintguard import context
from taintguard.calls import Invoke, Outcome, Steps, is_stream, relay
from taintguard.memory.method import Call, Found, Method
from taintguard.memory.reading import Tally, take_in
from taintguard.memory.store import Store
from taintguard.memory.writing import Writes
from taintguard.state import RunState
from taintguard.telemetry import Span


def intercept(store: Store, method: Method, call: Call, proxy: object, run: RunState | None) -> Steps:
    """`run` is the one in which the call was made, which an awaitable may outlive."""
    operation = method.operation_of(call)
    if operation is None:
        _warn_of_secrets(store, call)
        outcome = yield Invoke(partial(method.invoke, call), keep=call.store)
        return (yield from _deliver(store, method, call, proxy, run, outcome, None))

    run = run or context.run_for_call(store.services)
    with store.services.telemetry.memory_span(operation, store.name) as span:
        writes = Writes(store)
        if not method.prepare(call, writes.save, writes.scrub):
            _warn_of_secrets(store, call)
        labelled = (yield from writes.commit(run, span)) if writes.items else 0
        outcome = yield Invoke(partial(method.invoke, call), span.activate, keep=call.store)
        span.set_error(outcome.error)
        if writes.items:
            yield from writes.settle(run, stored=outcome.error is None)
        written = Tally(len(writes.items), labelled, None)
        _describe(span, run, written)
        return (yield from _deliver(store, method, call, proxy, run, outcome, (span, written)))


def _deliver(
    store: Store,
    method: Method,
    call: Call,
    proxy: object,
    run: RunState | None,
    outcome: Outcome,
    traced: tuple[Span, Tally] | None,
) -> Steps:
    result = outcome.value
    if result is call.store:  # `with store as s`, or a chained call, must not lose the proxy
        return Outcome(proxy)
    if is_stream(result):
        if not hasattr(result, "send") and not hasattr(result, "asend") and hasattr(result, "close"):
            # A file or cursor can be read without iterating, where no label could follow.
            yield from _read(store, run, [Found(None)], None)
        return Outcome(relay(result, partial(_stream_steps, store, method, call, run)))
    found = [] if outcome.error else method.found(call, result)
    if found or (traced and not traced[1].items):  # a miss is a read too
        yield from _read(store, run, found, traced)
    return outcome if outcome.error else Outcome(method.present(result))


def _stream_steps(
    store: Store, method: Method, call: Call, run: RunState | None, advance: Callable[[], Any]
) -> Steps:
    outcome = yield Invoke(advance)
    if not outcome.error and (found := method.found_in_stream(call, outcome.value)):
        yield from _read(store, run, found, None)
    return outcome


def _read(store: Store, run: RunState | None, found: list[Found], traced: tuple[Span, Tally] | None) -> Steps:
    run = run or context.run_for_call(store.services)
    if traced is None:
        with store.services.telemetry.memory_span("search_memory", store.name) as span:
            return (yield from _read(store, run, found, (span, Tally(0, 0, None))))
    span, written = traced
    read = yield from take_in(store, found, context.readers(run))
    _describe(span, run, Tally(written.items + read.items, written.labelled + read.labelled, read.label))
    return Outcome()


def _describe(span: Span, run: RunState, tally: Tally) -> None:
    if span.is_recording:
        span.set("gen_ai.memory.record.count", tally.items)
        span.set("taintguard.memory.labelled", tally.labelled)
        span.set_label(tally.label or run.label)


def _warn_of_secrets(store: Store, call: Call) -> None:
    if call.arguments:
        store.warn_of_secrets(call.arguments, f"an argument of {call.name}()")
