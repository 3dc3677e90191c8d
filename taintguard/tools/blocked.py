"""The refusal that a guarded tool raises."""

from taintguard.errors import GuardError
from taintguard.policy import Decision


class Blocked(GuardError):
    """The policy refused a call, or asked for an approval that nobody gave. The tool did not run.

    Its text is safe to show to the model. ``decision.reasons`` is for people.
    """

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)  # so that it can be pickled
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.refusal

    def __repr__(self) -> str:
        # Frameworks hand `repr(error)` to the model, so this too leaves the reasons out.
        return f"Blocked({self.decision.refusal!r})"
