"""Each scope's MEMORY.md."""

import hashlib
import re
from pathlib import Path

from taintguard.errors import StoreError
from taintguard.stores.files import replace_file
from taintguard.stores.markdown import inert
from taintguard.stores.notes.rows import Rows

_SHOWN = 50


def page_path(root: Path, scope: str) -> Path:
    """The hash keeps names apart on any disk. The words before it are only for people."""
    words = "-".join(re.findall("[a-z0-9]+", scope.lower()))[:40] or "scope"
    return root / f"{words}-{hashlib.sha256(scope.encode()).hexdigest()[:32]}" / "MEMORY.md"


def write_page(root: Path, rows: Rows) -> None:
    """Call it holding the write lock, so that an older page never replaces a newer one."""
    if not rows.number:
        return
    headers = rows.headers(None, _SHOWN + 1, newest_first=True)
    extent = f"Only the latest {_SHOWN} notes" if len(headers) > _SHOWN else "Every note"
    lines = [
        f"# Notes: {inert(rows.scope, most=200)}",
        "",
        f"{extent}, newest first. Any of them may be untrusted. Edits to this file are overwritten.",
        "",
    ]
    for header in headers[:_SHOWN]:
        name = f"{inert(header.name, most=80)}: " if header.name else ""
        when = f"{header.updated_at:%Y-%m-%d %H:%M} UTC"
        lines.append(f"- {when}, {inert(header.id, most=32)}: {name}{inert(header.description, most=200)}")
    path = page_path(root, rows.scope)
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if path.parent.is_symlink():
            raise StoreError("its folder is a link")
        for draft in path.parent.glob(".MEMORY.md.*.tmp"):  # a killed writer's, which may show deleted notes
            draft.unlink()
        replace_file(path, "\n".join([*lines, ""]).encode())
    except OSError as error:
        raise StoreError(error.strerror) from None
