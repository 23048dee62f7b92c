"""Where a plate diagram's nodes go: parents above children, and no stranger inside a plate."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field

import networkx as nx

GAP, MARGIN = 0.3, 0.16  # inches: between neighbours, and inside a plate's edge
SWEEPS, WORK = 12, 150_000


@dataclass(eq=False)
class Plate:
    label: str = ""
    nodes: list[int] = field(default_factory=list)  # all that it holds, at any depth
    own: list[int] = field(default_factory=list)
    inner: dict[str, Plate] = field(default_factory=dict)

    @property
    def items(self) -> list[int | Plate]:
        return [*self.own, *self.inner.values()]


class DiagramLayout:
    """`row` and `x` place each node; `plates` is the outermost level, which has no frame."""

    def __init__(self, graph: nx.DiGraph, widths: Mapping[int, float]) -> None:
        self.graph, self.widths, self.row = graph, widths, _rows(graph)
        self.edges = [(a, b) for a, b in graph.edges if a != b]
        self.neighbours = {n: sorted(set(nx.all_neighbors(graph, n)) - {n}) for n in graph}
        self.plates = Plate()
        for node, labels in graph.nodes(data="plates"):
            plate = self.plates
            for label in labels:
                plate = plate.inner.setdefault(label, Plate(label))
                plate.nodes.append(node)
            plate.own.append(node)
        # Sweeps find a local optimum, so small diagrams get several starts.
        rng, best = random.Random(0), (math.inf, dict[int, float]())
        for _ in range(max(1, min(30, WORK // (SWEEPS * (len(self.edges) + 5) ** 2)))):
            self.x = {node: rng.uniform(0, len(graph) ** 0.5) for node in graph}
            for _ in range(SWEEPS):
                self._arrange(self.plates)
            best = min(best, (self._cost(), self.x), key=lambda found: found[0])
        self.x = best[1]

    def span(self, item: int | Plate) -> tuple[float, float]:
        """The left and right edges."""
        if isinstance(item, int):
            return self.x[item] - self.widths[item] / 2, self.x[item] + self.widths[item] / 2
        lefts, rights = zip(*map(self.span, item.items))
        spare = max(0.0, 0.075 * len(item.label) - max(rights) + min(lefts)) / 2
        return min(lefts) - MARGIN - spare, max(rights) + MARGIN + spare

    def _arrange(self, plate: Plate) -> None:
        """Move each node and inner plate towards its neighbours, then part any that overlap."""
        for inner in plate.inner.values():
            self._arrange(inner)
        boxes = []
        for item in plate.items:
            nodes = [item] if isinstance(item, int) else item.nodes
            held = set(nodes)
            pulls = [
                self.x[b] - self.x[a] for a in nodes for b in self.neighbours[a] if b not in held
            ]
            pull = 0.7 * sum(pulls) / len(pulls) if pulls else 0.0
            rows, (left, right) = [self.row[node] for node in nodes], self.span(item)
            centre, half = (left + right) / 2, (right - left + GAP) / 2
            boxes.append((centre + pull, centre, half, range(min(rows), max(rows) + 1), nodes))
        boxes.sort(key=lambda box: box[0])
        # Pushing rightwards and pushing leftwards each leave no overlap, so nor does their mean.
        for sign in (1, -1):
            reached: dict[int, float] = {}
            for wanted, centre, half, spanned, nodes in boxes[::sign]:
                place = max(sign * wanted, *(reached.get(r, -math.inf) + half for r in spanned))
                reached |= dict.fromkeys(spanned, place + half)
                for node in nodes:
                    self.x[node] += (sign * place - centre) / 2

    def _cost(self) -> float:
        x, row = self.x, self.row

        def at(edge: tuple[int, int], level: float) -> float:
            a, b = edge
            return x[a] + (x[b] - x[a]) * (level - row[a]) / (row[b] - row[a])

        cost = sum((x[a] - x[b]) ** 2 for a, b in self.edges) / 4
        if len(self.edges) ** 2 > WORK:
            return cost
        downward = [(a, b) for a, b in self.edges if row[a] < row[b]]
        for e, f in itertools.combinations(downward, 2):
            top, bottom = max(row[e[0]], row[f[0]]), min(row[e[1]], row[f[1]])
            cost += (
                top < bottom and (at(e, top) - at(f, top)) * (at(e, bottom) - at(f, bottom)) < -1e-9
            )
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
