"""Which field names hold a secret, and which values are only standing in for one."""

import re
from functools import lru_cache

# RE2 and `re` both read this. It is the end of a name: `db_password`, `clientSecret`, `X-Api-Key`.
SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase|code)s?|pwd|(?:db|smtp|mail|ftp|redis|admin|root|user)_?pass|secrets?|token"
    r"|credentials?|cookie"
    r"|(?:api|access|secret|private|account|signing|encryption|master|auth|license|subscription)[ _-]?keys?)"
    r"(?:[_-]?(?:[0-9]|prod|production|staging|dev|test|base|string|value|confirm|confirmation))?"
)
_SECRET_NAME = re.compile(rf"(?:{SECRET_WORD}|^(?:proxy_|http_|x_)?authorization|^pass)$")
_SIGN_OF_SECRET_NAME = re.compile("pass|pwd|secret|token|credential|cookie|key|authorization")  # each has one
_NOT_SECRET_NAME = re.compile(
    r"(?:^|_)(?:next|prev|previous|page|continuation|cursor|sync|pagination|resume|idempotency|cancellation"
    r"|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last|max|min|per|top|has|is|favou?rite)_"
    r"(?:page_)?(?:token|secret|password|cookie)$"
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")

_STAND_IN = re.compile(
    r"""
      \[redacted\] | <[^<>]*> | \[[A-Za-z _-]*\]
    | \$\{.*\} | \$\(.*\) | \$[A-Z_][A-Z0-9_]* | \$[a-z_]+ | \{\{.*\}\} | \{[\w.\[\]'"]*\}
    | %\(\w+\)s | %s | %[A-Z_]+%
    | [\w-]{0,12}(?:\*{3,}|[xX]{4,}|\u2022{3,}|\.{3}|\u2026)[*xX\u2022.-]*\w{0,4}
    | (?i:(?:your|insert|enter)[_ -][a-z_ -]+ | none | null | nil | true | false | undefined | redacted | n/a)
    | include | omit | same-origin
    | \W{0,3}
    """,
    re.VERBOSE,
)
_SCHEME = re.compile(r"(?i:bearer|basic|token) +")
_CODE = re.compile(
    r"""
      [A-Za-z_][\w.]*[(\[].*                        # a call or a subscript
    | [A-Za-z_]+(?:\.[A-Za-z_]\w*)+                 # settings.token
    | _*[A-Za-z]+(?:_[A-Za-z]+)+ | _[a-z]+          # next_token
    | [a-z]+(?:[A-Z][a-z]{2,})+ | [A-Z][a-z]+Token  # nextToken, CancellationToken
    | (?i:[a-z0-9]+_(?:token|key|secret|password))  # oauth2_token
    | \$\w+(?:->\w+)+ | :[a-z_]+                    # $this->token, a query's :password
    | pw | str | [Ss]tring | int | bytes | bool | SecretStr | await | new | lambda | self | value
    | password | passwd | pwd | secret | token | key
    """,
    re.VERBOSE,
)
_ORDINARY_WORD = re.compile(
    r"(?i:the|an?|is|to|or|and|must|should|flag|option|not|too|please|see|ask|use|same|required|optional|expired|invalid|incorrect|wrong"
    r"|correct|changed|reset|missing|empty|unknown|weak|strong|secure|safe|hidden|yes|no|set|unset|ok|result)"
)


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub("[ .-]", "_", _CAMEL_HUMP.sub("_", name)).lower()


def is_secret_name(name: str) -> bool:
    if not _SIGN_OF_SECRET_NAME.search(name[-80:].lower()):
        return False
    name = _snake_case(name[-80:])
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def name_within(outer: str, inner: str) -> str:
    """The name that decides for field `inner` of `outer`: in {"passwords": {"bob": ...}}, the outer one."""
    is_neutral = inner in ("value", "values", "data", "current", "new", "old")
    is_collection = outer[-1:] in "sS" and _snake_case(outer[-80:]).endswith(
        ("passwords", "secrets", "api_keys")
    )
    return outer if is_neutral or is_collection else inner


def names_next_entry(first: str, second: str) -> bool:
    """Whether two entries are a header and its value, and not two names such as ("token", "user")."""
    return is_secret_name(first) and ("-" in first or not re.fullmatch("[a-z_]*", second))


def is_password_name(name: str) -> bool:
    """A person chose what this holds, so it may look like any word or number."""
    return bool(re.search("pass(?!$)|pwd|_pass", name[-24:], re.IGNORECASE))


def is_stand_in(value: str) -> bool:
    """A mask, a template or a blank, such as `****`, `${API_TOKEN}` or `Bearer <token>`."""
    if scheme := _SCHEME.match(value):
        value = value[scheme.end() :]
    return len(value) <= 200 and bool(_STAND_IN.fullmatch(value))


def holds_secret(name: str, value: str) -> bool:
    """Whether a whole value, in quotes or in a field, is a secret because of its name."""
    if name.lower() == "pass" and value.isalpha():  # a test's result, more often than not
        return False
    is_path = name.lower().endswith(("pwd", "credentials")) and value.startswith(("/", "~/", "./"))
    return is_secret_name(name) and not is_path and not is_stand_in(value)


def holds_bare_secret(name: str, separator: str, value: str) -> bool:
    """As `holds_secret`, for a value without quotes, which may be code or the next word of a sentence."""
    if not holds_secret(name, value):
        return False
    if separator == "=" and name.isupper():  # an environment variable
        return value != name and not re.match(r"[A-Za-z_][\w.]*[(\[]", value)
    if (len(value) <= 200 and _CODE.fullmatch(value)) or _ORDINARY_WORD.fullmatch(value):
        return False
    if is_password_name(name):
        return True
    if value.isalpha():
        return len(value) >= (8 if separator == "=" or "_" in _snake_case(name) else 16)
    return len(value) >= 6


def key_marks_secret(key: str, text: str) -> bool:
    """For a store's key: "db_password" names a field, but "secret" may only be the title of a note."""
    return is_secret_name(key) and (" " not in text or ("_" in key and len(text) <= 64))
