"""A policy file, followed as it is edited."""

import os
import time
from collections.abc import Collection
from pathlib import Path

from taintguard.errors import PolicyError, report
from taintguard.forks import HeldAcrossForks
from taintguard.policy import Policy, load_policy
from taintguard.policy.document import read_file, suggestion

# Some file systems keep times so coarsely that a second edit within this long would look like none.
_TIMESTAMP_SECONDS = 2.0

_Stamp = tuple[int, int, int, int]


class PolicyFile(HeldAcrossForks):
    def __init__(self, path: Path | None, checks: Collection[str]) -> None:
        super().__init__()
        self._path = path and path.absolute()  # not resolved: a deployment may swap a link
        self._name = os.fspath(self._path or "")
        self._checks = checks
        self._signatures: set[tuple[str, tuple[str, ...]]] = set()
        self._stamp: _Stamp | None = None
        self._seen: bytes | str = read_file(path) if path else b""  # the last content, or why there was none
        self.policy = self._load(self._seen, path) if path else Policy()

    def expect_parameters(self, tool: str, parameters: tuple[str, ...]) -> None:
        """Raise unless the policy names only these for `tool`. An edit is held to the same."""
        with self.lock:
            _check_parameters(self.policy, tool, parameters)
            self._signatures.add((tool, parameters))

    def refresh(self) -> Policy:
        if self._path and (self._stamp is None or self._stamp != _stamp_of(self._name)):
            with self.lock:
                fault = self._reload(self._path)
            if fault:
                report(f"The policy's last good version, {self.policy.hash[:12]}, stays in force. {fault}")
        return self.policy

    def _reload(self, path: Path) -> str | None:
        stamp, content = _stamp_of(path), _content_of(path)
        fault = None
        if content != self._seen:
            _settle()
            if (stamp, content) != (_stamp_of(path), _content_of(path)):
                return None  # still being written: the next call looks again
            self._seen = content
            try:
                if isinstance(content, str):
                    raise PolicyError(content)
                self.policy = self._load(content, path)
            except PolicyError as error:
                fault = str(error)
        is_old = stamp is not None and abs(time.time() - max(stamp[:2]) / 1e9) > _TIMESTAMP_SECONDS
        self._stamp = stamp if is_old and isinstance(content, bytes) else None
        return fault

    def _load(self, data: bytes, path: Path) -> Policy:
        policy = load_policy(data, path)
        for name in sorted(policy.checks().difference(self._checks)):
            hint = suggestion(name, self._checks)
            raise PolicyError(
                f"{path}: no function for the check '{name}'; {hint}pass it in Guard(checks=...)"
            )
        for tool, parameters in self._signatures:
            _check_parameters(policy, tool, parameters)
        return policy


def _check_parameters(policy: Policy, tool: str, parameters: tuple[str, ...]) -> None:
    for path in policy.tool(tool).paths():
        if path.parameter not in parameters:
            raise PolicyError(
                f"the policy for {tool} names the argument '{path.text}', but the function has no "
                f"parameter '{path.parameter}'; it has: {', '.join(parameters) or 'none'}"
            )


def _settle() -> None:
    """Half a file can be a valid policy with fewer rules, so an edit counts once it has been still."""
    time.sleep(0.05)


def _stamp_of(path: Path | str) -> _Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _content_of(path: Path) -> bytes | str:
    try:
        return read_file(path)
    except PolicyError as error:
        return str(error)
