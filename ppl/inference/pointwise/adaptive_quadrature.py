"""Many small integrals at once, each by quadrature around its own peak.

A function takes points shaped (dimensions, draws, units) to log densities shaped (draws, units).
For each draw and unit, a Gaussian x = centre + L z is fitted to the peak. Nodes z_k are spread with
heavy tails, at a density q, and

    integral of f  =  |L| sum_k f(x_k) / q(z_k)  /  sum_k phi(z_k) / q(z_k).

The divisor estimates 1, and makes the result exact when f is Gaussian. The nodes are a Sobol
sequence with a random shift for each draw. In one dimension that is the trapezoid rule, which
converges very fast on smooth functions. On any other, the error is still random and not a bias, and
the first half of the nodes alone gives a second estimate that measures it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from ppl.quick_dataclass import dataclass

LogDensity = Callable[[np.ndarray], np.ndarray]

MAX_NARROW = 16  # dimensions; an integral of more is *wide*, and `wide_peaks.py` finds its peak
MAX_STEPS = 25  # of Newton's method
PRECISION_LIMITS = (1 / 16, 256.0)  # a step widens a Gaussian 4 times at most, or narrows it 16
FIRST_RADIUS = 16.0  # of the trust region, in standard deviations
RADIUS_GROWTH = 8  # after a step that gains
RADIUS_SHRINKAGE = 4  # after one that does not
UNFINISHED_GAIN = 1.0  # in the last step; it shows that the search ended far below the peak
# The drops in log density that stand in for a step out of the support.
MIN_DROP_AT_BOUND = 1.0
DROP_BETWEEN_BOUNDS = 8.0  # both steps leave it: the Gaussian narrows 4 times
CONVERGED_MOVE = 0.5  # standard deviations; the nodes' heavy tails make up for the rest
CONVERGED_RESCALING = 2.0  # of the precision
CHUNK = 4  # nodes that are added up together; half of the fewest that are ever used


@dataclass(frozen=True, eq=False)
class UnitPeak:
    """A Gaussian for each draw and unit."""

    centre: np.ndarray  # (dimensions, draws, units)
    factor: np.ndarray  # (dimensions, dimensions, draws, units); upper triangular
    height: np.ndarray  # the log density at the centre
    is_unfinished: np.ndarray  # whether the search ended far below the top

    @staticmethod
    def at(centre: np.ndarray, scales: np.ndarray) -> UnitPeak:
        """A guess, from scales shaped (dimensions, units)."""
        size, *shape = centre.shape
        factor = np.zeros((size, size, *shape))
        factor[range(size), range(size)] = scales[:, None]
        return UnitPeak(centre, factor, np.zeros(shape), np.zeros(shape, bool))

    @property
    def log_volume(self) -> np.ndarray:
        """log |L|"""
        return np.log(np.diagonal(self.factor)).sum(-1)

    def distance_to(self, point: np.ndarray) -> np.ndarray:
        """In standard deviations: |L^-1 (point - centre)|, by back substitution."""
        z = point - self.centre
        for j in reversed(range(len(z))):
            z[j] = (z[j] - (self.factor[j, j + 1 :] * z[j + 1 :]).sum(0)) / self.factor[j, j]
        return np.sqrt(np.square(z).sum(0))


def matvec(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """For each draw and unit. The dimensions come first in both."""
    if len(vector) > MAX_NARROW:
        column = vector.transpose(1, 2, 0)[..., None]
        return (matrix.transpose(2, 3, 0, 1) @ column)[..., 0].transpose(2, 0, 1)
    product = matrix[:, 0] * vector[0]
    for j in range(1, len(vector)):
        product += matrix[:, j] * vector[j]
    return product


def _differences(
    f: LogDensity, centre: np.ndarray, factor: np.ndarray, height: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the negative Hessian in z, by central differences one sd wide.

    Such wide steps are exact for a Gaussian, and see past a kink to the shape of the bulk.
    """
    size = len(centre)
    gradient, precision = np.empty_like(centre), np.empty_like(factor)
    for j in range(size):
        drops = [height - f(centre + sign * factor[:, j]) for sign in (1, -1)]
        smaller_drop = np.minimum(*drops)
        if not np.isfinite(drops[0] + drops[1]).all():
            # A step out of the support counts as the drop on the other side.
            stand_in = np.where(
                np.isfinite(smaller_drop),
                np.maximum(smaller_drop, MIN_DROP_AT_BOUND),
                DROP_BETWEEN_BOUNDS,
            )
            drops = [np.where(np.isfinite(drop), drop, stand_in) for drop in drops]
        gradient[j] = (drops[1] - drops[0]) / 2
        precision[j, j] = drops[0] + drops[1]
    for j, k in itertools.combinations(range(size), 2):
        step = factor[:, j] + factor[:, k]
        both = 2 * height - f(centre + step) - f(centre - step)
        precision[j, k] = precision[k, j] = (both - precision[j, j] - precision[k, k]) / 2
    return gradient, precision


