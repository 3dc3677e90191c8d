"""One command, whether it is sent at once or queued, and the `execute` that sends a pipeline's queue."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from redis import exceptions
from redis.commands.helpers import list_or_args

from taintguard.errors import report
from taintguard.labels import NOTHING_READ
from taintguard.memory.kinds import Scrub
from taintguard.memory.known.redis.items import Place, content_of
from taintguard.memory.method import ABSENT, MISSING, Call, Found, Keeps, Method, Save

_Item = tuple[Any, Any]  # content and key
Drop = Callable[[Method, Call, Any, Keeps], Any]
# Besides the pops. Each removes, moves or claims what it returns.
_CONSUMING = ("getdel", "getset", "hgetdel", "lmove", "blmove", "xreadgroup", "xclaim", "xautoclaim")


def is_on(call: Call, option: str) -> bool:
    return call.get(option) is not ABSENT and bool(call.get(option))


def quotes(error: Exception, *, from_code: bool) -> bool:
    """A reply that cannot be decoded is in the error. The server's own errors are fixed words."""
    if isinstance(error, exceptions.ResponseError):
        return from_code and not isinstance(error, exceptions.NoScriptError)
    return not isinstance(error, exceptions.RedisError | KeyError | StopIteration | StopAsyncIteration)


class Batch:
    """What one command writes."""

    def __init__(self, call: Call, scrub: Scrub) -> None:
        self.call, self.scrub = call, scrub
        self.items: dict[_Item, None] = {}

    def add(self, value: Any, kind: str, *names: Any) -> Any:
        """The name of its key, and of its field, gets a record too, for a read that shows only that."""
        self.items[content_of(value), Place(kind, names).key(self.call.store)] = None
        for shown in (names[:1], names):
            self.items["", Place("name", shown).key(self.call.store)] = None
        return value


@dataclass(frozen=True)
class Command(Method):
    # `write` redacts the arguments and adds the items. `took` says from the reply whether they were stored.
    write: Callable[[Batch], object] | None = None
    took: Callable[[Call, Any], bool | None] = lambda call, reply: True
    read: Callable[[Call, Any], Iterable[Found]] = lambda call, reply: Found.text_in(reply)
    drop: Drop | None = None  # takes withheld entries out of the reply
    operation: str | None = "search_memory"
    is_awaitable: bool = False
    is_pipelined: bool = False
    runs_code: bool = False  # a script, or a command of the user's choice

    def _waits(self, pipe: Any) -> bool:
        """After `watch` and before `multi`, a pipeline sends each command at once."""
        return self.is_pipelined and (not getattr(pipe, "watching", False) or pipe.explicit_transaction)

    def operation_of(self, call: Call) -> str | None:
        return None if self.write is None and self._waits(call.store) else self.operation

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        if self.write:
            self.write(batch := Batch(call, scrub))
            call.before = batch.items
            for item in () if self._waits(call.store) else batch.items:
                save(*item)
        return bool(call.before)

    def invoke(self, call: Call) -> Any:
        if not isinstance(call.get("keys"), dict):  # that has weights
            call.change("keys", lambda keys: list_or_args(keys, ()))  # they are needed again, with the reply
        stack = _stack_of(call.store)
        length = len(stack)
        result = call.make()
        if len(stack) > length:
            if not length:
                call.proxy._self_notes.clear()  # what a reset discarded
            queued = _Queued(stack[-1], self, call)
            call.proxy._self_notes[str(id(queued.entry))] = queued
        return result

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        return [False if isinstance(result, Exception) else self.took(call, result)] * count

    def wrote_nothing(self, error: Exception) -> bool:
        # A cluster's own errors can come when other nodes have taken their part.
        return isinstance(error, exceptions.DataError) or type(error) is exceptions.ResponseError

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return quotes(error, from_code=self.runs_code)

    def found(self, call: Call, result: Any) -> list[Found]:
        if result is not None:
            try:
                return list(self.read(call, result))
            except (AttributeError, LookupError, TypeError, ValueError):
                pass  # an error in place of a reply, or a response callback of the user's own
        return Found.text_in(result)

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return self.found(call, [entry])

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        is_reply = result is not None and not isinstance(result, Exception)
        return self.drop(self, call, result, keeps) if self.drop and is_reply else result

    def consumes(self, call: Call) -> bool:
        replaces = call.name == "set" and is_on(call, "get")
        return replaces or call.name in _CONSUMING or super().consumes(call)


