"""Sums and integrals over each unit's unknowns, for every draw, with their errors measured."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl.inference.answer import Draws
from ppl.inference.pointwise.adaptive_quadrature import MAX_NARROW, UnitPeak, find_peak, integrate
from ppl.inference.pointwise.integrand import DENSITIES_PER_GRADIENT, Integrand, OfUnknowns
from ppl.inference.pointwise.wide_peaks import find_wide_peak
from ppl.ir.statements import Random
from ppl.passes.finite_domains import value_range
from ppl.quick_dataclass import dataclass

MIN_NODES = 8  # enough for an integrand that is nearly Gaussian
FEW_DRAWS = 48  # enough to measure an error, or to average it away
MAX_LISTED_VALUES = 200  # of one discrete unknown; with more, it is treated as continuous
MAX_TAIL_STEPS = 1000  # beyond the values of a count that were drawn
NEGLIGIBLE_LOG_TERM = 14.0  # a term this far below the log of a sum ends it
MIN_PEAK_DISTANCE = 4.0  # standard deviations, from which on a peak is another one
MIN_PEAK_LOG_SHARE = math.log(1e-3)  # of the mass, from which on that peak matters
MAX_ERROR = 3.0  # of a log; it stands for "unknown"
REFINED_ERROR = 0.1  # an error for which a draw is done again with more nodes
REFINEMENT = 8  # times the nodes, for one draw in as many at most
BATCH = 1 << 14  # integrals; their arrays then fit the cache
MAX_BATCH_ENTRIES = 1 << 20  # of the Hessians of wide integrals
NUMPY_WORK = 15  # for each unit at each node, beside the kernel's
PLACING_WORK = 100  # for each coordinate of a node, which all units share


@dataclass(frozen=True, eq=False)
class DiscreteRanges:
    """By cell: the support of each discrete unknown, and the values that a sum starts with."""

    low: np.ndarray
    high: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @staticmethod
    def of(size: int, randoms: Sequence[Random], pilot: Draws) -> DiscreteRanges:
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        is_discrete = np.zeros(size, bool)
        for random in randoms:
            if random.discrete:
                low[random.target], high[random.target] = value_range(random)
                is_discrete[random.target] = True
        first, last = low.copy(), high.copy()
        # A long range starts as the values that were drawn, and a sum goes on into its tails.
        drawn = (is_discrete & (high - low >= MAX_LISTED_VALUES))[pilot.cells]
        first[pilot.cells[drawn]] = pilot.values[..., drawn].min((0, 1))
        last[pilot.cells[drawn]] = pilot.values[..., drawn].max((0, 1))
        return DiscreteRanges(low, high, first, last)

    @property
    def is_listed(self) -> np.ndarray:
        return self.last - self.first < MAX_LISTED_VALUES


# (1 or 2, draws, units): a log integral and, unless it is exact, a rougher one to check it by.
LogIntegral = np.ndarray
# A function of the listed unknowns' values, which are shaped (unknowns, units).
InnerIntegral = Callable[[np.ndarray], LogIntegral]


def _errors(estimate: LogIntegral) -> np.ndarray:
    best, rough = estimate[0], estimate[-1]
    return np.where(best == rough, 0, np.fmin(np.abs(best - rough), MAX_ERROR))


def _with_tail(total: LogIntegral, terms: Iterator[LogIntegral], limit: int) -> LogIntegral:
    """Add terms until they are negligible. A sum that needs more than `limit` has unknown error."""
    for count, term in enumerate(terms, 1):
        total = np.logaddexp(total, term)
        is_unfinished = term[0] > total[0] - NEGLIGIBLE_LOG_TERM
        if not is_unfinished.any():
            break
        if count == limit:
            return np.array([total[0], np.where(is_unfinished, np.nan, total[-1])])
    return total


class UnitIntegral:
    """The log of the integral of an Integrand over all of each unit's unknowns."""

    def __init__(self, integrand: Integrand, ranges: DiscreteRanges, pilot: Draws) -> None:
        self.integrand = integrand
        self.ranges = ranges
        self.units = integrand.units
        self.nodes = MIN_NODES
        self.work = 0.0  # for a draw, as last measured
        drawn = integrand.coordinates_in(pilot)
        drawn = np.where(np.isfinite(drawn), drawn, 0)
        self._mean = drawn.mean(1)
        self._scales = np.where(np.ptp(drawn, axis=1) > 0, drawn.std(1), 1)
        self.is_wide = len(self._scales) > MAX_NARROW
        self._follows_peak = True  # of each draw; or else the nodes cover all peaks of all draws

    def cover(self, distances: np.ndarray) -> None:
        """Spread the nodes over peaks that lie this far apart on each coordinate."""
        self._scales = np.maximum(self._scales, distances / 2)
        self._follows_peak = False

    def part(self, chosen: np.ndarray) -> UnitIntegral:
        """The same integral, for the units at these positions or in this mask."""
        part = copy.copy(self)
        part.units = self.units[chosen]
        part.integrand = Integrand(self.integrand.round, part.units, self.integrand.observed)
        part.work = self.work * len(part.units) / len(self.units)
        part._mean, part._scales = self._mean[:, chosen], self._scales[:, chosen]
        return part

    def _starts_in(self, draws: Draws) -> np.ndarray:
        """Where searches for a peak begin. A draw that rounded onto a bound has no coordinate."""
        starts = self.integrand.coordinates_in(draws)
        return np.where(np.isfinite(starts), starts, self._mean[:, None])

    def _sum(self, inner: InnerIntegral, chosen: tuple[np.ndarray, ...] = ()) -> LogIntegral:
        """Sum over the listed unknowns that are not yet chosen."""
        listed = self.integrand.listed
        ranges = self.ranges
        if len(chosen) == len(listed):
            return inner(np.array(chosen))
        cells = listed[len(chosen)]
        first, low, high = ranges.first[cells], ranges.low[cells], ranges.high[cells]
        width = int((ranges.last[cells] - first).max()) + 1

        def is_possible(step: int) -> bool:
            return bool(((low <= first + step) & (first + step <= high)).any())

        def term(step: int) -> LogIntegral:
            values = np.clip(first + step, low, high)
            return np.where(values == first + step, self._sum(inner, (*chosen, values)), -np.inf)

        total = functools.reduce(np.logaddexp, map(term, range(width)))
        for tail in (range(-1, -MAX_TAIL_STEPS, -1), range(width, width + MAX_TAIL_STEPS)):
            steps = itertools.takewhile(is_possible, tail)
            total = _with_tail(total, map(term, steps), len(tail))
        return total

    def _peak(
        self, given: tuple[OfUnknowns, OfUnknowns], listed: np.ndarray, starts: np.ndarray
    ) -> UnitPeak:
        f, gradient = (functools.partial(function, listed) for function in given)
        if self.is_wide:
            return find_wide_peak(f, gradient, starts, self._scales)
        return find_peak(f, UnitPeak.at(starts, self._scales))

    def _batch(
        self, fixed: np.ndarray, starts: np.ndarray, nodes: int, rng: np.random.Generator
    ) -> LogIntegral:
        given = self.integrand.given(fixed)

        def inner(listed: np.ndarray) -> LogIntegral:
            f = functools.partial(given[0], listed)
            if not len(starts):
                return f(starts)[None]  # a plain sum needs no second estimate
            if self._follows_peak:
                peak = self._peak(given, listed, starts)
            else:
                peak = UnitPeak.at(np.broadcast_to(self._mean[:, None], starts.shape), self._scales)
            estimate = integrate(f, peak, nodes, rng)
            estimate[1, peak.is_unfinished] = np.nan
            return estimate

        return self._sum(inner)

    def _batches(self, count: int) -> Iterator[slice]:
        size = MAX_BATCH_ENTRIES // len(self._scales) ** 2 if self.is_wide else BATCH
        step = max(1, size // len(self.units))
        return (slice(first, first + step) for first in range(0, count, step))

    @property
    def least_work(self) -> float:
        """For a draw, if every search for a peak took one step."""
        size = len(self._scales)
        widths = (self.ranges.last - self.ranges.first + 1)[self.integrand.listed].max(1)
        nodes = self.nodes if size else 0
        hessian = size * (DENSITIES_PER_GRADIENT if self.is_wide else size + 1)
        evaluations = 1 + hessian + nodes
        return self._work_of_node * widths.prod() * evaluations

    @property
    def _work_of_node(self) -> float:
        placing = PLACING_WORK * len(self._scales)
        of_unit = NUMPY_WORK + (len(self._scales) ** 2 // 2 if self.is_wide else 0)
        return self.integrand.kernel.work + of_unit * len(self.units) + placing

    @np.errstate(all="ignore")
    def __call__(self, draws: Draws, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The logs, shaped (draws, units), and each unit's root mean square error."""
        fixed = self.integrand.fixed_in(draws)
        starts = self._starts_in(draws)
        if (fixed != fixed[0]).any():
            return self._at_each_draw(fixed, starts, rng)
        # Every draw has the same integrals, so a few estimates of them can be averaged.
        step = max(1, len(fixed) // FEW_DRAWS)
        logs, errors = self._at_each_draw(fixed[::step], starts[:, ::step], rng)
        mean = np.logaddexp.reduce(logs) - math.log(len(logs))
        return np.broadcast_to(mean, (len(fixed), len(mean))), errors

    def _at_each_draw(
        self, fixed: np.ndarray, starts: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        integrand = self.integrand
        logs = np.empty((len(fixed), len(self.units)))
        errors = np.zeros(logs.shape, np.float32)
        before = integrand.evaluations
        rows = np.arange(len(fixed))
        nodes = self.nodes
        while len(rows):
            for part in self._batches(len(rows)):
                some = rows[part]
                estimate = self._batch(fixed[some], starts[:, some], nodes, rng)
                logs[some] = estimate[0]
                errors[some] = _errors(estimate)
            if not len(starts):
                break  # a plain sum has no nodes to add
            # A rare draw, as of a scale near zero, can be far harder than those of the pilot.
            worst = errors[rows].max(1)
            order = np.argsort(-worst)[: len(rows) // REFINEMENT]
            rows = rows[order[worst[order] > REFINED_ERROR]]
            nodes *= REFINEMENT
        self.work = self._work_of_node * (integrand.evaluations - before) / len(fixed)
        return logs, np.sqrt(np.square(errors).mean(0))

    @np.errstate(all="ignore")
    def distances_to_other_peaks(self, draws: Draws, others: list[Draws]) -> np.ndarray:
        """How far off, on each coordinate, lie other peaks that a search from `others` finds."""
        integrand = self.integrand
        distances = np.zeros(self._scales.shape)
        if not len(distances):
            return distances
        given = integrand.given(integrand.fixed_in(draws))
        starts = [self._starts_in(start) for start in (draws, *others)]
        other_peaks: list[tuple[np.ndarray, np.ndarray]] = []

        def inner(listed: np.ndarray) -> LogIntegral:
            main, *peaks = (self._peak(given, listed, start) for start in starts)
            for peak in peaks:
                apart = np.minimum(main.distance_to(peak.centre), peak.distance_to(main.centre))
                mass = np.where(apart > MIN_PEAK_DISTANCE, peak.height + peak.log_volume, -np.inf)
                other_peaks.append((mass, np.abs(peak.centre - main.centre)))
            return (main.height + main.log_volume)[None]

        total = self._sum(inner)[0]
        for mass, offsets in other_peaks:
            matters = mass > total + MIN_PEAK_LOG_SHARE
            distances = np.fmax(distances, np.where(matters, offsets, 0).max(1))
        return distances
