"""Small loops that many routines share."""

from __future__ import annotations

from math import inf

from ppl.routines.abi import Callee, ChainMemory, Doubles, call, random_standard_uniform


def copy(to: Doubles, source: Doubles, count: int) -> None:
    for k in range(count):
        to[k] = source[k]


def add_multiple(to: Doubles, source: Doubles, factor: float, count: int) -> None:
    """to += factor * source. A factor of zero adds nothing, even of an infinite source."""
    if factor != 0:
        for k in range(count):
            to[k] += factor * source[k]


def dot(a: Doubles, b: Doubles, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


def pick(weights: Doubles, count: int, rng: int) -> int:
    """An index from 0, with probability proportional to its weight; never one of weight zero."""
    total = 0.0
    for k in range(count):
        total += weights[k]
    u = random_standard_uniform(rng) * total
    cumulative = 0.0
    chosen = 0
    for k in range(count):  # without a branch, which the processor could not predict
        chosen = k if (cumulative <= u) & (weights[k] > 0) else chosen
        cumulative += weights[k]
    return chosen


def log_density(kernel: Callee, chain: ChainMemory, site: int) -> float:
    """A kernel's value. NaN and +inf come from overflow or bad parameters, and count as no mass."""
    value = call(kernel, chain, site)
    return value if value < inf else -inf
