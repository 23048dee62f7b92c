"""Which rows a result needs, and an order in which each cell is written before it is read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from ppl.ir.grouping import join
from ppl.ir.statements import Read, Statement, Table, rows_reading, where

NARROWEST_FRONT = 6


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Statements whose rows read each other's cells, and so run one row at a time."""

    statements: tuple[Statement, ...]  # each with its rows in running order
    turns: np.ndarray  # which statement runs its next row
    fronts: np.ndarray | None = None  # of one table: between two of these rows, none reads another


Block = Statement | Recurrence


class Cycle(Exception):
    """Rows that depend on each other in a circle: (statement, row) for each."""

    def __init__(self, members: list[tuple[Statement, int]]) -> None:
        super().__init__("cycle")
        self.members = members


def statements_of(blocks: Iterable[Block]) -> list[Statement]:
    return [s for b in blocks for s in (b.statements if isinstance(b, Recurrence) else (b,))]


def writers(statements: Sequence[Statement], size: int) -> np.ndarray:
    """For each cell, the position of the statement that writes it, or -1."""
    writer = np.full(size, -1, np.int32)
    for number, statement in enumerate(statements):
        writer[statement.writes] = number
    return writer


def _groups(statements: Sequence[Statement], size: int) -> list[tuple[list[Statement], bool]]:
    """Strongly connected groups in running order, and whether each is a recurrence."""
    if not statements:
        return []
    writer = writers(statements, size)
    edges = []
    for number, statement in enumerate(statements):
        for read in statement.reads:
            found = writer[read.cells()]
            if len(found) > 8:
                found = np.flatnonzero(np.bincount(found + 1)) - 1
            edges += [(source, number) for source in found.tolist() if source >= 0]
    loops = {a for a, b in edges if a == b}
    if all(a <= b for a, b in edges):
        return [([statement], n in loops) for n, statement in enumerate(statements)]
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(statements)))
    graph.add_edges_from(edges)
    condensed = nx.condensation(graph)
    members = [sorted(condensed.nodes[n]["members"]) for n in nx.topological_sort(condensed)]
    return [([statements[n] for n in ns], len(ns) > 1 or ns[0] in loops) for ns in members]


def schedule(statements: Sequence[Statement], size: int) -> list[Block]:
    """Order statements, none of which writes a cell that another writes."""
    groups = _groups(statements, size)
    return [_recurrence(group, size) if cyclic else group[0] for group, cyclic in groups]


def require_no_cycle(statements: Sequence[Statement], size: int) -> None:
    """Raise what `schedule` would, without ordering rows that read only earlier ones."""
    for group, cyclic in _groups(statements, size):
        if cyclic:
            _, readers, sources = _links(group, size)
            if (sources >= readers).any():
                _recurrence(group, size)


