"""The public `Fleet`."""

from collections.abc import Iterable
from random import Random, SystemRandom

from taintguard import context
from taintguard.errors import ContentError
from taintguard.guard import Guard
from taintguard.labels import check_name
from taintguard.ledger.lessons import Lesson, LessonEvent, Terms
from taintguard.run import Run
from taintguard.state import RunState
from taintguard.stores.notes import NoteStore
from taintguard.team.fleet.agents import (
    GATED,
    TYPES,
    Access,
    AccessDenied,
    access_of,
    check_names,
    check_types,
)
from taintguard.team.fleet.audition import check_count, checked_terms
from taintguard.team.fleet.recalling import Recall
from taintguard.team.fleet.shelves import FleetEntry, Shelves, Tag, entry_of, writer_of
from taintguard.team.fleet.trials import Participant
from taintguard.team.fleet.writing import count_outcome, count_sighting, log
from taintguard.twins import async_twin

MAX_LESSON = 2000  # characters: a person may have to read it


class Fleet:
    """Memory for many agents, in which a lesson must earn its way to all of them.

    Args:
        store: A bare `NoteStore`.
        name: The fleet's name in labels, as in `Guard.memory`. Give it to no other store.
        recurrence: In how many runs a lesson must be written to become a candidate.
        actors: How many distinct actors must have an outcome before its audition.
        sample: Outcomes in each arm of an audition.
        margin: The drop in success that an audition must rule out.
        confidence: How surely, one-sided.
        seed: Makes the draw of arms repeatable, and so predictable: for tests only.
    """

    def __init__(
        self,
        guard: Guard,
        store: NoteStore,
        *,
        name: str = "fleet",
        recurrence: int = 3,
        actors: int = 2,
        sample: int = 200,
        margin: float = 0.1,
        confidence: float = 0.975,
        seed: int | None = None,
    ) -> None:
        if not isinstance(guard, Guard) or not isinstance(store, NoteStore):
            raise TypeError("Fleet takes a Guard and a NoteStore")
        self._terms = checked_terms(Terms(recurrence, actors, sample, margin, confidence))
        self._chance = SystemRandom() if seed is None else Random(seed)
        self._shelves = Shelves(guard, store, name)
        self._name, self._services = name, self._shelves.store.services
        self._agents: dict[str, Access] = {}

    def register(
        self, agent: str, *, role: str, reads: Iterable[str], writes: Iterable[str], lanes: Iterable[str]
    ) -> None:
        """Admit an agent, in this process. `reads` and `writes` are types of entry."""
        access = Access(
            check_name(agent, "agent"),
            frozenset({check_name(role, "role")}),
            check_types(reads, "reads"),
            check_types(writes, "writes"),
            check_names(lanes, "lanes"),
        )
        if not access.lanes:
            raise ValueError("an agent needs at least one lane")
        if self._agents.setdefault(agent, access) != access:
            raise ValueError("that agent is registered already, with other rights")

    def remember(
        self,
        text: str,
        *,
        type: str,
        lane: str | None = None,
        scope: str | None = None,
        roles: Iterable[str] = (),
    ) -> FleetEntry:
        """Save an entry as the current run's agent.

        Args:
            lane: Needed if the agent has several.
            scope: run, session or global. The default is run for a lesson, and global for other types.
            roles: The only roles that may recall it. By default, all may.
        """
        _check_text(text, "text")
        check_types([type], "type")
        audience = sorted(check_names(roles, "roles"))
        scope = ("run" if type == "lesson" else "global") if scope is None else check_name(scope, "scope")
        if scope == "org":
            raise AccessDenied(
                "The scope org can only be earned: a lesson must recur, then pass an audition."
            )
        if scope not in ("run", "session", "global"):
            raise ValueError("scope must be run, session or global")
        if type in GATED and len(text) > MAX_LESSON:
            raise ContentError(f"a {type} can have at most {MAX_LESSON:,} characters")
        run, access, lanes = self._admit(lane)
        if type not in access.writes:
            raise AccessDenied(f"This agent may not write entries of the type {type}.")
        if len(lanes) > 1:
            raise ValueError("this agent has several lanes, so name one")
        if scope == "session" and run.session is None:
            raise ValueError("the scope session needs a run with one: guard.run(session=...)")
        [lane], who = lanes, Participant.of(self._name, run)
        tag = Tag(1, type, lane, scope, access.agent, audience, writer_of(run, who))
        note = self._shelves.put(run, who, text, tag)
        held = False
        if type in GATED:
            note, held = count_sighting(self._shelves, run, who, note, self._terms)
        return entry_of(note, tag, run.label, scope, held=held)

    def recall(
        self, query: str, *, types: Iterable[str] | None = None, lane: str | None = None, limit: int = 10
    ) -> list[FleetEntry]:
        """The best entries that the current run's agent may see. The run takes on only their labels."""
        _check_text(query, "query")
        check_count(limit, "limit", 1, 100)
        asked = check_types(TYPES if types is None else types, "types")
        run, access, lanes = self._admit(lane)
        if types is not None and not asked <= access.reads:
            raise AccessDenied(f"This agent may not read entries of the type {min(asked - access.reads)}.")
        if self._services.redacts_writes:
            query = self._services.redactor.redact(query)  # it may go to an embedder
        return Recall(self._shelves, run, access, query, limit).entries(
            asked & access.reads, lanes, self._chance
        )

    def report(self, run: Run | str, *, success: bool) -> bool:
        """Count the outcome of a run, or of the run with this id. False if it has one already."""
        self._refuse_tools("report an outcome")
        if not isinstance(success, bool):
            raise TypeError(f"success must be True or False, not {type(success).__name__}")
        subject = run._state if isinstance(run, Run) else check_name(run, "run, if not a Run,")
        events = count_outcome(self._shelves, subject, success)
        if events is not None:
            speaker = self._speaker() if isinstance(subject, str) else subject
            run_id = subject if isinstance(subject, str) else subject.id
            speaker.log("outcome", {"store": self._name, "run": run_id, "success": success})
            log(speaker, events)
        return events is not None

    def lessons(self) -> list[Lesson]:
        """Each lesson that is or was a candidate or held, oldest first. For people: it taints no run."""
        self._refuse_tools("list lessons")
        ledger = self._services.ledger
        return [each for each in ledger.lessons.listed(ledger.deadline()) if each.fleet == self._name]

    def approve(self, lesson_id: str) -> None:
        """A person lets this exact text spread as a trusted one may. It keeps its label."""
        self._decide(lesson_id, approved=True)

    def reject(self, lesson_id: str) -> None:
        """A person keeps a lesson, or takes it, out of global and org for good."""
        self._decide(lesson_id, approved=False)

    def events(self, *, after: int = 0) -> list[LessonEvent]:
        """What has happened to lessons, in any process, since the event numbered `after`."""
        check_count(after, "after", 0, 2**63)
        ledger = self._services.ledger
        return [each for each in ledger.lessons.events(after, ledger.deadline()) if each.fleet == self._name]

    aremember, arecall, areport = async_twin(remember), async_twin(recall), async_twin(report)
    aapprove, areject = async_twin(approve), async_twin(reject)
    alessons, aevents = async_twin(lessons), async_twin(events)

    def _admit(self, lane: str | None) -> tuple[RunState, Access, frozenset[str]]:
        run = context.run_for_call(self._services)
        access = access_of(run, self._agents)
        lanes = access.lanes if lane is None else access.lanes & {check_name(lane, "lane")}
        if not lanes:
            raise AccessDenied("This agent, or one around it, is not in that lane.")
        return run, access, lanes

    def _decide(self, lesson_id: str, *, approved: bool) -> None:
        self._refuse_tools("approve or reject a lesson")
        ledger = self._services.ledger
        check_name(lesson_id, "a lesson's id")
        if event := ledger.lessons.decide(lesson_id, approved, ledger.deadline(), fleet=self._name):
            log(self._speaker(), [event])

    def _speaker(self) -> RunState:
        return context.current_run() or RunState(self._services, is_stand_in=True)

    def _refuse_tools(self, action: str) -> None:
        if any(scope.call is not None for scope in context.scopes()):
            raise AccessDenied(f"Only application code may {action}, never a tool that a model calls.")
        self._services.policy_file.refresh()


def _check_text(text: object, what: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
    if not text.strip():
        raise ValueError(f"{what} must not be blank")
