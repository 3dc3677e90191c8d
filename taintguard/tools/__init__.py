"""The policy, enforced around a function."""

from taintguard.tools.blocked import Blocked
from taintguard.tools.decorator import guard_tool

__all__ = ["Blocked", "guard_tool"]
