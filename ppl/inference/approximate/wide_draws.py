"""Measuring the posterior's moments with draws that reach further out than a Gaussian's.

A Gaussian's own weighted draws seldom visit a heavy tail, and their Pareto k is noisy. So they are
pooled with two kinds of wide draw, and each is weighted by the mixture of all three (Owen and Zhou
2000, "Safe and effective importance sampling"):

- a Student t, for tails that need several coordinates to move together;
- for each coordinate, the Gaussian with that one spread over the quantiles of a Cauchy, since in
  many dimensions a Student t goes out along all coordinates or along none.

Here a point is z, with x = centre + factor z, so that the Gaussian is standard.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.quick_dataclass import dataclass

WIDE_DF = 4  # of the Student t: heavy tails, and yet a variance
PER_COORDINATE = 128  # draws; the furthest lie about 80 standard deviations out
MAX_VALUES = 4_000_000  # in the draws along coordinates; past this, only some are tried


@dataclass(frozen=True, eq=False)
class WideDraws:
    z: np.ndarray  # the new draws
    log_proposal: np.ndarray  # up to a constant: at the Gaussian's own draws, then at the new ones


def wide_draws(
    gaussian_draws: np.ndarray, factor: np.ndarray, rng: np.random.Generator
) -> WideDraws:
    """To add to the Gaussian's draws. A `factor` that is a vector stands for a diagonal."""
    count, size = gaussian_draws.shape
    student = rng.standard_normal((count, size))
    student *= np.sqrt(WIDE_DF / rng.chisquare(WIDE_DF, (count, 1)))
    directions = _coordinate_directions(factor, rng)
    z = np.concatenate([gaussian_draws, student, _cauchy_along(directions, rng)])

    squares = np.square(z).sum(1)
    log_gaussian = -(squares + size * math.log(2 * math.pi)) / 2
    log_student = (
        math.lgamma((WIDE_DF + size) / 2)
        - math.lgamma(WIDE_DF / 2)
        - size / 2 * math.log(WIDE_DF * math.pi)
        - (WIDE_DF + size) / 2 * np.log1p(squares / WIDE_DF)
    )
    # Along a coordinate at t, the density is the Gaussian's times cauchy(t) / phi(t).
    t_squared = np.square(z @ directions.T)
    log_ratios = t_squared / 2 - np.log1p(t_squared) + math.log(2 / math.pi) / 2
    log_cauchy = log_gaussian + np.logaddexp.reduce(log_ratios, 1)
    # Each kind counts by its number of draws.
    log_proposal = np.logaddexp(
        math.log(count) + np.logaddexp(log_gaussian, log_student),
        math.log(PER_COORDINATE) + log_cauchy,
    )
    return WideDraws(z[count:], log_proposal)


def _coordinate_directions(factor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Unit rows, such that z . row is one coordinate of x, in standard deviations."""
    size = len(factor)
    chosen = rng.permutation(size)[: max(1, MAX_VALUES // (PER_COORDINATE * size))]
    rows = factor[chosen] if factor.ndim == 2 else chosen[:, None] == np.arange(size)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _cauchy_along(directions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standard normal draws, but for a quantile of the Cauchy along one direction in each."""
    levels = (np.arange(PER_COORDINATE) + 0.5) / PER_COORDINATE
    quantiles = np.tile(np.tan(np.pi * (levels - 0.5)), len(directions))
    repeated = np.repeat(directions, PER_COORDINATE, 0)
    z = rng.standard_normal(repeated.shape)
    z += (quantiles - (z * repeated).sum(1))[:, None] * repeated
    return z
