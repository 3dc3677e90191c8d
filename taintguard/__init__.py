"""Stops poisoned agent memory from turning into harmful tool calls.

The public interface is the names below, `admin`, `stores`, `team`, `testing`, and the modules in
`integrations`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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

# Loaded at first use, so that a program pays for the guard only if it opens one.
_MODULES = {
    "approvers": ["ApprovalRequest", "ask_in_queue", "ask_in_terminal"],
    "guard": ["Guard"],
    "labels": ["Label"],
    "memory": ["Profile", "Read", "Write"],
    "policy": ["Decision"],
    "redaction": ["Redactor"],
    "run": ["Run"],
    "telemetry.baggage": ["Propagator"],
    "tools": ["Blocked"],
    "witness": ["Call"],
}

if TYPE_CHECKING:
    from taintguard.approvers import ApprovalRequest, ask_in_queue, ask_in_terminal
    from taintguard.guard import Guard
    from taintguard.labels import Label
    from taintguard.memory import Profile, Read, Write
    from taintguard.policy import Decision
    from taintguard.redaction import Redactor
    from taintguard.run import Run
    from taintguard.telemetry.baggage import Propagator
    from taintguard.tools import Blocked
    from taintguard.witness import Call
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
