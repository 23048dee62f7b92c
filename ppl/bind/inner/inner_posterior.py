"""The posterior of the continuous unknowns: its means, and the laws of linear functions.

By the law of total expectation, E f = E[E[f | conjugate unknowns]]: first the Gaussians are
averaged over, with the conjugate unknowns held fixed, and then each of those in turn.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ppl.bind.inner.expectations import ConjugateAverage, GaussianAverage
from ppl.bind.inner.inner_integrals import InnerIntegral
from ppl.bind.inner.integrated_posteriors import LogOdds, has_moment
from ppl.bind.inner.monotone import MonotoneMap
from ppl.bind.inner.unknowns import Unsolved, among
from ppl.distributions.continuous import Beta, LogNormal, Normal
from ppl.distributions.law import Law, Site
from ppl.ir.algebra import from_terms, linear_form, monomial, terms
from ppl.ir.expr import Expr
from ppl.ir.maths import ONE, equal, finite, logit, maximum, select, sqrt
from ppl.ir.ops import TINY


class InnerPosterior:
    """Independent integrals, taken together."""

    def __init__(self, integrals: Sequence[InnerIntegral], site: Site) -> None:
        self.site = site
        self.unknowns = {x: u for part in integrals for x, u in part.unknowns.items()}
        self.gaussians = GaussianAverage([part.gaussian for part in integrals], self.unknowns)
        blocks = [block for part in integrals for block in part.conjugates]
        self.conjugates = [ConjugateAverage(block, self.unknowns, site) for block in blocks]
        self.laws = {x: law for block in blocks for x, law in block.laws.items()}

    def expectation(self, expr: Expr) -> Expr:
        """E expr, or NaN where that does not exist."""
        given_conjugates = self.gaussians.of(expr)
        mean = given_conjugates
        for average in self.conjugates:
            mean = average.of(mean)
        if not self.laws:
            return mean
        exists = self.has_mean(expr)
        if not exists.equals(1) and self._variance_parts(expr) is None:
            exists |= ~finite(mean)  # the mean of a square may be infinite
        factors_exist = self._factors_have_means(given_conjugates)
        if not factors_exist.equals(1):
            exists &= factors_exist | ~finite(mean)
        return select(exists, mean, math.nan)

    def _factors_have_means(self, expr: Expr) -> Expr:
        """For independent unknowns E[x^k g(y)] = E x^k E g(y), unless that is infinity times 0."""
        exists = ONE
        for core, weight in terms(expr).items():
            for x in among(self.laws, core):
                factor, power = monomial(core, x) or (ONE, 0.0)
                if among(self.laws, factor):
                    exists &= has_moment(self.laws[x], power) | equal(weight, 0)
        return exists

    def has_mean(self, expr: Expr) -> Expr:
        """A Gaussian of unknown scale has a mean only if that scale has: a Cauchy has none."""
        exists = ONE
        for part in self._squared_scales(expr):
            for x in among(self.laws, part):
                if form := monomial(part, x):
                    _, power = form
                    exists &= has_moment(self.laws[x], power / 2)
        return exists

    def _variance_parts(self, expr: Expr) -> list[Expr] | None:
        """The summands of the variance of a linear function of the Gaussians."""
        form = linear_form(expr, self.gaussians.means.__contains__)
        return None if form is None else list(terms(self.gaussians.covariance(form, form)))

    def _squared_scales(self, expr: Expr) -> list[Expr]:
        """How the square of a polynomial in the Gaussians grows with the conjugate unknowns."""
        if (parts := self._variance_parts(expr)) is not None:
            return parts
        if expr.op in ("add", "sub", "neg"):
            cores = terms(expr)
            linear = {x: w for x, w in cores.items() if self._variance_parts(x) is not None}
            summands = [from_terms(linear.items())]
            summands += [x for x in cores if x not in linear and x is not expr]
            return [part for x in summands for part in self._squared_scales(x)]
        if expr.op == "select":
            return [part for x in expr.args[1:] for part in self._squared_scales(x)]
        if expr.op not in ("mul", "weigh", "div"):
            return [ONE]  # such as a comparison, which does not tame a factor beside it
        a, b = (
            self._squared_scales(x) if self.gaussians.is_random(x) else [x * x] for x in expr.args
        )
        return [p / q if expr.op == "div" else p * q for p in a for q in b]

    def law_of(self, expr: Expr) -> tuple[Law, Expr]:
        """The law of a monotone function of what `_family_of` takes, and whether it varies."""
        function = MonotoneMap.identity(expr)
        while True:
            try:
                law, varies = self._family_of(function.core)
                law.site = self.site
                return function.of_law(law), varies & function.is_strict
            except Unsolved:
                deeper = function.deeper(self.unknowns)
                if deeper is None:
                    raise
                function = deeper

    def _family_of(self, expr: Expr) -> tuple[Law, Expr]:
        """The law of a linear function of Gaussians, or of one conjugate unknown; and whether it
        has a density."""
        if not self.gaussians.is_random(expr):
            average = self._only_conjugate(expr)
            (x,) = among(self.laws, expr)
            if isinstance(law := self.laws[x], Beta) and expr is logit(x):
                return LogOdds(law), ONE
            return average.law_of(expr), average.varies(expr)
        is_lognormal = linear_form(expr, self.gaussians.means.__contains__) is None
        linear = self.gaussians.logarithm(expr) if is_lognormal else expr
        variance = self.gaussians.variance(linear)
        mean = self.gaussians.of(linear)
        if not among(self.laws, mean, variance):
            family = LogNormal if is_lognormal else Normal
            return family(self.site, mean, maximum(sqrt(variance), TINY)), variance > 0
        # A Gaussian whose precision is Gamma, and whose mean is free of that, is Student's t.
        average = self._only_conjugate(mean, variance)
        loc = average.factor_of(mean, power=0)
        spread = average.factor_of(variance, power=-1)
        if is_lognormal or loc is None or spread is None:
            raise Unsolved(self.unknowns[among(self.laws, mean, variance)[0]])
        return average.student(loc, spread), spread > 0

    def _only_conjugate(self, *exprs: Expr) -> ConjugateAverage:
        x, *others = among(self.laws, *exprs)
        if others:
            raise Unsolved(self.unknowns[x])
        return next(average for average in self.conjugates if x in average.means)
