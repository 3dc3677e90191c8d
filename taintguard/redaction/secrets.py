"""Finding secrets in text. RE2 keeps the time linear, whatever an attacker writes."""

import re
import string
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import re2

from taintguard.redaction.names import SECRET_WORD, holds_bare_secret, holds_secret, is_stand_in
from taintguard.redaction.tokens import TOKENS, TOKENS_IN_CONTEXT
from taintguard.values.places import Span

_Match = Any  # re2 has no type annotations

_QUOTED = (
    r'''"""[^"\n]+"""|'''
    + r"""\\"(?:[^"\\\n]|\\[^"\n])*\\"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`"""
)
_TEMPLATE = r"\$?\{\{[^{}\n]*\}\}|\$\{[^{}\n]*\}|\$\([^()\n]*\)|<[^<>\n]*>|\[redacted\]"
_BARE = r"""[^\s"'`=\\{\[](?:[^\s"'`\\]|'[A-Za-z0-9])*|\{\w+\}"""
_NAME_END = r"""(?:\\?["']|\*\*)?\]?"""
_MAYBE_PARAMETER = re.compile(rb"[&;]([\w\x80-\xff.-]{1,160})=")  # in bytes, which have no letters past ASCII
_MAX_RUN_TOGETHER = 4  # each costs another pass over the value
_URL_SAFE = f"{string.ascii_letters}{string.digits}-_".encode()
_BLOB_LENGTH = 400  # longer than a name with a token after it
_PEM_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_PEM_END = re.compile(rf"-----(?:END|(BEGIN)) {_PEM_LABEL}".encode())
_PEM_BODY = re.compile(rb"(?:(?:\s|\\[nr])*+(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info): [\w,-]++))++")
_PEM_LAST_LINE = re.compile(rb"(?:\r?\n|\\n)[A-Za-z0-9+/=]++(?=[\r\n\"]|\Z)")


class _Rule(NamedTuple):
    pattern: str
    judge: Callable[[_Match], Span | None]


def _text(match: _Match, group: int) -> str:
    return bytes(match.group(group) or b"").decode("utf-8", "surrogatepass")


def _unless_stand_in(match: _Match) -> Span | None:
    return None if is_stand_in(_text(match, 1)) else match.span(1)


def _url_password(match: _Match) -> Span | None:
    is_port_and_query = re.match(r"[0-9]{1,5}(?:/|[?#]\w+=)", _text(match, 1))
    return None if is_port_and_query else _unless_stand_in(match)


def _token(match: _Match) -> Span | None:
    token = _text(match, 1)
    is_mask = len(token) <= 200 and re.fullmatch(r"[\w.-]{0,14}?[xX]{12,}", token)
    return None if is_mask or _is_inside_blob(match.string, match.start(1)) else match.span(1)


def _is_inside_blob(data: bytes, at: int) -> bool:
    """Long URL-safe base64, such as a model's encrypted reasoning, can hold `-sk-` by chance."""
    before, after = data[max(0, at - _BLOB_LENGTH) : at], data[at : at + _BLOB_LENGTH]
    outside = len(before.rstrip(_URL_SAFE)) + len(after.lstrip(_URL_SAFE))
    return before[-1:] in (b"-", b"_") and len(before) + len(after) - outside >= _BLOB_LENGTH


def _private_key(match: _Match) -> Span | None:
    text, start = match.string, match.end()
    end = _PEM_END.search(text, start)
    if end and not end[1]:
        has_body = re.search(rb"[A-Za-z0-9+/]{12}", text[start : end.start()])
        return (match.start(), end.end()) if has_body else None
    if not (body := _PEM_BODY.match(text, start)):  # cut off before its end: take what there is of it
        return None
    return match.start(), (_PEM_LAST_LINE.match(text, body.end()) or body).end()


def _bearer(match: _Match) -> Span | None:
    value = _text(match, 1)
    is_word = re.fullmatch(r"[A-Za-z][a-z_-]*|[A-Z_]+", value) and len(value) < 24
    return None if is_word else _unless_stand_in(match)


def _header(match: _Match) -> Span | None:
    value = _text(match, 2)
    if is_stand_in(value) or re.fullmatch("(?i)bearer|basic|token|negotiate", value):
        return None
    is_credential = match.group(1) or holds_bare_secret("token", ":", value)
    return match.span(2) if is_credential else None


def _later_parameters(match: _Match) -> Iterator[re.Match[bytes]]:
    """Each `&name=` in an assignment's value. Any other `&` may be part of a password."""
    found = _MAYBE_PARAMETER.finditer(match.string, *match.span(3))
    return (each for each in found if re.fullmatch(r"[\w.-]{1,40}", _text(each, 1)))


def _assignment(match: _Match) -> Span | None:
    name, separator, value = _text(match, 1), _text(match, 2), _text(match, 3)
    start, end = match.span(3)
    if quote := re.match(r"""[bfr]?(\\"|"{3}|["'`])""", value):
        closing = len(quote[1]) if value.endswith(quote[1]) else 0  # `b'...` may have been cut off
        start, end, value = start + quote.end(), end - closing, value[quote.end() : len(value) - closing]
        # In `print("token: " + token + "!")` the first quote closes a string.
        is_code = re.match(r" |\)|, |\+\w+\+|\.format", value)
        return (start, end) if not is_code and holds_secret(name, value) else None
    if "[" in separator or (separator == " " and value[0] == "-"):  # a list in code, or the next flag
        return None
    bare = value if is_stand_in(value) else value.rstrip(".,;:)]}")
    if separator == "=" and (parameter := next(_later_parameters(match), None)):
        bare = match.string[start : parameter.start()].decode("utf-8", "surrogatepass")
    if not holds_bare_secret(name, separator, bare):
        return None
    return start, start + len(bare.encode("utf-8", "surrogatepass"))


