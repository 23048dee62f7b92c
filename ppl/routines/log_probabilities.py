"""Arithmetic on log probabilities."""

from __future__ import annotations

from math import exp, inf, log1p

from ppl.routines.abi import random_standard_exponential


def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))"""
    if a == -inf or b == -inf:  # their difference may be NaN
        return b if a == -inf else a
    return max(a, b) + log1p(exp(-abs(a - b)))


def accepts(log_ratio: float, rng: int) -> bool:
    """Metropolis's test, log U < log_ratio, where -log U is exponential. NaN is rejected."""
    return -log_ratio < random_standard_exponential(rng)
