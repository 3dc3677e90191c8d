"""The graph of an explanation, as it grows. A run has a node for each moment at which it passed text on."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

from taintguard.admin.base import as_datetime
from taintguard.admin.findings import Edge, Explanation, Node, Step
from taintguard.admin.pasts import Pasts
from taintguard.admin.steps import label_after
from taintguard.labels import REVOKED, USER, principal_origin
from taintguard.ledger.events import Event
from taintguard.ledger.revocations import Revocation
from taintguard.revoking import Reach

_MAX_NODES = 200


class Graph:
    def __init__(self, pasts: Pasts, in_force: Iterable[Revocation]) -> None:
        self._pasts = pasts
        self._reaches = {each.id: Reach(each.target) for each in in_force}
        self._nodes: dict[str, Node] = {}
        self._edges: dict[tuple[str, str], Edge] = {}
        self._remarks: dict[str, None] = {}

    @property
    def is_full(self) -> bool:
        return len(self._nodes) >= _MAX_NODES

    def explanation(self, decision: Step, is_cut_short: bool) -> Explanation:
        order = TopologicalSorter[str]()
        for source, target in self._edges:
            order.add(target, source)
        earlier = [self._nodes[each] for each in order.static_order() if each != decision.id]
        return Explanation(
            decision=decision,
            nodes=(*earlier, self._nodes[decision.id]),
            edges=tuple(self._edges.values()),
            remarks=tuple(self._remarks),
            is_cut_short=is_cut_short,
        )

    def reader(self, node: Node, event: Event) -> Node:
        """That of `node`, or the one nested in or around it that took the step."""
        if event.run_id == node.run:
            return node
        reader = self.run(event.run_id, event.at, label_after(event)[0], within=node.id)
        self.link(reader, node, "shared its context with")
        return reader

    def run(self, run: str, at: int, trusted: bool | None, within: str = "") -> Node:
        name = f"{run} in {within}" if within else f"{run} {at}"
        title = self._pasts.who(run).get("agent") or "a run"
        return self.add(Node(id=name, kind="run", title=title, run=run, at=as_datetime(at), trusted=trusted))

    def origin(self, origin: str, event: Event) -> Node:
        principal = self._pasts.who(event.run_id).get("principal")
        name = principal_origin(principal) if origin == USER and principal else origin
        detail = f"through {event.details['tool']}" if "tool" in event.details else ""
        if naming := self.naming(name):
            detail = ", ".join(filter(None, [detail, f"named by the revocation {naming[0]}"]))
        return self.add(
            Node(
                id=f"origin {name}",
                kind="origin",
                title=name,
                detail=detail,
                run=event.run_id,
                step=event.id,
                at=as_datetime(event.at),
                trusted=not naming and origin not in event.trail.distrusted if event.trail else None,
            )
        )

    def naming(self, origin: str) -> list[str]:
        return [name for name, reach in self._reaches.items() if reach.names(origin)]

    def unlabelled(self, event: Event) -> Node:
        self.remark(
            "An unlabelled item or message has no record: it was edited, or written around the guard."
        )
        return self.add(
            Node(
                id=f"unlabelled {event.id}",
                kind="unlabelled",
                title=event.details.get("store", "message"),
                detail="no record says where it came from",
                run=event.run_id,
                step=event.id,
                at=as_datetime(event.at),
                trusted=False,
            )
        )

    def revoked(self) -> Node:
        self.remark("A revocation had reached it. `taintguard revoke list` shows them.")
        return self.add(Node(id=REVOKED, kind="revoked", title="a revocation", trusted=False))

    def gap(self, node: Node, detail: str) -> None:
        gap = self.add(Node(id=f"gap {node.id}", kind="gap", title="not recorded", detail=detail))
        self.link(gap, node, "before")

    def add(self, node: Node) -> Node:
        return self._nodes.setdefault(node.id, node)

    def link(self, source: Node, target: Node, label: str) -> None:
        later = {target.id} if any(end == source.id for _, end in self._edges) else set()
        while new := {end for start, end in self._edges if start in later} - later:
            later |= new
        if source.id not in later:  # only a clock that stood still could close a cycle
            self._edges[source.id, target.id] = Edge(source=source.id, target=target.id, label=label)

    def remark(self, sentence: str) -> None:
        self._remarks[sentence] = None
