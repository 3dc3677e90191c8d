"""Putting a call to a person."""

from taintguard.approvers.queue import ask_in_queue
from taintguard.approvers.request import ApprovalRequest
from taintguard.approvers.terminal import ask_in_terminal

__all__ = ["ApprovalRequest", "ask_in_queue", "ask_in_terminal"]
