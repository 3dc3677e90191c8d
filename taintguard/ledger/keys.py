"""Master keys, and the keys derived from each for one purpose apiece."""

import base64
import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from taintguard.errors import LedgerError, report

KEYS_VARIABLE = "TAINTGUARD_KEYS"
_NONCE_SIZE = 12


class Key:
    def __init__(self, master: bytes) -> None:
        def derive(purpose: bytes) -> bytes:
            return HKDF(SHA256(), length=32, salt=None, info=b"taintguard 1 " + purpose).derive(master)

        self.id = derive(b"key id")[:8].hex()
        self._fingerprints = HMAC(derive(b"fingerprints"), SHA256())
        self._values = HMAC(derive(b"value hashes"), SHA256())
        # SIV, because forks and restored machines share one key, and a repeated nonce must not be fatal.
        self._cipher = AESGCMSIV(derive(b"sealing"))

    def fingerprint(self, header: bytes, data: bytes) -> bytes:
        mac = self._fingerprints.copy()
        mac.update(header)
        mac.update(data)
        return mac.finalize()

    def value_hash(self, normal_form: str) -> str:
        mac = self._values.copy()
        mac.update(normal_form.encode("utf-8", "surrogatepass"))
        return mac.finalize()[:16].hex()

    def seal(self, data: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, data, context)

    def unseal(self, sealed: bytes, context: bytes) -> bytes | None:
        """None unless this key sealed exactly this for `context`."""
        try:
            return self._cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], context)
        except (InvalidTag, ValueError, TypeError):  # a tampered row can hold any type and length
            return None


class Keyring:
    """The keys of one process."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self.writing = keys[0]
        self.finding = list(keys)  # each under which a row may be addressed, the writing one first
        self._sealing = {key.id: key for key in keys}

    def sealer(self, key_id: str) -> Key | None:
        """The key that opens a row, if this process has it."""
        return self._sealing.get(key_id)


def load_keys(key_file: Path, known_ids: Sequence[str]) -> list[Key]:
    """The keys for a ledger that has used `known_ids`. The first one writes; all of them read."""
    if text := os.environ.get(KEYS_VARIABLE, "").strip():
        keys = _parse(text, KEYS_VARIABLE)
    elif known_ids and not key_file.exists():
        keys = []  # a new key would only hide the loss of the old one
    else:
        keys = _parse(_read_or_create(key_file), str(key_file))
    missing = set(known_ids) - {key.id for key in keys}
    remedy = f"Put the ledger's key in {KEYS_VARIABLE}, or copy its key file to {key_file}."
    if known_ids and missing == set(known_ids):
        given = "none of the keys supplied is its own" if keys else "no key was supplied"
        raise LedgerError(f"The ledger is already in use, and {given}. {remedy}")
    if missing:
        report(f"{len(missing)} of the ledger's keys are missing, so their labels read as unknown. {remedy}")
    return keys


def _parse(text: str, source: str) -> list[Key]:
    masters = [_decode(word) for word in re.findall(r"[^\s,]+", text)]
    if not masters or None in masters:
        raise LedgerError(
            f"{source} must hold keys of 32 bytes in base64 or hex, newest first, with commas between. "
            "`openssl rand -base64 32` makes one."
        )
    return [Key(master) for master in dict.fromkeys(masters) if master]


def _decode(word: str) -> bytes | None:
    if re.fullmatch(r"[0-9A-Fa-f]{64}", word):
        return bytes.fromhex(word)
    if re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", word):
        return base64.urlsafe_b64decode(word[:43] + "=")
    return None


def _read_or_create(path: Path) -> str:
    if not path.exists():
        _create(path)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        report(f"Other users can read the key file, and so forge labels. Run: chmod 600 {path}")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _create(path: Path) -> None:
    """Linking a finished file into place lets one process win, and shows nobody half a key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".key-")  # mode 0600
    try:
        with open(descriptor, "wb") as file:
            file.write(base64.b64encode(secrets.token_bytes(32)) + b"\n")
            file.flush()
            os.fsync(descriptor)
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)
