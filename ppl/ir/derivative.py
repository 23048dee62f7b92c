"""Reverse-mode derivatives of one row's expression.

Each node y passes its adjoint down to its arguments: adjoint(x) += adjoint(y) * dy/dx. The
adjoints are themselves expressions, so they are simplified and compiled like any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ppl.ir.expr import Expr, make
from ppl.ir.maths import (
    LOG_2PI,
    ONE,
    ZERO,
    absolute,
    cos,
    equal,
    exp,
    floor,
    log,
    log_bessel,
    log_binomial,
    log_poisson,
    select,
    sigmoid,
    sin,
    weigh,
)
from ppl.ir.walk import nodes

Partial = Callable[..., Expr] | None  # of the result and the arguments; None where it is zero

DIFFERENCE_STEP = 1e-5  # about the cube root of the rounding error, the best for central ones
MAX_DIGAMMA_ARGUMENT = 1e8  # past this, digamma(a + n) - digamma(a) loses more than log1p(n / a)


def _scale_of_shape(shape: Expr) -> Expr:
    """A function of a shape changes on the scale of a small one, and of a large one's root."""
    return shape / (1 + shape) ** 0.5


def _by_difference(position: int, scale: Callable[[Expr], Expr] = _scale_of_shape) -> Partial:
    """For a partial with no closed form. The function changes little within `scale` of a point."""

    def partial(y: Expr, *args: Expr) -> Expr:
        point = args[position]
        step = DIFFERENCE_STEP * scale(point)

        def at(value: Expr) -> Expr:
            return make(y.op, *args[:position], value, *args[position + 1 :])

        return (at(point + step) - at(point - step)) / (2 * step)

    return partial


def _off_zero(x: Expr, slope: Expr) -> Expr:
    """A root is infinitely steep at zero. But x is exactly zero only where it is held there, as by
    a zero in the data, and then nothing moves."""
    return select(x > 0, slope, ZERO)


def _power_by_base(y: Expr, a: Expr, b: Expr) -> Expr:
    slope = weigh(b, a ** (b - 1))
    return slope if b.low >= 1 else _off_zero(absolute(a), slope)


def _sigmoid_slope(y: Expr, x: Expr) -> Expr:
    """y (1 - y), in a form that is accurate in both tails."""
    small = exp(-absolute(x))
    return small / ((1 + small) * (1 + small))


def _log_rising_by_base(y: Expr, a: Expr, n: Expr) -> Expr:
    exact = make("digamma", a + n) - make("digamma", a)
    return select(a < MAX_DIGAMMA_ARGUMENT, exact, make("log1p", n / a))


def _log_phi(x: Expr) -> Expr:
    """The log of the standard normal density."""
    return -0.5 * (x * x + LOG_2PI)


def _log_von_mises(x: Expr, kappa: Expr) -> Expr:
    return kappa * (cos(x) - 1) - log_bessel(0.0, kappa) - LOG_2PI


def _gamma_tail(y: Expr, a: Expr, x: Expr, upper: Expr) -> Expr:
    """d/dx log(tail) = ±density / tail, with the minus for the upper tail."""
    slope = exp(log_poisson(a, x) + log(a) - log(x) - y)
    return (1 - 2 * upper) * select(x > 0, slope, equal(a, 1))


def _beta_tail(y: Expr, a: Expr, b: Expr, log_odds: Expr) -> Expr:
    """The density of the log odds is x^a (1 - x)^b / B(a, b)."""
    log_mass = log_binomial(a, b, sigmoid(log_odds), sigmoid(-log_odds))
    return exp(log_mass + log(a / (a + b) * b) - y)


