"""The model's graph: a node for each statement, whatever the size of the data."""

from __future__ import annotations

import networkx as nx

from ppl.graph.symbol_table import Entry, SymbolTable, indices_of, references
from ppl.syntax import tree

_KINDS = {
    tree.Sample: "random",
    tree.Assign: "deterministic",
    tree.Do: "intervention",
    tree.Observe: "observation",
    tree.Condition: "condition",
    tree.Factor: "factor",
}


def statement_graph(symbols: SymbolTable) -> nx.DiGraph:
    """Nodes are named by their targets (`mu`, `z[1]`, `z[t]`). Edges carry `index`, the ways in
    which the child picks from the parent: same, lag, gather, random gather, element or whole."""
    graph = nx.DiGraph()
    keys: dict[Entry, str] = {}
    sources: dict[str, list[str]] = {}

    def add(key: str, name: str | None, node: tree.Statement, **attributes: object) -> str:
        unique = key
        copies = 1
        while unique in graph:
            copies += 1
            unique = f"{key} ({copies})"
        graph.add_node(unique, name=name, statement=node, **attributes)
        if name is not None:
            sources.setdefault(name, []).append(unique)
        return unique

    for name, data in symbols.inputs.items():
        if name not in symbols.defined:
            plates = tuple(size.span.text for size in data.shape or ())
            add(name, name, data, kind="data", observed=True, plates=plates)
    for entry in symbols.entries:
        variable = entry.name
        kind = _KINDS[type(entry.node)]
        if kind == "observation":
            continue
        evidence = any(
            isinstance(e.node, tree.Observe) for e in symbols.about.get(variable or "", ())
        )
        observed = evidence or variable is None or variable in symbols.inputs
        written = entry.target.span.text if entry.target else entry.node.span.text
        key = variable if variable and isinstance(entry.target, tree.Name) else written
        plates = tuple(loop.over.span.text for loop in entry.loops)
        keys[entry] = add(key, variable, entry.node, kind=kind, observed=observed, plates=plates)
    for entry, key in keys.items():
        for parent, indices in symbols.reads(entry):
            way = _index_map(symbols, entry, indices)
            for source in sources.get(parent.name, ()):
                known = graph.edges[source, key]["index"] if graph.has_edge(source, key) else ()
                graph.add_edge(source, key, index=tuple(dict.fromkeys((*known, way))))
    for time, choice in _pairs(keys):  # a choice is drawn given its time
        graph.add_edge(time, choice, index=("same",), is_pair=True)
    return graph


def _pairs(keys: dict[Entry, str]) -> list[tuple[str, str]]:
    choices = {entry.pair: key for entry, key in keys.items() if entry.is_choice}
    times = ((entry.pair, key) for entry, key in keys.items() if not entry.is_choice)
    return [(key, choices[pair]) for pair, key in times if pair is not None]


def _index_map(symbols: SymbolTable, entry: Entry, indices: tuple[tree.Expression, ...]) -> str:
    names = {name.name for index in indices for name, _ in references(index)}
    loops = {loop.name for loop in entry.loops}
    if any(symbols.is_random(name) and name not in symbols.inputs for name in names - loops):
        return "random gather"
    if any(isinstance(node, tree.Index) for index in indices for node in index.walk()):
        return "gather"
    if not names & loops:
        single = indices and all(isinstance(index, tree.Number) for index in indices)
        return "element" if single else "whole"
    on_left = [index.span.text for index in indices_of(entry.target)] if entry.target else []
    plain = all(isinstance(i, tree.Name | tree.Number | tree.Everything) for i in indices)
    return "same" if plain or on_left == [index.span.text for index in indices] else "lag"


def binding_order(graph: nx.DiGraph) -> list[list[str]]:
    """Variables in groups, parents first. A group of several reads itself, or is a pair."""
    names = nx.DiGraph()
    by_node = dict(graph.nodes(data="name"))
    names.add_nodes_from(name for name in by_node.values() if name is not None)
    names.add_edges_from((by_node[a], by_node[b]) for a, b in graph.edges if by_node[b] is not None)
    pairs = (edge for *edge, is_pair in graph.edges(data="is_pair") if is_pair)
    names.add_edges_from((by_node[choice], by_node[time]) for time, choice in pairs)
    place = {name: number for number, name in enumerate(names)}
    condensed = nx.condensation(names)
    members = {
        n: sorted(group, key=place.__getitem__) for n, group in condensed.nodes(data="members")
    }
    order = nx.lexicographical_topological_sort(condensed, key=lambda n: place[members[n][0]])
    return [members[n] for n in order]
