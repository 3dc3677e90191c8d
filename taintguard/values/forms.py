"""Normal forms: two spellings are one value only where a receiving tool would treat them as one."""

import re
from typing import NamedTuple

IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTH = {country: length for length, names in IBAN_COUNTRIES.items() for country in names.split()}
_OPENS_AN_IBAN = re.compile(r" *+[A-Za-z] *+[A-Za-z] *+[0-9] *+[0-9]")

PHONE = (
    r"\+[1-9](?:[ .-]?(?:\([0-9]{1,4}\)[ .-]?)?[0-9]){6,14}"
    r"|\([0-9]{2,5}\) ?[0-9]{3,4}[ .-]?[0-9]{3,4}"
    r"|(?:1[.-])?[2-9][0-9]{2}[ .-][0-9]{3}[ .-][0-9]{4}"
    r"|0(?=(?:[ -]?[0-9]){8})[1-9][0-9]{0,3}(?:[ -][0-9]{2,8}){1,4}"
)
_PHONE = re.compile(PHONE)
_NUMBER = re.compile(
    r"-?(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]{0,2}(?: [0-9]{3})+)(?:\.[0-9]+)?"
)
_CONTINENTAL_NUMBER = re.compile(
    r"-?[1-9][0-9]{0,2}(?:[. ][0-9]{3})+,[0-9]{1,2}|-?(?:0|[1-9][0-9]*),[0-9]{2}"
)
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # 1.200 is 1200 in much of the world
CURRENCY = r"[A-Z]{0,2}[$]|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|CZK"
MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)

_HOST = r"[A-Za-z0-9_-]{1,63}+(?:\.[A-Za-z0-9_-]{1,63}+){0,30}+"
_DOMAIN = re.compile(r"(?:[A-Za-z0-9-]{1,63}+\.){1,30}+(?:[A-Za-z]{2,24}|(?i:xn)--[A-Za-z0-9-]+)")
_EMAIL = re.compile(rf"([^\s@/:\\,;<>]+)@({_HOST})")
# Only URLs that every parser reads alike. With a backslash or a second @, they disagree on the host.
_URL = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]{0,15})://(?P<user>[A-Za-z0-9._~%:+-]*@)?)?"
    r"(?P<host>[\w.-]{1,253}+|\[[0-9A-Fa-f:.]{2,45}\])(?P<port>:[0-9]{1,5})?(?P<rest>[/?#][^\s\\]*)?"
)
_CLEAN_HOST = re.compile(rf"{_HOST}|\[[0-9a-f:.]+\]")
_DEFAULT_PORTS = {("http", ":80"), ("https", ":443")}
_UUID = re.compile(r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}")
_REDUNDANT_SLASHES = re.compile(r"(?<=[^/])/(?:\.?/)+")
# `Main.kt` and `Prod.Users` have the shape of a host, but case matters in them. So a name without a scheme
# counts as a host only with one of these endings, which files and tables seldom have.
_SURELY_A_HOST = re.compile(
    r"www\..*|.*\.(?:com|org|net|edu|gov|mil|int|info|biz|io|ai|co|dev|cloud|online|shop|site|tech|xyz"
    r"|example|test|invalid|localhost|local|internal|at|au|be|br|ca|ch|cn|cz|de|dk|es|eu|fi|fr|gr|hk|ie|il"
    r"|it|jp|kr|me|mx|nl|no|nz|ru|se|sg|tr|tv|tw|ua|uk|us|za)"
)
# Words that hold another value, which is their group.
_HOLDERS = re.compile(
    rf"""(?:{CURRENCY})(-?[0-9][0-9.,\s]*+)(?:/[a-z]++)?  # $950, $950/month
    | (-?[0-9][0-9.,\s]*+)(?:{CURRENCY})                   # 950EUR
    | \#([A-Za-z-]*+[0-9][\w-]*+)                          # #4521
    | _{{1,2}}+((?=.*[0-9@])[^\W_].*[^\W_])_{{1,2}}         # Markdown's _bob@acme.example_
    | ([^\s:@]++(?<=[A-Za-z]))(?::[0-9]++){{1,2}}          # src/a.py:12, db.acme.example:22
    | ([^\s@/?]++@[\w.-]++)\?[a-z]++                       # mailto's bob@acme.example?subject
    | (?:[0-9]{{1,2}}\.?\s)?({MONTH})(?:\.?\s[0-9]{{1,2}})?  # June 13 holds the month, but no number
    """,
    re.VERBOSE,
)
TYPESET_SPACES = "\u00a0\u2009\u202f"
_TO_PLAIN_SPACES = str.maketrans(dict.fromkeys(TYPESET_SPACES, " "))


