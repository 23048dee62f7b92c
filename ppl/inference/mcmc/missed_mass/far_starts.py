"""Starts that owe nothing to the draws: known optima, discarded runs, and fresh draws."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.missed_mass.probe_chains import (
    MAX_PROBES,
    MIN_PROBES,
    PROBE_OVERHEAD,
    SETTLING,
    STAYING,
    CandidateRegion,
    ProbeChains,
)
from ppl.inference.mcmc.regions import MAX_LOG_MASS_GAP
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.inference.optimise.modes import MAX_MODES, maximise_likelihood
from ppl.native.library import Chain

MIN_STUCK_SHARE = 0.2  # of the probes, for the density to count as rugged, and more to be started
RUGGED_BUDGET = 2e8  # for those
# Where gradients cannot show the way, the best of many starts are picked.
MAX_STARTS = 8000
CELL_WORK = 50  # of comparing one cell of a start with the draws
MAX_WORK_TO_REPAIR = 2000  # of a density, for every probe to search for a valid start
# The probes of each cycle that first optimise the likelihood alone: one in each batch of four.
LIKELIHOOD_TURNS, CYCLE = (1, 4), 8


class FarStarts:
    def __init__(self, probes: ProbeChains) -> None:
        self.probes = probes
        self.reference = probes.reference
        self.warmup = probes.warmup
        self.sampler = probes.sampler
        self.starter = probes.warmup.starter

    def candidates(self, earlier_points: Sequence[np.ndarray]) -> Iterator[CandidateRegion]:
        yield from self.probes.from_points(self._unvisited_optima())
        yield from self.probes.from_points(self._abandoned(earlier_points))
        yield from self._from_fresh_starts()

    def _unvisited_optima(self) -> list[np.ndarray]:
        """Lesser modes, which jumps may fail to weigh, and optima that have no Gaussian."""
        reference = self.reference
        search = self.warmup.mode_search
        if search is None or not search.modes:
            return []
        modes = search.modes if reference.modes_describe_draws else [*search.modes, *search.light]
        optima = [(mode.centre, mode.value) for mode in modes]
        optima += [(optimum.point, optimum.value) for optimum in search.non_smooth]
        points = []
        for point, log_density in optima:
            may_matter = reference.max_log_mass(point, log_density) > -MAX_LOG_MASS_GAP
            if may_matter and reference.lacks(point[None]).any():
                points.append(point)
        return points[:MAX_MODES]

    def _abandoned(self, earlier_points: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Chains that disagreed may have come to agree by losing a region."""
        if not earlier_points:
            return []
        points = np.array(earlier_points)
        abandoned = points[self.reference.lacks(points).any(1)]
        return list(abandoned[:: 1 + len(abandoned) // MIN_PROBES])

    @property
    def _may_be_rugged(self) -> bool:
        return self.warmup.is_discontinuous or bool(self.sampler.plan.discrete)

    def _from_fresh_starts(self) -> Iterator[CandidateRegion]:
        """More are started for as long as many get stuck on their way to the draws."""
        probes, chains = self.probes, self.sampler.chains
        is_smooth = not (self.warmup.is_discontinuous or self.starter.has_searched)
        if self.reference.modes_describe_draws and is_smooth:
            return  # the search for modes has made such starts
        sweeps = sum(SETTLING) + STAYING[0]
        usual_count = max_count = probes.affordable(sweeps)
        if self.warmup.is_discontinuous:
            yield from probes.from_points(self._best_of_many_starts(usual_count))
        if self._may_be_rugged:
            work = probes.work_of(sweeps) + PROBE_OVERHEAD
            max_count = max(usual_count, int(RUGGED_BUDGET / work))

        probes.stuck = 0
        for done in range(0, max_count, len(chains)):
            if done >= usual_count and probes.stuck < MIN_STUCK_SHARE * done:
                break
            probes.reset()
            started = [k for k, chain in enumerate(chains) if self._start(chain, done + k)]
            yield from probes.run(started)

    def _start(self, chain: Chain, number: int) -> bool:
        """Give a probe a fresh start, of the kind whose turn it is. False if none is valid."""
        sampler = self.sampler
        batch = number // len(sampler.chains)
        is_cheap = sampler.cheapest_density.work < MAX_WORK_TO_REPAIR and number < MAX_PROBES
        may_repair = batch == 0 or (self.starter.has_searched and is_cheap)
        saved = chain.state[sampler.position.cells]
        if self.starter.start(chain, batch + number, may_repair, in_tails=True) == -math.inf:
            chain.state[sampler.position.cells] = saved
            return False
        if number % CYCLE in LIKELIHOOD_TURNS and sampler.by_gradient:
            maximise_likelihood(sampler, chain)
        # Optimising fits the continuous values to discrete ones that are only guesses, so then
        # every other batch goes without.
        if not self._may_be_rugged or batch % 2:
            self.probes.optimise(chain)
        return True

    def _best_of_many_starts(self, count: int) -> list[np.ndarray]:
        """The highest of those that lie where no draw does."""
        sampler = self.sampler
        chain, cells = sampler.chains[0], sampler.position.cells
        work = self.starter.kernel.work + sampler.cheapest_density.work + CELL_WORK * len(cells)
        starts = int(np.clip(self.probes.budget / work, count, MAX_STARTS))
        points = self.starter.scattered(chain, starts, cells)
        log_densities, _ = replay(sampler.cheapest_density, chain, cells, points, NO_CELLS)
        rows = np.flatnonzero(np.isfinite(log_densities) & self.reference.lacks(points).any(1))
        highest = rows[np.argsort(-log_densities[rows], kind="stable")[:count]]
        return list(points[highest])
