"""Expectations over one block of continuous unknowns: the Gaussians, or one conjugate variable.

An expression is taken apart by linearity, and split into intervals at its comparisons, until what
is left has a formula.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ppl.bind.inner.integrated_posteriors import (
    InnerConjugate,
    InnerGaussian,
    as_gamma,
    moment,
)
from ppl.bind.inner.unknowns import Unknown, Unsolved, among
from ppl.distributions.combinators import Affine
from ppl.distributions.continuous import Beta, StudentT
from ppl.distributions.law import Law, Site
from ppl.ir.algebra import Linear, from_terms, linear_form, monomial, terms
from ppl.ir.expr import Expr, make, rebuild, truth
from ppl.ir.maths import (
    INF,
    LOG_2PI,
    MINUS_INF,
    ONE,
    ZERO,
    equal,
    exp,
    finite,
    log,
    maximum,
    minimum,
    select,
    sqrt,
    total,
    weigh,
)
from ppl.ir.walk import containing, nodes, substitute
from ppl.quick_dataclass import dataclass

MAX_COMPARISONS = 10  # in one product; each may double the number of intervals
_COMPARISONS = ("lt", "le", "eq")
_KINKS: dict[str, Callable[..., Expr]] = {
    "abs": lambda x: select(x < 0, -x, x),
    "max": lambda a, b: select(a < b, b, a),
    "min": lambda a, b: select(b < a, b, a),
}


@dataclass(frozen=True)
class Interval:
    """The event low < axis < high, where the axis is a linear function of the unknowns."""

    axis: Mapping[Expr, Expr]  # as `terms` gives it; empty while nothing has been compared
    low: Expr = MINUS_INF
    high: Expr = INF
    holds_at_mean: Expr = ONE  # decides the event if the axis has no variance

    def is_surely_empty(self) -> bool:
        """Judged by the bounds that are known of its two ends."""
        return self.low.low > self.high.high


class Average:
    """Expectations over one block of unknowns, with all else held fixed."""

    def __init__(self, means: Mapping[Expr, Expr], unknowns: Mapping[Expr, Unknown]) -> None:
        self.means = means
        self.unknowns = unknowns  # of this block and the others

    def covariance(self, a: Linear, b: Linear) -> Expr:
        raise NotImplementedError

    def varies(self, axis: Expr) -> Expr:
        """Whether a linear function has a density, rather than one value."""
        raise NotImplementedError

    def probability(self, axis: Expr, low: Expr, high: Expr) -> Expr:
        """P(low < axis < high), for low <= high."""
        raise NotImplementedError

    def excess(self, value: Expr, axis: Expr, low: Expr, high: Expr) -> Expr:
        """E[(value - E value) (low < axis < high)]"""
        raise self.unsolved(value)

    def of_smooth(self, x: Expr) -> Expr:
        """The expectation of a function that is neither linear nor a product of two that are."""
        raise NotImplementedError

    def is_random(self, expr: Expr) -> bool:
        return bool(among(self.means, expr))

    def unsolved(self, expr: Expr) -> Unsolved:
        return Unsolved(self.unknowns[among(self.means, expr)[0]])

    def linear(self, expr: Expr) -> Linear:
        form = linear_form(expr, self.means.__contains__)
        if form is None:
            raise self.unsolved(expr)
        return form

    def of(self, expr: Expr) -> Expr:
        if not self.means or not self.is_random(expr):
            return expr
        return total(weigh(weight, self._of_core(core)) for core, weight in terms(expr).items())

    def _of_core(self, x: Expr) -> Expr:
        """The expectation of an expression that is not a sum."""
        random = containing([x], self.means.__contains__)
        if x not in random:
            return x
        if x in self.means:
            return self.means[x]
        mean = self._by_linearity(x, random)
        if mean is not None:
            return mean
        breakpoints = [y for y in random if y.op in _COMPARISONS or y.op in _KINKS]
        if len(breakpoints) > MAX_COMPARISONS:
            raise self.unsolved(x)
        if breakpoints:
            return self._piecewise(_without_kinks(x, random), Interval({}))
        if x.op in ("mul", "weigh"):
            a, b = x.args
            first = linear_form(a, self.means.__contains__)
            second = linear_form(b, self.means.__contains__)
            if first is not None and second is not None:  # E[a b] = E a E b + cov(a, b)
                return self.of(a) * self.of(b) + self.covariance(first, second)
        return self.of_smooth(x)

    def _by_linearity(self, x: Expr, random: set[Expr]) -> Expr | None:
        """Take out a factor, divisor or condition that is free of the block, if x has one."""
        first = x.args[0]
        last = x.args[-1]
        if x.op in ("mul", "weigh") and first not in random:
            return weigh(first, self.of(last))
        if x.op in ("mul", "weigh", "div") and last not in random:
            return make(x.op, self.of(first), last)
        if x.op == "select" and first not in random:
            return select(first, self.of(x.args[1]), self.of(last))
        if x.op == "and" and not (first in random and last in random):
            return weigh(self.of(truth(first)), self.of(truth(last)))
        return None

    def _piecewise(self, expr: Expr, interval: Interval) -> Expr:
        """E[expr, on the interval]. The innermost comparison splits the interval in two.

        Only when no branch is left beneath it can `==` be taken to have probability 0.
        """
        random = containing([expr], self.means.__contains__)
        test = next((x for x in nodes([expr]) if x in random and x.op in _COMPARISONS), None)
        if test is None:
            return self._on(interval, expr)

        def given(outcome: Expr, where: Interval) -> Expr:
            return self._piecewise(substitute(expr, {test: outcome}), where)

        # Write the test as `slope + offset < 0`, where only the slope reads the unknowns.
        left, right = test.args
        if all(side.op == "exp" or side not in random for side in test.args):  # as of a LogNormal
            left, right = (log(maximum(side, ZERO)) for side in test.args)
        parts = terms(left - right)
        slope = {core: weight for core, weight in parts.items() if self.is_random(core)}
        offset = from_terms(part for part in parts.items() if part[0] not in slope)
        if not slope:
            return given(make(test.op, offset, ZERO), interval)
        gap = from_terms(slope.items())
        varies = self.varies(gap)
        at_mean = make(test.op, self.of(gap) + offset, ZERO)
        if test.op == "eq":
            return given(~varies & at_mean, interval)

        sides = _split(interval, slope, offset)
        if sides is None:
            raise self.unsolved(gap)
        passing, failing = sides
        mean = ZERO
        for outcome, side, holds in ((ONE, passing, at_mean), (ZERO, failing, ~at_mean)):
            if side.is_surely_empty():
                continue
            mean += given(outcome, replace(side, holds_at_mean=interval.holds_at_mean & holds))
        return mean

    def _on(self, interval: Interval, value: Expr) -> Expr:
        """E[value, on the interval], for a value with no comparison left in it."""
        if not interval.axis or value.equals(0):
            return self.of(value)
        axis = from_terms(interval.axis.items())
        varies = self.varies(axis)
        low = interval.low
        high = maximum(interval.high, low)
        probability = select(varies, self.probability(axis, low, high), interval.holds_at_mean)
        if not self.is_random(value):
            return weigh(probability, value)
        excess = select(varies, self.excess(value, axis, low, high), ZERO)
        return weigh(probability, self.of(value)) + excess


def _split(
    interval: Interval, slope: Mapping[Expr, Expr], offset: Expr
) -> tuple[Interval, Interval] | None:
    """The parts where slope + offset < 0 and where not, if the slope lies along the axis."""
    axis = interval.axis or slope
    ratio = _ratio(slope, axis)
    if ratio is None:
        return None
    threshold = -offset / ratio
    below = Interval(axis, interval.low, minimum(interval.high, threshold))
    above = Interval(axis, maximum(interval.low, threshold), interval.high)
    return (below, above) if ratio.low > 0 else (above, below)


def _without_kinks(expr: Expr, random: set[Expr]) -> Expr:
    """Write abs, max and min of unknowns as choices between their branches."""
    new: dict[Expr, Expr] = {}
    for x in nodes([expr], random.__contains__):
        if x in random and x.args:
            args = [new.get(arg, arg) for arg in x.args]
            new[x] = _KINKS[x.op](*args) if x.op in _KINKS else rebuild(x, args)
    return new[expr]


def _ratio(a: Mapping[Expr, Expr], b: Mapping[Expr, Expr]) -> Expr | None:
    """The nonzero number r for which a = r b, if there is one."""
    if a.keys() != b.keys():
        return None
    first = next(iter(a))
    for ratio in (ONE, -ONE, a[first] / b[first]):
        if not ratio.varying and all((a[core] - ratio * b[core]).equals(0) for core in a):
            return ratio
    return None


def _ndtr(z: Expr) -> Expr:
    return make("ndtr", z)


def _normal_density(z: Expr) -> Expr:
    return exp(-0.5 * (z * z + LOG_2PI))


class GaussianAverage(Average):
    """Over all the Gaussian unknowns, given the conjugate ones."""

    def __init__(self, blocks: Sequence[InnerGaussian], unknowns: Mapping[Expr, Unknown]) -> None:
        super().__init__({x: m for block in blocks for x, m in block.means.items()}, unknowns)
        self.blocks = blocks

    def covariance(self, a: Linear, b: Linear) -> Expr:
        return total(block.covariance(a, b) for block in self.blocks)

    def variance(self, expr: Expr) -> Expr:
        form = self.linear(expr)
        return self.covariance(form, form)

    def varies(self, axis: Expr) -> Expr:
        return self.variance(axis) > 0

    def _standardised(self, end: Expr, axis: Expr) -> Expr:
        z = (end - self.of(axis)) / sqrt(self.variance(axis))
        return select(finite(end), z, end) if end.is_data else z

    def probability(self, axis: Expr, low: Expr, high: Expr) -> Expr:
        start = self._standardised(low, axis)
        stop = self._standardised(high, axis)
        if start.equals(-math.inf):
            return _ndtr(stop)
        if stop.equals(math.inf):
            return _ndtr(-start)
        # In the upper tail the two terms would cancel, so take the mirror image.
        sign = select(low > self.of(axis), -ONE, ONE)
        return sign * (_ndtr(sign * stop) - _ndtr(sign * start))

    def excess(self, value: Expr, axis: Expr, low: Expr, high: Expr) -> Expr:
        """By Stein's lemma, cov(value, z) (phi(z_low) - phi(z_high)) for the standardised axis."""
        start = self._standardised(low, axis)
        stop = self._standardised(high, axis)
        slope = self.covariance(self.linear(value), self.linear(axis)) / sqrt(self.variance(axis))
        return slope * (_normal_density(start) - _normal_density(stop))

    def of_smooth(self, x: Expr) -> Expr:
        """For y ~ Normal(m, var=v): E Phi(y) = Phi(m / sqrt(1 + v)), E exp(y) = exp(m + v / 2)."""
        if x.op == "exp" and x.args[0].op == "log_ndtr":
            x = _ndtr(*x.args[0].args)
        if x.op == "ndtr":
            variance = self.variance(x.args[0])
            return _ndtr(self.of(x.args[0]) / sqrt(1 + variance))
        exponent = self.logarithm(x)
        variance = self.variance(exponent)
        return exp(self.of(exponent) + variance / 2)

    def logarithm(self, x: Expr) -> Expr:
        """Of a product of exponentials and positive constants."""

        def of(part: Expr) -> Expr:
            if part.op == "exp":
                return part.args[0]
            if not self.is_random(part):
                if part.low > 0:
                    return log(part)
                raise self.unsolved(x)
            if part.op == "pow":
                return part.args[1] * of(part.args[0])
            if part.op == "sqrt":
                return of(part.args[0]) / 2
            if part.op == "mul":
                return of(part.args[0]) + of(part.args[1])
            if part.op == "div":
                return of(part.args[0]) - of(part.args[1])
            raise self.unsolved(x)

        return of(x)


