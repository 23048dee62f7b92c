"""Where the draws of a run lie, and the ways in which a point can be unlike them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.draw_coverage import RARE, Coverage
from ppl.inference.mcmc.position import FEW_VALUES
from ppl.inference.mcmc.regions import Region, heaviest
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.inference.mcmc.warmup import Warmup
from ppl.inference.optimise.modes import Mode
from ppl.passes.clamps import Switch
from ppl.passes.finite_domains import value_range

MIN_DRAWS = 30  # that describe a region
# A mode describes the draws if it is within this many of their sd from their mean,
MAX_MODE_DISTANCE = 1.5
MAX_MODE_NARROWNESS = 3  # and they are no more than this many times as wide.
RARE_VALUE = 4 * RARE  # the probability below which a discrete value counts as seldom taken
DRAWS_FOR_A_PROBABILITY = 12  # over which that of a summed switch is averaged
MAX_SLOW_SWITCHING = 0.1  # changes of a switch, for each draw on its rarer side
MAX_WATCHED = 8  # rare values whose probability is followed along every probe's path
SPIKE_MARGIN = 5  # in log density, above the highest draw and two sd
MIN_WIDTH_RATIO = 6  # of a column, to count towards a candidate's volume; less may be chance
MIN_DISCRETE_SCALE = 0.3  # so that a change of one, in a cell that never changed, just counts
# A probe's last point is one draw, which may be low for its region by so many sd and log units.
LOW_DRAW_SDS, LOW_DRAW_MARGIN = 3, 2
CURVATURE_PROBES = 4  # random directions
CURVATURE_STEP = 1e-4  # in standard deviations
MAX_WIDTH_RATIO = 1e6  # stands for that of a level direction, which is infinite


class ReferenceDraws:
    def __init__(self, warmup: Warmup, points: np.ndarray) -> None:
        self.warmup = warmup
        self.sampler = warmup.sampler
        self.points = points
        self.coverage = Coverage(points)
        self.regions = warmup.regions or self._split_by_mode()
        self.main_region = heaviest(self.regions)

    # The regions of the draws

    def _split_by_mode(self) -> list[Region]:
        """A region for each of the modes that the chains jumped between."""
        modes, points = self.warmup.modes, self.points
        if len(modes) < 2:
            return [self.sampler.region(points)]
        nearest = np.argmax([mode.log_density(points) for mode in modes], 0)
        visited = np.flatnonzero(np.bincount(nearest) >= min(MIN_DRAWS, len(points) / len(modes)))
        return [self.sampler.region(points[nearest == k]) for k in visited]

    def split_by_slow_switch(self) -> list[Region]:
        """The draws, which are in the order of their run, on each side of a switch that seldom
        changes; or nothing, if there is no such switch."""
        for switch, probability in self.summed_switches.items():
            if not 0 < probability < 1:
                continue
            is_on = self.is_likely(self.points, switch)
            rarer_side = min(is_on.sum(), (~is_on).sum())
            changes = np.diff(is_on).sum()
            if rarer_side >= MIN_DRAWS and changes < MAX_SLOW_SWITCHING * rarer_side:
                return [self.sampler.region(self.points[side]) for side in (is_on, ~is_on)]
        return []

    @cached_property
    def modes_describe_draws(self) -> bool:
        """Whether the draws lie as a mode's Gaussian says. If not, as when many latent values pull
        a joint mode away from the mass, the modes' weights cannot dismiss one."""
        centre = self.main_region.centre[: self.sampler.size]
        scale = self.main_region.scale[: self.sampler.size]

        def describes(mode: Mode) -> bool:
            is_near = abs(mode.centre - centre) < MAX_MODE_DISTANCE * scale
            return bool(is_near.all() and (scale < MAX_MODE_NARROWNESS * mode.scale).all())

        return any(map(describes, self.warmup.modes))

    # Switches that are summed out, and so have no draws

    def probabilities(self, points: np.ndarray, switch: Switch) -> np.ndarray:
        """P(the cell has the value | point), as the ratio of two densities."""
        clamps = self.sampler.plan.clamps
        state = self.sampler.chains[0].state
        with clamps.only(state, None):
            summed = self.sampler.log_densities(points)
        with clamps.only(state, switch):
            held = self.sampler.log_densities(points)
        with np.errstate(invalid="ignore"):
            return np.exp(held - summed)

    def is_likely(self, points: np.ndarray, switch: Switch) -> np.ndarray:
        return self.probabilities(points, switch) > 0.5

    @cached_property
    def summed_switches(self) -> dict[Switch, float]:
        """The probability of each cell and value. Small arrays come first."""
        plan = self.sampler.plan
        some_points = self.points[:: 1 + len(self.points) // DRAWS_FOR_A_PROBABILITY]
        summed = np.setdiff1d(plan.clamps.switches, self.sampler.position.cells)
        switches: list[Switch] = []
        for random in sorted(plan.full.randoms, key=lambda random: random.count):
            for row in np.flatnonzero(np.isin(random.target, summed)):
                lower, upper = value_range(random)
                values = np.unique(np.linspace(lower[row], upper[row], FEW_VALUES).round())
                switches += [(int(random.target[row]), value) for value in values.tolist()]
        return {s: float(self.probabilities(some_points, s).mean()) for s in switches}

    @cached_property
    def rare_switches(self) -> list[Switch]:
        return [switch for switch, p in self.summed_switches.items() if not p > RARE_VALUE]

    # Points that are unlike the draws

    def differences(self, points: np.ndarray, log_densities: np.ndarray | float) -> np.ndarray:
        """A row for each point, and a column for each way in which it may be unlike the draws."""
        is_spike = np.broadcast_to(log_densities > self.spike_log_density, len(points))
        columns = self._uncombined_columns
        drawn = self.points[:, columns]
        is_new_combination = [not (drawn == point[columns]).all(1).any() for point in points]
        favours_rare = [self.is_likely(points, s) for s in self.rare_switches[:MAX_WATCHED]]
        return np.column_stack([self.lacks(points), is_spike, is_new_combination, *favours_rare])

    def lacks(self, points: np.ndarray) -> np.ndarray:
        """As `Coverage.lacks`. A value that is far from all draws can have a usual non-centred
        coordinate, when its scale is large too. So such values are compared as well."""
        lacking = self.coverage.lacks(points)
        if not len(self.sampler.position.non_centred):
            return lacking
        values = self._non_centred_values(points)
        return np.column_stack([lacking, self._non_centred_coverage.lacks(values)])

    @cached_property
    def _non_centred_coverage(self) -> Coverage:
        return Coverage(self._non_centred_values(self.points))

    def _non_centred_values(self, points: np.ndarray) -> np.ndarray:
        sampler = self.sampler
        return sampler.at_points(sampler.constrain, points, sampler.position.non_centred)[1]

    @cached_property
    def spike_log_density(self) -> float:
        """A point above this is unlike the draws, even if it lies in their midst."""
        highest = max(r.log_densities.max() + 2 * r.log_densities.std() for r in self.regions)
        return highest + SPIKE_MARGIN

    @cached_property
    def frozen_columns(self) -> np.ndarray:
        """The discrete ones that only hops change, so that each combination is a region."""
        if len(self.regions) < 2:
            return NO_CELLS
        is_constant = np.all([region.scale == 0 for region in self.regions], 0)
        return np.flatnonzero(self.main_region.discrete & is_constant)

    @cached_property
    def _uncombined_columns(self) -> np.ndarray:
        """Those, unless hops have made new combinations of them, and so can make any."""
        combinations = np.unique(self.points[:, self.frozen_columns], axis=0)
        return self.frozen_columns if len(combinations) <= len(self.regions) else NO_CELLS

    # How much mass may lie around such a point

    @np.errstate(invalid="ignore")  # a probe may have run off to infinity
    def max_log_mass(self, point: np.ndarray, log_density: float) -> float:
        """A generous estimate, over the mass of the main region: density times volume. In each
        column a region may be as wide as it is far away, or as its curvature allows."""
        size = self.sampler.size
        widths = 2 * self.main_region.distances(point, MIN_DISCRETE_SCALE)
        widths[:size] = np.fmax(widths[:size], 2 * self.width_ratios(point))
        log_volume = np.log(widths[widths > MIN_WIDTH_RATIO]).sum()
        usual = self.main_region.log_densities
        allowance = LOW_DRAW_SDS * usual.std() + LOW_DRAW_MARGIN
        return float(log_density - usual.mean() + allowance + log_volume)

    def width_ratios(self, point: np.ndarray) -> np.ndarray:
        """For each coordinate, how much wider the density is here than at a draw, by curvature."""
        if not self.sampler.by_gradient:
            return np.ones(self.sampler.size)
        with np.errstate(all="ignore"):
            ratios = np.sqrt(self._usual_curvature / self._curvature(point))
        return np.clip(np.nan_to_num(ratios, nan=1), 1 / MAX_WIDTH_RATIO, MAX_WIDTH_RATIO)

    @cached_property
    def _usual_curvature(self) -> np.ndarray:
        return self._curvature(self.main_region.points[-1])

    def _curvature(self, point: np.ndarray) -> np.ndarray:
        """The size of each row of the Hessian, from the gradient's change over random steps."""
        sampler = self.sampler
        size, cells = sampler.size, sampler.position.cells
        # The same steps at every point, so that ratios are exact for Gaussians of one shape.
        signs = np.random.default_rng(0).choice([-1, 1], (CURVATURE_PROBES, size))
        points = np.tile(point, (1 + CURVATURE_PROBES, 1))
        points[1:, :size] += CURVATURE_STEP * self.main_region.scale[:size] * signs
        chain = sampler.chains[0]
        saved = chain.state[cells]
        _, gradients = replay(
            sampler.gradient, chain, cells, points, sampler.coordinates, adjoints=True
        )
        chain.state[cells] = saved
        with np.errstate(all="ignore"):
            return np.sqrt(np.square(gradients[1:] - gradients[0]).mean(0))
