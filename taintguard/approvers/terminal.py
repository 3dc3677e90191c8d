"""The approver that asks at the terminal."""

import os
import secrets
import select
import sys
import threading
from functools import cache

from taintguard.approvers.request import ApprovalRequest
from taintguard.errors import GuardError

_POLL_SECONDS = 0.1


def ask_in_terminal(request: ApprovalRequest) -> bool:
    """An approver that shows the call on standard error, and allows it if you type the number shown.

    It needs a POSIX terminal on standard input: what comes through a pipe may be the attacker's.
    """
    if os.name != "posix" or sys.stdin is None or not sys.stdin.isatty() or not sys.stderr.isatty():
        raise GuardError("ask_in_terminal needs a POSIX terminal; without one, use ask_in_queue")
    import termios  # Windows has none

    keyboard = sys.stdin.fileno()
    # Not "y", which could land on another call: one that took over at a timeout, or another process's.
    code = str(100 + secrets.randbelow(900))
    with _one_at_a_time(os.getpid()):
        if not request.is_open:
            raise TimeoutError
        termios.tcflush(keyboard, termios.TCIFLUSH)  # what was typed before the question does not answer it
        prompt = f"\n{request.describe()}\nType {code} to allow this call, or Enter to refuse: "
        print(prompt, end="", file=sys.stderr, flush=True)
        while request.is_open:
            if select.select([keyboard], [], [], _POLL_SECONDS)[0]:
                return os.read(keyboard, 4096).strip() == code.encode()
        print("\nNo answer in time: the call is refused.", file=sys.stderr)
    raise TimeoutError


@cache
def _one_at_a_time(process_id: int) -> threading.Lock:
    """A fork may inherit its parent's locked."""
    return threading.Lock()
