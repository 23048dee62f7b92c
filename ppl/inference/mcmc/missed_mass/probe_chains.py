"""Probes are short chains from chosen starts. One that stays away has found a candidate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.inference.mcmc.draw_coverage import MOST_OF_A_PATH
from ppl.inference.mcmc.missed_mass.probe_moves import ProbeMoves
from ppl.inference.mcmc.missed_mass.reference_draws import ReferenceDraws
from ppl.inference.mcmc.regions import MAX_LOG_MASS_GAP
from ppl.inference.optimise.modes import optimise
from ppl.native.library import Chain
from ppl.passes.clamps import Switch
from ppl.quick_dataclass import dataclass

BUDGET_SHARE = 0.1  # of the run's work, that each kind of start may take
MIN_BUDGET = 2e6  # that it may take in any case
MIN_PROBES = 8  # of a kind
MAX_PROBES = 24  # these find a basin that holds a fifth of the starts in 99.5% of runs
PROBE_OVERHEAD = 4e5  # the work in Python of starting and judging one
# Stretches of sweeps. After each, the probes that have come back to the draws are done.
SETTLING = 2, 6  # by local steps alone
STAYING = 16, 16  # by all moves; a region that is left sooner is entered often enough to be weighed
MAX_ITERATIONS = 100  # of an optimisation, which need only reach a basin
USUAL_ITERATIONS = 25  # for foreseeing its work


@dataclass(frozen=True, eq=False)
class CandidateRegion:
    """Where a probe stayed."""

    path: np.ndarray  # its last few points
    differences: np.ndarray  # which of `ReferenceDraws.differences` set it apart
    max_log_mass: float  # a generous estimate, over the mass of the draws
    log_density: float  # at its last point
    cellwise: bool = False  # as in `Region`
    held: Switch | None = None  # a summed switch, and the value that is likely only here

    @property
    def may_matter(self) -> bool:
        return self.cellwise or self.max_log_mass > -MAX_LOG_MASS_GAP


class ProbeChains:
    def __init__(self, reference: ReferenceDraws, moves: ProbeMoves, run_work: float) -> None:
        self.reference = reference
        self.moves = moves
        self.warmup = reference.warmup
        self.sampler = reference.sampler
        self.budget = max(MIN_BUDGET, BUDGET_SHARE * run_work)
        self.stuck = 0  # probes that have settled and not come back

    def affordable(self, sweeps: int) -> int:
        """How many probes to start, if each takes an optimisation and so many sweeps."""
        return int(np.clip(self.budget / self.work_of(sweeps), MIN_PROBES, MAX_PROBES))

    def work_of(self, sweeps: int) -> float:
        sampler = self.sampler
        optimising = USUAL_ITERATIONS * sampler.gradient.work if sampler.by_gradient else 0.0
        return sweeps * sampler.sweep_work + optimising

    def reset(self) -> None:
        """Put each chain at one of the draws."""
        for chain in self.sampler.chains:
            point = self.reference.main_region.random_point(chain.rng)
            chain.state[self.sampler.position.cells] = point

    def optimise(self, chain: Chain) -> None:
        """Only as high as the draws are, since the joint mode of a hierarchy has no mass."""
        sampler = self.sampler
        if sampler.by_gradient:
            goal = self.reference.main_region.log_densities.mean()
            optimise(
                sampler.gradient, chain, sampler.first, sampler.size, MAX_ITERATIONS, goal=goal
            )

    def from_points(
        self, points: Sequence[np.ndarray], cellwise: bool = False
    ) -> Iterator[CandidateRegion]:
        chains = self.sampler.chains
        for first in range(0, len(points), len(chains)):
            self.reset()
            batch = points[first : first + len(chains)]
            for chain, point in zip(chains, batch):
                chain.state[self.sampler.position.cells] = point
            yield from self.run(range(len(batch)), cellwise)

    def run(self, started: Sequence[int], cellwise: bool = False) -> list[CandidateRegion]:
        """Run the chains with these numbers, and see which stay away from the draws."""
        self.moves.restart_step_size()
        candidates: list[CandidateRegion] = []
        for stage, sweeps in enumerate((*SETTLING, *STAYING)):
            is_settling = stage < len(SETTLING)
            self.warmup.align_chains()
            with self.sampler.running_only(started):
                paths = self.moves.trace(sweeps, local=is_settling)[:, sweeps // 2 :]
            away = {}
            for number in started:
                candidate = self._candidate(number, paths[number], is_settling, cellwise)
                if candidate and stage == len(SETTLING):
                    self.stuck += 1
                if candidate and candidate.may_matter:
                    away[number] = candidate
            started, candidates = list(away), list(away.values())
            if not started:
                break
        return candidates

    def _candidate(
        self, number: int, path: np.ndarray, is_settling: bool, cellwise: bool
    ) -> CandidateRegion | None:
        """None if the probe's path is like the draws."""
        log_density = self.sampler.cheapest_density(self.sampler.chains[number])
        differences = self.reference.differences(path, log_density).mean(0) > MOST_OF_A_PATH
        if not differences.any():
            return None
        max_log_mass = math.inf  # while its density is still rising
        if not is_settling:
            max_log_mass = self.reference.max_log_mass(path[-1], log_density)
        return CandidateRegion(path, differences, max_log_mass, log_density, cellwise)
