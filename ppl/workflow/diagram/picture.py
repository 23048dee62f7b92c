"""A plate diagram as a picture, measured in inches. Importing this loads matplotlib."""

from __future__ import annotations

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyArrowPatch, FancyBboxPatch, Rectangle

from ppl.results.canvas import GREY, INK, Picture, literal
from ppl.results.text_table import terminal_width
from ppl.workflow.diagram.placement import MARGIN, DiagramLayout, Plate

LETTER_WIDTH = 0.088  # in a node's label
ROUND_HEIGHT = 0.5
ROUND_PADDING = 0.25  # by which a node is wider than its label
BOX_HEIGHT = 0.32
BOX_PADDING = 0.15
OUTLINE_GAP = 0.07  # between the two outlines of a computed node
LABEL_ROOM = 0.1  # under a plate's contents
LOOP_ROOM = 0.24  # beside a node that reads itself
LOOP_RADIUS = 0.16
MIN_ROW_GAP = 0.45  # between the nodes of two rows
PLATE_GAP = 0.12  # between the plates of two rows
PLATE_PADDING = 0.75 * MARGIN  # above and below a plate's contents
BORDER = 0.15  # round the whole picture
DPI = 150
MAX_INCHES = 200  # along either side; a larger picture is scaled down
MAX_PIXELS = 6000  # along either side; it bounds a bitmap's memory

CLEARANCE = 0.03  # between an edge and a node that it passes
MIN_LEAN = 0.2  # of the edges that leave a plate, to the right, for its label to move left
HEAD_POINTS = 6  # the last so many points of an edge give its arrowhead's direction
BENDS = (0.0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45, 0.6, -0.6)  # of an edge, in the order tried


def draw(graph: nx.DiGraph, shade: str) -> Figure:
    """`shade` is the colour of observed nodes."""
    figure = Picture()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    if not graph:
        return figure
    _Drawing(graph, axes, shade).draw()
    (left, bottom), (right, top) = axes.dataLim.padded(BORDER).get_points()
    axes.set(xlim=(left, right), ylim=(bottom, top))
    size = np.array([right - left, top - bottom])
    figure.set_size_inches(*size * min(1, MAX_INCHES / size.max()))
    figure.set_dpi(min(DPI, MAX_PIXELS / figure.get_size_inches().max()))
    return figure


