"""Regions of the posterior that local steps seldom cross between: where the draws of one lie, and
roughly how much mass it holds. A point is a value of the columns of `Position`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.inference.mcmc.draw_coverage import MIN_VARIANCE, Coverage
from ppl.quick_dataclass import dataclass

MAX_LOG_MASS_GAP = 9.0  # a region with under e^-9 of another's mass is dropped, however far off
MIN_SHARE = 0.005  # of the mass, for a region nearby to matter
MIN_SHIFT = 0.03  # of a mean, in standard deviations, for a distant one to matter
ENTROPY_ALLOWANCE = 0.1  # what a Gaussian may miss, in each continuous column where regions differ
MAX_CORRELATED = 40  # columns; past this, a few hundred draws cannot give a covariance
MIN_DRAWS_PER_CORRELATED = 8  # with fewer, a sample determinant is much too low
MAX_TABLE_WIDTH = 10_000  # values of a discrete cell
TABLE_BANDWIDTH = 0.75  # standard deviations, over which a table is smoothed
# Two regions differ in a column if their means are this many of the narrower one's sd apart,
MIN_MEAN_GAP = 0.6
MIN_SCALE_RATIO = 1.6  # or if one is this many times as wide.
MIN_DISCRETE_SCALE = 0.2  # a discrete cell that seldom changes has one near zero by chance
SHIFT_SCALE = 0.5  # the least sd in which the shift of a discrete mean is judged: a fair coin's
MIN_CONTINUOUS_SCALE = 1e-300  # so that a column that never changes gives no 0 / 0


@dataclass(frozen=True, eq=False)
class Region:
    """A part of the posterior that holds one mode."""

    points: np.ndarray  # draws from within it
    discrete: np.ndarray  # for each column
    log_densities: np.ndarray  # at evenly spaced points
    # Each of its cells is plausible alone, so hops need it even if together they have no mass.
    cellwise: bool = False
    isolated: bool = False  # local steps do not lead out of it
    ceiling: float = math.inf  # on its log mass

    @cached_property
    def centre(self) -> np.ndarray:
        return self.points.mean(0)

    @cached_property
    def scale(self) -> np.ndarray:
        """Exactly 0 for a column that never changes."""
        return np.where(np.ptp(self.points, axis=0) > 0, self.points.std(0), 0)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.points)

    def random_point(self, rng: np.random.Generator) -> np.ndarray:
        return self.points[rng.integers(len(self.points))]

    def distances(self, point: np.ndarray, min_discrete_scale: float) -> np.ndarray:
        """From the centre, in each column's standard deviations."""
        floor = np.where(self.discrete, min_discrete_scale, MIN_CONTINUOUS_SCALE)
        return abs(point - self.centre) / np.maximum(self.scale, floor)

    def table(self, column: int) -> tuple[float, np.ndarray]:
        """A discrete cell's least value, and the probabilities from there, smoothed if wide."""
        values = self.points[:, column]
        counts = np.bincount((values - values.min()).astype(np.int64)).astype(float)
        reach = int(TABLE_BANDWIDTH * self.scale[column])
        triangle = np.bartlett(2 * reach + 3)[1:-1]
        counts = np.convolve(counts, triangle)
        return values.min() - reach, counts / counts.sum()

    def _entropy(self, correlated: bool) -> float:
        """Of independent discrete cells and a Gaussian. It can only overstate the true one."""
        varies = self.scale > 0
        tabulated = self.discrete & (np.ptp(self.points, axis=0) < MAX_TABLE_WIDTH)
        total = 0.0
        for column in np.flatnonzero(tabulated & varies).tolist():
            _, probabilities = self.table(column)
            probabilities = probabilities[probabilities > 0]
            total -= float(probabilities @ np.log(probabilities))

        # A Gaussian's is log det(2 pi e covariance) / 2.
        gaussian = ~tabulated & varies
        total += float(np.log(self.scale[gaussian]).sum())
        if correlated and gaussian.sum() > 1:
            standard = (self.points[:, gaussian] - self.centre[gaussian]) / self.scale[gaussian]
            variances = np.linalg.eigvalsh(standard.T @ standard / len(standard))
            total += 0.5 * float(np.log(variances[variances > MIN_VARIANCE]).sum())
        return total + 0.5 * math.log(2 * math.pi * math.e) * int(gaussian.sum())

    @np.errstate(all="ignore")
    def log_mass(self, draws: int) -> float:
        """Roughly, from log Z = E[log p] + entropy, with the detail that so many draws allow."""
        max_columns = min(MAX_CORRELATED, draws // MIN_DRAWS_PER_CORRELATED)
        estimate = self.log_densities.mean() + self._entropy(len(self.discrete) <= max_columns)
        return min(float(estimate), self.ceiling)

    def log_mass_over(self, other: Region) -> float:
        """The log of the ratio of masses."""
        fewest_draws = min(len(self.points), len(other.points))
        return self.log_mass(fewest_draws) - other.log_mass(fewest_draws)

    def is_negligible_beside(self, other: Region) -> bool:
        """Whether leaving it out moves no probability and no mean by a noticeable amount."""
        columns = differing([self, other])
        evaluations = min(len(self.log_densities), len(other.log_densities))
        standard_error = math.sqrt(len(columns) / evaluations)
        allowance = ENTROPY_ALLOWANCE * (columns & ~self.discrete).sum()
        at_ceiling = self.ceiling - other.log_mass(len(other.points))
        max_log_share = min(self.log_mass_over(other) + allowance, at_ceiling) + 2 * standard_error
        distance = other.distances(self.centre, SHIFT_SCALE).max()
        return max_log_share < math.log(least_share_that_matters(distance))


def least_share_that_matters(distance: float) -> float:
    """Of the mass, for a region that is so many standard deviations away."""
    share = min(MIN_SHARE, MIN_SHIFT / max(distance, 1))
    return max(share, math.exp(-MAX_LOG_MASS_GAP))


def heaviest(regions: Sequence[Region]) -> Region:
    if len(regions) == 1:
        return regions[0]
    return max(regions, key=lambda region: region.log_mass_over(regions[0]))


def differing(regions: Sequence[Region]) -> np.ndarray:
    """For each column, whether some two regions differ by a good part of their spread."""
    centres = np.array([region.centre for region in regions])
    floor = np.where(regions[0].discrete, MIN_DISCRETE_SCALE, 0)
    scales = np.maximum([region.scale for region in regions], floor)
    narrowest, widest = scales.min(0), scales.max(0)
    are_apart = np.ptp(centres, axis=0) > MIN_MEAN_GAP * narrowest
    return are_apart | (widest > MIN_SCALE_RATIO * narrowest)
