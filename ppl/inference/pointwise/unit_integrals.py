"""Sums and integrals over each unit's unknowns, for every draw, with their errors measured.

A few pilot draws find how many nodes each unit needs, and whether it has more than one peak.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.distributions.transforms import dimension
from ppl.inference.answer import Draws
from ppl.inference.pointwise.adaptive_quadrature import UnitPeak, climb, integrate
from ppl.inference.pointwise.integrand import Integrand, Round
from ppl.inference.pointwise.ownership import NONE
from ppl.ir.grouping import distinct_rows
from ppl.ir.statements import Random
from ppl.passes.potentials import value_range

NODE_COUNTS = (8, 16, 32, 128, 512, 2048)
NODES_FOR_SEVERAL_PEAKS = 512  # at the least; fewer could step over a narrow one unawares
PILOT_DRAWS = 48
MAX_LISTED_VALUES = 200  # of one discrete unknown; with more, it is treated as continuous
MAX_SETTINGS = 2000  # of a unit's listed unknowns together
MAX_COORDINATES = 16  # of a unit; the cost of a Hessian grows with their square
MAX_TAIL_STEPS = 1000  # beyond the values of a count that were drawn
NEGLIGIBLE = 14.0  # a term this far below the log of a sum ends it
RIVAL_DISTANCE = 4.0  # standard deviations, from which on a peak is another one
RIVAL_LOG_SHARE = math.log(1e-3)  # of the mass, from which on that peak matters
LARGEST_ERROR = 3.0  # of a log; it stands for "unknown"
ROUGH = 0.1  # an error for which a draw is done again with more nodes
REFINEMENT = 8  # times the nodes, for one draw in as many at most
BATCH = 1 << 14  # integrals; their arrays then fit the cache
NUMPY_WORK = 15  # for each unit at each node, beside the kernel's
PLACING_WORK = 100  # for each coordinate of a node, which all units share
MAX_WORK_PER_DRAW = 4e7  # about 40 s for 1,000 draws


@dataclass(frozen=True, eq=False)
class Ranges:
    """By cell: the support of each discrete unknown, and the values that a sum starts with."""

    low: np.ndarray
    high: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @staticmethod
    def of(size: int, randoms: Sequence[Random], pilot: Draws) -> Ranges:
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        is_discrete = np.zeros(size, bool)
        for random in randoms:
            if random.discrete:
                low[random.target], high[random.target] = value_range(random)
                is_discrete[random.target] = True
        first, last = low.copy(), high.copy()
        drawn = (is_discrete & (high - low >= MAX_LISTED_VALUES))[pilot.cells]
        first[pilot.cells[drawn]] = pilot.values[..., drawn].min((0, 1))
        last[pilot.cells[drawn]] = pilot.values[..., drawn].max((0, 1))
        return Ranges(low, high, first, last)

    @property
    def is_listed(self) -> np.ndarray:
        return self.last - self.first < MAX_LISTED_VALUES


# (1 or 2, draws, units): a log integral and, unless it is exact, a rougher one to check it by.
Estimate = np.ndarray
Inner = Callable[[np.ndarray], Estimate]  # of the listed unknowns' values, (unknowns, units)


def _errors(estimate: Estimate) -> np.ndarray:
    best, rough = estimate[0], estimate[-1]
    return np.where(best == rough, 0, np.fmin(np.abs(best - rough), LARGEST_ERROR))


class UnitIntegral:
    """The log of the integral of an Integrand over all of each unit's unknowns."""

    def __init__(self, integrand: Integrand, ranges: Ranges, pilot: Draws) -> None:
        self.integrand, self.ranges = integrand, ranges
        self.units = integrand.units
        self.nodes = NODE_COUNTS[0]
        self.work = 0.0  # for a draw, as last measured
        drawn = integrand.coordinates_in(pilot)
        drawn = np.where(np.isfinite(drawn), drawn, 0)
        self._mean = drawn.mean(1)
        self._scales = np.where(np.ptp(drawn, axis=1) > 0, drawn.std(1), 1)
        self._fitted = True  # to each draw's peak; or else the nodes cover all peaks of all draws

    def cover(self, distances: np.ndarray) -> None:
        """Spread the nodes over peaks that lie this far apart on each coordinate."""
        self._scales = np.maximum(self._scales, distances / 2)
        self._fitted = False

    def _sum(self, inner: Inner, chosen: tuple[np.ndarray, ...] = ()) -> Estimate:
        """Sum over the listed unknowns that are not yet chosen."""
        listed, ranges = self.integrand.listed, self.ranges
        if len(chosen) == len(listed):
            return inner(np.array(chosen))
        cells = listed[len(chosen)]
        first, low, high = ranges.first[cells], ranges.low[cells], ranges.high[cells]
        width = int((ranges.last[cells] - first).max()) + 1

        def term(step: int) -> Estimate:
            values = np.clip(first + step, low, high)
            return np.where(values == first + step, self._sum(inner, (*chosen, values)), -np.inf)

        total = functools.reduce(np.logaddexp, map(term, range(width)))
        for tail in (range(-1, -MAX_TAIL_STEPS, -1), range(width, width + MAX_TAIL_STEPS)):
            for step in tail:
                if not ((low <= first + step) & (first + step <= high)).any():
                    break
                found = term(step)
                total = np.logaddexp(total, found)
                if not (unfinished := found[0] > total[0] - NEGLIGIBLE).any():
                    break
            else:
                total = np.array([total[0], np.where(unfinished, np.nan, total[-1])])
        return total

    def _batch(
        self, fixed: np.ndarray, starts: np.ndarray, nodes: int, rng: np.random.Generator
    ) -> Estimate:
        log_density = self.integrand.given(fixed)

        def inner(listed: np.ndarray) -> Estimate:
            f = functools.partial(log_density, listed)
            if not len(starts):
                return f(starts)[None]  # a plain sum needs no second estimate
            if self._fitted:
                peak = climb(f, UnitPeak.at(starts, self._scales))
            else:
                peak = UnitPeak.at(np.broadcast_to(self._mean[:, None], starts.shape), self._scales)
            estimate = integrate(f, peak, nodes, rng)
            estimate[1, peak.rising] = np.nan
            return estimate

        return self._sum(inner)

    def _batches(self, count: int) -> Iterator[slice]:
        step = max(1, BATCH // len(self.units))
        return (slice(first, first + step) for first in range(0, count, step))

    @property
    def least_work(self) -> float:
        """For a draw, if every climb took one step."""
        size = len(self._scales)
        widths = (self.ranges.last - self.ranges.first + 1)[self.integrand.listed].max(1)
        return (
            self._work_of_node * widths.prod() * (1 + size * (size + 1) + self.nodes * bool(size))
        )

    @property
    def _work_of_node(self) -> float:
        placing = PLACING_WORK * len(self._scales)
        return self.integrand.kernel.work + NUMPY_WORK * len(self.units) + placing

    @np.errstate(all="ignore")
    def __call__(self, draws: Draws, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The logs, shaped (draws, units), and each unit's root mean square error."""
        fixed, starts = self.integrand.fixed_in(draws), self.integrand.coordinates_in(draws)
        starts = np.where(np.isfinite(starts), starts, self._mean[:, None])
        if (fixed != fixed[0]).any():
            return self._at_each_draw(fixed, starts, rng)
        # Every draw has the same integrals, so a few estimates of them can be averaged.
        step = max(1, len(fixed) // PILOT_DRAWS)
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
                logs[some], errors[some] = estimate[0], _errors(estimate)
            # A rare draw, as of a scale near zero, can be far harder than those of the pilot.
            worst = errors[rows].max(1)
            order = np.argsort(-worst)[: len(rows) // REFINEMENT if len(starts) else 0]
            rows = rows[order[worst[order] > ROUGH]]
            nodes *= REFINEMENT
        self.work = self._work_of_node * (integrand.evaluations - before) / len(fixed)
        return logs, np.sqrt(np.square(errors).mean(0))

    @np.errstate(all="ignore")
    def distances_to_rivals(self, draws: Draws, others: list[Draws]) -> np.ndarray:
        """How far off, on each coordinate, lie other peaks that climbs from `others` reach."""
        integrand = self.integrand
        distances = np.zeros(self._scales.shape)
        if not len(distances):
            return distances
        log_density = integrand.given(integrand.fixed_in(draws))
        starts = [integrand.coordinates_in(start) for start in (draws, *others)]
        rivals: list[tuple[np.ndarray, np.ndarray]] = []

        def inner(listed: np.ndarray) -> Estimate:
            f = functools.partial(log_density, listed)
            own, *found = (climb(f, UnitPeak.at(start, self._scales)) for start in starts)
            for peak in found:
                apart = np.minimum(own.distance_to(peak.centre), peak.distance_to(own.centre))
                mass = np.where(apart > RIVAL_DISTANCE, peak.height + peak.log_volume, -np.inf)
                rivals.append((mass, np.abs(peak.centre - own.centre)))
            return (own.height + own.log_volume)[None]

        total = self._sum(inner)[0]
        for mass, offsets in rivals:
            distances = np.fmax(
                distances, np.where(mass > total + RIVAL_LOG_SHARE, offsets, 0).max(1)
            )
        return distances


def _alike(round_: Round, ranges: Ranges) -> Iterator[np.ndarray]:
    """The units in groups with equal numbers of unknowns, less those that have too many."""
    graph, assignment = round_.graph, round_.assignment
    share = np.zeros(graph.size)  # of a coordinate, for each cell
    for random in graph.randoms:
        share[random.target] = dimension(random) / random.count if random.width > 1 else 1
    units, which = np.unique(assignment.units, return_inverse=True)
    is_listed = round_.is_listed[assignment.cells]
    widths = np.where(is_listed, (ranges.last - ranges.first + 1)[assignment.cells], 1)
    listed = np.bincount(which, is_listed)
    coordinates = np.rint(np.bincount(which, share[assignment.cells] * ~is_listed))
    log_settings = np.bincount(which, np.log(widths))
    feasible = (coordinates <= MAX_COORDINATES) & (log_settings <= math.log(MAX_SETTINGS))
    groups = distinct_rows([listed, coordinates], len(units))[0]
    for group in np.unique(groups[feasible]):
        yield units[feasible & (groups == group)]


def _other_starts(round_: Round, draws: Draws) -> list[Draws]:
    """The draws in another order, and the same ones with the round's unknowns from their priors."""
    graph = round_.graph
    proper = graph.mask([random for random in graph.randoms if random.draw is not None])
    kept = ~((round_.blankets != NONE) & proper)[draws.cells]
    from_prior = Draws(draws.cells[kept], draws.values[..., kept])
    return [Draws(draws.cells, np.roll(draws.values, 1, 1)), from_prior]


def plan_integrals(
    round_: Round,
    ranges: Ranges,
    observed: bool,
    pilot: Draws,
    tolerance: float,
    rng: np.random.Generator,
) -> Iterator[UnitIntegral]:
    """Integrals that cover the round's units, each with the fewest nodes that meet a tolerance.

    A unit that would cost too much is in none of them.
    """
    few = pilot.every(max(1, pilot.values.shape[1] // PILOT_DRAWS))
    others = _other_starts(round_, few)

    def integral_of(units: np.ndarray) -> UnitIntegral:
        return UnitIntegral(Integrand(round_, units, observed), ranges, pilot)

    def refined(integral: UnitIntegral, distances: np.ndarray) -> Iterator[UnitIntegral]:
        def part(mask: np.ndarray) -> UnitIntegral:
            made = integral if mask.all() else integral_of(integral.units[mask])
            made.nodes = integral.nodes
            if distances.any():
                made.cover(distances[:, mask])
            return made

        if distances.any():
            integral.nodes = NODES_FOR_SEVERAL_PEAKS
            integral.cover(distances)
        while True:
            met = integral(few, rng)[1] <= tolerance
            more = next((count for count in NODE_COUNTS if count > integral.nodes), math.inf)
            if integral.work > MAX_WORK_PER_DRAW:
                return
            if met.all() or integral.work * more / integral.nodes > MAX_WORK_PER_DRAW:
                yield integral
                return
            if met.mean() > 0.5:  # a few easy units are not worth a kernel of their own
                easy = part(met)
                easy.work = integral.work * met.mean()
                yield easy
                integral, distances = part(~met), distances[:, ~met]
            integral.nodes = int(more)

    for units in _alike(round_, ranges):
        whole = integral_of(units)
        if whole.least_work > MAX_WORK_PER_DRAW:
            continue
        distances = whole.distances_to_rivals(few, others)
        several = distances.any(0)
        for mask in (~several, several):
            if mask.any():
                integral = whole if mask.all() else integral_of(units[mask])
                yield from refined(integral, distances[:, mask])
