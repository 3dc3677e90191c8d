"""Where each part of a lineage graph goes: rows from the origins at the top to the call at the bottom."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from taintguard.admin.findings import Edge, Node
from taintguard.approvers.display import visible

WIDTH, HEIGHT = 284, 52
_GAP, _DROP, _PASSAGE = 20, 36, 8
_TITLE_LENGTH = 30


class Box(NamedTuple):
    node: Node
    title: str
    x: int
    y: int


class Arrow(NamedTuple):
    label: str
    path: str
    x: int  # of its label
    y: int


class Graph(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    sources: dict[str, list[tuple[int, str]]]  # by node: the number of each box that leads to it, and how
    width: int
    height: int
    box_width: int = WIDTH
    box_height: int = HEIGHT


def lay_out(nodes: Sequence[Node], edges: Sequence[Edge]) -> Graph:
    """`nodes` come after their sources. A node keeps a passage in each row that its arrows cross."""
    targets: dict[str, list[str]] = defaultdict(list)
    for edge in edges:
        targets[edge.source].append(edge.target)
    level: dict[str, int] = {}  # rows above the call
    for node in reversed(nodes):
        level[node.id] = max((level[target] + 1 for target in targets[node.id]), default=0)
    centres, width = _centres(level, targets)
    highest = max(level.values())

    def top(row: int) -> int:
        return (highest - row) * (HEIGHT + _DROP)

    arrows, sources = [], defaultdict(list)
    numbers = {node.id: at for at, node in enumerate(nodes, 1)}
    for edge in edges:
        sources[edge.target].append((numbers[edge.source], edge.label))
        start, end = level[edge.source], level[edge.target]
        x, y = centres[edge.source, start], top(start) + HEIGHT
        path = f"M{x} {y}"
        for row in range(start - 1, end - 1, -1):
            last, x, y = x, centres[edge.target if row == end else edge.source, row], top(row)
            path += f"C{last} {y - 10} {x} {y - _DROP + 2} {x} {y - 6}"
            path += f"V{y - 1 if row == end else y + HEIGHT}"
        arrows.append(Arrow(edge.label, path, (last + x) // 2, y - _DROP // 2))
    boxes = [
        Box(node, _shortened(node.title), centres[node.id, level[node.id]] - WIDTH // 2, top(level[node.id]))
        for node in nodes
    ]
    return Graph(boxes, arrows, sources, width, top(0) + HEIGHT)


def _centres(level: dict[str, int], targets: dict[str, list[str]]) -> tuple[dict[tuple[str, int], int], int]:
    """By node and row, each as near as it can be to what it leads to; and the width of it all."""
    rows: dict[int, list[str]] = defaultdict(list)
    for name, own in level.items():
        for row in range(min((level[target] + 1 for target in targets[name]), default=0), own + 1):
            rows[row].append(name)
    centres: dict[tuple[str, int], float] = {}
    left = right = 0.0
    for row, names in sorted(rows.items()):
        wanted, widths = {}, {name: WIDTH if level[name] == row else _PASSAGE for name in names}
        for name in names:
            below = [each for each in targets[name] if level[each] == row - 1]
            below += [name] * ((name, row - 1) in centres)
            wanted[name] = fmean([centres[each, row - 1] for each in below] or [0])
        placed, edge = {}, float("-inf")
        for name in sorted(names, key=lambda name: (wanted[name], name)):
            placed[name] = max(wanted[name], edge + widths[name] / 2)
            edge = placed[name] + widths[name] / 2 + _GAP
        shift = fmean(placed[name] - wanted[name] for name in names)
        for name in names:
            centre = centres[name, row] = placed[name] - shift
            left, right = min(left, centre - widths[name] / 2), max(right, centre + widths[name] / 2)
    return {place: round(centre - left) for place, centre in centres.items()}, round(right - left)


def _shortened(title: str) -> str:
    """The end of a host's name matters most."""
    shown = visible(title)
    return shown if len(shown) <= _TITLE_LENGTH else f"{shown[:9]}…{shown[10 - _TITLE_LENGTH :]}"
