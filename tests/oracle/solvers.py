"""The solvers, by fixed numbers of steps of the plainest methods.

That is enough for the tame functions that the generator writes. Each takes the function, its own
arguments, and the further ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from .functions import each
from .laws import Value

Function = Callable[..., Value]

BISECTIONS = 56
ITERATIONS = 50  # of a contraction at a rate of at most 1/2
NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)
FAR = 9.0  # stands for infinity, in an integrand with a bell of unit width near 0
RUNGE_KUTTA_STEPS = 40  # between two times


def root(f: Function, lower: Value, upper: Value, *further: Value) -> Value:
    is_rising = f(lower, *further) < 0
    for _ in range(BISECTIONS):
        middle = (lower + upper) / 2
        is_beyond = (f(middle, *further) < 0) == is_rising
        lower, upper = np.where(is_beyond, middle, lower), np.where(is_beyond, upper, middle)
    return (lower + upper) / 2


def integral(f: Function, lower: Value, upper: Value, edge: Value, *further: Value) -> Value:
    """The integrand may step or bend at its first further argument, and nowhere else."""
    lower, upper = np.clip(lower, -FAR, FAR), np.clip(upper, -FAR, FAR)
    cut = np.clip(edge, np.minimum(lower, upper), np.maximum(lower, upper))
    return sum(
        weight * (b - a) / 2 * f((a + b) / 2 + node * (b - a) / 2, edge, *further)
        for a, b in ((lower, cut), (cut, upper))
        for node, weight in zip(NODES, WEIGHTS)
    )


def fixed_point(f: Function, x: Value, *further: Value) -> Value:
    for _ in range(ITERATIONS):
        x = f(x, *further)
    return x


def ode(f: Function, y: Value, times: list[Value], *further: Value) -> Value:
    def ahead(y: Value, step: Value, slope: Value) -> Value:
        return each(lambda value, rate: value + step * rate, y, slope)

    rows = [y]
    for start, end in itertools.pairwise(times):
        h = (end - start) / RUNGE_KUTTA_STEPS
        for k in range(RUNGE_KUTTA_STEPS):
            t = start + k * h
            k1 = f(t, y, *further)
            k2 = f(t + h / 2, ahead(y, h / 2, k1), *further)
            k3 = f(t + h / 2, ahead(y, h / 2, k2), *further)
            k4 = f(t + h, ahead(y, h, k3), *further)
            y = ahead(y, h / 6, each(lambda a, b, c, d: a + 2 * (b + c) + d, k1, k2, k3, k4))
        rows.append(y)
    return rows


SOLVERS: dict[str, Function] = {f.__name__: f for f in (root, integral, fixed_point, ode)}
