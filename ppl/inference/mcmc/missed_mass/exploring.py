"""All chains explore the place of a find, so that its mass can be estimated."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.missed_mass.scouts import MAX_SCOUTS, PYTHON_WORK, Errand, Find
from ppl.inference.mcmc.regions import Region
from ppl.inference.mcmc.sampler import NO_CELLS

EXPLORING = (40, 1), (100, 6)  # a glance and then a good look: sweeps of tuning, and rounds
ROUND = 25  # sweeps, after which chains that have left a region are put back
HOPELESS = 25.0  # in log mass: so far below the draws that a glance can tell
EXPLORED_SWEEPS = sum(tuning + rounds * ROUND for tuning, rounds in EXPLORING)
MIN_EXPLORED = 6  # regions, if there are as many
EXPLORING_WORK = 4e8  # for more than those


def _best_first(finds: Sequence[Find]) -> list[Find]:
    """By promise and by height in turn, since the promise of a distant place is generous."""
    promising = sorted(finds, key=lambda find: -find.promise)
    high = sorted(finds, key=lambda find: -find.height)
    in_turn = dict.fromkeys(find for pair in zip(promising, high) for find in pair)
    return sorted(in_turn, key=lambda find: not find.piecemeal)


class Explorer(Errand):
    def weighty(self, finds: Sequence[Find]) -> list[Region]:
        """The regions of the finds, without those that hold next to no mass."""
        explored: list[Region] = []
        rivals, tries, survey = [], 0, self.warmup.survey

        def is_explored(path: np.ndarray) -> bool:
            return any(not region.coverage.lacks_path(path).any() for region in explored)

        for find in _best_first(finds):
            if tries == self._most_explored or is_explored(find.path):
                continue
            smooth = not (find.piecemeal or find.held or self.warmup.stepped)
            may_dismiss = smooth and self.home.survey_holds
            if survey and may_dismiss and survey.lies_in_a_light_mode(find.path):
                continue
            tries += 1
            with ExitStack() as holding:
                for chain in self.chains:
                    holding.enter_context(self.sampler.plan.clamps.only(chain.state, find.held))
                region = self._explore(find)
            if region is None or is_explored(region.points[:: 1 + len(region.points) // 20]):
                continue
            explored.append(region)
            if region.piecemeal or not region.is_negligible_beside(self.home.region):
                rivals.append(region)
        return rivals

    @property
    def _most_explored(self) -> int:
        work = len(self.chains) * EXPLORED_SWEEPS * self.sampler.sweep_work + 30 * PYTHON_WORK
        return int(np.clip(EXPLORING_WORK / work, MIN_EXPLORED, MAX_SCOUTS))

    def _explore(self, find: Find) -> Region | None:
        """Draws from the region, by steps tuned to it; or None if the chains will not stay."""
        sampler = self.sampler
        inside = np.tile(find.path[-1], (len(self.chains), 1))

        def is_inside(points: np.ndarray) -> np.ndarray:
            if find.held is not None:
                return self.home.chances(points, *find.held) > 0.5
            heights = replay(sampler.height, self.chains[0], self.cells, points, NO_CELLS)[0]
            return self.home.signs(points, heights)[:, find.signs].mean(1) > 0.3

        def put_back() -> None:
            points = np.array([chain.state[self.cells] for chain in self.chains])
            stayed = is_inside(points)
            inside[stayed] = points[stayed]
            for chain, point in zip(self.chains, inside):
                chain.state[self.cells] = point

        for chain, point in zip(self.chains, inside):
            chain.state[self.cells] = point
        trails: list[np.ndarray] = []
        scale = self.home.region.scale[: sampler.size] * self.home.widening(find.path[-1])
        with self.warmup.elsewhere(scale, put_back) as tune:
            for tuning, rounds in EXPLORING:
                tune(tuning)
                trails.clear()
                for _ in range(rounds):
                    put_back()
                    trails.append(np.concatenate(sampler.trail(ROUND)))
                points = np.concatenate(trails)
                stayed = is_inside(points)
                if stayed.mean() < 0.25:
                    return None
                region = sampler.region(points[stayed])
                if not find.piecemeal and region.log_mass_over(self.home.region) < -HOPELESS:
                    break
        sealed = bool(stayed.mean() > 0.9)
        return region.marked(sealed=sealed, piecemeal=find.piecemeal and sealed)
