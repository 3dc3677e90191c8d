"""The patterns in a policy: for origins, tools and values."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import re2

from taintguard.errors import PolicyError
from taintguard.labels import PRINCIPAL, USER, is_folded, kind_of
from taintguard.values.disguises import is_hidden, unveil
from taintguard.values.forms import clean_host, normal_form
from taintguard.values.links import links_in
from taintguard.values.words import split

_STAR = "zz-star-zz"  # stands in for `*` while a pattern is put in normal form
# What `*` matches: nothing that could start another address, host or path segment.
_ANYWHERE = r"\pL\pN_.+~'=\-"
_BEFORE_AT_SIGN = "&"
_AT_THE_END = ":()"
_IN_URL_PATH = ":()%?&#"
_ACCOUNT_OR_PHONE = re.compile(r"(?:[A-Z]{2}[0-9]{2}[A-Z0-9 ]*|\+[0-9 ]+)\*")
_CLIMBS = re.compile(r"(?:^|[/\\])(?:\.|%2e){2}(?:$|[/\\?#;])|%2f|%5c", re.IGNORECASE)
_MAX_VALUE = 8192
_SEPARATORS = re.compile(r"[/\\](?:\.?[/\\])*+")
_URL_OPENING = re.compile(r"(?:https?:[/\\]*+|[a-z][a-z0-9+.-]{0,15}://|[/\\]{2})(?=\S)", re.IGNORECASE)
# Clients read `2130706433`, `0x7f.1` and `[::ffff:7f00:1]` as 127.0.0.1.
_ODD_ADDRESS = re.compile(r"\[.*|(?!(?:(?:0|[1-9][0-9]{0,2})(?:\.|$)){4}$)(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")


class OriginPattern:
    """`web` matches `web` and `web:anything`; `*` is a wildcard."""

    def __init__(self, text: str) -> None:
        # A host in an origin is in lower case.
        self.text = text.lower() if text.startswith("web:") and "." in text else text
        self._glob = _glob(self.text)

    @property
    def specificity(self) -> tuple[int, bool]:
        return len(self.text.replace("*", "")), "*" not in self.text

    def matches(self, origin: str) -> bool:
        subject = origin if ":" in self.text else kind_of(origin)
        return fnmatchcase(subject, self._glob) if "*" in self.text else subject == self.text

    def may_match(self, origin: str) -> bool:
        """For where a match restricts: in any case, and a bare kind may have had any name."""
        if is_folded(origin):  # among principals may be the reader's own
            kinds = [kind_of(origin)] + [USER] * (kind_of(origin) == PRINCIPAL)
            start, star, _ = kind_of(self.text).lower().partition("*")
            return any(kind.startswith(start) if star else kind == start for kind in kinds)
        if ":" in origin and ":" in self.text:
            return fnmatchcase(origin.lower(), self._glob.lower())
        return fnmatchcase(kind_of(origin), kind_of(self._glob))

    def keys_of(self, origin: str) -> tuple[bool]:
        return (self.may_match(origin),)


class ToolList:
    """Names of tools. `*` is a wildcard."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        self._globs = tuple(map(_glob, self.patterns))

    def __contains__(self, tool: str) -> bool:
        return any(fnmatchcase(tool, glob) for glob in self._globs)


class DenyList:
    """The reverse of `AllowList`: a match restricts, so case and disguise count for nothing."""

    def __init__(self, patterns: Iterable[str]) -> None:
        forms = {_form_of(pattern).casefold() for pattern in patterns}
        forms |= {form.removeprefix(f"{_STAR}.") for form in forms if _names_subdomains(form)}
        expressions = (".*".join(map(re2.escape, form.split(_STAR))) for form in forms)
        self._expression = _compile(f"(?s){'|'.join(expressions)}")

    def matches(self, value: str, *, is_host: bool = False) -> bool:
        plain = unveil(value).strip()
        if _CLIMBS.search(plain):
            return True  # it could lead anywhere
        path = _SEPARATORS.sub("/", f"{plain}/").removeprefix("./").removesuffix("/")  # `.env/.` is `.env`
        pieces = {*split(plain)[1::2], *links_in(plain), *re.sub(r"[\t\r\n]", "", plain).split()[:1]}
        spellings = {value, plain, path, f"{path}/" * plain.endswith(("/", "\\")), *pieces} - {""} or {""}
        openings = filter(None, map(_URL_OPENING.match, pieces))
        hosts = (
            {value} if is_host else {clean_host(f"https://{each.string[each.end() :]}") for each in openings}
        )
        if any(host is None or _ODD_ADDRESS.fullmatch(host) for host in hosts):
            return True
        spellings.update(filter(None, [*hosts, *(clean_host(each.rpartition("@")[2]) for each in spellings)]))
        spellings.update(filter(None, map(clean_host, pieces)))
        forms = {form.casefold() for each in spellings for form in (each, normal_form(each))}
        return any(self._expression.fullmatch(form.encode("utf-8", "replace")) for form in forms)


class AllowList:
    """Patterns that each match one whole value, in its normal form."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        forms = [_form_of(pattern) for pattern in self.patterns]
        self._literals = frozenset(form for form in forms if _STAR not in form)
        wildcards = "|".join(_expression(form) for form in forms if _STAR in form)
        self._wildcards = _compile(wildcards) if wildcards else None

    def matches(self, value: str) -> bool:
        form = normal_form(value)
        if form in self._literals:
            return True
        if self._wildcards is None or len(form) > _MAX_VALUE or _CLIMBS.search(form):
            return False
        if not form.isascii() and any(map(is_hidden, form)):
            return False
        return bool(self._wildcards.fullmatch(form) or self._wildcards.fullmatch(value))


def _compile(expression: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 64 << 20
    try:
        return re2.compile(expression, options)
    except re2.error:
        raise PolicyError("a list has too many patterns to compile; split it, or use a check") from None


def _glob(pattern: str) -> str:
    return re.sub(r"[?\[]", r"[\g<0>]", pattern)


def _names_subdomains(form: str) -> bool:
    """`*.evil.example`, unlike `*.pem`."""
    return form.startswith(f"{_STAR}.") and form.count(".") > 1


def _form_of(pattern: str) -> str:
    if _ACCOUNT_OR_PHONE.fullmatch(pattern):
        pattern = pattern.replace(" ", "")
    return normal_form(pattern.replace("*", _STAR))


def _expression(form: str) -> str:
    # A final `/**` is any path below. In `https://**`, it would be any host.
    if form.endswith(f"/{_STAR}{_STAR}") and not form.endswith(f"//{_STAR}{_STAR}"):
        name = f"[{_ANYWHERE}{_IN_URL_PATH if '://' in form else ''}]*"
        return f"{_expression(form.removesuffix(_STAR))}(?:/{name})*"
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
