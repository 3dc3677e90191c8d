"""Following mem0's `add` and `update` from the inside, where its model sees earlier messages and memories.

Each call runs on a shallow copy of the user's object, whose parts are tapped for that call alone.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import wrapt
from mem0.memory.utils import remove_code_blocks  # type: ignore[import-untyped]

from taintguard import context
from taintguard.calls import Invoke, Steps, drive
from taintguard.journal import Leaves, Restored
from taintguard.labels import UNKNOWN_LABEL
from taintguard.memory.dropping import Many
from taintguard.memory.inner import by_name, inner_steps, option
from taintguard.memory.kinds import NO_CONTENT, Scrub, each, found_item
from taintguard.memory.known.mem0.items import found_under, memory_key, message_item, save_memory
from taintguard.memory.method import UNDESCRIBED, Call, Found, Method, Save
from taintguard.state import RunState
from taintguard.values.content import leaves_seen
from taintguard.values.shapes import attributes_of


def tapped_steps(call: Call, scrub: Scrub, given: Mapping[str, Any]) -> Steps:
    """Make `call`. `given` is the content in its arguments, by the field that it may fill."""
    assert call.run
    # The speaker knows only the arguments, so a value that the model makes up gains no origin from the
    # caller's run. The rewriter adds what mem0 looks up, which taints neither the caller nor its messages.
    speaker = RunState(call.run.services, agent=call.run.agent, parent=call.run, is_isolated=True)
    speaker.knowledge = speaker.knowledge[-1:]
    leaves = leaves_seen(given)
    arguments_given = Restored(Leaves(leaves), [call.run.claim(leaves, set())], [call.run.descent.author()])
    speaker.recall(arguments_given, call.run.label, context.running_calls())
    if _shows_model_an_image(call):
        speaker.absorb(UNKNOWN_LABEL)  # no run has read what is in it
    rewriter = RunState(speaker.services, agent=speaker.agent, parent=speaker, is_isolated=True)

    def intercept(methods: Mapping[str, Method], part: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        run = speaker if name == "save_messages" else rewriter
        scope = context.Scope(run, None)
        try:  # `AsyncMemory` calls its parts on threads, so this blocks no loop
            return drive(inner_steps(call, methods.get(name, UNDESCRIBED), (part, name), args, kwargs, run))
        finally:
            scope.leave()

    memory, collection = copy.copy(call.store), call.store.collection_name
    parts: dict[str, Mapping[str, Method]] = {
        "vector_store": {
            "search": _Memories(collection),
            "insert": _Insert(collection),
            "update": _Update(collection, given),
            "get": NO_CONTENT,  # what `update` carries over keeps its own records
        },
        "db": {
            "get_last_messages": _Messages(),
            "save_messages": _SaveMessages(),
            **each("add_history batch_add_history", NO_CONTENT),
        },
        "llm": {"generate_response": _Generate(scrub)},
    }
    for name, methods in parts.items():
        setattr(memory, name, _Tap(getattr(memory, name), partial(intercept, methods)))
    arguments = by_name(call)
    if arguments.get("llm") is not None:
        arguments["llm"] = _Tap(arguments["llm"], partial(intercept, {"invoke": _InvokeOwn(scrub)}))
    outcome = yield Invoke(partial(getattr(memory, call.name), **arguments))
    if call.store._entity_store is None:  # mem0 opens it on first use, and then keeps it
        call.store._entity_store = memory._entity_store
    if outcome.error:  # it may quote the model's prompt or answer
        rewriter.break_isolation(outcome.error)
        speaker.break_isolation(outcome.error)
    return outcome


class _Tap(wrapt.BaseObjectProxy):  # type: ignore[type-arg]  # generic only in its stubs
    def __init__(self, part: Any, intercept: Callable[..., Any]) -> None:
        super().__init__(part)
        self._self_intercept = intercept

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        is_method = callable(attribute) and not inspect.isclass(attribute)
        return partial(self._self_intercept, self.__wrapped__, name) if is_method else attribute


class _Inner(Method):
    """Its arguments were redacted on their way into mem0."""

    def __init__(self, collection: str = "") -> None:
        self._collection = collection

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        return True

    def found(self, call: Call, result: Any) -> list[Found]:
        return []


class _Memories(_Inner, Many):
    operation = "search_memory"

    def found(self, call: Call, result: Any) -> list[Found]:
        found = []
        for row in result:
            key = memory_key(self._collection, row.id, row.payload)
            found += found_under(key, [("data", row.payload.get("data", ""))])
        return found


class _Messages(_Inner, Many):
    operation = "search_memory"

    def found(self, call: Call, result: Any) -> list[Found]:
        return [found_item(*message_item(message, call.get("session_scope"))) for message in result]


class _SaveMessages(_Inner):
    operation = "create_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change("messages", scrub)  # mem0 may have joined their parts
        for message in call.get("messages"):
            save(*message_item(message, call.get("session_scope")))
        return True


class _Insert(_Inner):
    operation = "create_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        def saved(its_id: Any, payload: Mapping[str, Any]) -> Any:
            return save_memory(self._collection, its_id, payload, payload.items(), save)

        call.change("payloads", lambda payloads: list(map(saved, call.get("ids"), payloads)))
        return True


class _Update(_Inner):
    operation = "update_memory"

    def __init__(self, collection: str, given: Mapping[str, Any]) -> None:
        super().__init__(collection)
        self._given = given

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        def saved(payload: Mapping[str, Any]) -> Any:
            # mem0 writes the old fields back too, and ignores some new ones. The caller vouches for neither.
            new = [(name, value) for name, value in self._given.items() if (name, value) in payload.items()]
            return save_memory(self._collection, call.get("vector_id"), payload, new, save)

        call.change("payload", saved)
        return True


class _Generate(_Inner):
    def __init__(self, scrub: Scrub) -> None:
        self._scrub = scrub

    def operation_of(self, call: Call) -> None:
        call.vet(*call.arguments)

    def present(self, call: Call, result: Any) -> Any:
        # Without its code fence, JSON is redacted in a way that keeps it JSON.
        return self._scrub(remove_code_blocks(result))


class _InvokeOwn(_Generate):
    """A LangChain model, given as `llm`."""

    def present(self, call: Call, result: Any) -> Any:
        return SimpleNamespace(content=super().present(call, result.content))  # mem0 reads nothing else


def _shows_model_an_image(call: Call) -> bool:
    """Or a file. Without vision mem0 drops them, except for a procedural memory."""
    if not (call.store.config.llm.config.get("enable_vision") or option(call, "memory_type")):
        return False
    contents = [(attributes_of(each) or {}).get("content") for each in _listed(option(call, "messages"))]
    parts = [part for content in contents for part in _listed(content)]
    return any(isinstance(part, Mapping) and part.get("type") != "text" for part in parts)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
