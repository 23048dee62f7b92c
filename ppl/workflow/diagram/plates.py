"""A model's plate diagram: a node for each variable, as DOT or Mermaid text or as a picture."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import networkx as nx

from ppl.data.element_names import printable
from ppl.graph.symbol_table import Entry, SymbolTable, indices_of, references
from ppl.results.files import (
    PICTURE_FORMATS,
    PathLike,
    check_destination,
    write_picture,
    write_text,
)
from ppl.syntax import tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".dot", ".gv", ".mmd", *PICTURE_FORMATS)
SHADE = "#c9ced4"
MAX_LEGIBLE = 60  # nodes
MAX_EVIDENCE_LABEL = 30  # characters of a condition or a factor
Plates = tuple[str, ...]  # outermost first
_DOT_SHAPES = {
    "random": "shape=ellipse",
    "deterministic": "shape=ellipse, peripheries=2",
    "intervention": "shape=box, peripheries=2",
    "data": "shape=box",
    "evidence": "shape=box",
}
_MERMAID_SHAPES = {
    "random": '(("{}"))',
    "deterministic": '((("{}")))',
    "intervention": '[["{}"]]',
    "data": '["{}"]',
    "evidence": '["{}"]',
}


class Diagram:
    """`graph` has the node attributes `label`, `kind`, `observed` and `plates`."""

    def __init__(self, symbols: SymbolTable) -> None:
        self.graph = _variable_graph(symbols)

    @property
    def is_legible(self) -> bool:
        """Whether it is worth showing unasked."""
        return 0 < len(self.graph) <= MAX_LEGIBLE

    def to_dot(self) -> str:
        def quoted(text: str) -> str:
            plain = printable(text).replace("\\", "\\\\").replace('"', '\\"')
            return '"' + plain.replace("&", "&amp;") + '"'

        def node(key: int) -> str:
            attributes = self.graph.nodes[key]
            fill = f', style=filled, fillcolor="{SHADE}"' if attributes["observed"] else ""
            shape = _DOT_SHAPES[attributes["kind"]]
            return f"n{key} [label={quoted(attributes['label'])}, {shape}{fill}]"

        def plate(key: int, label: str) -> str:
            return f"subgraph cluster_{key} {{ label={quoted(label)}; labeljust=r; labelloc=b"

        edges = (f"  n{parent} -> n{child}" for parent, child in self.graph.edges)
        return "\n".join(["digraph model {", *self._nested(node, plate, "}"), *edges, "}"])

    def to_mermaid(self) -> str:
        def escaped(text: str) -> str:
            return "".join(
                c if c.isalnum() or c in " _.,+-" else f"#{ord(c)};" for c in printable(text)
            )

        def node(key: int) -> str:
            attributes = self.graph.nodes[key]
            shape = _MERMAID_SHAPES[attributes["kind"]].format(escaped(attributes["label"]))
            style = ":::observed" if attributes["observed"] else ""
            return f"n{key}{shape}{style}"

        body = self._nested(node, lambda key, label: f'subgraph p{key} ["{escaped(label)}"]', "end")
        edges = (f"  n{parent} --> n{child}" for parent, child in self.graph.edges)
        styles = ["  classDef default fill:#fff", f"  classDef observed fill:{SHADE}"]
        return "\n".join(["flowchart TD", *body, *edges, *styles])

    def _nested(
        self, node: Callable[[int], str], plate: Callable[[int, str], str], end: str
    ) -> Iterator[str]:
        """The lines of the nodes, each within the lines that open and end its plates."""
        inside: Plates = ()
        numbers = itertools.count()
        for key, plates in sorted(self.graph.nodes(data="plates"), key=lambda pair: pair[1]):
            while plates[: len(inside)] != inside:
                yield "  " * len(inside) + end
                inside = inside[:-1]
            while inside != plates:
                inside = plates[: len(inside) + 1]
                yield "  " * len(inside) + plate(next(numbers), inside[-1])
            yield "  " * (len(inside) + 1) + node(key)
        for depth in range(len(inside), 0, -1):
            yield "  " * depth + end

    def plot(self) -> Figure:
        """The picture, which needs no Graphviz."""
        from ppl.workflow.diagram.picture import draw

        return draw(self.graph, SHADE)

    def save(self, path: PathLike) -> Path:
        """Write DOT (.dot, .gv), Mermaid (.mmd) or a picture (.png, .svg, .pdf)."""
        path = check_destination(path, FORMATS)
        if path.suffix.lower() in PICTURE_FORMATS:
            write_picture(path, self.plot())
        else:
            text = self.to_mermaid() if path.suffix.lower() == ".mmd" else self.to_dot()
            write_text(path, text + "\n")
        return path

    __repr__ = to_dot

    def _repr_html_(self) -> str:
        from ppl.results.report import embedded

        return embedded(self.plot(), "Plate diagram")


class _Node(NamedTuple):
    label: str
    kind: str  # a key of the tables of shapes
    observed: bool
    plates: Plates


def _variable_graph(symbols: SymbolTable) -> nx.DiGraph:
    nodes: dict[str | Entry, _Node] = {}
    sizes = _sizes(symbols)
    for name in dict.fromkeys([*symbols.inputs, *symbols.defined]):
        node = _variable_node(symbols, name)
        is_plate_label = name in sizes and not node.plates
        if node.kind in ("random", "intervention") or not is_plate_label:
            nodes[name] = node
    nodes |= {entry: _evidence_node(entry) for entry in symbols.entries if entry.name is None}

    numbers = {key: number for number, key in enumerate(nodes)}
    graph = nx.DiGraph()
    graph.add_nodes_from((numbers[key], node._asdict()) for key, node in nodes.items())
    for entry in symbols.entries:
        child = entry.name or entry
        if child in nodes:
            for parent in _parents(symbols, entry, nodes[child]):
                if parent in nodes:
                    graph.add_edge(numbers[parent], numbers[child])
    unread = [key for key in nx.isolates(graph) if graph.nodes[key]["kind"] == "data"]
    graph.remove_nodes_from(unread)
    return graph


def _variable_node(symbols: SymbolTable, name: str) -> _Node:
    entries = symbols.about.get(name, [])
    kinds = {type(entry.node) for entry in entries}
    shape = symbols.inputs[name].shape if name in symbols.inputs else None
    plates = max([tuple(map(_extent, shape or ())), *map(_plates, entries)], key=len)
    if any(isinstance(e.node, tree.Do) and isinstance(e.target, tree.Name) for e in entries):
        return _Node(f"do {name}", "intervention", True, plates)
    if tree.Sample in kinds:
        return _Node(name, "random", name in symbols.inputs or tree.Observe in kinds, plates)
    if tree.Assign in kinds:
        return _Node(name, "deterministic", tree.Observe in kinds, plates)
    return _Node(name, "data", True, plates)


def _evidence_node(entry: Entry) -> _Node:
    """For an observed function of data, a condition or a factor."""
    if entry.target is not None:
        return _Node(entry.target.span.text, "random", True, _plates(entry))
    label = entry.node.span.text
    if len(label) > MAX_EVIDENCE_LABEL:
        label = label[: MAX_EVIDENCE_LABEL - 3] + "..."
    return _Node(label, "evidence", True, _plates(entry))


def _parents(symbols: SymbolTable, entry: Entry, child: _Node) -> list[str]:
    """The names from which a statement draws arrows to its node."""
    is_cut_off = child.kind == "intervention" and not isinstance(entry.node, tree.Do)
    if is_cut_off or isinstance(entry.node, tree.Observe):
        return []
    in_label = set(entry.target.walk()) if entry.target and entry.name is None else set()
    return [name.name for name, _ in symbols.reads(entry) if name not in in_label]


def _sizes(symbols: SymbolTable) -> set[str]:
    """The names that say how long a plate is."""
    runs = [loop.over for entry in symbols.entries for loop in entry.loops]
    runs += [index for e in symbols.entries if e.target for index in indices_of(e.target)]
    ends = (run.last for run in runs if isinstance(run, tree.Range))
    return {*symbols.sizes, *(name.name for end in ends for name, _ in references(end))}


def _extent(run: tree.Expression) -> str:
    """`1..T`, `2..T` and `1..T-1` are all the plate T."""
    last = run.last if isinstance(run, tree.Range) else run
    if isinstance(last, tree.Binary) and last.op in "+-" and isinstance(last.right, tree.Number):
        last = last.left
    return last.name if isinstance(last, tree.Name) else last.span.text


def _plates(entry: Entry) -> Plates:
    indices = indices_of(entry.target) if entry.target else ()
    ranges = [index for index in indices if isinstance(index, tree.Range)]
    return tuple(map(_extent, [*(loop.over for loop in entry.loops), *ranges]))
