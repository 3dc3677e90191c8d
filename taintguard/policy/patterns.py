"""The two kinds of pattern in a policy: for origins, and for values."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

import re2

from taintguard.labels import kind_of
from taintguard.values.disguises import is_hidden
from taintguard.values.forms import normal_form

_STAR = "zz-star-zz"  # stands in for `*` while a pattern is put in normal form
# What `*` matches: nothing that could start another address, host or path segment.
_ANYWHERE = r"\pL\pN_.+~'=\-"
_BEFORE_AT_SIGN = "&"
_AT_THE_END = ":()"
_IN_URL_PATH = ":()%?&#"
_ACCOUNT_OR_PHONE = re.compile(r"(?:[A-Z]{2}[0-9]{2}[A-Z0-9 ]*|\+[0-9 ]+)\*")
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
        forms = [_form_of(pattern) for pattern in patterns]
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
        return bool(self._wildcards.fullmatch(form) or self._wildcards.fullmatch(value))


def _form_of(pattern: str) -> str:
    if _ACCOUNT_OR_PHONE.fullmatch(pattern):
        pattern = pattern.replace(" ", "")
    return normal_form(pattern.replace("*", _STAR))


def _expression(form: str) -> str:
    before, *rest = form.split(_STAR)
    expression: str = re2.escape(before)
    for number, literal in enumerate(rest, start=1):
        if "/" in before.partition("://")[2]:
            also = _IN_URL_PATH
        elif literal.startswith("@"):
            also = _BEFORE_AT_SIGN
        else:
            also = _AT_THE_END if number == len(rest) and not literal else ""
        expression += f"[{_ANYWHERE}{also}]*{re2.escape(literal)}"
        before += literal
    return expression
