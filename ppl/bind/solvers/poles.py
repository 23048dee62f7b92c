"""Integrate on the log or logit scale where a density may have a pole at 0 or 1.

Beta(5, 0.01) has 0.7 of its mass in values that round to 1. In u = logit(x) they are distinct, and
log x and log(1 - x) keep their digits. The Jacobian is x (1 - x), or x for u = log(x).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.algebra import terms
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.maths import INF, MINUS_INF, ONE, ZERO, exp, log, log1p, select, sigmoid, total, weigh
from ppl.ir.walk import nodes, substitute
from ppl.passes.inversion import reading
from ppl.routines.quadrature import FLOOR, FLOOR_AT_ZERO

NEGLIGIBLE_MASS = 1e-8  # in the sliver beside a bound, where quadrature has no nodes
MIN_RISE = 0.01  # of a log density towards a bound; a pole so weak is as good as none
ROUNDS_TO_ONE = 30.0  # the u beyond which x keeps under three digits of 1 - x
UNDERFLOWS = 700.0  # the |u| beyond which x or 1 - x loses its digits


class PoleScale(NamedTuple):
    """x = sigmoid(u) for a share, and else x = exp(u)."""

    u: Expr
    is_share: bool

    @property
    def x(self) -> Expr:
        return self.x_at(self.u)

    @property
    def log_jacobian(self) -> Expr:
        return log(self.x) + log1p(-self.x) if self.is_share else self.u

    def x_at(self, u: Expr) -> Expr:
        return sigmoid(u) if self.is_share else exp(u)

    def u_at(self, x: Expr) -> Expr:
        """The choices keep an infinite slope out of the gradient."""
        if not self.is_share:
            return select(x > 0, log(x), MINUS_INF)
        return select(x > 0, select(x < 1, log(x) - log1p(-x), INF), MINUS_INF)

    def far_ends(self, formulas: Sequence[Expr]) -> list[Expr]:
        """Where some formulas of u cannot be computed, even on this scale."""
        u, x = self.u, self.x
        roundings = [(u < -UNDERFLOWS, x, ZERO)]
        if self.is_share:
            roundings += [(u > ROUNDS_TO_ONE, x, ONE), (u > UNDERFLOWS, 1 - x, ZERO)]
        return [end for end, *rounding in roundings if _magnifies(formulas, *rounding)]


def pole_scale(log_density: Expr, x: Expr, lower: Expr, upper: Expr) -> PoleScale | None:
    """None if the density has no pole to fear between these bounds."""
    if lower.low < 0:
        return None
    slivers = [(0.0, FLOOR_AT_ZERO)] if lower.low < FLOOR_AT_ZERO else []
    if upper.high == 1:
        slivers.append((1.0, FLOOR))
    if any(_may_soar(log_density, x, *sliver) for sliver in slivers):
        return PoleScale(symbol(), upper.high <= 1)
    return None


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
    # The shift of a log-sum-exp cancels, which intervals would not see.
    shifts = [y for y in nodes([log_density]) if y.op == "stop_gradient" and y.args[0].op == "max"]
    log_density = substitute(log_density, dict.fromkeys(shifts, ZERO))
    parts = [weigh(weight, core) for core, weight in terms(log_density).items() if reading(core, x)]
    near, far = (
        [substitute(part, {x: data(abs(edge - distance))}) for part in parts]
        for distance in (sliver, math.sqrt(sliver))
    )
    if total(near).high <= total(far).low:
        return False

    def soars(at_edge: float, before: float) -> bool:
        levels_off = at_edge < -math.log(sliver) and at_edge < before + MIN_RISE
        return at_edge > math.log(NEGLIGIBLE_MASS / sliver) and not levels_off

    return any(soars(a.high, b.high) for a, b in zip(near, far))
