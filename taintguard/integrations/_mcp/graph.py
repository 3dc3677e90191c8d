"""The tools of the official knowledge-graph server, `@modelcontextprotocol/server-memory`.

An entity gathers observations from many runs, so each is an item of its own, under the entity's name. So is
the entity's name with its type, and each relation.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

import msgspec

from taintguard.errors import ContentError
from taintguard.memory.kinds import Scrub, found_item
from taintguard.memory.method import Call, Found, Method, Save
from taintguard.memory.profile import Write, WriteMethod
from taintguard.policy.fields import parsed

_SaveOne = Callable[[Any, Save, Scrub], Any]
_Relation = TypedDict("_Relation", {"from": str, "to": str, "relationType": str})


class _Entity(TypedDict):
    name: str
    entityType: str
    observations: list[str]


class _Addition(TypedDict):
    entityName: str
    contents: list[str]


class _Added(TypedDict):
    entityName: str
    addedObservations: list[str]


class _Graph(TypedDict):
    entities: list[_Entity]
    relations: list[_Relation]


def _heading(entity: Any) -> dict[str, str]:
    return {"name": entity["name"], "entityType": entity["entityType"]}


def _save_entity(entity: Any, save: Save, scrub: Scrub) -> Any:
    name = scrub(entity["name"])
    return {**save(_heading(entity), name), "observations": [save(o, name) for o in entity["observations"]]}


def _save_addition(addition: Any, save: Save, scrub: Scrub) -> Any:
    name = scrub(addition["entityName"])
    contents = addition["contents" if "contents" in addition else "addedObservations"]
    return {"entityName": name, "contents": [save(each, name) for each in contents]}


def _save_relation(relation: Any, save: Save, scrub: Scrub) -> Any:
    return save(relation, scrub(relation["from"]))


def _items(entries: Iterable[Any], save_one: _SaveOne) -> list[tuple[Any, str]]:
    """Each item with its key, in the order in which it is saved."""
    items = []

    def note(content: Any, key: str) -> Any:
        items.append((content, key))
        return content

    for entry in entries:
        save_one(entry, note, lambda name: name)
    return items


class _Writing(WriteMethod):
    def __init__(self, argument: str, save_one: _SaveOne, shape: Any, receipt: Any = None) -> None:
        super().__init__(Write(content=argument))
        self._argument = argument
        self._save_one = save_one
        self._shape = shape
        self._receipt = receipt or shape

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        try:  # drops other fields, as the server does
            entries = msgspec.convert(call.arguments.get(self._argument), self._shape)
        except msgspec.ValidationError as error:
            raise ContentError(f"'{self._argument}' does not fit the tool's schema: {error}") from None
        call.arguments = {self._argument: [self._save_one(entry, save, scrub) for entry in entries]}
        return True

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        """The server skips what it has already, and answers with the rest."""
        added = parsed(result)
        try:
            entries = msgspec.convert(
                next(iter(added.values()), None) if isinstance(added, dict) else added, self._receipt
            )
        except msgspec.ValidationError:
            return [None] * count
        new = {json.dumps(item, sort_keys=True) for item in _items(entries, self._save_one)}
        written = _items(call.arguments[self._argument], self._save_one)
        return [json.dumps(item, sort_keys=True) in new for item in written]

    def found(self, call: Call, result: Any) -> list[Found]:
        return super().found(call, parsed(result))


class _Reading(Method):
    operation = "search_memory"

    def found(self, call: Call, result: Any) -> list[Found]:
        try:
            graph = msgspec.convert(data := parsed(result), _Graph)
        except msgspec.ValidationError:
            return [Found(result)]
        if graph != data:  # it has other fields
            return [Found(result)]
        items = _items(graph["entities"], _save_entity) + _items(graph["relations"], _save_relation)
        return [found_item(content, key) for content, key in items]


class _Deleting(Method):
    def __init__(self, what: str) -> None:
        self._receipt = f"{what} deleted successfully"

    def found(self, call: Call, result: Any) -> list[Found]:
        is_receipt = result in (self._receipt, {"success": True, "message": self._receipt})
        return [] if is_receipt else Found.text_in(result)


GRAPH_METHODS: Mapping[str, Method] = {
    "create_entities": _Writing("entities", _save_entity, list[_Entity]),
    "add_observations": _Writing("observations", _save_addition, list[_Addition], list[_Added]),
    "create_relations": _Writing("relations", _save_relation, list[_Relation]),
    **dict.fromkeys(["read_graph", "search_nodes", "open_nodes"], _Reading()),
    **{f"delete_{what.lower()}": _Deleting(what) for what in ("Entities", "Observations", "Relations")},
}
