"""Running one set of steps as sync or as async code, so that no rule is written twice.

An intercepted call is a generator. It yields what must be done, is sent each `Outcome`, and returns its own.
`asyncio` is imported only where it is used: it is slow to load, and sync programs never need it.
"""

import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import msgspec

_T = TypeVar("_T")
# Most results are of these, which spares them slower questions.
PLAIN_TYPES = frozenset({str, bytes, int, float, bool, type(None), list, tuple, dict})


class Outcome(msgspec.Struct, frozen=True):
    """An error travels as a value, because `StopIteration` cannot pass through a generator."""

    value: Any = None
    error: Exception | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Blocking(msgspec.Struct, frozen=True):
    """Ledger work, which async code must not do on its event loop."""

    work: Callable[[], Any]


class Invoke(msgspec.Struct, frozen=True):
    """The user's code. An awaitable that it returns is awaited, unless it is `keep`."""

    work: Callable[[], Any]
    enter: Callable[[], Callable[[], object]] = lambda: lambda: None
    keep: object = None
    awaits: bool = True


class Wait(msgspec.Struct, frozen=True):
    """The user's code, sync or async, which may take long. After `seconds`, it ends in `TimeoutError`."""

    function: Callable[[Any], Any]
    argument: object
    seconds: float

    def work(self) -> Any:
        import asyncio

        def finish() -> Any:
            result = self.function(self.argument)
            return (
                asyncio.run(asyncio.wait_for(result, self.seconds)) if inspect.isawaitable(result) else result
            )

        return _on_its_own_thread(finish).result(self.seconds).unwrap()

    async def work_async(self) -> Any:
        import asyncio

        call = partial(self.function, self.argument)
        async with asyncio.timeout(self.seconds):
            if is_async(self.function):
                return await call()
            result = (await asyncio.wrap_future(_on_its_own_thread(call))).unwrap()
            return await result if inspect.isawaitable(result) else result


async def _nothing() -> None:
    pass


# Makes the remaining steps async, for a call that has turned out to be.
BECOME_ASYNC = Invoke(_nothing)

Step = Blocking | Invoke | Wait
Doing = Generator[Step, Outcome, _T]  # steps that end in a plain value, or raise
Steps = Doing[Outcome]


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def drive(steps: Steps) -> Any:
    """Run `steps` here. If the user's code turns out to be async, return an awaitable for the rest."""
    step = _advance(steps, None)
    try:
        while not isinstance(step, Outcome):
            outcome = _perform(step)
            if isinstance(step, Invoke) and _must_await(step, outcome):
                import asyncio

                rest = _finish(steps, step, outcome)
                # A future runs whether or not it is awaited, so the caller gets one back.
                return outcome.value.get_loop().create_task(rest) if asyncio.isfuture(outcome.value) else rest
            step = _advance(steps, outcome)
    except BaseException:
        steps.close()
        raise
    return step.unwrap()


async def drive_async(steps: Steps) -> Any:
    return await _finish(steps, None, None)


def do_now(doing: Doing[_T]) -> _T:
    result: _T = drive(_steps_of(doing))
    return result


async def do(doing: Doing[_T]) -> _T:
    result: _T = await drive_async(_steps_of(doing))
    return result


def _steps_of(doing: Doing[Any]) -> Steps:
    return Outcome((yield from doing))


async def _finish(steps: Steps, step: Step | None, outcome: Outcome | None) -> Any:
    try:
        while True:
            if isinstance(step, Invoke) and outcome is not None and _must_await(step, outcome):
                outcome = await _awaited(step, outcome.value)
            following = _advance(steps, outcome)
            if isinstance(following, Outcome):
                return following.unwrap()
            step = following
            outcome = _perform(step) if isinstance(step, Invoke) else await _off_the_loop(step)
    finally:
        steps.close()


def _advance(steps: Steps, outcome: Outcome | None) -> Step | Outcome:
    try:
        return next(steps) if outcome is None else steps.send(outcome)
    except StopIteration as done:
        final: Outcome = done.value
        return final


def _perform(step: Step) -> Outcome:
    leave = step.enter() if isinstance(step, Invoke) else None
    try:
        return Outcome(step.work())
    except Exception as error:
        return Outcome(error=error)
    finally:
        if leave:
            leave()


def _must_await(step: Invoke, outcome: Outcome) -> bool:
    value = outcome.value
    if type(value) in PLAIN_TYPES or not step.awaits or value is step.keep or not inspect.isawaitable(value):
        return False
    # One that can also be iterated or entered is the caller's to use either way.
    return not hasattr(value, "__anext__") and not hasattr(value, "__aenter__")


async def _awaited(step: Invoke, awaitable: Awaitable[Any]) -> Outcome:
    leave = step.enter()
    try:
        value = await awaitable
    except Exception as error:
        return Outcome(error=error)
    finally:
        leave()
    return Outcome(value)


async def _off_the_loop(step: Blocking | Wait) -> Outcome:
    import asyncio

    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # another event loop, such as Trio's
        return _perform(step)
    if isinstance(step, Blocking):
        return await loop.run_in_executor(_threads(os.getpid()), _perform, step)
    try:
        return Outcome(await step.work_async())
    except Exception as error:
        return Outcome(error=error)


def _on_its_own_thread(work: Callable[[], Any]) -> Future[Outcome]:
    """A daemon, and from no pool: it cannot be stopped, and may never end."""
    future: Future[Outcome] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(Outcome(work()))
        except BaseException as error:
            future.set_result(Outcome(error=error if isinstance(error, Exception) else RuntimeError()))

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name="taintguard-approver", daemon=True).start()
    return future


@cache
def _threads(process_id: int) -> ThreadPoolExecutor:
    """Apart from the loop's own pool, which a busy ledger must not fill. A fork needs new threads."""
    return ThreadPoolExecutor(max_workers=32, thread_name_prefix="taintguard-ledger")
