"""Labels that travel with a message. Only a reference travels; what it stands for is sealed in the ledger."""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from taintguard import context
from taintguard.errors import ContentError, LedgerError, report
from taintguard.journal import Leaves, Restored
from taintguard.labels import UNKNOWN_LABEL
from taintguard.ledger.cells import Cell, decoder
from taintguard.ledger.records import Claim, SpanId, new_id, now
from taintguard.lineage import Author, Moment
from taintguard.state import RunState, Services
from taintguard.telemetry.baggage import Carrier, reference_in
from taintguard.values.content import Content, flatten

LIFETIME = 14 * 86_400 * 1_000_000  # microseconds: as long as common queues keep a message


class Sent(msgspec.Struct, frozen=True):
    id: str
    run: str
    claim: Claim
    counted_as: str | None  # for limits per run
    limits: list[list[str]]  # lists of tools, of which a tool must be in each
    span: SpanId | None
    at: Moment | None = None


class Arrival(NamedTuple):
    message: object
    leaves: list[str]
    sent: Sent | None
    fault: str = ""  # why there is no `sent`


_decode = decoder(Sent)


def send(run: RunState, message: object) -> Carrier:
    content, ledger = flatten(message), run.services.ledger
    policy, limits = run.services.policy_file.refresh(), run.tool_lists()
    if not policy.observes:
        limits += [[*tools.patterns] for tools in policy.tools_of_agents(run.callers)]
    reference, deadline = secrets.token_urlsafe(24), ledger.deadline()
    run.family.has_counted = True  # the receiver may count under this id
    with run.services.telemetry.own_span("send_message") as span:
        values: set[str] = set()
        while True:
            run.descent.commit_links(deadline)
            claim, at = run.claim(content.leaves, values), run.family.now()
            if not run.descent.new_links()[0]:  # or another task has read something meanwhile
                break
        sent = Sent(new_id(), run.id, claim, run.family.run_id, limits, span.id, at)
        span.set_label(sent.claim.label)
        cells = {_name(reference, content): Cell(msgspec.json.encode(sent), now() + LIFETIME)}
        ledger.messages.change(cells, lambda _: cells, deadline)
    run.log(
        "send", {"message": sent.id, "trusted": sent.claim.trusted}, values, at, origins=claim.value_origins
    )
    return Carrier(reference)


def look_up(services: Services, message: object, carrier: Mapping[str, Any] | None) -> Arrival:
    if carrier is not None and not hasattr(carrier, "items"):  # not every server's headers are a `Mapping`
        raise TypeError(f"carrier must be a mapping, such as the headers, not a {type(carrier).__name__}")
    if (reference := reference_in(carrier)) is None:
        return Arrival(message, [], None, "it has no carrier")
    try:
        content = flatten(message)
        cells = services.ledger.messages.read([_name(reference, content)], services.ledger.deadline())
        sent = _decode(cells.popitem()[1].data) if cells else None
    except (ContentError, LedgerError) as error:
        return Arrival(message, [], None, str(error))
    if sent is None:
        return Arrival(message, [], None, "it was changed, or its carrier is forged, expired or another's")
    return Arrival(message, content.leaves, sent)


def take_in(run: RunState, arrival: Arrival) -> None:
    sent = arrival.sent
    details = {"message": sent and sent.id, "sender": sent and sent.run}
    policy = run.services.policy_file.refresh()
    with run.services.telemetry.own_span("receive_message") as span:
        if sent is None:
            span.set_label(UNKNOWN_LABEL)
            run.recall_unknown(arrival.message, context.running_calls())
            run.log("receive", details, origins=UNKNOWN_LABEL.origins)
            report(f"A message counts as unknown: {arrival.fault}.")
            return
        label = policy.retold(sent.claim.label, sent.claim.principal, run.principal)
        author = Author(sent.run, sent.at or now(), linked=sent.at is not None)
        run.descent.read_from([author])
        run.recall(Restored(Leaves(arrival.leaves), [sent.claim], [author]), label, context.running_calls())
        run.log("receive", details, origins=label.origins, authors=[author])
        span.set_label(label)
        if sent.span:
            span.link(sent.span, label)


def _name(reference: str, content: Content) -> str:
    return f"{reference} {len(content.leaves)} {hashlib.sha256(content.canonical).hexdigest()}"
