"""The multivariate t. For a vector of K elements, with scale = L L' and z = L^-1 (x - loc),

log p(x) = log Gamma((df + K) / 2) - log Gamma(df / 2) - K log(df pi) / 2 - log|L|
           - (df + K) log(1 + z'z / df) / 2
"""

from __future__ import annotations

import math
from typing import Any

from ppl.distributions.continuous import StudentT
from ppl.distributions.law import Distribution, Law, Site, common_home
from ppl.distributions.multivariate import EvenShare, one_number
from ppl.distributions.probability_vectors import vector
from ppl.distributions.registry import array_family
from ppl.ir import linear_algebra
from ppl.ir.arrays import Array, Indices, listed
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import equal, log, log1p, log_rising, maximum, sqrt
from ppl.ir.ops import TINY
from ppl.ir.reductions import over


class _VectorT:
    """The laws of the elements of an MvStudentT. `df` is on the rows of `home`."""

    def __init__(self, site: Site, home: Frame, df: Expr, loc: Array, scale: Array) -> None:
        self.site = site
        self.home = home
        self.df = df
        self.loc = loc
        self.order = scale.fixed_shape()[0]
        factor = linear_algebra.cholesky(scale, site.subject("scale"), site.spans.get("scale"))
        self.whitener = linear_algebra.inverse_of_lower(factor)

    def law(self, frame: Frame, indices: Indices, value: Any) -> Law:
        if value.in_parts or not linear_algebra.holds_data(value):
            return self._given_earlier(frame, indices[0], value)
        home = linear_algebra.innermost(value.home, self.home)
        share = self._log_density(home, value) / self.order
        if not share.is_data and home.can_store(share):
            share = home.stored(share)
        return EvenShare(self.site.on(frame), frame.lift(share, home))

    def _whitened(self, frame: Frame, k: Expr, count: Expr, value: Array) -> Expr:
        """The first `count` terms of z[k]."""

        def term(at: Frame, j: Expr) -> Expr:
            residual = value.at(at, [j]) - self.site.on(at).real("loc", self.loc.at(at, [j]))
            return self.whitener.at(at, [at.lift(k, frame), j]) * residual

        return over("add", frame, count, term)

    def _sum_of_squares(self, frame: Frame, count: Expr, value: Array) -> Expr:
        """Of the first `count` elements of z, each of which is computed once."""
        home = linear_algebra.innermost(value.home, self.home)
        elements, k = home.expand(data(self.order))
        z = self._whitened(elements, k, k, value)
        squares = z * z
        if not squares.is_data and elements.can_store(squares):
            squares = elements.stored(squares)
        listing = listed(home, elements, squares)
        return over("add", frame, count, lambda at, j: listing.at(at, [j]))

    def _log_density(self, frame: Frame, value: Array) -> Expr:
        df, order = frame.lift(self.df, self.home), data(self.order)
        log_volume = over("add", frame, order, lambda at, k: log(self.whitener.at(at, [k, k])))
        constant = log_rising(df / 2, order / 2) - order / 2 * log(math.pi * df) + log_volume
        return constant - (df + order) / 2 * log1p(self._sum_of_squares(frame, order, value) / df)

    def _given_earlier(self, frame: Frame, k: Expr, value: Array) -> Law:
        """Each earlier element adds a degree of freedom, and an outlier among them adds spread."""
        df = frame.lift(self.df, self.home)
        sd = 1 / self.whitener.at(frame, [k, k])
        centre = self.loc.at(frame, [k]) - self._whitened(frame, k, k - 1, value) * sd
        spread = sqrt((df + self._sum_of_squares(frame, k - 1, value)) / (df + (k - 1)))
        scale = maximum(sd * spread, TINY)  # tells interval arithmetic its sign
        return StudentT(self.site.on(frame), df + (k - 1), centre, scale)


@array_family("MvStudentT")
def mv_student_t(site: Site, df: Any, loc: Any, scale: Any) -> Distribution:
    df = site.positive("df", one_number(site, "df", df))
    linear_algebra.require_square(scale, site.subject("scale"), site.spans.get("scale"))
    home = common_home(site.frame, [df, vector(site, "loc", loc), scale])
    laws = _VectorT(site, home, df, loc, scale)
    (length,) = loc.sizes(home)
    rule = f"as long as `scale` is wide ({laws.order})"
    site.on(home).require("loc", length, equal(length, laws.order), rule)
    return Distribution(home, (length,), laws.law, joint=True)
