"""The graph with a node for each element, observed or not, as the bound model reads them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import field

import networkx as nx
import numpy as np

from ppl.bind import call_options
from ppl.bind.binder import Binder
from ppl.bind.bound import Bound
from ppl.bind.problem import Problem
from ppl.bind.scope import Scope
from ppl.bind.stored import Stored
from ppl.bind.targets import Target
from ppl.errors import LimitError, UsageError, suggestion
from ppl.graph.symbol_table import Entry, SymbolTable, base_name, references
from ppl.ir.geometry import Geometry
from ppl.ir.statements import Role, Statement
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

# networkx takes some hundreds of bytes for each node and each edge.
MAX_NODES = 300_000
MAX_EDGES = 2_000_000


class _Unobserving(Binder):
    """Observed elements are cells like any other, and an observed function of data is kept."""

    def _evidence(self, entry: Entry) -> None:
        self.drawn = False
        super()._evidence(entry)
        self.drawn = True


def unobserving(problem: Problem) -> Binder:
    structure = problem.structure.without(tree.Observe)
    return _Unobserving(structure.symbols, structure.order, problem.dataset, drawn=True)


def name_graph(symbols: SymbolTable) -> nx.DiGraph:
    """An edge to each variable from those that its statements, or its default, read."""
    graph = nx.DiGraph()
    graph.add_nodes_from(symbols.names)
    for name, entries in symbols.about.items():
        for entry in entries:
            graph.add_edges_from((parent.name, name) for parent, _ in symbols.reads(entry))
    for name, data in symbols.inputs.items():
        for part in data.children():
            graph.add_edges_from((parent.name, name) for parent, _ in references(part))
    return graph


def descendants(graph: nx.DiGraph, names: Collection[str]) -> set[str]:
    """With the names themselves."""
    return set(names).union(*(nx.descendants(graph, name) for name in names))


def elements_of(
    binder: Binder, node: tree.Expression, scope: Scope | None = None
) -> tuple[Stored, np.ndarray]:
    """The variable that a target names, and the offsets of its elements."""
    name = base_name(node)
    if name is None or name not in binder.symbols.names:
        hint = suggestion(name or "", binder.symbols.names)
        raise UsageError(f"`{node.span.text}` is not a variable of the model", hint=hint)
    stored = binder.variable(name, node)
    offsets = Target(node, scope or binder.top, binder.evaluator).place(stored).offsets
    if len(offsets) and not stored.defined[offsets].any():
        raise UsageError(f"`{node.span.text}` is never defined")
    return stored, offsets[stored.defined[offsets]]


@dataclass(eq=False)
class ElementGraph:
    """Nodes are cells, but for constants. A row of a condition or a factor is a negative node."""

    binder: Binder
    graph: nx.DiGraph = field(default_factory=nx.DiGraph)
    computed: set[int] = field(default_factory=set)  # functions of their parents
    evidence: set[int] = field(default_factory=set)

    def named(self, texts: str | Iterable[str] | None, role: str) -> set[int]:
        nodes = set()
        for text in call_options.as_list(texts):
            node = call_options.target(text, role, self.binder.symbols.names)
            nodes |= self.nodes_of(*elements_of(self.binder, node))
        return nodes

    def nodes_of(self, stored: Stored, offsets: np.ndarray) -> set[int]:
        cells = (stored.first + offsets).tolist() if stored.has_cells else []
        return {cell for cell in cells if cell in self.graph}

    def names(self, nodes: Iterable[int]) -> list[str]:
        names = (self.binder.bound.cell_name(node) for node in sorted(nodes) if node > 0)
        return [name for name in names if name]


def _too_large(what: str, most: int) -> LimitError:
    hint = "ask the same of fewer rows of data, or of a smaller size with --set"
    return LimitError(f"the graph of elements would have over {most:,} {what}", hint=hint)


class _Edges:
    """Adds edges to a graph, and refuses before there are too many."""

    def __init__(self, graph: nx.DiGraph) -> None:
        self.graph = graph
        self.count = 0

    def reserve(self, count: int) -> None:
        self.count += count
        if self.count > MAX_EDGES:
            raise _too_large("edges", MAX_EDGES)

    def add(self, statement: Statement, targets: np.ndarray) -> None:
        """From what each row reads to its `targets`, shaped (rows, cells)."""
        for read in statement.reads:
            spread = 1 if read.spread is None else len(read.spread)
            self.reserve(statement.count * spread * targets.shape[1])
            rows, cells = read.pairs(statement.count)
            for column in targets.T:
                pairs = zip(cells.tolist(), column[rows].tolist())
                self.graph.add_edges_from((a, b) for a, b in pairs if a != b and a in self.graph)


def _vectors(bound: Bound) -> Iterator[list[int]]:
    """Elements that share one density, which is no product of conditionals."""
    for random in bound.randoms:
        if random.width > 1:
            yield from random.target.reshape(-1, random.width).tolist()
        elif random.geometry == Geometry.ORDERED:
            name = random.origin.name
            stored = bound.variables[random.origin.name]
            cells = np.concatenate([r.target for r in bound.randoms if r.origin.name == name])
            rows = (cells - stored.first) // stored.shape[-1]
            yield from (np.sort(cells[rows == row]).tolist() for row in np.unique(rows))


def element_graph(problem: Problem) -> ElementGraph:
    binder = unobserving(problem)
    bound = binder.bind()
    elements = ElementGraph(binder)
    definitions = bound.builder.definitions
    graph = elements.graph
    edges = _Edges(elements.graph)
    terms = [o.table for o in bound.observations]
    terms += [table for table in bound.constraints if table.origin.role != Role.ORDER]
    written = [*(s.writes for s in definitions), *(random.target for random in bound.randoms)]
    rows = sum(table.count for table in terms)
    if rows + sum(cells.size for cells in written) > MAX_NODES:
        raise _too_large("nodes", MAX_NODES)
    graph.add_nodes_from(cell for cells in written for cell in cells.ravel().tolist())
    elements.computed = {cell for s in definitions for cell in s.writes.ravel().tolist()}
    for statement in definitions:
        edges.add(statement, statement.writes)
    for random in bound.randoms:
        edges.add(random.density, random.target[:, None])
    for table in terms:
        nodes = -1 - len(elements.evidence) - np.arange(table.count)
        elements.evidence.update(nodes.tolist())
        graph.add_nodes_from(nodes.tolist())
        edges.add(table, nodes[:, None])
    siblings = _drop_unnamed(elements, edges)
    for vector in (*siblings, *_vectors(bound)):
        _chain_rule(vector, edges)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    elements.evidence |= _observed(problem, elements)
    return elements


def _chain_rule(vector: list[int], edges: _Edges) -> None:
    """p(x | u) = prod_k p(x[k] | x[1..k-1], u): each element has all those as its parents."""
    graph = edges.graph
    parents = {parent for cell in vector for parent in graph.predecessors(cell)} - set(vector)
    edges.reserve(len(vector) * (len(vector) + len(parents)))
    graph.remove_edges_from((a, b) for a in vector for b in vector)
    for position, cell in enumerate(vector):
        graph.add_edges_from((parent, cell) for parent in (*parents, *vector[:position]))


def _drop_unnamed(elements: ElementGraph, edges: _Edges) -> list[list[int]]:
    """Join the parents of each intermediate result or hidden unknown to its children.

    Returns each set of elements that hidden unknowns tie together, as they do those of an `ICAR`.
    """
    bound = elements.binder.bound
    graph = elements.graph
    stores = (stored for stored in bound.variables.values() if stored.has_cells)
    named = bound.builder.cells.mask(s.first + np.arange(len(s.known)) for s in stores)
    unnamed = {node for node in graph if node > 0 and not named[node]}
    hidden = unnamed - elements.computed
    for cell in sorted(unnamed - hidden):
        _bypass([cell], edges)
    siblings = []
    for cells in list(nx.connected_components(nx.Graph(list(graph.out_edges(hidden))))):
        _bypass(cells & hidden, edges)
        elements.computed -= cells  # the randomness passes on, as to a censored value
        siblings.append(sorted(cells - hidden))
    graph.remove_nodes_from(hidden)
    elements.computed -= unnamed
    return [cells for cells in siblings if len(cells) > 1]


def _bypass(cells: Collection[int], edges: _Edges) -> None:
    """Remove these nodes, and join all their parents to all their children."""
    graph = edges.graph
    parents = {parent for cell in cells for parent in graph.predecessors(cell)}.difference(cells)
    children = {child for cell in cells for child in graph.successors(cell)}.difference(cells)
    edges.reserve(len(parents) * len(children))
    graph.add_edges_from((a, b) for a in parents for b in children)
    graph.remove_nodes_from(cells)


def _observed(problem: Problem, elements: ElementGraph) -> set[int]:
    binder = elements.binder
    nodes = set()
    for name in binder.random.keys() & binder.symbols.inputs.keys():
        supplied = binder.inputs.bind(name, optional=True, drawn=True).known
        if len(supplied) == len(binder.random[name]):
            seen = np.flatnonzero(binder.random[name] & ~np.isnan(supplied))
            nodes |= elements.nodes_of(binder.bound.variables[name], seen)
    for entry in problem.structure.symbols.entries:
        if isinstance(entry.node, tree.Observe) and entry.target is not None:
            scope = binder.blocks.scope(entry.context)
            if scope.frame.count:
                nodes |= elements.nodes_of(*elements_of(binder, entry.target, scope))
    return nodes
