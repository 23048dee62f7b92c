"""Reverse-mode derivatives of one row's expression."""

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
    exp,
    floor,
    lgamma,
    log,
    log_bessel,
    log_beta,
    select,
    sigmoid,
    sin,
    weigh,
)
from ppl.ir.walk import nodes

Partial = Callable[..., Expr] | None  # of the result and the arguments; None where it is zero


def _by_difference(position: int) -> Partial:
    """For the shape arguments of incomplete gamma and beta functions, which have no closed form."""

    def partial(y: Expr, *args: Expr) -> Expr:
        step = 1e-5 * args[position] / (1 + args[position]) ** 0.5
        sides = [
            make(y.op, *(a + sign * step if i == position else a for i, a in enumerate(args)))
            for sign in (1, -1)
        ]
        return (sides[0] - sides[1]) / (2 * step)

    return partial


def _off_zero(x: Expr, slope: Expr) -> Expr:
    """A root is infinitely steep at zero. But x is exactly zero only where it is held there, as by
    a zero in the data, and then nothing moves."""
    return select(x > 0, slope, ZERO)


def _power_by_base(y: Expr, a: Expr, b: Expr) -> Expr:
    slope = weigh(b, a ** (b - 1))
    return slope if b.low >= 1 else _off_zero(absolute(a), slope)


def _log_phi(x: Expr) -> Expr:
    return -0.5 * (x * x + LOG_2PI)


def _gamma_tail(y: Expr, a: Expr, x: Expr, upper: Expr) -> Expr:
    return (1 - 2 * upper) * exp(weigh(a - 1, log(x)) - x - lgamma(a) - y)


def _beta_tail(y: Expr, a: Expr, b: Expr, x: Expr) -> Expr:
    return exp(weigh(a - 1, log(x)) + weigh(b - 1, log(1 - x)) - log_beta(a, b) - y)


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
    "sigmoid": (lambda y, x: (e := exp(-absolute(x))) / ((1 + e) * (1 + e)),),
    "softplus": (lambda y, x: sigmoid(x),),
    "erf": (lambda y, x: 2 / math.sqrt(math.pi) * exp(-x * x),),
    "ndtr": (lambda y, x: exp(_log_phi(x)),),
    "log_ndtr": (lambda y, x: exp(_log_phi(x) - y),),
    "ndtri": (lambda y, x: exp(-_log_phi(y)),),
    "sin": (lambda y, x: cos(x),),
    "cos": (lambda y, x: -sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "lgamma": (lambda y, x: make("digamma", x),),
    "log_rising": (
        lambda y, a, n: select(
            a < 1e8, make("digamma", a + n) - make("digamma", a), make("log1p", n / a)
        ),
        lambda y, a, n: make("digamma", a + n),
    ),
    "log_bessel": (None, lambda y, order, x: exp(log_bessel(1.0, x) - y) - 1),  # of order 0
    "von_mises_turns": (
        lambda y, x, kappa: exp(kappa * (cos(x) - 1) - log_bessel(0.0, kappa) - LOG_2PI),
        _by_difference(1),
    ),
    "log_gamma_tail": (_by_difference(0), _gamma_tail, None),
    "log_beta_tail": (_by_difference(0), _by_difference(1), _beta_tail),
}
_GATES = ("select", "weigh", "min", "max")


def differentiable(roots: Sequence[Expr], is_input: Callable[[Expr], bool]) -> set[Expr]:
    """The nodes through which a gradient reaches an input (a `cell` or `gather` node)."""
    found: set[Expr] = set()
    for x in nodes(roots):
        through = x.args[1:] if x.op == "select" else x.args if x.op in _PARTIALS else ()
        if is_input(x) if x.op in ("cell", "gather") else any(arg in found for arg in through):
            found.add(x)
    return found


def backpropagate(
    seeds: Mapping[Expr, Expr],
    active: Collection[Expr],
    stop_at: Callable[[Expr], bool] = lambda x: False,
    guarded: bool = False,
) -> dict[Expr, Expr]:
    """Push the adjoints of the seed nodes down to the inputs and to the nodes to stop at.

    Below a branch an adjoint may be exactly zero while the partial is NaN; there the product is
    `weigh`, so that a branch not taken cannot spoil the gradient. `guarded` says that the seeds
    may be such zeros too.
    """

    def enters(x: Expr) -> bool:
        return x in active and x.op not in ("cell", "gather") and not stop_at(x)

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
        factors = x.args if x.op in ("mul", "weigh", "div") else ()
        return not np.all(x.value) if x.is_data else any(map(holds_zero, factors))

    return any(
        (x.is_data and x.varying and np.isinf(x.value).any())
        or (x.op == "log" and holds_zero(x.args[0]))
        or (x.op == "div" and holds_zero(x.args[1]))
        for x in nodes([expr])
    )


def _scales_by_zero(x: Expr) -> bool:
    """exp(-inf) is an exact zero, as for a mixture component that cannot have made a point."""
    return x.op == "exp" and x.args[0].op == "sub" and x.args[0].args[1].op == "stop_gradient"


def _share(x: Expr, position: int, adjoint: Expr, gated: bool) -> Expr | None:
    if x.op == "select":
        sides = (adjoint, ZERO) if position == 1 else (ZERO, adjoint)
        return select(x.args[0], *sides) if position else None
    rule = _PARTIALS[x.op][position]
    if rule is None:
        return None
    partial = rule(x, *x.args)
    return weigh(adjoint, partial) if gated else adjoint * partial
