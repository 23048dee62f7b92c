"""Starts that owe nothing to the draws: known peaks, discarded runs, and fresh draws."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.missed_mass.scouts import (
    MAX_SCOUTS,
    MIN_SCOUTS,
    PATIENCE,
    PYTHON_WORK,
    SETTLING,
    Errand,
    Find,
)
from ppl.inference.mcmc.modes import MAX_MODES, climb_to_the_data
from ppl.inference.mcmc.regions import NEGLIGIBLE
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.native.library import Chain

RUGGED = 0.2  # the share of scouts that get stuck, from which on more are sent
RUGGED_WORK = 2e8  # for those
MAX_STARTS = 8000  # from which the best are picked, where a climb cannot see its way
CHEAP_TO_SEARCH = 2000  # the work of a density, below which every scout may search for a start


class FarStarts(Errand):
    def finds(self, visited: Sequence[np.ndarray]) -> list[Find]:
        return [*self._from_the_survey(), *self._revisiting(visited), *self._from_afar()]

    def _from_the_survey(self) -> Iterator[Find]:
        """From lesser modes, which jumps may fail to weigh, and peaks that have no Gaussian."""
        survey = self.warmup.survey
        if survey is None or not survey.modes:
            return
        modes = survey.modes if self.home.survey_holds else [*survey.modes, *survey.light]
        peaks = [(mode.centre, mode.value) for mode in modes]
        peaks += [(peak.point, peak.value) for peak in survey.loose]
        points = [
            point
            for point, height in peaks
            if self.home.promise(point, height) > -NEGLIGIBLE and self.home.lacks(point[None]).any()
        ]
        yield from self.scouts.from_points(points[:MAX_MODES])

    def _revisiting(self, visited: Sequence[np.ndarray]) -> Iterator[Find]:
        """Chains that disagreed may have come to agree by losing a region."""
        if visited:
            lost = np.array(visited)[self.home.lacks(np.array(visited)).any(1)]
            yield from self.scouts.from_points(list(lost[:: 1 + len(lost) // MIN_SCOUTS]))

    def _from_afar(self) -> Iterator[Find]:
        """More are sent for as long as many get stuck on the way home."""
        sampler, stepped = self.sampler, self.warmup.stepped
        if self.home.survey_holds and not (stepped or self.starter.has_searched):
            return  # its climbs came from afar
        work = (sum(SETTLING) + PATIENCE[0]) * sampler.sweep_work + self.scouts.climbing
        usual = most = self.scouts.count(work)
        if stepped:
            yield from self.scouts.from_points(self._best_of_many_starts(usual))
        if stepped or sampler.plan.discrete:
            most = max(usual, int(RUGGED_WORK / (work + PYTHON_WORK)))
        self.scouts.strays = 0
        for first in range(0, most, len(self.chains)):
            if first >= usual and self.scouts.strays < RUGGED * first:
                break
            self.scouts.go_home()
            sent = [k for k, chain in enumerate(self.chains) if self._send(chain, first + k)]
            yield from self.scouts.settled(sent)

    def _send(self, chain: Chain, number: int) -> bool:
        """Give a scout a fresh start, of the kind whose turn it is."""
        sampler, home, batch = self.sampler, chain.state[self.cells], number // len(self.chains)
        cheap = sampler.height.work < CHEAP_TO_SEARCH and number < MAX_SCOUTS
        search = batch == 0 or (self.starter.has_searched and cheap)
        if self.starter.start(chain, batch + number, search, far=True) == -math.inf:
            chain.state[self.cells] = home
            return False
        if number % 8 in (1, 4) and sampler.by_gradient:
            climb_to_the_data(sampler, chain)
        # A climb fits the continuous values to discrete ones that are only guesses.
        if not (self.warmup.stepped or sampler.plan.discrete) or batch % 2:
            self.scouts.climb(chain)
        return True

    def _best_of_many_starts(self, count: int) -> list[np.ndarray]:
        """The highest of those that lie where no draw does."""
        sampler, chain = self.sampler, self.chains[0]
        work = self.starter.kernel.work + sampler.height.work + 50 * len(self.cells)
        points = self.starter.scattered(
            chain, int(np.clip(self.scouts.budget / work, 32, MAX_STARTS)), self.cells
        )
        heights = replay(sampler.height, chain, self.cells, points, NO_CELLS)[0]
        rows = np.flatnonzero(np.isfinite(heights) & self.home.lacks(points).any(1))
        return list(points[rows[np.argsort(-heights[rows], kind="stable")[:count]]])
