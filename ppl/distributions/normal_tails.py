"""Integrals of the standard normal density phi, which keep their digits far into its tails.

They rest on the mean excess e(x) of a normal draw that is above x, and on Mills' ratio
M(x) = Phi(-x) / phi(x) = 1 / (x + e(x)). The slope of log M is -e. All of it runs on vectors.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ppl.ir.expr import Expr, make
from ppl.ir.maths import (
    LOG_2PI,
    ONE,
    ZERO,
    absolute,
    exp,
    expm1,
    log,
    log1p,
    logsumexp,
    maximum,
    seamless,
    total,
)

# Widths, as shares of the scale on which the integrand changes. Below them a difference of two ends
# loses more than a rule of three nodes does, which is about 1e-11.
NARROW_GAP = 3e-3
NARROW_WINDOW = 0.05
GAUSS_NODE = math.sqrt(0.15)  # Gauss and Legendre's rule on -1/2 to 1/2 has this, its mirror, and 0
OUTER_WEIGHT = 5 / 18


def log_phi(x: Expr) -> Expr:
    return -0.5 * (x * x + LOG_2PI)


class NormalTail:
    """What lies above x. For a negative x, it is found from what lies above -x."""

    def __init__(self, x: Expr) -> None:
        self.x = x
        self.is_negative = x < 0
        distance = seamless(self.is_negative, -x, x)
        self.outer_excess = make("mean_excess", distance)
        self.outer_mills = 1 / (distance + self.outer_excess)
        self.height = exp(log_phi(x))
        self.outer_mass = self.height * self.outer_mills

    def _by_sign(self, if_negative: Expr, otherwise: Expr) -> Expr:
        return seamless(self.is_negative, if_negative, otherwise)

    def log_mass(self) -> Expr:
        """log Phi(-x)"""
        return self._by_sign(log1p(-self.outer_mass), log_phi(self.x) + log(self.outer_mills))

    def excess(self) -> Expr:
        mass = self._by_sign(1 - self.outer_mass, self.outer_mass)
        return self._by_sign(self.height / mass - self.x, self.outer_excess)


class TiltedTail:
    """Of the normal tail above x, the part that is left when exp(-rate (z - x)) weighs each z.

    That is phi(x) M(x + rate). The tails of Wald and ExGaussian are both made of it.
    """

    def __init__(self, x: Expr, rate: Expr) -> None:
        self.x = x
        self.rate = rate
        self.start = NormalTail(x)
        self.end = NormalTail(x + rate)

    def log_left(self) -> Expr:
        x, rate, end = self.x, self.rate, self.end
        log_factor = seamless(end.is_negative, rate * (x + 0.5 * rate), log_phi(x))
        return log_factor + log(seamless(end.is_negative, 1 - end.outer_mass, end.outer_mills))

    def log_lost(self) -> Expr:
        """The rest of that tail: Phi(-x) (1 - exp(-fall)), where fall is the integral of e."""
        x, rate, start, end = self.x, self.rate, self.start, self.end
        middle = NormalTail(x + 0.5 * rate)
        by_simpson = rate * (start.excess() + 4 * middle.excess() + end.excess()) / 6
        by_ends = seamless(
            start.is_negative,
            start.log_mass() - self.log_left(),
            log(start.outer_mills / end.outer_mills),
        )
        fall = seamless(rate < NARROW_GAP * maximum(x, 1), by_simpson, by_ends)
        return start.log_mass() + log(-expm1(-fall))

    def log_not_lost(self) -> Expr:
        return logsumexp([NormalTail(-self.x).log_mass(), self.log_left()])


class Ramps(NamedTuple):
    """The means of y phi and of (1 - y) phi over a window, as y goes from 0 to 1 across it.

    Each is exp(log_scale) times the number here. Their sum is the mean of phi.
    """

    log_scale: Expr
    rising: Expr
    falling: Expr


def ramps(start: Expr, width: Expr) -> Ramps:
    middle = start + 0.5 * width
    is_narrow = width * maximum(absolute(middle), 1) < NARROW_WINDOW
    forms = zip(_ramps_by_nodes(middle, width), _ramps_by_ends(start, middle, width))
    return Ramps(*(seamless(is_narrow, narrow, wide) for narrow, wide in forms))


def _ramps_by_nodes(middle: Expr, width: Expr) -> Ramps:
    shares = [(0.5, (1 - 2 * OUTER_WEIGHT) * ONE)]
    for node in (-GAUSS_NODE, GAUSS_NODE):
        step = node * width
        shares.append((0.5 + node, OUTER_WEIGHT * exp(-step * (middle + 0.5 * step))))
    rising = total(y * share for y, share in shares)
    return Ramps(log_phi(middle), rising, total((1 - y) * share for y, share in shares))


def _ramps_by_ends(start: Expr, middle: Expr, width: Expr) -> Ramps:
    """A window whose middle is negative is mirrored. The unit is the greatest phi within it."""
    is_upper = middle > 0
    near = NormalTail(seamless(is_upper, start, -(start + width)))
    far = NormalTail(near.x + width)
    peak = seamless(near.is_negative, ZERO, near.x)

    # Above each end: the mass, and the integral of (z - end) phi.
    whole = seamless(near.is_negative, math.sqrt(2 * math.pi) * ONE, ZERO)
    outer_mass = seamless(near.is_negative, exp(-0.5 * near.x * near.x), ONE) * near.outer_mills
    near_mass = seamless(near.is_negative, whole - outer_mass, outer_mass)
    near_moment = outer_mass * near.outer_excess - whole * near.x
    fall = seamless(near.is_negative, 0.5 * far.x * far.x, width * absolute(middle))
    far_mass = exp(-fall) * far.outer_mills
    far_moment = far_mass * far.outer_excess

    per_area = 1 / (width * width)
    outward = (near_moment - far_moment - width * far_mass) * per_area
    inward = (width * near_mass - near_moment + far_moment) * per_area
    rising = seamless(is_upper, outward, inward)
    return Ramps(log_phi(peak), rising, seamless(is_upper, inward, outward))
