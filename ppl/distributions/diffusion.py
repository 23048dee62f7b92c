"""The drift diffusion: which of two boundaries a Wiener process meets first, and when.

Let a boundary lie a share w of the separation a from the start, with a drift v towards it. At the
time t after the onset, and with u = t / a^2, the density of meeting it first is

    g(u, w) / a^2 * exp(v a w - v^2 t / 2),

where g, which is the same with a = 1 and no drift, has two series:

    g = sum over all k of (w + 2k) exp(-(w + 2k)^2 / 2u) / sqrt(2 pi u^3)
      = sum over k >= 1 of k pi sin(k pi w) exp(-k^2 pi^2 u / 2).

The first serves before the time LATE and the second after it, each with a fixed number of terms,
so that the rows of a table run as vectors. What they leave out is under 1e-12 of the density.
"""

from __future__ import annotations

import math

from ppl.distributions.choices import FALSE_OR_TRUE, Decision
from ppl.distributions.law import Site
from ppl.distributions.registry import family
from ppl.distributions.response_times import Duration
from ppl.ir.expr import Expr, make, truth, variate
from ppl.ir.maths import LOG_2PI, ZERO, cos, exp, expm1, log, log1p, seamless, select, sin, weigh
from ppl.routines.wiener_tails import LATE

LATE_TERMS = 5
DECAY = math.pi**2 / 2  # the rate of the slowest term


@family
class Wiener(Decision, Duration):
    """The choice is true at `boundary`, and false at 0."""

    choices = FALSE_OR_TRUE

    def __init__(
        self,
        site: Site,
        boundary: Expr,
        drift: Expr,
        start: Expr,
        onset: Expr,
        drift_sd: Expr = ZERO,
    ) -> None:
        self.boundary = site.positive("boundary", boundary)
        self.drift = site.real("drift", drift)
        is_inside = (site.real("start", start) > 0) & (start < 1)
        hint = "it is a share of `boundary`, so 0.5 favours neither choice"
        self.start = site.require("start", start, is_inside, "strictly between 0 and 1", hint)
        self.lower = site.nonnegative("onset", onset)
        self.drift_sd = site.nonnegative("drift_sd", drift_sd)

    def log_joint(self, choice: Expr, x: Expr) -> Expr:
        a, start = self.boundary, self.start
        upper = truth(choice)
        t = x - self.lower
        u = t * (1 / (a * a))
        per_u = 1 / u
        w = select(upper, 1 - start, start)
        v = select(upper, self.drift, -self.drift)

        is_low = start <= 0.5
        margin = seamless(is_low, start, 1 - start)  # to the nearer boundary
        is_near = (is_low & ~upper) | (~is_low & upper)  # is that the one that is met?
        is_early = u < LATE
        to_image = seamless(is_near, 1 - margin, 2 - margin)
        ratio = exp(seamless(is_early, -2 * to_image * per_u, -DECAY * u))  # one call serves both
        series = seamless(
            is_early,
            _early_series(margin, is_near, per_u, ratio),
            _late_series(margin, seamless(is_near, ratio, -ratio)),
        )
        # g exp(w^2 / 2u) is the series times this.
        log_factor = seamless(
            is_early,
            -1.5 * log(u) - LOG_2PI / 2,
            math.log(math.pi) - DECAY * u + 0.5 * w * w * per_u,
        )

        # The rest is exp(-(a w - v t)^2 / 2t), whose mean over a normal drift is normal too.
        shortfall = w - v * a * u
        widening = weigh(self.drift_sd * self.drift_sd, t)
        log_drifting = -0.5 * (shortfall * shortfall * per_u / (1 + widening) + log1p(widening))
        return log(series) + log_factor + log_drifting - 2 * log(a)

    def _log_tail(self, x: Expr, upper: bool) -> Expr:
        a = self.boundary
        u = (x - self.lower) / (a * a)
        return make("log_wiener_tail", u, self.start, self.drift * a, self.drift_sd * a, upper)

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_tail(x, upper=False)

    def log_sf(self, x: Expr) -> Expr:
        return self._log_tail(x, upper=True)

    def draw(self) -> Expr:
        a = self.boundary
        drift = self.drift
        if not self.drift_sd.equals(0):
            drift += self.drift_sd * variate("normal")
        return self.lower + a * a * variate("exit_time", self.start, drift * a)


def _early_series(margin: Expr, is_near: Expr, per_u: Expr, ratio: Expr) -> Expr:
    """The first series over exp(-w^2 / 2u). `ratio` is the same for the next image.

    The images at m - margin and m + margin nearly cancel if the margin is small, so each such pair
    is one term, (m + margin) (1 - exp(-2 m margin / u)) - 2 margin.
    """
    p = -expm1(-2 * margin * per_u)
    first = (1 + margin) * p - 2 * margin
    second = (2 + margin) * (p * (2 - p)) - 2 * margin
    third = (3 + margin) * (p * (3 - p * (3 - p))) - 2 * margin
    return seamless(is_near, margin - ratio * second, first + ratio * third)


def _late_series(margin: Expr, q: Expr) -> Expr:
    """The sum of k sin(k pi margin) q^(k^2 - 1). For the far boundary, q is negative."""
    angle = math.pi * margin
    earlier, sine = ZERO, sin(angle)
    series = sine
    step = power = q * q * q
    for k in range(2, LATE_TERMS + 1):
        earlier, sine = sine, 2 * cos(angle) * sine - earlier
        series += k * sine * power
        step *= q * q
        power *= step
    return series
