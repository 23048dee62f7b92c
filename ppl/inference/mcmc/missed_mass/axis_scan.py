"""Starts that differ from a draw in one coordinate, for modes that each element has of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.initialise import some_measurements
from ppl.inference.mcmc.draw_coverage import RARE
from ppl.inference.mcmc.missed_mass.probe_chains import MIN_PROBES, CandidateRegion, ProbeChains
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.ir.maths import LOG_2PI

SCANNED_VALUES = 40  # of a coordinate
OBSERVED_VALUES = 8  # of those, taken from the data, since a location may sit at any datum
FAR = 3.0  # standard deviations from the draws
MIN_DISCRETE_SCALE = 0.4  # 1 / sqrt(2 pi): a Gaussian so wide holds the mass of one value


class FarValue(NamedTuple):
    column: int
    value: float
    log_mass: float  # roughly, over that of the draws


class AxisScan:
    def __init__(self, probes: ProbeChains) -> None:
        self.probes = probes
        self.reference = probes.reference
        self.sampler = probes.sampler
        self.chain = self.sampler.chains[0]
        self.cells = self.sampler.position.cells

    def candidates(self) -> Iterator[CandidateRegion]:
        """Probes start from the best far values, each alone, and from all of them together."""
        far_values = self._far_values()
        best = sorted(far_values, key=lambda far: -far.log_mass)[: len(self.sampler.chains) - 1]
        changes = [[far] for far in best]
        if len(far_values) > 1:
            changes.append(far_values)
        points = []
        for change in changes:
            point = self.reference.main_region.points[-1].copy()
            for far in change:
                point[far.column] = far.value
            self.chain.state[self.cells] = point
            if math.isfinite(self.sampler.cheapest_density(self.chain)):
                points.append(point)
        yield from self.probes.from_points(points, cellwise=len(far_values) > 1)

    def _far_values(self) -> list[FarValue]:
        """Scan single columns of a draw, the others being held."""
        density = self.sampler.cheapest_density
        columns = self.sampler.position.scannable_columns(self.chain.rng).tolist()
        if not columns:
            return []
        grid = self._grid()
        self.chain.state[self.cells] = self.reference.main_region.points[-1]
        log_density = density(self.chain)
        count = max(MIN_PROBES, int(self.probes.budget / (SCANNED_VALUES * density.work)))
        columns = columns[:count] + self._rising_far_out(columns[count:], grid)[:count]
        scans = [self._scan(column, grid[:, column], log_density) for column in columns]
        return [far for far in scans if far.log_mass > math.log(RARE)]

    def _grid(self) -> np.ndarray:
        """Ascending values to try in each column: from starts of every kind, and from the data."""
        grid = self.probes.warmup.starter.scattered(self.chain, SCANNED_VALUES, self.cells)
        observed = some_measurements(self.sampler.plan.bound, OBSERVED_VALUES)
        unbounded = np.flatnonzero(np.logical_not(self.sampler.bounded))
        grid[: len(observed), unbounded] = observed[:, None]
        return np.sort(grid, axis=0)

    def _rising_far_out(self, columns: list[int], grid: np.ndarray) -> list[int]:
        """Of coordinates too many to scan singly, those along which the density rises on the way
        out from the draws. The elements of an array are moved together: if they are independent
        given the rest, each one's gradient is what it would be alone."""
        sampler, chain = self.sampler, self.chain
        if not sampler.by_gradient:
            return []
        region = self.reference.main_region
        rises = np.zeros(len(self.cells))
        for transform in sampler.plan.block:
            moved = np.intersect1d(transform.coordinates - sampler.first, columns).astype(np.int64)
            if not len(moved):
                continue
            cells, values = self.cells[moved], grid[:, moved]
            saved = chain.state[cells]
            _, gradients = replay(sampler.gradient, chain, cells, values, cells, adjoints=True)
            chain.state[cells] = saved
            with np.errstate(all="ignore"):
                offsets = values - region.centre[moved]
                is_far = abs(offsets) > FAR * region.scale[moved]
                rises[moved] = (is_far & (gradients * offsets > 0)).sum(0)
        return np.argsort(-rises, kind="stable")[: np.count_nonzero(rises)].tolist()

    def _scan(self, column: int, values: np.ndarray, log_density: float) -> FarValue:
        """The value away from the draws that may hold the most mass.

        A value holds its density times the width that it stands for. The draws hold about their
        greatest density times sqrt(2 pi) standard deviations.
        """
        region = self.reference.main_region
        scale, centre = region.scale[column], region.centre[column]
        if region.discrete[column]:
            values = np.unique(values)
            scale = max(scale, MIN_DISCRETE_SCALE)
            centre = round(centre)
        log_densities = self._log_densities(column, np.append(values, centre))
        log_densities, at_centre = log_densities[:-1], log_densities[-1]
        log_ratios = log_densities - np.fmax(log_density, at_centre)

        drawn = self.reference.coverage.ascending[:, column]
        above = drawn.searchsorted(values)
        neighbours = drawn[np.clip([above - 1, above], 0, len(drawn) - 1)]
        distances = abs(neighbours - values).min(0)
        with np.errstate(all="ignore"):  # a start from a vague prior may be infinite
            gaps = np.diff(values, prepend=-np.inf, append=np.inf)
            widths = np.minimum(np.maximum(gaps[:-1], gaps[1:]), distances)
            log_masses = log_ratios + np.log(widths / scale) - LOG_2PI / 2
        log_masses[~(distances > scale / 2)] = -np.inf
        is_spike = log_densities > self.reference.spike_log_density
        log_masses[is_spike] = log_ratios[is_spike]
        log_masses[~np.isfinite(log_masses)] = -np.inf
        best = int(np.argmax(log_masses))
        return FarValue(column, values[best], log_masses[best])

    def _log_densities(self, column: int, values: np.ndarray) -> np.ndarray:
        cell = self.cells[[column]]
        saved = self.chain.state[cell]
        density = self.sampler.cheapest_density
        log_densities, _ = replay(density, self.chain, cell, values[:, None], NO_CELLS)
        self.chain.state[cell] = saved
        return log_densities
