"""Finding whatever a mail or chat client might turn into a link.

A missed link would go out unjudged, so this errs towards finding too many, and towards taking too much with
each: a link is traced whole, and any text added to it makes it another value.
"""

import html
import re

from taintguard.values.disguises import unveil
from taintguard.values.forms import clean_host, parse_url

# Markup inside which a link goes on past a space, or ends before one.
_TARGET = re.compile(
    r"""\b(?:href|src|srcset|action|poster|background)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')"""
    r"|\]\(\s*+<([^<>]*+)>"
    r"|<([a-z]{2,8}://[^\s<>|]++)(?:>|\|(?=[^<>]*+>))",
    re.IGNORECASE,
)
# Any attribute's value. A look-ahead, so that a decoy's quote hides nothing.
_QUOTED = re.compile(r"""=\s*+(?=(?:"([^"]*+)|'([^']*+)))""")
_DROPPED = re.compile(r"[\t\r\n]")  # by a browser, from anywhere in a URL
_OPENS_A_URL = re.compile(r"[\0- ]*+(?:[a-z]++:|[/\\]{2})", re.IGNORECASE)
_ENDS_MARKUP = re.compile(r"""[)\]>`"'|*]""")
_BREAK = re.compile(r"[ \t\r\n<]++|\]\(")
_SCHEME = re.compile(
    r":[/\\]{2}|(?<![\w:/])[/\\]{2}\w|\b(?:https?|ftp|file|data|javascript|mailto|tel|sms):[^\s*_]"
    r"|(?<![0-9])[0-9]{1,3}(?:\.[0-9]{1,3}){3}",
    re.IGNORECASE,
)
_DOMAIN = re.compile(r"[^\W_]\.[^\W\d_]{2}")
_ASCII_DOMAIN = re.compile(r"[^\s.]\.[A-Za-z]{2}")
# Endings that no top-level domain has. `.md`, `.py`, `.sh` and `.zip` are such domains.
_FILE_NAME = re.compile(
    r"/?[\w-]++(?:/[\w-]++)*+\.(?:docx?|xlsx?|pptx?|pdf|txt|csv|json|toml|ya?ml|xml|html|log|png|jpe?g|gif|js|ts)",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"""(?:[\w\s]*+[>(\[{"'`*|\u2018\u201c\uff08\uff1a,=]++|(?!(?i:\w*script|data):)[A-Za-z]++:(?![/\\])"""
    r"|/\w++>|_++|!|[\u3040-\u9fff]++(?=https?://))*+"
)
_CLOSERS = ".,;:!?)]}>\"'`*_|\u2019\u201d\u3002\uff09\uff0c"
_MAX_CLOSERS = 4  # a longer run could spell a message


def links_in(text: str) -> list[str]:
    targets = [target for match in _TARGET.finditer(text) for target in match.groups() if target]
    chunks = [chunk for chunk in _BREAK.split(_TARGET.sub(" ", text)) if not chunk.isalpha()]
    links = [target.removeprefix("mailto:") for target in targets if _is_link(re.sub(r"\s", "", target))]
    broken = [value for pair in _QUOTED.findall(text) if _DROPPED.search(value := "".join(pair))]
    links += [value for value in broken if _OPENS_A_URL.match(_as_parsed(value)) and _is_link(value)]
    return links + [link for chunk in chunks if (link := _link_in(chunk))]


def web_host(link: str) -> str | None:
    """`file://a.example/` and `javascript://a.example/` do not lead to that host."""
    url = parse_url(link)
    return clean_host(link) if url and url.scheme in ("", "http", "https", "ws", "wss") else None


def carries_another(link: str) -> bool:
    """Markup may end the link early, and what follows is then a link to anywhere."""
    return any(map(_is_link, _ENDS_MARKUP.split(link, maxsplit=1)[1:]))


def _as_parsed(text: str) -> str:
    return _DROPPED.sub("", html.unescape(text))


def _link_in(chunk: str) -> str | None:
    if not _is_link(chunk):
        return None
    link = _LEAD_IN.sub("", chunk, count=1)
    for _ in range(_MAX_CLOSERS):
        if link[-1:] in _CLOSERS and not (link.endswith(")") and link.count("(") >= link.count(")")):
            link = link[:-1]
    if _FILE_NAME.fullmatch(link) and not _SCHEME.search(unveil(chunk)):
        return None
    return link if _is_link(link) else chunk


def _is_link(text: str) -> bool:
    plain = unveil(text := _as_parsed(text))
    return bool(_DOMAIN.search(text) or _ASCII_DOMAIN.search(plain) or _SCHEME.search(plain))