class HashValues(Command):
    """Asks for the fields' names too, since a record is bound to its field."""

    def invoke(self, call: Call) -> Any:
        call.name = "hgetall"
        return super().invoke(call)

    def present(self, call: Call, result: Any) -> Any:
        return list(result.values()) if isinstance(result, dict) else result


class _Queued(NamedTuple):
    entry: object  # on the pipeline's own stack. Holding it keeps its id from being used again
    command: Command
    call: Call

    @property
    def items(self) -> Iterable[_Item]:
        return self.call.before or ()

    def is_of_run(self, execute: Call) -> bool:
        """Outside any run, each call gets its own. Those have read nothing, so they are all alike."""
        runs = (self.call.run, execute.run)
        return runs[0] is runs[1] or all(run and run.label == NOTHING_READ for run in runs)


def _stack_of(client: Any) -> Sequence[object]:
    return getattr(client, "command_stack", ())


def _queue_of(call: Call) -> list[_Queued | None]:
    """None for a command that was queued around this proxy."""
    return [call.proxy._self_notes.get(str(id(entry))) for entry in _stack_of(call.store)]


def _was_not_queued(error: Exception) -> bool:
    """If the server will not queue a command, it runs none, and the client raises that command's error."""
    cause = error.__context__
    return (
        isinstance(cause, exceptions.ExecAbortError)
        and cause.__traceback__ is not None
        and cause.__traceback__.tb_frame.f_code.co_name == "_execute_transaction"  # not the caller's own
        and str(error).startswith("Command # ")  # not MULTI's, after which each command runs at once
    )


class _Sent(NamedTuple):
    items: dict[_Item, None]
    commands: list[_Queued | None]


class Execute(Method):
    """Commits the records of all the queued writes at once, and looks up all the replies at once."""

    def operation_of(self, call: Call) -> str | None:
        return "upsert_memory" if any(each and each.items for each in _queue_of(call)) else "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        writes = [each for each in _queue_of(call) if each and each.items]
        own = [each for each in writes if each.is_of_run(call)]
        call.before = _Sent({item: None for each in own for item in each.items}, [])
        if len(own) < len(writes):
            report(
                "A Redis pipeline holds writes that were not queued in the run that executes it. They get no "
                "label, and will read as unknown unless the same content has an earlier record."
            )
        for item in call.before.items:
            save(*item)
        return True

    def invoke(self, call: Call) -> Any:
        call.before.commands.extend(_queue_of(call))  # only now, since more may have come during the commit
        call.proxy._self_notes.clear()
        return call.make()

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        answers: dict[_Item, set[bool | None]] = {item: set() for item in call.before.items}
        for queued, reply in zip(call.before.commands, result, strict=False):
            if queued and queued.items and queued.is_of_run(call):
                [answer] = queued.command.taken(queued.call, reply, 1)
                for item in filter(answers.__contains__, queued.items):
                    answers[item].add(answer)
        return [True if True in each else None if None in each else False for each in answers.values()]

    def wrote_nothing(self, error: Exception) -> bool:
        # A lost connection raises a WatchError too, with another message, and may have come too late.
        is_aborted = isinstance(error, exceptions.WatchError) and str(error) == "Watched variable changed."
        is_refused = isinstance(error, exceptions.DataError | exceptions.ExecAbortError)
        return is_aborted or is_refused or _was_not_queued(error)

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return quotes(
            error, from_code=any(not each or each.command.runs_code for each in call.before.commands)
        )

    def found(self, call: Call, result: Any) -> list[Found]:
        return [
            found
            for queued, reply in zip_longest(call.before.commands, result)
            for found in (queued.command.found(queued.call, reply) if queued else Found.text_in(reply))
        ]

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        replies = zip_longest(call.before.commands[: len(result)], result)
        left = [each.command.without(each.call, reply, keeps) if each else reply for each, reply in replies]
        return [None if reply is MISSING else reply for reply in left]

    def present(self, call: Call, result: Any) -> Any:
        replies = zip_longest(call.before.commands[: len(result)], result)
        return [queued.command.present(queued.call, reply) if queued else reply for queued, reply in replies]
