"""All the mass at one value, as the zeros of a hurdle and the spike beside a slab have."""

from __future__ import annotations

from ppl.distributions.law import Hidden, Law, Site
from ppl.distributions.registry import family
from ppl.ir.expr import Expr
from ppl.ir.maths import ZERO, constraint, equal


@family
class Point(Law):
    def __init__(self, site: Site, x: Expr) -> None:
        self.site = site
        self.x = self.lower = self.upper = site.real("x", x)
        self.discrete = x.is_integer
        self.mixed = not x.is_integer  # so that nothing takes its mass for a density

    def contains(self, x: Expr) -> Expr:
        if x.is_data and self.mixed and not self.x.is_data:
            message = "`x` of Point is an unknown real number, so no observed value can equal it"
            raise self.site.error(message, "x", "give it some noise, as in Normal(x, 0.01)")
        return equal(x, self.x)

    def atom(self, x: Expr) -> Expr:
        return self.contains(x)

    def logpdf(self, x: Expr) -> Expr:
        return ZERO

    def log_below(self, x: Expr) -> Expr:
        return constraint(self.x <= x)

    def log_above(self, x: Expr) -> Expr:
        return constraint(self.x > x)

    def log_between(self, after: Expr, through: Expr) -> Expr:
        return constraint((after < self.x) & (self.x <= through))

    def quantile(self, p: Expr) -> Expr:
        return self.x

    def mode(self) -> Expr:
        return self.x

    def entropy(self) -> Expr:
        return ZERO

    def draw(self) -> Expr:
        return self.x

    def from_hidden(self, hidden: Hidden) -> Expr:
        return self.x