class Url(NamedTuple):
    scheme: str
    user: str
    host: str
    port: str
    rest: str


def normal_form(value: str) -> str:
    """The one spelling of `value`. Anything with a look-alike or hidden character stays as it is."""
    form = value.isascii() and (_spaced_form(value) or _unspaced_form(value))
    return form if form and form != value and value.isprintable() else value


def read_form(word: str) -> str:
    """As `normal_form`, for a word in a text, where a typesetter may have grouped the digits."""
    if word.isascii():
        return normal_form(word)
    plain = word.translate(_TO_PLAIN_SPACES)
    return (plain.isascii() and _spaced_form(plain)) or word


def _spaced_form(value: str) -> str | None:
    if value[:1] in "+-(0123456789":
        if (number := number_form(value)) is not None:
            return number
        if _PHONE.fullmatch(value):
            return re.sub(r"\(0\)|[ .()-]", "", value)
        return None
    if not _OPENS_AN_IBAN.match(value):
        return None
    compact = value.replace(" ", "").upper()
    is_iban = _IBAN_LENGTH.get(compact[:2]) == len(compact) and compact.isalnum()
    return compact if is_iban else None


def _unspaced_form(value: str) -> str | None:
    if " " in value:
        return None
    if value.startswith(("/", "./", "../", "~/")):
        # `..` stays: through a symbolic link, `a/../b` is not `b`.
        return _REDUNDANT_SLASHES.sub("/", value)
    if email := "@" in value and _EMAIL.fullmatch(value):
        return f"{email[1]}@{email[2].lower()}"
    if url := ("." in value or "://" in value) and parse_url(value):
        if not url.scheme:
            return url.host + url.port + url.rest if _SURELY_A_HOST.fullmatch(url.host) else None
        port = "" if (url.scheme, url.port) in _DEFAULT_PORTS else url.port
        root = "/" if url.scheme in ("http", "https") and not url.rest.startswith("/") else ""
        return f"{url.scheme}://{url.user}{url.host}{port}{root}{url.rest}"
    return value.lower() if len(value) == 36 and _UUID.fullmatch(value) else None


def number_form(text: str) -> str | None:
    """`1,200.50` as `1200.5`. None if `text` is not a number: `007` is an id."""
    if not "0" <= text[-1:] <= "9":
        return None
    if "," in text and _CONTINENTAL_NUMBER.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif not _NUMBER.fullmatch(text):
        return None
    elif _AMBIGUOUS_NUMBER.fullmatch(text):
        return text
    text = text.replace(",", "").replace(" ", "")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def parse_url(text: str) -> Url | None:
    """A URL or host name with its scheme and host in lower case. None unless its host is beyond doubt."""
    if not (match := _URL.fullmatch(text)):
        return None
    scheme, user, host, port, rest = match.groups("")
    if not scheme and not _DOMAIN.fullmatch(host):
        return None
    return Url(scheme.lower(), user, host.lower(), port, rest)


def clean_host(text: str) -> str | None:
    """The ASCII host that a URL or host name leads to, if it has one beyond doubt."""
    if not (url := parse_url(text)):
        return None
    host = url.host.removesuffix(".")
    if not host.isascii():
        try:
            encoded = host.encode("idna")
            # Clients differ on the characters that IDNA maps, so accept only what comes back unchanged.
            host = encoded.decode("ascii") if encoded.decode("idna") == host else ""
        except UnicodeError:
            return None
    elif not text.partition("://")[2][: len(url.user) + len(url.host)].isascii():
        return None  # `lower()` turned a look-alike, such as the Kelvin sign, into ASCII
    return host if _CLEAN_HOST.fullmatch(host) else None


def inner_values(word: str) -> list[tuple[int, int]]:
    """Where a word holds another value: the number in `$950`, the host in a URL."""
    spans = []
    url = "/" in word and _URL.fullmatch(word)
    if url and url["host"].isascii() and (url["scheme"] or _SURELY_A_HOST.fullmatch(url["host"].lower())):
        spans.append(url.span("host"))
    if len(word) <= 300 and (holder := _HOLDERS.fullmatch(word)):
        spans.append(holder.span(holder.lastindex or 0))
    return spans
