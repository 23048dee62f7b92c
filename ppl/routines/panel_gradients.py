"""The gradient of a sum of a panel's integrals, each times its coefficient in the cover.

Between two sharp points the nodes keep their shares of the way, and so move with both. That gives
the terms of Leibniz's rule without the density at a point, which may be infinite.
"""

from __future__ import annotations

from math import inf, isfinite

from ppl.routines.abi import at, stack_doubles
from ppl.routines.functions import add_gradient, pull_back
from ppl.routines.lobatto import NODES
from ppl.routines.panel_covers import Cover, is_moving
from ppl.routines.panel_levels import NOWHERE
from ppl.routines.panels import (
    COEFFICIENTS,
    NEITHER,
    POWER_STRIDE,
    SHIFT,
    Extent,
    PanelSampler,
    integrand,
    inward,
    place_nodes,
    power_beyond,
    sample,
)
from ppl.routines.quadrature import MIN_EXPONENT

STRICT_ARITHMETIC = True


def pull_back_point(cover: Cover, extent: Extent, x: float, d_x: float) -> None:
    """Pass the adjoint of a point within it to the sharp points with which that moves."""
    a, b = cover.points[extent.left], cover.points[extent.right]
    if isfinite(b.x - a.x):
        a.adjoint += d_x * (b.x - x) / (b.x - a.x)
        b.adjoint += d_x * (x - a.x) / (b.x - a.x)
    elif a.x > -inf:
        a.adjoint += d_x
    elif b.x < inf:
        b.adjoint += d_x


def pull_back_zero(
    sampler: PanelSampler, parameters: int, x: float, level: int, d_x: float
) -> None:
    """At a zero of a level g, dx / d theta = -(dg / d theta) / (dg / dx)."""
    f, adjoint = sampler.function, sampler.adjoint
    weights = at(sampler.state, f.weights)
    for k in range(NODES):
        sampler.xs[k], weights[k] = x, k == 0
    for number in range(sampler.width):
        weights[COEFFICIENTS + number] = 0.0
    weights[COEFFICIENTS + sampler.width + level] = 1.0
    pull_back(f, sampler.state, adjoint)
    weights[COEFFICIENTS + sampler.width + level] = 0.0
    factor = -d_x / adjoint[f.variables]
    if isfinite(factor) and factor != 0:
        add_gradient(f, adjoint, parameters, factor)


def pull_back_points(cover: Cover) -> None:
    """Pass on the adjoints that the sharp points have gathered."""
    for k in range(cover.point_count):
        point = cover.points[k]
        if point.level == NOWHERE:
            cover.sampler.adjoint[cover.cells.operands + k] += point.adjoint
        else:
            parameters = cover.cells.parameters
            pull_back_zero(cover.sampler, parameters, point.x, point.level, point.adjoint)


def pull_back_nodes(cover: Cover, extent: Extent) -> None:
    """With the weights and coefficients that the function has been given."""
    cells, sampler = cover.cells, cover.sampler
    f, adjoint = cells.function, sampler.adjoint
    integral = pull_back(f, sampler.state, adjoint)
    add_gradient(f, adjoint, cells.parameters, 1.0)
    if is_moving(cover, extent.left) or is_moving(cover, extent.right):
        for k in range(NODES):
            pull_back_point(cover, extent, sampler.xs[k], adjoint[f.variables + k])
        a, b = cover.points[extent.left], cover.points[extent.right]
        a.adjoint -= integral / (b.x - a.x)
        b.adjoint += integral / (b.x - a.x)


def pull_back_remainders(cover: Cover, extent: Extent) -> None:
    """Each integrand has a power of its own, and so its own weights."""
    sampler, end = cover.sampler, extent.open_end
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
    if extent.open_end != NEITHER:
        pull_back_remainders(cover, extent)
