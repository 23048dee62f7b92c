"""Ancestral sampling of a Bayesian network from its tables, a block of draws side by side.

A node is drawn by inversion. For each setting of its parents, its thresholds are the cumulative
probabilities of all its states but the last.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, Ints, at, random_standard_uniform, routine
from ppl.routines.structs import Struct, Structs


class ParentLink(Struct):
    node: int
    stride: int  # in the child's thresholds


class SampledNode(Struct):
    node: int
    states: int
    first_threshold: int
    first_parent: int  # in the network's `parents`
    parent_count: int


class SampledNetwork(Struct):
    nodes: Structs[SampledNode]  # those that are drawn, parents first
    count: int  # of those
    parents: Structs[ParentLink]
    thresholds: Doubles


@routine
def draw_block(network: SampledNetwork, rng: int, width: int, out: Ints) -> None:
    """Fill out[node][0..width] with states counted from 1. Other nodes' rows are only read."""
    thresholds = network.thresholds
    for turn in range(network.count):
        node = network.nodes[turn]
        draws = at(out, node.node * width)

        # At first the row holds the place of each draw's thresholds.
        first_threshold = node.first_threshold
        for i in range(width):
            draws[i] = first_threshold
        for k in range(node.parent_count):
            parent = network.parents[node.first_parent + k]
            parent_draws = at(out, parent.node * width)
            stride = parent.stride
            for i in range(width):
                draws[i] += (parent_draws[i] - 1) * stride

        threshold_count = node.states - 1
        for i in range(width):
            uniform = random_standard_uniform(rng)
            cumulative = at(thresholds, draws[i])
            state = 1
            for k in range(threshold_count):
                state += cumulative[k] <= uniform
            draws[i] = state
