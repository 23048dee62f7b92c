"""The search for mass that the chains have missed, which no test of their own draws can see.

Scouts are chains sent out from several kinds of start: a draw with a stuck switch held at another
value, a draw with one coordinate moved to a plausible place far off, the peaks of the survey, the
places of discarded runs, and fresh draws. Where one stays in a place that the run did not visit,
all chains explore that region, so that its mass can be estimated.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.inference.completion import replay
from ppl.inference.markov.machine import NO_CELLS
from ppl.inference.markov.modes import MOST_MODES, Mode, climb, climb_to_the_data
from ppl.inference.markov.regions import NEGLIGIBLE, RARE, Coverage, Region, heaviest
from ppl.inference.markov.starts import some_measurements
from ppl.inference.markov.warmup import Warmup
from ppl.ir.maths import LOG_2PI
from ppl.ir.tables import Random
from ppl.native.library import Chain
from ppl.plan.potentials import value_range

SHARE = 0.1  # of the run's work, that each kind of start may take
LEAST_WORK = 2e6  # that it may take in any case
FEWEST_SCOUTS, MOST_SCOUTS = 8, 24  # of a kind
RUGGED = 0.2  # the share of scouts that get stuck, from which on more are sent
RUGGED_WORK = 2e8  # for those
PYTHON_WORK = 4e5  # of sending and judging one
MOST_STARTS = 8000  # from which the best are picked, where a climb cannot see its way
SETTLING = 2, 6  # sweeps of local steps; after each stretch, scouts that have come home are done
PATIENCE = 16, 16  # sweeps; a region that is left sooner is entered often enough to be weighed
CLAMPED = 4  # sweeps in which the rest adapts to a switch, before a climb and after it
CLIMB = 100  # iterations
FEW_VALUES = 12  # of a discrete cell, each of which is tried
PROBED_IN_AN_ARRAY = 4  # stuck cells that have no clamp
SCANNED_VALUES, MEASURED_VALUES = 40, 8  # of a coordinate; and of those, taken from the data
EXPLORING = (40, 1), (100, 6)  # a glance and then a good look: sweeps of tuning, and rounds
ROUND = 25  # sweeps, after which chains that have left a region are put back
HOPELESS = 25.0  # in log mass: so far below the draws that a glance can tell
EXPLORED_SWEEPS = sum(tuning + rounds * ROUND for tuning, rounds in EXPLORING)
FEWEST_EXPLORED = 6  # regions, if there are as many
FAR_FROM_A_MODE = 1.5  # standard deviations, between it and the mean of its draws
CHEAP_TO_SEARCH = 2000  # the work of a density, below which every scout may search for a start


@dataclass(frozen=True, eq=False)
class Find:
    """Where a scout stayed."""

    path: np.ndarray  # its last few points
    signs: np.ndarray  # which of `Scouts._signs` set it apart from the draws
    promise: float  # an upper estimate of the region's log mass, over that of the draws
    piecemeal: bool


class Scouts:
    def __init__(self, warmup: Warmup, points: np.ndarray, work: float) -> None:
        """`points` are from a run that took `work`."""
        self.warmup, self.machine, self.starter = warmup, warmup.machine, warmup.starter
        self.chains, self.cells = self.machine.chains, self.machine.position.cells
        self.budget, self.coverage = max(LEAST_WORK, SHARE * work), Coverage(points)
        self.known = warmup.regions or self._by_mode(points)
        self.home = heaviest(self.known)
        self._strays = 0  # scouts that have settled and not come home

    def _by_mode(self, points: np.ndarray) -> list[Region]:
        """A region for each of the modes that the chains jumped between."""
        modes = self.warmup.modes
        if len(modes) < 2:
            return [self.machine.region(points)]
        nearest = np.argmax([mode.log_density(points) for mode in modes], 0)
        often = np.flatnonzero(np.bincount(nearest) >= min(30, len(points) / len(modes)))
        return [self.machine.region(points[nearest == k]) for k in often]

    @cached_property
    def _survey_holds(self) -> bool:
        """Whether the draws lie as the survey's Gaussians say. If not, as when many latent values
        pull a joint peak away from the mass, its weights cannot dismiss a mode."""
        modes, size = self.warmup.modes, self.machine.size

        def describes(mode: Mode, region: Region) -> bool:
            scale = region.scale[:size]
            near = abs(mode.centre - region.centre[:size]) < FAR_FROM_A_MODE * scale
            return bool(near.all() and (scale < 3 * mode.scale).all())

        return any(describes(mode, self.home) for mode in modes)

    def search(self, visited: Sequence[np.ndarray]) -> list[Region]:
        """The regions that the draws lack and that matter. `visited` is from earlier runs."""
        with self.warmup.scouting():
            finds = [*self._beside_stuck_values(), *self._along_axes()]
            finds += [*self._from_the_survey(), *self._revisiting(visited), *self._from_afar()]
            return self._weighty(finds)

    def follow(self, points: Sequence[np.ndarray]) -> list[Region]:
        """The same, with scouts only from the given points."""
        with self.warmup.scouting():
            return self._weighty(list(self._from(points)))

    def _count(self, work: float) -> int:
        return int(np.clip(self.budget / work, FEWEST_SCOUTS, MOST_SCOUTS))

    @property
    def _climbing(self) -> float:
        """The work of a usual climb."""
        return CLIMB / 4 * self.machine.gradient.work if self.machine.by_gradient else 0.0

    def _go_home(self) -> None:
        for chain in self.chains:
            chain.state[self.cells] = self.home.points[chain.rng.integers(len(self.home.points))]

    def _climb(self, chain: Chain) -> None:
        """Only as high as the draws are, since the top of a hierarchy is no place to be."""
        machine, goal = self.machine, self.home.log_densities.mean()
        if machine.by_gradient:
            climb(machine.gradient, chain, machine.first, machine.size, CLIMB, goal=goal)

    def _from(self, points: Sequence[np.ndarray], piecemeal: bool = False) -> Iterator[Find]:
        for first in range(0, len(points), len(self.chains)):
            self._go_home()
            batch = points[first : first + len(self.chains)]
            for chain, point in zip(self.chains, batch):
                chain.state[self.cells] = point
            yield from self._settled(range(len(batch)), piecemeal)

    def _settled(self, sent: Sequence[int], piecemeal: bool = False) -> list[Find]:
        """Let the chains run, and see which of those that were sent out stay away."""
        finds: dict[int, Find] = {}
        self.warmup.set_out()
        for stage, sweeps in enumerate((*SETTLING, *PATIENCE)):
            settling = stage < len(SETTLING)
            self.warmup.align()
            with self.warmup.locally() if settling else nullcontext():
                paths = self.machine.trail(sweeps, adapting=True)[:, sweeps // 2 :]
            finds = {}
            for number in sent:
                path, height = paths[number], self.machine.height(self.chains[number])
                if (signs := self._signs(path, height).mean(0) > 0.7).any():
                    self._strays += stage == len(SETTLING)
                    promise = math.inf if settling else self._promise(path[-1], height)
                    if piecemeal or promise > -NEGLIGIBLE:
                        finds[number] = Find(path, signs, promise, piecemeal)
            if not (sent := list(finds)):
                break
        return list(finds.values())

    def _signs(self, points: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
        """For each point, the ways in which it is unlike the draws: those of `Coverage.lacks`; as
        a spike, which may lie in their midst but is far higher; and as a new combination."""
        draws, frozen = self.coverage.draws, self._frozen
        spike = np.broadcast_to(heights > self._highest, len(points))
        unseen = [not (draws[:, frozen] == point[frozen]).all(1).any() for point in points]
        return np.column_stack([self._lacks(points), spike, unseen])

    def _lacks(self, points: np.ndarray) -> np.ndarray:
        """A value that is far from all draws can have a usual non-centred coordinate, when its
        scale is large too. So the values of such variables are compared as well."""
        lacking = self.coverage.lacks(points)
        if not len(self.machine.position.non_centred):
            return lacking
        return np.column_stack([lacking, self._value_coverage.lacks(self._values_at(points))])

    @cached_property
    def _value_coverage(self) -> Coverage:
        return Coverage(self._values_at(self.coverage.draws))

    def _values_at(self, points: np.ndarray) -> np.ndarray:
        machine, chain = self.machine, self.chains[0]
        saved = chain.state[machine.lasting]
        values = replay(machine.constrain, chain, self.cells, points, machine.position.non_centred)
        chain.state[machine.lasting] = saved
        return values[1]

    @cached_property
    def _highest(self) -> float:
        heights = [region.log_densities for region in self.known]
        return max(own.max() + 2 * own.std() for own in heights) + 5

    @cached_property
    def _frozen(self) -> np.ndarray:
        """The discrete columns that only hops change, so that each combination is a region."""
        if len(self.known) < 2:
            return NO_CELLS
        still = np.all([region.scale == 0 for region in self.known], 0)
        return np.flatnonzero(self.home.discrete & still)

    def _promise(self, point: np.ndarray, height: float) -> float:
        """In each cell a region may be as wide as it is far away, or as its curvature allows."""
        home, usual = self.home, self.home.log_densities
        spread = np.maximum(home.scale, np.where(home.discrete, 0.3, 1e-300))
        widths = 2 * abs(point - home.centre) / spread
        widths[: self.machine.size] = np.fmax(
            widths[: self.machine.size], 2 * self._widening(point)
        )
        room = np.log(widths[widths > 6]).sum()
        return float(height - usual.mean() + 3 * usual.std() + 2 + room)

    def _widening(self, point: np.ndarray) -> np.ndarray:
        """For each coordinate, how much wider the density's curvature is here than at home."""
        if not self.machine.by_gradient:
            return np.ones(self.machine.size)
        with np.errstate(all="ignore"):
            ratios = np.sqrt(self._usual_stiffness / self._stiffness(point))
        return np.clip(np.nan_to_num(ratios, nan=1), 1e-6, 1e6)

    @cached_property
    def _usual_stiffness(self) -> np.ndarray:
        return self._stiffness(self.home.points[-1])

    def _stiffness(self, point: np.ndarray) -> np.ndarray:
        """The size of each row of the Hessian, from how the gradient answers random nudges."""
        machine, chain, size = self.machine, self.chains[0], self.machine.size
        points, saved = np.tile(point, (5, 1)), chain.state[self.cells]
        signs = np.random.default_rng(0).choice([-1, 1], (4, size))  # the same at every point
        points[1:, :size] += 1e-4 * self.home.scale[:size] * signs
        slopes = replay(machine.gradient, chain, self.cells, points, machine.coordinates, True)[1]
        chain.state[self.cells] = saved
        with np.errstate(all="ignore"):
            return np.sqrt(np.square(slopes[1:] - slopes[0]).mean(0))

    def _stuck_values(self) -> list[tuple[int, float]]:
        """Values that discrete cells next to never take. Small arrays, which steer, come first."""
        plan, found = self.machine.plan, []
        for random in sorted(plan.full.randoms, key=lambda random: random.count):
            clamped = np.isin(random.target, plan.clamps.switches)
            stepped = np.isin(random.target, self.cells) & random.discrete
            rows = self.chains[0].rng.permutation(np.flatnonzero(clamped | stepped))
            own = [
                (int(random.target[row]), value)
                for row in rows[:MOST_SCOUTS]
                for value in (self._rarely_drawn if stepped[row] else self._unlikely)(random, row)
            ]
            found += own if clamped.any() else own[:PROBED_IN_AN_ARRAY]
        return found

    def _rarely_drawn(self, random: Random, row: int) -> list[float]:
        column = np.argmax(self.cells == random.target[row])
        drawn = self.coverage.draws[:, column]
        low, high = (end[row] for end in value_range(random))
        options = np.arange(low, high + 1) if high - low <= FEW_VALUES else np.empty(0)
        # A count that moves freely thins out at its ends, and is not stuck there.
        if high - low > FEW_VALUES and (
            column in self._frozen or np.mean(np.diff(drawn) == 0) > 0.9
        ):
            reach = np.arange(1, FEW_VALUES + 1 if random.count == 1 else 2)
            beside = np.column_stack([drawn.min() - reach, drawn.max() + reach]).ravel()
            gaps = np.setdiff1d(drawn + 1, np.append(drawn, beside))
            options = np.array([*dict.fromkeys([*gaps, *beside[:2], low, high, *beside[2:]])])
        possible = options[np.isfinite(options) & (low <= options) & (options <= high)]
        return [x for x in possible.tolist() if (drawn == x).mean() < 4 * RARE]

    def _unlikely(self, random: Random, row: int) -> list[float]:
        """Of a switch that is summed out: P(value | rest) is the ratio of two densities."""
        machine, chain, clamps = self.machine, self.chains[0], self.machine.plan.clamps
        low, high = (end[row] for end in value_range(random))
        points = self.coverage.draws[:: 1 + len(self.coverage.draws) // 12]
        free, found = replay(machine.height, chain, self.cells, points, NO_CELLS)[0], []
        for value in np.unique(np.linspace(low, high, FEW_VALUES).round()).tolist():
            clamps.hold(chain.state, random.target[row], value)
            held = replay(machine.height, chain, self.cells, points, NO_CELLS)[0]
            found += [value] * (not np.exp(held - free).mean() > 4 * RARE)
        clamps.release(chain.state)
        return found

    def _beside_stuck_values(self) -> Iterator[Find]:
        """Hold the cell at the other value, so that the rest can adapt, and then let it go."""
        machine = self.machine
        work = (2 * CLAMPED + sum(SETTLING)) * machine.sweep_work + self._climbing
        pending = self._stuck_values()[: self._count(work)]
        while pending:
            self._go_home()
            sent = []
            for number, chain in enumerate(self.chains):
                while pending and number not in sent:
                    sent += [number] * self._hold(chain, *pending.pop(0))
            self.warmup.set_out()
            for _ in range(2 if sent else 0):
                for number in sent:
                    self._climb(self.chains[number])
                with self.warmup.locally():
                    machine.run(CLAMPED, NO_CELLS, adapting=True)
            for chain in self.chains:
                machine.plan.clamps.release(chain.state)
            yield from self._settled(sent) if sent else ()

    def _hold(self, chain: Chain, cell: int, value: float) -> bool:
        """Give a cell another value and the chain a valid state, or leave it as it was."""
        clamps, saved = self.machine.plan.clamps, chain.state[self.machine.lasting]
        chain.state[cell] = value
        clamps.hold(chain.state, cell, value)
        if math.isfinite(self.machine.height(chain)):
            return True
        if self.starter.repair(chain, max(LEAST_WORK, self.budget / MOST_SCOUTS), frozen=cell):
            return True
        clamps.release(chain.state)
        chain.state[self.machine.lasting] = saved
        return False

    def _along_axes(self) -> Iterator[Find]:
        """Scan single coordinates of a draw, the others being held."""
        machine, chain = self.machine, self.chains[0]
        if not machine.size:
            return
        values = self.starter.scattered(chain, SCANNED_VALUES, machine.coordinates)
        seen = some_measurements(machine.plan.bound, MEASURED_VALUES)
        values[: len(seen), ~machine.bounded] = seen[:, None]  # a location may sit at any of them
        values.sort(0)
        here = chain.state[self.cells] = self.home.points[-1]
        height = machine.height(chain)
        most = max(FEWEST_SCOUTS, int(self.budget / (SCANNED_VALUES * machine.height.work)))
        columns = machine.position.from_the_top(chain.rng)[:most].tolist()
        found = {k: far for k in columns if (far := self._scan(k, values[:, k], height))}
        best = sorted(found, key=lambda k: -found[k][1])[: len(self.chains) - 1]
        points = []
        for moved in [[k] for k in best] + [list(found)] * (len(found) > 1):
            chain.state[self.cells] = here
            chain.state[self.cells[moved]] = [found[k][0] for k in moved]
            points += [chain.state[self.cells]] * math.isfinite(machine.height(chain))
        yield from self._from(points, piecemeal=len(found) > 1)

    def _scan(self, column: int, values: np.ndarray, height: float) -> tuple[float, float] | None:
        """The value off the beaten track that may hold the most mass, and the log of that."""
        machine, chain, scale = self.machine, self.chains[0], self.home.scale[column]
        cell, here = self.cells[column : column + 1], chain.state[self.cells[column]]
        tried = np.append(values, self.home.centre[column])[:, None]
        heights = replay(machine.height, chain, cell, tried, NO_CELLS)[0]
        gains = heights[:-1] - np.fmax(height, heights[-1])
        chain.state[cell] = here
        visited = self.coverage.ascending[:, column]
        nearest = np.clip(visited.searchsorted(values) + np.array([[-1], [0]]), 0, len(visited) - 1)
        distances = abs(visited[nearest] - values).min(0)
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        widths = np.minimum(np.maximum(gaps[:-1], gaps[1:]), distances)
        with np.errstate(all="ignore"):
            masses = np.where(
                distances > scale / 2, gains + np.log(widths / scale) - LOG_2PI / 2, -np.inf
            )
        masses = np.where(heights[:-1] > self._highest, gains, masses)
        masses[~np.isfinite(masses)] = -np.inf
        best = int(np.argmax(masses))
        return (values[best], masses[best]) if masses[best] > math.log(RARE) else None

    def _from_the_survey(self) -> Iterator[Find]:
        """From lesser modes, which jumps may fail to weigh, and peaks that have no Gaussian."""
        survey = self.warmup.survey
        if survey is None or not survey.modes:
            return
        modes = survey.modes if self._survey_holds else [*survey.modes, *survey.light]
        peaks = [(mode.centre, mode.value) for mode in modes]
        peaks += [(peak.point, peak.value) for peak in survey.loose]
        points = [
            point
            for point, height in peaks
            if self._promise(point, height) > -NEGLIGIBLE and self._lacks(point[None]).any()
        ]
        yield from self._from(points[:MOST_MODES])

    def _revisiting(self, visited: Sequence[np.ndarray]) -> Iterator[Find]:
        """Chains that disagreed may have come to agree by losing a region."""
        if visited:
            lost = np.array(visited)[self._lacks(np.array(visited)).any(1)]
            yield from self._from(list(lost[:: 1 + len(lost) // FEWEST_SCOUTS]))

    def _from_afar(self) -> Iterator[Find]:
        """More are sent for as long as many get stuck on the way home."""
        machine, stepped = self.machine, self.warmup.stepped
        if self._survey_holds and not (stepped or self.starter.has_searched):
            return  # its climbs came from afar
        work = (sum(SETTLING) + PATIENCE[0]) * machine.sweep_work + self._climbing
        usual = most = self._count(work)
        if stepped:
            yield from self._from(self._best_of_many_starts(usual))
        if stepped or machine.plan.discrete:
            most = max(usual, int(RUGGED_WORK / (work + PYTHON_WORK)))
        self._strays = 0
        for first in range(0, most, len(self.chains)):
            if first >= usual and self._strays < RUGGED * first:
                break
            self._go_home()
            sent = [k for k, chain in enumerate(self.chains) if self._send(chain, first + k)]
            yield from self._settled(sent)

    def _send(self, chain: Chain, number: int) -> bool:
        """Give a scout a fresh start, of the kind whose turn it is."""
        machine, home, batch = self.machine, chain.state[self.cells], number // len(self.chains)
        cheap = machine.height.work < CHEAP_TO_SEARCH and number < MOST_SCOUTS
        search = batch == 0 or (self.starter.has_searched and cheap)
        if self.starter.start(chain, batch + number, search, far=True) == -math.inf:
            chain.state[self.cells] = home
            return False
        if number % 8 in (1, 4) and machine.by_gradient:
            climb_to_the_data(machine, chain)
        # A climb fits the continuous values to discrete ones that are only guesses.
        if not (self.warmup.stepped or machine.plan.discrete) or batch % 2:
            self._climb(chain)
        return True

    def _best_of_many_starts(self, count: int) -> list[np.ndarray]:
        """The highest of those that lie where no draw does."""
        machine, chain = self.machine, self.chains[0]
        work = self.starter.kernel.work + machine.height.work + 50 * len(self.cells)
        points = self.starter.scattered(
            chain, int(np.clip(self.budget / work, 32, MOST_STARTS)), self.cells
        )
        heights = replay(machine.height, chain, self.cells, points, NO_CELLS)[0]
        rows = np.flatnonzero(np.isfinite(heights) & self._lacks(points).any(1))
        return list(points[rows[np.argsort(-heights[rows], kind="stable")[:count]]])

    def _weighty(self, finds: Sequence[Find]) -> list[Region]:
        explored: list[Region] = []
        rivals, tries, survey = [], 0, self.warmup.survey

        def is_explored(path: np.ndarray) -> bool:
            return any(not region.coverage.lacks_path(path).any() for region in explored)

        for find in sorted(finds, key=lambda find: (not find.piecemeal, -find.promise)):
            if tries == self._most_explored or is_explored(find.path):
                continue
            smooth = not (find.piecemeal or self.warmup.stepped)
            if (
                survey
                and smooth
                and self._survey_holds
                and survey.leads_to_a_light_mode(find.path[-1])
            ):
                continue
            tries += 1
            region = self._explore(find)
            if region is None or is_explored(region.points[:: 1 + len(region.points) // 20]):
                continue
            explored.append(region)
            if region.piecemeal or not region.is_negligible_beside(self.home):
                rivals.append(region)
        return rivals

    @property
    def _most_explored(self) -> int:
        work = len(self.chains) * EXPLORED_SWEEPS * self.machine.sweep_work + 30 * PYTHON_WORK
        return int(np.clip(2 * RUGGED_WORK / work, FEWEST_EXPLORED, MOST_SCOUTS))

    def _explore(self, find: Find) -> Region | None:
        """Draws from the region, by steps tuned to it; or None if the chains will not stay."""
        machine = self.machine
        inside = np.tile(find.path[-1], (len(self.chains), 1))

        def is_inside(points: np.ndarray) -> np.ndarray:
            heights = replay(machine.height, self.chains[0], self.cells, points, NO_CELLS)[0]
            return self._signs(points, heights)[:, find.signs].mean(1) > 0.3

        def put_back() -> None:
            points = np.array([chain.state[self.cells] for chain in self.chains])
            stayed = is_inside(points)
            inside[stayed] = points[stayed]
            for chain, point in zip(self.chains, inside):
                chain.state[self.cells] = point

        for chain, point in zip(self.chains, inside):
            chain.state[self.cells] = point
        trails: list[np.ndarray] = []
        scale = self.home.scale[: machine.size] * self._widening(find.path[-1])
        with self.warmup.elsewhere(scale, put_back) as tune:
            for tuning, rounds in EXPLORING:
                tune(tuning)
                trails.clear()
                for _ in range(rounds):
                    put_back()
                    trails.append(np.concatenate(machine.trail(ROUND)))
                points = np.concatenate(trails)
                stayed = is_inside(points)
                if stayed.mean() < 0.25:
                    return None
                region = machine.region(points[stayed])
                if not find.piecemeal and region.log_mass_over(self.home) < -HOPELESS:
                    break
        sealed = bool(stayed.mean() > 0.9)
        return region.marked(sealed=sealed, piecemeal=find.piecemeal and sealed)