# For each op, its partial derivative by each argument. The result is y.
_PARTIALS: dict[str, Sequence[Partial]] = {
    "add": (lambda y, a, b: ONE, lambda y, a, b: ONE),
    "sub": (lambda y, a, b: ONE, lambda y, a, b: -ONE),
    "neg": (lambda y, x: -ONE,),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "weigh": (lambda y, a, b: b, lambda y, a, b: a),
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b)),
    "mod": (lambda y, a, b: ONE, lambda y, a, b: -floor(a / b)),
    "pow": (_power_by_base, lambda y, a, b: weigh(y, log(a))),
    "gauss": (lambda y, r, w: -(w * r), lambda y, r, w: -0.5 * (r * r)),
    "min": (lambda y, a, b: a <= b, lambda y, a, b: b < a),
    "max": (lambda y, a, b: b <= a, lambda y, a, b: a < b),
    "abs": (lambda y, x: (x > 0) - (x < 0),),
    "exp": (lambda y, x: y,),
    "expm1": (lambda y, x: exp(x),),
    "log": (lambda y, x: 1 / x,),
    "log10": (lambda y, x: 1 / (x * math.log(10)),),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "sqrt": (lambda y, x: _off_zero(x, 0.5 / y),),
    "tanh": (lambda y, x: 1 - y * y,),
    "sigmoid": (_sigmoid_slope,),
    "softplus": (lambda y, x: sigmoid(x),),
    "erf": (lambda y, x: 2 / math.sqrt(math.pi) * exp(-x * x),),
    "ndtr": (lambda y, x: exp(_log_phi(x)),),
    "log_ndtr": (lambda y, x: exp(_log_phi(x) - y),),
    "log_skew_ndtr": (
        lambda y, z, a: 2 * exp(_log_phi(z) + make("log_ndtr", a * z) - y),
        lambda y, z, a: -2 * exp(_log_phi(z) + _log_phi(a * z) - y) / (1 + a * a),
    ),
    "ndtri": (lambda y, x: exp(-_log_phi(y)),),
    "mean_excess": (lambda y, x: y * (x + y) - 1,),
    "sin": (lambda y, x: cos(x),),
    "cos": (lambda y, x: -sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "lgamma": (lambda y, x: make("digamma", x),),
    "log_rising": (_log_rising_by_base, lambda y, a, n: make("digamma", a + n)),
    "log_poisson": (
        lambda y, k, mean: log(mean) - make("digamma", k + 1),
        lambda y, k, mean: weigh(k, 1 / mean) - 1,
    ),
    "log_bessel": (None, lambda y, order, x: exp(log_bessel(1.0, x) - y) - 1),  # of order 0
    "log_von_mises_arc": (
        lambda y, start, stop, kappa: -exp(_log_von_mises(start, kappa) - y),
        lambda y, start, stop, kappa: exp(_log_von_mises(stop, kappa) - y),
        _by_difference(2),
    ),
    "log_gamma_tail": (_by_difference(0), _gamma_tail, None),
    "log_beta_tail": (_by_difference(0), _by_difference(1), _beta_tail),
    "log_wiener_tail": (
        _by_difference(0, lambda time: time),
        _by_difference(1, lambda start: start * (1 - start)),
        _by_difference(2, lambda drift: 1 + absolute(drift)),
        _by_difference(3, lambda sd: 1 + sd),
        None,
    ),
}
_GATES = ("select", "weigh", "min", "max")  # they may pass down an adjoint of exactly zero


def differentiable(roots: Sequence[Expr], is_input: Callable[[Expr], bool]) -> set[Expr]:
    """The nodes through which a gradient reaches an input (a `cell` or `gather` node)."""
    active: set[Expr] = set()
    for x in nodes(roots):
        if x.op in ("cell", "gather"):
            is_active = is_input(x)
        elif x.op in ("select", "sum"):
            is_active = not active.isdisjoint(x.args[1:])
        else:
            is_active = x.op in _PARTIALS and not active.isdisjoint(x.args)
        if is_active:
            active.add(x)
    return active


def backpropagate(
    seeds: Mapping[Expr, Expr],
    active: Collection[Expr],
    stop_at: Callable[[Expr], bool] = lambda x: False,
    guarded: bool = False,
) -> dict[Expr, Expr]:
    """Push the adjoints of the seed nodes down to the inputs and to the nodes to stop at.

    It stops at a `sum` loop too, whose adjoint is a loop that its caller writes.

    Below a branch an adjoint may be exactly zero while the partial is NaN; there the product is
    `weigh`, so that a branch not taken cannot spoil the gradient. `guarded` says that the seeds
    may be such zeros too.
    """

    def enters(x: Expr) -> bool:
        return x in active and x.op not in ("cell", "gather", "sum") and not stop_at(x)

    adjoints = {x: seed for x, seed in seeds.items() if x in active}
    gated = set(adjoints) if guarded else set()
    for x in reversed(nodes(list(adjoints), enters)):
        if x not in adjoints or not enters(x):
            continue
        adjoint = adjoints.pop(x)
        for position, arg in enumerate(x.args):
            share = _share(x, position, adjoint, x in gated) if arg in active else None
            if share is not None:
                adjoints[arg] = adjoints.get(arg, ZERO) + share
                if x in gated or x.op in _GATES or _scales_by_zero(x):
                    gated.add(arg)
    return adjoints


def passes_through_infinity(expr: Expr) -> bool:
    """Whether data make a value infinite on some row, as the log of a zero dose is. What follows
    may be finite, with an adjoint of exactly zero."""

    def holds_zero(x: Expr) -> bool:
        if x.is_data:
            return not np.all(x.value)
        return x.op in ("mul", "weigh", "div") and any(map(holds_zero, x.args))

    return any(
        (x.is_data and x.varying and np.isinf(x.value).any())
        or (x.op == "log" and holds_zero(x.args[0]))
        or (x.op == "div" and holds_zero(x.args[1]))
        for x in nodes([expr])
    )


def _scales_by_zero(x: Expr) -> bool:
    """Whether it is a term exp(x - shift) of a logsumexp. That is exactly zero where x is -inf,
    as for a mixture component that cannot have made a point."""
    return x.op == "exp" and x.args[0].op == "sub" and x.args[0].args[1].op == "stop_gradient"


def _share(x: Expr, position: int, adjoint: Expr, gated: bool) -> Expr | None:
    """What a node adds to the adjoint of one of its arguments."""
    if x.op == "select":
        if position == 0:
            return None
        sides = (adjoint, ZERO) if position == 1 else (ZERO, adjoint)
        return select(x.args[0], *sides)
    rule = _PARTIALS[x.op][position]
    if rule is None:
        return None
    partial = rule(x, *x.args)
    return weigh(adjoint, partial) if gated else adjoint * partial
