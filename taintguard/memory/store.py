"""One wrapped store: its name, its guard and how its items are fingerprinted."""

from typing import Any, Literal

from taintguard.errors import ContentError, LedgerError, report
from taintguard.ledger.records import Item
from taintguard.memory.method import ABSENT
from taintguard.state import Services
from taintguard.values.content import FloatRule, flatten, leaves_seen
from taintguard.values.shapes import scalar_text

Withhold = Literal["untrusted", "revoked"] | None


class Store:
    def __init__(
        self,
        services: Services,
        name: str,
        floats: FloatRule | None,
        *,
        keeps_history: bool = False,
        withhold: Withhold = None,
    ) -> None:
        if withhold not in ("untrusted", "revoked", None):
            raise ValueError('withhold must be "untrusted", "revoked" or None')
        self.withhold = withhold
        self.services = services
        self.name = name
        self.shown_name = f"memory {services.redactor.redact(name)!r}"
        self.keeps_history = keeps_history
        self._floats = floats

    def item(self, content: Any, key: Any) -> Item:
        # Stores often turn a key into a string.
        key_content = None if key is ABSENT else flatten(key if (text := scalar_text(key)) is None else text)
        return Item(self.name, flatten(content, floats=self._floats), key_content)

    def warn_of_secrets(self, content: Any, where: str) -> None:
        """For what goes to the store as it is."""
        if not self.services.redacts_writes:
            return
        try:
            if not isinstance(content, str):
                leaves_seen(content)  # for its limits
            if self.services.redactor.redact(content) is content:
                return
            problem = "holds a secret"
        except ContentError as error:
            problem = f"cannot be checked for secrets ({error})"
        report(f"In {self.shown_name}, {where} {problem}, and goes to the store unredacted.")


def cause_of(error: Exception) -> str:
    """Only the ledger's own messages are known to be free of content."""
    return str(error) if isinstance(error, LedgerError) else type(error).__name__
