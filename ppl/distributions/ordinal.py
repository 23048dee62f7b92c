"""Ordered categories: P(y <= k) = F(cuts[k] - eta), on 1..size(cuts) + 1.

So y counts the cuts that lie below eta + noise, and adds one. F is the CDF of the noise.
"""

from __future__ import annotations

from ppl.distributions.continuous import Logistic, Normal, Symmetric
from ppl.distributions.discrete import Discrete
from ppl.distributions.law import Site
from ppl.distributions.registry import family
from ppl.ir.arrays import Array
from ppl.ir.checks import Wording, number
from ppl.ir.expr import Expr
from ppl.ir.maths import ONE, ZERO, clamp, expm1, log, log_difference, log_width, seamless, select


class Ordinal(Discrete):
    lower = ONE
    noise_family: type[Logistic | Normal]

    def __init__(self, site: Site, eta: Expr, cuts: Array) -> None:
        self.site = site
        self.eta = site.real("eta", eta)
        self.cuts = cuts
        (self.cut_count,) = cuts.sizes(site.frame)
        self.upper = self.cut_count + 1
        self.noise: Symmetric = self.noise_family(site, ZERO, ONE)
        self._require_increasing()

    def _require_increasing(self) -> None:
        site = self.site
        home = site.frame_for_checks(self.cuts.home)
        site.on(home).real("cuts", self.cuts.at(home, [ONE]))
        gaps, k = home.expand(self.cuts.sizes(home)[0] - 1)
        if gaps.count:
            below, above = (self.cuts.at(gaps, [index]) for index in (k, k + 1))
            wording = Wording.but(f"{site.subject('cuts')} must increase", _out_of_order)
            in_order = below <= site.on(gaps).real("cuts", above)
            hint = "for unknown cuts, write cuts[1..4] ~ Ordered(Normal(0, 5))"
            gaps.require(in_order, site.spans.get("cuts"), wording, [below, above], hint)

    def cut(self, k: Expr) -> Expr:
        """The cut above category k, or else the nearest that there is."""
        return self.cuts.at(self.site.frame, [clamp(k, ONE, self.cut_count)])

    def log_cdf(self, x: Expr) -> Expr:
        return self.noise.standard_log_cdf(self.cut(x) - self.eta)

    def log_sf(self, x: Expr) -> Expr:
        return self.noise.standard_log_cdf(self.eta - self.cut(x))

    def draw(self) -> Expr:
        return self.picked()


def _out_of_order(below: float, above: float) -> str:
    return f"{number(above)} follows {number(below)}" if above < below else "never do"


@family
class OrderedLogistic(Ordinal):
    noise_family = Logistic

    def logpdf(self, x: Expr) -> Expr:
        """F(b) - F(a) = F(b) (1 - F(a)) (1 - exp(a - b)), in which nothing cancels."""
        has_below, has_above = x > 1, x < self.upper
        log_gap = log(-expm1(self.cut(x - 1) - self.cut(x)))
        return (
            select(has_above, self.log_cdf(x), ZERO)
            + select(has_below, self.log_sf(x - 1), ZERO)
            + select(has_below & has_above, log_gap, ZERO)
        )


@family
class OrderedProbit(Ordinal):
    noise_family = Normal

    def logpdf(self, x: Expr) -> Expr:
        """F(b) - F(a). A category in the upper tail is mirrored into the lower."""
        has_below, has_above = x > 1, x < self.upper
        a, b = self.cut(x - 1) - self.eta, self.cut(x) - self.eta
        mirrored = ~has_above | (has_below & (a + b > 0))
        larger = self.noise.standard_log_cdf(seamless(mirrored, -a, b))
        smaller = self.noise.standard_log_cdf(seamless(mirrored, -b, a))
        if_narrow = log_width(self.cut(x - 1), self.cut(x)) + self.noise.logpdf((a + b) / 2)
        return select(has_below & has_above, log_difference(larger, smaller, if_narrow), larger)
