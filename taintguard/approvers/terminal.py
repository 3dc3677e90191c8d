"""The approver that asks at the terminal."""

import os
import select
import sys
import threading

from taintguard.approvers.request import ApprovalRequest
from taintguard.errors import GuardError

_POLL_SECONDS = 0.1
_one_at_a_time = threading.Lock()


def ask_in_terminal(request: ApprovalRequest) -> bool:
    """An approver that shows the call on standard error, and takes "y" or "yes" from the keyboard.

    It needs a POSIX terminal on standard input: what comes through a pipe may be the attacker's.
    """
    if os.name != "posix" or sys.stdin is None or not sys.stdin.isatty() or not sys.stderr.isatty():
        raise GuardError("ask_in_terminal needs a POSIX terminal; without one, use ask_in_queue")
    import termios  # Windows has none

    keyboard = sys.stdin.fileno()
    with _one_at_a_time:
        if not request.is_open:
            raise TimeoutError
        termios.tcflush(keyboard, termios.TCIFLUSH)  # what was typed before the question does not answer it
        print(f"\n{request.describe()}\nAllow this call? [y/N] ", end="", file=sys.stderr, flush=True)
        while request.is_open:
            if select.select([keyboard], [], [], _POLL_SECONDS)[0]:
                return os.read(keyboard, 4096).strip().lower() in (b"y", b"yes")
        print("\nNo answer in time: the call is refused.", file=sys.stderr)
    raise TimeoutError
