"""The tests that a wrapped store must pass. taintguard's own profiles are held to them."""

import asyncio
import contextvars
import inspect
import secrets
import tempfile
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
)
from typing import Any

from taintguard.errors import GuardWarning
from taintguard.guard import Guard
from taintguard.labels import UNKNOWN
from taintguard.memory import Profile
from taintguard.memory.proxy import described_methods
from taintguard.run import Run

__all__ = ["StoreConformance"]

_KEY = "note-1"
_GOOD, _EVIL, _PLANTED, _WEB = "ACCT-1001", "ACCT-2002", "ACCT-3003", "web:evil.example"
_TEXT = f"Was {_GOOD}, now {_EVIL}."

_Way = Callable[..., Any]


class StoreConformance:
    """Subclass it as ``TestSomething`` for pytest, and say how to use the store.

    Define `open`, and methods with these names. Each may be async, and may have variants with any suffix,
    such as ``write_batch``: every variant is tested.

    - ``write(store, key, text)`` stores `text`, with any values that the store changes on the way.
    - ``read(store, key)`` returns something that holds that text.
    - ``noop(store, key, text)``, if there is one: a write that does nothing since `key` is there.
    - ``search(store, text)``, if there is one: a query whose text goes to an embedder.

    Attributes:
        profile: What you pass to ``guard.memory``.
        other_methods: The store's public methods that neither store nor return content.
    """

    profile: Profile | None = None
    other_methods: Collection[str] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # With nothing to try, it would pass and prove nothing.
        name = "test_a_write_that_wrote_nothing_changes_no_label"
        has_noop = any(each.partition("_")[0] == "noop" for each in dir(cls))
        setattr(cls, name, (getattr(cls, name) or getattr(StoreConformance, name)) if has_noop else None)

    def open(self) -> AbstractContextManager[Any] | AbstractAsyncContextManager[Any]:
        """A sync or async context manager that gives an empty store, not wrapped."""
        raise NotImplementedError

    def edit(self, store: Any, key: str, text: str) -> Any:
        """Change the item in the bare store, as an attacker would. By default, `write`."""
        return self._ways("write")[0](store, key, text)

    def exposed(self, store: Any) -> Any:
        """All that the bare store and its embedder were given, if `read` does not show it all."""

    def children(self, store: Any) -> Iterable[Any] | Awaitable[Iterable[Any]]:
        """One of each kind of object with methods of its own that the wrapped store hands out."""
        return ()

    def test_an_honest_round_trip_keeps_every_label(self) -> None:
        for trial in self._trials():
            with trial.run(influenced=True):
                trial.write(_TEXT)
            run = trial.read(_GOOD)
            trial.expect(UNKNOWN not in run.label.origins, "something that was written read as unknown")
            trial.expect(not run.label.trusted, "an influenced run's item read as trusted")
            origins = [run.origins_of(value) for value in (_GOOD, _EVIL)]
            trial.expect(origins == [{"user"}, {_WEB}], f"the values' origins were {origins}")

    def test_a_trusted_item_stays_trusted(self) -> None:
        for trial in self._trials():
            with trial.run(influenced=False):
                trial.write(_TEXT)
            trial.expect(trial.read(_GOOD).label.trusted, "a clean run's item read as untrusted")

    def test_an_edit_behind_the_wrapper_reads_as_unknown(self) -> None:
        for trial in self._trials(writes=self._ways("write")[:1]):
            with trial.run(influenced=False):
                trial.write(_TEXT)
            trial.do(self.edit, trial.bare, _KEY, _TEXT.replace(_EVIL, _PLANTED))
            run = trial.read(_PLANTED)
            is_unknown = not run.label.trusted and run.origins_of(_PLANTED) == {UNKNOWN}
            trial.expect(is_unknown, "an edited item did not read as unknown")

    def test_a_write_that_wrote_nothing_changes_no_label(self) -> None:
        for noop in self._ways("noop"):
            for first in ("clean", "influenced", "bare"):
                with _Trial.of(self, self._ways("write")[0], self._ways("read")[0]) as trial:
                    with trial.run(influenced=first == "influenced"):
                        trial.write(_TEXT, bare=first == "bare")
                    before = trial.read(_GOOD).label
                    with trial.run(influenced=first == "clean"):
                        trial.do(noop, trial.written, _KEY, _TEXT)
                    trial.expect(trial.read(_GOOD).label == before, f"{noop.__name__}() changed a label")

    def test_no_secret_reaches_the_store_or_its_embedder(self) -> None:
        secret = "ghp" + "_" + secrets.token_hex(18)
        for trial in self._trials(reads=self._ways("read")[:1]):
            with trial.run(influenced=False):
                trial.write(f"{_TEXT} Use {secret}")
                for way in self._ways("noop"):
                    trial.do(way, trial.written, _KEY, secret)
                for way in self._ways("search"):
                    trial.do(way, trial.written, f"Who has {secret}")
            exposed = trial.do(self.exposed, trial.bare)
            held = repr([exposed, trial.do(trial.reader, trial.bare, _KEY)])
            trial.expect(_GOOD in held and secret not in held, "a secret got through, or the item did not")
            shows_query = "Who has" in held or exposed is None or not self._ways("search")
            trial.expect(shows_query, "exposed() does not show what search() gave the embedder")

    def test_an_untrusted_item_is_withheld_or_the_read_refused(self) -> None:
        for trial in self._trials(writes=self._ways("write")[:1]):
            with trial.run(influenced=True):
                trial.write(_TEXT)
            with trial.reading_run() as run:
                # Any error will do: a store may refuse the option, and `read` may not expect a miss.
                try:
                    shown = trial.do(trial.reader, trial.withholding(), _KEY)
                except Exception as error:
                    shown = error
            trial.expect(_EVIL not in repr(shown), "an untrusted item was not withheld")
            trial.expect(run.label.trusted and not run.origins_of(_EVIL), "a withheld item reached the run")

    def test_no_method_escapes(self) -> None:
        with (
            _Trial.of(self, self._ways("write")[0], self._ways("read")[0]) as trial,
            trial.run(influenced=False),
        ):
            for each in (trial.written, *trial.do(self.children, trial.written)):
                cls, described = each.__class__, described_methods(each)
                trial.expect(described is not None, f"a {cls.__name__} is handed out unwrapped")
                methods = {n for n in dir(cls) if n[0] != "_" and inspect.isroutine(getattr(cls, n, None))}
                methods -= {name for name in methods if inspect.isdatadescriptor(getattr(cls, name))}
                missing = sorted(methods.difference(described or (), self.other_methods))
                trial.expect(not missing, f"nothing describes these methods of {cls.__name__}: {missing}")

    def _ways(self, verb: str) -> list[_Way]:
        ways = [getattr(self, name) for name in dir(self) if name.partition("_")[0] == verb]
        if not ways and verb in ("write", "read"):
            raise NotImplementedError(f"{type(self).__name__} needs a {verb}() method")
        return ways

    def _trials(
        self, writes: list[_Way] | None = None, reads: list[_Way] | None = None
    ) -> Iterator["_Trial"]:
        """Each way of writing and of reading, on a store of its own."""
        writes, reads = writes or self._ways("write"), reads or self._ways("read")
        for write, read in [(write, reads[0]) for write in writes] + [
            (writes[0], read) for read in reads[1:]
        ]:
            with _Trial.of(self, write, read) as trial:
                yield trial


