"""An order in which to sum out finite variables, chosen greedily.

Summing out a variable links all its neighbours. The next variable is the one that adds the fewest
new links, and of those the one with the smallest table (min-fill; Kjaerulff 1990).
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

MAX_NEIGHBOURS = 40  # no table over more could be stored, so its size need not be worked out


class Clique(NamedTuple):
    variable: int  # that is summed out
    separator: list[int]  # its neighbours at that time

    def entries(self, sizes: Mapping[int, int]) -> int:
        return sizes[self.variable] * math.prod(map(sizes.__getitem__, self.separator))


def elimination_order(
    scopes: Iterable[Sequence[int]], sizes: Mapping[int, int], max_entries: float
) -> tuple[list[Clique], set[int]]:
    """`scopes` lists the variables of each potential.

    Also returns the variables that are left when every further table would pass `max_entries`.
    """
    neighbours: dict[int, set[int]] = {variable: set() for variable in sizes}
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    for variable, around in neighbours.items():
        around.discard(variable)

    def score(variable: int) -> tuple[float, float, int]:
        """New links (each counted from both ends), entries, and the variable to break ties."""
        around = neighbours[variable]
        if len(around) > MAX_NEIGHBOURS:
            return math.inf, math.inf, variable
        entries = sizes[variable]
        for other in around:
            entries *= sizes[other]
        if entries > max_entries:
            return math.inf, math.inf, variable
        new_links = 0
        for other in around:
            new_links += len(around - neighbours[other]) - 1
        return new_links, entries, variable

    scores = {variable: score(variable) for variable in neighbours}
    heap = sorted(scores.values())
    cliques = []
    while heap:
        best = heapq.heappop(heap)
        new_links, _, variable = best
        if new_links == math.inf:
            break
        if scores.get(variable) is not best:  # it has been scored again since
            continue
        del scores[variable]
        around = neighbours.pop(variable)
        cliques.append(Clique(variable, sorted(around)))
        for other in around:
            neighbours[other].update(around)
            neighbours[other].difference_update((other, variable))
        for other in around:
            scores[other] = score(other)
            heapq.heappush(heap, scores[other])
    return cliques, set(scores)
