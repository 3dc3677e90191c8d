"""What a policy says, and how it judges a call."""

from taintguard.policy.decision import Decision, Verdict
from taintguard.policy.loader import load_policy
from taintguard.policy.model import Policy

__all__ = ["Decision", "Policy", "Verdict", "load_policy"]
