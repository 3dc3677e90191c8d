"""Origins that take their name from an argument, as in `web:{url}`."""

import re
from typing import NamedTuple

from taintguard.labels import is_origin, kind_of
from taintguard.policy.evidence import Args
from taintguard.policy.paths import ArgPath
from taintguard.values.forms import clean_host, normal_form

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SLUG = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def fill(template: str, args: Args) -> str:
    """The bare kind, unless each placeholder has one clean name."""
    names = {p: _names_in(kind_of(template), ArgPath.parse(p), args) for p in PLACEHOLDER.findall(template)}
    if not all(len(found) == 1 and found[0] for found in names.values()):
        return kind_of(template)
    origin = PLACEHOLDER.sub(lambda match: names[match[1]][0], template)
    return origin if is_origin(origin) else kind_of(template)


class SameSource(NamedTuple):
    """In `after`: the source that an argument of this call leads to."""

    kind: str
    path: ArgPath

    def keys(self, args: Args) -> set[tuple[str, str]]:
        """Generous, since a match restricts: a parent, child or nameless domain counts as the same."""
        targets = [_lineage(name) for name in _names_in(self.kind, self.path, args)]
        within = {("within", each[0]) for each in targets}
        return within | {("is", name) for each in targets for name in ["", *each]}

    def keys_of(self, origin: str) -> list[tuple[str, str]]:
        """It is the same source if one of these is among the call's `keys`."""
        kind, _, name = origin.partition(":")
        its = _lineage(name)
        return [("is", its[0]), *(("within", each) for each in ["", *its])] if kind == self.kind else []


def _lineage(name: str) -> list[str]:
    """`a.b.example`, `b.example`, `example`."""
    labels = name.lower().removeprefix("www.").split(".")
    return [".".join(labels[at:]) for at in range(len(labels))]


def _names_in(kind: str, path: ArgPath, args: Args) -> list[str]:
    """The attacker's text is taken whole or not at all: tidying it could turn it into a trusted name."""
    try:
        return [_name_in(kind, leaf) for leaf in path.leaves(args)]
    except Exception:
        return [""]


def _name_in(kind: str, leaf: str) -> str:
    # Elsewhere, `config.toml/../a` is a path, and no URL.
    if (kind == "web" or "://" in leaf) and (host := clean_host(leaf)):
        return host
    if not _SLUG.fullmatch(leaf):
        return ""
    return leaf.lower() if normal_form(leaf) == leaf.lower() else leaf
