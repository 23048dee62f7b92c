"""Where the draws of a run lie, and the ways in which a point can be unlike them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.modes import Mode
from ppl.inference.mcmc.position import FEW_VALUES
from ppl.inference.mcmc.regions import RARE, Coverage, Region, heaviest
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.inference.mcmc.warmup import Warmup
from ppl.passes.clamps import Switch
from ppl.passes.potentials import value_range

FAR_FROM_A_MODE = 1.5  # standard deviations, between it and the mean of its draws
DRAWS_FOR_A_CHANCE = 12
MIN_DRAWS = 30  # that describe a region
SLOW_SWITCHING = 0.1  # changes, for each draw on the rarer side
MAX_WATCHED = 8  # rare values whose probability is followed along every scout's path


class Home:
    def __init__(self, warmup: Warmup, points: np.ndarray) -> None:
        self.warmup, self.sampler = warmup, warmup.sampler
        self.chains, self.cells = self.sampler.chains, self.sampler.position.cells
        self.coverage = Coverage(points)
        self.known = warmup.regions or self._by_mode(points)
        self.region = heaviest(self.known)

    def _by_mode(self, points: np.ndarray) -> list[Region]:
        """A region for each of the modes that the chains jumped between."""
        modes = self.warmup.modes
        if len(modes) < 2:
            return [self.sampler.region(points)]
        nearest = np.argmax([mode.log_density(points) for mode in modes], 0)
        often = np.flatnonzero(np.bincount(nearest) >= min(MIN_DRAWS, len(points) / len(modes)))
        return [self.sampler.region(points[nearest == k]) for k in often]

    @cached_property
    def survey_holds(self) -> bool:
        """Whether the draws lie as the survey's Gaussians say. If not, as when many latent values
        pull a joint peak away from the mass, its weights cannot dismiss a mode."""
        modes, size = self.warmup.modes, self.sampler.size

        def describes(mode: Mode, region: Region) -> bool:
            scale = region.scale[:size]
            near = abs(mode.centre - region.centre[:size]) < FAR_FROM_A_MODE * scale
            return bool(near.all() and (scale < 3 * mode.scale).all())

        return any(describes(mode, self.region) for mode in modes)

    def signs(self, points: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
        """For each point, the ways in which it is unlike the draws: those of `Coverage.lacks`; as
        a spike, which may lie in their midst but is far higher; as a new combination; and as a
        place where a rare value of a switch is the likely one."""
        draws, frozen = self.coverage.draws, self._combined
        spike = np.broadcast_to(heights > self.highest, len(points))
        unseen = [not (draws[:, frozen] == point[frozen]).all(1).any() for point in points]
        watched = self.rare[:MAX_WATCHED]
        switched = (self.chances(points, cell, value) > 0.5 for cell, value in watched)
        return np.column_stack([self.lacks(points), spike, unseen, *switched])

    @cached_property
    def summed_switches(self) -> dict[Switch, float]:
        """For each cell and value of the switches that are summed out, its chance at the draws."""
        plan, draws = self.sampler.plan, self.coverage.draws
        some_draws = draws[:: 1 + len(draws) // DRAWS_FOR_A_CHANCE]
        summed = np.setdiff1d(plan.clamps.switches, self.cells)
        chances = {}
        for random in sorted(plan.full.randoms, key=lambda random: random.count):
            for row in np.flatnonzero(np.isin(random.target, summed)):
                cell = int(random.target[row])
                low, high = (end[row] for end in value_range(random))
                for value in np.unique(np.linspace(low, high, FEW_VALUES).round()).tolist():
                    chances[cell, value] = float(self.chances(some_draws, cell, value).mean())
        return chances

    @cached_property
    def rare(self) -> list[Switch]:
        """The cells and values of summed switches that the draws seldom took."""
        return [switch for switch, chance in self.summed_switches.items() if not chance > 4 * RARE]

    def chances(self, points: np.ndarray, cell: int, value: float) -> np.ndarray:
        """Of a switch that is summed out: P(value | point) is the ratio of two densities."""
        sampler, state = self.sampler, self.chains[0].state
        with sampler.plan.clamps.only(state, None):
            free = sampler.at_points(sampler.height, points)[0]
        with sampler.plan.clamps.only(state, (cell, value)):
            held = sampler.at_points(sampler.height, points)[0]
        with np.errstate(invalid="ignore"):
            return np.exp(held - free)

    def by_slowest_switch(self) -> list[Region]:
        """The draws, which are in the order of their run, on each side of a switch that seldom
        changes; or nothing, if there is no such switch."""
        draws = self.coverage.draws
        for (cell, value), chance in self.summed_switches.items():
            if not 0 < chance < 1:
                continue
            likely = self.chances(draws, cell, value) > 0.5
            fewest = min(likely.sum(), (~likely).sum())
            if fewest >= MIN_DRAWS and np.diff(likely).sum() < SLOW_SWITCHING * fewest:
                return [self.sampler.region(draws[side]) for side in (likely, ~likely)]
        return []

    def lacks(self, points: np.ndarray) -> np.ndarray:
        """A value that is far from all draws can have a usual non-centred coordinate, when its
        scale is large too. So the values of such variables are compared as well."""
        lacking = self.coverage.lacks(points)
        if not len(self.sampler.position.non_centred):
            return lacking
        return np.column_stack([lacking, self._value_coverage.lacks(self._values_at(points))])

    @cached_property
    def _value_coverage(self) -> Coverage:
        return Coverage(self._values_at(self.coverage.draws))

    def _values_at(self, points: np.ndarray) -> np.ndarray:
        sampler = self.sampler
        return sampler.at_points(sampler.constrain, points, sampler.position.non_centred)[1]

    @cached_property
    def highest(self) -> float:
        heights = [region.log_densities for region in self.known]
        return max(own.max() + 2 * own.std() for own in heights) + 5

    @cached_property
    def frozen(self) -> np.ndarray:
        """The discrete columns that only hops change, so that each combination is a region."""
        if len(self.known) < 2:
            return NO_CELLS
        still = np.all([region.scale == 0 for region in self.known], 0)
        return np.flatnonzero(self.region.discrete & still)

    @cached_property
    def _combined(self) -> np.ndarray:
        """Those, unless hops have made new combinations of them, and so can make any."""
        combinations = np.unique(self.coverage.draws[:, self.frozen], axis=0)
        return self.frozen if len(combinations) <= len(self.known) else NO_CELLS

    def promise(self, point: np.ndarray, height: float) -> float:
        """In each cell a region may be as wide as it is far away, or as its curvature allows."""
        home, usual = self.region, self.region.log_densities
        spread = np.maximum(home.scale, np.where(home.discrete, 0.3, 1e-300))
        widths = 2 * abs(point - home.centre) / spread
        widths[: self.sampler.size] = np.fmax(widths[: self.sampler.size], 2 * self.widening(point))
        room = np.log(widths[widths > 6]).sum()
        return float(height - usual.mean() + 3 * usual.std() + 2 + room)

    def widening(self, point: np.ndarray) -> np.ndarray:
        """For each coordinate, how much wider the density's curvature is here than at home."""
        if not self.sampler.by_gradient:
            return np.ones(self.sampler.size)
        with np.errstate(all="ignore"):
            ratios = np.sqrt(self._usual_stiffness / self._stiffness(point))
        return np.clip(np.nan_to_num(ratios, nan=1), 1e-6, 1e6)

    @cached_property
    def _usual_stiffness(self) -> np.ndarray:
        return self._stiffness(self.region.points[-1])

    def _stiffness(self, point: np.ndarray) -> np.ndarray:
        """The size of each row of the Hessian, from how the gradient answers random nudges."""
        sampler, chain, size = self.sampler, self.chains[0], self.sampler.size
        points, saved = np.tile(point, (5, 1)), chain.state[self.cells]
        signs = np.random.default_rng(0).choice([-1, 1], (4, size))  # the same at every point
        points[1:, :size] += 1e-4 * self.region.scale[:size] * signs
        slopes = replay(sampler.gradient, chain, self.cells, points, sampler.coordinates, True)[1]
        chain.state[self.cells] = saved
        with np.errstate(all="ignore"):
            return np.sqrt(np.square(slopes[1:] - slopes[0]).mean(0))