def _whitener(precision: np.ndarray) -> np.ndarray:
    """The upper triangular W with W W' = precision^-1, or NaN where there is none."""
    size = len(precision)
    whitener = np.zeros_like(precision)
    for j in range(size):  # Gram-Schmidt, with the precision as the inner product
        column = whitener[:, j]
        column[j] = 1
        for k in range(j):
            column -= (precision[j] * whitener[:, k]).sum(0) * whitener[:, k]
        column /= np.sqrt((column * matvec(precision, column)).sum(0))
    return whitener


def _newton_step(gradient: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The change of scale W, and the move to the top in the new scale."""
    size = len(gradient)
    diagonal = precision[range(size), range(size)]
    limited = np.clip(diagonal, *PRECISION_LIMITS)
    whitener = np.zeros_like(precision)
    whitener[range(size), range(size)] = limited**-0.5
    # Where the curvature is cut back, so is the gradient, which leaves Newton's move as it was.
    gradient = gradient * limited / np.maximum(diagonal, limited)
    if size > 1:  # where the Hessian is of no use, each axis goes its own way
        full = _whitener(precision)
        usable = (diagonal == limited).all(0) & np.isfinite(full).all((0, 1))
        whitener = np.where(usable, full, whitener)
    return whitener, matvec(whitener.swapaxes(0, 1), gradient)


def find_peak(f: LogDensity, guess: UnitPeak) -> UnitPeak:
    """Newton's method within a trust region. Each step also refits the Gaussian's scale."""
    centre, factor = guess.centre, guess.factor
    size = len(centre)
    height = f(centre)
    radius = np.full(height.shape, FIRST_RADIUS)
    active = np.isfinite(height)
    for _ in range(MAX_STEPS):
        whitener, move = _newton_step(*_differences(f, centre, factor, height))
        rescaled = np.stack([matvec(factor, whitener[:, j]) for j in range(size)], 1)
        factor = np.where(active, rescaled, factor)
        newton_length = np.sqrt(np.square(move).sum(0))
        length = np.minimum(newton_length, radius)
        rescaling = np.abs(2 * np.log(whitener[range(size), range(size)])).max(0)
        active &= (length > CONVERGED_MOVE) | (rescaling > math.log(CONVERGED_RESCALING))

        trial = centre + matvec(factor, move * np.minimum(1, radius / newton_length))
        trial_height = f(trial)
        gain = np.where(trial_height > height, trial_height - height, 0)
        centre = np.where(gain > 0, trial, centre)
        height = height + gain
        shrunk = np.minimum(radius, np.maximum(length, 1)) / RADIUS_SHRINKAGE
        radius = np.where(gain > 0, RADIUS_GROWTH * radius, shrunk)
        if not active.any():
            break
    return UnitPeak(centre, factor, height, active & (gain > UNFINISHED_GAIN))


@functools.cache
def _sobol(count: int, size: int) -> np.ndarray:
    if size == 1:  # the bits of 0, 1, 2, ... reversed, which spares a slow import
        bits = np.arange(count.bit_length())
        return (np.arange(count)[:, None] >> bits & 1) @ 0.5 ** (bits[:, None] + 1)
    from scipy.stats import qmc

    return qmc.Sobol(size, seed=0).random(count)


def _nodes(v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """z and -log q(z), from uniform numbers v, shaped (nodes, dimensions, draws).

    z has Tukey's lambda distribution, whose quantile is (v^l - (1 - v)^l) / l. In one dimension
    its tails are Cauchy's. In more, it nears a Gaussian, or few nodes would fall in the bulk.
    """
    size = v.shape[1]
    power = -1 / size
    slope = math.sqrt(2 * math.pi) + 4.5 / size**2  # at the median; a Gaussian has the first term
    scale = slope / 2 ** (2 - power)
    left, right = v**power, (1 - v) ** power
    return scale * (left - right) / power, np.log(left / v + right / (1 - v)).sum(1)


def _log_sum_exp(logs: np.ndarray) -> np.ndarray:
    shift = np.maximum(logs.max(0), -1e300)  # finite, even if every term is -inf
    return shift + np.log(np.exp(logs - shift).sum(0))


def integrate(f: LogDensity, peak: UnitPeak, count: int, rng: np.random.Generator) -> np.ndarray:
    """The log integral by all `count` nodes, and by half of them: shaped (2, draws, units)."""
    size, draws, units = peak.centre.shape
    shift = rng.random((size, draws))
    masses, normalisers = [], []
    for points in np.split(_sobol(count, size), count // CHUNK):
        z, log_weights = _nodes((points[:, :, None] + shift) % 1)
        logs = np.empty((CHUNK, draws, units))
        for k in range(CHUNK):
            logs[k] = f(peak.centre + matvec(peak.factor, z[k, :, :, None]))
        masses.append(_log_sum_exp(logs + log_weights[:, :, None]))
        normalisers.append(_log_sum_exp(log_weights - np.square(z).sum(1) / 2))
    estimates = [
        _log_sum_exp(np.array(masses[:chunks]))
        - _log_sum_exp(np.array(normalisers[:chunks]))[:, None]
        for chunks in (len(masses), len(masses) // 2)
    ]
    return np.array(estimates) + peak.log_volume + size / 2 * math.log(2 * math.pi)