class _Drawing:
    def __init__(self, graph: nx.DiGraph, axes: Axes, shade: str) -> None:
        self.graph = graph
        self.axes = axes
        self.shade = shade
        self.labels = {node: literal(label) for node, label in graph.nodes(data="label")}
        kinds = graph.nodes(data="kind")
        self.round = {node: kind in ("random", "deterministic") for node, kind in kinds}
        self.sizes = {node: self._size(node) for node in graph}
        loops = {node: 2 * LOOP_ROOM * graph.has_edge(node, node) for node in graph}
        widths = {node: self.sizes[node][0] + loops[node] for node in graph}
        self.layout = DiagramLayout(graph, widths)
        depth = max(len(plates) for _, plates in graph.nodes(data="plates"))
        room_for_plates = PLATE_GAP + depth * (2 * PLATE_PADDING + LABEL_ROOM)
        pitch = ROUND_HEIGHT + max(MIN_ROW_GAP, room_for_plates)
        self.at = {n: np.array([self.layout.x[n], -pitch * self.layout.row[n]]) for n in graph}
        self.centres = np.array([*self.at.values()])
        self.halves = np.array([*self.sizes.values()]) / 2

    def _size(self, node: int) -> np.ndarray:
        text = LETTER_WIDTH * terminal_width(self.labels[node])
        if self.round[node]:
            return np.array([max(ROUND_HEIGHT, text + ROUND_PADDING), ROUND_HEIGHT])
        return np.array([max(BOX_HEIGHT, text + BOX_PADDING), BOX_HEIGHT])

    def draw(self) -> None:
        for plate in self.layout.plates.inner.values():
            self._plate(plate)
        for node in self.graph:
            self._node(node)
        for parent, child in self.graph.edges:
            self._arrow(self._loop(child) if parent == child else self._route(parent, child))

    def _arrow(self, points: np.ndarray) -> None:
        self.axes.plot(*points[:-1].T, color=INK, linewidth=0.9, zorder=2)
        base = points[-HEAD_POINTS]
        head = FancyArrowPatch(base, points[-1], arrowstyle="-|>", shrinkA=0, shrinkB=0)
        head.set(mutation_scale=11, color=INK, linewidth=0.9, zorder=2)
        self.axes.add_artist(head)

    def _plate(self, plate: Plate) -> tuple[float, float]:
        """Draw it, and give its bottom and top."""
        ends = [
            self.at[n][1] + sign * self.sizes[n][1] / 2 for n in plate.direct for sign in (1, -1)
        ]
        for inner in plate.inner.values():
            ends += self._plate(inner)
        bottom = min(ends) - PLATE_PADDING - LABEL_ROOM
        top = max(ends) + PLATE_PADDING
        left, right = self.layout.span(plate)
        size = right - left, top - bottom
        frame = FancyBboxPatch((left, bottom), *size, boxstyle="round,pad=0,rounding_size=0.08")
        frame.set(fill=False, edgecolor=GREY, linewidth=1.1)
        self.axes.add_patch(frame)
        # The label takes the lower corner that the edges lead away from.
        leaving = nx.edge_boundary(self.graph, plate.nodes)
        lean = sum(self.at[child][0] - (left + right) / 2 for _, child in leaving)
        x, side = (left + 0.06, "left") if lean > MIN_LEAN else (right - 0.06, "right")
        self.axes.text(
            x, bottom + 0.03, literal(plate.label), ha=side, va="bottom", size=8.5, c=INK
        )
        return bottom, top

    def _node(self, node: int) -> None:
        attributes = self.graph.nodes[node]
        centre = self.at[node]
        x, y = centre
        outlines = [self.sizes[node]]
        if attributes["kind"] in ("deterministic", "intervention"):
            outlines.append(self.sizes[node] - OUTLINE_GAP)
        for size in outlines:
            shape = (
                Ellipse((x, y), *size) if self.round[node] else Rectangle(centre - size / 2, *size)
            )
            fill = self.shade if attributes["observed"] else "white"
            shape.set(facecolor=fill, edgecolor=INK, linewidth=1, zorder=3)
            self.axes.add_patch(shape)
        self.axes.text(x, y, self.labels[node], ha="center", va="center", size=10, c=INK, zorder=4)

    def _outside(self, node: int, points: np.ndarray) -> np.ndarray:
        """Which of the points lie outside the node's ellipse or box."""
        scaled = np.abs(points - self.at[node]) / (self.sizes[node] / 2)
        return np.linalg.norm(scaled, 2 if self.round[node] else np.inf, axis=1) >= 1

    def _loop(self, node: int) -> np.ndarray:
        """The visible arc of a circle at the node's right."""
        turn = np.linspace(np.pi, -np.pi, 80)
        centre = self.at[node] + [self.sizes[node][0] / 2 + LOOP_ROOM - LOOP_RADIUS, 0]
        points = centre + LOOP_RADIUS * np.column_stack([np.cos(turn), np.sin(turn)])
        return points[self._outside(node, points)]

    def _route(self, parent: int, child: int) -> np.ndarray:
        """The straightest parabola that clears the other nodes, or else that hits the fewest."""
        start = self.at[parent]
        end = self.at[child]
        others = np.array([node not in (parent, child) for node in self.graph])
        t = np.linspace(0, 1, 30 + int(60 * np.linalg.norm(end - start)))[:, None]
        sideways = (end - start)[::-1] * [1, -1]
        best = start
        fewest = np.inf
        is_mutual = self.graph.has_edge(child, parent)  # two straight edges would coincide
        bends = BENDS[1:] if is_mutual else BENDS
        for bend in bends:
            points = start + t * (end - start) + 2 * t * (1 - t) * bend * sideways
            offsets = np.abs(points[::4, None] - self.centres[others])
            hits = (offsets < self.halves[others] + CLEARANCE).all(2).any(0).sum()
            if hits < fewest:
                best = points
                fewest = hits
            if not hits:
                break
        return best[self._outside(parent, best) & self._outside(child, best)]
