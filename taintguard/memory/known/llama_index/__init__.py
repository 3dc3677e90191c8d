"""LlamaIndex's kinds of store. The methods are in `messages` and `nodes`."""

from collections.abc import Mapping

from taintguard.memory.kinds import NO_CONTENT, Kind, each
from taintguard.memory.known.llama_index import nodes
from taintguard.memory.known.llama_index.messages import (
    AddMessages,
    NameOnly,
    NoCopy,
    ReadMessages,
    SetMessages,
)
from taintguard.memory.method import UNDESCRIBED, Method

_TWINS = ("", "a")

# What pydantic and BaseComponent give to a class. A copy or a new object is wrapped in its turn.
_MODEL = {
    **each("class_name model_json_schema model_parametrized_name model_post_init model_rebuild", NO_CONTENT),
    **each("schema schema_json update_forward_refs", NO_CONTENT),
    **each("custom_model_dump dict json model_dump model_dump_json to_dict to_json to_string", UNDESCRIBED),
    **each("construct copy model_construct model_copy validate", UNDESCRIBED),
    **each("model_validate model_validate_json model_validate_strings", UNDESCRIBED),
    **each(
        "from_defaults from_dict from_json from_orm from_string parse_file parse_obj parse_raw", UNDESCRIBED
    ),
}
_FILES = each("persist from_persist_dir from_persist_path", NO_CONTENT)
_MEMORY = {
    **_MODEL,
    **each("put put_messages", AddMessages(takes_key=False), prefixes=_TWINS),
    **{f"{a}set": SetMessages(f"{a}get_all", takes_key=False) for a in _TWINS},
    **each("get get_all", ReadMessages(takes_key=False), prefixes=_TWINS),
    "to_dict": NoCopy(),
    "__str__": NameOnly(),
    **each("reset areset get_token_count", NO_CONTENT),
    **each("serialize_courses_in_order validate_memory validate_vector_index", UNDESCRIBED),
}
_CHAT_STORE = {
    **_MODEL,
    **_FILES,
    **each("add_message async_add_message add_messages", AddMessages(takes_key=True)),
    **{f"{a}set_messages": SetMessages(f"{a}get_messages", takes_key=True) for a in _TWINS},
    **each("get_messages delete_messages", ReadMessages(takes_key=True), prefixes=_TWINS),
    **each("delete_message delete_last_message", ReadMessages(takes_key=True), prefixes=_TWINS),
    **each("archive_oldest_messages delete_oldest_messages", ReadMessages(takes_key=True)),
    **each("get_keys aget_keys dump_store", UNDESCRIBED),
    "count_messages": NO_CONTENT,
    "model_dump": NoCopy(),  # what the `to_dict` of a memory around it calls
}
_DOCSTORE = {
    **_FILES,
    **each("add_documents async_add_documents", nodes.AddNodes()),
    **each("get_document get_node get_nodes get_node_dict", nodes.ReadNodes(), prefixes=_TWINS),
    "docs": nodes.AllNodes(),
    **each("get_document_hash", nodes.ReadHash(), prefixes=_TWINS),
    **each("delete_document delete_ref_doc document_exists ref_doc_exists", NO_CONTENT, prefixes=_TWINS),
    **each("set_document_hash set_document_hashes", NO_CONTENT, prefixes=_TWINS),
    **each("get_all_document_hashes get_all_ref_doc_info get_ref_doc_info", UNDESCRIBED, prefixes=_TWINS),
    **each("from_dict to_dict", UNDESCRIBED),
}
_VECTOR_STORE = {
    **_MODEL,
    **_FILES,
    **each("add async_add", nodes.AddNodes()),
    **each("get_nodes", nodes.ReadNodes(), prefixes=_TWINS),
    **each("query", nodes.QueryVectors(), prefixes=_TWINS),
    **each("clear delete delete_nodes", NO_CONTENT, prefixes=_TWINS),
    **each("from_namespaced_persist_dir get", UNDESCRIBED),
}
_INDEX = {
    **each("insert_nodes", nodes.AddNodes(), prefixes=_TWINS),
    **each("insert update_ref_doc refresh_ref_docs", nodes.InsertDocuments(), prefixes=_TWINS),
    **each("update refresh", nodes.InsertDocuments()),
    **each("as_chat_engine as_query_engine", nodes.MakeEngine()),
    **each("as_retriever delete set_index_id", NO_CONTENT),
    **each("delete_nodes delete_ref_doc", NO_CONTENT, prefixes=_TWINS),
    **each("build_index_from_nodes from_documents from_vector_store", UNDESCRIBED),
}
_RETRIEVER = {
    **each("retrieve", nodes.Retrieve(), prefixes=_TWINS),
    **each("get_prompts update_prompts", NO_CONTENT),
}
_STORAGE = {
    **each("add_vector_store persist", NO_CONTENT),
    **each("from_defaults from_dict to_dict", UNDESCRIBED),
}


def _kind(methods: Mapping[str, Method], *classes: str) -> Kind:
    is_chat = any(isinstance(method, ReadMessages) for method in methods.values())
    return Kind(
        classes=[f"llama_index.core.{name}" for name in classes], methods=methods, is_sequence=is_chat
    )


KINDS = [
    _kind(_MEMORY, "memory.types.BaseMemory"),
    # It has no `get_all` to ask.
    _kind(_MEMORY | each("set aset", AddMessages(takes_key=False)), "memory.vector_memory.VectorMemory"),
    _kind(
        _CHAT_STORE, "storage.chat_store.base.BaseChatStore", "storage.chat_store.base_db.AsyncDBChatStore"
    ),
    _kind(_DOCSTORE, "storage.docstore.types.BaseDocumentStore"),
    _kind(_VECTOR_STORE, "vector_stores.types.BasePydanticVectorStore"),
    _kind(_INDEX, "indices.base.BaseIndex"),
    _kind(_RETRIEVER, "base.base_retriever.BaseRetriever"),
    _kind(_STORAGE, "storage.storage_context.StorageContext"),
]
