"""A mixture of Gaussians fitted to draws, as a proposal for bridge sampling."""

from __future__ import annotations

import math

import numpy as np

from ppl.quick_dataclass import dataclass

EM_ITERATIONS = 20  # a proposal need not be the best fit
RIDGE = 1e-9  # on a component's variances, where those of all the draws are 1
MIN_POINTS_PER_DIMENSION = 2  # a component with fewer is dropped, before it collapses


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    shares: np.ndarray
    centres: np.ndarray
    factors: np.ndarray  # each covariance = factor @ factor.T, with a lower triangular factor

    @classmethod
    def fitted(
        cls, points: np.ndarray, components: int, rng: np.random.Generator
    ) -> GaussianMixture:
        """By EM, in coordinates that make the points' covariance the identity."""
        centre = points.mean(0)
        factor = np.asarray(np.linalg.qr(points - centre, "r")).T / math.sqrt(len(points))
        whitened = (points - centre) @ np.linalg.inv(factor).T
        mixture = cls._weighted_fit(whitened, _first_groups(whitened, components, rng))
        if components > 1:
            for _ in range(EM_ITERATIONS - 1):
                mixture = cls._weighted_fit(whitened, mixture._responsibilities(whitened))
        return cls(mixture.shares, centre + mixture.centres @ factor.T, factor @ mixture.factors)

    @classmethod
    def _weighted_fit(cls, points: np.ndarray, responsibilities: np.ndarray) -> GaussianMixture:
        """The M step."""
        size = points.shape[1]
        kept = responsibilities[responsibilities.sum(1) > MIN_POINTS_PER_DIMENSION * size]
        weights = kept / kept.sum(1, keepdims=True)
        centres = weights @ points
        covariances = [
            (weight * (points - centre).T) @ (points - centre)
            for weight, centre in zip(weights, centres)
        ]
        factors = np.linalg.cholesky(np.array(covariances) + RIDGE * np.eye(size))
        return cls(kept.sum(1) / kept.sum(), centres, factors)

    def _responsibilities(self, points: np.ndarray) -> np.ndarray:
        """The E step."""
        log_joint = self._log_joint(points)
        return np.exp(log_joint - np.logaddexp.reduce(log_joint))

    def _log_joint(self, points: np.ndarray) -> np.ndarray:
        """Of (component, point)."""
        z = (points - self.centres[:, None]) @ np.linalg.inv(self.factors).transpose(0, 2, 1)
        heights = np.log(self.shares) - np.linalg.slogdet(self.factors)[1]
        return heights[:, None] - (np.square(z).sum(2) + z.shape[2] * math.log(2 * math.pi)) / 2

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._log_joint(points))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = rng.multinomial(count, self.shares)
        parts = [
            centre + rng.standard_normal((number, len(centre))) @ factor.T
            for number, centre, factor in zip(counts, self.centres, self.factors)
        ]
        return rng.permutation(np.concatenate(parts))


def _first_groups(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Responsibilities of 0 or 1, by the nearest of some seeds that are drawn as in k-means++."""
    distances: list[np.ndarray] = []
    for _ in range(count):
        odds = np.min(distances, 0) + RIDGE if distances else np.ones(len(points))
        seed = rng.choice(points, p=odds / odds.sum())
        distances.append(np.square(points - seed).sum(1))
    return (np.argmin(distances, 0) == np.arange(count)[:, None]).astype(float)
