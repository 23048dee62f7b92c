"""Integrate on the log or logit scale where a density may have a pole at 0 or 1.

Beta(5, 0.01) has 0.7 of its mass in values that round to 1. In u = logit(x) they are distinct, and
log x and log(1 - x) keep their digits. The Jacobian is x (1 - x), or x for u = log(x).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.solvers.averages import Dimension, UnnormalisedDensity
from ppl.ir.algebra import terms
from ppl.ir.checks import Nature
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.maths import INF, MINUS_INF, ONE, ZERO, exp, log, log1p, sigmoid, total, weigh
from ppl.ir.walk import nodes, substitute
from ppl.passes.inversion import reading
from ppl.routines.panel_refinement import TOLERANCE
from ppl.routines.quadrature import FLOOR, FLOOR_AT_ZERO

NEGLIGIBLE_MASS = 1e-8  # in the sliver beside a bound, where quadrature has no nodes
ROUNDS_TO_ONE = 30.0  # the u beyond which x keeps under three digits of 1 - x
UNDERFLOWS = 700.0  # the |u| beyond which x or 1 - x loses its digits


def averages_with_poles(
    density: UnnormalisedDensity, quantities: Sequence[Expr]
) -> tuple[Expr, list[Expr]]:
    """As `density.averages`. Bounds must not read the dimensions."""
    far_ends = []  # where the integrand cannot be computed, even in u
    for k, (x, lower, upper) in enumerate(density.dimensions):
        if not (lower.equals(0) and (upper.equals(1) or upper is INF)):
            continue
        slivers = [(0.0, FLOOR_AT_ZERO)] if upper is INF else [(0.0, FLOOR_AT_ZERO), (1.0, FLOOR)]
        if not any(_may_soar(density.log, x, *sliver) for sliver in slivers):
            continue
        u = symbol()
        value = exp(u) if upper is INF else sigmoid(u)
        log_jacobian = u if upper is INF else log(value) + log1p(-value)
        dimensions = list(density.dimensions)
        dimensions[k] = Dimension(u, MINUS_INF, INF)
        log_density = substitute(density.log, {x: value}) + log_jacobian
        density = replace(density, dimensions=dimensions, log=log_density)
        quantities = [substitute(quantity, {x: value}) for quantity in quantities]

        roundings = [(u < -UNDERFLOWS, value, ZERO)]
        if upper is not INF:
            roundings += [(u > ROUNDS_TO_ONE, value, ONE), (u > UNDERFLOWS, 1 - value, ZERO)]
        roots = [log_density, *quantities]
        far_ends += [end for end, *rounding in roundings if _magnifies(roots, *rounding)]

    log_mass, means = density.averages([*quantities, *far_ends])
    for share in means[len(quantities) :]:
        rule = f"{density.subject} must have no mass so near a bound that its formulas lose it"
        hint = "take logs and odds of the variable itself, or give it a prior with no pole"
        holds = ~(share > TOLERANCE)  # with no mass at all, the share is NaN
        density.frame.require(holds, density.span, rule, hint=hint, nature=Nature.SOLVED)
    return log_mass, means[: len(quantities)]


def _magnifies(roots: Sequence[Expr], value: Expr, rounded: Expr) -> bool:
    """Whether that rounding makes a log, a power or a division meet 0."""
    for x in nodes(roots):
        if x.op not in ("log", "log1p", "pow", "div"):
            continue
        operand = x.args[1] if x.op == "div" else x.args[0]
        before = 1 + operand if x.op == "log1p" else operand
        after = substitute(before, {value: rounded})
        is_zero = np.any(after.value == 0) if after.is_data else after.low == after.high == 0
        if after is not before and is_zero:
            return True
    return False


def _may_soar(log_density: Expr, x: Expr, edge: float, sliver: float) -> bool:
    """Whether it may rise towards the edge, with a factor so high that the sliver there has mass.

    Other unknowns are allowed for by interval arithmetic.
    """
    parts = [weigh(weight, core) for core, weight in terms(log_density).items() if reading(core, x)]
    near, far = (
        [substitute(part, {x: data(abs(edge - distance))}) for part in parts]
        for distance in (sliver, math.sqrt(sliver))
    )
    if total(near).high <= total(far).low:
        return False
    return any(part.high > math.log(NEGLIGIBLE_MASS / sliver) for part in near)
