"""Where labels and events are kept, sealed under the user's key."""

from taintguard.ledger.ledger import Ledger

__all__ = ["Ledger"]
