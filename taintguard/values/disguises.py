"""Generous reading, for naming a suspect or spotting an echo. Nothing here ever grants trust."""

import html
import re
import unicodedata
from urllib.parse import unquote

import re2

RUN = re.compile(r"[^\W_]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_ESCAPE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|x([0-9A-Fa-f]{2})|[nrt])")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")
_MARKUP = re.compile(r"</?(?:b|i|u|em|strong|span|wbr)\b[^<>]{0,200}+>|<!--[^<>]{0,200}+>")
_SPELT_OUT = re.compile(r" ?[\[(](at|dot|\.)[\])] ?", re.IGNORECASE)
_SCATTERED = re.compile(
    r"\b(?:[A-Za-z]{2}[0-9]{2}(?:[-._/] ?[A-Za-z0-9]{1,4}\b){3,}+"  # DE89-3704-0044
    r"|\w(?: [^ ](?![^ ,.])){5,}+)"  # D E 8 9 3 7
)
_ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6}|[A-Za-z]{2,32});")
# Each of those disguises leaves one of these, and RE2 finds them all in one quick pass.
_SIGN_OF_DISGUISE = re2.compile(
    rb"(?i)%[0-9a-f]{2}|&[#a-z0-9]+;|\\[uxnrt]|<[/!a-z]|[\x00-\x08\x0e-\x1b\x7f]|[\[(](?:at|dot|\.)[\])]"
    rb"|[a-z]{2}[0-9]{2}[-._/]|(?: [^ ]){5}"
)

# Cyrillic and Greek letters, dashes and stops that pass for ASCII.
_LOOK_ALIKES = dict(
    zip(
        "АВЕКМНОРСТХУІЈЅаеорсхуіјѕԁһԛԝΑΒΕΖΗΙΚΜΝΟΡΤΥΧονιαρıɡ‐‑‒–−。",  # noqa: RUF001
        "ABEKMHOPCTXYIJSaeopcxyijsdhqwABEZHIKMNOPTYXoviapig-----.",
        strict=True,
    )
)
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"


def is_hidden(character: str) -> bool:
    """Whether a character has no shape of its own: a control, a format code or a combining mark."""
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Mn", "Me") or character in _BLANK_LETTERS


def unveil(text: str) -> str:
    """`text` as a model would read it: escapes decoded, hidden characters gone, look-alikes plain."""
    is_plain = text.isascii() or all(_plain(each) == each for each in set(_NOT_ASCII.findall(text)))
    return (
        text if is_plain and not _SIGN_OF_DISGUISE.search(text.encode("ascii", "replace")) else _unveil(text)
    )


def _unveil(text: str) -> str:
    if "%" in text:
        text = unquote(text)
    if "&" in text:
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    if "\\" in text:
        text = _ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or "20", 16)), text)
    if "<" in text:
        text = _MARKUP.sub("", text)
    if not text.isascii():
        # One character at a time: normalising a long run of combining marks takes quadratic time.
        text = text.translate({ord(each): _plain(each) for each in set(_NOT_ASCII.findall(text))})
    if not text.isprintable():
        text = _CONTROL.sub("", text)
    if "[" in text or "(" in text:
        text = _SPELT_OUT.sub(lambda match: "@" if match[1].lower() == "at" else ".", text)
    return _SCATTERED.sub(_gather, text)


def _gather(match: re.Match[str]) -> str:
    return match[0].replace(" ", "") if match[0][1] == " " else _NOT_ALPHANUMERIC.sub(" ", match[0])


def _plain(character: str) -> str:
    if "\U000e0020" <= character <= "\U000e007e":  # invisible copies of ASCII, which models can read
        return chr(ord(character) - 0xE0000)
    if (digit := unicodedata.decimal(character, None)) is not None:
        return str(digit)
    parts = unicodedata.normalize("NFKD", character)
    return "".join(_LOOK_ALIKES.get(part, part) for part in parts if not is_hidden(part))


def squash(text: str) -> str:
    """Only the letters and digits of `text`, without case."""
    if not text.isalnum() or not text.isascii():
        text = _NOT_ALPHANUMERIC.sub("", text if text.isascii() else unveil(text))
    return text.casefold()
