"""The guard: one policy, one ledger, and the stores, tools and runs that use them."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, cast, overload

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from taintguard import carriers, context, saving
from taintguard.approvers import ApprovalRequest
from taintguard.calls import is_async
from taintguard.errors import GuardError, NoRunError
from taintguard.labels import USER, check_name
from taintguard.ledger import Ledger, home_folder
from taintguard.memory import Profile, Withhold, wrap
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
        ledger_fsync: Wait for the disk at every commit, so that a power cut loses no label. Without it,
            only the commits whose loss would make something more trusted wait.
        tracer_provider: Where spans go. The default is the application's global provider.
        meter_provider: The same, for metrics.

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
        ledger_fsync: bool = False,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        if not isinstance(policy, str | os.PathLike | None):
            raise TypeError(f"policy must be the path of a TOML file, not a {type(policy).__name__}")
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
            telemetry=Telemetry(tracer_provider, meter_provider, redactor),
            require_run=require_run,
            ledger=Ledger.open(home_folder(home), ledger_timeout, ledger, fsync=bool(ledger_fsync)),
        )
        self._services.ledger.measure_with(self._services.telemetry.metrics)

    def memory(
        self, store: _Store, *, name: str, profile: Profile | None = None, withhold: Withhold = None
    ) -> _Store:
        """`store` with the same methods, keeping a label for each write and restoring it on each read.

        Labels belong to `name`, so use the same one in every process, and another for every other store.
        `profile` describes methods that taintguard does not know. With `withhold`, reads leave out the
        items that are ``"untrusted"``, or only those that are ``"revoked"``, or else raise `WithheldError`.
        """
        return cast(
            _Store, wrap(self._services, store, check_name(name, "a store's name"), profile, withhold)
        )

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
        _check_who(agent, principal, session)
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
            limits=_limits(tools),
            is_isolated=bool(isolated),
        )
        run = Run(state, frozenset(choices))
        if prompt is not None and outer is None:
            run.observe(prompt, origin=USER)
        return run

    def resume(
        self,
        saved_id: str,
        /,
        *,
        history: Sequence[object] | None = None,
        prompt: object = None,
        principal: str | None = None,
        agent: str | None = None,
        tools: Iterable[str] | None = None,
    ) -> Run:
        """A run that goes on from one that `Run.save` saved, in any process.

        Args:
            saved_id: What `Run.save` returned. With an empty `history`, any name starts a conversation.
            history: The messages that the model will be shown again. Each that the run did not see is
                unknown. Without it, a run that cannot be found makes the new one unknown.
            prompt: What the user says now.
            principal: The saved run's. Under any other, it is not found.
            agent: Who goes on. The default is the saved run's.
            tools: Narrows the saved run's tools.
        """
        _check_who(agent, principal, None)
        check_name(saved_id, "a saved run's id")
        if context.current_run():
            raise GuardError("A saved run is an outermost one, so resume it outside any other.")
        history = None if history is None else saving.check_history(history)
        run = Run(
            saving.resume(self._services, saved_id, history, principal, agent, _limits(tools)),
            saved_id=saved_id,
        )
        if prompt is not None:
            run.observe(prompt, origin=USER)
        return run

    def receive(
        self,
        message: object,
        /,
        *,
        carrier: Mapping[str, Any] | None = None,
        require_carrier: bool = False,
        agent: str | None = None,
        principal: str | None = None,
        session: str | None = None,
        tools: Iterable[str] | None = None,
    ) -> Run:
        """A run that starts from another service's `message`, with its sender's label and limits.

        Args:
            carrier: What `Run.send` returned, or headers that hold it. The default is the current baggage.
                Without a sound one, the message is unknown.
            require_carrier: Raise `GuardError` then, so that dropping it cannot lift the sender's limits.
            principal: The default is the sender's. The other options are as in `run`.
        """
        _check_who(agent, principal, session)
        arrival = carriers.look_up(self._services, message, carrier)
        if (sent := arrival.sent) is None and require_carrier:
            raise GuardError(f"The message is refused: {arrival.fault}.")
        state = RunState(
            self._services,
            agent=agent,
            principal=principal or (sent.claim.principal if sent else None),
            session=session,
            parent=context.parent_for_new_run(),
            limits=_limits(tools) + (sent.limits if sent else []),
        )
        if sent and state.outermost is state:
            state.family.count_as(sent.counted_as)
        carriers.take_in(state, arrival)
        return Run(state)

    def close(self) -> None:
        """Write the events that are waiting, and close the ledger."""
        self._services.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_who(agent: str | None, principal: str | None, session: str | None) -> None:
    for what, name in (("agent", agent), ("principal", principal), ("session", session)):
        if name is not None:
            check_name(name, what)


def _limits(tools: Iterable[str] | None) -> list[list[str]]:
    return [] if tools is None else [_names(tools, "tools")]


def _names(names: Iterable[str], what: str) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{what} must be a list of strings, not one string")
    return [check_name(name, f"each of {what}") for name in names]
