"""A look for higher modes along whole lines through an optimum, one for each coordinate.

Starts seldom fall in a narrow basin: that of a frequency, of a spike in a prior, or of a cluster of
data far out in the prior's tail. And where many elements each have two modes, no start has them all
right. A value of the density costs far less than a search, so thousands of them can show where the
next searches should begin.

Counts that trade off against a continuous unknown make a ridge of small modes, which no line shows,
since the counts must follow. Basin hopping walks along that: a random step from the optimum, and
then a search.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.initialise import Starter, some_measurements
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.inference.optimise.modes import SAME_HEIGHT, Optimum
from ppl.native.kernel import Kernel

PASS_WORK = 1e8  # of one scan of each line: a tenth of a second
TOTAL_WORK = 2e9  # of all scans and the searches that they lead to
POINT_OVERHEAD = 100  # the work of drawing and sorting a point
MIN_POINTS = 48  # of a line; if they cost too much, fewer lines are scanned
MAX_POINTS = 4000  # however cheap, so that a small model answers at once
NEARBY_SHARE = 4  # one point in so many is a step from the optimum, in case the prior is vague
NEARBY_STEPS = (1e-3, 1e2)  # their range, in the coordinate
PEAKS_PER_LINE = 4  # that are searched from: the other coordinates may favour a lower one
LOWER_PEAKS = 6  # below an optimum, that may be searched from in vain; a higher peak always is
MAX_FAILED_HOPS = 24  # in a row, that gain nothing
HOP_SIZES = (0.03, 0.5)  # their range, in each coordinate
MIN_SEARCHES = 4  # however costly
MAX_SEARCHES = 400  # however cheap, since each has Python's overhead
MIN_PROMINENCE = 1e-6  # of a peak over its neighbours, in log density; less is rounding


class LineScans:
    """`search()` climbs from the first chain's state."""

    def __init__(
        self,
        sampler: Sampler,
        starter: Starter,
        density: Kernel,
        search: Callable[[], Optimum],
    ) -> None:
        self.sampler = sampler
        self.starter = starter
        self.density = density
        self.search = search
        self.chain = sampler.chains[0]
        affordable = PASS_WORK / (density.work + POINT_OVERHEAD)
        columns = sampler.position.scannable_columns(self.chain.rng)
        self.columns = columns[columns < sampler.size][: max(1, int(affordable / MIN_POINTS))]
        self.points = int(np.clip(affordable / max(1, len(self.columns)), MIN_POINTS, MAX_POINTS))
        self.measurements = some_measurements(sampler.plan.bound, self.points // 2)
        self._line_work = self.points * (density.work + POINT_OVERHEAD)
        self._work_left = TOTAL_WORK
        self._lower_peaks_left = LOWER_PEAKS

    @property
    def can_go_on(self) -> bool:
        return len(self.columns) > 0 and self._work_left > 0

    def raised(self, optimum: Optimum) -> Optimum:
        """Move to a higher mode for as long as any line leads to one."""
        self._lower_peaks_left = LOWER_PEAKS
        while self.can_go_on:
            before = optimum
            cells = self.sampler.coordinates[self.columns]
            self._work_left -= self.points * self.starter.kernel.work
            drawn = self.starter.scattered(self.chain, self._drawn_count, cells)
            for column, values in zip(self.columns, drawn.T):
                if self.can_go_on:
                    optimum = self._along(column, values, optimum)
            if optimum is before:
                break
        return optimum if self.sampler.plan.alone else self._basin_hopped(optimum)

    def _basin_hopped(self, optimum: Optimum) -> Optimum:
        chain = self.chain
        cells = self.sampler.coordinates
        misses = 0
        while misses < MAX_FAILED_HOPS and self.can_go_on:
            chain.state[:] = optimum.state
            size = np.exp(chain.rng.uniform(*np.log(HOP_SIZES)))
            chain.state[cells] += size * chain.rng.standard_normal(len(cells))
            reached = self._searched(optimum) if self.density(chain) > -inf else optimum
            misses = misses + 1 if reached is optimum else 0
            optimum = reached
        return optimum

    def _searched(self, best: Optimum) -> Optimum:
        """The mode that the chain's state leads to, if that is higher than the best."""
        before = self.sampler.work_done
        reached = self.search()
        work = self.sampler.work_done - before
        self._work_left -= np.clip(work, TOTAL_WORK / MAX_SEARCHES, TOTAL_WORK / MIN_SEARCHES)
        is_higher = not reached.unbounded and best.value + SAME_HEIGHT < reached.value < inf
        return reached if is_higher else best

    @property
    def _drawn_count(self) -> int:
        """A draw of a whole start may cost far more than the density."""
        return int(np.clip(PASS_WORK / self.starter.kernel.work, MIN_POINTS, self.points))

    def _along(self, column: int, drawn: np.ndarray, optimum: Optimum) -> Optimum:
        """The highest mode that the peaks of one line lead to, or else the optimum itself."""
        chain = self.chain
        cell = self.sampler.coordinates[[column]]
        chain.state[:] = optimum.state
        here = chain.state[cell[0]]
        line = self._line(column, here, drawn)
        heights, _ = replay(self.density, chain, cell, line[:, None], NO_CELLS)
        self._work_left -= self._line_work

        best = optimum
        place = int(np.searchsorted(line, here))
        for peak in _other_peaks(heights, place)[:PEAKS_PER_LINE]:
            is_lower = heights[peak] < heights[place] + SAME_HEIGHT
            if not self.can_go_on or (is_lower and not self._lower_peaks_left):
                break
            chain.state[:] = optimum.state
            chain.state[cell] = line[peak]
            reached = self._searched(best)
            if reached is not best:
                self._lower_peaks_left = LOWER_PEAKS
            elif is_lower:
                self._lower_peaks_left -= 1
            best = reached
        return best

    def _line(self, column: int, here: float, drawn: np.ndarray) -> np.ndarray:
        """Values of a coordinate in rising order, with the present one among them."""
        steps = np.geomspace(*NEARBY_STEPS, self.points // (2 * NEARBY_SHARE))
        parts = [np.array([here]), here - steps, here + steps, drawn]
        if not self.sampler.bounded[column]:  # it may be a location
            parts.append(self.measurements)
        line = np.unique(np.concatenate(parts))
        return line[np.isfinite(line)]


def _other_peaks(heights: np.ndarray, here: int) -> np.ndarray:
    """The local maxima, highest first, less the one that `here` is already on.

    A level stretch, as between the steps of a change point, counts as one point.
    """
    heights = np.where(np.isfinite(heights), heights, -np.finfo(float).max / 2)
    firsts = np.flatnonzero(abs(np.diff(heights, prepend=inf)) > MIN_PROMINENCE)
    lasts = np.append(firsts[1:], len(heights)) - 1
    middles = (firsts + lasts) // 2
    rises = np.diff(heights[middles], prepend=-inf, append=-inf) > 0
    is_peak = rises[:-1] & ~rises[1:]
    is_here = (firsts <= here) & (here <= lasts)
    peaks = middles[is_peak & ~is_here]
    return peaks[np.argsort(-heights[peaks], kind="stable")]
