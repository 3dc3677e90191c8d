"""A run as a rule sees it."""

import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from taintguard.errors import ContentError
from taintguard.folding import KeysOf
from taintguard.labels import Label, Provenance, unite
from taintguard.policy import Policy
from taintguard.state import RunState, Services
from taintguard.values.content import leaves_judged, leaves_seen
from taintguard.values.snapshots import Uncopied, snapshot, survey


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """What a function in ``Guard(checks=...)`` is asked about.

    Attributes:
        tool: The tool's name.
        args: A copy of the arguments, by name.
        label: The run's label.
        agent: The run's agent, if it has one.
        principal: The run's principal, if it has one.
    """

    tool: str
    args: Mapping[str, Any] = field(repr=False)
    label: Label
    agent: str | None
    principal: str | None
    _trace: Callable[[str], Provenance] = field(repr=False)

    def proven_origins(self, value: object) -> frozenset[str]:
        """The origins that supplied every leaf of `value`. Unlike `Run.origins_of`, it may authorise."""
        found = [self._trace(leaf).proven for leaf in leaves_judged(value)]
        return frozenset.intersection(*found) if found else frozenset()


class Witness:
    """Notes the values asked about, for the decision's event."""

    def __init__(self, services: Services, policy: Policy, run: RunState, tool: str) -> None:
        self._services = services
        self._policy = policy
        self._run = run
        self._tool = tool
        self.influenced = run.influenced
        self.values: dict[str, Provenance] = {}
        self.faults: list[str] = []

    @property
    def label(self) -> Label:
        return self._run.brief_label

    def origins_with(self, keys_of: KeysOf, keys: Set[Hashable]) -> Set[str]:
        with self._run.family.lock:
            named = {origin for origin in self.label.origins if not keys.isdisjoint(keys_of(origin))}
            return named | self._run.origins.among_the_rest(keys_of, keys)

    def trace(self, value: str) -> Provenance:
        provenance = self.values[value] = self._run.trace(value)
        return provenance

    def proven_as(self, kind: str, value: str) -> frozenset[str]:
        return (
            self._run.trace(value, kind=kind).proven | self.trace(value).proven & self._policy.exact_origins
        )

    def is_trusted(self, origin: str) -> bool:
        return self._policy.label_of(origin).trusted

    def user_said(self, words: re.Pattern[str]) -> bool:
        return any(map(words.search, self._run.requests()))

    def holds_secret(self, name: str, value: object) -> bool:
        if without_secrets(self._services, name, value) is not value:
            return True
        # What cannot be masked: the argument's name, and the text of objects that are not data.
        objects = (each for each in survey(value).objects if not isinstance(each, Uncopied))
        rest = [name, *map(leaves_seen, objects)]
        return self._services.redactor.redact(rest) is not rest

    def passes_check(self, name: str, args: Mapping[str, Any]) -> bool:
        run = self._run
        call = Call(
            tool=self._tool,
            args={key: snapshot(value) for key, value in args.items()},
            label=run.label,
            agent=run.agent,
            principal=run.principal,
            _trace=self.trace,
        )
        try:
            answer = self._services.checks[name](call)
            if inspect.iscoroutine(answer):
                answer.close()
            if not isinstance(answer, bool):
                raise TypeError
        except Exception as error:
            self.faults.append(
                f"The check '{name}' gave no True or False ({type(error).__name__}), so its rule fails."
            )
            raise
        return answer


def without_secrets(services: Services, name: str, value: Any) -> Any:
    """An argument, masked. It is `value` itself if that holds no secret. `ContentError` past a limit."""
    if isinstance(value, Uncopied):
        return value
    leaves_seen(value)  # for its limits
    [clean] = services.redactor.redact({name: value}).values()
    return clean


def origins_of(run: RunState, value: object) -> frozenset[str]:
    try:
        return unite(map(run.trace, leaves_judged(value))).origins
    except ContentError:
        return frozenset()
