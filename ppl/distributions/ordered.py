"""Increasing vectors: independent draws, given that they are in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.distributions.law import (
    Distribution,
    Law,
    Site,
)
from ppl.distributions.registry import array_family
from ppl.ir.arrays import Array, Indices
from ppl.ir.expr import Expr, data, variate
from ppl.ir.frames import Frame
from ppl.ir.geometry import Geometry
from ppl.ir.maths import (
    MINUS_INF,
    ONE,
    ZERO,
    expm1,
    lgamma,
    maximum,
    select,
)

COARSE_GRID = 401  # points, in the passes that only find where the mass lies
FINE_GRID = 4001  # an odd number, so that every other point makes a grid too
GRID_REACH = 40  # the first grid spans +-sinh(40), about 1e17
GRID_TILT = 0.02  # keeps the summed CDFs strictly increasing, so that they can be inverted
MIN_PROBABILITY = 1e-300  # extrapolation may overshoot zero


class Following(Law):
    """An element of an increasing vector, given the element before it."""

    geometry = Geometry.ORDERED

    def __init__(
        self, site: Site, base: Law, before: Expr, remaining: Expr, share: Expr, alike: bool
    ) -> None:
        self.site = site
        self.base = base
        self.before = before
        self.remaining = remaining  # the number of elements from this one on
        self.share = share  # of -log P(the vector increases)
        self.alike = alike  # are all the elements unobserved, and of one law?
        self.lower = maximum(base.lower, before)
        self.upper = base.upper
        self.proper = base.proper

    def logpdf(self, x: Expr) -> Expr:
        return self.base.logpdf(x) + self.share

    def draw(self) -> Expr:
        if not self.alike:
            return self.base.draw()  # and kept only if the vector increases
        # The least of n draws above b has P(X > x) = (S(x) / S(b))^n.
        wanted = self.base.log_above(self.before) - variate("exponential") / self.remaining
        if self.base.inverter is not None:
            return self.base.inverse_draw(-expm1(wanted))
        return self.least(lambda x: self.base.log_above(x) <= wanted)


@array_family("Ordered")
def ordered(site: Site, d: Any) -> Distribution:
    if not isinstance(d, Distribution) or d.joint or len(d.shape) > 1:
        raise site.error("Ordered takes a distribution of numbers, such as Ordered(Normal(0, 1))")

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        if not isinstance(value, Array) or len(value.shape) != 1:
            raise site.error(
                "Ordered is a distribution of vectors", hint="write mu[1..K] ~ Ordered(...)"
            )
        (k,) = indices
        (size,) = value.sizes(frame)
        base = site.unmixed("d", d.at(frame, indices, value))
        if base.discrete:
            raise site.error("Ordered takes a continuous distribution", "d")
        before = select(k > 1, value.at(frame, [maximum(k - 1, ONE)]), MINUS_INF)
        if not base.proper:
            log_in_order = ZERO
        elif d.shape:
            log_in_order = frame.lift(_log_probability_in_order(site, d), d.home)
        else:
            log_in_order = -lgamma(size + 1)  # every order is as likely as any other
        alike = not d.shape and not value.partly_known
        return Following(site.on(frame), base, before, size - k + 1, -log_in_order / size, alike)

    return Distribution(d.home, d.shape, law, joint=True)


def _log_probability_in_order(site: Site, d: Distribution) -> Expr:
    """log P(X1 < X2 < ...) on each row, for independent elements."""

    def cdfs(row: int, x: np.ndarray) -> list[np.ndarray]:
        frame = d.home.subset(np.full(len(x), row))
        elements = (d.at(frame, [data(k + 1)], None) for k in range(int(d.shape[0].high)))
        logs = [law.log_below(data(x)) for law in elements]
        if not all(log_cdf.is_data for log_cdf in logs):
            hint = "give every element the same distribution, or fix the parameters as data"
            raise site.error("the vector parameters inside Ordered must be data", "d", hint)
        return [np.exp(log_cdf.column(len(x))) for log_cdf in logs]

    probabilities = np.empty(d.home.count)
    for row in range(d.home.count):
        grid = np.sinh(np.linspace(-GRID_REACH, GRID_REACH, COARSE_GRID))
        for points in (COARSE_GRID, COARSE_GRID, FINE_GRID):  # crowd it where the mass lies
            mass = sum(cdfs(row, grid)) + np.linspace(0, GRID_TILT, len(grid))
            grid = np.interp(np.linspace(mass[0], mass[-1], points), mass, grid)
        on_grid = cdfs(row, grid)
        fine = _nested_integral(on_grid)
        coarse = _nested_integral([cdf[::2] for cdf in on_grid])
        probabilities[row] = (4 * fine - coarse) / 3  # Richardson's extrapolation
    return data(np.log(np.maximum(probabilities, MIN_PROBABILITY)))


def _nested_integral(cdfs: Sequence[np.ndarray]) -> float:
    """G_k(x) = P(X1 < ... < Xk <= x) is the integral to x of G_(k-1) dF_k, here by trapezoids."""
    in_order = cdfs[0]
    for cdf in cdfs[1:]:
        areas = (in_order[1:] + in_order[:-1]) / 2 * np.diff(cdf)
        in_order = np.append(0, np.cumsum(areas))
    return float(in_order[-1])
