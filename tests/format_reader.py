"""A reader of format 1 that follows docs/format.md, and shares no code with taintguard."""

import hmac
import json
from decimal import Decimal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV


def utf8(text):
    return text.encode("utf-8", "surrogatepass")


def text_of(scalar):
    if isinstance(scalar, float):
        digits = format(Decimal(repr(scalar)), "f").removesuffix(".0")
        return digits.lower().replace("infinity", "inf")
    return scalar if isinstance(scalar, str) else json.dumps(scalar)


def parts_of(item):
    return [part for key in sorted(item) for part in (key, item[key])] if isinstance(item, dict) else item


def canonical(item):
    if isinstance(item, list | dict):
        opening, closing = "[]" if isinstance(item, list) else "{}"
        return opening + "".join(map(canonical, parts_of(item))) + closing
    if item is None:
        return "z"
    return f"{'s' if isinstance(item, str) else 'n'}{len(text_of(item))}:{text_of(item)}"


def leaves(item, levels=4):
    if isinstance(item, list | dict):
        return [leaf for part in parts_of(item) for leaf in leaves(part, levels)]
    if item is None:
        return []
    text = text_of(item)
    try:
        inner = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=lambda pairs: [*map(list, pairs)])
    except ValueError:
        return [text]
    return [text, *leaves(inner, levels - 1)] if levels and isinstance(inner, list | str) else [text]


def as_key(key):
    return key if isinstance(key, list | dict) else text_of(key)


def places_in(claim, item, key=None):
    """Each as its text, its proven and suspected origins, and its echoes."""
    texts = leaves(item) + ([] if key is None else leaves(as_key(key)))
    return [
        [texts[leaf][start:end], *claim["provenances"][at], muted and [texts[leaf][a:b] for a, b in muted]]
        for leaf, start, end, at, muted in claim["places"]
    ]


class Reader:
    """For one master key. A row is a dict of its columns."""

    def __init__(self, master):
        self._secret = hmac.digest(bytes(32), master, "sha256")
        self.key_id = self.derive("key id")[:8].hex()

    def derive(self, purpose):
        return hmac.digest(self._secret, f"taintguard 1 {purpose}\1".encode(), "sha256")

    def mac(self, *parts):
        return hmac.digest(self.derive("fingerprints"), utf8("\0".join(parts)), "sha256")

    def value_hash(self, normal_form):
        return hmac.digest(self.derive("value hashes"), utf8(normal_form), "sha256")[:16].hex()

    def fingerprint(self, store, item):
        return self.mac(f"item {len(leaves(item))}", store, canonical(item))

    def address(self, store, item, key=None, claim_json=None):
        if key is None:
            return self.fingerprint(store, item) + b"u" + self.mac("claim", store, claim_json)[:16]
        return self.fingerprint(store, item) + b"k" + self.mac("key", store, canonical(as_key(key)))[:16]

    def unseal(self, table, row):
        """None if it does not open."""
        if table == "records":
            context = b"record 1 " + row["address"]
        elif table == "events":
            context = utf8("event 1 {run_id} {number} {at} {kind}".format_map(row))
        else:
            context = utf8(f"cell 1 {row['kind']} {row['expires_at'] or 0} ") + row["address"]
        if (row["version"], row["key_id"]) != (1, self.key_id):
            return None
        try:
            return AESGCMSIV(self.derive("sealing")).decrypt(row["sealed"][:12], row["sealed"][12:], context)
        except (InvalidTag, ValueError):
            return None

    def records_of(self, rows, store, item, key=None):
        """Empty if the item is unknown."""

        def under(prefix):
            return [row for row in rows if row["address"].startswith(prefix)]

        start = self.fingerprint(store, item)
        found = under(start) if key is None else under(self.address(store, item, key)) or under(start + b"u")
        try:
            records = [json.loads(self.unseal("records", row) or "") for row in found]
            for record in records:
                places_in(record["claim"], item, key)
        except (ValueError, LookupError):
            return []
        return records if all(record["id"] for record in records) else []
