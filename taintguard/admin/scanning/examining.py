"""What the ledger says of a store's entries. Any doubt about its answer is an error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal, TypeAlias, get_args

from taintguard.admin.scanning.listing import Entry, name_of
from taintguard.calls import Blocking, Doing
from taintguard.errors import ContentError, LedgerError
from taintguard.labels import REVOKED, is_folded, mix
from taintguard.ledger import Ledger
from taintguard.ledger.records import Item
from taintguard.memory.known.key_value import under_key
from taintguard.memory.method import ABSENT, Found
from taintguard.memory.reading import Checked, look_up
from taintguard.memory.store import Store
from taintguard.values.content import holds_text, leaves_seen
from taintguard.values.places import MASK

State: TypeAlias = Literal["revoked", "damaged", "untrusted", "unlabelled", "trusted"]
STATES: tuple[State, ...] = get_args(State)  # an entry has the first that any of its items has


@dataclass(frozen=True, slots=True, kw_only=True)
class ScannedEntry:
    """One entry of a store, as a scan saw it. Its key, origins and text may be an attacker's words.

    Attributes:
        id: A keyed hash of its key and its exact content.
        key: For people: the parts of its key, with ``/`` between them and without secrets.
        text: If it was asked for. A field that holds a secret shows only as ``[redacted]``.
    """

    id: str
    key: str
    state: State
    origins: frozenset[str]
    has_secret: bool
    text: str | None = field(default=None, repr=False)


class Examined:
    def __init__(self, store: Store, entry: Entry, checked: Sequence[Checked]) -> None:
        self._store, self.entry, self.checked = store, entry, checked
        self.state: State = min(map(_state_of, checked), key=STATES.index, default="unlabelled")

    @cached_property
    def _items(self) -> list[Item | None]:
        return [item_of(self._store, found) for found in self.entry.found]

    @property
    def can_be_labelled(self) -> bool:
        return bool(self._items) and None not in self._items

    @property
    def is_surely_revoked(self) -> bool:
        return any(_is_surely_revoked(each) for each in self.checked if _state_of(each) == "revoked")

    @cached_property
    def id(self) -> str:
        parts = [name_of(self.entry.names).encode(errors="surrogatepass")]
        for found, item in zip(self.entry.found, self._items, strict=True):
            if item is None:
                parts.append(ascii(_leaves(found.shown)).encode())
            else:
                key = item.key.canonical if item.key else b""
                parts.append(b"%d:%b%b" % (len(key), key, item.content.canonical))
        data = b"".join(b"%d:%b" % (len(part), part) for part in sorted(parts))  # fields come in any order
        header = f"scan\0{self._store.name}\0".encode()
        return self._store.services.ledger.keys.writing.fingerprint(header, data)[:12].hex()

    def scanned(self, *, text: bool) -> ScannedEntry:
        key = name_of(self.entry.names)
        shown_key = self._store.services.redactor.redact(key)
        secrets = [_holds_secret(self._store, found) for found in self.entry.found]
        return ScannedEntry(
            id=self.id,
            key=shown_key,
            state=self.state,
            origins=mix(each.label_for(_writer(each)) for each in self.checked).origins,
            has_secret=any(secrets) or shown_key != key,
            text="\n".join(self._lines(secrets)) if text else None,
        )

    def _lines(self, secrets: Sequence[bool]) -> Iterator[str]:
        """Each field under its name, even an empty one, since adoption vouches for names too."""
        for found, has_secret in zip(self.entry.found, secrets, strict=True):
            reading = found.readings[0] if found.readings else None
            name = self._store.services.redactor.redact(self._field(reading.key if reading else ABSENT))
            content = [reading.content, reading.added] if reading else found.shown
            shown = MASK if has_secret else " | ".join(_leaves(content))
            if line := ": ".join(filter(None, [name, shown])):
                yield line

    def _field(self, key: Any) -> str:
        """The part of an item's key that comes after its entry's."""
        path, own = _parts([] if key is ABSENT else key), _parts(self.entry.names)
        start = next((path.index(part) + 1 for part in reversed(own) if part in path), 0)
        return "/".join(path[start:])


def _parts(key: Any) -> list[str]:
    is_nested = isinstance(key, list | tuple)
    return [part for each in key for part in _parts(each)] if is_nested else [name_of([key])]


def examine(store: Store, entries: Sequence[Entry], *, catch_up: bool = True) -> Doing[list[Examined]]:
    found = [found for entry in entries for found in entry.found]
    checked = iter((yield from check(store, found, catch_up=catch_up)))
    return [Examined(store, entry, list(islice(checked, len(entry.found)))) for entry in entries]


def check(store: Store, found: Sequence[Found], *, catch_up: bool = True) -> Doing[list[Checked]]:
    """Without `catch_up`, the revocations and keys are as fresh as for any read."""
    ledger = store.services.ledger
    if catch_up:
        (yield Blocking(partial(_catch_up, ledger))).unwrap()
    checked = yield from look_up(store, found, strict=True)
    ledger.keys.ring.complete()  # or an entry with a label could seem to have none
    if ledger.revocations.in_force.is_blind:
        raise LedgerError("Revocations cannot be read, so no entry's state is known.")
    return checked


def _catch_up(ledger: Ledger) -> None:
    ledger.revocations.refresh(ledger.deadline())
    ledger.keys.sync(ledger.deadline())


def item_of(store: Store, found: Found) -> Item | None:
    """None if no record could cover all that a reader is shown."""
    if not found.readings or holds_text(found.readings[0].added):
        return None
    try:
        return store.item(found.readings[0].content, found.readings[0].key)
    except ContentError:
        return None


def _writer(checked: Checked) -> str | None:
    """What a user said is trusted for that user, so an entry is judged as its writer would read it."""
    return checked.records[-1].claim.principal if checked.records else None


def _state_of(checked: Checked) -> State:
    if not checked.records:
        return "damaged" if checked.is_in_doubt else "unlabelled"
    label = checked.label_for(_writer(checked))
    return "revoked" if REVOKED in label.origins else "trusted" if label.trusted else "untrusted"


def _is_surely_revoked(checked: Checked) -> bool:
    """A mark for folded origins is reached on suspicion, and so is whatever was then made from it."""
    in_force = checked.store.services.ledger.revocations.in_force
    leaves = checked.match.item.leaves if checked.match else ()
    for record in checked.records:
        claim = record.claim
        named = [origin for origin in claim.origins if not is_folded(origin)]
        if REVOKED in named and named == claim.origins:
            return True
        origins = [*named, f"memory:{checked.store.name}"]
        found = in_force.second_hand(origins, record.author, claim.principal, leaves)
        if found and found[0] == REVOKED:
            return True
    return False


def _leaves(content: Any) -> list[str]:
    try:
        return leaves_seen(content)
    except ContentError as error:
        return [f"<{error}>"]


def _holds_secret(store: Store, found: Found) -> bool:
    """What cannot be checked may."""
    redact = store.services.redactor.redact
    try:
        leaves = leaves_seen(found.shown)  # an object that is no data shows its text here
        wholes: list[Any] = [found.shown, leaves]
        for reading in found.readings[:1]:  # a name, such as `password`, can mark one
            content, key = reading.content, reading.key
            if isinstance(key, list | tuple):
                wholes += [{name: content} for name in key if isinstance(name, str)][-1:]
            elif isinstance(key, str) and any(
                under_key(key, v, redact) != v for v in leaves_seen(content)[:1]
            ):
                return True
        return any(redact(whole) is not whole for whole in wholes)
    except ContentError:
        return True
