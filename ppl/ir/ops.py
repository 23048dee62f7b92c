"""The scalar operations: what each computes, and the range of its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, Protocol

import numpy as np

from ppl.routines import special

TINY = 5e-324  # as a lower bound, it says "strictly positive"
VERY_LOW = -1e30  # as a lower bound, it says "finite"; a few such can be multiplied
Range = tuple[float, float]


class Ranged(Protocol):
    low: float
    high: float
    is_integer: bool


@dataclass(frozen=True)
class Op:
    compute: Callable[..., Any]
    range: Callable[..., Range]
    is_integer: str = "never"  # is the result an integer: "always", "never", or if its "args" are


def _mapped(function: Callable[..., float], otherwise: float = math.nan) -> Callable[..., Any]:
    """A scalar function applied to arrays, once for each distinct value."""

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
        distinct, where = np.unique(varying[0], return_inverse=True)
        results = [guarded(*(v if np.ndim(a) else a for a in arrays)) for v in distinct.tolist()]
        return np.array(results)[where].reshape(varying[0].shape)

    return apply


def _fixed(low: float, high: float) -> Callable[..., Range]:
    return lambda *args: (low, high)


def _rising(compute: Callable[..., Any], start: float = -inf, floor: float = -inf) -> Op:
    """An increasing function on [start, inf], whose true values never fall below `floor`."""

    def range_(x: Ranged) -> Range:
        return max(floor, compute(max(x.low, start))), max(floor, compute(max(x.high, start)))

    return Op(compute, range_)


def _logarithm(compute: Callable[..., Any], pole: float) -> Op:
    """A bound that is one double above the pole says only that the pole is never reached. True
    values may lie nearer to it than that, so their logs are finite but have no useful bound."""
    rising = _rising(compute, start=pole)

    def range_(x: Ranged) -> Range:
        low, high = rising.range(x)
        return (VERY_LOW if x.low == math.nextafter(pole, inf) else low), high

    return Op(compute, range_)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return max(min(corners), TINY if a[0] > 0 and b[0] > 0 else -inf), max(corners)


def _times(a: Ranged, b: Ranged) -> Range:
    low, high = _product((a.low, a.high), (b.low, b.high))
    return (max(low, 0.0) if a is b else low), high


def _over(a: Ranged, b: Ranged) -> Range:
    if b.low < 0 <= b.high or b.high == 0:
        return -inf, inf
    corners = [float(np.divide(x, y)) for x in (a.low, a.high) for y in (b.low, b.high)]
    corners = [corner for corner in corners if corner == corner] or [-inf, inf]
    return max(min(corners), TINY if a.low > 0 and b.low >= 0 else -inf), max(corners)


def _power(a: Ranged, b: Ranged) -> Range:
    if a.low < 0:
        return -inf, inf
    corners = [float(np.power(x, y)) for x in (a.low, a.high) for y in (b.low, b.high)]
    return max(min(corners), TINY if a.low > 0 else 0.0), max(corners)


def _modulo(a: Ranged, b: Ranged) -> Range:
    return (0.0, b.high - (a.is_integer and b.is_integer)) if b.low > 0 else (-inf, inf)


def _comparison(compute: Callable[..., Any], sure: Callable[[Any, Any], bool], never: Any) -> Op:
    return Op(compute, lambda a, b: (float(sure(a, b)), float(not never(a, b))), "always")


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


_TRUTH, _ANY = _fixed(0.0, 1.0), _fixed(-inf, inf)

OPS: dict[str, Op] = {
    "add": Op(np.add, lambda a, b: (a.low + b.low, a.high + b.high), "args"),
    "sub": Op(np.subtract, lambda a, b: (a.low - b.high, a.high - b.low), "args"),
    "neg": Op(np.negative, lambda x: (-x.high, -x.low), "args"),
    "mul": Op(np.multiply, _times, "args"),
    # A product in which a zero first factor wins over infinity and NaN: 0 log 0 is 0.
    "weigh": Op(lambda a, b: np.where(a == 0, 0.0, np.multiply(a, b)), _times, "args"),
    "div": Op(np.divide, _over),
    "mod": Op(np.mod, _modulo, "args"),
    "pow": Op(np.power, _power),
    # -precision * residual^2 / 2, kept whole so that the planner can see Gaussian structure.
    "gauss": Op(
        lambda residual, precision: -0.5 * precision * residual * residual, _fixed(-inf, 0)
    ),
    "min": Op(np.minimum, lambda a, b: (min(a.low, b.low), min(a.high, b.high)), "args"),
    "max": Op(np.maximum, lambda a, b: (max(a.low, b.low), max(a.high, b.high)), "args"),
    "abs": Op(np.abs, lambda x: (max(0.0, x.low, -x.high), max(-x.low, x.high)), "args"),
    "floor": Op(np.floor, lambda x: (np.floor(x.low), np.floor(x.high)), "always"),
    "stop_gradient": Op(lambda x: x, lambda x: (x.low, x.high), "args"),  # passes no gradient
    "lt": _comparison(np.less, lambda a, b: a.high < b.low, lambda a, b: a.low >= b.high),
    "le": _comparison(np.less_equal, lambda a, b: a.high <= b.low, lambda a, b: a.low > b.high),
    "eq": _comparison(np.equal, lambda a, b: False, lambda a, b: a.low > b.high or b.low > a.high),
    "and": Op(np.logical_and, _TRUTH, "always"),
    "or": Op(np.logical_or, _TRUTH, "always"),
    "not": Op(np.logical_not, _TRUTH, "always"),
    "select": Op(np.where, lambda c, a, b: (min(a.low, b.low), max(a.high, b.high)), "args"),
    "exp": _rising(np.exp, floor=TINY),
    "expm1": _rising(np.expm1),
    "log": _logarithm(np.log, pole=0.0),
    "log10": _logarithm(np.log10, pole=0.0),
    "log1p": _logarithm(np.log1p, pole=-1.0),
    "sqrt": _rising(np.sqrt, start=0.0),
    "tanh": _rising(np.tanh),
    "sigmoid": _rising(_sigmoid, floor=TINY),
    "softplus": _rising(lambda x: np.logaddexp(0.0, x), floor=TINY),
    "erf": _rising(_mapped(math.erf)),
    "ndtr": _rising(_mapped(lambda x: 0.5 * math.erfc(-x / math.sqrt(2))), floor=TINY),
    "sin": Op(np.sin, _fixed(-1.0, 1.0)),
    "cos": Op(np.cos, _fixed(-1.0, 1.0)),
    "tan": Op(np.tan, _ANY),
    "atan2": Op(np.arctan2, _fixed(-math.pi, math.pi)),
    "lgamma": Op(_mapped(math.lgamma, otherwise=inf), _ANY),
    "log_ndtr": Op(_mapped(special.log_ndtr), _fixed(-inf, 0.0)),
    "ndtri": Op(_mapped(special.ndtri), _ANY),
    "log_rising": Op(_mapped(special.log_rising), _ANY),
    "digamma": Op(_mapped(special.digamma), _ANY),
    "log_bessel": Op(_mapped(special.log_bessel), _fixed(-inf, 0.0)),
    "von_mises_turns": Op(_mapped(special.von_mises_turns), _ANY),
    "log_gamma_tail": Op(_mapped(special.log_gamma_tail), _fixed(-inf, 0.0)),
    "log_beta_tail": Op(_mapped(special.log_beta_tail), _fixed(-inf, 0.0)),
}
