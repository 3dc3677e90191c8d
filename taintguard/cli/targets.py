"""The options that name what to follow or revoke."""

import argparse
import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

from taintguard.ledger.events import MAX_VALUE_LENGTH

TARGETS = ("origin", "run", "principal", "value")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def add_target(parser: argparse.ArgumentParser, *, required: bool) -> None:
    one = parser.add_mutually_exclusive_group(required=required)
    one.add_argument("--origin", metavar="PATTERN", help="such as tool:get_supplier or 'web:*.acme.example'")
    one.add_argument("--run", metavar="ID", help="a run's id, or its last digits")
    one.add_argument("--principal", metavar="ID", help="an end user or tenant")
    one.add_argument("--value", help="a value; - reads it from stdin, where `ps` does not show it")
    times = "an ISO time, in UTC unless it says otherwise, or an age such as 30m, 2h or 7d"
    parser.add_argument("--since", type=moment, metavar="TIME", help=times)
    parser.add_argument("--until", type=moment, metavar="TIME", help="the same; a date alone is its midnight")


def target_in(options: argparse.Namespace) -> dict[str, Any]:
    target = {name: getattr(options, name) for name in (*TARGETS, "since", "until")}
    return target | {"value": options.value and value_of(options.value)}


def value_of(argument: str) -> str:
    if argument != "-":
        return argument
    if len(text := sys.stdin.read(2 * MAX_VALUE_LENGTH)) == 2 * MAX_VALUE_LENGTH:
        raise ValueError(f"value must be 1 to {MAX_VALUE_LENGTH:,} characters")
    if "\0" in text:  # UTF-16, as Windows PowerShell writes it
        raise ValueError("the value must be UTF-8 text")
    return text.removeprefix("\ufeff")


def moment(text: str) -> datetime:
    try:
        if age := re.fullmatch("([0-9]+)([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        at = datetime.fromisoformat(text)
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            "give a time such as 2026-03-02T09:00Z, or an age such as 2h"
        ) from None
