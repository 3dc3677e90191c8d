"""What `why` found, as one sentence that runs down the page. Names come last: any may be an attacker's."""

from collections.abc import Iterator

from taintguard.admin.findings import Explanation, Node
from taintguard.approvers.display import visible
from taintguard.cli.output import BOLD, GREEN, RED, YELLOW, paint, when
from taintguard.cli.reports import trust

_BACKWARDS = {
    "called": "made by",
    "read": "which read",
    "received": "which received",
    "wrote": "written by",
    "sent": "sent by",
    "went on as": "which went on from",
    "shared its context with": "which shared its context with",
    "reached": "which was reached by",
    "made up": "which had it from",
    "before": "whose past is",
}
_TIME, _LABEL = 20, 10  # columns


def chain(found: Explanation) -> str:
    call = found.decision
    head = [paint(visible(f"Decision {call.id}: {call.summary}"), BOLD)]
    nodes = {node.id: node for node in found.nodes}
    sources: dict[str, list[tuple[str, Node]] | None] = {
        each: [(edge.label, nodes[edge.source]) for edge in found.edges if edge.target == each]
        for each in nodes
    }
    lines = [
        paint(f"{'TIME':{_TIME}}  {'LABEL THEN':{_LABEL}}  CHAIN", BOLD),
        *_branch(found.nodes[-1], "", "", sources),
    ]
    remarks = [*found.remarks, *["The chain is cut short: it may have more branches."] * found.is_cut_short]
    parts = [head + [f"  {visible(reason)}" for reason in call.reasons], lines, map(visible, remarks)]
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _branch(
    node: Node, first: str, rest: str, sources: dict[str, list[tuple[str, Node]] | None]
) -> Iterator[str]:
    """A node and, beneath it, where it came from. Only a fork indents."""
    earlier = sources.get(node.id, [])
    is_now = node.kind == "revoked" or (node.kind == "origin" and node.revoked_by)  # no label of that time
    style = YELLOW if node.trusted is None else GREEN if node.trusted else RED
    label = paint(f"{(not is_now and trust(node.trusted)) or '-':{_LABEL}}", style)
    time = when(node.at) if node.at else "-"
    yield f"{time:{_TIME}}  {label}  {first}{visible(_words(node))}" + " (as above)" * (earlier is None)
    if earlier:
        sources[node.id] = None
        for number, (verb, source) in enumerate(earlier, 1):
            fork, rail = (
                ("|- ", "|  ") if number < len(earlier) else ("`- ", "   ") if number > 1 else ("", "")
            )
            yield from _branch(source, f"{rest}{fork}{_BACKWARDS[verb]} ", rest + rail, sources)


def _words(node: Node) -> str:
    if node.kind == "decision":
        return node.detail
    if node.kind == "run":
        agent = f" of {node.title}" * (node.title != "a run")
        named = f", named by the revocation {node.revoked_by}" * bool(node.revoked_by)
        return f"a run{agent} ({node.run}{named})"
    lead = {
        "note": "a note in ",
        "message": "a ",
        "origin": "the origin ",
        "unlabelled": "an unlabelled item in ",
    }
    if (node.kind, node.title) == ("unlabelled", "message"):
        lead[node.kind] = "an unlabelled "
    return lead.get(node.kind, "") + node.title + f" ({node.detail})" * bool(node.detail)
