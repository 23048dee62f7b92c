"""Regions of the posterior that local steps seldom cross between: where the draws of one lie, and
how much it holds. A point is a value of the cells of `Position`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

RARE = 0.0025  # the share of the draws below which a place counts as not visited
NEGLIGIBLE = 9.0  # a region with under e^-9 of another's mass is dropped, however far off it is
MIN_SHARE = 0.005  # of the mass, for a region nearby to matter
MIN_SHIFT = 0.03  # of a mean, in standard deviations, for a distant one to matter
MAX_CORRELATED = 40  # cells; past this, a few hundred draws cannot give a covariance
WIDEST_TABLE = 10_000  # values of a discrete cell


class Coverage:
    """Where draws fell, judged cell by cell and by their ellipsoid."""

    def __init__(self, draws: np.ndarray) -> None:
        self.draws, self.ascending = draws, np.sort(draws, 0)
        self.median = self.ascending[len(draws) // 2]
        # The shortest span of a quarter of the draws is within one mode, however many there are.
        quarter = len(draws) // 4
        self.width = (self.ascending[quarter:] - self.ascending[: len(draws) - quarter]).min(0)

    @np.errstate(invalid="ignore")  # a scout may have run off to infinity
    def _neighbours(self, points: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The reach grows with distance, so that a heavy tail is not taken for gaps."""
        x, ascending = points[:, columns], self.ascending[:, columns]
        reach = np.maximum(self.width[columns] / 2, abs(x - self.median[columns]) / 4)
        counts = np.empty(x.shape)
        for k, column in enumerate(np.ascontiguousarray(ascending.T)):
            last = column.searchsorted(x[:, k] + reach[:, k], "right")
            counts[:, k] = last - column.searchsorted(x[:, k] - reach[:, k])
        return counts

    @cached_property
    def _dense(self) -> np.ndarray:
        """For each cell, whether no point between its quartiles can lack neighbours."""
        count = len(self.draws)
        middle = self.ascending[count // 4 : count - count // 4]
        step = math.ceil(RARE * count)
        return (middle[step:] - middle[: len(middle) - step] <= self.width / 2).all(0)

    def lacks(self, points: np.ndarray) -> np.ndarray:
        """For each point and cell, whether next to no draw is near. A last column says whether the
        point lies far outside the draws' ellipsoid."""
        low, high = self.ascending[[len(self.draws) // 4, -1 - len(self.draws) // 4]]
        central = ((low <= points) & (points <= high)).all(0) & self._dense
        columns, lacking = np.flatnonzero(~central), np.zeros((len(points), len(low) + 1), bool)
        lacking[:, columns] = self._neighbours(points, columns) < RARE * len(self.draws)
        if self._ellipsoid is not None:
            whitening, radius = self._ellipsoid
            with np.errstate(all="ignore"):
                radii = np.linalg.norm((points - self.draws.mean(0)) @ whitening, axis=1)
            lacking[:, -1] = radii > 1.5 * radius
        return lacking

    def lacks_path(self, path: np.ndarray) -> np.ndarray:
        """The columns of `lacks` that hold along most of a chain's path."""
        return self.lacks(path).mean(0) > 0.7

    @cached_property
    def _ellipsoid(self) -> tuple[np.ndarray, float] | None:
        """What whitens the draws, and how far out the farthest then is."""
        count, size = self.draws.shape
        scale = np.where(self.ascending[-1] > self.ascending[0], self.draws.std(0), 1)
        if not 1 < size <= count // 10 or not np.isfinite(scale).all():
            return None
        standard = (self.draws - self.draws.mean(0)) / scale
        variances, axes = np.linalg.eigh(standard.T @ standard / count)
        whitening = axes / np.sqrt(np.maximum(variances, 1e-12))
        radius = float(np.linalg.norm(standard @ whitening, axis=1).max())
        return whitening / scale[:, None], radius


@dataclass(frozen=True, eq=False)
class Region:
    points: np.ndarray  # draws from within it
    discrete: np.ndarray  # for each column
    log_densities: np.ndarray  # of evenly spaced points
    piecemeal: bool = False  # its cells are each plausible alone, whatever they are together
    sealed: bool = False  # local steps do not lead out of it

    def marked(self, **flags: bool) -> Region:
        return replace(self, **flags)  # type: ignore[arg-type]

    @cached_property
    def centre(self) -> np.ndarray:
        return self.points.mean(0)

    @cached_property
    def scale(self) -> np.ndarray:
        return np.where(np.ptp(self.points, axis=0) > 0, self.points.std(0), 0)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.points)

    def table(self, column: int) -> tuple[float, np.ndarray]:
        """A discrete cell's least value, and the probabilities from there, smoothed if wide."""
        values = self.points[:, column]
        counts = np.bincount((values - values.min()).astype(np.int64)).astype(float)
        reach = int(0.75 * self.scale[column])
        counts = np.convolve(counts, np.bartlett(2 * reach + 3)[1:-1])
        return values.min() - reach, counts / counts.sum()

    def _entropy(self, correlated: bool) -> float:
        """Of independent discrete cells and a Gaussian. It can only overstate the true one."""
        tabulated = self.discrete & (np.ptp(self.points, axis=0) < WIDEST_TABLE)
        total = 0.0
        for column in np.flatnonzero(tabulated & (self.scale > 0)).tolist():
            chances = self.table(column)[1]
            total -= float(chances[chances > 0] @ np.log(chances[chances > 0]))
        smooth = ~tabulated & (self.scale > 0)
        total += float(np.log(self.scale[smooth]).sum())
        if correlated and smooth.sum() > 1:
            standard = (self.points[:, smooth] - self.centre[smooth]) / self.scale[smooth]
            spectrum = np.linalg.eigvalsh(standard.T @ standard / len(standard))
            total += 0.5 * float(np.log(spectrum[spectrum > 1e-12]).sum())  # a simplex has a zero
        return total + 0.5 * math.log(2 * math.pi * math.e) * int(smooth.sum())

    @np.errstate(all="ignore")
    def log_mass_over(self, other: Region) -> float:
        """Roughly, from log Z = E[log p] + entropy."""
        size, fewest = len(self.discrete), min(len(self.points), len(other.points))
        correlated = size <= min(MAX_CORRELATED, fewest // 8)
        own, theirs = (r.log_densities.mean() + r._entropy(correlated) for r in (self, other))
        return float(own - theirs)

    def is_negligible_beside(self, other: Region) -> bool:
        """Whether leaving it out moves no probability and no mean by a noticeable amount.

        The margin allows for the noise of the estimate, and for what a Gaussian misses.
        """
        columns = differing([self, other])
        noise = math.sqrt(len(columns) / min(len(self.log_densities), len(other.log_densities)))
        log_share = self.log_mass_over(other) + 2 * noise + 0.1 * columns.sum()
        spread = np.maximum(other.scale, np.where(self.discrete, 0.5, 1e-300))
        distance = (abs(self.centre - other.centre) / spread).max()
        least = min(MIN_SHARE, MIN_SHIFT / max(distance, 1))
        return log_share < max(math.log(least), -NEGLIGIBLE)


def heaviest(regions: Sequence[Region]) -> Region:
    if len(regions) == 1:
        return regions[0]
    return max(regions, key=lambda region: region.log_mass_over(regions[0]))


def differing(regions: Sequence[Region]) -> np.ndarray:
    """The columns in which some two regions differ by a good part of their spread."""
    centres = np.array([region.centre for region in regions])
    scales = np.array([region.scale for region in regions])
    # A discrete cell that seldom changes has a scale near zero by chance.
    floor = np.where(regions[0].discrete, 0.2, 0)
    narrowest, widest = np.maximum(scales.min(0), floor), np.maximum(scales.max(0), floor)
    return (np.ptp(centres, axis=0) > 0.6 * narrowest) | (widest > 1.6 * narrowest)
