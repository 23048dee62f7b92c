"""The expectation of a smooth function of one conjugate unknown, when all else is data.

Let u be the unknown's logit or log, and u = mode + width sinh(t). In t the density dies off doubly
exponentially, so the trapezoidal rule's error is roughly squared when its step is halved. The step
is halved until two results agree. This is double-exponential quadrature (Takahasi & Mori 1974).
The function is rewritten in u, where log x and 1 - x keep their precision though x rounds onto a
bound.
"""

from __future__ import annotations

import numpy as np

from ppl.bind.inner.integrated_posteriors import as_gamma
from ppl.bind.inner.probes import Points, Probes
from ppl.distributions.continuous import Beta
from ppl.distributions.law import Law
from ppl.ir.expr import Expr, data, make, symbol
from ppl.ir.maths import log
from ppl.ir.walk import columns, containing, nodes, substitute

TOLERANCE = 1e-9  # between two results, relative to E|f|
REACH = 9.0  # of t, which is 4,000 widths from the mode
SATURATION = 36.0  # the |u| beyond which 1 + exp(-|u|) rounds to 1
MIN_WEIGHT = 1e-300  # of a node, relative to the mode; less has underflowed
MIN_STEPS = 128  # with fewer, two rules could agree by chance
MAX_STEPS = 2**17  # an integrand that needs more is not smooth, and is refused
MAX_POINTS = 2**19  # held at once
# A step or a kink could hide between the nodes of both rules.
_SMOOTH = {
    *("add", "sub", "neg", "mul", "weigh", "div", "pow", "sqrt", "gauss"),
    *("exp", "expm1", "log", "log1p", "ndtr", "erf", "sigmoid", "softplus", "tanh"),
}


def quadrature(f: Expr, x: Expr, law: Law) -> Expr | None:
    """E f on each row, or None if the rule's error cannot be shown to be small."""
    parameters = [law.a, law.b] if isinstance(law, Beta) else _gamma_parameters(law)
    roots = [f, *parameters]
    if any(y.op in ("cell", "gather", "symbol") and y is not x for y in nodes(roots)):
        return None
    random = containing([f], lambda y: y is x)
    for y in random - {x}:
        is_fixed_choice = y.op == "select" and y.args[0] not in random
        if y.op not in _SMOOTH and not is_fixed_choice:
            return None

    u = symbol()
    f = substitute(f, {x: make("sigmoid" if isinstance(law, Beta) else "exp", u)})
    count = max((len(column.value) for column in columns(roots)), default=1)
    means = np.full(count, np.nan)
    pending = np.arange(count)
    steps = MIN_STEPS
    while len(pending):
        if steps > MAX_STEPS:
            return None
        unsettled = []
        for rows in np.array_split(pending, 1 + len(pending) * steps // MAX_POINTS):
            with np.errstate(all="ignore"):
                means[rows], settled = _trapezoid(f, u, law, Probes(rows), steps)
            unsettled.append(rows[~settled])
        pending = np.concatenate(unsettled)
        steps *= 2
    return data(means)


def _gamma_parameters(law: Law) -> list[Expr]:
    gamma = as_gamma(law).gamma
    return [gamma.shape, gamma.rate]


def _trapezoid(
    f: Expr, u: Expr, law: Law, probes: Probes, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rule's result on each row, and whether the rule on every other node agrees."""
    t = np.linspace(-REACH, REACH, steps + 1)
    values, log_density = _nodes(law, probes, np.sinh(t))
    weights = np.exp(log_density) * np.cosh(t)
    points = Points(probes, np.repeat(np.arange(probes.count), len(t)), {u: values.ravel()})

    def at_nodes(expr: Expr) -> np.ndarray:
        return points.evaluate([expr])[0].reshape(values.shape)

    heights = at_nodes(f)
    is_saturated = ~np.isfinite(heights) & (np.abs(values) > SATURATION)
    lost = (weights < MIN_WEIGHT) | is_saturated
    areas = np.where(lost, 0.0, weights * heights)

    fine = areas.sum(1) / weights.sum(1)
    coarse = areas[:, ::2].sum(1) / weights[:, ::2].sum(1)
    size = np.abs(areas).sum(1) / weights.sum(1)  # E|f|
    agree = np.abs(fine - coarse) <= TOLERANCE * size
    # Nodes may be left out only where both the density and the integrand have died away.
    beside_lost = np.roll(lost, 1, 1) | np.roll(lost, -1, 1)
    agree &= (weights * lost).sum(1) <= TOLERANCE * weights.sum(1)
    agree &= (np.abs(areas) * beside_lost).max(1) <= TOLERANCE * size * weights.mean(1)
    if f.op != "ndtr":  # a narrow peak may have been missed altogether
        agree &= size > 0
    # A pole or an explosive tail leaves no mean, however little weight lies near it.
    for divisor in map(at_nodes, _divisors(f)):
        agree &= ~((divisor < 0).any(1) & (divisor > 0).any(1))
    for exponent in map(at_nodes, _exponents(f)):
        agree &= ~(lost & np.isinf(heights) & (exponent + log_density > 0)).any(1)
    return fine, (agree & np.isfinite(fine)) | np.isnan(fine)


def _divisors(f: Expr) -> list[Expr]:
    """The factors of whatever f divides by. Where one changes sign, f has a pole."""
    divisors = [y.args[1] for y in nodes([f]) if y.op == "div"]
    divisors += [y.args[0] for y in nodes([f]) if y.op == "pow" and y.args[1].low < 0]
    factors = nodes(divisors, lambda y: y.op in ("mul", "weigh", "pow", "sqrt"))
    return [y for y in factors if y.low < 0 < y.high]


def _exponents(f: Expr) -> list[Expr]:
    """The logs of the exponentials in f, which stay finite where those overflow."""
    exponents = [y.args[0] for y in nodes([f]) if y.op in ("exp", "expm1")]
    return exponents + [y.args[1] * log(y.args[0]) for y in nodes([f]) if y.op == "pow"]


def _nodes(law: Law, probes: Probes, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """u at z widths from its mode, and its log density relative to the mode's."""
    if isinstance(law, Beta):  # the density of the logit is x^a (1 - x)^b
        a, b = (probes.value(parameter)[:, None] for parameter in (law.a, law.b))
        mode = np.log(a / b)
        u = mode + np.sqrt(1 / a + 1 / b) * z
        log_x = -np.logaddexp(0, -u)
        log_complement = -np.logaddexp(0, u)
        from_a = a * (log_x + np.logaddexp(0, -mode))
        from_b = b * (log_complement + np.logaddexp(0, mode))
        return u, from_a + from_b
    # The density of the log is x^shape exp(-rate x).
    shape, rate = (probes.value(parameter)[:, None] for parameter in _gamma_parameters(law))
    step = z / np.sqrt(shape)
    sign = as_gamma(law).sign
    return sign * (np.log(shape / rate) + step), shape * (step - np.expm1(step))
