"""Where a plate diagram's nodes go: parents above children, and only its own nodes in a plate.

Rows come from the graph. Across a row, each node is moved towards the mean of its neighbours (the
barycentre heuristic of layered drawing), from several random starts, and the best layout is kept.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Mapping
from dataclasses import field
from typing import NamedTuple

import networkx as nx

from ppl.quick_dataclass import dataclass

GAP = 0.3  # inches between neighbours
MARGIN = 0.16  # inches inside a plate's edge
LABEL_LETTER = 0.075  # inches of a letter in a plate's label
SWEEPS = 12  # from each start
STEP = 0.7  # the share of the way to its neighbours that a node moves in a sweep
MAX_STARTS = 30  # random layouts, of which the best is kept
MAX_WORK = 150_000  # pairs of edges, which bounds the starts and the counting of crossings


class _Box(NamedTuple):
    """A node or an inner plate, as it is moved along its rows."""

    wanted: float  # its centre, if nothing were in the way
    centre: float
    half_width: float
    rows: range
    nodes: list[int]


@dataclass(eq=False)
class Plate:
    label: str = ""
    nodes: list[int] = field(default_factory=list)  # all that it holds, at any depth
    direct: list[int] = field(default_factory=list)  # those in no inner plate
    inner: dict[str, Plate] = field(default_factory=dict)

    @property
    def members(self) -> list[int | Plate]:
        return [*self.direct, *self.inner.values()]


class DiagramLayout:
    """`row` and `x` place each node; `plates` is the outermost level, which has no frame."""

    def __init__(self, graph: nx.DiGraph, widths: Mapping[int, float]) -> None:
        self.graph = graph
        self.widths = widths
        self.row = _rows(graph)
        self.edges = [(a, b) for a, b in graph.edges if a != b]
        self.neighbours = {n: sorted(set(nx.all_neighbors(graph, n)) - {n}) for n in graph}
        self.plates = Plate()
        for node, labels in graph.nodes(data="plates"):
            plate = self.plates
            for label in labels:
                plate = plate.inner.setdefault(label, Plate(label))
                plate.nodes.append(node)
            plate.direct.append(node)
        # Sweeps find a local optimum, so small diagrams get several starts.
        rng = random.Random(0)
        starts = MAX_WORK // (SWEEPS * (len(self.edges) + 5) ** 2)
        layouts = []
        for _ in range(max(1, min(MAX_STARTS, starts))):
            self.x = {node: rng.uniform(0, len(graph) ** 0.5) for node in graph}
            for _ in range(SWEEPS):
                self._arrange(self.plates)
            layouts.append((self._cost(), self.x))
        _, self.x = min(layouts, key=lambda layout: layout[0])

    def span(self, member: int | Plate) -> tuple[float, float]:
        """The left and right edges."""
        if isinstance(member, int):
            return self.x[member] - self.widths[member] / 2, self.x[member] + self.widths[
                member
            ] / 2
        lefts, rights = zip(*map(self.span, member.members))
        spare = max(0.0, LABEL_LETTER * len(member.label) - max(rights) + min(lefts)) / 2
        return min(lefts) - MARGIN - spare, max(rights) + MARGIN + spare

    def _arrange(self, plate: Plate) -> None:
        """Move each node and inner plate towards its neighbours, then part any that overlap."""
        for inner in plate.inner.values():
            self._arrange(inner)
        boxes = sorted(map(self._box, plate.members), key=lambda box: box.wanted)
        # Pushing rightwards and pushing leftwards each leave no overlap, so nor does their mean.
        for sign in (1, -1):
            reached: dict[int, float] = {}
            for wanted, centre, half, spanned, nodes in boxes[::sign]:
                place = max(sign * wanted, *(reached.get(r, -math.inf) + half for r in spanned))
                reached |= dict.fromkeys(spanned, place + half)
                for node in nodes:
                    self.x[node] += (sign * place - centre) / 2

    def _box(self, member: int | Plate) -> _Box:
        nodes = [member] if isinstance(member, int) else member.nodes
        inside = set(nodes)
        pulls = [
            self.x[b] - self.x[a] for a in nodes for b in self.neighbours[a] if b not in inside
        ]
        pull = STEP * sum(pulls) / len(pulls) if pulls else 0.0
        rows = [self.row[node] for node in nodes]
        left, right = self.span(member)
        centre = (left + right) / 2
        half_width = (right - left + GAP) / 2
        return _Box(centre + pull, centre, half_width, range(min(rows), max(rows) + 1), nodes)

    def _cost(self) -> float:
        """The edges' squared slant, plus 1 for each crossing of two edges or of a node."""
        x, row = self.x, self.row

        def at(edge: tuple[int, int], level: float) -> float:
            a, b = edge
            return x[a] + (x[b] - x[a]) * (level - row[a]) / (row[b] - row[a])

        cost = sum((x[a] - x[b]) ** 2 for a, b in self.edges) / 4
        if len(self.edges) ** 2 > MAX_WORK:
            return cost
        downward = [(a, b) for a, b in self.edges if row[a] < row[b]]
        for e, f in itertools.combinations(downward, 2):
            top, bottom = max(row[e[0]], row[f[0]]), min(row[e[1]], row[f[1]])
            if top < bottom:
                changes_side = (at(e, top) - at(f, top)) * (at(e, bottom) - at(f, bottom)) < -1e-9
                cost += changes_side
        for edge, node in itertools.product(downward, self.graph):
            if row[edge[0]] < row[node] < row[edge[1]]:
                cost += abs(at(edge, row[node]) - x[node]) < self.widths[node] / 2
        return cost


def _rows(graph: nx.DiGraph) -> dict[int, int]:
    """Every node as low as its children allow. The members of a cycle share a row."""
    groups = nx.condensation(graph)
    level = {g: k for k, layer in enumerate(nx.topological_generations(groups)) for g in layer}
    for group in reversed(list(nx.topological_sort(groups))):
        level[group] = min((level[child] - 1 for child in groups[group]), default=level[group])
    return {node: level[groups.graph["mapping"][node]] for node in graph}
