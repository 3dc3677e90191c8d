"""Where master keys come from: the variable, or a file that is only ever replaced whole."""

import base64
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from taintguard.errors import LedgerError, report
from taintguard.ledger.keys import KEYS_VARIABLE, Key


class KeySource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = os.fspath(path)
        self._variable = os.environ.get(KEYS_VARIABLE, "").strip()
        self.is_file = not self._variable

    def stamp(self) -> object:
        """It changes when the keys may have."""
        if self._variable:
            return KEYS_VARIABLE
        try:
            status = os.stat(self._name)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    def masters(self) -> list[bytes]:
        """The first one writes."""
        if self._variable:
            return _parse(self._variable, KEYS_VARIABLE)
        if not self.path.exists():
            return []
        return _parse(self.path.read_text(encoding="utf-8-sig", errors="replace"), self._name)

    def report_if_exposed(self) -> None:
        if self.is_file and os.name == "posix" and self.path.stat().st_mode & 0o077:
            report(f"Other users can read the key file, and so forge labels. Run: chmod 600 {self.path}")

    def create(self) -> None:
        """Linking a finished file into place lets one process win, and shows nobody half a key."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=self.path.parent, prefix=".key-")  # mode 0600
        try:
            _write(descriptor, [secrets.token_bytes(32)])
            with suppress(FileExistsError):
                os.link(draft, self.path)
        finally:
            os.unlink(draft)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Around `add_first` and `remove`: one editor at a time."""
        import fcntl  # not on every system that can run a guard

        try:
            with _opened(self.path.resolve(strict=True).parent) as folder:
                fcntl.flock(folder, fcntl.LOCK_EX)
                try:
                    yield
                finally:
                    fcntl.flock(folder, fcntl.LOCK_UN)  # a fork may share the descriptor
        except OSError as error:
            raise LedgerError(f"Cannot replace {self.path}: {error.strerror}.") from None

    def add_first(self) -> str:
        """Returns the new key's id."""
        master = secrets.token_bytes(32)
        self._replace([master, *self.masters()])
        return Key(master).id

    def remove(self, key_id: str) -> None:
        self._replace([master for master in self.masters() if Key(master).id != key_id])

    def _replace(self, masters: list[bytes]) -> None:
        path = self.path.resolve(strict=True)
        draft = path.with_name(f".{path.name}.new")  # one name, so that crashes leave no pile of old keys
        draft.unlink(missing_ok=True)
        _write(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), masters)
        # Under sudo, the guards must still be able to read it.
        os.chown(draft, path.stat().st_uid, -1, follow_symlinks=False)
        os.replace(draft, path)
        with _opened(path.parent) as folder:
            os.fsync(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _write(descriptor: int, masters: list[bytes]) -> None:
    with open(descriptor, "wb") as file:
        file.write(b",".join(map(base64.b64encode, masters)) + b"\n")
        file.flush()
        os.fsync(descriptor)


def _parse(text: str, source: str) -> list[bytes]:
    masters = [_decode(word) for word in re.findall(r"[^\s,]+", text)]
    if not masters or None in masters:
        raise LedgerError(
            f"{source} must hold keys of 32 bytes in base64 or hex, with commas between. "
            "The first one writes. `openssl rand -base64 32` makes one."
        )
    return [master for master in dict.fromkeys(masters) if master]


def _decode(word: str) -> bytes | None:
    if re.fullmatch(r"[0-9A-Fa-f]{64}", word):
        return bytes.fromhex(word)
    if re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", word):
        return base64.urlsafe_b64decode(word[:43] + "=")
    return None
