"""What a rule can require of a call. A rule requires one of these."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Protocol

from taintguard.errors import ContentError
from taintguard.policy.criteria import Criteria
from taintguard.policy.evidence import Args, Evidence, Failure, unchecked
from taintguard.policy.paths import ArgPath

# Plain digits only: a tool may read `1,000` as one or as a thousand. `1E+3` is how a `Decimal` prints.
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,400}(?:\.[0-9]{1,400})?(?:E[+-][0-9]{1,2})?")
_WITHOUT_SECRET = "leave the secret out"

Paths = tuple[ArgPath, ...]


class Requirement(Protocol):
    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]: ...


@dataclass(frozen=True, slots=True)
class Values:
    criteria: Criteria

    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]:
        return _per_argument(paths, lambda path: self.criteria.failure(path.leaves(args), run))


@dataclass(frozen=True, slots=True)
class Maximum:
    amount: Decimal

    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]:
        return _per_argument(paths, lambda path: self._failure(path.leaves(args)))

    def _failure(self, leaves: list[str]) -> Failure | None:
        is_over = False
        for leaf in leaves:
            if not _PLAIN_NUMBER.fullmatch(leaf):
                return Failure(
                    f"must be a plain number, at most {self.amount}", remedy="give the number in digits"
                )
            is_over = is_over or Decimal(leaf) > self.amount
        return Failure(f"must be at most {self.amount}") if is_over else None


@dataclass(frozen=True, slots=True)
class NoSecrets:
    masks: bool

    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]:
        def failure(path: ArgPath) -> Failure | None:
            path.leaves(args)  # raises for an object in which a secret could hide
            found = any(run.holds_secret(path.split()[1].parameter, node) for node in path.nodes(args))
            return Failure("holds a secret", remedy=_WITHOUT_SECRET) if found else None

        if paths:
            yield from _per_argument(paths, failure)
        elif any(run.holds_secret(name, value) for name, value in args.items()):
            # Unnamed: the model may have chosen the name.
            yield Failure("an argument holds a secret", remedy=_WITHOUT_SECRET)


@dataclass(frozen=True, slots=True)
class PromptMentions:
    words: re.Pattern[str]

    @classmethod
    def any_of(cls, phrases: list[str]) -> "PromptMentions":
        def edge(character: str, boundary: str) -> str:
            # Scripts without case mostly put no space between words.
            return boundary if character.isdigit() or character.upper() != character.lower() else ""

        def expression(phrase: str) -> str:
            words = r"\s+".join(map(re.escape, phrase.removesuffix("*").split()))
            return edge(phrase[0], r"(?<![\w@./-])") + words + edge(phrase[-1], r"(?![\w@])")

        return cls(re.compile("|".join(map(expression, phrases)), re.IGNORECASE))

    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]:
        if not run.user_said(self.words):
            yield Failure("the user did not ask for this", remedy="ask the user whether they want this")


@dataclass(frozen=True, slots=True)
class Check:
    """A function that the application supplies by name."""

    name: str

    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]:
        try:
            passed = run.passes_check(self.name, args)
        except Exception as error:
            yield Failure(f"the check '{self.name}' broke ({type(error).__name__})", is_fault=True)
        else:
            if not passed:
                yield Failure(f"the check '{self.name}' refused it")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    """On the number of calls or, if the rule has arguments, on their sum. The ledger holds what was used."""

    most: Decimal
    per: tuple[str, ...]
    budget: str | None

    def amount(self, paths: Paths, args: Args) -> Fraction:
        if not paths:
            return Fraction(1)
        leaves = [leaf for path in paths for leaf in path.leaves(args)]
        if not all(_PLAIN_NUMBER.fullmatch(leaf) and leaf[0] != "-" for leaf in leaves):
            raise ContentError("an amount must be a plain number, and not negative")
        return sum(map(Fraction, leaves), Fraction())

    def failures(self, paths: Paths, args: Args, run: Evidence) -> Iterator[Failure]:
        try:
            self.amount(paths, args)  # all that can fail before the ledger is asked
        except Exception as error:
            yield (
                unchecked(error).about("its limit")._replace(is_fault=True)
            )  # approved, it would go uncounted

    def exceeded(self, paths: Paths) -> Failure:
        what = "in total" if paths else "call" if self.most == 1 else "calls"
        return Failure(f"it would pass the limit of {self.most} {what} per {' and '.join(self.per)}")


def _per_argument(paths: Paths, judge: Callable[[ArgPath], Failure | None]) -> Iterator[Failure]:
    for path in paths:
        try:
            failure = judge(path)
        except Exception as error:
            failure = unchecked(error)
        if failure:
            yield failure.about(f"argument '{path.text}'")
