"""Whether jumps join NUTS, take its place or are left out: a trial in warm-up decides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.inference.mcmc.independence import IndependenceSampler, best_jumps, gaussian_of
from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.inference.optimise.modes import Mode
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MIN_ACCEPTANCE = 0.55  # to take the place of NUTS
MIN_ACCEPTANCE_IF_MUCH_CHEAPER = 0.35  # since more tries then make up for the rejections
MUCH_CHEAPER = 0.3  # the work of an accepted jump, over that of a transition of NUTS
NUTS_PERIOD = 32  # beside jumps, NUTS frees a chain that has landed far out in a tail
STEP_SIZE_SWEEPS = 20  # that tune it for this
CAUTIOUS_STEP_SIZE = 0.7  # in one dimension; below the usual, since it may never be tuned
MAX_FITTED_DIMENSIONS = 30  # in more, a Gaussian that is fitted to warm-up is seldom accepted
MIN_DRAWS_PER_DIMENSION = 10  # to fit one to


class JumpChoice:
    def __init__(self, nuts: Nuts) -> None:
        self.nuts = nuts
        self.sampler = nuts.sampler
        self.may_replace_nuts = self.sampler.plan.may_jump
        self.replaces_nuts = False
        self.jumps: IndependenceSampler | None = None
        self.acceptance = 0.0  # in their trial

    def try_modes(self, modes: Sequence[Mode]) -> None:
        """Before NUTS is tuned. If jumps take its place, it needs next to no tuning."""
        self._try(modes, nuts_is_tuned=False)
        if self.jumps and self.replaces_nuts:
            self.nuts.restart(CAUTIOUS_STEP_SIZE * self.sampler.size**-0.25)
            if self.jumps.is_cheap:  # otherwise that must do
                self.sampler.run(STEP_SIZE_SWEEPS, NO_CELLS, adapting=True)
                self.nuts.settle()
            self.nuts.move.period = NUTS_PERIOD

    def try_draws(self, draws: np.ndarray) -> None:
        """After NUTS is tuned, with the Gaussian of its last draws."""
        size = self.sampler.size
        can_fit = size <= MAX_FITTED_DIMENSIONS and len(draws) > MIN_DRAWS_PER_DIMENSION * size
        fitted = gaussian_of(draws) if self.may_replace_nuts and can_fit else None
        if fitted is not None:
            self._try([fitted], nuts_is_tuned=True)
            if self.replaces_nuts:
                self.nuts.move.period = NUTS_PERIOD

    def _try(self, modes: Sequence[Mode], nuts_is_tuned: bool) -> None:
        jumps, acceptance = best_jumps(self.sampler, self.nuts.blocks, modes)
        min_acceptance = MIN_ACCEPTANCE
        if nuts_is_tuned and jumps.work < MUCH_CHEAPER * acceptance * self.nuts.move.work:
            min_acceptance = MIN_ACCEPTANCE_IF_MUCH_CHEAPER
        self.replaces_nuts = self.may_replace_nuts and acceptance > min_acceptance
        if self.replaces_nuts or len(modes) > 1:  # between modes, even a rare jump is a gain
            jumps.repeat_for(acceptance)
            self.jumps = jumps
            self.acceptance = acceptance
            self.sampler.block_moves.insert(0, jumps.move)

    def restore_nuts(self, known_modes: int) -> None:
        """For good. Jumps stay only if there are modes for them to cross between."""
        if self.jumps and self.replaces_nuts:
            self.nuts.move.period = 1
            if known_modes < 2:
                self.sampler.block_moves.remove(self.jumps.move)
                self.jumps = None
        self.replaces_nuts = self.may_replace_nuts = False

    def steps(self, names: tuple[str, ...]) -> list[PlanStep]:
        if self.jumps is None:
            return []
        modes = len(self.jumps.modes)
        if self.replaces_nuts:
            return [steps.IndependenceMetropolis(names, self.acceptance, modes, NUTS_PERIOD)]
        return [steps.JumpsBetweenModes(names, self.acceptance, modes)]
