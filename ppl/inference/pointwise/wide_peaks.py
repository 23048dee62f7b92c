"""The peak of an integrand of many coordinates, by Newton's method on its gradient.

Units share no term, so one gradient serves them all. A Hessian of d coordinates then costs d
gradients, where differences of the density would take d^2 evaluations.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.inference.pointwise.adaptive_quadrature import (
    CONVERGED_MOVE,
    UNFINISHED_GAIN,
    LogDensity,
    UnitPeak,
    matvec,
)

Gradient = Callable[[np.ndarray], np.ndarray]  # shaped as the point is: (dimensions, draws, units)

MAX_HESSIANS = 12  # two are usual: at the start, and at the peak
STEPS_PER_HESSIAN = 8  # each costs only one gradient
DIFFERENCE = 1e-4  # of a coordinate's scale
MIN_CURVATURE = 0.01  # on that scale; it stands in where the density is flat or convex
STEP_FACTOR = 4  # a step shrinks so much after a loss, and grows back after a gain


def find_wide_peak(
    f: LogDensity, gradient: Gradient, start: np.ndarray, scales: np.ndarray
) -> UnitPeak:
    """`scales`, shaped (dimensions, units), are rough standard deviations."""
    centre = start
    height = f(centre)
    step = np.ones(height.shape)
    for _ in range(MAX_HESSIANS):
        factor = _inverse_root(_precision(gradient, centre, scales)) * scales[:, None, None]
        before = height
        for _ in range(STEPS_PER_HESSIAN):
            move = matvec(factor.swapaxes(0, 1), gradient(centre))
            trial = centre + step * matvec(factor, move)
            trial_height = f(trial)
            gains = trial_height > height
            centre = np.where(gains, trial, centre)
            height = np.where(gains, trial_height, height)
            is_far = step * np.sqrt(np.square(move).sum(0)) > CONVERGED_MOVE
            if not is_far.any():
                break
            step = np.where(gains, np.minimum(1, step * STEP_FACTOR), step / STEP_FACTOR)
        is_unfinished = height - before > UNFINISHED_GAIN
        if not is_unfinished.any():
            break
    return UnitPeak(centre, factor, height, is_unfinished)


def _precision(gradient: Gradient, centre: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The negative Hessian on these scales, shaped (draws, units, dimensions, dimensions)."""
    size, draws, units = centre.shape
    at_centre = gradient(centre)
    precision = np.empty((draws, units, size, size))
    for j in range(size):
        moved = centre.copy()
        moved[j] += DIFFERENCE * scales[j]
        column = (at_centre - gradient(moved)) * scales[:, None] / DIFFERENCE
        precision[:, :, j] = np.moveaxis(column, 0, -1)
    precision[~np.isfinite(precision).all((2, 3))] = np.eye(size)
    return precision


def _inverse_root(precision: np.ndarray) -> np.ndarray:
    """The upper triangular L with L L' = precision^-1, with its two dimensions first."""
    try:
        lower = np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(precision)
        roots = vectors * np.sqrt(np.maximum(np.abs(values), MIN_CURVATURE))[..., None, :]
        lower = np.linalg.qr(roots.swapaxes(2, 3)).R.swapaxes(2, 3)
        lower = lower * np.sign(np.diagonal(lower, axis1=2, axis2=3))[..., None, :]
    return np.linalg.inv(lower).transpose(3, 2, 0, 1)
