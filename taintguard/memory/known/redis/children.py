"""What a client hands out, other than pipelines: modules, pub/sub and monitors. Nothing here is labelled."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import wrapt
from redis import client, keyspace_notifications
from redis.asyncio import client as async_client
from redis.asyncio import keyspace_notifications as async_notifications
from redis.commands import bf, search
from redis.commands.json.commands import JSONCommands
from redis.commands.search.commands import SearchCommands
from redis.commands.timeseries.commands import TimeSeriesCommands
from redis.commands.vectorset.commands import VectorSetCommands
from redis.typing import Subscription

from taintguard import context
from taintguard.memory.kinds import NO_CONTENT, Kind, Scrub, each, names_of
from taintguard.memory.known.redis.command import quotes
from taintguard.memory.known.redis.items import redacted
from taintguard.memory.method import UNDESCRIBED, Call, Found, Method, Save


class ThroughProxy(Method):
    """The client's own code runs with the proxy as `self`, so each command that it sends is seen."""

    def operation_of(self, call: Call) -> None:
        call.vet(*call.arguments)

    def invoke(self, call: Call) -> Any:
        return call.make_on_proxy()

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        return []


class _Opaque(Method):
    operation = "update_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        first = call.find(0)
        key = first if first in map(call.find, ["name", "key", "keys"]) else None  # two must not become one
        for place in call.arguments.keys() - {1 if call.name == "execute_command" else key}:
            call.change(place, partial(redacted, scrub=scrub))
        return False

    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return quotes(error, from_code=False)


class _Subscribe(Method):
    """A message that goes to a handler is in no result."""

    def consumes(self, call: Call) -> bool:
        return "unsubscribe" not in call.name

    def invoke(self, call: Call) -> Any:
        for place in call.arguments:
            call.change(place, _observing)
        return call.make()


def _observing(argument: Any) -> Any:
    def observe(handler: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if run := context.current_run():
            run.recall_unknown(args, context.running_calls())
        return handler(*args, **kwargs)

    if isinstance(argument, Subscription):
        return dataclasses.replace(argument, handler=_observing(argument.handler))
    return wrapt.FunctionWrapper(argument, observe) if callable(argument) else argument


def _family(*classes: type) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _family(*cls.__subclasses__())


def _kind(*bases: type, usual: Method, settings: str) -> Kind:
    """One rule suits all the methods, so it holds for those of a later version too."""
    classes = list(_family(*bases))
    names = {name for cls in classes for name in dir(cls) if name[0] != "_"}
    methods = {
        **dict.fromkeys([*names, "execute_command", "__setitem__"], usual),
        **{name: _Subscribe() for name in names if "subscribe" in name},
        **each("__str__ close aclose run_in_thread", NO_CONTENT),
    }
    return Kind(classes={names_of(cls)[0] for cls in classes}, methods=methods, settings=settings.split())


CHILDREN = [
    # Each module has pipelines of its own too, in which a name such as `set` means another command.
    _kind(
        *(JSONCommands, SearchCommands, search.Search.BatchIndexer, bf.AbstractBloom),
        *(TimeSeriesCommands, VectorSetCommands),
        usual=_Opaque(),
        settings="index_name",
    ),
    _kind(
        *(client.PubSub, client.Monitor, async_client.PubSub, async_client.Monitor),
        keyspace_notifications.AbstractKeyspaceNotifications,
        async_notifications.AbstractAsyncKeyspaceNotifications,
        usual=UNDESCRIBED,
        settings="channels patterns shard_channels",
    ),
]
