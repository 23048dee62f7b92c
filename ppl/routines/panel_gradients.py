"""The gradient of a sum of a panel's integrals, each times its coefficient in the cover.

Between two sharp points the nodes keep their shares of the way, and so move with both. That gives
the terms of Leibniz's rule without the density at a point, which may be infinite.
"""

from __future__ import annotations

from math import inf, isfinite

from ppl.routines.abi import at, stack_doubles
from ppl.routines.functions import add_gradient, pull_back
from ppl.routines.lobatto import NODES
from ppl.routines.panel_covers import Cover
from ppl.routines.panels import (
    COEFFICIENTS,
    MIN_EXPONENT,
    NEITHER,
    POWER_STRIDE,
    SHIFT,
    Extent,
    integrand,
    inward,
    open_end,
    place_nodes,
    points_of,
    power_beyond,
    sample,
)

STRICT_ARITHMETIC = True


def pull_back_point(cover: Cover, extent: Extent, x: float, d_x: float) -> None:
    """Pass the adjoint of a point within it to the sharp points with which that moves."""
    a, b = cover.operands[extent.left], cover.operands[extent.right]
    adjoints = at(cover.sampler.adjoint, cover.cells.operands)
    if isfinite(b - a):
        adjoints[extent.left] += d_x * (b - x) / (b - a)
        adjoints[extent.right] += d_x * (x - a) / (b - a)
    elif a > -inf or b < inf:
        adjoints[extent.left if a > -inf else extent.right] += d_x


def pull_back_nodes(cover: Cover, extent: Extent) -> None:
    """With the weights and coefficients that the function has been given."""
    cells, sampler = cover.cells, cover.sampler
    f, adjoint = cells.function, sampler.adjoint
    integral = pull_back(f, sampler.state, adjoint)
    add_gradient(f, adjoint, cells.parameters, 1.0)
    if cells.moves[extent.left] or cells.moves[extent.right]:
        for k in range(NODES):
            pull_back_point(cover, extent, points_of(sampler)[k], adjoint[f.variables + k])
        by_length = integral / (cover.operands[extent.right] - cover.operands[extent.left])
        adjoint[cells.operands + extent.left] -= by_length
        adjoint[cells.operands + extent.right] += by_length


def pull_back_remainders(cover: Cover, extent: Extent) -> None:
    """Each integrand has a power of its own, and so its own weights."""
    sampler, end = cover.sampler, open_end(extent)
    weights, pair = at(sampler.state, sampler.function.weights), stack_doubles(2)
    sample(sampler, extent)
    for number in range(sampler.width):
        power = power_beyond(sampler, extent, integrand(sampler, number), POWER_STRIDE, pair)
        if MIN_EXPONENT < power < inf:
            for k in range(NODES):
                weights[k] = 0.0
            weights[inward(end, 0)], weights[inward(end, POWER_STRIDE)] = pair[0], pair[1]
            for other in range(sampler.width):
                weights[COEFFICIENTS + other] = cover.coefficients[number] if other == number else 0
            pull_back_nodes(cover, extent)


def pull_back_panel(cover: Cover, extent: Extent) -> None:
    sampler = cover.sampler
    weights, stretches = at(sampler.state, sampler.function.weights), sampler.stretches
    place_nodes(sampler, extent)
    for k in range(NODES):
        weights[k] = sampler.rule.weights[k] * stretches[k]
    weights[SHIFT] = sampler.shift
    for number in range(sampler.width):
        weights[COEFFICIENTS + number] = cover.coefficients[number]
    pull_back_nodes(cover, extent)
    if open_end(extent) != NEITHER:
        pull_back_remainders(cover, extent)
