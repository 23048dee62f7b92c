"""The answer to `posterior(...)`, as a law that statements inside further loops can use."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from ppl.distributions.law import Law, Site
from ppl.ir.expr import Expr, symbol
from ppl.ir.frames import Frame
from ppl.ir.walk import substitute


class Moved(Law):
    """A law of the caller's rows, on rows within them."""

    def __init__(self, law: Law, home: Frame, site: Site) -> None:
        self.law = law
        self.home = home
        self.site = site
        self.lower = self._moved(law.lower)
        self.upper = self._moved(law.upper)
        self.discrete = law.discrete
        self.boolean = law.boolean

    def _moved(self, expr: Expr) -> Expr:
        return self.site.frame.lift(expr, self.home)

    def in_its_family(self) -> Law:
        """The same law, as one of its own family whose parameters are on these rows."""

        def moved(value: Any) -> Any:
            if isinstance(value, Expr):
                return self._moved(value)
            if isinstance(value, list | tuple):
                return type(value)(map(moved, value))
            if isinstance(value, Law):
                law = copy.copy(value)
                vars(law).update({k: moved(v) for k, v in vars(value).items()}, site=self.site)
                return law
            return value

        return moved(self.law)

    def _at(self, formula: Callable[[Expr], Expr], x: Expr) -> Expr:
        """x is on these rows, so the formula is moved with a symbol in its place."""
        place = symbol(x.bounds)
        return substitute(self._moved(formula(place)), {place: x})

    def logpdf(self, x: Expr) -> Expr:
        return self._at(self.law.density, x)

    def log_cdf(self, x: Expr) -> Expr:
        return self._at(self.law.log_below, x)

    def log_sf(self, x: Expr) -> Expr:
        return self._at(self.law.log_above, x)

    def draw(self) -> Expr:
        return self._moved(self.law.draw())
