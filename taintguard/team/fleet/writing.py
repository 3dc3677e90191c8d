"""What changes a lesson's standing: a run writes it, or a run's outcome is reported."""

from collections.abc import Iterable

from taintguard.errors import LedgerError, report
from taintguard.labels import UNKNOWN
from taintguard.ledger.lessons import Dossier, LessonEvent, Terms, find
from taintguard.ledger.transactions import Transaction
from taintguard.state import RunState
from taintguard.stores.notes import Note
from taintguard.team.fleet.audition import MAX_ORIGINS
from taintguard.team.fleet.shelves import Shelves
from taintguard.team.fleet.trials import Participant, Trial, conclude, file, sight, untrusted_in


def count_sighting(
    shelves: Shelves, run: RunState, who: Participant, note: Note, terms: Terms
) -> tuple[Note, bool]:
    """Returns the note of the lesson or rule, and whether it is held short of its scope."""
    if (proven := shelves.prove([note]).get(note.id)) is None:
        return note, True
    id, label, tag = proven.names()[0], proven.public_label, proven.tag
    ledger, is_global = run.services.ledger, tag.scope == "global"
    untrusted = untrusted_in(label, run.services.policy)
    written = Dossier(
        id=id,
        fleet=who.fleet,
        type=tag.type,
        text=note.body,
        lane=tag.lane,
        roles=tag.roles,
        shelf=note.scope,
        note=note.id,
        records=[record.id for item in proven.items for record in item.records],
        run=run.id,
        agent=tag.agent,
        principal=run.principal,
        origins=[*sorted(untrusted), *sorted(label.origins - untrusted)][:MAX_ORIGINS],
        trusted=label.trusted,
        terms=terms,
    )

    def step(cells: Transaction) -> tuple[Dossier, Dossier, list[LessonEvent]]:
        own, held = file(cells, written, hold=is_global and not label.trusted)
        first, events = (
            sight(cells, who, own, proven.family, tag.agent) if tag.type == "lesson" else (own, [])
        )
        return own, first, held + events

    try:
        own, first, events = ledger.lessons.transact(step, ledger.deadline())
    except LedgerError as error:
        report(
            f"A {tag.type} is saved, but the ledger has not counted it or queued it for approval: {error}."
        )
        return note, is_global and not label.trusted
    log(run, events)
    shelves.list_in_index(first)
    held = is_global and not spreads(own, first, trusted=label.trusted)
    if is_global and not held and note.id != first.note:
        return shelves.without_repeat(proven), False
    return note, held


def spreads(own: Dossier | None, first: Dossier | None, *, trusted: bool) -> bool:
    """Whether a global lesson or rule leaves its writer's run, given its own dossier and its leader's."""
    if own and (own.approved or own.state == "rejected"):
        return own.state != "rejected"
    return trusted and not (first and first.state == "rejected")


def count_outcome(shelves: Shelves, run: RunState | str, success: bool) -> list[LessonEvent] | None:
    ledger, fleet = shelves.store.services.ledger, shelves.store.name

    def look(cells: Transaction) -> tuple[Participant, Trial, list[Dossier]]:
        who = Participant.named(cells, fleet, run) if isinstance(run, str) else Participant.of(fleet, run)
        trial = who.trial(cells)
        return who, trial, list(find(cells, trial.parts).values())

    who, trial, lessons = ledger.lessons.transact(look, ledger.deadline())
    # An id does not say what a run read after it last used the fleet, but its events say how it ended.
    if isinstance(run, str) and lessons and not trial.origins:
        past = ledger.events_of(run)
        is_partial = not (past and past[0] and past[0].kind == "start")
        if (is_partial and ledger.receipts.may_lack_events(run, ledger.deadline())) or any(
            not event or (event.kind == "end" and not event.details["trusted"]) for event in past
        ):
            who = who._replace(origins=frozenset({UNKNOWN}))
    for lesson in lessons:
        shelves.list_in_index(lesson)  # in case its writer died first
    cleared = shelves.originals([lesson for lesson in lessons if lesson.state == "auditioning"]).keys()
    return ledger.lessons.transact(lambda cells: conclude(cells, who, success, cleared), ledger.deadline())


def log(run: RunState, events: Iterable[LessonEvent]) -> None:
    for event in events:
        run.log("lesson", {"store": event.fleet, "lesson": event.lesson, "event": event.kind})
