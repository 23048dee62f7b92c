"""Choosing the integrals of a round: a few pilot draws find how many nodes each unit needs, and
whether it has more than one peak."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.distributions.transforms import dimension
from ppl.inference.answer import Draws
from ppl.inference.pointwise.integrand import Integrand, IntegrationRound
from ppl.inference.pointwise.ownership import NONE
from ppl.inference.pointwise.unit_integrals import (
    FEW_DRAWS,
    MIN_NODES,
    DiscreteRanges,
    UnitIntegral,
)
from ppl.ir.grouping import distinct_rows

NODE_COUNTS = (MIN_NODES, 16, 32, 128, 512, 2048)  # tried in turn, until the error is small
NODES_FOR_SEVERAL_PEAKS = 512  # at the least; fewer could step over a narrow one unawares
MAX_COMBINATIONS = 2000  # of the values of a unit's listed unknowns
WIDE_TOLERANCE = 0.05  # in many coordinates the error falls only as the root of the nodes
MAX_WORK_PER_DRAW = 4e7  # about 40 s for 1,000 draws
MAX_CLUSTERS_WORK_PER_DRAW = 1.2e8  # leaving groups out is asked for, so it may take longer
MIN_EASY_SHARE = 0.5  # of the units; fewer easy ones are not worth a kernel of their own


class QuadraturePlanner:
    """Without `observed`, the integrals leave out each unit's own observation."""

    def __init__(
        self,
        round_: IntegrationRound,
        ranges: DiscreteRanges,
        observed: bool,
        pilot: Draws,
        tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        self.round = round_
        self.ranges = ranges
        self.observed = observed
        self.pilot = pilot
        self.tolerance = tolerance
        self.rng = rng
        are_clusters = round_.graph.units.are_clusters
        self.max_work = MAX_CLUSTERS_WORK_PER_DRAW if are_clusters else MAX_WORK_PER_DRAW
        self.few_draws = pilot.every(max(1, pilot.values.shape[1] // FEW_DRAWS))

    def integrals(self) -> Iterator[UnitIntegral]:
        """They cover the round's units, each with the fewest nodes that meet the tolerance.

        A unit that would cost too much is in none of them.
        """
        starts = self._other_starts()
        for units in self._groups_of_like_units():
            integral = self._integral_of(units)
            if integral.least_work > self.max_work:
                continue
            distances = integral.distances_to_other_peaks(self.few_draws, starts)
            has_several_peaks = distances.any(0)
            for mask in (~has_several_peaks, has_several_peaks):
                if mask.any():
                    part = integral if mask.all() else self._integral_of(units[mask])
                    yield from self._refined(part, distances[:, mask])

    def _integral_of(self, units: np.ndarray) -> UnitIntegral:
        return UnitIntegral(Integrand(self.round, units, self.observed), self.ranges, self.pilot)

    def _groups_of_like_units(self) -> Iterator[np.ndarray]:
        """The units in groups with equal numbers of unknowns, less those that have too many."""
        graph = self.round.graph
        cells = self.round.assignment.cells
        coordinates_per_cell = np.zeros(graph.size)  # under 1 in a simplex or a matrix
        for random in graph.randoms:
            share = dimension(random) / random.count if random.width > 1 else 1
            coordinates_per_cell[random.target] = share
        is_listed = self.round.is_listed[cells]
        value_counts = np.where(is_listed, (self.ranges.last - self.ranges.first + 1)[cells], 1)

        units, unit_of_cell = np.unique(self.round.assignment.units, return_inverse=True)
        listed = np.bincount(unit_of_cell, is_listed)
        coordinates = np.rint(np.bincount(unit_of_cell, coordinates_per_cell[cells] * ~is_listed))
        log_combinations = np.bincount(unit_of_cell, np.log(value_counts))
        is_feasible = log_combinations <= math.log(MAX_COMBINATIONS)
        groups = distinct_rows([listed, coordinates], len(units))[0]
        for group in np.unique(groups[is_feasible]):
            yield units[is_feasible & (groups == group)]

    def _other_starts(self) -> list[Draws]:
        """The draws in another order; and the same, with the round's unknowns from their priors."""
        graph = self.round.graph
        draws = self.few_draws
        is_proper = graph.mask([random for random in graph.randoms if random.draw is not None])
        # An unknown that draws lack is drawn from its prior when they are completed.
        kept = ~((self.round.blankets != NONE) & is_proper)[draws.cells]
        from_prior = Draws(draws.cells[kept], draws.values[..., kept])
        return [Draws(draws.cells, np.roll(draws.values, 1, axis=1)), from_prior]

    def _refined(self, integral: UnitIntegral, distances: np.ndarray) -> Iterator[UnitIntegral]:
        """Add nodes until every unit meets the tolerance, or more would cost too much."""
        if distances.any():
            integral.nodes = NODES_FOR_SEVERAL_PEAKS
            integral.cover(distances)
        tolerance = max(self.tolerance, WIDE_TOLERANCE) if integral.is_wide else self.tolerance
        while True:
            _, errors = integral(self.few_draws, self.rng)
            if integral.work > self.max_work:
                return
            is_met = errors <= tolerance
            more = next((count for count in NODE_COUNTS if count > integral.nodes), math.inf)
            if is_met.all() or integral.work * more / integral.nodes > self.max_work:
                yield integral
                return
            if is_met.mean() > MIN_EASY_SHARE:
                yield integral.part(is_met)
                integral = integral.part(~is_met)
            integral.nodes = int(more)
