"""The outcome of checking a call."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["allow", "ask", "block"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """What the policy says about one call.

    Attributes:
        tool: The tool's name.
        verdict: The strictest verdict of any rule.
        reasons: One sentence for each rule that failed, with the full origins. For people and logs.
        refusal: The same for the model: fixed words and kinds of origin only. Empty if the call is allowed.
    """

    tool: str
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    refusal: str = ""
