"""The two kinds of pattern in a policy: for origins, and for values."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

import re2

from taintguard.labels import kind_of
from taintguard.values.disguises import is_hidden
from taintguard.values.forms import normal_form

_STAR = "zzstarzz"  # stands in for `*` while a pattern is put in normal form
# What `*` matches: nothing that could start another address, host or path segment.
_IN_NAME = r"[\pL\pN_.+~'=-]*"
_IN_URL_PATH = r"[\pL\pN_.+~'=%?&#:-]*"
_CLIMBS = re.compile(r"(?:^|[/\\])(?:\.|%2e){2}(?:$|[/\\?#;])|%2f|%5c", re.IGNORECASE)
_MAX_VALUE = 8192


class OriginPattern:
    """`web` matches `web` and `web:anything`; `*` is a wildcard."""

    def __init__(self, text: str) -> None:
        # A host in an origin is in lower case.
        self.text = text.lower() if text.startswith("web:") and "." in text else text
        self._glob = re.sub(r"[?\[]", r"[\g<0>]", self.text)

    @property
    def specificity(self) -> tuple[int, bool]:
        return len(self.text.replace("*", "")), "*" not in self.text

    def matches(self, origin: str) -> bool:
        subject = origin if ":" in self.text else kind_of(origin)
        return fnmatchcase(subject, self._glob) if "*" in self.text else subject == self.text


class AllowList:
    """Patterns that each match one whole value, in its normal form."""

    def __init__(self, patterns: Iterable[str]) -> None:
        forms = [normal_form(pattern.replace("*", _STAR)) for pattern in patterns]
        self._literals = frozenset(form for form in forms if _STAR not in form)
        wildcards = "|".join(_expression(form) for form in forms if _STAR in form)
        self._wildcards = re2.compile(wildcards) if wildcards else None

    def matches(self, value: str) -> bool:
        form = normal_form(value)
        if form in self._literals:
            return True
        if self._wildcards is None or len(form) > _MAX_VALUE or _CLIMBS.search(form):
            return False
        if not form.isascii() and any(map(is_hidden, form)):
            return False
        return bool(self._wildcards.fullmatch(form))


def _expression(form: str) -> str:
    before, *rest = form.split(_STAR)
    expression: str = re2.escape(before)
    for literal in rest:
        in_url_path = "/" in before.partition("://")[2]
        expression += (_IN_URL_PATH if in_url_path else _IN_NAME) + re2.escape(literal)
        before += literal
    return expression
