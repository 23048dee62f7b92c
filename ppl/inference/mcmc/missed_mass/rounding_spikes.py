"""Spikes of density that are there only because the data were rounded.

Rounding makes ties, and a component of a mixture that shrinks onto tied values has unbounded
density. But a value that was recorded to the nearest d has a probability of at most 1, and so a
density of at most 1 / d. A region that matters only by passing that limit is no finding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.certificate import InterpretedProgram
from ppl.inference.mcmc.missed_mass.reference_draws import ReferenceDraws
from ppl.inference.mcmc.regions import MAX_LOG_MASS_GAP
from ppl.ir.interpreter import evaluate
from ppl.ir.statements import Table
from ppl.native.library import Chain

MIN_EXCESS = 1.0  # of a log density over the limit: a normal's sd is then under d / 7


class RoundingSpikes:
    def __init__(self, reference: ReferenceDraws) -> None:
        self.reference = reference
        self.sampler = reference.sampler
        self.tied = list(_tied_observations(self.sampler.plan.bound))

    def contain(self, point: np.ndarray) -> bool:
        """Whether the point would be negligible if no tied value had a density above 1 / d."""
        if not self.tied:
            return False
        sampler = self.sampler
        chain = sampler.scratch_chain()
        chain.state[sampler.position.cells] = point
        log_density = sampler.cheapest_density(chain)
        excess = self._excess(chain)
        if not MIN_EXCESS < excess.max() < math.inf:
            return False
        # Widening the component to d takes off every excess. Its scale's Jacobian gives one back.
        within_the_limit = log_density - excess.sum() + excess.max()
        return within_the_limit < self.reference.main_region.log_densities.mean() - MAX_LOG_MASS_GAP

    def _excess(self, chain: Chain) -> np.ndarray:
        """For each row of the observations with ties, how far its log density is over -log d."""
        plan = self.sampler.plan
        self.sampler.constrain(chain)
        for _, statements in self.sampler.redraws:
            InterpretedProgram(plan.full.program(statements))(chain)
        excesses = []
        for table, resolution in self.tied:
            *definitions, _ = plan.written.program([table])
            InterpretedProgram(definitions)(chain)
            excesses.append(evaluate(table.expr, chain.state, table.count) + math.log(resolution))
        return np.fmax(np.concatenate(excesses), 0)


def _tied_observations(bound: Bound) -> Iterator[tuple[Table, float]]:
    """Each continuous observation with ties, and its d: the least gap between distinct values."""
    for observation in bound.observations:
        stored = bound.variables.get(observation.table.origin.name)
        if stored is None or observation.discrete or observation.joint:
            continue
        distinct = np.unique(stored.known[observation.offsets])
        if 1 < len(distinct) < len(observation.offsets):
            yield observation.table, float(np.diff(distinct).min())
