"""A survey of the continuous block before sampling: its modes, and a start for each chain."""

from __future__ import annotations

import math

import numpy as np

from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.modes import (
    MAX_DIMENSIONS,
    Mode,
    Peak,
    all_modes,
    climb_from_many,
    distinct_modes,
    highest_modes,
    is_rugged,
    optimise,
    weighty,
    widened,
)
from ppl.inference.mcmc.relabel import LabelSwitching
from ppl.inference.mcmc.sampler import Sampler

MAX_PLACES = 4  # in which the modes put one coordinate, if that is to explain their number


class ModeSearch:
    def __init__(self, sampler: Sampler, starter: Starter, labels: LabelSwitching | None) -> None:
        self.sampler, self.starter, self.labels = sampler, starter, labels
        self.modes: list[Mode] = []
        self.complete = True  # false if there are more modes than could be found
        self.light: list[Mode] = []  # with next to no mass
        self.loose: list[Peak] = []  # peaks that are no smooth mode
        # The mode of a non-centred hierarchy says little of where its mass is.
        centred = any(transform.centring is not None for transform in sampler.plan.block)
        smooth = sampler.size <= MAX_DIMENSIONS and not centred
        peaks = climb_from_many(sampler, starter, 300 if smooth else 60)
        if labels:
            peaks = self._relabelled(labels, peaks)
        everywhere = [peak for own in peaks for peak in own]
        self.best = max(everywhere, key=lambda peak: peak.value)
        if smooth:
            self._find_modes(everywhere)
        for number, own in enumerate(peaks):
            self._start(number, own[0])

    def _place(self, number: int, point: np.ndarray) -> float:
        chain = self.sampler.chains[number]
        chain.state[self.sampler.coordinates] = point
        return self.sampler.gradient(chain)

    def _relabelled(self, labels: LabelSwitching, peaks: list[list[Peak]]) -> list[list[Peak]]:
        """Each chain's best peaks, in the labelling of the highest or in their own best one."""
        sampler, chain = self.sampler, self.sampler.chains[0]
        best = max((own[0] for own in peaks), key=lambda peak: peak.value)
        if labels.exchangeable:
            self._place(0, best.point)
            labels.set_pivot(chain)

        def relabelled(peak: Peak) -> Peak:
            if not labels.exchangeable and peak.value < best.value - 100:
                return peak
            self._place(0, peak.point)
            (labels.aligned if labels.exchangeable else labels.improve)(chain)
            return Peak(sampler.gradient(chain), chain.state[sampler.coordinates], peak.variances)

        return [[relabelled(peak) for peak in own] for own in peaks]

    def _find_modes(self, peaks: list[Peak]) -> None:
        sampler, labels, modes = self.sampler, self.labels, distinct_modes(self.sampler, peaks)
        if not modes:
            return
        if labels is None and is_rugged(peaks, modes):
            modes = highest_modes(sampler, self.starter, peaks, modes)
        if labels is None and len(weighty(modes, 7)) > 1:
            modes, self.complete = all_modes(sampler, self.starter, peaks, modes)
        if len(modes) > 1:
            modes = sorted((widened(sampler, m) for m in modes), key=lambda mode: -mode.log_mass)
        self.loose = [p for p in peaks if not any(m.explains(p.value, p.point) for m in modes)]
        self.modes = weighty(modes)
        self.light = modes[len(self.modes) :]
        if labels and not labels.exchangeable:
            self.modes = labels.relabelled_modes(self.modes)

    def lies_in_a_light_mode(self, path: np.ndarray) -> bool:
        """Whether a scout's path is what a smooth mode with next to no mass would give. A narrow
        peak on a broad region says nothing of that region's mass."""
        sampler = self.sampler
        if not self.modes:
            return False
        self._place(0, path[-1])
        peak = optimise(sampler.gradient, sampler.chains[0], sampler.first, sampler.size)
        modes = distinct_modes(sampler, [peak], [*self.modes, *self.light])
        self.light = modes[len(weighty(modes)) :]
        usual_fall = sampler.size + 8  # far in the tail of half a chi-squared
        return any(
            mode.explains(peak.value, peak.point)
            and mode.log_density(path).min() > mode.value - usual_fall
            for mode in self.light
        )

    def forget(self) -> None:
        """The mass has turned out to lie elsewhere."""
        self.modes, self.light, self.loose = [], [], []
        self.complete = True

    @property
    def is_product(self) -> bool:
        """Whether the modes are the combinations of a few places for each coordinate."""
        for column in range(self.sampler.size):
            places: list[tuple[float, float]] = []
            for mode in self.modes:
                centre, scale = mode.centre[column], mode.scale[column]
                if not any(
                    abs(centre - c) < 2 * max(scale, s) and s / 3 < scale < 3 * s for c, s in places
                ):
                    places.append((centre, scale))
            if len(places) > MAX_PLACES:
                return False
        return True

    def _start(self, number: int, own: Peak) -> None:
        """Scatter the chains over the weighty modes; with none, each keeps its peak if it is
        high."""
        size, best, rng = self.sampler.size, self.best, self.sampler.chains[number].rng
        heavy = weighty(self.modes, 4)
        options = [(own.point, best.value - 20 - size / 2)]
        if heavy:
            mode = heavy[number % len(heavy)]
            points = (mode.centre + mode.factor @ rng.standard_normal(size), mode.centre)
            options = [(point, mode.value - 20 - 3 * size) for point in points]
        if not any(least < self._place(number, point) < math.inf for point, least in options):
            self._place(number, best.point)
