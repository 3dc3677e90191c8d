"""What the parts of `Admin` share."""

import os
from datetime import UTC, datetime, timedelta
from typing import Self

from taintguard.guard import Guard
from taintguard.ledger import Ledger, home_folder

LEDGER_SECONDS = 30.0
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Base:
    def __init__(
        self,
        guard: Guard | None = None,
        /,
        *,
        home: str | os.PathLike[str] | None = None,
        ledger: str | None = None,
    ) -> None:
        if not isinstance(guard, Guard | None) or (guard and (home or ledger)):
            raise TypeError("Admin takes either a Guard, or home= and ledger=")
        self._is_borrowed = guard is not None
        self._ledger = (
            guard._services.ledger
            if guard
            else Ledger.open(home_folder(home), LEDGER_SECONDS, ledger, create=False)
        )

    def _leave_receipt(self) -> None:
        """Of the revocations that this process has seen, so that `verify` would miss them."""
        self._ledger.events.add([])
        self._ledger.events.flush()

    def close(self) -> None:
        """A guard's ledger stays open."""
        if not self._is_borrowed:
            self._ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def as_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def as_microseconds(moment: object, what: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise TypeError(f"{what} must be a datetime with a time zone, such as datetime.now(UTC)")
    return (moment - _EPOCH) // _MICROSECOND