class ConjugateAverage(Average):
    """Over one Beta, Gamma or InverseGamma unknown, or one Dirichlet vector."""

    def __init__(self, block: InnerConjugate, unknowns: Mapping[Expr, Unknown], site: Site) -> None:
        super().__init__({x: block.mean(x) for x in block.laws}, unknowns)
        self.block = block
        self.site = site

    def covariance(self, a: Linear, b: Linear) -> Expr:
        return self.block.covariance(a, b)

    def _only(self, expr: Expr) -> Expr:
        """The one unknown of the block that an expression reads."""
        x, *others = among(self.means, expr)
        if others:
            raise self.unsolved(expr)
        return x

    def varies(self, axis: Expr) -> Expr:
        return ~equal(self.linear(axis)[self._only(axis)], 0)

    def law_of(self, expr: Expr) -> Law:
        x = self._only(expr)
        form = self.linear(expr)
        return Affine(self.site, self.block.laws[x], form[ONE], form[x])

    def probability(self, axis: Expr, low: Expr, high: Expr) -> Expr:
        law = self.law_of(axis)
        if high.equals(math.inf):
            return exp(law.log_above(low))
        if low.equals(-math.inf):
            return exp(law.log_below(high))
        before = exp(law.log_below(low))  # subtract in the smaller tail, where less cancels
        from_above = exp(law.log_above(low)) - exp(law.log_above(high))
        return select(before < 0.5, exp(law.log_below(high)) - before, from_above)

    def of_smooth(self, x: Expr) -> Expr:
        unknown = self._only(x)
        law = self.block.laws[unknown]
        if form := monomial(x, unknown):
            factor, power = form
            return weigh(factor, moment(law, power))
        c = self.factor_of(x.args[0], power=0.5) if x.op == "ndtr" else None
        if c is not None:  # E Phi(c sqrt(y)) = P(z / sqrt(y) < c)
            return exp(self.student(ZERO, ONE).log_cdf(c))
        raise self.unsolved(x)

    def factor_of(self, expr: Expr, power: float) -> Expr | None:
        """c, if the expression is c y^power and y, the unknown or its reciprocal, is Gamma."""
        x, law = next(iter(self.block.laws.items()))
        form = monomial(expr, x)
        if form is None or isinstance(law, Beta):
            return None
        factor, exponent = form
        return factor if exponent == power * as_gamma(law).sign else None

    def student(self, loc: Expr, variance: Expr) -> Law:
        """Normal(loc, var=variance / y), for y ~ Gamma(a, b), is Student's t with 2a degrees of
        freedom and squared scale variance b / a."""
        gamma = as_gamma(next(iter(self.block.laws.values()))).gamma
        scale = sqrt(variance * gamma.rate / gamma.shape)
        return StudentT(self.site, 2 * gamma.shape, loc, scale)
