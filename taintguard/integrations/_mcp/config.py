"""The servers file. Its errors name a place, and never a value, which may be a secret."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from taintguard.errors import GuardError, report
from taintguard.labels import is_name
from taintguard.policy.document import read_file

DESCRIPTIONS = "/descriptions"  # after a server's origin
_MAX_NAME = 100
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}", re.ASCII)


class WriteEntry(msgspec.Struct, forbid_unknown_fields=True):
    content: str
    key: str | None = None


class ReadEntry(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    many: bool = False
    results_field: str | None = None
    content_field: str | int | None = None
    key_field: str | int | None = None
    harmless_fields: tuple[str | int, ...] = ()


class MemoryEntry(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    preset: Literal["knowledge-graph"] | None = None
    writes: dict[str, WriteEntry] = {}
    reads: dict[str, ReadEntry] = {}


class ServerEntry(msgspec.Struct):
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    disabled: bool = False
    prefix: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{0,32}\Z")] = ""
    owns: list[str] = []
    memory: MemoryEntry | None = None


def read_servers(path: Path) -> dict[str, ServerEntry]:
    data = read_file(path, "servers file")
    try:
        document = json.loads(data, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise GuardError(f"{path}: the file is not UTF-8; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise GuardError(
            f"{path}: not valid JSON, which has no comments, trailing commas or Markdown fences: {error}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise GuardError(f"{path}: {error}") from None
    listed = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise GuardError(f'{path}: expected {{"mcpServers": {{"NAME": {{"command": ...}}}}}}')
    servers = {}
    for name, keys in listed.items():
        try:
            if not (entry := msgspec.convert(keys, ServerEntry)).disabled:
                servers[name] = _checked(name, _expanded(entry))
        except ValueError as error:
            raise GuardError(f"{path}: server '{name[:_MAX_NAME]}': {error}") from None
        if not entry.disabled and (others := sorted(keys.keys() - ServerEntry.__struct_fields__)):
            report(f"{path}: server '{name}': the proxy ignores these keys: {', '.join(others)}.")
    if not servers:
        raise GuardError(f"{path}: mcpServers has no server that is enabled")
    return servers


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"the key '{key[:_MAX_NAME]}' is repeated")
        record[key] = value
    return record


def _checked(name: str, entry: ServerEntry) -> ServerEntry:
    if not is_name(name) or len(name) > _MAX_NAME or name != name.strip():
        raise ValueError(f"a name must be 1 to {_MAX_NAME} printable characters, with no space at either end")
    if "*" in name or name.endswith(DESCRIPTIONS):
        raise ValueError(f"a name cannot hold '*' or end in '{DESCRIPTIONS}', which a policy would misread")
    if bool(entry.command) == bool(entry.url):
        raise ValueError("expected either 'command' or 'url'")
    if "mcp-proxy" in entry.args and any(arg.startswith("--servers") for arg in entry.args):
        raise ValueError("this is the proxy itself; keep the servers in a file apart from the client's")
    for header, value in entry.headers.items():
        if not (value.isascii() and value.isprintable()) or value != value.strip():
            raise ValueError(f"the header '{header}' must be printable ASCII, with no space at either end")
    if memory := entry.memory:
        if not (memory.preset or memory.writes or memory.reads):
            raise ValueError("'memory' needs a 'preset', or 'writes' and 'reads'")
        if memory.name is not None and not is_name(memory.name):
            raise ValueError("the memory's name must be 1 to 200 printable characters")
        for tool in memory.writes.keys() & memory.reads.keys():
            raise ValueError(f"'{tool}' is under both 'writes' and 'reads'")
    return entry


def _expanded(entry: ServerEntry) -> ServerEntry:
    """Clients fill in `${NAME}`, so that the file need hold no secret."""

    def value_of(variable: re.Match[str]) -> str:
        name, default = variable.groups()
        if name.upper().startswith("TAINTGUARD_"):
            raise ValueError(f"{name} is not for servers")
        if (value := os.environ.get(name, default)) is None:
            raise ValueError(f"the variable {name} is not set in the proxy's environment")
        return value

    def expand(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    return msgspec.structs.replace(
        entry,
        command=entry.command and expand(entry.command),
        args=[*map(expand, entry.args)],
        env={name: expand(value) for name, value in entry.env.items()},
        cwd=entry.cwd and expand(entry.cwd),
        url=entry.url and expand(entry.url),
        headers={name: expand(value) for name, value in entry.headers.items()},
    )
