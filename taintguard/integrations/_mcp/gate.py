"""One request on its way through the policy, in the proxy's one run."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from taintguard.calls import Outcome, do
from taintguard.errors import LedgerError
from taintguard.integrations._conversation import Conversation, Ran, Refused, Request, Results
from taintguard.ledger.pauses import Pause
from taintguard.state import Services

Context = ServerRequestContext[Any]
Params = types.CallToolRequestParams | types.ReadResourceRequestParams | types.GetPromptRequestParams

_QUESTION = "approval"
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Allow this call", "default": False}},
    "required": ["approve"],
}
_NOT_APPROVED = Refused("The call needs a person's approval, and did not get it. Tell the user.")
_NOT_MADE = Refused("The call was not made, because the guard's ledger failed. Tell the user.")
_WITHHELD = Refused("The call was made, but its result is withheld, because the guard's ledger failed.")


class Gate:
    def __init__(self, services: Services, run: str | None, agent: str | None, principal: str | None) -> None:
        self._services = services
        self._agent = agent
        self._conversation = Conversation(
            services, run or secrets.token_hex(16), principal, None, is_saved=run is not None
        )

    async def open(self, influences: Sequence[str]) -> None:
        """`influences` are origins that the model reads before any call. They give no value an origin."""
        await do(self._conversation.load())
        for origin in influences:
            self._conversation.observe([], origin)
        if not await do(self._conversation.save()):
            raise LedgerError("The run cannot be resumed, because the ledger failed.")

    async def put(
        self,
        ctx: Context,
        params: Params,
        request: Request,
        send: Callable[[dict[str, Any]], Awaitable[Any]],
        forms: Callable[[Outcome], Sequence[object]],
    ) -> Ran | Refused | types.InputRequiredResult:
        """`forms` gives what the model may be shown of the outcome."""
        conversation = self._conversation
        request = request._replace(id=params.request_state or secrets.token_hex(16), agent=self._agent)
        # The model writes neither field. Without a yes, a call that was put to a person never runs.
        is_approved = params.request_state is not None
        if is_approved and not _is_yes((params.input_responses or {}).get(_QUESTION)):
            return _NOT_APPROVED

        def shown(outcome: Outcome) -> Results:
            seen = forms(outcome)
            return Results(seen[:1], beside=seen[1:])

        call = partial(conversation.call, tool=send, shown=shown, can_pause=_can_ask(ctx))
        while True:
            # A save also takes in what other processes have added to the run.
            if not await do(conversation.save()):
                return _NOT_MADE
            ending = await do(call(request._replace(approved=is_approved)))
            if not isinstance(ending, Pause):
                break
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                form = types.ElicitRequestFormParams(message=ending.description, requested_schema=_FORM)
                question = types.ElicitRequest(params=form)
                return types.InputRequiredResult(
                    input_requests={_QUESTION: question}, request_state=request.id
                )
            if not (is_approved := await self._ask(ctx, ending)):
                return _NOT_APPROVED
        # There is no history from which a later process could tell that it had missed this result.
        return ending if isinstance(ending, Refused) or await do(conversation.save()) else _WITHHELD

    async def _ask(self, ctx: Context, pause: Pause) -> bool:
        try:
            with anyio.fail_after(self._services.approval_timeout):
                return _is_yes(await ctx.session.elicit_form(pause.description, _FORM, ctx.request_id))
        except (MCPError, TimeoutError, ValueError):
            return False


def _can_ask(ctx: Context) -> bool:
    offers = ctx.session.client_capabilities
    asking = offers.elicitation if offers else None
    return asking is not None and (asking.form is not None or asking.url is None)


def _is_yes(answer: object) -> bool:
    is_accepted = isinstance(answer, types.ElicitResult) and answer.action == "accept"
    return is_accepted and (getattr(answer, "content", None) or {}).get("approve") is True