def _spoken_password(match: _Match) -> Span | None:
    value = _text(match, 2)
    start, end = match.span(2)
    if value[0] in "\"'`":
        return None if is_stand_in(value[1:-1]) else (start + 1, end - 1)
    bare = value.rstrip(".,;:)")
    ends_sentence = bare != value or match.string[end : end + 1] in b"\r\n"
    is_word = re.fullmatch(r"[A-Za-z][a-z-]*[!?]?|[0-9]{1,3}", bare)
    if (is_word and not (match.group(1) and ends_sentence)) or not holds_bare_secret("password", ":", bare):
        return None
    return start, end - (len(value) - len(bare))


_RULES = (
    # An escape such as \n, %20 or a terminal's colour code ends a word as a space does.
    *(_Rule(rf"(?:^|[^A-Za-z0-9]|\\[nrt]|%[0-9A-F]{{2}}|\[[0-9;]*m)({token})", _token) for token in TOKENS),
    *(_Rule(token, _token) for token in TOKENS_IN_CONTEXT),
    _Rule(f"-----BEGIN {_PEM_LABEL}", _private_key),
    _Rule(r"""://[^\s:/?#"<>\[]*:([^\s/"<>]+|[^\s@"<>]{1,200})@[\w\[]""", _url_password),
    _Rule(r"""\bcurl [^\n]*?(?:-u|--user) +["']?[\w.@-]+:([^\s"'\\]+)""", _unless_stand_in),
    _Rule(rf"(?i)<[\w:-]*(?:{SECRET_WORD})>([^<>\s]+)</", _unless_stand_in),
    _Rule(r"(?i)\bbearer +([A-Za-z0-9._~+/-]{7,}[A-Za-z0-9_~+/-]=*)", _bearer),
    _Rule(
        rf"""(?i)authorization{_NAME_END}[ \t]*[:=][ \t]*(?:(?:\[[ \t]*|[bf])?\\?["'`])?"""
        r"(bearer +|basic +|token +|bot +|api-?key +|negotiate +|ntlm +|key +|ssws +|splunk +|dpop +)?"
        rf"""((?:digest|oauth|aws4-hmac-sha256) +\w+=[^\r\n']+|{_TEMPLATE}|[^\s"'`\\,;]+)""",
        _header,
    ),
    _Rule(r"(?i)\bcookie:[ \t]*([\w.-]+=[^\r\n\"'\\]+)", _unless_stand_in),
    _Rule(
        rf"(?i)([\w.-]*(?:{SECRET_WORD})){_NAME_END}"
        r"((?:: ?[A-Za-z]+(?: \| None)? )?[ \t]*(?::=|=>|[:=])(?:\*\*)?[ \t]*(?:\[[ \t]*)??)"
        rf"([bfr]?(?:{_QUOTED})|{_TEMPLATE}|{_BARE})",
        _assignment,
    ),
    _Rule(rf"(?i)(--[\w-]*(?:password|token|api-key|secret))( )({_QUOTED}|{_TEMPLATE}|{_BARE})", _assignment),
    _Rule(
        r"(?i)\b((?:my|our|his|her|their) (?:\w+ )?)?"
        r"pass(?:word|phrase|code)(?: for [\w.@-]+)? (?:is|was):? +"
        rf"({_QUOTED}|[^\s\"'`]+)",
        _spoken_password,
    ),
)


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # bytes as they are, valid UTF-8 or not
    options.log_errors = False
    return options


@cache
def _screen() -> Any:
    """All rules in one pass, which says which are worth running."""
    screen = re2.Set.SearchSet(_options())
    for pattern in (*(rule.pattern for rule in _RULES), "^"):
        screen.Add(pattern.encode())
    screen.Compile()
    return screen


@cache
def _compiled(number: int) -> Any:
    return re2.compile(_RULES[number].pattern.encode(), _options())


def find_secrets(data: bytes) -> list[Span]:
    """Where the secrets are in UTF-8 text. Spans may overlap."""
    spans: list[Span] = []
    # The last pattern always matches. RE2 reports a failure as no match at all, and then every rule runs.
    for number in _screen().Match(data) or range(len(_RULES)):
        if number < len(_RULES):
            spans += _apply(number, data)
    return spans


def _apply(number: int, data: bytes) -> Iterator[Span]:
    pattern, judge = _compiled(number), _RULES[number].judge
    for match in pattern.finditer(data):
        swallowed = _swallowed_by(match, pattern) if judge is _assignment else ()
        yield from filter(None, map(judge, chain([match], swallowed)))


def _swallowed_by(match: _Match, pattern: Any) -> Iterator[_Match]:
    """A bare value runs on to the next space, through any assignments on the way."""
    inner = match
    for _ in range(_MAX_RUN_TOGETHER):  # as in `token=get(),password="..."`
        if not (inner := pattern.search(match.string, inner.start(3))) or inner.start() >= match.end():
            break
        yield inner
    # A query may have any number. Each is searched alone, which keeps the time linear.
    names = list(_later_parameters(match))
    for name, following in pairwise(names):
        yield from pattern.finditer(match.string, name.start(), following.end())
    if names and (last := pattern.search(match.string, names[-1].start())):  # its value may be quoted
        yield last