def _links(group: Sequence[Statement], size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the group's rows numbered end to end: where each starts, and (reader, writer) pairs."""
    starts = np.cumsum([0, *(s.count for s in group)])
    instance = np.full(size, -1)
    for start, statement in zip(starts, group):
        instance[statement.writes] = start + np.arange(statement.count)[:, None]
    inside = instance >= 0
    readers, sources = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for start, statement in zip(starts, group):
        for read in statement.reads:
            if inside[read.cells()].any():
                rows, cells = read.pairs(statement.count)
                kept = inside[cells]
                readers.append(start + rows[kept])
                sources.append(instance[cells[kept]])
    return starts, np.concatenate(readers), np.concatenate(sources)


def _recurrence(group: Sequence[Statement], size: int) -> Recurrence:
    starts, readers, sources = _links(group, size)
    if (
        len(group) == 1
        and isinstance(group[0], Table)
        and (found := _in_fronts(group[0], readers, sources))
    ):
        return found
    if (sources < readers).all():
        return Recurrence(tuple(group), np.repeat(np.arange(len(group)), np.diff(starts)))
    try:
        order = _depth_first(int(starts[-1]), readers, sources)
    except _Circle as circle:
        numbers = np.searchsorted(starts, circle.args[0], "right") - 1
        members = [(group[n], int(i - starts[n])) for n, i in zip(numbers, circle.args[0])]
        raise Cycle(members) from None
    turns = np.searchsorted(starts, order, "right") - 1
    ordered = [s.take(order[turns == n] - starts[n]) for n, s in enumerate(group)]
    return Recurrence(tuple(ordered), turns)


def _in_fronts(table: Table, readers: np.ndarray, sources: np.ndarray) -> Recurrence | None:
    """Many short recurrences, as one for each subject, can advance together by vectors."""
    # Rows that each read the one before need a front each, and the search below is slow to see it.
    starts = np.ones(table.count + 1, bool)
    starts[readers[readers == sources + 1]] = False
    if NARROWEST_FRONT * (np.diff(np.flatnonzero(starts)).max(initial=1) - 1) > table.count:
        return None
    waiting = np.bincount(readers, minlength=table.count)
    order = np.argsort(sources, kind="stable")
    readers, sources, fronts = readers[order], sources[order], [np.flatnonzero(waiting == 0)]
    done = len(fronts[0])
    while done < table.count:
        if not len(fronts[-1]) or done < NARROWEST_FRONT * len(fronts):
            return None
        freed, counts = np.unique(readers[join(fronts[-1], sources)[1]], return_counts=True)
        waiting[freed] -= counts
        fronts.append(freed[waiting[freed] == 0])
        done += len(fronts[-1])
    cuts = np.cumsum([0, *map(len, fronts)])
    return Recurrence((table.take(np.concatenate(fronts)),), np.zeros(table.count, np.int64), cuts)


class _Circle(Exception):
    pass


def _adjacency(count: int, keys: np.ndarray, values: np.ndarray) -> tuple[list[int], list[int]]:
    order = np.argsort(keys, kind="stable")
    return np.searchsorted(keys[order], np.arange(count + 1)).tolist(), values[order].tolist()


def _depth_first(count: int, readers: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """A topological order. (A networkx graph of a million rows would take gigabytes.)"""
    first, needs = _adjacency(count, readers, sources)
    cursor, status, order = first[:-1], bytearray(count), []
    unseen, open_, done = range(3)
    for root in range(count):
        path = [root] if status[root] == unseen else []
        while path:
            row = path[-1]
            status[row] = open_
            if cursor[row] == first[row + 1]:
                status[row] = done
                order.append(path.pop())
                continue
            needed = needs[cursor[row]]
            cursor[row] += 1
            if status[needed] == open_:
                raise _Circle(path[path.index(needed) :])
            if status[needed] == unseen:
                path.append(needed)
    return np.array(order)


def _spread(seeds: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Everything reachable from the seeds along origin -> end."""
    reached = seeds.copy()
    for _ in range(3):
        fresh = ends[reached[origins] & ~reached[ends]]
        if not len(fresh):
            return reached
        reached[fresh] = True
    first, onward = _adjacency(len(seeds), origins, ends)
    flags, pending = reached.tolist(), np.flatnonzero(reached).tolist()
    while pending:
        row = pending.pop()
        for other in onward[first[row] : first[row + 1]]:
            if not flags[other]:
                flags[other] = True
                pending.append(other)
    return np.array(flags)


class Flow:
    """Follows reads through a set of defining statements, cell by cell."""

    def __init__(self, statements: Sequence[Statement], size: int) -> None:
        self.size = size
        self.groups = _groups(statements, size)

    def _close(self, group: list[Statement], rows: list[np.ndarray], up: bool) -> list[np.ndarray]:
        seeds = np.concatenate(rows)
        if seeds.all() or not seeds.any():
            return rows
        starts, readers, sources = _links(group, self.size)
        reached = _spread(seeds, readers, sources) if up else _spread(seeds, sources, readers)
        return np.split(reached, starts[1:-1])

    def upstream(self, wanted: np.ndarray) -> tuple[np.ndarray, list[Statement]]:
        """The wanted cells with all that they depend on, and the rows that compute them."""
        needed = wanted.copy()
        kept: list[Statement] = []
        for group, cyclic in reversed(self.groups):
            masks = [needed[s.writes].any(1) for s in group]
            for statement, mask in zip(group, self._close(group, masks, True) if cyclic else masks):
                if mask.any():
                    mark(needed, statement.reads, None if mask.all() else mask)
                    kept += where(statement, mask)
        return needed, kept[::-1]

    def downstream(self, changed: np.ndarray) -> np.ndarray:
        """The changed cells with all that depend on them."""
        affected = changed.copy()
        for group, cyclic in self.groups:
            masks = [rows_reading(s, affected) for s in group]
            for statement, mask in zip(
                group, self._close(group, masks, False) if cyclic else masks
            ):
                affected[statement.writes[mask]] = True
        return affected


def mark(mask: np.ndarray, reads: Iterable[Read], rows: np.ndarray | None = None) -> np.ndarray:
    for read in reads:
        mask[read.cells(rows)] = True
    return mask


def supporting(
    definitions: Sequence[Statement], readers: Iterable[Statement], size: int
) -> list[Block]:
    """The definitions that the readers need, in running order."""
    if not definitions:
        return []
    wanted = mark(np.zeros(size, bool), (read for s in readers for read in s.reads))
    return computing(definitions, wanted)


def computing(definitions: Sequence[Statement], wanted: np.ndarray) -> list[Block]:
    """The definitions behind a mask of cells, in running order."""
    return schedule(Flow(definitions, len(wanted)).upstream(wanted)[1], len(wanted))
