"""Families of vectors and matrices, as a law for each element given those before it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ppl.distributions.continuous import Beta, Normal
from ppl.distributions.discrete import Binomial, probabilities, softmax, vector
from ppl.distributions.law import Distribution, Law, Site, array_family, common_home
from ppl.ir import linear_algebra
from ppl.ir.arrays import SUM_TOLERANCE, Array, Indices, listed, over, reduce, span_out
from ppl.ir.expr import Expr, variate
from ppl.ir.frames import Frame, number
from ppl.ir.maths import (
    INF,
    LOG_2,
    MINUS_INF,
    ONE,
    ZERO,
    absolute,
    clamp,
    equal,
    exp,
    lgamma,
    log,
    log_beta,
    maximum,
    select,
    sqrt,
    xlogy,
)


class JointElement(Law):
    """One element of a simplex or a matrix, with its share of the joint log density."""

    def __init__(
        self,
        site: Site,
        geometry: str,
        width: Expr,
        share: Callable[[Expr], Expr],
        drawn: Callable[[], Expr],
    ) -> None:
        if width.varying:
            raise site.error(f"{site.family} must have the same size in every iteration")
        self.site, self.geometry, self.width = site, geometry, int(width.value)
        self.share, self.drawn = share, drawn
        ends = {"simplex": (ZERO, ONE), "correlation": (-ONE, ONE)}
        self.lower, self.upper = ends.get(geometry, (MINUS_INF, INF))

    def logpdf(self, x: Expr) -> Expr:
        return self.share(x)

    def draw(self) -> Expr:
        return self.drawn()


def _drawn_once(value: Array, element: Callable[[Frame, Indices], Expr]) -> Array:
    """An array of noise, shaped like the value, that all its readers share."""
    home, shape = value.home, value.fixed_shape()
    child, indices = span_out(home, value.shape)
    flat = listed(home, child, child.stored(element(child, indices)))
    if len(shape) == 1:
        return flat
    return Array(home, value.shape, lambda at, ij: flat.at(at, [(ij[0] - 1) * shape[1] + ij[1]]))


def _scalar(site: Site, name: str, value: Any) -> Expr:
    if not isinstance(value, Expr):
        raise site.error(f"{site.subject(name)} must be one number", name)
    return value


def _require_total(site: Site, value: Array, wanted: Expr, tolerance: float) -> None:
    if value.flat()[1].is_data and wanted.is_data:
        found, name = reduce("add", value), site.frame.builder.origin.name
        value.home.require(
            absolute(found - wanted) <= tolerance,
            site.span,
            lambda a, b: (
                f"`{name}` sums to {number(a)}, but under {site.family} it must sum to {number(b)}"
            ),
            [found, wanted],
        )


@array_family("Dirichlet")
def dirichlet(site: Site, alpha: Any) -> Distribution:
    alpha = vector(site, "alpha", alpha)
    constant = lgamma(reduce("add", alpha)) / alpha.shape[0]

    @functools.cache
    def drawn(value: Array) -> Array:
        return softmax(_drawn_once(value, lambda at, k: variate("log_gamma", alpha.at(at, k))))

    def law(frame: Frame, k: Indices, value: Any) -> Law:
        _require_total(site, value, ONE, SUM_TOLERANCE)
        own = site.on(frame).positive("alpha", alpha.at(frame, k))
        rest = frame.lift(constant, alpha.home) - lgamma(own)
        return JointElement(
            site.on(frame),
            "simplex",
            alpha.sizes(frame)[0],
            lambda x: xlogy(own - 1, x) + rest,
            lambda: drawn(value).at(frame, k),
        )

    return Distribution(alpha.home, alpha.shape, law, joint=True)


class Count(Law):
    """One of a vector of known counts: the plain form of the density, which is conjugate."""

    discrete, lower = True, ZERO

    def __init__(self, n: Expr, p: Expr, rest: Expr) -> None:
        self.upper, self.p, self.rest = n, p, rest

    def logpdf(self, x: Expr) -> Expr:
        return xlogy(x, self.p) - lgamma(x + 1) + self.rest


@array_family("Multinomial")
def multinomial(site: Site, n: Any, p: Any) -> Distribution:
    n, p = site.count("n", _scalar(site, "n", n)), probabilities(site, "p", p)
    home = common_home(site.frame, [n, p])

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        (k,), (size,), trials = indices, p.sizes(frame), frame.lift(n, home)
        if value.flat()[1].is_data:
            wanted = value.home.lift(n, home)
            _require_total(site, value, wanted, 0)
            matches = frame.lift(equal(reduce("add", value), wanted), value.home)
            return Count(
                trials, p.at(frame, [k]), select(matches, lgamma(trials + 1) / size, MINUS_INF)
            )
        used = over("add", frame, k - 1, lambda at, j: value.at(at, [j]))
        later = over("add", frame, size - k, lambda at, j: p.at(at, [at.lift(k, frame) + j]))
        own = p.at(frame, [k])
        chance = clamp(select(own > 0, own / (own + later), ZERO), ZERO, ONE)
        return Binomial(site.on(frame), maximum(trials - used, ZERO), chance)

    return Distribution(home, p.sizes(home), law, joint=True)


@array_family("MvNormal")
def mv_normal(site: Site, mean: Any, cov: Any = None, *, precision: Any = None) -> Distribution:
    """With W' W the precision, the elements of W (x - mean) are independent.

    W is lower triangular however the matrix is given, so that each element follows those before it.
    """
    name, matrix = ("cov", cov) if precision is None else ("precision", precision)
    factor = linear_algebra.cholesky(
        matrix, site.subject(name), site.spans.get(name), upper=cov is None
    )
    whitener = (
        linear_algebra.inverse_of_lower(factor)
        if precision is None
        else linear_algebra.transpose(factor)
    )
    home = common_home(site.frame, [vector(site, "mean", mean), matrix])
    (length,), order = mean.sizes(home), matrix.sizes(home)[0]
    rule = f"as long as `{name}` is wide ({order.high:.0f})"
    site.on(home).require("mean", length, equal(length, order), rule)

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        (k,) = indices

        def pull(at: Frame, j: Expr) -> Expr:
            residual = value.at(at, [j]) - mean.at(at, [j])
            return whitener.at(at, [at.lift(k, frame), j]) * residual

        sd = maximum(1 / whitener.at(frame, [k, k]), 5e-324)
        return Normal(
            site.on(frame), mean.at(frame, [k]) - over("add", frame, k - 1, pull) * sd, sd
        )

    return Distribution(home, (length,), law, joint=True)


def _log_diagonal(site: Site) -> Callable[[Array, Frame, Expr], Expr]:
    """The log of a diagonal element of a value's Cholesky factor."""

    @functools.cache
    def factor(value: Array) -> Array:
        drawn = not value.flat()[1].is_data
        return linear_algebra.cholesky(value, f"a value of {site.family}", site.span, sound=drawn)

    return lambda value, frame, i: log(factor(value).at(frame, [i, i]))


