"""The guard: one policy, one ledger, and the stores, tools and runs that use them."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, cast, overload

from opentelemetry.trace import TracerProvider

from taintguard import context
from taintguard.approvers import ApprovalRequest
from taintguard.calls import is_async
from taintguard.errors import NoRunError
from taintguard.labels import USER, check_name
from taintguard.ledger import Ledger, home_folder
from taintguard.memory import Profile, wrap
from taintguard.policy.patterns import ToolList
from taintguard.policyfile import PolicyFile
from taintguard.redaction import Redactor
from taintguard.run import Run
from taintguard.state import RunState, Services
from taintguard.telemetry import Telemetry
from taintguard.tools import guard_tool
from taintguard.witness import Call

_Store = TypeVar("_Store")
_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")


class Guard:
    """Remembers where each value came from, and holds tool calls to a policy.

    Args:
        policy: The path of a TOML file. Without one, values are traced and every call is allowed.
            An edit to the file takes effect at the next call.
        home: The folder of the key file and the SQLite ledger, made on first use. The default is
            ``$TAINTGUARD_HOME``, else the user's data folder. Processes that share it share labels.
        ledger: A ``postgresql://`` URL, in place of SQLite. Machines that share it and the key share labels.
        approver: A sync or async function that takes an `ApprovalRequest`, and returns True to let the call
            run: `ask_in_terminal`, `ask_in_queue` or your own. Without one, every ask is refused.
        approval_timeout: Seconds to wait for the approver. After that, the call is refused.
        checks: The functions that the policy's ``check`` rules name. Each takes a `Call`, and returns True if
            it may go ahead.
        require_run: Make a guarded call outside any run an error.
        redact: A `Redactor` with patterns of your own, or False to store secrets as they are.
        ledger_timeout: Seconds to wait for the ledger. After that, items read as unknown.
        tracer_provider: Where spans go. The default is the application's global provider.

    Raises:
        PolicyError: The policy cannot be read or has a mistake.
        LedgerError: The ledger cannot be opened, or does not know the key.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        ledger: str | None = None,
        approver: Callable[[ApprovalRequest], bool | Awaitable[bool]] | None = None,
        approval_timeout: float = 300.0,
        checks: Mapping[str, Callable[[Call], bool]] | None = None,
        require_run: bool = False,
        redact: Redactor | bool = True,
        ledger_timeout: float = 5.0,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        if not isinstance(redact, Redactor | bool):
            raise TypeError("redact must be True, False or a Redactor, such as Redactor(patterns=[...])")
        for name, seconds in (("ledger_timeout", ledger_timeout), ("approval_timeout", approval_timeout)):
            if not 0 < seconds <= 86_400:
                raise ValueError(f"{name} must be more than 0 seconds, and at most a day")
        if approver is not None and not callable(approver):
            raise TypeError("approver must be a function, such as ask_in_terminal")
        checks = {} if checks is None else checks
        if not isinstance(checks, Mapping) or not all(
            callable(f) and not is_async(f) for f in checks.values()
        ):
            raise TypeError("checks must map names to sync functions")
        redactor = redact if isinstance(redact, Redactor) else Redactor()
        self._services = Services(
            policy_file=PolicyFile(None if policy is None else Path(policy).expanduser(), list(checks)),
            checks=dict(checks),
            approver=approver,
            approval_timeout=approval_timeout,
            redactor=redactor,
            redacts_writes=redact is not False,
            telemetry=Telemetry(tracer_provider, redactor),
            require_run=require_run,
            ledger=Ledger.open(home_folder(home), ledger_timeout, ledger),
        )

    def memory(self, store: _Store, *, name: str, profile: Profile | None = None) -> _Store:
        """`store` with the same methods, keeping a label for each write and restoring it on each read.

        Labels belong to `name`, so use the same one in every process, and another for every other store.
        `profile` describes methods that taintguard does not know.
        """
        return cast(_Store, wrap(self._services, store, check_name(name, "a store's name"), profile))

    @overload
    def tool(
        self, function: Callable[_Parameters, _Result], /, *, name: str | None = None
    ) -> Callable[_Parameters, _Result]: ...

    @overload
    def tool(
        self, /, *, name: str | None = None
    ) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]: ...

    def tool(self, function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
        """Decorate a tool: check each call against the policy, make it, and label what comes back.

        `name` is the tool's name in the policy; the default is the function's. A call that is not allowed
        raises `Blocked`.
        """
        if function is None:
            return partial(self.tool, name=name)
        return guard_tool(self._services, function, name)

    def run(
        self,
        *,
        agent: str | None = None,
        prompt: object = None,
        principal: str | None = None,
        session: str | None = None,
        parent: Run | None = None,
        tools: Iterable[str] | None = None,
        isolated: bool = False,
        choices: Iterable[str] = (),
    ) -> Run:
        """A run, for ``with`` or ``async with``. Keep it for as long as the model keeps its context.

        Args:
            agent: The agent's name, for events and spans.
            prompt: What the user asked, observed as ``user``. In a nested run it is the model's own text,
                and gains no origin.
            principal: The end user or tenant. A nested run has its parent's by default.
            session: Your own id for the conversation, for events.
            parent: The run to nest in, on a thread that lacks its context. The default is the current run.
            tools: The only tools that this run, and any nested in it, may use. `*` is a wildcard.
            isolated: What this nested run reads does not taint its parent, which may learn only what
                `Run.hand_back` returns.
            choices: The strings that an isolated run may hand back.
        """
        for what, name in (("agent", agent), ("principal", principal), ("session", session)):
            if name is not None:
                check_name(name, what)
        if not isinstance(parent, Run | None):
            raise TypeError(f"parent must be a Run, not a {type(parent).__name__}")
        outer = parent._state if parent else context.parent_for_new_run()
        if isolated and outer is None:
            raise NoRunError("An isolated run is nested in another: open it inside one, or pass parent=.")
        if (choices := _names(choices, "choices")) and not isolated:
            raise TypeError("choices are for a run with isolated=True")
        state = RunState(
            self._services,
            agent=agent,
            principal=principal,
            session=session,
            parent=outer,
            tools=None if tools is None else ToolList(_names(tools, "tools")),
            is_isolated=bool(isolated),
        )
        run = Run(state, frozenset(choices))
        if prompt is not None and outer is None:
            run.observe(prompt, origin=USER)
        return run

    def close(self) -> None:
        """Write the events that are waiting, and close the ledger."""
        self._services.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _names(names: Iterable[str], what: str) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{what} must be a list of strings, not one string")
    return [check_name(name, f"each of {what}") for name in names]
