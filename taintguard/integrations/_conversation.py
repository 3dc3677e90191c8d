"""A framework's conversation as one saved run. Every integration is written on this.

Methods that return steps are driven by `calls.do` or `calls.do_now`, so that each is written once.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from taintguard import context, saving
from taintguard.calls import Blocking, Doing, Invoke, Outcome
from taintguard.errors import LedgerError, PolicyError, report
from taintguard.judging import Hearing, count
from taintguard.labels import UNKNOWN, USER
from taintguard.ledger.pauses import Pause
from taintguard.state import RunState, Services
from taintguard.telemetry import Span
from taintguard.toolcall import ToolCall
from taintguard.tools import Blocked
from taintguard.tools.admission import admit
from taintguard.tools.arguments import Arguments, Parameters
from taintguard.tools.asking import Asking

AT_PROVIDER = "the model's provider runs it"
_ANY_KEYWORDS = Parameters(lambda **_all_arguments: None)


class Request(NamedTuple):
    """A model's call of a tool."""

    tool: str
    id: str  # the framework's, which stays the same across a pause
    args: Mapping[str, Any]  # plain data, with the tool's defaults
    agent: str | None = None
    approved: bool = False  # the framework says that a person approved the call with this id
    origin: str | None = None  # of its result, in place of `tool:<name>`, unless the policy gives one


class Refused(NamedTuple):
    text: str  # the tool's result, for the model


class Ran(NamedTuple):
    outcome: Outcome


class Results(NamedTuple):
    """For `shown`, when the model sees several things of one call, or nothing yet."""

    each: Sequence[object]
    beside: Sequence[object] = ()  # shown with them, but no result, and so unable to vouch


class _Pausing(Exception):
    def __init__(self, pause: Pause) -> None:
        self.pause = pause


