"""The user's own store, with labels kept on the way in and restored on the way out."""

from taintguard.memory.profile import Profile, Read, Write
from taintguard.memory.proxy import wrap
from taintguard.memory.store import Withhold

__all__ = ["Profile", "Read", "Withhold", "Write", "wrap"]
