"""Integrals of the standard normal density phi, in logs, which keep their digits in its tails.

They rest on Mills' ratio M(x) = Phi(-x) / phi(x), and on the mean excess of a normal draw over x,
given that it is above x: e(x) = 1 / M(x) - x, which is also the slope of -log M.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ppl.ir.expr import Expr
from ppl.ir.maths import (
    LOG_2PI,
    ZERO,
    absolute,
    exp,
    expm1,
    log,
    log_ndtr,
    logsumexp,
    maximum,
    seamless,
    total,
)

FAR = 12  # from here on a continued fraction is exact to rounding; before, x^2 / 2 costs two digits
FRACTION_DEPTH = 10
# Widths, as shares of the scale on which the integrand changes. Below them a difference of two ends
# loses more than a rule of three nodes does, which is about 1e-11.
NARROW_GAP = 3e-3
NARROW_WINDOW = 0.05
# Gauss and Legendre's nodes and weights, on -1/2 to 1/2.
GAUSS_RULE = ((-math.sqrt(0.15), 5 / 18), (0.0, 8 / 18), (math.sqrt(0.15), 5 / 18))


def log_phi(x: Expr) -> Expr:
    return -(x * x + LOG_2PI) / 2


def _far_excess(x: Expr) -> Expr:
    """e(x) = 1 / (x + 2 / (x + 3 / (x + ...)))"""
    x = maximum(x, FAR)
    fraction = ZERO
    for k in range(FRACTION_DEPTH, 0, -1):
        fraction = k / (x + fraction)
    return fraction


def _log_mills(x: Expr) -> Expr:
    return seamless(x < FAR, log_ndtr(-x) - log_phi(x), -log(x + _far_excess(x)))


def _excess(x: Expr) -> Expr:
    return seamless(x < FAR, exp(log_phi(x) - log_ndtr(-x)) - x, _far_excess(x))


class TiltedTail:
    """Of the normal tail above x, the part that is left when exp(-rate (z - x)) weighs each z.

    That is phi(x) M(x + rate). The tails of Wald and ExGaussian are both made of it.
    """

    def __init__(self, x: Expr, rate: Expr) -> None:
        self.x = x
        self.rate = rate

    def log_left(self) -> Expr:
        x, rate = self.x, self.rate
        near = rate * (x + rate / 2) + log_ndtr(-(x + rate))
        return seamless(x + rate < FAR, near, log_phi(x) + _log_mills(x + rate))

    def log_lost(self) -> Expr:
        """The rest of that tail: Phi(-x) (1 - M(x + rate) / M(x))."""
        x, rate = self.x, self.rate
        by_simpson = rate * (_excess(x) + 4 * _excess(x + rate / 2) + _excess(x + rate)) / 6
        by_ends = seamless(
            x < 0, log_ndtr(-x) - self.log_left(), _log_mills(x) - _log_mills(x + rate)
        )
        fall = seamless(rate < NARROW_GAP * maximum(x, 1), by_simpson, by_ends)
        return log_ndtr(-x) + log(-expm1(-fall))

    def log_not_lost(self) -> Expr:
        return logsumexp([log_ndtr(self.x), self.log_left()])


class Ramps(NamedTuple):
    """The means of y phi and of (1 - y) phi over a window, as y goes from 0 to 1 across it.

    Each is exp(log_scale) times the number here. Their sum is the mean of phi.
    """

    log_scale: Expr
    rising: Expr
    falling: Expr


def ramps(start: Expr, width: Expr) -> Ramps:
    """A window whose middle is below zero is mirrored, so that only upper tails are needed."""
    middle = start + width / 2
    is_upper = middle > 0
    near = seamless(is_upper, start, -(start + width))
    far = near + width
    # In units of Phi(-near): the integrals of (z - near) phi and of (far - z) phi.
    beyond = exp(_log_mills(far) - _log_mills(near) - width * absolute(middle))
    beyond = seamless(near < 0, exp(log_ndtr(-far) - log_ndtr(-near)), beyond)
    outward = _excess(near) - beyond * (_excess(far) + width)
    inward = width - _excess(near) + beyond * _excess(far)
    wide = Ramps(
        log_ndtr(-near) - 2 * log(width),
        seamless(is_upper, outward, inward),
        seamless(is_upper, inward, outward),
    )

    heights = [(y, w * exp(-y * width * (middle + y * width / 2))) for y, w in GAUSS_RULE]
    narrow = Ramps(
        log_phi(middle),
        total((0.5 + y) * height for y, height in heights),
        total((0.5 - y) * height for y, height in heights),
    )
    is_narrow = width * maximum(absolute(middle), 1) < NARROW_WINDOW
    return Ramps(*(seamless(is_narrow, *forms) for forms in zip(narrow, wide)))
