"""Lopsided families on the whole line, each with a location and a scale."""

from __future__ import annotations

from ppl.distributions.continuous import MIN_LOG_HAZARD, Normal
from ppl.distributions.law import Law, Site
from ppl.distributions.registry import family
from ppl.ir.expr import Expr, make, variate
from ppl.ir.maths import LOG_2, ONE, ZERO, absolute, exp, expm1, log, log_ndtr, seamless, sqrt


class Skewed(Law):
    """loc + scale * Z"""

    def __init__(self, site: Site, loc: Expr, scale: Expr) -> None:
        self.loc = site.real("loc", loc)
        self.scale = site.positive("scale", scale)
        self.location_scale = (loc, scale)

    def standardised(self, x: Expr) -> Expr:
        return (x - self.loc) * (1 / self.scale)


@family
class Gumbel(Skewed):
    """The law of maxima: P(Z <= z) = exp(-exp(-z))."""

    def logpdf(self, x: Expr) -> Expr:
        z = self.standardised(x)
        return -z - exp(-z) - log(self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return -exp(-self.standardised(x))

    def log_sf(self, x: Expr) -> Expr:
        z = self.standardised(x)
        return seamless(-z < MIN_LOG_HAZARD, -z, log(-expm1(self.log_cdf(x))))

    def mode(self) -> Expr:
        return self.loc

    def draw(self) -> Expr:
        return self.loc - self.scale * log(variate("exponential"))


@family
class SkewNormal(Skewed):
    """p(z) = 2 phi(z) Phi(skew z)"""

    def __init__(self, site: Site, loc: Expr, scale: Expr, skew: Expr) -> None:
        super().__init__(site, loc, scale)
        self.skew = site.real("skew", skew)
        self.standard = Normal(site, ZERO, ONE)

    def logpdf(self, x: Expr) -> Expr:
        z = self.standardised(x)
        return self.standard.logpdf(z) + log_ndtr(self.skew * z) + (LOG_2 - log(self.scale))

    def log_cdf(self, x: Expr) -> Expr:
        return make("log_skew_ndtr", self.standardised(x), self.skew)

    def log_sf(self, x: Expr) -> Expr:
        return make("log_skew_ndtr", -self.standardised(x), -self.skew)

    def draw(self) -> Expr:
        """Z = (skew |U| + V) / sqrt(1 + skew^2), for standard normal U and V."""
        leaning = self.skew * absolute(variate("normal")) + variate("normal")
        return self.loc + self.scale * leaning / sqrt(1 + self.skew * self.skew)
