"""Master keys, the keys derived from each for one purpose apiece, and those that one process holds."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from taintguard.errors import LedgerError
from taintguard.forks import HeldAcrossForks

KEYS_VARIABLE = "TAINTGUARD_KEYS"
SYNC_SECONDS = 0.5  # for how long a process may not have heard of a retirement
_NONCE_SIZE = 12


class Key:
    def __init__(self, master: bytes) -> None:
        def derive(purpose: bytes) -> bytes:
            return HKDF(SHA256(), length=32, salt=None, info=b"taintguard 1 " + purpose).derive(master)

        self._find_with(derive(b"key id")[:8].hex(), derive(b"fingerprints") + derive(b"value hashes"))
        # SIV, because forks and restored machines share one key, and a repeated nonce must not be fatal.
        self._cipher = AESGCMSIV(derive(b"sealing"))

    @classmethod
    def retired(cls, key_id: str, finding_subkeys: bytes) -> Self:
        """It finds what that key addressed, and opens nothing."""
        key = cls(os.urandom(32))
        key._find_with(key_id, finding_subkeys)
        return key

    def _find_with(self, key_id: str, subkeys: bytes) -> None:
        self.id, self.finding_subkeys = key_id, subkeys
        self._fingerprints, self._values = HMAC(subkeys[:32], SHA256()), HMAC(subkeys[32:], SHA256())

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


class Ring(NamedTuple):
    """A process's keys at one moment."""

    stamp: object = None  # of the key file
    held: tuple[Key, ...] = ()  # the masters that it was given
    sealers: Mapping[str, Key] = {}  # those of them that are not retired, the writing one first
    finding: tuple[Key, ...] = ()  # each under which a row may be addressed, the sealers first
    registered: tuple[str, ...] = ()
    retired: frozenset[str] = frozenset()  # by any row that says so: a forged one can only take trust away
    proven_retired: frozenset[str] = frozenset()  # by a row that a sealer opens
    missing: frozenset[str] = frozenset()  # the ledger's, that it has in no form

    @property
    def writing(self) -> Key:
        if not self.sealers:
            raise LedgerError("this process has only retired keys; give it the current one")
        return self.finding[0]

    @property
    def oldest(self) -> Key:
        """For the values' hashes inside sealed events, which must match from one key's time to the next."""
        return next((key for each in self.registered for key in self.finding if key.id == each), self.writing)

    def complete(self) -> Self:
        """For a search in which a row that cannot be found would pass for one that is not there."""
        if self.missing:
            raise LedgerError("this process lacks one of the ledger's keys; see `taintguard keys status`")
        return self


class Keyring(HeldAcrossForks):
    """The keys of one process, which follow its key file and the ledger's retirements."""

    def __init__(
        self, stamp: Callable[[], object], load: Callable[[Ring, float], Ring], timeout: float
    ) -> None:
        super().__init__()
        self._stamp, self._load, self._timeout = stamp, load, timeout
        self.ring = Ring()
        self._due = 0.0

    @property
    def writing(self) -> Key:
        return self.ring.writing

    @property
    def finding(self) -> tuple[Key, ...]:
        return self.ring.finding

    def sealer(self, key_id: str) -> Key | None:
        """The key that opens a row, if this process has it."""
        if key := self.ring.sealers.get(key_id):
            return key
        return self.follow(time.monotonic() + self._timeout).sealers.get(key_id)

    def is_current(self, ring: Ring) -> bool:
        return ring.stamp == self._stamp()

    def follow(self, deadline: float) -> Ring:
        """Before each use. The key file is watched by `stat`: a timer would leave a gap after a rotation."""
        if time.monotonic() < self._due and self.is_current(ring := self.ring):
            return ring
        return self.sync(deadline)

    def sync(self, deadline: float) -> Ring:
        """Ask the ledger too."""
        while True:
            due = time.monotonic() + SYNC_SECONDS
            loaded = self._load(before := self.ring, deadline)
            with self.lock:
                if self.ring is before:  # or another thread may know better
                    self.ring, self._due = before if loaded == before else loaded, due
                    return self.ring
