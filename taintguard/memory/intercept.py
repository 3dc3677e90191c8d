"""The steps of any call to a wrapped store."""

import inspect
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

from taintguard import context
from taintguard.calls import BECOME_ASYNC, Invoke, Outcome, Step, Steps
from taintguard.errors import WithheldError
from taintguard.memory.kinds import NO_CONTENT
from taintguard.memory.method import Call, Found, Method
from taintguard.memory.reading import look_up, take_in
from taintguard.memory.store import Store
from taintguard.memory.withholding import Withholding, refusal
from taintguard.memory.writing import Writes
from taintguard.relays import needs_relay, relay
from taintguard.state import RunState
from taintguard.telemetry import Span
from taintguard.values.content import holds_text


class Interception:
    def __init__(self, store: Store, method: Method, call: Call) -> None:
        self._store = store
        self._method = method
        self._call = call
        # Now, since an awaitable or iterator may outlive it. A profile's own call comes with its run.
        self._run = call.run = call.run or context.current_run()

    def steps(self, *, seems_async: bool = False) -> Steps:
        """`seems_async`: the method is not `async def`, but is expected to return a coroutine."""
        method, call = self._method, self._call
        invoke: Callable[[], Any] = partial(method.invoke, call)
        if self._store.withhold:
            call.withholds = True
            if method.consumes(call):
                what = f"{call.name}() was not called, since an item withheld from it would be lost"
                return Outcome(error=refusal(self._store, what))
        operation = method.operation_of(call)
        if operation is None:
            if method is not NO_CONTENT:
                self._warn_of_secrets()
            return (yield from self._deliver((yield Invoke(invoke, keep=call.store))))

        run = call.run = self._needed_run()
        with self._store.services.telemetry.memory_span(operation, self._store.name) as span:
            if question := method.look_first(call):
                if (answer := (yield Invoke(question, span.activate))).error:
                    span.set_error(answer.error)
                    return (yield from self._deliver(answer))
                call.before = answer.value
            writes = Writes(self._store, run)
            if not method.prepare(call, writes.save, writes.scrub):
                self._warn_of_secrets()
            if writes.items:
                if seems_async:
                    # A coroutine writes nothing until it is awaited, so the record is still first.
                    started = yield Invoke(invoke, span.activate, awaits=False)
                    invoke = started.unwrap
                    if started.error and method.wrote_nothing(started.error):
                        span.set_error(started.error)
                        return started
                    if inspect.iscoroutine(started.value):
                        yield BECOME_ASYNC
                yield from writes.commit(span)
            try:
                outcome = yield Invoke(invoke, span.activate, keep=call.store)
            except GeneratorExit:  # cancelled, and the store may have taken the items
                if writes.items:
                    writes.log(stored=False)
                raise
            if not isinstance(outcome.error, KeyError):  # that is a miss
                span.set_error(outcome.error)
            if writes.items:
                count = len(writes.items)
                if outcome.error is None:
                    taken = method.taken(call, outcome.value, count)
                else:
                    taken = [False if method.wrote_nothing(outcome.error) else None] * count
                yield from writes.settle(outcome.value, taken)
            return (yield from self._deliver(outcome, span, is_read=operation == "search_memory"))

    def _deliver(self, outcome: Outcome, span: Span | None = None, *, is_read: bool = False) -> Steps:
        result = outcome.value
        found: list[Found] = []
        is_write = span is not None and not is_read
        # `with store as s`, or a chained call, must not lose the proxy. But a list may be its own entries.
        if result is self._call.store and not (is_read and isinstance(result, list)):
            outcome = Outcome(self._call.proxy)
        elif (child := self._call.proxy._self_adopt(result)) is not result:
            outcome = Outcome(child)
        elif needs_relay(result):
            outcome = Outcome(relay(result, self._later_steps))
        elif outcome.error is None:
            found = self._method.found(self._call, result)
            if found and self._store.withhold:
                return (yield from self._withholding(span).from_result(self._method, result, found))
            if result is not None and self._run and not found and not is_read and self._method.operation:
                self._run.recall_token(result, context.running_calls())
            outcome = Outcome(self._method.present(self._call, result))
        elif self._method.may_quote(self._call, outcome.error, is_write=is_write):
            found = Found.text_in([outcome.error, outcome.error.args])  # its repr may show more
            if found and self._store.withhold:
                if isinstance(outcome.error, WithheldError):  # from a call that this one made
                    return outcome
                what = f"raised a {type(outcome.error).__name__}, whose text may quote an item"
                return self._withholding(span).refuse(what)
        elif self._run and not is_write and outcome.error.args:  # a missing name may be an item's own text
            self._run.recall_token(str(outcome.error), context.running_calls())
        if found or is_read:  # a miss is a read too
            yield from self._read(found, span)
        return outcome

    def _later_steps(self, use: Callable[[], Any], is_advance: bool, arguments: Sequence[object]) -> Steps:
        if arguments:
            self._store.warn_of_secrets(arguments, f"an argument to the result of {self._call.name}()")
        while True:  # past the entries that are withheld
            outcome = yield Invoke(use, keep=self._call.store)
            if outcome.error is not None:
                return (yield from self._deliver(outcome))
            if not is_advance:  # such as a cursor's `all()`
                matters = outcome.value is self._call.store or holds_text(outcome.value)
                return (yield from self._deliver(outcome)) if matters else outcome
            if not (found := self._method.found_in_stream(self._call, outcome.value)):
                return outcome
            if not self._store.withhold:
                yield from self._read(found, None)
                return outcome
            if (yield from self._withholding(None).admits(found)):
                return outcome
            if arguments or self._method.operation != "search_memory":  # it is no mere listing
                return self._withholding(None).refuse("gave an entry that cannot be skipped", 0)

    def _withholding(self, span: Span | None) -> Withholding:
        return Withholding(self._store, self._call, self._needed_run(), span)

    def _read(self, found: list[Found], span: Span | None) -> Generator[Step, Outcome, None]:
        run = self._needed_run()
        if span is None:
            with self._store.services.telemetry.memory_span("search_memory", self._store.name) as span:
                return (yield from self._read(found, span))
        take_in(self._store, (yield from look_up(self._store, found)), run, span)

    def _needed_run(self) -> RunState:
        self._run = self._run or context.run_for_call(
            self._store.services, keeps_history=self._store.keeps_history
        )
        return self._run

    def _warn_of_secrets(self) -> None:
        if arguments := self._call.unvetted:
            self._store.warn_of_secrets(arguments, f"an argument of {self._call.name}()")
