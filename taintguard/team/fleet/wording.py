"""When two texts are the same lesson. docs/fleet.md states the measure, which is part of the format."""

import hashlib
import json
import unicodedata

_FILLERS = frozenset({"a", "an", "the", "please", "always"})
_QUOTES = "\"'`\u201c\u201d\u2018"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def form_of(text: str) -> str:
    """Equal for near-identical texts. A key and not a distance, so that no look-up compares pairs."""
    words: list[str] = []
    for token in unicodedata.normalize("NFC", text).replace("\u2019", "'").split():
        word = token.lstrip(_QUOTES + "(").rstrip(_QUOTES + ").,;:!?")
        is_prose = word.replace("'", "").isalpha() and (word.istitle() or word[1:] == word[1:].lower())
        is_letter = word == "A" and bool(words)  # as in "plan A"
        word = word.lower() if is_prose else word
        is_negated = words[-1:] in (["not"], ["never"]) or (bool(words) and words[-1].endswith("n't"))
        if word and (word not in _FILLERS or is_letter or (word == "always" and is_negated)):
            words.append(word)
    return digest(words)
