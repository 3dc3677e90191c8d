"""A rule: when it applies, what it requires, and the verdict if that fails."""

from dataclasses import dataclass
from typing import Literal

from taintguard.labels import ISOLATED, UNKNOWN, kind_of
from taintguard.policy.criteria import Condition, all_hold
from taintguard.policy.evidence import Args, Evidence, Failure, unchecked
from taintguard.policy.origins import SameSource
from taintguard.policy.paths import ArgPath
from taintguard.policy.patterns import OriginPattern
from taintguard.policy.requirements import Paths, Requirement
from taintguard.values.content import leaves_seen


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    number: int
    when: Literal["always", "influenced", "internal"]
    after: tuple[OriginPattern | SameSource, ...]
    unless: tuple[Condition, ...]
    paths: Paths
    requirement: Requirement | None  # without one, the rule fails whenever it applies
    otherwise: Literal["ask", "block"]
    observes: bool

    def named_paths(self) -> list[ArgPath]:
        in_after = [source.path for source in self.after if isinstance(source, SameSource)]
        return [*self.paths, *(condition.path for condition in self.unless), *in_after]

    def applies(self, args: Args, run: Evidence) -> bool:
        if self.unless and all_hold(self.unless, args, run, required=False):
            return False
        is_time = self.when == "always" or (
            run.influenced if self.when == "influenced" else run.label.internal
        )
        if is_time and (not self.after or self._read(args, run) is not None):
            return True
        # What an isolated run hands back leaves the label clean, but may be an attacker's choice or a secret.
        try:
            leaves = [leaf for path in self.paths for leaf in _leaves_near(path, args)]
        except Exception:
            return True
        return any(ISOLATED in run.trace(leaf).suspected for leaf in leaves if len(leaf) <= 200)

    def failures(self, args: Args, run: Evidence) -> list[Failure]:
        try:
            if self.requirement is None:
                found = [self._why_it_applies(args, run)]
            else:
                found = list(self.requirement.failures(self.paths, args, run))
        except Exception as error:
            return [unchecked(error).about("it")]
        is_influence = self.when == "influenced" and not self.after
        return [each._replace(is_influence=True) for each in found] if is_influence else found

    def _read(self, args: Args, run: Evidence) -> frozenset[str] | None:
        """The origins in `after` that the run has read, or None. What is unknown may be any of them."""
        origins = run.label.origins
        read = {origin for origin in origins if kind_of(origin) == UNKNOWN}
        for source in self.after:
            keys = source.keys(args) if isinstance(source, SameSource) else {True}
            read.update(run.origins_with(source.keys_of, keys))
        return frozenset(read) if read or not origins else None

    def _why_it_applies(self, args: Args, run: Evidence) -> Failure:
        if self.when == "always" and not self.after:
            exception = f" but those with an approved '{self.unless[0].path.text}'" if self.unless else ""
            return Failure(f"it applies to every call{exception}")
        if not (origins := run.label.origins):
            return Failure("the run has read nothing, so it counts as influenced and internal")
        if self.after:
            return Failure("it is barred after reading ", self._read(args, run) or origins)
        state = "is influenced" if self.when == "influenced" else "holds internal data"
        return Failure(f"the run {state}; it has read ", origins)


def _leaves_near(path: ArgPath, args: Args) -> list[str]:
    """If the path cannot be followed, its value may be anywhere in the call."""
    try:
        return path.leaves(args)
    except Exception:
        return leaves_seen(args)
