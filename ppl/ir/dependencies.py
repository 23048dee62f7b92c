"""Which statements, and which of their rows, read what others write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from ppl.ir.consecutive import assign, selected
from ppl.ir.statements import Read, Statement

MAX_REPEATED_EDGES = 8  # from one read; more are worth a pass to make them distinct
MIN_EDGES_FOR_HUBS = 10_000  # of one read; fewer cost next to nothing
VECTOR_ROUNDS = 3  # of a search by NumPy, which ends most; a long chain is then walked in Python


class StatementGroup(NamedTuple):
    """A strongly connected component of the graph of statements."""

    statements: list[Statement]
    is_recurrence: bool  # do its rows read each other's cells?


def writers(statements: Sequence[Statement], size: int) -> np.ndarray:
    """For each cell, the position of the statement that writes it, or -1."""
    writer = np.full(size, -1, np.int32)
    for number, statement in enumerate(statements):
        assign(writer, statement.writes, number)
    return writer


def statement_groups(statements: Sequence[Statement], size: int) -> list[StatementGroup]:
    """In running order."""
    if not statements:
        return []
    edges = _edges(statements, size)
    reads_itself = {source for source, reader in edges if source == reader}
    if all(source <= reader for source, reader in edges):  # they are in order already
        return [StatementGroup([s], n in reads_itself) for n, s in enumerate(statements)]

    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(statements)))
    graph.add_edges_from(edges)
    condensed = nx.condensation(graph)
    groups = []
    for component in nx.topological_sort(condensed):
        members = sorted(condensed.nodes[component]["members"])
        is_recurrence = len(members) > 1 or members[0] in reads_itself
        groups.append(StatementGroup([statements[n] for n in members], is_recurrence))
    return groups


def _edges(statements: Sequence[Statement], size: int) -> list[tuple[int, int]]:
    """(source, reader), as positions among the statements."""
    writer = writers(statements, size)
    edges = []
    for reader, statement in enumerate(statements):
        for read in statement.reads:
            sources = selected(writer, read.cells())
            if len(sources) > MAX_REPEATED_EDGES:
                sources = _distinct(sources)
            edges += [(source, reader) for source in sources.tolist() if source >= 0]
    return edges


def _distinct(sources: np.ndarray) -> np.ndarray:
    least, greatest = sources.min(), sources.max()
    if greatest - least <= 1:
        return np.arange(least, greatest + 1)
    return np.flatnonzero(np.bincount(sources + 1)) - 1


class RowGraph(NamedTuple):
    """The rows of a group, numbered end to end. Row readers[e] reads what row sources[e] writes.

    Where many rows read the same many cells, a hub stands between them, to save an edge for each
    pair. Hubs are numbered after the rows.
    """

    starts: np.ndarray  # each statement's first row, and then the number of rows
    readers: np.ndarray
    sources: np.ndarray
    node_count: int  # of rows and hubs

    @property
    def row_count(self) -> int:
        return int(self.starts[-1])

    @property
    def is_in_order(self) -> bool:
        latest = np.arange(self.node_count)  # the last row that a node stands for
        latest[self.row_count :] = -1
        into_hub = self.readers >= self.row_count
        np.maximum.at(latest, self.readers[into_hub], self.sources[into_hub])
        return bool((latest[self.sources] < self.readers).all())

    def statement_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, "right") - 1

    def reversed(self) -> RowGraph:
        return self._replace(readers=self.sources, sources=self.readers)

    def adjacency(self) -> tuple[list[int], list[int]]:
        """(first, sources): row r reads sources[first[r] : first[r + 1]].

        A networkx graph of a million rows would take gigabytes.
        """
        order = np.argsort(self.readers, kind="stable")
        first = np.searchsorted(self.readers[order], np.arange(self.node_count + 1))
        return first.tolist(), self.sources[order].tolist()

    def with_ancestors(self, rows: np.ndarray) -> np.ndarray:
        """A mask of rows, with all that they read, however indirectly."""
        reached = np.append(rows, np.zeros(self.node_count - self.row_count, bool))
        for _ in range(VECTOR_ROUNDS):
            new = self.sources[reached[self.readers] & ~reached[self.sources]]
            if not len(new):
                return reached[: self.row_count]
            reached[new] = True

        first, sources = self.adjacency()
        is_reached = reached.tolist()
        pending = np.flatnonzero(reached).tolist()
        while pending:
            row = pending.pop()
            for source in sources[first[row] : first[row + 1]]:
                if not is_reached[source]:
                    is_reached[source] = True
                    pending.append(source)
        return np.array(is_reached[: self.row_count])


def row_graph(group: Sequence[Statement], size: int) -> RowGraph:
    starts = np.cumsum([0, *(statement.count for statement in group)])
    writing_row = np.zeros(size, np.int64)  # pages that stay zero take no memory
    is_written = np.zeros(size, bool)
    for start, statement in zip(starts, group):
        writing_row[statement.writes] = start + np.arange(statement.count)[:, None]
        is_written[statement.writes] = True

    readers = [np.empty(0, np.int64)]
    sources = [np.empty(0, np.int64)]
    node_count = int(starts[-1])
    for start, statement in zip(starts, group):
        for read in statement.reads:
            if not is_written[read.cells()].any():
                continue
            first, count = start, statement.count
            if _suits_hubs(read, count):
                rows, bases = replace(read, spread=None).pairs(count)
                distinct, hub_of_row = np.unique(bases, return_inverse=True)
                readers.append(start + rows)
                sources.append(node_count + hub_of_row)
                read = Read(distinct, None, read.spread)
                first, count = node_count, len(distinct)
                node_count += count
            rows, cells = read.pairs(count)
            inside = is_written[cells]
            readers.append(first + rows[inside])
            sources.append(writing_row[cells[inside]])
    return RowGraph(starts, np.concatenate(readers), np.concatenate(sources), node_count)


def _suits_hubs(read: Read, count: int) -> bool:
    """Whether it has many edges, and hubs would at least halve them."""
    if read.spread is None or count * len(read.spread) < MIN_EDGES_FOR_HUBS:
        return False
    return 2 * len(np.unique(read.bases())) <= count
