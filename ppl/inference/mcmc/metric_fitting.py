"""Fitting the metric of NUTS to draws and their gradients (Seyboldt, Carlson & Carpenter).

For a Gaussian of covariance S, the gradient is -inverse(S) (x - mean). So in any sample, however
short, S solves

    S Cov(gradient) S = Cov(x),

which makes it the geometric mean of Cov(x) and the inverse of Cov(gradient). This is solved first
for each coordinate's scale, and then for the correlation that remains.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

MAX_GRADIENT = 1e150  # whose square is finite
# Of a scale to the draws' spread, or to the distance in which the density falls.
MAX_SCALE_RATIO = 3
MAX_DRAWS = 1000  # for the correlation
MANY_DIMENSIONS = 300
MAX_DRAWS_IN_MANY_DIMENSIONS = 150  # the cost is cubic in the lesser of draws and dimensions
RIDGE = 1e-6  # keeps a covariance invertible
RIDGE_FOR_FEW_DRAWS = 0.02  # under two for each dimension
MIN_EIGENVALUE = 1e-14  # rounding can make a smaller one negative
# By chance, sample eigenvalues differ from 1 by a factor of up to a + b sqrt(dimensions / draws).
CHANCE_RATIO, CHANCE_SPREAD = 1.15, 2.5


class FittedMetric(NamedTuple):
    scale: np.ndarray  # NaN where the draws say nothing
    variances: np.ndarray  # of the scaled coordinates along each axis
    axes: np.ndarray  # (axis, coordinate)

    @staticmethod
    def diagonal(scale: np.ndarray) -> FittedMetric:
        return FittedMetric(scale, np.empty(0), np.empty((0, len(scale))))


def fit_metric(points: np.ndarray, gradients: np.ndarray) -> FittedMetric:
    # A gradient can overflow where the density does not, as that of exp(-exp(x)) does.
    finite = (abs(gradients) < MAX_GRADIENT).all(1)
    if finite.sum() > 1:
        points, gradients = points[finite], gradients[finite]
    with np.errstate(all="ignore"):
        x = points - points.mean(0)
        g = gradients - gradients.mean(0)
        # A gradient that hardly varies (a flat or exponential density) says nothing of the scale.
        steepness = np.sqrt((gradients**2).mean(0))
        max_scale = MAX_SCALE_RATIO * x.std(0) + MAX_SCALE_RATIO / steepness
        scale = np.minimum(np.sqrt(x.std(0) / g.std(0)), max_scale)
        scale = np.where(g.std(0) > 0, scale, x.std(0))
    usable = np.isfinite(scale) & (scale > 0) & np.isfinite(g).all(0)
    if not usable.all():
        return FittedMetric.diagonal(np.where(usable, scale, np.nan))
    max_draws = MAX_DRAWS if len(scale) < MANY_DIMENSIONS else MAX_DRAWS_IN_MANY_DIMENSIONS
    every = 1 + len(x) // max_draws
    return FittedMetric(scale, *_principal_axes(x[::every] / scale, g[::every] * scale))


def _principal_axes(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of S that differ from 1 by more than chance, and their eigenvectors."""
    count, size = x.shape
    # With few draws, work in the subspace that they span.
    basis = np.linalg.qr(np.concatenate([x, g]).T)[0] if size > 2 * count else np.eye(size)
    ridge = np.eye(basis.shape[1]) * (RIDGE if count > 2 * size else RIDGE_FOR_FEW_DRAWS)

    def covariance(rows: np.ndarray) -> np.ndarray:
        return (rows @ basis).T @ (rows @ basis) / count + ridge

    of_gradients = covariance(g)
    root = _power(of_gradients, 0.5)
    inverse_root = _power(of_gradients, -0.5)
    geometric_mean = inverse_root @ _power(root @ covariance(x) @ root, 0.5) @ inverse_root
    variances, axes = np.linalg.eigh(geometric_mean)
    variances = np.maximum(variances, MIN_EIGENVALUE)
    chance_ratio = CHANCE_RATIO + CHANCE_SPREAD * np.sqrt(min(size / count, 1))
    keep = abs(np.log(variances)) > np.log(chance_ratio)
    return variances[keep], (basis @ axes[:, keep]).T


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, MIN_EIGENVALUE) ** exponent) @ vectors.T
