"""What an approver is asked."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from taintguard.approvers.display import describe
from taintguard.ledger import Ledger
from taintguard.ledger.approvals import Question


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ApprovalRequest:
    """A call that needs a person's approval. An approver returns True to let it run.

    Attributes:
        tool: The tool's name.
        args: A copy of the arguments, by name. Their text may be an attacker's: escape it wherever it goes.
        origins: By argument, the origins in which the run has seen any part of it. Empty: model-generated.
        reasons: Why the policy asks.
        agent: The run's agent, if it has one.
        principal: The run's principal, if it has one.
    """

    tool: str
    args: Mapping[str, Any] = field(repr=False)
    origins: Mapping[str, frozenset[str]]
    reasons: tuple[str, ...]
    agent: str | None
    principal: str | None
    _question: Question = field(repr=False)
    _binding: str = field(repr=False)
    _ledger: Ledger = field(repr=False)
    _deadline: float = field(repr=False)
    _closed: threading.Event = field(repr=False, default_factory=threading.Event)

    @property
    def is_open(self) -> bool:
        """False once the call has stopped waiting, after which no answer counts."""
        return not self._closed.is_set() and time.monotonic() < self._deadline

    def describe(self) -> str:
        """Each value with its origins, and the reasons, as plain text that is safe in a terminal."""
        return describe(self._question)
