"""A loaded policy: the labels of origins, the origins of results, and the verdict on a call."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from taintguard.errors import ContentError
from taintguard.labels import (
    PRINCIPAL,
    UNKNOWN,
    UNKNOWN_LABEL,
    Label,
    Provenance,
    is_origin,
    kind_of,
    retell,
)
from taintguard.policy.decision import Decision, Verdict
from taintguard.policy.paths import ArgPath
from taintguard.policy.patterns import OriginPattern
from taintguard.policy.rules import Evidence, Rule
from taintguard.values.forms import clean_host

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SLUG = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_TOOL_NAME = re.compile(r"[\w./:-]{1,128}", re.ASCII)


class OriginEntry(NamedTuple):
    pattern: OriginPattern
    trusted: bool | None
    internal: bool | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolPolicy:
    origin: str | None = None
    vouches: tuple[ArgPath, ...] = ()
    rules: tuple[Rule, ...] = ()

    def paths(self) -> list[ArgPath]:
        """Every argument that the policy names for this tool."""
        in_origin = map(ArgPath.parse, PLACEHOLDER.findall(self.origin or ""))
        return [*(rule.arg for rule in self.rules if rule.arg), *self.vouches, *in_origin]


_UNLISTED = ToolPolicy()


class Policy:
    def __init__(
        self, origins: Sequence[OriginEntry] = (), tools: Mapping[str, ToolPolicy] | None = None
    ) -> None:
        self._origins = origins
        self._tools = tools or {}
        self.label_of = lru_cache(maxsize=4096)(self._label_of)
        self.overrides = lru_cache(maxsize=4096)(self._overrides)

    def tool(self, name: str) -> ToolPolicy:
        return self._tools.get(name, _UNLISTED)

    def shown_name(self, tool: str) -> str:
        """A tool's name, if it is safe to show. One that the policy lacks may be the model's own text."""
        return tool if tool in self._tools or _TOOL_NAME.fullmatch(tool) else "unnamed"

    def _overrides(self, origin: str) -> tuple[bool | None, bool | None]:
        """What `[origins]` says of trust and of sensitivity. The most specific entry wins, then the safer."""
        matching = [entry for entry in self._origins if entry.pattern.matches(origin)]
        trust = [(e.pattern.specificity, not e.trusted) for e in matching if e.trusted is not None]
        internal = [(e.pattern.specificity, e.internal) for e in matching if e.internal is not None]
        return (not max(trust)[1] if trust else None), (max(internal)[1] if internal else None)

    def _label_of(self, origin: str) -> Label:
        kind = kind_of(origin)
        if kind == UNKNOWN:
            return Label(UNKNOWN_LABEL.trusted, UNKNOWN_LABEL.internal, frozenset({origin}))
        trusted, internal = self.overrides(origin)
        return Label(
            trusted=kind in ("user", "system") if trusted is None else trusted,
            internal=kind not in ("web", "mcp") if internal is None else internal,
            origins=frozenset({origin}),
        )

    def provenance_of(self, origin: str) -> Provenance:
        """What a value gains from being seen in `origin`. `unknown` proves nothing."""
        label = self.label_of(origin)
        return Provenance(
            proven=frozenset() if kind_of(origin) == UNKNOWN else label.origins,
            suspected=frozenset() if label.trusted else label.origins,
        )

    def retold(self, label: Label, speaker: str | None, listener: str | None) -> Label:
        """One principal's label as another must see it: what a stranger said is not the user's word."""
        if speaker == listener:
            return label
        origins = retell(label.origins, speaker, listener)
        strangers = [self.label_of(origin) for origin in origins if kind_of(origin) == PRINCIPAL]
        return Label(
            trusted=label.trusted and all(each.trusted for each in strangers),
            internal=label.internal or any(each.internal for each in strangers),
            origins=origins,
        )

    def out_of_memory(self, label: Label, store: str) -> Label:
        """A writer's label as it is read from `store`."""
        origin = f"memory:{store}"
        trusted, internal = self.overrides(origin)
        return Label(
            trusted=label.trusted if trusted is None else trusted,
            internal=label.internal if internal is None else internal,
            origins=label.origins | {origin},
        )

    def origin_of_result(self, tool: str, args: Mapping[str, Any]) -> str:
        template = self.tool(tool).origin
        if template is None:
            return f"tool:{self.shown_name(tool)}"
        names = {path: _name_from(ArgPath.parse(path), args) for path in PLACEHOLDER.findall(template)}
        origin = PLACEHOLDER.sub(lambda match: names[match[1]], template)
        return origin if all(names.values()) and is_origin(origin) else kind_of(template)

    def vouched(self, tool: str, args: Mapping[str, Any]) -> list[str]:
        return [leaf for path in self.tool(tool).vouches for leaf in _leaves_or_none(path, args)]

    def judge(self, tool: str, args: Mapping[str, Any], run: Evidence) -> Decision:
        failed = [(rule, failure) for rule in self.tool(tool).rules if (failure := rule.failure(args, run))]
        if not failed:
            return Decision(tool=self.shown_name(tool), verdict="allow")
        verdict: Verdict = "block" if any(rule.otherwise == "block" for rule, _ in failed) else "ask"
        outcome = "was blocked by policy" if verdict == "block" else "needs a person's approval"
        explanation = "; ".join(failure.for_model() for _, failure in failed)
        return Decision(
            tool=tool,
            verdict=verdict,
            reasons=tuple(f"{tool} {failure.for_people()}" for _, failure in failed),
            refusal=f"The call to {tool} {outcome}: {explanation}.",
        )


def _leaves_or_none(path: ArgPath, args: Mapping[str, Any]) -> list[str]:
    try:
        return path.leaves(args)
    except ContentError:
        return []


def _name_from(path: ArgPath, args: Mapping[str, Any]) -> str:
    """The attacker's text is taken whole or not at all: tidying it could turn it into a trusted name."""
    leaves = _leaves_or_none(path, args)
    if len(leaves) != 1:
        return ""
    return clean_host(leaves[0]) or (leaves[0] if _SLUG.fullmatch(leaves[0]) else "")
