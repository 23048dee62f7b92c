"""Starts that differ from a draw in one coordinate, for modes that each element has of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.initialise import some_measurements
from ppl.inference.mcmc.missed_mass.scouts import MIN_SCOUTS, Errand, Find
from ppl.inference.mcmc.regions import RARE
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.ir.maths import LOG_2PI

SCANNED_VALUES, MEASURED_VALUES = 40, 8  # of a coordinate; and of those, taken from the data
FAR = 3.0  # standard deviations from the draws


class AxisScan(Errand):
    def finds(self) -> Iterator[Find]:
        """Scan single coordinates of a draw, the others being held."""
        sampler, chain = self.sampler, self.chains[0]
        most = max(MIN_SCOUTS, int(self.scouts.budget / (SCANNED_VALUES * sampler.height.work)))
        candidates = sampler.position.from_the_top(chain.rng).tolist()
        if not candidates:
            return
        values = self.starter.scattered(chain, SCANNED_VALUES, self.cells)
        seen = some_measurements(sampler.plan.bound, MEASURED_VALUES)
        locations = np.flatnonzero(np.logical_not(sampler.bounded))
        values[: len(seen), locations] = seen[:, None]  # each may sit at any of them
        values.sort(0)
        here = chain.state[self.cells] = self.home.region.points[-1]
        height = sampler.height(chain)
        columns = candidates[:most] + self._with_another_peak(candidates[most:], values)[:most]
        found = {k: far for k in columns if (far := self._scan(k, values[:, k], height))}
        best = sorted(found, key=lambda k: -found[k][1])[: len(self.chains) - 1]
        points = []
        for moved in [[k] for k in best] + [list(found)] * (len(found) > 1):
            chain.state[self.cells] = here
            chain.state[self.cells[moved]] = [found[k][0] for k in moved]
            points += [chain.state[self.cells]] * math.isfinite(sampler.height(chain))
        yield from self.scouts.from_points(points, piecemeal=len(found) > 1)

    def _with_another_peak(self, columns: list[int], values: np.ndarray) -> list[int]:
        """Of coordinates too many to scan singly, those along which the density rises on the way
        out from the draws. The elements of an array are moved together: if they are independent
        given the rest, each one's gradient is what it would be alone."""
        sampler, region = self.sampler, self.home.region
        rises = np.zeros(len(self.cells))
        for transform in sampler.plan.block if sampler.by_gradient else ():
            own = np.intersect1d(transform.coordinates - sampler.first, columns).astype(np.int64)
            if not len(own):
                continue
            chain, cells = self.chains[0], self.cells[own]
            here = chain.state[cells]
            slopes = replay(sampler.gradient, chain, cells, values[:, own], cells, True)[1]
            chain.state[cells] = here
            with np.errstate(all="ignore"):
                offsets = values[:, own] - region.centre[own]
                is_far = abs(offsets) > FAR * region.scale[own]
                rises[own] = (is_far & (slopes * offsets > 0)).sum(0)
        return np.argsort(-rises, kind="stable")[: np.count_nonzero(rises)].tolist()

    def _scan(self, column: int, values: np.ndarray, height: float) -> tuple[float, float] | None:
        """The value off the beaten track that may hold the most mass, and the log of that."""
        sampler, chain, region = self.sampler, self.chains[0], self.home.region
        scale, centre = region.scale[column], region.centre[column]
        if region.discrete[column]:
            values, scale, centre = np.unique(values), max(scale, 0.4), round(centre)
        cell, here = self.cells[column : column + 1], chain.state[self.cells[column]]
        tried = np.append(values, centre)[:, None]
        heights = replay(sampler.height, chain, cell, tried, NO_CELLS)[0]
        gains = heights[:-1] - np.fmax(height, heights[-1])
        chain.state[cell] = here
        visited = self.home.coverage.ascending[:, column]
        nearest = np.clip(visited.searchsorted(values) + np.array([[-1], [0]]), 0, len(visited) - 1)
        distances = abs(visited[nearest] - values).min(0)
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        widths = np.minimum(np.maximum(gaps[:-1], gaps[1:]), distances)
        with np.errstate(all="ignore"):
            masses = np.where(
                distances > scale / 2, gains + np.log(widths / scale) - LOG_2PI / 2, -np.inf
            )
        masses = np.where(heights[:-1] > self.home.highest, gains, masses)
        masses[~np.isfinite(masses)] = -np.inf
        best = int(np.argmax(masses))
        return (values[best], masses[best]) if masses[best] > math.log(RARE) else None
