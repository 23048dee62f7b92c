"""Warm-up: finding the bulk of the posterior, tuning the steps, and choosing between rival ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ppl.inference.mcmc.adaptation import tune
from ppl.inference.mcmc.hops import hops_between
from ppl.inference.mcmc.independence import CHEAP, IndependenceSampler, best_jumps, gaussian_of
from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.mode_search import ModeSearch
from ppl.inference.mcmc.modes import MAX_MODES, Mode, optimise, weighty
from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.mcmc.regions import NEGLIGIBLE, Region, differing, heaviest
from ppl.inference.mcmc.relabel import labels_of
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.passes.discontinuities import has_steps
from ppl.plan import steps
from ppl.plan.plan import Update
from ppl.plan.steps import PlanStep

GOOD_ACCEPTANCE = 0.55
FEW_MODES = 8  # more may be combinations, of which some have not been found
DRAWS_OF_A_MODE = 100
SWEEPS_BETWEEN_REGIONS = 120  # of a warm-up that keeps the metric
DEEPEST_OF_SCOUTS, DEEPEST_ELSEWHERE = 5, 6  # of their trees
NUTS_PERIOD = 32  # beside jumps, NUTS frees a chain that has landed far out in a tail


class Warmup:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.plan = sampler, sampler.plan
        self.starter = Starter(sampler)
        self.starter.start_all()
        self.labels = labels_of(sampler)
        self.nuts = Nuts(sampler) if sampler.by_gradient else None
        self.survey: ModeSearch | None = None
        self.jumps: IndependenceSampler | None = None
        self.leans_on_jumps = False  # have they taken the place of NUTS, for speed?
        self.cliffs = False  # are divergences put down to steps in the density?
        self._scouts: Nuts | None = None
        self.regions: list[Region] = []  # between which the chains hop
        self.steps: dict[str, PlanStep] = {}
        plan = self.plan
        self.names = plan.bound.names_of(
            plan.full.mask([transform.random for transform in plan.block])
        )
        self.may_jump = plan.may_jump

    @property
    def modes(self) -> list[Mode]:
        return self.survey.modes if self.survey else []

    @cached_property
    def stepped(self) -> bool:
        return has_steps(self.plan.written)

    def run(self) -> None:
        sampler, asked = self.sampler, self.sampler.settings.warmup
        if self.nuts and self.plan.alone:
            self._survey(self.nuts)
        else:
            self._pilot()
        labels, modes = self.labels, self.modes
        jumps_serve = self.may_jump and 0 < len(modes) <= MAX_MODES
        if labels and not labels.exchangeable and not jumps_serve:
            self.steps["labels"] = labels.swap_in_sweeps()
        worth_trying = len(modes) > 1 or (jumps_serve and asked != 0)
        if self.nuts is None:
            usual = 1000 if self.plan.update is Update.METROPOLIS else 200
            self._settle_in(usual if asked is None else asked)
        elif not (worth_trying and self._try_jumps(self.nuts, modes, tuned=False)):
            self._tune(self.nuts, asked)
        if labels and labels.exchangeable:
            labels.set_pivot(max(sampler.chains, key=sampler.density))
            self.steps["labels"] = labels.report_in_order()
            labels.refine_pivot()
            self.align()
        if asked is not None and asked > sampler.sweeps:
            sampler.run(asked - sampler.sweeps, NO_CELLS, adapting=False, stage="warm-up")

    def again(self, sweeps: int, careful: bool) -> None:
        """Tune afresh after a failed run; `careful` takes smaller steps, against divergences."""
        if self.nuts is None:
            self._settle_in(sweeps)
            return
        if careful and self.nuts.careful and self.stepped and self.nuts.may_slice:
            self.cliffs = True  # smaller steps have not helped, and slices can cross them
            self.nuts.add_slices()
        elif careful:
            self.nuts.take_more_care()
        if self.leans_on_jumps:
            self._lean_on_nuts(self.nuts)
        self.may_jump = False
        self._tune(self.nuts, sweeps)

    def _lean_on_nuts(self, nuts: Nuts) -> None:
        """Jumps stay only if there are modes for them to cross between."""
        assert self.jumps is not None
        self.leans_on_jumps, nuts.move.period = False, 1
        told = self.steps["jump"]
        assert isinstance(told, steps.IndependenceMetropolis)
        self.steps["jump"] = steps.JumpsBetweenModes(self.names, told.acceptance, told.modes)
        if len(self.modes) < 2:
            self.sampler.block_moves.remove(self.jumps.move)
            self.jumps = None
            del self.steps["jump"]

    def align(self) -> None:
        """Put every chain in the same labelling, if labels are exchangeable."""
        for chain in self.sampler.chains if self.labels and self.labels.exchangeable else ():
            assert self.labels is not None
            self.labels.aligned(chain)

    @contextmanager
    def scouting(self) -> Iterator[None]:
        """The chains may be sent anywhere, and are back afterwards with their steps as they were.

        Scouts have a NUTS of their own, whose step each adapts to wherever it is.
        """
        sampler, usual = self.sampler, list(self.sampler.block_moves)
        saved = [chain.state[sampler.lasting] for chain in sampler.chains]
        counters = list(self.plan.bound.builder.checks)  # what scouts meet says nothing of the run
        tallies = [chain.state[counters] for chain in sampler.chains]
        if self.nuts:
            self._scouts = self.nuts.twin(DEEPEST_OF_SCOUTS)
            sampler.block_moves.remove(self.nuts.move)
        try:
            yield
        finally:
            sampler.block_moves = usual
            for chain, state, tally in zip(sampler.chains, saved, tallies):
                chain.state[sampler.lasting], chain.state[counters] = state, tally

    @contextmanager
    def locally(self) -> Iterator[None]:
        """Without jumps and hops, which would fetch a scout home before it had settled."""
        sampler = self.sampler
        usual = sampler.block_moves, sampler.hops
        jumps = self.jumps.move if self.jumps else None
        sampler.block_moves = [move for move in sampler.block_moves if move is not jumps]
        sampler.hops = []
        try:
            yield
        finally:
            sampler.block_moves, sampler.hops = usual

    def set_out(self) -> None:
        """Ready the steps for scouts in new places."""
        if self.nuts and self._scouts:
            self._scouts.restart(self.nuts.step)

    @contextmanager
    def elsewhere(
        self, scale: np.ndarray, between: Callable[[], None]
    ) -> Iterator[Callable[[int], None]]:
        """Local steps only, and a function that tunes them to where the chains are now. `between`
        is called now and then."""
        sampler = self.sampler
        usual = sampler.block_moves, sampler.hops
        sampler.block_moves, sampler.hops = [], []
        nuts = Nuts(sampler) if self.nuts else None

        def retune(sweeps: int) -> None:
            if nuts:
                tune(nuts, sweeps, 0, between, recentre=False)

        try:
            if nuts:
                nuts.deepest = DEEPEST_ELSEWHERE
                nuts.set_metric(np.maximum(scale, 1e-150))
            yield retune
        finally:
            sampler.block_moves, sampler.hops = usual

    def weigh(self, regions: Sequence[Region]) -> None:
        """Start again with the chains spread over regions, and moves that hop between them."""
        sampler, best = self.sampler, heaviest(regions)
        heavy = [region for region in regions if not region.is_negligible_beside(best)]
        heavy.sort(key=lambda region: -region.log_mass_over(best))
        for chain, region in zip(sampler.chains, itertools.cycle(heavy)):
            chain.state[sampler.position.cells] = region.points[
                chain.rng.integers(len(region.points))
            ]
        regions = [region for region in regions if region in heavy or region.piecemeal]
        if len(regions) > 1:
            self._hop_between(regions)
        elif self.survey:  # the chains had all been in the wrong place
            self.survey.forget()
        self.again(SWEEPS_BETWEEN_REGIONS if len(regions) > 1 else 400, careful=False)

    def _hop_between(self, regions: Sequence[Region]) -> None:
        sampler, self.regions = self.sampler, list(regions)
        sampler.hops = hops_between(sampler, regions)
        if self.nuts:
            self.nuts.move.period = 1
            self.nuts.allow_for([region.scale[: sampler.size] for region in regions])
        self.steps["hop"] = steps.HopsBetweenRegions(self.names_apart(regions), len(regions))

    def names_apart(self, regions: Sequence[Region]) -> tuple[str, ...]:
        """The variables in which regions differ."""
        sampler = self.sampler
        cells = sampler.cells.mask([sampler.position.cells[differing(regions)]])
        for transform in self.plan.block:
            cells[transform.random.target] = cells[transform.coordinates].any()
        return self.plan.bound.names_of(cells)

    def _around(self, mode: Mode) -> Region:
        """Draws of a mode's Gaussian, to propose from."""
        sampler, rng = self.sampler, self.sampler.chains[0].rng
        z = rng.standard_normal((DRAWS_OF_A_MODE, sampler.size))
        points, heights = mode.centre + z @ mode.factor.T, mode.value - np.square(z).sum(1) / 2
        return Region(points, sampler.position.discrete, heights, piecemeal=True)

    def _survey(self, nuts: Nuts) -> None:
        self.survey = survey = ModeSearch(self.sampler, self.starter, self.labels)
        if survey.modes:
            nuts.fit_mode(survey.modes[0])
            nuts.allow_for([mode.scale for mode in weighty(survey.modes, NEGLIGIBLE)])
            if len(survey.modes) > FEW_MODES and survey.is_product:
                self._hop_between([self._around(mode) for mode in survey.modes[:MAX_MODES]])
        else:
            nuts.set_metric(np.sqrt(np.clip(survey.best.variances, 1e-20, 1e20)))

    def _pilot(self) -> None:
        """Without a survey, a chain over labels keeps the best of a few short runs."""
        sampler, labels, chains = self.sampler, self.labels, self.sampler.chains
        rounds = 3 if self.plan.labelling and sampler.settings.init is None else 0
        heights, states = [-math.inf] * len(chains), [chain.state for chain in chains]
        self._guess_metric()
        for attempt in range(rounds):
            if attempt:
                self.starter.start_all()
                self._guess_metric()
            sampler.run(25, NO_CELLS, adapting=True, stage="finding starts")
            for number, chain in enumerate(chains):
                if labels and not labels.exchangeable and labels.count <= 8:
                    labels.improve(chain)
                if (height := sampler.density(chain)) > heights[number]:
                    heights[number], states[number] = height, chain.state.copy()
        for chain, state in zip(chains, states):
            chain.state[:] = state

    def _guess_metric(self) -> None:
        sampler = self.sampler
        if self.nuts:
            peaks = [
                optimise(sampler.gradient, c, sampler.first, sampler.size, 8)
                for c in sampler.chains
            ]
            variances = np.median([peak.variances for peak in peaks], 0)
            self.nuts.set_metric(np.sqrt(np.clip(variances, 1e-20, 1)))
            self.nuts.restart(0.3, deepest=5)

    def _settle_in(self, sweeps: int) -> None:
        for half in (sweeps // 2, sweeps - sweeps // 2):
            self._recall_strays()
            self.sampler.run(half, NO_CELLS, adapting=True, stage="warm-up")

    def _recall_strays(self) -> None:
        """Move a chain whose density is lower than any difference in volume could make up for."""
        sampler, plan = self.sampler, self.plan
        if sampler.sweeps < 40 or not plan.labelling or len(self.modes) > 1 or self.regions:
            return
        values = [sampler.density(chain) for chain in sampler.chains]
        moved = plan.reduced.randoms if plan.collapsed else plan.full.randoms
        noise = math.sqrt(sum(random.count for random in moved if random.discrete))
        leader = sampler.chains[int(np.argmax(values))]
        for chain, value in zip(sampler.chains, values):
            if value < max(values) - 30 - len(sampler.state_cells) / 2 - 6 * noise:
                chain.state[:] = leader.state

    def _tune(self, nuts: Nuts, sweeps: int | None) -> None:
        size, places = self.sampler.size, max(len(self.modes), len(self.regions))
        points = tune(nuts, sweeps, places, self._recall_strays)
        if nuts.slices:
            self.steps["slice"] = steps.SlicedToo(self.names)
        hopeful = self.may_jump and not self.modes and size <= 30 and len(points) > 10 * size
        if hopeful and (fitted := gaussian_of(points)) is not None:
            self._try_jumps(nuts, [fitted], tuned=True)

    def _try_jumps(self, nuts: Nuts, modes: list[Mode], tuned: bool) -> bool:
        """Adopt jumps if a trial shows that they pay. True if they take the place of NUTS."""
        sampler = self.sampler
        jumps, rate = best_jumps(sampler, nuts.points, modes)
        much_cheaper = tuned and jumps.work < 0.3 * rate * nuts.move.work
        enough = self.may_jump and rate > (0.35 if much_cheaper else GOOD_ACCEPTANCE)
        if not enough and len(modes) == 1:
            return False
        jumps.repeat_for(rate)
        self.jumps = jumps
        sampler.block_moves.insert(0, jumps.move)
        if enough:
            self.steps["jump"] = steps.IndependenceMetropolis(
                self.names, rate, len(modes), NUTS_PERIOD
            )
        else:
            self.steps["jump"] = steps.JumpsBetweenModes(self.names, rate, len(modes))
        if enough and not tuned:
            nuts.restart(0.7 * sampler.size**-0.25)
            if jumps.work < CHEAP:  # otherwise the mode's curvature has set the step well enough
                sampler.run(20, NO_CELLS, adapting=True)
                nuts.settle()
        self.leans_on_jumps, nuts.move.period = enough, NUTS_PERIOD if enough else 1
        return enough
