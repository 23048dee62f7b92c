"""Families of one integer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppl.distributions.continuous import Beta
from ppl.distributions.law import Distribution, Law, Site, array_family, family
from ppl.ir.algebra import constant_value
from ppl.ir.arrays import SUM_TOLERANCE, Array, Indices, fold, log_total, once, over, reduce
from ppl.ir.expr import Expr, data, node, symbol, variate
from ppl.ir.frames import Frame, number
from ppl.ir.maths import (
    ONE,
    ZERO,
    absolute,
    exp,
    expm1,
    floor,
    lgamma,
    log,
    log1p,
    log_beta_tail,
    log_gamma_tail,
    log_rising,
    minimum,
    select,
    total,
    weigh,
    xlogy,
)
from ppl.ir.walk import nodes


class Discrete(Law):
    discrete = True
    lower = ZERO

    def _summed_cdf(self, x: Expr, mass: Callable[[Expr], Expr]) -> Expr:
        """For finite laws with no closed form: add the masses up to x."""
        first, last = self.lower.low, self.upper.high
        if last - first > 2000:
            raise self.site.error(f"the CDF of {self.site.family} needs at most 2,000 values")
        values = map(data, range(int(first), int(last) + 1))
        return log(total(select(k <= x, mass(k), ZERO) for k in values))


def log_choose(n: Expr, k: Expr) -> Expr:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


@family
class Bernoulli(Discrete):
    upper = ONE
    boolean = True

    def __init__(self, site: Site, p: Expr) -> None:
        self.p = site.probability("p", p)

    def logpdf(self, x: Expr) -> Expr:
        return log(select(x, self.p, 1 - self.p))

    def log_cdf(self, x: Expr) -> Expr:
        return log(1 - self.p)

    def log_sf(self, x: Expr) -> Expr:
        return log(self.p)

    def draw(self) -> Expr:
        return variate("uniform") < self.p


@family
class Binomial(Discrete):
    def __init__(self, site: Site, n: Expr, p: Expr) -> None:
        self.upper, self.p = site.count("n", n), site.probability("p", p)

    def logpdf(self, x: Expr) -> Expr:
        return xlogy(x, self.p) + xlogy(self.upper - x, 1 - self.p) + log_choose(self.upper, x)

    def log_cdf(self, x: Expr) -> Expr:
        return log_beta_tail(self.upper - x, x + 1, 1 - self.p)

    def log_sf(self, x: Expr) -> Expr:
        return log_beta_tail(x + 1, self.upper - x, self.p)

    def draw(self) -> Expr:
        return variate("binomial", self.upper, self.p)


@family
class BetaBinomial(Discrete):
    def __init__(self, site: Site, n: Expr, a: Expr, b: Expr) -> None:
        self.upper, self.beta = site.count("n", n), Beta(site, a, b)

    def logpdf(self, x: Expr) -> Expr:
        n, a, b = self.upper, self.beta.a, self.beta.b
        return log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n) + log_choose(n, x)

    def log_cdf(self, x: Expr) -> Expr:
        return self._summed_cdf(x, lambda k: exp(self.density(k)))

    def draw(self) -> Expr:
        return variate("binomial", self.upper, self.beta.draw())


@family
class DiscreteUniform(Discrete):
    def __init__(self, site: Site, lower: Expr, upper: Expr) -> None:
        self.lower, self.upper = site.integer("lower", lower), site.integer("upper", upper)
        site.require("upper", upper, lower <= upper, "at least `lower`")
        self.size = upper - lower + 1

    def logpdf(self, x: Expr) -> Expr:
        return -log(self.size)

    def log_cdf(self, x: Expr) -> Expr:
        return log((x - self.lower + 1) / self.size)

    def draw(self) -> Expr:
        return self.lower + floor(self.size * variate("uniform"))


@family
class Poisson(Discrete):
    def __init__(self, site: Site, rate: Expr) -> None:
        self.rate = site.nonnegative("rate", rate)

    def logpdf(self, x: Expr) -> Expr:
        return xlogy(x, self.rate) - self.rate - lgamma(x + 1)

    def log_cdf(self, x: Expr) -> Expr:
        return log_gamma_tail(x + 1, self.rate, 1.0)

    def log_sf(self, x: Expr) -> Expr:
        return log_gamma_tail(x + 1, self.rate, 0.0)

    def draw(self) -> Expr:
        return variate("poisson", self.rate)

    def moments(self) -> tuple[Expr, ...]:
        return self.rate, self.rate


@family
class Geometric(Discrete):
    def __init__(self, site: Site, p: Expr) -> None:
        self.p = site.positive("p", site.probability("p", p))

    def logpdf(self, x: Expr) -> Expr:
        return xlogy(x, 1 - self.p) + log(self.p)

    def log_cdf(self, x: Expr) -> Expr:
        return log(-expm1(self.log_sf(x)))

    def log_sf(self, x: Expr) -> Expr:
        return (x + 1) * log1p(-self.p)

    def draw(self) -> Expr:
        return floor(-variate("exponential") / log1p(-self.p))


@family
class NegativeBinomial(Discrete):
    """Its variance is mean + mean^2 / dispersion."""

    def __init__(self, site: Site, mean: Expr, dispersion: Expr) -> None:
        self.mean, self.r = site.nonnegative("mean", mean), site.positive("dispersion", dispersion)

    def logpdf(self, x: Expr) -> Expr:
        mean, r = self.mean, self.r
        ways = log_rising(r, x) - lgamma(x + 1)
        return weigh(x, log(mean) - log(r)) - (x + r) * log1p(mean / r) + ways

    def log_cdf(self, x: Expr) -> Expr:
        r = minimum(self.r, 1e8 * (1 + self.mean))  # past this, rounding costs more than r adds
        return log_beta_tail(r, x + 1, r / (r + self.mean))

    def log_sf(self, x: Expr) -> Expr:
        r = minimum(self.r, 1e8 * (1 + self.mean))
        return log_beta_tail(x + 1, r, self.mean / (r + self.mean))

    def draw(self) -> Expr:
        return variate("poisson", exp(variate("log_gamma", self.r)) * self.mean / self.r)


def vector(site: Site, name: str, value: Any) -> Array:
    if not isinstance(value, Array) or len(value.shape) != 1:
        example = "zeros(3)" if name == "mean" else "[0.2, 0.8]"
        hint = f"write a vector, such as {example}, or pick one row, such as A[k]"
        raise site.error(f"{site.subject(name)} must be a vector", name, hint)
    site.on(value.home).require(name, value.shape[0], value.shape[0] > 0, "of length 1 or more")
    return value


def softmax(logits: Array) -> Array:
    home = logits.home
    shift = once(home, logits.flat()[0], log_total(logits))

    def element(at: Frame, k: Indices) -> Expr:
        return exp(logits.at(at, k) - at.lift(shift, home))

    return Array(home, logits.shape, element, simplex=lambda: len(logits.shape) == 1)


def normalized(weights: Array) -> Array:
    home = weights.home
    child, elements = weights.flat()
    whole = once(home, child, reduce("add", weights))

    def element(at: Frame, k: Indices) -> Expr:
        return weights.at(at, k) / at.lift(whole, home)

    proven = len(weights.shape) == 1 and elements.low >= 0 and whole.low > 0
    return Array(home, weights.shape, element, simplex=lambda: proven)


def probabilities(site: Site, name: str, value: Any, normalised: bool = True) -> Array:
    """A vector checked to hold probabilities, or weights that can be made into them."""
    p = vector(site, name, value)
    if p.simplex():
        return p
    home = _under(site.frame, p.home)
    child, elements = p.flat(home)
    if elements.is_data or elements.low >= 0:
        site.on(child).nonnegative(name, elements)
    else:  # on the vector's own rows, where it can share work with the density
        site.on(home).nonnegative(name, fold("min", home, child, elements))
    whole = constant_value(home.lift(reduce("add", p), p.home))
    if not normalised:
        site.on(home).require(name, whole, whole > 0, "of positive sum")
        return normalized(p)
    subject = site.subject(name)
    continuous = any(x.op in ("cell", "gather") and not x.is_integer for x in nodes([whole]))
    home.require(
        absolute(whole - 1) <= SUM_TOLERANCE,
        site.spans.get(name, site.span),
        lambda found: f"{subject} must sum to 1, but sums to {number(found)}",
        [whole],
        "normalize(...) scales weights so that they sum to 1",
        nature="identity" if continuous else "fatal",
    )
    return p


def _under(frame: Frame, home: Frame) -> Frame:
    """The frame to check an array on: its home, unless only some branch uses it."""
    return home if frame.taken.is_data and home.rows is not frame.rows else frame


class Choice(Discrete):
    """One of 1..K, by a vector of probabilities."""

    lower = ONE

    def __init__(self, site: Site, p: Array) -> None:
        self.site, self.p, (self.upper,) = site, p, p.sizes(site.frame)

    def mass(self, k: Expr) -> Expr:
        return self.p.at(self.site.frame, [minimum(k, self.upper) if self.upper.varying else k])

    def logpdf(self, x: Expr) -> Expr:
        return log(self.mass(x))

    def log_cdf(self, x: Expr) -> Expr:
        frame = self.site.frame

        def term(child: Frame, k: Expr) -> Expr:
            return select(k <= child.lift(x, frame), self.p.at(child, [k]), ZERO)

        return log(over("add", frame, self.upper, term))

    def draw(self) -> Expr:
        k = symbol((1.0, self.upper.high, True))
        return node("pick", (variate("uniform"), self.upper, self.mass(k)), k, k.bounds)


@array_family("Categorical")
def categorical(
    site: Site, p: Any = None, *, weights: Any = None, logits: Any = None
) -> Distribution:
    if logits is not None:
        p = softmax(vector(site, "logits", logits))
    else:
        name, given = ("p", p) if weights is None else ("weights", weights)
        p = probabilities(site, name, given, normalised=weights is None)
    return Distribution(p.home, (), lambda frame, indices, value: Choice(site.on(frame), p))
