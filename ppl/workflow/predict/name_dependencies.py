"""Which variables read which, by name: the graph on which a prediction tells cause from effect."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import networkx as nx

from ppl.bind.missing_cells import tested_by
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree
from ppl.workflow.predict.syntax_edits import base_of


def dependencies(symbols: SymbolTable) -> nx.DiGraph:
    """An edge from each name to the variables that read it, and to each `f(y)` that is observed.

    `size(y)` and `missing(y[i])` read no value that is drawn, so they make no series of `y`.
    """
    only_measured = {
        *_arguments_of_size(symbols),
        *(x for x in tested_by(symbols) if symbols.is_random(x.name)),
    }
    graph = nx.DiGraph()
    graph.add_nodes_from(symbols.names)
    for entry in symbols.entries:
        if entry.target is not None:
            reader = entry.name or entry.target
            reads = (name for name, _ in symbols.reads(entry) if name not in only_measured)
            graph.add_edges_from((name.name, reader) for name in reads)
    return graph


def with_descendants(graph: nx.DiGraph, nodes: Iterable[Any]) -> set[Any]:
    start = set(nodes)
    return start.union(*(nx.descendants(graph, node) for node in start))


def with_ancestors(graph: nx.DiGraph, nodes: Iterable[Any]) -> set[Any]:
    start = set(nodes)
    return start.union(*(nx.ancestors(graph, node) for node in start))


def transformed_outcomes(graph: nx.DiGraph) -> list[tree.Expression]:
    """The nodes that are no names: the left sides of statements such as `log(y) ~ ...`."""
    return [node for node in graph if not isinstance(node, str)]


def _arguments_of_size(symbols: SymbolTable) -> Iterator[tree.Name]:
    """The random variables that stand in a call of `size`."""
    for entry in symbols.entries:
        headers = (x.over if isinstance(x, tree.For) else x.node.condition for x in entry.context)
        for root in filter(None, (entry.target, entry.value, *headers)):
            for call in root.walk():
                if isinstance(call, tree.Call) and call.name == "size" and call.args:
                    array = base_of(call.args[0])
                    if isinstance(array, tree.Name) and symbols.is_random(array.name):
                        yield array
