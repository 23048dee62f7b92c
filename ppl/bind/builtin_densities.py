"""The built-in functions that take a distribution, such as `logpdf`, `cdf` and `quantile`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppl.bind.builtin_calls import Builtin, Invocation
from ppl.bind.scope import match_shapes, numeric, on_rows_of
from ppl.distributions.combinators import Truncated
from ppl.distributions.law import Distribution, Law, Site
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import exp
from ppl.ir.reductions import reduce
from ppl.ir.rounding import whole_if_near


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
    return _at_each_element(call, lambda law, p: law.quantile(law.site.probability("p", p)))


def _of_each_law(call: Invocation, formula: Callable[[Law, Frame], Expr]) -> Any:
    """Of a call `f(distribution)`."""
    frame = call.frame
    distribution = call.args[0]

    def element(at: Frame, indices: Indices) -> Expr:
        return formula(distribution.at(at, indices, None), at)

    shape = distribution.sizes(frame)
    return Array(frame, shape, element) if shape else element(frame, ())


def _summary(call: Invocation) -> Any:
    """`mode(d)` or `entropy(d)`."""
    # It loads the compiler, which a check of most models can skip.
    from ppl.bind.law_summaries import SUMMARIES

    node = call.node
    if not isinstance(call.args[0], Distribution):
        hint = f"write {node.name}(posterior(s in observer() given x = 1))"
        raise ModelError(f"{node.name} takes a distribution", node.span, hint=hint)
    _require_univariate(call)
    summary = SUMMARIES[node.name]
    return _of_each_law(call, lambda law, at: summary(law, Site(at, node.name, node.span)))


def _logmass(call: Invocation) -> Any:
    """The log of the probability that a Truncated distribution keeps."""
    distribution = call.args[0]
    hint = "write logmass(Truncated(Normal(0, 1), lower=2))"
    refusal = ModelError("logmass takes a Truncated distribution", call.node.span, hint=hint)
    if not isinstance(distribution, Distribution) or distribution.joint:
        raise refusal

    def log_total(law: Law, at: Frame) -> Expr:
        if not isinstance(law, Truncated):
            raise refusal
        return law.log_total

    return _of_each_law(call, log_total)


DENSITY_FUNCTIONS: dict[str, Builtin] = {
    "logpdf": Builtin(_logpdf, min_args=2),
    "cdf": Builtin(_cdf, min_args=2),
    "quantile": Builtin(_quantile, min_args=2),
    "mode": Builtin(_summary),
    "entropy": Builtin(_summary),
    "logmass": Builtin(_logmass),
}
