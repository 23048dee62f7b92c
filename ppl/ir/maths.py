"""Functions on expressions, for writing formulas."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from ppl.ir.expr import Expr, Operand, data, make

ZERO = data(0.0)
HALF = data(0.5)
ONE = data(1.0)
INF = data(math.inf)
MINUS_INF = data(-math.inf)
LOG_2 = math.log(2)
LOG_2PI = math.log(2 * math.pi)
MAX_SHIFT = 1e308  # a shift is finite, since -inf less -inf is NaN


def _function(op: str) -> Callable[..., Expr]:
    return functools.partial(make, op)


# `ops.OPS` says what each computes.
absolute = _function("abs")
floor = _function("floor")
minimum = _function("min")
maximum = _function("max")
equal = _function("eq")
select = _function("select")
weigh = _function("weigh")
gauss = _function("gauss")
stop_gradient = _function("stop_gradient")

sqrt = _function("sqrt")
exp = _function("exp")
expm1 = _function("expm1")
log = _function("log")
log1p = _function("log1p")
sigmoid = _function("sigmoid")
softplus = _function("softplus")

sin = _function("sin")
cos = _function("cos")
tan = _function("tan")
atan2 = _function("atan2")
tanh = _function("tanh")

lgamma = _function("lgamma")
log_rising = _function("log_rising")
log_ndtr = _function("log_ndtr")
log_bessel = _function("log_bessel")
log_gamma_tail = _function("log_gamma_tail")
log_beta_tail = _function("log_beta_tail")


def total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__add__, terms, ZERO)


def xlogy(x: Operand, y: Expr) -> Expr:
    """x log(y), which is 0 where x is 0."""
    return weigh(x, log(y))


def log_beta(a: Expr, b: Expr) -> Expr:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def logit(p: Expr) -> Expr:
    return log(p) - log(1 - p)


def is_integer_valued(x: Expr) -> Expr:
    return ONE if x.is_integer else equal(x, floor(x))


def finite(x: Expr) -> Expr:
    return absolute(x) < math.inf


def clamp(x: Expr, lower: Operand, upper: Operand) -> Expr:
    return minimum(maximum(x, lower), upper)


def constraint(allowed: Expr) -> Expr:
    """The log of an indicator."""
    return select(allowed, ZERO, MINUS_INF)


def shift_for(largest: Expr) -> Expr:
    """What to subtract from logs before exponentiating them. It cancels, so it has no gradient."""
    return stop_gradient(clamp(largest, -MAX_SHIFT, MAX_SHIFT))


def logsumexp(terms: Sequence[Expr]) -> Expr:
    if len(terms) == 1:
        return terms[0]
    shift = shift_for(functools.reduce(maximum, terms))
    return shift + log(total(exp(term - shift) for term in terms))


def log1mexp(x: Expr) -> Expr:
    """log(1 - exp(x)) for x <= 0. With q = 1 - exp(x), it is -log(1 + exp(x) / q)."""
    return -softplus(x - log(-expm1(x)))


def log_difference(larger: Expr, smaller: Expr) -> Expr:
    """log(exp(larger) - exp(smaller))"""
    if smaller.equals(-math.inf):
        return larger
    gap = log(-expm1(minimum(smaller - larger, ZERO)))
    return select(smaller > -math.inf, larger + gap, larger)


def choose(index: Expr, options: Sequence[Expr]) -> Expr:
    """options[index], counting from 1."""
    if not options:  # only a branch not taken gets here
        return data(math.nan)
    if index.is_data and not index.varying:
        return options[int(min(len(options), max(1, index.value))) - 1]
    chosen = options[-1]
    for k in range(len(options) - 1, 0, -1):
        chosen = select(equal(index, k), options[k - 1], chosen)
    return chosen
