"""All the chains sample around a candidate, so that its mass can be estimated."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.adaptation import Adaptation
from ppl.inference.mcmc.missed_mass.funnel_necks import log_mass_ceiling
from ppl.inference.mcmc.missed_mass.probe_chains import (
    MAX_PROBES,
    PROBE_OVERHEAD,
    CandidateRegion,
    ProbeChains,
)
from ppl.inference.mcmc.missed_mass.rounding_spikes import RoundingSpikes
from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.mcmc.regions import Region
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler


class ExplorationStage(NamedTuple):
    tuning_sweeps: int
    rounds: int


STAGES = ExplorationStage(40, rounds=1), ExplorationStage(100, rounds=6)
ROUND_SWEEPS = 25  # after which chains that have left the region are put back
HOPELESS_LOG_MASS = -25.0  # so far below the draws that the first stage can tell
TREE_DEPTH = 6  # low, since the metric is a guess and a region's shape is needed only roughly
MIN_DIFFERENCES = 0.3  # the share of a candidate's differences that a point inside it has too
MIN_SHARE_INSIDE = 0.25  # of the draws, for there to be a region at all
MIN_SHARE_IF_ISOLATED = 0.9  # of the draws; with fewer inside, local steps lead out of it
COMPARED_POINTS = 20  # of a new region, to tell whether it is a known one
MIN_EXPLORED = 6  # candidates, if there are as many
BUDGET = 4e8  # for more than those
OVERHEAD = 30 * PROBE_OVERHEAD  # the work in Python of exploring one


def regions_that_matter(probes: ProbeChains, candidates: Sequence[CandidateRegion]) -> list[Region]:
    """The distinct regions of the candidates, without those that hold next to no mass."""
    if not candidates:
        return []
    spikes = RoundingSpikes(probes.reference)
    explored: list[Region] = []

    def is_explored(path: np.ndarray) -> bool:
        return any(region.coverage.covers_path(path) for region in explored)

    tries_left = _affordable(probes.sampler)
    for candidate in _best_first(candidates):
        if tries_left == 0:
            break
        if is_explored(candidate.path) or spikes.contain(candidate.path[-1]):
            continue
        tries_left -= 1
        region = _Exploration(probes, candidate).run()
        if region is None or spikes.contain(region.points[-1]):
            continue
        if not is_explored(region.points[:: 1 + len(region.points) // COMPARED_POINTS]):
            explored.append(region)
    main_region = probes.reference.main_region
    return [r for r in explored if r.cellwise or not r.is_negligible_beside(main_region)]


def _affordable(sampler: Sampler) -> int:
    sweeps = sum(stage.tuning_sweeps + stage.rounds * ROUND_SWEEPS for stage in STAGES)
    work = len(sampler.chains) * sweeps * sampler.sweep_work + OVERHEAD
    return int(np.clip(BUDGET / work, MIN_EXPLORED, MAX_PROBES))


def _best_first(candidates: Sequence[CandidateRegion]) -> list[CandidateRegion]:
    """Cellwise ones first; then by mass and by density in turn, since the estimate of a distant
    one's mass is generous."""
    by_mass = sorted(candidates, key=lambda candidate: -candidate.max_log_mass)
    by_density = sorted(candidates, key=lambda candidate: -candidate.log_density)
    in_turn = dict.fromkeys(candidate for pair in zip(by_mass, by_density) for candidate in pair)
    return sorted(in_turn, key=lambda candidate: not candidate.cellwise)


class _Exploration:
    def __init__(self, probes: ProbeChains, candidate: CandidateRegion) -> None:
        self.candidate = candidate
        self.reference = probes.reference
        self.sampler = probes.sampler
        self.cells = self.sampler.position.cells
        self.last_inside = np.tile(candidate.path[-1], (len(self.sampler.chains), 1))

    def run(self) -> Region | None:
        """Draws from the region, by local steps tuned to it; or None if the chains leave it."""
        sampler = self.sampler
        with ExitStack() as stack:
            for chain in sampler.chains:
                stack.enter_context(sampler.plan.clamps.only(chain.state, self.candidate.held))
            stack.enter_context(sampler.using(block_moves=[], hops=[]))
            self._place_chains()
            return self._run_stages(self._local_nuts())

    def _local_nuts(self) -> Nuts | None:
        if not self.sampler.by_gradient:
            return None
        scale = self.reference.main_region.scale[: self.sampler.size]
        scale = scale * self.reference.width_ratios(self.candidate.path[-1])
        nuts = Nuts(self.sampler)
        nuts.max_tree_depth = TREE_DEPTH
        nuts.set_metric(np.where(scale > 0, scale, 1))  # draws that never moved give no guess
        return nuts

    def _run_stages(self, nuts: Nuts | None) -> Region | None:
        cellwise, main = self.candidate.cellwise, self.reference.main_region
        for stage in STAGES:
            if nuts:
                Adaptation(nuts, recentre=False).run(stage.tuning_sweeps, self._put_back)
            points = np.concatenate([self._run_round() for _ in range(stage.rounds)])
            is_inside = self._is_inside(points)
            if is_inside.mean() < MIN_SHARE_INSIDE:
                return None
            region = self.sampler.region(points[is_inside])
            region = replace(region, ceiling=log_mass_ceiling(self.sampler, region, main))
            if not cellwise and region.log_mass_over(main) < HOPELESS_LOG_MASS:
                break
        isolated = bool(is_inside.mean() > MIN_SHARE_IF_ISOLATED)
        return replace(region, isolated=isolated, cellwise=cellwise and isolated)

    def _run_round(self) -> np.ndarray:
        self._put_back()
        return np.concatenate(self.sampler.trace(ROUND_SWEEPS))

    def _is_inside(self, points: np.ndarray) -> np.ndarray:
        if self.candidate.held is not None:
            return self.reference.is_likely(points, self.candidate.held)
        density, chain = self.sampler.cheapest_density, self.sampler.chains[0]
        log_densities, _ = replay(density, chain, self.cells, points, NO_CELLS)
        differences = self.reference.differences(points, log_densities)
        return differences[:, self.candidate.differences].mean(1) > MIN_DIFFERENCES

    def _put_back(self) -> None:
        """Return each chain that has left the region to where it was last seen inside."""
        points = np.array([chain.state[self.cells] for chain in self.sampler.chains])
        is_inside = self._is_inside(points)
        self.last_inside[is_inside] = points[is_inside]
        self._place_chains()

    def _place_chains(self) -> None:
        for chain, point in zip(self.sampler.chains, self.last_inside):
            chain.state[self.cells] = point
