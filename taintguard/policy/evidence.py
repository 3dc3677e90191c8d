"""What a rule may ask of a run, and how it says that it failed. No sentence holds an argument's content."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any, NamedTuple, Protocol

from taintguard.errors import ContentError
from taintguard.labels import Label, Provenance, kind_of

Args = Mapping[str, Any]


class Evidence(Protocol):
    @property
    def influenced(self) -> bool: ...

    @property
    def label(self) -> Label:
        """Of very many origins, it names only some."""

    def origins_with(self, keys_of: Callable[[str], Iterable[Hashable]], keys: Set[Hashable]) -> Set[str]:
        """Origins that the run has read and that have one of `keys`: some, if there are any."""

    def trace(self, value: str) -> Provenance: ...

    def proven_as(self, kind: str, value: str) -> frozenset[str]:
        """The origins that gave `value` as one of `kind`, or as a whole field."""

    def is_trusted(self, origin: str) -> bool: ...

    def user_said(self, words: re.Pattern[str]) -> bool: ...

    def holds_secret(self, name: str, value: object) -> bool: ...

    def passes_check(self, name: str, args: Args) -> bool: ...


class Failure(NamedTuple):
    """`sentence` is followed by `origins`: in full for people, by kind for the model."""

    sentence: str
    origins: frozenset[str] = frozenset()
    is_fault: bool = False  # then it blocks: a person's approval must not paper over broken code
    remedy: str = ""  # what the model could do about it
    values: tuple[str, ...] = ()  # those that failed, for the hashes in the event; never shown
    is_influence: bool = False  # its rule applied because the run is influenced

    def for_people(self) -> str:
        return self.sentence + ", ".join(sorted(self.origins))

    def for_model(self) -> str:
        return self.sentence + ", ".join(sorted(set(map(kind_of, self.origins))))

    def about(self, subject: str) -> "Failure":
        return self._replace(sentence=f"{subject} {self.sentence}")


def unchecked(error: Exception) -> Failure:
    """A rule that cannot be evaluated fails. Only our own errors are free of content."""
    return Failure(f"cannot be checked ({error if type(error) is ContentError else type(error).__name__})")
