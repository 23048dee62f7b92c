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
LARGE_COUNT = 1e8  # k log k, which cancels in a log mass, is then rounded by over 1e-7
# Of a tail's mass. A window that holds less loses five digits to the difference of two CDFs, and
# a log-concave density changes across it by less than this share.
NARROW_SHARE = 1e-5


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
log_poisson = _function("log_poisson")
log_ndtr = _function("log_ndtr")
log_bessel = _function("log_bessel")
log_beta_tail = _function("log_beta_tail")


def total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__add__, terms, ZERO)


def xlogy(x: Operand, y: Expr) -> Expr:
    """x log(y), which is 0 where x is 0."""
    return weigh(x, log(y))


def log_beta(a: Expr, b: Expr) -> Expr:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_gamma_p(a: Expr, x: Expr) -> Expr:
    """The log of the regularised incomplete gamma function: log P(X <= x), for X ~ Gamma(a, 1)."""
    return make("log_gamma_tail", a, x, False)


def log_gamma_q(a: Expr, x: Expr) -> Expr:
    """log P(X > x), likewise."""
    return make("log_gamma_tail", a, x, True)


def is_large(*counts: Expr) -> bool:
    """Whether they are data, and so large that a density must be written with `log_poisson`."""
    return all(k.is_data for k in counts) and any(k.high > LARGE_COUNT for k in counts)


def log_binomial(j: Expr, k: Expr, p: Expr, q: Expr) -> Expr:
    """log(C(j + k, j) p^j q^k), for p + q = 1: two Poisson counts, given their sum."""
    n = j + k
    return log_poisson(j, n * p) + log_poisson(k, n * q) - log_poisson(n, n)


def logit(p: Expr) -> Expr:
    return log(p) - log(1 - p)


def is_integer_valued(x: Expr) -> Expr:
    return ONE if x.is_integer else equal(x, floor(x))


def not_nan(x: Expr) -> Expr:
    return x <= x


def finite(x: Expr) -> Expr:
    return absolute(x) < math.inf


def clamp(x: Expr, lower: Operand, upper: Operand) -> Expr:
    return minimum(maximum(x, lower), upper)


def constraint(allowed: Expr) -> Expr:
    """The log of an indicator."""
    return select(allowed, ZERO, MINUS_INF)


def seamless(test: Expr, first: Expr, second: Expr) -> Expr:
    """A `select` between two formulas of one smooth function, so that the test makes no step."""
    return select(stop_gradient(test), first, second)


def is_seamless(x: Expr) -> bool:
    return x.op == "select" and x.args[0].op == "stop_gradient"


def shift_for(largest: Expr) -> Expr:
    """What to subtract from logs before exponentiating them. It cancels, so it has no gradient."""
    return stop_gradient(clamp(largest, -MAX_SHIFT, MAX_SHIFT))


def smaller_tail(z: Expr) -> Expr:
    """Phi(-|z|). The bound changes no value, but keeps 1 - it from becoming a second Phi."""
    return minimum(make("ndtr", select(z < 0, z, -z)), 0.5)


def as_product(x: Expr) -> Expr:
    """exp(x), with each log in it undone. The factors must be too moderate to overflow."""
    match x.op:
        case "log":
            return x.args[0]
        case "log1p":
            return 1 + x.args[0]
        case "neg" if x.args[0].op == "softplus":
            return sigmoid(-x.args[0].args[0])
        case "add":
            return as_product(x.args[0]) * as_product(x.args[1])
        case "sub":
            return as_product(x.args[0]) / as_product(x.args[1])
        case "weigh" if x.args[0].is_integer and x.args[0].low >= 0 and x.args[0].high <= 1:
            return select(x.args[0], as_product(x.args[1]), ONE)
        case "select":
            return select(x.args[0], *map(as_product, x.args[1:]))
    return exp(x)


def logsumexp(terms: Sequence[Expr]) -> Expr:
    if len(terms) == 1:
        return terms[0]
    shift = shift_for(functools.reduce(maximum, terms))
    return shift + log(total(exp(term - shift) for term in terms))


def log1mexp(x: Expr) -> Expr:
    """log(1 - exp(x)) for x <= 0. With q = 1 - exp(x), it is -log(1 + exp(x) / q)."""
    return -softplus(x - log(-expm1(x)))


def log_difference(larger: Expr, smaller: Expr, if_narrow: Expr | None = None) -> Expr:
    """log(exp(larger) - exp(smaller)), or `if_narrow` where the two nearly cancel."""
    if smaller.equals(-math.inf):
        return larger
    gap = smaller - larger
    difference = larger + log(-expm1(minimum(gap, ZERO)))
    if if_narrow is None:
        if_narrow = _log_narrow_link(larger, smaller)
    if if_narrow is not None:
        # Near 1 it is the other tail that counts, and its mass is -larger.
        is_narrow = gap > NARROW_SHARE * maximum(larger, -ONE)
        difference = seamless(is_narrow, if_narrow, difference)
    return seamless(smaller > -math.inf, difference, larger)


def log_half_plus(excess: Expr) -> Expr:
    """The log of a probability near 1 / 2, in the form from which `excess_over_half` reads it."""
    return log(HALF + clamp(excess, -HALF, HALF))


def excess_over_half(log_p: Expr) -> tuple[Expr, Expr]:
    """Whether a log probability is written as log(1 / 2 + excess), and that excess, or else 0."""
    if log_p.op == "select":
        condition, *sides = log_p.args
        (is_first, first), (is_second, second) = map(excess_over_half, sides)
        return select(condition, is_first, is_second), select(condition, first, second)
    if log_p.op == "log" and log_p.args[0].op == "add" and log_p.args[0].args[0] is HALF:
        return ONE, log_p.args[0].args[1]
    return ZERO, ZERO


def log_width(start: Expr, stop: Expr) -> Expr:
    return log(maximum(stop - start, ZERO))


def _log_narrow_link(larger: Expr, smaller: Expr) -> Expr | None:
    """log(F(b) - F(a)) for a near b, if these are the logs of a normal or logistic CDF F."""
    if larger.op == smaller.op == "log_ndtr":
        a, b = smaller.args[0], larger.args[0]
        return log_width(a, b) - ((a + b) * (a + b) / 8 + LOG_2PI / 2)
    if all(x.op == "neg" and x.args[0].op == "softplus" for x in (larger, smaller)):
        a, b = (-x.args[0].args[0] for x in (smaller, larger))
        return log_width(a, b) + larger + smaller - (a + b) / 2  # F' = F^2 exp(-x)
    return None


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
