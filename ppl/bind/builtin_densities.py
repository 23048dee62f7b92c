"""The built-in functions that take a distribution: `logpdf`, `cdf`, `quantile` and `logmass`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppl.bind.builtin_calls import Builtin, Invocation
from ppl.bind.scope import match_shapes, numeric, on_rows_of
from ppl.distributions.combinators import Truncated
from ppl.distributions.law import Distribution, Law
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import ZERO, exp, log, select, stop_gradient
from ppl.ir.reductions import reduce
from ppl.ir.rounding import whole_if_near

TIE_TOLERANCE = 1e-14  # on log p, so that a step of a CDF that equals p does not round below it


def _at_each_element(call: Invocation, formula: Callable[[Law, Expr], Expr]) -> Any:
    """Of a call `f(distribution, x)`."""
    frame, node = call.frame, call.node
    distribution = call.args[0]
    if not isinstance(distribution, Distribution):
        hint = f"write {node.name}(Normal(0, 1), x)"
        raise ModelError(f"{node.name} takes a distribution first", node.span, hint=hint)
    x = numeric(call.args[1], node.args[1])
    match_shapes(frame, list(zip(call.args, node.args)), node)
    if distribution.joint:
        x = on_rows_of(frame, call.array(1))

    def element(at: Frame, indices: Indices) -> Expr:
        law = distribution.at(at, indices, x)
        value = element_of(x, frame, at, indices)
        return formula(law, whole_if_near(value, call.ties.slack_of) if law.discrete else value)

    shape = x.sizes(frame) if isinstance(x, Array) else distribution.sizes(frame)
    return Array(frame, shape, element) if shape else element(frame, ())


def _require_univariate(call: Invocation) -> None:
    if getattr(call.args[0], "joint", False):
        message = f"{call.node.name} takes a distribution of one number"
        raise ModelError(message, call.node.args[0].span)


def _logpdf(call: Invocation) -> Any:
    densities = _at_each_element(call, lambda law, x: law.density(x))
    return reduce("add", densities) if call.args[0].joint else densities


def _cdf(call: Invocation) -> Any:
    _require_univariate(call)
    return _at_each_element(call, lambda law, x: exp(law.log_below(x)))


def _quantile(call: Invocation) -> Any:
    _require_univariate(call)
    return _at_each_element(call, _inverse_cdf)


def _inverse_cdf(law: Law, p: Expr) -> Expr:
    """The least x with F(x) >= p, by bisection.

    Bisection has no derivative, so a Newton step x - (F(x) - p) / f(x) follows. Its length is
    made zero, but its slope is that of the implicit function theorem.
    """
    log_p = log(law.site.probability("p", p)) - TIE_TOLERANCE
    x = stop_gradient(law.least(lambda y: law.log_below(y) >= log_p))
    if law.discrete:
        return x
    residual = exp(law.log_below(x)) - p
    density = stop_gradient(exp(law.density(x)))
    return x - select(density > 0, (residual - stop_gradient(residual)) / density, ZERO)


def _logmass(call: Invocation) -> Any:
    """The log of the probability that a Truncated distribution keeps."""
    frame = call.frame
    distribution = call.args[0]
    hint = "write logmass(Truncated(Normal(0, 1), lower=2))"
    refusal = ModelError("logmass takes a Truncated distribution", call.node.span, hint=hint)
    if not isinstance(distribution, Distribution) or distribution.joint:
        raise refusal

    def element(at: Frame, indices: Indices) -> Expr:
        law = distribution.at(at, indices, None)
        if not isinstance(law, Truncated):
            raise refusal
        return law.log_total

    shape = distribution.sizes(frame)
    return Array(frame, shape, element) if shape else element(frame, ())


DENSITY_FUNCTIONS: dict[str, Builtin] = {
    "logpdf": Builtin(_logpdf, min_args=2),
    "cdf": Builtin(_cdf, min_args=2),
    "quantile": Builtin(_quantile, min_args=2),
    "logmass": Builtin(_logmass),
}
