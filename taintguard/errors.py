"""What taintguard raises and reports. No message holds content or a secret."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger("taintguard")
_log.addHandler(logging.NullHandler())


class GuardError(Exception):
    """The base of taintguard's own errors."""


class PolicyError(GuardError, ValueError):
    """A policy cannot be loaded, or does not fit a tool."""


class ContentError(GuardError, TypeError, ValueError):
    """Content is of an unsupported type, or past a limit."""


class LedgerError(GuardError):
    """The ledger or its key cannot be used."""


class StoreError(GuardError):
    """One of taintguard's own stores is damaged, closed or out of reach."""


class WithheldError(GuardError):
    """A store that withholds items cannot leave them out of this call's result, so it gives none."""


class NoRunError(GuardError, RuntimeError):
    """A guarded call was made outside any run under ``Guard(require_run=True)``, or an isolated run was."""


class GuardWarning(UserWarning):
    """Protection is degraded. Nothing became more trusted, but someone should look."""


class MissingExtra(GuardError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports that an extra supplies."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"This needs taintguard's '{extra}' extra: {error.name or 'a part'} is missing or too old. "
            f"Install it as you installed taintguard, such as: pip install '/path/to/clone[{extra}]'"
        ) from error


def report(message: str) -> None:
    """Report a fault. Python shows a repeated warning once, so each one is logged as well."""
    _log.warning("%s", message)
    warnings.warn(message, GuardWarning, stacklevel=2)
