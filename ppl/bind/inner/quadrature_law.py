"""The marginal posterior of an unknown that has no closed form."""

from __future__ import annotations

from ppl.bind.solvers.averages import Dimension, UnnormalisedDensity
from ppl.distributions.law import Law, Site
from ppl.ir.expr import Expr, variate
from ppl.ir.maths import ZERO, clamp, minimum
from ppl.ir.walk import substitute


class ByQuadrature(Law):
    """Of the first of a density's dimensions. A second is integrated out."""

    def __init__(self, site: Site, density: UnnormalisedDensity, log_total: Expr) -> None:
        self.site = site
        self.subject = density.subject
        self.dimensions = [list(dimension) for dimension in density.dimensions]
        self.log = density.log
        self.log_total = log_total
        self.x, self.lower, self.upper = density.dimensions[0]

    def _density(self, log: Expr, *dimensions: list[Expr]) -> UnnormalisedDensity:
        site = self.site
        axes = [Dimension(*dimension) for dimension in dimensions]
        return UnnormalisedDensity(
            site.frame, axes, log, self.subject, site.span, may_be_read_again=True
        )

    def logpdf(self, x: Expr) -> Expr:
        log = substitute(self.log, {self.x: x})
        if len(self.dimensions) == 2:
            self._require_value(x)
            second = [substitute(part, {self.x: x}) for part in self.dimensions[1]]
            log, _ = self._density(log, second).averages([])
        return log - self.log_total

    def _log_mass(self, lower: Expr, upper: Expr) -> Expr:
        self._require_value(lower + upper)
        ends = (clamp(end, self.lower, self.upper) for end in (lower, upper))
        log, _ = self._density(self.log, [self.x, *ends], *self.dimensions[1:]).averages([])
        return minimum(log - self.log_total, ZERO)

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_mass(self.lower, x)

    def log_sf(self, x: Expr) -> Expr:
        return self._log_mass(x, self.upper)

    def quantile(self, p: Expr) -> Expr:
        return self._density(self.log, *self.dimensions).quantile(p)

    def mode(self) -> Expr:
        return self._density(self.log, *self.dimensions).mode()

    def draw(self) -> Expr:
        return self.quantile(self.site.frame.stored(variate("uniform")))

    def _require_value(self, x: Expr) -> None:
        if not self.site.frame.can_store(x):
            message = (
                f"{self.subject} is found by quadrature, and cannot be searched or integrated again"
            )
            hint = "put the unknowns on a grid with Categorical, or add `using 1000 draws`"
            raise self.site.error(message, hint=hint)
