"""Stops poisoned agent memory from turning into harmful tool calls.

The public interface is the names below, `stores`, `team`, `testing`, and the modules in `integrations`.
"""

from taintguard.approvers import ApprovalRequest, ask_in_queue, ask_in_terminal
from taintguard.errors import (
    ContentError,
    GuardError,
    GuardWarning,
    LedgerError,
    NoRunError,
    PolicyError,
    StoreError,
    WithheldError,
)
from taintguard.guard import Guard
from taintguard.labels import Label
from taintguard.memory import Profile, Read, Write
from taintguard.policy import Decision
from taintguard.redaction import Redactor
from taintguard.run import Run
from taintguard.telemetry.baggage import Propagator
from taintguard.tools import Blocked
from taintguard.witness import Call

__all__ = [
    "ApprovalRequest",
    "Blocked",
    "Call",
    "ContentError",
    "Decision",
    "Guard",
    "GuardError",
    "GuardWarning",
    "Label",
    "LedgerError",
    "NoRunError",
    "PolicyError",
    "Profile",
    "Propagator",
    "Read",
    "Redactor",
    "Run",
    "StoreError",
    "WithheldError",
    "Write",
    "ask_in_queue",
    "ask_in_terminal",
]
