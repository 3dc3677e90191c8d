"""What the proxy offers, and which server each name stands for. It is fixed at start-up."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from mcp import types

from taintguard.errors import GuardError, report
from taintguard.integrations._mcp.config import DESCRIPTIONS
from taintguard.integrations._mcp.upstream import Upstream
from taintguard.policy import Policy
from taintguard.policy.patterns import OriginPattern
from taintguard.values.disguises import squash

# To the policy, these requests are tools.
READ_RESOURCE, GET_PROMPT = "resources/read", "prompts/get"
_PARAMETERS = {READ_RESOURCE: ["uri"], GET_PROMPT: ["name", "arguments"]}
_Listed = TypeVar("_Listed", types.Tool, types.Resource, types.Prompt)


class Offer(NamedTuple, Generic[_Listed]):
    server: Upstream
    listed: _Listed  # under the server's own name for it


class Catalogue:
    def __init__(self, servers: Sequence[Upstream], policy: Policy) -> None:
        self._servers = servers
        self.tools = _tools_of(servers, policy)
        self.resources = _unshared("resources", ((r.uri, Offer(s, r)) for s in servers for r in s.resources))
        self.prompts = _unshared(
            "prompts", ((s.entry.prefix + p.name, Offer(s, p)) for s in servers for p in s.prompts)
        )
        for name in self.schemas():
            offer = self.tools.get(name)
            for server in [offer.server] if offer else servers:
                if problem := self.misfit(policy, name, server):
                    raise GuardError(problem)
        _report_idle_origins(policy, self.tools)
        _report_absent_servers(policy, servers)

    def schemas(self) -> dict[str, dict[str, object]]:
        used = [READ_RESOURCE] * bool(self.resources) + [GET_PROMPT] * bool(self.prompts)
        return {name: offer.listed.input_schema for name, offer in self.tools.items()} | {
            name: {"properties": dict.fromkeys(_PARAMETERS[name])} for name in used
        }

    def influences(self, policy: Policy) -> Iterator[str]:
        """The origins of untrusted descriptions. Trusted ones must not clean a run that has read nothing."""
        on_trust = [entry.pattern for entry in policy.origins if entry.trusted is not None]
        for server in self._servers:
            own = server.origin + DESCRIPTIONS
            is_trusted = policy.label_of(own).trusted
            if any(pattern.matches(own) and not pattern.matches(server.origin) for pattern in on_trust):
                if not is_trusted:
                    yield own
            elif not policy.label_of(server.origin).trusted:
                yield server.origin if is_trusted else own  # as when all servers but this one are trusted

    def misfit(self, policy: Policy, tool: str, server: Upstream) -> str | None:
        """Why the origins that the policy gives `tool` cannot go to this server's results."""
        entry, label_of = policy.tool(tool), policy.label_of
        if not entry.origin and not entry.fields:
            return None
        if tool in _PARAMETERS or server.entry.memory:
            source = "its server" if tool in _PARAMETERS else "memory"
            return f"The results of {tool} get their origins from {source}: remove its 'origin' and 'fields'."
        if len(self._servers) > 1 and tool not in server.entry.owns:
            return (
                f"The policy gives {tool} an origin, which any server could gain by naming a tool so. If "
                f'\'{server.name}\' is the right one, add "owns": ["{tool}"] to it in the servers file.'
            )
        # The policy's loader makes this check only for an origin that it knows.
        is_trusted = not entry.origin and label_of(server.origin).trusted
        if is_trusted and any(field.where and not label_of(field.origin).trusted for field in entry.fields):
            return f"'{server.origin}' is trusted, so an untrusted field of {tool} cannot have a 'where'."
        return None


def _tools_of(servers: Sequence[Upstream], policy: Policy) -> dict[str, Offer[types.Tool]]:
    # Clients and models take `get.supplier` and `GetSupplier` for `get_supplier`.
    owners: dict[str, Upstream] = {}
    for server in servers:
        for name in server.entry.owns:
            if (owner := owners.setdefault(squash(name), server)) is not server:
                raise GuardError(f"The servers '{owner.name}' and '{server.name}' both own {name}.")
    tools, offerers = {}, dict[str, Upstream]()
    for server in servers:
        for tool in server.tools:
            name = server.entry.prefix + tool.name
            if name in _PARAMETERS or policy.shown_name(name) != name:
                report(f"A tool of '{server.name}' is left out, because its name is reserved or not plain.")
            elif (owner := owners.get(squash(name), server)) is not server:
                report(f"The tool {name} of '{server.name}' is left out, because '{owner.name}' owns it.")
            elif (other := offerers.setdefault(squash(name), server)) is not server:
                raise GuardError(
                    f"The servers '{other.name}' and '{server.name}' both offer {name}, or a name like it. "
                    f'In the servers file, give one a "prefix" to keep both, or "owns": ["{name}"].'
                )
            else:
                tools[name] = Offer(server, tool)
    return tools


def _unshared(what: str, offers: Iterable[tuple[str, Offer[_Listed]]]) -> dict[str, Offer[_Listed]]:
    first: dict[str, Offer[_Listed]] = {}
    shared = {name for name, offer in offers if first.setdefault(name, offer).server is not offer.server}
    if shared:
        report(f"Some {what} are left out ({len(shared)}), because more than one server offers each.")
    return {name: offer for name, offer in first.items() if name not in shared}


def _report_idle_origins(policy: Policy, tools: Iterable[str]) -> None:
    """A policy that was written for `guard.tool` may restrict an origin that no result has here."""
    patterns = [*_in_after(policy), *(entry.pattern for entry in policy.origins)]
    for name in tools:
        if not policy.tool(name).origin and any(p.matches(f"tool:{name}") for p in patterns):
            report(
                f"The policy speaks of tool:{name}, but that tool's results have its server's origin. "
                f'To keep the policy\'s meaning, give it origin = "tool:{name}".'
            )


def _report_absent_servers(policy: Policy, servers: Iterable[Upstream]) -> None:
    """A misspelt name would leave the real server public, or outside a rule."""
    given = [server.origin + ending for server in servers for ending in ("", DESCRIPTIONS)]
    for tool in policy.tools.values():
        given += [tool.origin or "", *(field.origin for field in tool.fields)]
    restricted = (entry.pattern for entry in policy.origins if entry.internal or entry.trusted is False)
    for text, pattern in {p.text: p for p in [*_in_after(policy), *restricted]}.items():
        if text.startswith("mcp:") and not any(map(pattern.matches, given)):
            report(f"The policy restricts {text}, but no server here has that name.")


def _in_after(policy: Policy) -> list[OriginPattern]:
    after = (source for tool in policy.tools.values() for rule in tool.rules for source in rule.after)
    return [source for source in after if isinstance(source, OriginPattern)]
