"""Integrate on the log or logit scale where a density may have a pole at 0 or 1.

Beta(5, 0.01) has 0.7 of its mass in values that round to 1. In u = logit(x) they are distinct, and
log x and log(1 - x) keep their digits. The Jacobian is x (1 - x), or x for u = log(x).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ppl.bind.solvers.averages import Dimension, UnnormalisedDensity
from ppl.ir.algebra import terms
from ppl.ir.expr import Expr, symbol
from ppl.ir.maths import INF, MINUS_INF, exp, log, log1p, sigmoid, weigh
from ppl.ir.walk import substitute
from ppl.passes.inversion import reading

SLIVER = 1e-9  # beside a bound, within which quadrature has no nodes
MAX_LOG_HEIGHT = 7.0  # of a factor on the sliver; a lower one leaves under 1e-6 of the mass there


def without_poles(
    density: UnnormalisedDensity, quantities: Sequence[Expr]
) -> tuple[UnnormalisedDensity, Sequence[Expr]]:
    """The same averages, perhaps in other coordinates. Bounds must not read the dimensions."""
    for k, (x, lower, upper) in enumerate(density.dimensions):
        if not (lower.equals(0) and (upper.equals(1) or upper is INF)):
            continue
        slivers = [(0.0, SLIVER)] if upper is INF else [(0.0, SLIVER), (1 - SLIVER, 1.0)]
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
    return density, quantities


def _may_soar(log_density: Expr, x: Expr, low: float, high: float) -> bool:
    """By interval arithmetic on each term that reads x."""
    near = {x: symbol((low, high, False))}
    parts = [weigh(weight, core) for core, weight in terms(log_density).items()]
    return any(substitute(part, near).high > MAX_LOG_HEIGHT for part in parts if reading(part, x))
