"""The search of the continuous block before sampling: its modes, and a start for each chain."""

from __future__ import annotations

import math

import numpy as np

from ppl.inference.initialise import Starter
from ppl.inference.mcmc.relabel import LabelSwitching
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.modes import (
    Mode,
    Optimum,
    can_afford_hessian,
    distinct_modes,
    heavy_modes,
    is_explained,
    with_true_widths,
)
from ppl.inference.optimise.multistart import (
    FULL_ITERATIONS,
    IMPORTANT,
    ROUGH_ITERATIONS,
    is_rugged,
    optima_by_chain,
    pooled,
    search_rugged,
    search_until_complete,
)

HOPELESS = 100  # an optimum this far below the best is not worth trying other labellings on
STARTING_MARGIN = 4.0  # chains start in the modes that have e^-4 of the main one's mass
MAX_STARTING_FALL = 20  # of a start below its optimum, beyond what its dimensions account for
MAX_FALL_PER_DIMENSION = 3  # a draw of a true Gaussian falls by a half

MAX_PLACES = 4  # in which the modes put one coordinate, if that is to explain their number
SAME_PLACE_SDS = 2  # between two centres
SAME_PLACE_RATIO = 3  # between two scales


def relabelled(sampler: Sampler, labels: LabelSwitching, optimum: Optimum) -> Optimum:
    """In the labelling of the pivot if labels are exchangeable, and else in its own best one."""
    chain = sampler.chains[0]
    chain.state[sampler.coordinates] = optimum.point
    if labels.exchangeable:
        labels.align_chain(chain)
    else:
        labels.improve(chain)
    return Optimum(sampler.gradient(chain), chain.state[sampler.coordinates], optimum.variances)


def _highest(optima: list[Optimum]) -> Optimum:
    return max(optima, key=lambda optimum: optimum.value)


class ModeSearch:
    def __init__(self, sampler: Sampler, starter: Starter, labels: LabelSwitching | None) -> None:
        self.sampler = sampler
        self.starter = starter
        self.labels = labels
        self.modes: list[Mode] = []  # by falling mass
        self.complete = True  # false if there are more modes than could be found
        self.light: list[Mode] = []  # with next to no mass
        self.non_smooth: list[Optimum] = []  # optima that are no smooth mode

        # The mode of a non-centred hierarchy says little of where its mass is.
        is_non_centred = any(transform.centring is not None for transform in sampler.plan.block)
        wants_modes = can_afford_hessian(sampler) and not is_non_centred
        iterations = FULL_ITERATIONS if wants_modes else ROUGH_ITERATIONS
        by_chain = optima_by_chain(sampler, starter, iterations)
        if labels:
            by_chain = self._in_one_labelling(labels, by_chain)
        self.best = _highest(pooled(by_chain))
        if wants_modes:
            self._find_modes(pooled(by_chain))
        for number, optima in enumerate(by_chain):
            self._start_chain(number, optima[0])

    def _place(self, number: int, point: np.ndarray) -> float:
        """Put a chain at a point, and return the log density there."""
        chain = self.sampler.chains[number]
        chain.state[self.sampler.coordinates] = point
        return self.sampler.gradient(chain)

    def _in_one_labelling(
        self, labels: LabelSwitching, by_chain: list[list[Optimum]]
    ) -> list[list[Optimum]]:
        best = _highest(pooled(by_chain))
        if labels.exchangeable:
            self._place(0, best.point)
            labels.set_pivot(self.sampler.chains[0])

        def if_worthwhile(optimum: Optimum) -> Optimum:
            if not labels.exchangeable and optimum.value < best.value - HOPELESS:
                return optimum
            return relabelled(self.sampler, labels, optimum)

        return [[if_worthwhile(optimum) for optimum in optima] for optima in by_chain]

    def _find_modes(self, optima: list[Optimum]) -> None:
        sampler = self.sampler
        labels = self.labels
        modes = distinct_modes(sampler, optima)
        if not modes:
            return
        if labels is None and is_rugged(sampler, optima, modes):
            modes = search_rugged(sampler, self.starter, optima, modes)
        if labels is None and len(heavy_modes(modes, IMPORTANT)) > 1:
            modes, self.complete = search_until_complete(sampler, self.starter, optima, modes)
        modes = with_true_widths(sampler, modes)
        self.non_smooth = [
            optimum for optimum in optima if not is_explained(optimum.value, optimum.point, modes)
        ]
        self.modes = heavy_modes(modes)
        self.light = modes[len(self.modes) :]
        if labels and not labels.exchangeable:
            self.modes = labels.relabelled_modes(self.modes)

    def _start_chain(self, number: int, own_optimum: Optimum) -> None:
        """Deal the chains among the heavy modes; with none, each keeps its optimum if it is high.

        Failing that, a chain starts at the best optimum.
        """
        size = self.sampler.size
        heavy = heavy_modes(self.modes, STARTING_MARGIN)
        if heavy:
            mode = heavy[number % len(heavy)]
            z = self.sampler.chains[number].rng.standard_normal(size)
            candidates = [mode.centre + mode.factor @ z, mode.centre]
            floor = mode.value - MAX_STARTING_FALL - MAX_FALL_PER_DIMENSION * size
        else:
            candidates = [own_optimum.point]
            floor = self.best.value - MAX_STARTING_FALL - size / 2
        for point in candidates:
            if floor < self._place(number, point) < math.inf:
                return
        self._place(number, self.best.point)

    def forget(self) -> None:
        """The mass has turned out to lie elsewhere."""
        self.modes = []
        self.light = []
        self.non_smooth = []
        self.complete = True

    @property
    def is_product(self) -> bool:
        """Whether the modes are the combinations of a few places for each coordinate."""
        return all(self._places(k) <= MAX_PLACES for k in range(self.sampler.size))

    def _places(self, coordinate: int) -> int:
        """How many different marginals the modes give a coordinate."""
        centres: list[float] = []
        scales: list[float] = []
        for mode in self.modes:
            centre = mode.centre[coordinate]
            scale = mode.scale[coordinate]
            wider = np.maximum(scales, scale)
            is_near = abs(np.array(centres) - centre) < SAME_PLACE_SDS * wider
            is_alike = wider < SAME_PLACE_RATIO * np.minimum(scales, scale)
            if not (is_near & is_alike).any():
                centres.append(centre)
                scales.append(scale)
        return len(centres)
