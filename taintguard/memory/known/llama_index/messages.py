"""LlamaIndex's chat memories and chat stores. A message is an item, bound to its conversation's key."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from llama_index.core.llms import ChatMessage

from taintguard.errors import ContentError
from taintguard.memory.kinds import Scrub
from taintguard.memory.method import Call, Found, Method, Reading, Save
from taintguard.values.content import flatten
from taintguard.values.shapes import is_collection


def as_stored(model: Any, **options: Any) -> Any:
    """A message or a node as JSON keeps it."""
    try:
        return model.model_dump(mode="json", warnings=False, **options)  # a warning quotes content
    except (AttributeError, ValueError):
        return model  # taintguard's own rules take it or refuse it


def _identity(message: Any) -> object:
    try:
        return flatten(as_stored(message)).canonical
    except ContentError:
        return object()


def _copied(message: Any) -> Any:
    """Not a deep copy, which a provider's objects may refuse."""
    if not isinstance(message, ChatMessage):
        return message
    blocks = [block.model_copy() for block in message.blocks]
    return message.model_copy(update={"blocks": blocks, "additional_kwargs": {**message.additional_kwargs}})


def _is_many(given: object) -> bool:
    return is_collection(given) or isinstance(given, Iterator)


def _key_of_memory(memory: Any) -> Any:
    """The one that its chat store is given, so that either can be wrapped."""
    memory = getattr(memory, "primary_memory", memory)
    return getattr(memory, "chat_store_key", None) or getattr(memory, "session_id", "")


class _OnMessages(Method):
    def __init__(self, *, takes_key: bool) -> None:
        """A chat store `takes_key` as its first argument. A memory has its own."""
        self._takes_key = takes_key

    def _key(self, call: Call) -> Any:
        return call.get(0, ["key"]) if self._takes_key else _key_of_memory(call.store)


class AddMessages(_OnMessages):
    operation = "create_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        place = call.find(int(self._takes_key), ["message", "messages"])
        if place is None:
            raise TypeError(f"{call.name}() was given no message")
        key, held = self._key(call), set(map(_identity, call.before or ()))

        def saved(message: Any) -> Any:
            clean = scrub(message)
            if not held or held.isdisjoint(map(_identity, [message, clean])):
                save(as_stored(clean), key)
            return clean

        call.change(place, lambda given: [*map(saved, given)] if _is_many(given) else saved(given))
        return True


class SetMessages(AddMessages):
    """A message that is there already keeps its label, or its lack of one: this run did not write it."""

    operation = "upsert_memory"

    def __init__(self, getter: str, *, takes_key: bool) -> None:
        super().__init__(takes_key=takes_key)
        self._getter = getter

    def look_first(self, call: Call) -> Callable[[], Any] | None:
        return partial(getattr(call.store, self._getter), *[self._key(call)] * self._takes_key)


class ReadMessages(_OnMessages):
    operation = "search_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change("input", scrub)  # a memory may embed it
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        messages = result if isinstance(result, list) else [result]
        key = self._key(call)
        return [Found(each, [Reading(each, key)]) for each in map(as_stored, messages) if each is not None]

    def present(self, call: Call, result: Any) -> Any:
        # SimpleChatStore gives its own list and messages, and an agent writes its state into the last one.
        return list(map(_copied, result)) if isinstance(result, list) else result


class NoCopy(Method):
    """Between turns, an agent's `Context` swaps its memory for a bare copy, unless it cannot make one."""

    def invoke(self, call: Call) -> Any:
        raise TypeError(
            f"a copy from {call.name}() would not be guarded; "
            "to save a wrapped memory or chat store, call its own to_json() or persist()"
        )


class NameOnly(Method):
    """For `str()`, which a `Context` calls for an error that it discards. That must not taint the run."""

    def invoke(self, call: Call) -> str:
        return type(call.store).__name__

    def found(self, call: Call, result: Any) -> list[Found]:
        return []
