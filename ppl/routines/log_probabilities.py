"""Arithmetic on log probabilities, which the Markov chain steps share."""

from __future__ import annotations

from math import exp, log1p

from ppl.routines.abi import random_standard_exponential


def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))"""
    return max(a, b) + log1p(exp(-abs(a - b)))


def accepts(log_ratio: float, rng: int) -> bool:
    """Metropolis's test, log U < log_ratio, where -log U is exponential. NaN is rejected."""
    return -log_ratio < random_standard_exponential(rng)
