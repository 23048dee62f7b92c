"""The operators and functions of the language, on nested lists."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from .laws import Law, Mixture, Value, together, unstacked


def each(function: Callable[..., Value], *args: Value, **named: Value) -> Value:
    """Apply element by element. Only a scalar broadcasts."""
    lengths = {len(x) for x in (*args, *named.values()) if isinstance(x, list)}
    if not lengths:
        return function(*args, **named)
    (length,) = lengths

    def item(x: Value, k: int) -> Value:
        return x[k] if isinstance(x, list) else x

    return [
        each(function, *(item(x, k) for x in args), **{n: item(x, k) for n, x in named.items()})
        for k in range(length)
    ]


def flat(value: Value) -> list[Value]:
    return [x for item in value for x in flat(item)] if isinstance(value, list) else [value]


def choose(condition: Value, then: Value, otherwise: Value) -> Value:
    if isinstance(then, Law):
        return Mixture([1.0 * (condition != 0), 1.0 * (condition == 0)], [then, otherwise])
    return np.where(condition != 0, then, otherwise)


def transpose(matrix: Value) -> Value:
    return [list(column) for column in zip(*matrix)]


def product(a: Value, b: Value) -> Value:
    if isinstance(a[0], list):
        return [product(row, b) for row in a]
    if isinstance(b[0], list):
        return [product(a, column) for column in transpose(b)]
    return sum(x * y for x, y in zip(a, b, strict=True))


def _truth(test: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *args: 1.0 * test(*args)


def _extreme(pair: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *args: each(pair, *args) if args[1:] else functools.reduce(pair, flat(args[0]))


def _across(reduce: Callable[..., np.ndarray]) -> Callable[[Value], Value]:
    return lambda x: reduce(np.array(np.broadcast_arrays(*flat(x))), axis=0)


def _normalize(x: Value) -> Value:
    return [item / sum(x) for item in x]


def _diag(x: Value) -> Value:
    return [[item if i == j else 0.0 for j in range(len(x))] for i, item in enumerate(x)]


def _of_matrix(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Value], Value]:
    return lambda x: unstacked(function(together(x)[0]))


ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "^": np.power,
    "<": _truth(np.less),
    "<=": _truth(np.less_equal),
    ">": _truth(np.greater),
    ">=": _truth(np.greater_equal),
    "==": _truth(np.equal),
    "!=": _truth(np.not_equal),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": _truth(np.logical_not),
    **{name: getattr(np, name) for name in ("exp", "log", "log10", "log1p", "expm1", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "round")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh")},
    "atan2": np.arctan2,
    "sigmoid": special.expit,
    "logit": special.logit,
    "softplus": lambda x: np.logaddexp(0, x),
    "lgamma": special.gammaln,
    "erf": special.erf,
    "Phi": special.ndtr,
    "probit": special.ndtri,
    "logpdf": lambda law, x: law.logpdf(x),
    "cdf": lambda law, x: law.cdf(x),
    "quantile": lambda law, p: law.family.ppf(p, *law.shapes, **law.place),
}
ON_ARRAYS: dict[str, Callable[..., Value]] = {
    "@": product,
    "pi": lambda: math.pi,
    "sum": lambda x: sum(flat(x), 0.0),
    "prod": lambda x: math.prod(flat(x), start=1.0),
    "mean": _across(np.mean),
    "sd": _across(functools.partial(np.std, ddof=1)),
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "any": lambda x: 1.0 * (sum(item != 0 for item in flat(x)) > 0),
    "all": lambda x: 1.0 * (sum(item == 0 for item in flat(x)) == 0),
    "argmax": lambda x: 1.0 + _across(np.argmax)(x),
    "argmin": lambda x: 1.0 + _across(np.argmin)(x),
    "logsumexp": _across(np.logaddexp.reduce),
    "size": lambda x: float(len(x)),
    "ones": lambda n: [1.0] * int(n),
    "zeros": lambda n: [0.0] * int(n),
    "eye": lambda n: _diag([1.0] * int(n)),
    "diag": _diag,
    "outer": lambda a, b: [[x * y for y in b] for x in a],
    "transpose": transpose,
    "cumsum": lambda x: list(itertools.accumulate(x)),
    "sort": lambda x: list(_across(np.sort)(x)),
    "softmax": lambda x: _normalize(each(lambda item: np.exp(item - ON_ARRAYS["max"](x)), x)),
    "normalize": _normalize,
    "inverse": _of_matrix(np.linalg.inv),
    "cholesky": _of_matrix(np.linalg.cholesky),
    "solve": lambda a, b: product(ON_ARRAYS["inverse"](a), b),
    "logdet": lambda a: np.linalg.slogdet(together(a)[0])[1],
    "kron": lambda a, b: [x * y for x in a for y in b],
    "concat": lambda *parts: list(flat(list(parts))),
}
