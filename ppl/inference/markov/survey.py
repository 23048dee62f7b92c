"""A survey of the continuous block before sampling: its modes, and a start for each chain."""

from __future__ import annotations

import math

import numpy as np

from ppl.inference.markov.machine import Machine
from ppl.inference.markov.modes import (
    MOST_DIMENSIONS,
    Mode,
    Peak,
    all_modes,
    climb_from_many,
    distinct_modes,
)
from ppl.inference.markov.relabelling import Labels, without_mirror_images
from ppl.inference.markov.starts import Starter


class Survey:
    def __init__(self, machine: Machine, starter: Starter, labels: Labels | None) -> None:
        self.machine, self.starter, self.labels = machine, starter, labels
        self.modes: list[Mode] = []
        self.complete = True  # false if there are more modes than could be found
        self.thorough = False  # did every climb that came near the top end at a known mode?
        self.mirrored = False  # were mirror images of a mode set aside?
        # The mode of a non-centred hierarchy says little of where its mass is.
        centred = any(chart.centring is not None for chart in machine.plan.block)
        smooth = machine.size <= MOST_DIMENSIONS and not centred
        peaks = climb_from_many(machine, starter, 300 if smooth else 60)
        if labels:
            peaks = self._relabelled(labels, peaks)
        everywhere = [peak for own in peaks for peak in own]
        self.best = max(everywhere, key=lambda peak: peak.value)
        if smooth:
            self._find_modes(everywhere)
        for number, own in enumerate(peaks):
            self._start(number, own[0])

    def _place(self, number: int, point: np.ndarray) -> float:
        chain = self.machine.chains[number]
        chain.state[self.machine.coordinates] = point
        return self.machine.gradient(chain)

    def _relabelled(self, labels: Labels, peaks: list[list[Peak]]) -> list[list[Peak]]:
        """Each chain's best peaks, in the labelling of the highest or in their own best one."""
        machine, chain = self.machine, self.machine.chains[0]
        best = max((own[0] for own in peaks), key=lambda peak: peak.value)
        if labels.exchangeable:
            self._place(0, best.point)
            labels.set_pivot(chain)

        def relabelled(peak: Peak) -> Peak:
            if peak.value < best.value - (30 if labels.exchangeable else 100):
                return peak
            self._place(0, peak.point)
            (labels.aligned if labels.exchangeable else labels.improve)(chain)
            return Peak(machine.gradient(chain), chain.state[machine.coordinates], peak.variances)

        return [[relabelled(peak) for peak in own[:3]] for own in peaks]

    def _find_modes(self, peaks: list[Peak]) -> None:
        machine, labels, modes = self.machine, self.labels, distinct_modes(self.machine, peaks)
        if not modes:
            return
        if labels is None and len(modes) > 1 and modes[1].log_mass > modes[0].log_mass - 7:
            modes, self.complete = all_modes(machine, self.starter, peaks, modes)
        high = [peak.point for peak in peaks if peak.value > modes[0].value - 8]
        explained = all(any(mode.holds(point) for mode in modes) for point in high)
        self.thorough = explained and len(peaks) > len(machine.chains)
        if labels and not labels.exchangeable:
            modes = labels.relabelled_modes(modes)
        self.modes = modes
        if len(modes) > 1 and machine.plan.has_labels:
            self.modes = without_mirror_images(machine, modes)
            self.mirrored = len(self.modes) < len(modes)

    def _start(self, number: int, own: Peak) -> None:
        """Scatter the chains over the weighty modes; with none, each keeps its peak if it is
        high."""
        size, best, rng = self.machine.size, self.best, self.machine.chains[number].rng
        weighty = [mode for mode in self.modes if mode.log_mass > self.modes[0].log_mass - 4]
        options = [(own.point, best.value - 20 - size / 2)]
        if weighty:
            mode = weighty[number % len(weighty)]
            points = (mode.centre + mode.factor @ rng.standard_normal(size), mode.centre)
            options = [(point, mode.value - 20 - 3 * size) for point in points]
        if not any(least < self._place(number, point) < math.inf for point, least in options):
            self._place(number, best.point)
