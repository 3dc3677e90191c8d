"""Replacing a file so that a reader, or a crash, finds all of the old content or all of the new."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from taintguard.ledger.files import sync_folder


def replace_file(path: Path, data: bytes, *, sync: bool = True) -> None:
    """A new file is private, and an old one keeps its permissions. A symlink is replaced, not followed."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:40]}.", suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            _keep_access(path, descriptor)
            file.write(data)
            file.flush()
            if sync:
                os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    if sync:
        sync_folder(path.parent)


def _keep_access(path: Path, descriptor: int) -> None:
    if sys.platform != "win32":  # where a file takes its folder's
        with suppress(FileNotFoundError, PermissionError):  # the file then stays private
            if stat.S_ISREG((old := path.lstat()).st_mode):
                os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                os.fchmod(descriptor, old.st_mode & 0o777)
