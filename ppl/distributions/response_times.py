"""Families of response times that have no choice of their own: each may be a runner in a `Race`."""

from __future__ import annotations

from ppl.distributions.combinators import Truncated
from ppl.distributions.continuous import Normal
from ppl.distributions.law import Law, Site
from ppl.distributions.normal_tails import NormalTail, Ramps, TiltedTail, ramps
from ppl.distributions.registry import family
from ppl.ir.expr import Expr, variate
from ppl.ir.maths import (
    LOG_2PI,
    ZERO,
    log,
    logsumexp,
    maximum,
    minimum,
    sqrt,
)

MIN_TIME = 1e-100  # a search for a quantile tries smaller ones, whose rates cannot be squared


@family
class ExGaussian(Law):
    """Normal(mu, sigma), plus an exponential of mean tau."""

    def __init__(self, site: Site, mu: Expr, sigma: Expr, tau: Expr) -> None:
        self.mu = site.real("mu", mu)
        self.sigma = site.positive("sigma", sigma)
        self.tau = site.positive("tau", tau)

    def _tilted(self, x: Expr) -> TiltedTail:
        """The normal part lies below x. What is left is the chance that the sum does not."""
        return TiltedTail((self.mu - x) / self.sigma, self.sigma / self.tau)

    def logpdf(self, x: Expr) -> Expr:
        return self._tilted(x).log_left() - log(self.tau)

    def log_cdf(self, x: Expr) -> Expr:
        return self._tilted(x).log_lost()

    def log_sf(self, x: Expr) -> Expr:
        return self._tilted(x).log_not_lost()

    def draw(self) -> Expr:
        return self.mu + self.sigma * variate("normal") + self.tau * variate("exponential")

    def moments(self) -> tuple[Expr, ...]:
        return self.mu + self.tau, self.sigma**2 + self.tau**2


class Duration(Law):
    """A time that is strictly after `lower`, where its formulas have no value."""

    lower = ZERO

    def contains(self, x: Expr) -> Expr:
        return self.lower < x


@family
class Wald(Duration):
    """The time that a diffusion takes to a barrier sqrt(shape) away, at sqrt(shape) / mean."""

    def __init__(self, site: Site, mean: Expr, shape: Expr) -> None:
        self.mean = site.positive("mean", mean)
        self.shape = site.positive("shape", shape)

    def logpdf(self, x: Expr) -> Expr:
        excess = (x - self.mean) / self.mean
        return (log(self.shape) - LOG_2PI - 3 * log(x) - self.shape * excess * (excess / x)) / 2

    def _tilted(self, x: Expr) -> TiltedTail:
        """The path is short of the barrier at x. What is left is the chance that it came back."""
        distance = sqrt(self.shape) / sqrt(x)
        return TiltedTail(distance * ((x - self.mean) / self.mean), 2 * distance)

    def log_cdf(self, x: Expr) -> Expr:
        return self._tilted(x).log_not_lost()

    def log_sf(self, x: Expr) -> Expr:
        return self._tilted(x).log_lost()

    def draw(self) -> Expr:
        return variate("passage_time", sqrt(self.shape), sqrt(self.shape) / self.mean)

    def moments(self) -> tuple[Expr, ...]:
        return self.mean, self.mean**3 / self.shape


@family
class Ballistic(Duration):
    """(threshold - start) / rate, for a Uniform(0, span) start and a positive normal rate.

    To finish at x takes a rate between (threshold - span) / x and threshold / x. Each formula is a
    mean over that window of rates, written as a sum of positive parts.
    """

    def __init__(self, site: Site, span: Expr, threshold: Expr, drift: Expr, sd: Expr) -> None:
        self.span = site.nonnegative("span", span)
        self.threshold = site.positive("threshold", threshold)
        hint = "give the gap between them a prior, and write `span + gap`"
        site.require("threshold", threshold, threshold >= self.span, "at least `span`", hint)
        self.drift = site.real("drift", drift)
        self.sd = site.positive("sd", sd)
        self.mean_rate = self.drift / self.sd  # in sds, as are the rates below
        self.log_positive = NormalTail(-self.mean_rate).log_mass()

    def _window(self, x: Expr) -> tuple[Expr, Expr, Ramps]:
        """The least rate that can finish by x, and the width of the window from there."""
        per_distance = 1 / (self.sd * maximum(x, MIN_TIME))
        least = (self.threshold - self.span) * per_distance
        width = self.span * per_distance
        return least, width, ramps(least - self.mean_rate, width)

    def logpdf(self, x: Expr) -> Expr:
        _, _, window = self._window(x)
        distance = self.threshold * window.rising + (self.threshold - self.span) * window.falling
        log_slope = log(self.sd) + 2 * log(maximum(x, MIN_TIME))
        return window.log_scale + log(distance) - log_slope - self.log_positive

    def log_cdf(self, x: Expr) -> Expr:
        least, width, window = self._window(x)
        above = NormalTail(least + width - self.mean_rate).log_mass()
        within = window.log_scale + log(width * window.rising)
        return minimum(logsumexp([above, within]) - self.log_positive, ZERO)

    def log_sf(self, x: Expr) -> Expr:
        least, width, window = self._window(x)
        slower = ramps(-self.mean_rate, least)
        below = slower.log_scale + log(least * (slower.rising + slower.falling))
        within = window.log_scale + log(width * window.falling)
        return minimum(logsumexp([below, within]) - self.log_positive, ZERO)

    def draw(self) -> Expr:
        rate = Truncated(self.site, Normal(self.site, self.drift, self.sd), lower=ZERO)
        rate.site = self.site
        return (self.threshold - self.span * variate("uniform")) / rate.draw()
