"""Ancestral sampling of a network of tables.

A node is a record of integers: its row of the output, its number of states, where its thresholds
begin, its number of parents, and (row of the output, stride) for each parent. For each setting of
the parents, the thresholds are the cumulative probabilities of all states but the last.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, Ints, at, random_standard_uniform, routine


@routine
def draw_block(
    records: Ints, nodes: int, thresholds: Doubles, rng: int, width: int, out: Ints
) -> None:
    """Fill out[node][0..width] with states counted from 1. Parents' records come first."""
    node = records
    for _ in range(nodes):
        own, cuts = at(out, node[0] * width), node[1] - 1
        for i in range(width):
            own[i] = node[2]
        for k in range(node[3]):
            parent, stride = at(out, node[4 + 2 * k] * width), node[5 + 2 * k]
            for i in range(width):
                own[i] += (parent[i] - 1) * stride
        for i in range(width):
            u, row, state = random_standard_uniform(rng), at(thresholds, own[i]), 1
            for k in range(cuts):
                state += row[k] <= u
            own[i] = state
        node = at(node, 4 + 2 * node[3])
