"""An investigation's findings as text."""

from collections.abc import Iterable, Iterator, Sequence

from taintguard.admin.findings import Explanation, Impact, Node, RunSummary, Step, Timeline, Trace
from taintguard.approvers.display import visible
from taintguard.cli.output import BOLD, DIM, GREEN, RED, YELLOW, counted, paint, table, when

NEVER_SEEN = "Nothing that was ever recorded matches this. Check it for a typo."
_ROWS = 20  # of one kind in a report; JSON has all


def trust(trusted: bool | None) -> str | None:
    return None if trusted is None else "trusted" if trusted else "untrusted"


def runs_table(runs: Iterable[RunSummary]) -> str:
    def verdicts(run: RunSummary) -> str | None:
        counts = {"allowed": run.allowed, "asked": run.asked, "blocked": run.blocked}
        counts |= {"would be stopped": run.would_stop, "events damaged or missing": run.damaged}
        return ", ".join(f"{number} {word}" for word, number in counts.items() if number) or None

    rows = (
        [
            *(run.id, run.started_at and when(run.started_at), run.agent, run.principal),
            *(run.parent and run.parent[-8:], trust(run.trusted)),
            *(f"{number}{'+' * run.is_cut_short}" for number in (run.reads, run.writes)),
            verdicts(run),
        ]
        for run in runs
    )
    return table(
        ["RUN", "STARTED", "AGENT", "PRINCIPAL", "INSIDE", "LABEL", "READS", "WRITES", "CALLS"], rows
    )


def steps_table(steps: Iterable[Step]) -> str:
    rows = ([s.id, s.at and when(s.at), s.agent, trust(s.trusted), _with_origins(s)] for s in steps)
    return table(["STEP", "TIME", "AGENT", "LABEL", "WHAT"], rows)


def _with_origins(step: Step) -> str:
    return step.summary + (f" [{', '.join(step.origins)}]" if step.origins else "")


def timeline(found: Timeline) -> str:
    run = found.run
    facts = {"agent": run.agent, "principal": run.principal, "session": run.session, "inside": run.parent}
    facts |= {"label": trust(run.trusted), "origins": ", ".join(run.origins)}
    head = [paint(visible(f"Run {run.id}"), BOLD), *(visible(f"  {k}: {v}") for k, v in facts.items() if v)]
    rows: list[list[object]] = []
    for step in found.steps:
        gained = f" (+ {', '.join(step.gained)})" if step.gained else ""
        rows.append([step.number, step.at and when(step.at), trust(step.trusted), step.summary + gained])
        rows += [["", "", "", f"  {reason}"] for reason in step.reasons]
    parts = ["\n".join(head), table(["STEP", "TIME", "LABEL", "WHAT"], rows)]
    if found.next is not None:
        parts.append(f"There are more steps: add --after {found.next}")
    if found.nested:
        parts.append(f"{paint('Nested runs', BOLD)}\n{runs_table(found.nested)}")
    return "\n\n".join(parts)


def trace(found: Trace) -> str:
    steps = sorted([*found.writes, *found.reads, *found.decisions], key=lambda step: (step.at, step.number))
    total = (
        f"It was in {counted(len(found.writes), 'write')}, {counted(len(found.reads), 'read')} and "
        f"{counted(len(found.decisions), 'call')}, in {counted(len(found.runs), 'run')}."
    )
    parts = [total, steps_table(steps)] if steps else ["No recorded note, message or call held this value."]
    parts += [f"{counted(found.unreadable, 'more event')} held it: pruned or damaged."] * bool(
        found.unreadable
    )
    return "\n\n".join(parts + ["These are only the latest. Raise --limit for more."] * found.is_cut_short)


def chain(found: Explanation) -> str:
    call = found.decision
    head = [paint(visible(f"Decision {call.id}: {call.summary}"), BOLD)]
    nodes = {node.id: node for node in found.nodes}
    sources: dict[str, list[Node] | None] = {
        each: [nodes[edge.source] for edge in found.edges if edge.target == each] for each in nodes
    }
    lines = _branch(found.nodes[-1], "", "", sources)
    remarks = [*found.remarks, *["The chain is cut short: it has more branches."] * found.is_cut_short]
    parts = [head + [f"  {visible(reason)}" for reason in call.reasons], lines, map(visible, remarks)]
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _branch(node: Node, first: str, rest: str, sources: dict[str, list[Node] | None]) -> Iterator[str]:
    """A node and, beneath it, where it came from. Only a fork indents."""
    earlier = sources.get(node.id, [])
    yield first + _node(node) + " (as above)" * (earlier is None)
    if earlier:
        sources[node.id] = None
        for source in earlier:
            is_fork, rail = len(earlier) > 1, "  " if source is earlier[-1] else "| "
            yield from _branch(source, f"{rest}{'+ ' * is_fork}<- ", rest + rail * is_fork, sources)


def _node(node: Node) -> str:
    what = {"note": "note in ", "run": "run of ", "origin": "origin ", "unlabelled": "unlabelled item in "}
    title = node.detail if node.kind == "decision" else what.get(node.kind, "") + node.title
    facts = [
        trust(node.trusted),
        when(node.at) if node.at else None,
        node.run if node.kind == "run" else None,
    ]
    facts += [node.detail] * (node.kind != "decision")
    style = YELLOW if node.trusted is None else GREEN if node.trusted else RED
    return f"{paint(visible(title), style)}  {paint(visible(', '.join(filter(None, facts))), DIM)}".rstrip()


def reach(found: Impact) -> str:
    if not found.was_seen:
        return NEVER_SEEN
    if not (found.runs or found.unreadable):
        return "It was seen, but not in this period."
    stores = ", ".join(f"{number:,} in {visible(store)}" for store, number in found.notes_by_store.items())
    calls = len(found.allowed) + len(found.refused)
    lines = [
        f"It reaches {'at least ' * found.is_cut_short}{counted(len(found.runs), 'run')}, "
        f"{counted(sum(found.notes_by_store.values()), 'note')}{f' ({stores})' * bool(stores)}, "
        f"{counted(len(found.messages), 'message')} and {counted(calls, 'call')}, "
        f"of which {len(found.allowed):,} went ahead."
    ]
    if found.origins:
        more = len(found.origins) - _ROWS
        lines.append(
            visible(f"Origins: {', '.join(found.origins[:_ROWS])}") + f" and {more} more" * (more > 0)
        )
    if found.unreadable:
        lines.append(f"Events are pruned or damaged in {counted(found.unreadable, 'run')} that it reaches.")
    return "\n".join(lines + ["This list is cut short. Raise --limit for more."] * found.is_cut_short)


def calls_that_ran(found: Impact) -> str:
    return _section("Calls that went ahead", steps_table(found.allowed[:_ROWS]), found.allowed)


def impact(found: Impact) -> str:
    sections = [
        calls_that_ran(found),
        _section("Calls that were refused", steps_table(found.refused[:_ROWS]), found.refused),
        _section("Notes", steps_table(found.notes[:_ROWS]), found.notes),
        _section("Messages", steps_table(found.messages[:_ROWS]), found.messages),
        _section("Runs", runs_table(found.runs[:_ROWS]), found.runs),
    ]
    return "\n\n".join(filter(None, [reach(found), *sections]))


def _section(title: str, shown: str, rows: Sequence[object]) -> str:
    more = f"\nand {len(rows) - _ROWS:,} more, which --json lists" * (len(rows) > _ROWS)
    return f"{paint(title, BOLD)}\n{shown}{more}" if rows else ""