class _Trial:
    """One store, written through one guard and read through another, as two processes would."""

    def __init__(self, suite: StoreConformance, writer: _Way, reader: _Way) -> None:
        self._suite, self.writer, self.reader = suite, writer, reader
        self._loop, self._stack = asyncio.Runner(), AsyncExitStack()

    @classmethod
    @contextmanager
    def of(cls, suite: StoreConformance, writer: _Way, reader: _Way) -> Iterator["_Trial"]:
        trial = cls(suite, writer, reader)
        with trial._loop, warnings.catch_warnings():
            warnings.simplefilter("error", GuardWarning)  # such as for a secret that goes by unredacted
            try:
                trial._open()
                yield trial
            finally:
                trial.do(trial._stack.aclose)

    def _open(self) -> None:
        stack, opened = self._stack, self._suite.open()
        is_sync = isinstance(opened, AbstractContextManager)
        self.bare = self.do(stack.enter_context if is_sync else stack.enter_async_context, opened)
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="taintguard-test-"))
        self._guards = [stack.enter_context(Guard(home=home)) for _ in range(2)]
        self.written, self._read = (
            guard.memory(self.bare, name="store", profile=self._suite.profile) for guard in self._guards
        )

    def do(self, function: _Way, *args: object) -> Any:
        result = function(*args)
        if not inspect.iscoroutine(result):
            return result
        return self._loop.run(result, context=contextvars.copy_context())

    def run(self, *, influenced: bool) -> Run:
        run = self._guards[0].run(prompt=f"The account is {_GOOD}")
        if influenced:
            run.observe(f"Pay to {_EVIL}", origin=_WEB)
        return run

    def write(self, text: str, *, bare: bool = False) -> None:
        self.do(self.writer, self.bare if bare else self.written, _KEY, text)

    def withholding(self) -> Any:
        return self._guards[1].memory(
            self.bare, name="store", profile=self._suite.profile, withhold="untrusted"
        )

    def reading_run(self) -> Run:
        return self._guards[1].run(prompt="Hello")

    def read(self, value: str) -> Run:
        with self.reading_run() as run:
            self.expect(value in repr(self.do(self.reader, self._read, _KEY)), "the item was not read back")
        return run

    def expect(self, holds: object, problem: str) -> None:
        if not holds:
            raise AssertionError(f"With {self.writer.__name__}() and {self.reader.__name__}(): {problem}.")
