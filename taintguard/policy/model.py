"""A loaded policy: the labels of origins, the origins of results, and the verdict on a call."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from taintguard.errors import ContentError
from taintguard.labels import (
    PRINCIPAL,
    REVOKED,
    UNKNOWN,
    UNKNOWN_LABEL,
    Label,
    Provenance,
    is_folded,
    kind_of,
    retell,
)
from taintguard.policy.criteria import Condition, all_hold
from taintguard.policy.decision import Allowance, Assessment, Finding, Meter, Verdict
from taintguard.policy.evidence import Args, Evidence, Failure
from taintguard.policy.fields import Field, parsed
from taintguard.policy.origins import PLACEHOLDER, fill
from taintguard.policy.paths import ArgPath
from taintguard.policy.patterns import OriginPattern, ToolList
from taintguard.policy.requirements import Check, Limit, NoSecrets
from taintguard.policy.rules import Rule

ANY_AGENT = "*"
_TOOL_NAME = re.compile(r"[\w./:-]{1,128}", re.ASCII)


class OriginEntry(NamedTuple):
    pattern: OriginPattern
    trusted: bool | None
    internal: bool | None


class Caller(NamedTuple):
    """A run, or one around it, as far as it narrows the tools."""

    agent: str | None
    limits: tuple[ToolList, ...]  # a tool must be in each


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolPolicy:
    origin: str | None = None
    fields: tuple[Field, ...] = ()
    vouches: tuple[ArgPath, ...] = ()
    vouches_if: tuple[Condition, ...] = ()
    rules: tuple[Rule, ...] = ()

    def paths(self) -> list[ArgPath]:
        """Every argument that the policy names for this tool."""
        in_origin = map(ArgPath.parse, PLACEHOLDER.findall(self.origin or ""))
        return [*(path for rule in self.rules for path in rule.named_paths()), *self.vouches, *in_origin]

    def parameters(self) -> set[str]:
        return {path.parameter for path in self.paths()}

    def readings(self, args: Args) -> dict[str, list[str] | None]:
        """By path, the leaves that the policy reads, or None where it cannot."""
        readings: dict[str, list[str] | None] = dict.fromkeys(path.text for path in self.paths())
        for path in self.paths():
            with suppress(Exception):  # its rule fails
                readings[path.text] = path.leaves(args)
        return readings

    def judged(self, args: Args) -> set[str]:
        """The arguments on which a verdict or an origin can depend."""
        if any(isinstance(rule.requirement, Check | NoSecrets) and not rule.paths for rule in self.rules):
            return set(args)
        return self.parameters()

    def masked(self, args: Args, run: Evidence) -> set[str]:
        """The arguments whose secrets are to be masked."""
        return {
            name
            for rule in self.rules
            if rule.requirement == NoSecrets(masks=True) and not rule.observes and rule.applies(args, run)
            for name in [path.parameter for path in rule.paths] or args
        }

    def vouched(self, args: Args) -> list[str]:
        try:
            return [leaf for path in self.vouches for leaf in path.leaves(args)]
        except ContentError:
            return []

    def confirms(self, result: object, run: Evidence) -> bool:
        return all_hold(self.vouches_if, parsed(result), run, required=True)


_UNLISTED = ToolPolicy()


@dataclass(kw_only=True, eq=False)
class Policy:
    origins: Sequence[OriginEntry] = ()
    tools: Mapping[str, ToolPolicy] = field(default_factory=dict)
    agents: Mapping[str, ToolList] = field(default_factory=dict)
    unlisted: Verdict = "allow"
    observes: bool = False
    hash: str = ""

    def __post_init__(self) -> None:
        self.label_of = lru_cache(maxsize=4096)(self._label_of)
        self.overrides = lru_cache(maxsize=4096)(self._overrides)
        self.as_read = lru_cache(maxsize=64)(self._as_read)
        fields = [field for tool in self.tools.values() for field in tool.fields]
        templates = {tool.origin for tool in self.tools.values() if tool.origin}
        # The kinds whose names come from arguments.
        self._open_kinds = {kind_of(template) for template in templates if PLACEHOLDER.search(template)}
        in_text = templates | {field.origin for field in fields if field.is_text}
        kinds_in_text = {"user", "system", "tool", *self._open_kinds}
        # Those that only whole fields have, so that they say what kind of thing a value is.
        self.exact_origins = {f.origin for f in fields if kind_of(f.origin) not in kinds_in_text} - in_text

    def tool(self, name: str) -> ToolPolicy:
        return self.tools.get(name, _UNLISTED)

    def checks(self) -> set[str]:
        """The names of the functions that the application must supply."""
        required = (rule.requirement for tool in self.tools.values() for rule in tool.rules)
        return {each.name for each in required if isinstance(each, Check)}

    def shown_name(self, tool: str) -> str:
        """A tool's name, if it is safe to show. One that the policy lacks may be the model's own text."""
        return tool if tool in self.tools or _TOOL_NAME.fullmatch(tool) else "unnamed"

    def _overrides(self, origin: str) -> tuple[bool | None, bool | None]:
        """What `[origins]` says of trust and of sensitivity. The most specific entry wins, then the safer."""
        matching = [entry for entry in self.origins if entry.pattern.matches(origin)]
        if kind_of(origin) in self._open_kinds:  # an argument's spelling must not dodge a restriction
            matching += [
                OriginEntry(pattern, False if trusted is False else None, internal or None)
                for pattern, trusted, internal in self.origins
                if pattern.may_match(origin)
            ]
        trust = [(e.pattern.specificity, not e.trusted) for e in matching if e.trusted is not None]
        internal = [(e.pattern.specificity, e.internal) for e in matching if e.internal is not None]
        return (not max(trust)[1] if trust else None), (max(internal)[1] if internal else None)

    def _label_of(self, origin: str) -> Label:
        kind = kind_of(origin)
        if kind in (UNKNOWN, REVOKED) or is_folded(origin):
            return Label(UNKNOWN_LABEL.trusted, UNKNOWN_LABEL.internal, frozenset({origin}))
        trusted, internal = self.overrides(origin)
        return Label(
            trusted=kind in ("user", "system") if trusted is None else trusted,
            internal=kind not in ("web", "mcp") if internal is None else internal,
            origins=frozenset({origin}),
        )

    def may_trust_result(self, tool: str) -> bool:
        origin = self.tool(tool).origin or f"tool:{tool}"
        if not PLACEHOLDER.search(origin):
            return self.label_of(origin).trusted
        kind = kind_of(origin)
        named = any(entry.trusted and entry.pattern.may_match(kind) for entry in self.origins)
        return named or self.label_of(f"{kind}:-").trusted

    def provenance_of(self, origin: str) -> Provenance:
        """What a value gains from being seen in `origin`. `unknown` proves nothing."""
        label = self.label_of(origin)
        return Provenance(
            proven=frozenset() if kind_of(origin) in (UNKNOWN, REVOKED) else label.origins,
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
            trusted=label.trusted if trusted is None or REVOKED in label.origins else trusted,
            internal=label.internal if internal is None else internal,
            origins=label.origins | {origin},
        )

    def _as_read(
        self,
        trusted: bool,
        internal: bool,
        origins: tuple[str, ...],
        store: str,
        writer: str | None,
        reader: str | None,
    ) -> Label:
        """The same for one principal's record that another reads. Most records share a few labels."""
        return self.retold(
            self.out_of_memory(Label(trusted, internal, frozenset(origins)), store), writer, reader
        )

    def origin_of_result(self, tool: str, args: Args, default: str | None = None) -> str:
        template = self.tool(tool).origin
        return (default or f"tool:{self.shown_name(tool)}") if template is None else fill(template, args)

    def assess(self, tool: str, args: Args, run: Evidence, callers: Sequence[Caller]) -> Assessment:
        """`callers` are the run and those around it, outermost first."""
        findings = list(self._findings_of_access(tool, callers))
        allowances = []
        for rule in self.tool(tool).rules:
            if not rule.applies(args, run):
                continue
            if failures := rule.failures(args, run):
                findings += (_finding(rule, failure) for failure in failures)
            elif isinstance(limit := rule.requirement, Limit):
                if_exceeded = _finding(rule, limit.exceeded(rule.paths))
                allowances.append(Allowance(_meter(tool, rule, limit), Fraction(limit.most), if_exceeded))
        return Assessment(self.shown_name(tool), self.hash, findings, allowances, *self.charges(tool, args))

    def charges(self, tool: str, args: Args) -> tuple[dict[Meter, Fraction], bool]:
        """What a call uses of each limit, and whether every amount could be read.

        Two rules on one meter, to ask and to block, charge it once.
        """
        charges: dict[Meter, Fraction] = {}
        is_countable = True
        for rule in self.tool(tool).rules:
            if isinstance(limit := rule.requirement, Limit):
                meter = _meter(tool, rule, limit)
                try:
                    charges[meter] = max(limit.amount(rule.paths, args), charges.get(meter, Fraction()))
                except Exception:
                    is_countable = False
        return charges, is_countable

    def _findings_of_access(self, tool: str, callers: Sequence[Caller]) -> Iterator[Finding]:
        if self.unlisted != "allow" and tool not in self.tools:
            yield Finding(None, Failure("the policy does not list this tool"), self.unlisted, self.observes)
        for caller in callers:
            if caller.limits and any(tool not in tools for tools in caller.limits):
                yield Finding(None, Failure("this run may not use this tool"), "block", observes=False)
                break
        if self.agents and any(tool not in tools for tools in self.tools_of_agents(callers)):
            yield Finding(None, Failure("this agent may not use this tool"), "block", self.observes)

    def tools_of_agents(self, callers: Sequence[Caller]) -> list[ToolList]:
        if not self.agents:
            return []
        # A nested run with no name of its own acts for the agent around it.
        names = [agent or ANY_AGENT for at, (agent, _) in enumerate(callers) if agent or not at]
        return [self.agents.get(name) or self.agents.get(ANY_AGENT) or ToolList(()) for name in names]


def _finding(rule: Rule, failure: Failure) -> Finding:
    return Finding(rule.number, failure, rule.otherwise, rule.observes)


def _meter(tool: str, rule: Rule, limit: Limit) -> Meter:
    owner = (
        f"budget {limit.budget}" if limit.budget else " ".join(["tool", tool, *(p.text for p in rule.paths)])
    )
    return Meter(f"{'total' if rule.paths else 'calls'} {owner}", limit.per)
