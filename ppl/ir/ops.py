"""The scalar operations: what each computes, and the range of its result.

Ranges come from interval arithmetic (Moore 1966). They settle comparisons and checks before any
sampling, so a range may be too wide but never too narrow. It says nothing about NaN.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from enum import StrEnum
from math import inf
from typing import Any, Protocol

import numpy as np

from ppl.ir.mean_excess import mean_excess
from ppl.quick_dataclass import dataclass
from ppl.routines import special, wiener_tails

TINY = 5e-324  # as a lower bound, it says "strictly positive"
VERY_LOW = -1e30  # as a lower bound, it says "finite"; a few such can be multiplied
MIN_NORMAL = sys.float_info.min
HUGE = 1e300  # near the greatest double, as its reciprocal is near the least
Range = tuple[float, float]


class Ranged(Protocol):
    low: float
    high: float
    is_integer: bool


class Integrality(StrEnum):
    """When the result of an operation is sure to be an integer."""

    NEVER = "never"
    ALWAYS = "always"
    IF_ARGS = "args"  # if its arguments are


NEVER = Integrality.NEVER
ALWAYS = Integrality.ALWAYS
IF_ARGS = Integrality.IF_ARGS


@dataclass(frozen=True)
class Op:
    """An elementwise operation: its value, and what can be proved of it."""

    compute: Callable[..., Any]  # of numbers or NumPy arrays
    range: Callable[..., Range]  # of `Ranged` arguments
    is_integer: Integrality = NEVER


def _vectorised(function: Callable[..., float], otherwise: float = math.nan) -> Callable[..., Any]:
    """A scalar function applied to arrays, once for each distinct value. Where it raises, the
    result is `otherwise`."""

    def guarded(*values: float) -> float:
        try:
            return function(*map(float, values))
        except (ValueError, OverflowError, ZeroDivisionError):
            return otherwise

    def apply(*arrays: Any) -> Any:
        varying = [np.asarray(array) for array in arrays if np.ndim(array)]
        if not varying:
            return guarded(*arrays)
        if len(varying) > 1:
            return np.vectorize(guarded, otypes=[float])(*arrays)
        distinct, inverse = np.unique(varying[0], return_inverse=True)
        results = [guarded(*(v if np.ndim(a) else a for a in arrays)) for v in distinct.tolist()]
        return np.array(results)[inverse].reshape(varying[0].shape)

    return apply


def _fixed(low: float, high: float) -> Callable[..., Range]:
    return lambda *args: (low, high)


def _increasing(compute: Callable[..., Any], start: float = -inf, floor: float = -inf) -> Op:
    """An increasing function on [start, inf], whose true values never fall below `floor`."""

    def range_(x: Ranged) -> Range:
        return max(floor, compute(max(x.low, start))), max(floor, compute(max(x.high, start)))

    return Op(compute, range_)


def _logarithm(compute: Callable[..., Any], pole: float) -> Op:
    """A lower bound just above the pole says only that the pole is never reached: TINY does, and
    so does the subnormal bound of `2 * p`. True values may lie nearer to the pole than any double,
    so their logs are finite but have no useful bound."""
    increasing = _increasing(compute, start=pole)
    just_above = max(math.nextafter(pole, inf) - pole, MIN_NORMAL)

    def range_(x: Ranged) -> Range:
        low, high = increasing.range(x)
        return (VERY_LOW if 0 < x.low - pole <= just_above else low), high

    return Op(compute, range_)


def _sum_range(a: Range, b: Range) -> Range:
    """An open end is kept as the next double inside it. Where two ends cancel but for that step,
    as in 1 - p, true values lie nearer to zero, and the sum says only what their sign is."""
    low, high = a[0] + b[0], a[1] + b[1]
    if 0 < low <= math.ulp(a[0]) < inf:
        low = TINY
    if 0 < -high <= math.ulp(a[1]) < inf:
        high = -TINY
    return low, high


def _times(a: Ranged, b: Ranged) -> Range:
    # An infinite bound is never reached, so zero times it is zero.
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    low = min(corners)
    if a.low > 0 and b.low > 0:
        low = max(low, TINY)
    if a is b:
        low = max(low, 0.0)
    return low, max(corners)


def _lower_end(x: Ranged) -> float:
    """The lower bound, or 0 for one that is -0 or subnormal. Negation makes -0, whose reciprocal
    has the wrong sign; and a root would turn TINY into what looks like a true bound."""
    return 0.0 if 0 <= x.low < MIN_NORMAL else x.low


def _at_corners(compute: Callable[..., Any], a: Ranged, b: Ranged) -> list[float]:
    return [float(compute(x, y)) for x in (_lower_end(a), a.high) for y in (_lower_end(b), b.high)]


def _root(x: Ranged) -> Range:
    low = math.sqrt(max(_lower_end(x), 0.0))
    return (max(low, TINY) if x.low > 0 else low), math.sqrt(max(x.high, 0.0))


def _over(a: Ranged, b: Ranged) -> Range:
    if b.low < 0 <= b.high or b.high == 0:
        return -inf, inf
    corners = [corner for corner in _at_corners(np.divide, a, b) if not math.isnan(corner)]
    low = min(corners, default=-inf)
    if a.low > 0 and b.low >= 0:
        low = max(low, TINY)
    return low, max(corners, default=inf)


def _power(a: Ranged, b: Ranged) -> Range:
    if a.low < 0:
        return -inf, inf
    corners = _at_corners(np.power, a, b)
    return max(min(corners), TINY if a.low > 0 else 0.0), max(corners)


def _modulo(a: Ranged, b: Ranged) -> Range:
    if b.low <= 0:
        return -inf, inf
    return 0.0, (b.high - 1 if a.is_integer and b.is_integer else b.high)


Test = Callable[[Ranged, Ranged], bool]


def _comparison(compute: Callable[..., Any], always: Test, never: Test) -> Op:
    return Op(compute, lambda a, b: (float(always(a, b)), float(not never(a, b))), ALWAYS)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


_TRUTH = _fixed(0.0, 1.0)
_ANY = _fixed(-inf, inf)

OPS: dict[str, Op] = {
    "add": Op(np.add, lambda a, b: _sum_range((a.low, a.high), (b.low, b.high)), IF_ARGS),
    "sub": Op(np.subtract, lambda a, b: _sum_range((a.low, a.high), (-b.high, -b.low)), IF_ARGS),
    "neg": Op(np.negative, lambda x: (-x.high, -x.low), IF_ARGS),
    "mul": Op(np.multiply, _times, IF_ARGS),
    # A product in which a zero first factor wins over infinity and NaN: 0 log 0 is 0.
    "weigh": Op(lambda a, b: np.where(a == 0, 0.0, np.multiply(a, b)), _times, IF_ARGS),
    "div": Op(np.divide, _over),
    "mod": Op(np.mod, _modulo, IF_ARGS),
    "pow": Op(np.power, _power),
    # -precision * residual^2 / 2, kept as one node so that the planner can see Gaussian structure.
    "gauss": Op(
        lambda residual, precision: -0.5 * precision * residual * residual, _fixed(-inf, 0)
    ),
    "min": Op(np.minimum, lambda a, b: (min(a.low, b.low), min(a.high, b.high)), IF_ARGS),
    "max": Op(np.maximum, lambda a, b: (max(a.low, b.low), max(a.high, b.high)), IF_ARGS),
    "abs": Op(np.abs, lambda x: (max(0.0, x.low, -x.high), max(-x.low, x.high)), IF_ARGS),
    "floor": Op(np.floor, lambda x: (np.floor(x.low), np.floor(x.high)), ALWAYS),
    "stop_gradient": Op(lambda x: x, lambda x: (x.low, x.high), IF_ARGS),
    "lt": _comparison(np.less, lambda a, b: a.high < b.low, lambda a, b: a.low >= b.high),
    "le": _comparison(np.less_equal, lambda a, b: a.high <= b.low, lambda a, b: a.low > b.high),
    "eq": _comparison(np.equal, lambda a, b: False, lambda a, b: a.low > b.high or b.low > a.high),
    "and": Op(np.logical_and, _TRUTH, ALWAYS),
    "or": Op(np.logical_or, _TRUTH, ALWAYS),
    "not": Op(np.logical_not, _TRUTH, ALWAYS),
    "select": Op(np.where, lambda c, a, b: (min(a.low, b.low), max(a.high, b.high)), IF_ARGS),
    "exp": _increasing(np.exp, floor=TINY),
    "expm1": _increasing(np.expm1),
    "log": _logarithm(np.log, pole=0.0),
    "log10": _logarithm(np.log10, pole=0.0),
    "log1p": _logarithm(np.log1p, pole=-1.0),
    "sqrt": Op(np.sqrt, _root),
    "tanh": _increasing(np.tanh),
    "sigmoid": _increasing(_sigmoid, floor=TINY),
    "softplus": _increasing(lambda x: np.logaddexp(0.0, x), floor=TINY),
    "erf": _increasing(_vectorised(math.erf)),
    # The standard normal CDF, by SciPy's name; `ndtri` is its inverse.
    "ndtr": _increasing(_vectorised(lambda x: 0.5 * math.erfc(-x / math.sqrt(2))), floor=TINY),
    "mean_excess": Op(mean_excess, _fixed(0.0, 1.0)),  # of x >= 0
    "sin": Op(np.sin, _fixed(-1.0, 1.0)),
    "cos": Op(np.cos, _fixed(-1.0, 1.0)),
    "tan": Op(np.tan, _ANY),
    "atan2": Op(np.arctan2, _fixed(-math.pi, math.pi)),
    "lgamma": Op(_vectorised(math.lgamma, otherwise=inf), _ANY),
    # The rest are defined in `routines.special`.
    "log_ndtr": Op(_vectorised(special.log_ndtr), _fixed(-inf, 0.0)),
    "log_skew_ndtr": Op(_vectorised(special.log_skew_ndtr), _fixed(-inf, 0.0)),
    "ndtri": Op(_vectorised(special.ndtri), _ANY),
    "log_rising": Op(_vectorised(special.log_rising), _ANY),
    "log_poisson": Op(_vectorised(special.log_poisson), _fixed(-inf, 0.0)),
    "digamma": Op(_vectorised(special.digamma), _ANY),
    "log_bessel": Op(_vectorised(special.log_bessel), _fixed(-inf, 0.0)),
    "log_von_mises_arc": Op(_vectorised(special.log_von_mises_arc), _fixed(-inf, 0.0)),
    "log_gamma_tail": Op(_vectorised(special.log_gamma_tail), _fixed(-inf, 0.0)),
    "log_beta_tail": Op(_vectorised(special.log_beta_tail), _fixed(-inf, 0.0)),
    # And this in `routines.wiener_tails`.
    "log_wiener_tail": Op(_vectorised(wiener_tails.log_wiener_tail), _fixed(-inf, 0.0)),
}
