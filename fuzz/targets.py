"""The targets by name."""

from contextlib import contextmanager

from fuzz import texts
from fuzz.ledgers import World

_OF_TEXT = {
    "values": (texts.values, texts.VALUE_SEEDS),
    "round_trip": (texts.round_trip, texts.ROUND_TRIP_SEEDS),
    "redaction": (texts.redaction, texts.REDACTION_SEEDS),
}
NAMES = [*_OF_TEXT, "edited_rows", "sealed_bytes", "sealed_fields", "carriers"]


@contextmanager
def open_target(name, home):
    """Its function and its seeds. One that needs a ledger makes it in `home`."""
    if name in _OF_TEXT:
        yield _OF_TEXT[name]
    else:
        with World.open(home) as world:
            yield getattr(world, name), world.seeds[name]
