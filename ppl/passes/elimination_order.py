"""An order in which to sum out finite variables, and the tree of cliques that it gives."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppl.ir.statements import Cells, Origin, RoutineCall
from ppl.routines import junction_tree
from ppl.routines.structs import pointer

Source = tuple[int, dict[int, int]]  # a table of logs: its first cell, and each variable's stride
Clique = tuple[int, list[int]]  # the variable summed out, and its neighbours then


def elimination_order(
    scopes: Iterable[Sequence[int]], sizes: Mapping[int, int], most: float
) -> tuple[list[Clique], set[int]]:
    """Greedily, by the fewest added edges and then the smallest table (Kjaerulff 1990).

    Also returns the variables that are left when every further table would pass `most` entries.
    """
    neighbours: dict[int, set[int]] = {variable: set() for variable in sizes}
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    for variable, around in neighbours.items():
        around.discard(variable)

    def score(variable: int) -> tuple[float, float, int]:
        around = neighbours[variable]
        entries = (
            math.inf
            if len(around) > 40
            else sizes[variable] * math.prod(map(sizes.__getitem__, around))
        )
        if entries > most:
            return math.inf, math.inf, variable
        fill = (
            sum(len(around - neighbours[other]) - 1 for other in around) if len(around) > 1 else 0
        )
        return fill, entries, variable

    current = {variable: score(variable) for variable in neighbours}
    heap, cliques = sorted(current.values()), []
    while heap and heap[0][0] < math.inf:
        entry = heapq.heappop(heap)
        variable = entry[2]
        if current.get(variable) is not entry:
            continue
        del current[variable]
        around = neighbours.pop(variable)
        cliques.append((variable, sorted(around)))
        for other in around:
            neighbours[other].update(around)
            neighbours[other].difference_update((other, variable))
        for other in around:
            current[other] = score(other)
            heapq.heappush(heap, current[other])
    return cliques, set(current)


def clique_entries(clique: Clique, sizes: Mapping[int, int]) -> int:
    return sizes[clique[0]] * math.prod(map(sizes.__getitem__, clique[1]))


def lay_out_tree(
    cliques: Sequence[Clique],
    sources: Iterable[Source],
    sizes: Mapping[int, int],
    lows: Mapping[int, int],
    cells: Cells,
    origin: Origin,
) -> RoutineCall:
    """Each table goes to the clique of its first variable to be summed out. Variables are cells."""
    turn = {variable: number for number, (variable, _) in enumerate(cliques)}
    buckets: list[list[Source]] = [[] for _ in cliques]
    for source in sources:
        buckets[min(map(turn.__getitem__, source[1]))].append(source)
    entries = [clique_entries(clique, sizes) for clique in cliques]
    lengths = [count // sizes[variable] for count, (variable, _) in zip(entries, cliques)]
    messages = cells.allocate(sum(lengths))
    message, table = int(messages[0]), cells.reserve(sum(entries))
    records, starts, work = list[int](), [], 0.0
    for (variable, around), bucket, count, length in zip(cliques, buckets, entries, lengths):
        axes = [*around, variable]
        starts.append(len(records))
        records += (len(axes), len(bucket), table, message)
        for axis in axes:
            records += (sizes[axis], axis, lows[axis])
        for first, strides in bucket:
            records.append(first)
            records += [strides.get(axis, 0) for axis in axes]
        if around:
            strides, stride = {}, 1
            for axis in reversed(around):
                strides[axis], stride = stride, stride * sizes[axis]
            buckets[min(map(turn.__getitem__, around))].append((message, strides))
        work += 20 + count * (6 + len(bucket))
        table, message = table + count, message + length
    keep = np.array(records, np.int64), np.array(starts, np.int64)
    arguments = np.array([[*map(pointer, keep), len(cliques), cells.reserve(max(lengths)), 0]])
    return RoutineCall(
        junction_tree.collect,
        junction_tree.distribute,
        arguments,
        np.empty((1, 0), np.int64),
        messages[None],
        origin,
        work,
        keep,
    )