@array_family("Wishart")
def wishart(site: Site, df: Any, scale: Any) -> Distribution:
    factor = linear_algebra.cholesky(scale, site.subject("scale"), site.spans.get("scale"))
    inverse = linear_algebra.gram(linear_algebra.transpose(linear_algebra.inverse_of_lower(factor)))
    home, size = common_home(site.frame, [_scalar(site, "df", df), scale]), scale.fixed_shape()[0]
    site.require("df", df, df > size - 1, f"above {size - 1}")
    log_diagonal = _log_diagonal(site)

    @functools.cache
    def drawn(value: Array) -> Array:
        def bartlett(at: Frame, ij: Indices) -> Expr:
            i, j = ij
            chi = sqrt(2 * exp(variate("log_gamma", (at.lift(df, home) - i + 1) / 2)))
            return select(j < i, variate("normal"), select(equal(i, j), chi, ZERO))

        product = linear_algebra.matmul(value.home, factor, _drawn_once(value, bartlett))
        assert isinstance(product, Array)
        return linear_algebra.gram(product)

    def law(frame: Frame, ij: Indices, value: Any) -> Law:
        (i, j), n = ij, frame.lift(df, home)
        constant = n / 2 * LOG_2 + (size - 1) / 4 * math.log(math.pi) + lgamma((n + 1 - i) / 2)
        diagonal = (n - size - 1) * log_diagonal(value, frame, i) - n * log(
            factor.at(frame, [i, i])
        )
        rest = select(equal(i, j), diagonal - constant, ZERO)
        return JointElement(
            site.on(frame),
            "covariance",
            ZERO + size * size,
            lambda x: rest - 0.5 * inverse.at(frame, ij) * x,
            lambda: drawn(value).at(frame, ij),
        )

    return Distribution(home, scale.sizes(home), law, joint=True)


@array_family("LKJ")
def lkj(site: Site, dim: Any, eta: Any) -> Distribution:
    """The partial correlations of column j are Beta(b, b) on (-1, 1), b = eta + (dim - 1 - j) /
    2."""
    size, eta = _scalar(site, "dim", dim), site.positive("eta", _scalar(site, "eta", eta))
    if not size.is_data:
        raise site.error("`dim` of LKJ must be fixed by data", "dim")
    site.positive("dim", site.integer("dim", size))
    home, log_diagonal = common_home(site.frame, [size, eta]), _log_diagonal(site)

    def shape_of(at: Frame, j: Expr) -> Expr:
        return at.lift(eta, home) + maximum(at.lift(size, home) - 1 - j, ZERO) / 2

    @functools.cache
    def drawn(value: Array) -> Array:
        def partial(at: Frame, ij: Indices) -> Expr:
            return 2 * Beta(site.on(at), shape_of(at, ij[1]), shape_of(at, ij[1])).draw() - 1

        return linear_algebra.correlation_matrix(_drawn_once(value, partial))

    def law(frame: Frame, ij: Indices, value: Any) -> Law:
        (i, j), b = ij, shape_of(frame, ij[1])
        diagonal = 2 * (frame.lift(eta, home) - 1) * log_diagonal(value, frame, i)
        constant = (2 * b - 1) * LOG_2 + log_beta(b, b)
        share = select(equal(i, j), diagonal, select(j < i, -constant, ZERO))
        return JointElement(
            site.on(frame),
            "correlation",
            frame.lift(size * size, home),
            lambda x: (
                select(equal(i, j) & (absolute(x - 1) > 1e-8), MINUS_INF, share)
                if x.is_data
                else share
            ),
            lambda: drawn(value).at(frame, ij),
        )

    return Distribution(home, (size, size), law, joint=True)
