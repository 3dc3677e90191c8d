"""Where labels and events are kept, sealed under the user's key."""

from taintguard.ledger.ledger import Ledger, home_folder

__all__ = ["Ledger", "home_folder"]
