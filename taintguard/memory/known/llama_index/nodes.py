"""LlamaIndex's docstores, vector stores, indexes and retrievers. A node is an item, bound to its id."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import compress
from typing import Any

from taintguard.memory.dropping import only, with_field
from taintguard.memory.kinds import UUID_TEXT, Scrub
from taintguard.memory.known.llama_index.messages import as_stored
from taintguard.memory.method import Call, Found, Keeps, Method, Reading, Save
from taintguard.values.shapes import is_collection, is_pydantic

_UUID_OR_HASH = re.compile(UUID_TEXT + "|[0-9a-f]{64}")


def _content(node: Any) -> Any:
    """An index adds and drops the embedding on the way."""
    return as_stored(node, exclude={"embedding"})


def _scrubbed(node: Any, scrub: Scrub) -> Any:
    if not is_pydantic(node):
        raise TypeError(f"expected a node or a document, not a {type(node).__name__}")
    kept = {"id_": node.id_, "embedding": node.embedding}
    rest = node.model_copy(update=dict.fromkeys(kept))
    clean = scrub(rest)
    return node if clean is rest else clean.model_copy(update=kept)


def _found(entries: Iterable[Any], asked: Collection[str] | None = None) -> list[Found]:
    """A node whose own id is not one that was `asked` for is a copy."""
    found = []
    for entry in entries:
        if (node := getattr(entry, "node", entry)) is not None:  # past a score
            content, its_id = _content(node), getattr(node, "id_", "")
            found.append(Found(content, [Reading(content, its_id)] * (asked is None or its_id in asked)))
    return found


def _strange(ids: Iterable[Any], nodes: Iterable[Any] = ()) -> list[Found]:
    """Ids that might be anyone's text, being neither generated nor those of `nodes`."""
    own = {node.id_ for node in nodes}
    return Found.text_in([i for i in ids if i and str(i) not in own and not _UUID_OR_HASH.fullmatch(str(i))])


def _place(call: Call) -> int | str:
    if (place := call.find(0, ["nodes", "docs", "document", "documents"])) is None:
        raise TypeError(f"{call.name}() was given no node or document")
    return place


class AddNodes(Method):
    operation = "upsert_memory"

    def _nodes(self, call: Call) -> list[Any]:
        nodes = call.arguments[_place(call)] = list(call.arguments[_place(call)])
        return nodes

    def look_first(self, call: Call) -> Callable[[], Any] | None:
        if call.get("allow_update"):  # as it is when omitted
            return None
        getter = call.store.aget_nodes if call.name.startswith("async") else call.store.get_nodes
        return partial(getter, [node.id_ for node in self._nodes(call)], raise_error=False)

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change(_place(call), lambda nodes: [_scrubbed(node, scrub) for node in nodes])
        if call.get("store_text") and not call.before:  # or else the docstore keeps none of them
            for node in self._nodes(call):
                save(_content(node), node.id_)
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        return _strange(result or (), self._nodes(call))


class ReadNodes(Method):
    operation = "search_memory"

    def found(self, call: Call, result: Any) -> list[Found]:
        asked = call.get(0)
        if isinstance(result, dict):
            return [each for place, node in result.items() for each in _found([node], [asked[place]])]
        if not is_collection(result):
            return _found([result], [str(asked)])
        return _found(result, set(map(str, asked)) if is_collection(asked) and asked else None)

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        if isinstance(result, dict):
            return only(result, lambda one: keeps(self.found(call, one)))
        if is_collection(result):
            asked = call.get(0)
            ids = set(map(str, asked)) if is_collection(asked) and asked else None
            return only(result, lambda one: keeps(_found(one, ids)))
        # Unless told otherwise it raises for a miss, so it never gives None.
        return result if call.get("raise_error") or keeps(self.found(call, result)) else None


class AllNodes(ReadNodes):
    """The `docs` of a docstore."""

    is_property = True

    def invoke(self, call: Call) -> Any:
        return call.store.docs

    def found(self, call: Call, result: Any) -> list[Found]:
        found = [each for its_id, node in result.items() for each in _found([node], [its_id])]
        return found + _strange(result, result.values())


class ReadHash(Method):
    def found(self, call: Call, result: Any) -> list[Found]:
        return _strange([result])


class Retrieve(ReadNodes):
    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        call.change(call.find(0) or 0, scrub)  # it goes to the embedder
        return False

    def found(self, call: Call, result: Any) -> list[Found]:
        return _found(result)

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        return only(result, lambda one: keeps(_found(one)))


class QueryVectors(Retrieve):
    def found(self, call: Call, result: Any) -> list[Found]:
        nodes = result.nodes or ()
        return _found(nodes) + _strange(result.ids or (), nodes)

    def without(self, call: Call, result: Any, keeps: Keeps) -> Any:
        if not result.nodes:  # only ids, whose nodes are read from a docstore
            return result
        kept = [keeps(_found([node])) for node in result.nodes]
        for name in ("nodes", "similarities", "ids"):
            if (column := getattr(result, name)) is not None:
                result = with_field(result, name, list(compress(column, kept)))
        return result


class _OnProxy(Method):
    """An index's method, run with the proxy as `self`, so that the calls which it makes are guarded."""

    def invoke(self, call: Call) -> Any:
        return call.make_on_proxy()


class InsertDocuments(_OnProxy):
    """The chunks get their records in `insert_nodes`. A secret must go before it can be cut in two."""

    operation = "upsert_memory"

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        one = partial(_scrubbed, scrub=scrub)
        call.change(_place(call), lambda given: one(given) if is_pydantic(given) else [*map(one, given)])
        return False


class MakeEngine(_OnProxy):
    """The engine is not wrapped. It is built on the wrapped retriever."""

    def operation_of(self, call: Call) -> None:
        call.vet(*call.arguments)  # nothing is stored, and a model rightly holds its API key

    def invoke(self, call: Call) -> Any:
        if getattr(type(call.store), call.name).__module__ != "llama_index.core.indices.base":
            raise TypeError(
                f"taintguard cannot follow {type(call.store).__name__}.{call.name}(); "
                "build the engine on as_retriever()"
            )
        return super().invoke(call)

    def found(self, call: Call, result: Any) -> list[Found]:
        return []
