"""The tools of the official knowledge-graph server, `@modelcontextprotocol/server-memory`.

An entity gathers observations from many runs, so each is an item of its own, under the entity's name. So is
the entity's name with its type, and each relation.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypedDict

import msgspec

from taintguard.errors import ContentError
from taintguard.memory.method import Call, Found, Method, Reading, Save
from taintguard.memory.profile import Write, WriteMethod
from taintguard.policy.fields import parsed

Scrub = Callable[[Any], Any]
_Relation = TypedDict("_Relation", {"from": str, "to": str, "relationType": str})


class _Entity(TypedDict):
    name: str
    entityType: str
    observations: list[str]


class _Addition(TypedDict):
    entityName: str
    contents: list[str]


class _Graph(TypedDict):
    entities: list[_Entity]
    relations: list[_Relation]


def _heading(entity: _Entity) -> dict[str, str]:
    return {"name": entity["name"], "entityType": entity["entityType"]}


def _save_entity(entity: _Entity, save: Save, scrub: Scrub) -> dict[str, Any]:
    name = scrub(entity["name"])
    return {**save(_heading(entity), name), "observations": [save(o, name) for o in entity["observations"]]}


def _save_addition(addition: _Addition, save: Save, scrub: Scrub) -> dict[str, Any]:
    name = scrub(addition["entityName"])
    return {"entityName": name, "contents": [save(each, name) for each in addition["contents"]]}


def _save_relation(relation: _Relation, save: Save, scrub: Scrub) -> Any:
    return save(relation, scrub(relation["from"]))


class _Writing(WriteMethod):
    def __init__(self, argument: str, shape: Any, save_one: Callable[[Any, Save, Scrub], Any]) -> None:
        super().__init__(Write(content=argument))
        self._argument = argument
        self._shape = shape
        self._save_one = save_one

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        try:  # drops other fields, as the server does
            entries = msgspec.convert(call.arguments.get(self._argument), self._shape)
        except msgspec.ValidationError as error:
            raise ContentError(f"'{self._argument}' does not fit the tool's schema: {error}") from None
        call.arguments = {self._argument: [self._save_one(entry, save, scrub) for entry in entries]}
        return True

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
        return [Found(content, [Reading(content, key)]) for content, key in _items_in(graph)]


def _items_in(graph: _Graph) -> Iterator[tuple[object, str]]:
    for entity in graph["entities"]:
        yield from ((content, entity["name"]) for content in [_heading(entity), *entity["observations"]])
    yield from ((relation, relation["from"]) for relation in graph["relations"])


class _Deleting(Method):
    def __init__(self, what: str) -> None:
        self._receipt = f"{what} deleted successfully"

    def found(self, call: Call, result: Any) -> list[Found]:
        is_receipt = result in (self._receipt, {"success": True, "message": self._receipt})
        return [] if is_receipt else Found.text_in(result)


GRAPH_METHODS: Mapping[str, Method] = {
    "create_entities": _Writing("entities", list[_Entity], _save_entity),
    "add_observations": _Writing("observations", list[_Addition], _save_addition),
    "create_relations": _Writing("relations", list[_Relation], _save_relation),
    **dict.fromkeys(["read_graph", "search_nodes", "open_nodes"], _Reading()),
    **{f"delete_{what.lower()}": _Deleting(what) for what in ("Entities", "Observations", "Relations")},
}
