"""The profiles of other projects' stores. Each is loaded only once its library is in use."""

from functools import lru_cache
from importlib import import_module

from taintguard.memory.kinds import Kind, names_of

# By the package that defines a class, the modules here whose `KINDS` may describe it.
_MODULES = {
    "agents": ["agent_sessions"],
    "chromadb": ["chroma"],
    "langgraph": ["langgraph_store", "langgraph_checkpointer"],
    "llama_index": ["llama_index"],
    "mem0": ["mem0"],
    "qdrant_client": ["qdrant"],
    "redis": ["redis"],
    "taintguard": ["notes"],
}


def kind_of(store: object) -> Kind | None:
    """That of its nearest base class that has one."""
    cls: type = type(store)
    return _kind_of_class(cls)


@lru_cache(maxsize=1024)
def _kind_of_class(cls: type) -> Kind | None:
    is_session = all(hasattr(cls, name) for name in ("get_items", "add_items", "pop_item", "clear_session"))
    for name in names_of(cls) + ["agents.memory.session.Session"] * is_session:  # a protocol needs no base
        for module in _MODULES.get(name.partition(".")[0], ()):
            kinds: list[Kind] = import_module(f"{__name__}.{module}").KINDS
            if kind := next((kind for kind in kinds if name in kind.classes), None):
                return kind
    return None