class Conversation:
    def __init__(
        self,
        services: Services,
        saved_id: str,
        principal: str | None,
        parent: RunState | None,
        *,
        is_saved: bool = True,
    ) -> None:
        self._services = services
        self._id = saved_id
        self._is_nested = parent is not None
        # In a run that has read anything, a prompt may be a model's text.
        self._hears_user = parent is None or (
            parent.label_for(parent) is None and not context.running_calls()
        )
        self._run = RunState(services, principal=principal, parent=parent)
        self._agents: dict[str | None, RunState] = {}
        # What an isolated run has read must not outlast it in the saved run of those around it.
        is_saved = is_saved and not self._run.knowledge[1:]
        self._saved = saving.SavedRun.of(self._run, saved_id) if is_saved else None

    def load(self) -> Doing[None]:
        """Take in what other processes have saved."""
        if self._saved:
            (yield Blocking(partial(self._saved.follow, self._services.ledger.deadline()))).unwrap()
        self._run.catch_up_with_parent()

    def save(self) -> Doing[bool]:
        """False if the ledger failed."""
        if self._saved:
            outcome = yield Blocking(partial(self._saved.save, self._services.ledger.deadline()))
            if isinstance(outcome.error, LedgerError):
                report(f"A conversation was not saved, so elsewhere its end is unknown: {outcome.error}.")
                return False
            outcome.unwrap()
        return True

    def hear(self, message: object, text: object) -> None:
        """The application has passed `message` as the user's new turn. `text` is their own words in it."""
        if self._hears_user and not (self._is_nested and context.running_calls()):
            self.observe(text, USER)
        self.saw([message])

    def observe(self, content: object, origin: str = UNKNOWN) -> None:
        self._run.observe_step(content, origin)

    def saw(self, messages: Sequence[object]) -> None:
        """The model or the application wrote these, or they hold results that the run has taken in."""
        saving.saw(self._run, messages)

    def unseen(self, messages: Sequence[object]) -> list[object]:
        return saving.unseen(self._run, messages)

    def check(self, history: Sequence[object] | None) -> None:
        """The model is shown this, or was. None: a history that is kept out of sight, as by the provider."""
        saving.take_history(self._run, history, is_loaded=bool(self._saved and self._saved.is_loaded))

    @contextmanager
    def current(self, agent: str | None) -> Iterator[None]:
        """Within this, what wrapped stores return reaches the conversation.

        With no agent, the block may span many steps: what it writes has the label of all that any has read.
        """
        leave = _enter(lambda: context.Scope(self._run_of(agent) if agent else self._run, None).leave)
        try:
            yield
        finally:
            leave()

    def pause_of(self, call_id: str) -> Doing[Pause | Refused | None]:
        """Whether this call was put to a person, whose answer then stands whatever the policy now says."""
        ledger = self._services.ledger
        outcome = yield Blocking(partial(ledger.pauses.find, self._name_of(call_id), ledger.deadline()))
        if isinstance(outcome.error, LedgerError):
            report(f"A call is refused, since a person may have rejected it: {outcome.error}.")
            return Refused("The call was refused, because its approval cannot be checked. Tell the user.")
        pause: Pause | None = outcome.unwrap()
        return pause

    def keep_approval(self, call_id: str, pause: Pause) -> Doing[None]:
        """The approved tool has itself paused, and the framework will call it again from its start."""
        ledger = self._services.ledger
        keep = partial(ledger.pauses.keep_approved, self._name_of(call_id), pause, ledger.deadline())
        outcome = yield Blocking(keep)
        if isinstance(outcome.error, LedgerError):
            report(f"An approval was not kept, so the person will be asked again: {outcome.error}.")
        else:
            outcome.unwrap()

    def would_pause(self, request: Request) -> Doing[Pause | None]:
        """For a framework that asks before it calls. Runs nothing, and uses up no limit."""
        if self._services.approver is not None:
            return None
        # Asking again would move an answer that is on its way to whatever the arguments are now.
        if earlier := (yield from self.pause_of(request.id)):
            return earlier if isinstance(earlier, Pause) else None
        run, services = self._run_of(request.agent), self._services
        with services.telemetry.check_span(services.policy_file.refresh().shown_name(request.tool)) as span:
            ask = partial(self._ask, request._replace(approved=False))
            try:
                yield from admit(
                    services, run, request.tool, _arguments(request), span, ask=ask, reserve=False
                )
            except _Pausing as pausing:
                return pausing.pause
            except Blocked:
                pass  # it cannot be asked, so `call` refuses it
        return None

    def call(
        self,
        request: Request,
        tool: Callable[[dict[str, Any]], Any],
        shown: Callable[[Outcome], object],
        *,
        can_pause: bool = True,
    ) -> Doing[Ran | Refused | Pause]:
        """Check the call, make it and label its result.

        `tool` takes the arguments that were checked, and may return an awaitable. `shown` gives what the
        model will see of its outcome, and an exception if that is a failure.
        """
        run, services = self._run_of(request.agent), self._services
        arguments, ask = _arguments(request), partial(self._ask, request) if can_pause else None
        with services.telemetry.tool_span(services.policy_file.refresh().shown_name(request.tool)) as span:
            try:
                policy = yield from admit(services, run, request.tool, arguments, span, ask=ask)
            except _Pausing as pausing:
                return pausing.pause
            except Blocked as blocked:
                span.set_error(blocked)
                return Refused(f"{blocked.decision.refusal} {blocked.decision.advice}")
            args = arguments.by_name
            reads = len(run.family.recalled)
            call = ToolCall(services, policy, run, request.tool, args, args, reads, request.origin)
            yield from self.save()  # first, since what the tool was given may come back after a crash
            outcome = yield Invoke(partial(tool, dict(args)), partial(_enter, partial(call.enter, span)))
            seen = shown(outcome)
            for result in seen.each if isinstance(seen, Results) else [seen]:
                call.took(result, run, failed=isinstance(result, BaseException))
            for extra in seen.beside if isinstance(seen, Results) else ():
                call.took(extra, run, failed=True)
            span.set_error(outcome.error)
            span.set_label(*run.shown_label())
        return Ran(outcome)

    def restricts(self, tool: str, agent: str | None) -> bool:
        """Whether a call of this tool might not be allowed, so that it must never run unchecked."""
        policy = self._services.policy_file.refresh()
        return bool(
            policy.tool(tool).rules
            or Hearing(self._services, policy, self._run_of(agent), tool, {}).findings()
        )

    def expect_unrestricted(self, tool: str, agent: str | None, reason: str = AT_PROVIDER) -> None:
        """For a tool whose calls cannot be checked, for this `reason`."""
        if self.restricts(tool, agent):
            raise cannot_check(self._services.policy.shown_name(tool), reason)

    def record(self, request: Request, result: object, *, is_counted: bool = False) -> Doing[None]:
        """A call that ran where no check could come first, such as at the model's provider."""
        run, services = self._run_of(request.agent), self._services
        policy, args = services.policy_file.refresh(), request.args
        call = ToolCall(services, policy, run, request.tool, args, args, len(run.family.recalled))
        call.took(result, run, failed=isinstance(result, BaseException))
        if not is_counted:
            (yield Blocking(partial(count, services, policy, run, request.tool, args))).unwrap()

    def _ask(self, request: Request, asking: Asking, span: Span) -> Doing[None]:
        question, ledger = asking.request(span), self._services.ledger
        yield from self.save()  # the answer may come to another process
        asked = (self._name_of(request.id), question._binding, question.describe(), request.approved)
        outcome = yield Blocking(
            partial(ledger.pauses.pass_or_pause, *asked, self._run.principal, ledger.deadline())
        )
        if isinstance(outcome.error, LedgerError):
            report(f"The call to {question.tool} is refused, since nobody can be asked: {outcome.error}.")
            asking.refuse(span, "fault")
        pause = outcome.unwrap()
        asking.settle(span, "paused" if pause else "approved")
        if pause:
            raise _Pausing(pause)

    def _name_of(self, call_id: str) -> str:
        return json.dumps([self._run.principal, self._id, call_id])

    def _run_of(self, agent: str | None) -> RunState:
        with self._run.family.lock:
            if agent not in self._agents:
                run = self._agents[agent] = RunState(self._services, agent=agent, parent=self._run)
                if not self._is_nested:  # after a hand-off, an agent has its own tools
                    run.callers = run.callers[1:]
            self._agents[agent].catch_up_with_parent()
            return self._agents[agent]


def cannot_check(tool: str, reason: str) -> PolicyError:
    return PolicyError(
        f"the policy restricts {tool}, but its calls cannot be checked, since {reason}; "
        "use a function tool, or allow it with no rules"
    )


def _arguments(request: Request) -> Arguments:
    arguments = Arguments(_ANY_KEYWORDS, (), dict(request.args))
    arguments.hold_still(request.args)
    return arguments


def _enter(enter: Callable[[], Callable[[], object]]) -> Callable[[], None]:
    """So that a thread that loses the run is noticed."""
    leave, scope = enter(), context.current_scope()
    assert scope is not None
    context.open_conversations.add(scope)

    def leave_all() -> None:
        context.open_conversations.discard(scope)
        leave()

    return leave_all
