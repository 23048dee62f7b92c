"""Moves between separated regions. They are exact, so a chain weighs the regions by itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.inference.mcmc.independence import IndependenceSampler, gaussian_of
from ppl.inference.mcmc.modes import MAX_DIMENSIONS
from ppl.inference.mcmc.regions import WIDEST_TABLE, Region, differing
from ppl.inference.mcmc.sampler import Move, Sampler
from ppl.routines import region_hops

JOINT_TRIES, SINGLE_TRIES = 4, 2  # proposals in a sweep
MAX_SINGLES = 64  # in a sweep; more take turns
INFLATION = 1.05  # of a scale from a few hundred draws


def hops_between(sampler: Sampler, regions: Sequence[Region]) -> list[Move]:
    """One move on all the cells that differ, one on each unit of them, and one on each alone.

    The last two reach every combination when many units have modes of their own.
    """
    discrete = regions[0].discrete
    spans = np.max([np.ptp(region.points, axis=0) for region in regions], 0)
    moving = np.min([region.scale for region in regions], 0) > 0
    free = sampler.position.free & np.where(discrete, spans < WIDEST_TABLE, moving)
    columns = np.flatnonzero(differing(regions) & free)
    if not len(columns):
        return []
    moves = [_hop(sampler, regions, columns, JOINT_TRIES)]
    units = [unit for unit in sampler.position.units(columns) if len(unit) > 1]
    parts = [part for part in (*units, *columns[:, None]) if len(part) < len(columns)]
    for part in parts:
        moves.append(_hop(sampler, regions, part, SINGLE_TRIES))
        moves[-1].period = 1 + len(parts) // MAX_SINGLES
    if (~discrete[columns]).sum() > 1:
        moves += _correlated(sampler, regions)
    return moves


def _hop(sampler: Sampler, regions: Sequence[Region], columns: np.ndarray, tries: int) -> Move:
    position, parts, tables = sampler.position, [], [np.zeros(1)]
    used = 1
    for region in regions:
        for column in columns:
            if region.discrete[column]:
                least, chances = region.table(column)
                parts.append((least, 0, used, len(chances)))
                tables.append(chances)
                used += len(chances)
            else:
                parts.append((region.centre[column], INFLATION * region.scale[column], 0, 0))
    shared = (
        sampler.value,
        position.cells[columns],
        len(columns),
        len(regions),
        np.ones(len(regions)),
        np.array(parts, float),
        np.concatenate(tables),
        position.limits[columns],
    )
    work = (1 + tries) * (sampler.value.work + 20 * len(regions) * len(columns))
    return sampler.per_chain(
        region_hops.hop, work, lambda: (*shared, np.zeros(len(columns)), tries)
    )


def _correlated(sampler: Sampler, regions: Sequence[Region]) -> list[Move]:
    """Jumps of the whole block from full covariances, where there are draws enough for them."""
    size = sampler.size
    if not 1 < size <= min(MAX_DIMENSIONS, min(len(region.points) for region in regions) // 5):
        return []
    gaussians = [gaussian_of(region.points[:, :size]) for region in regions]
    modes = [mode.with_mass(0.0) for mode in gaussians if mode is not None]
    if len(modes) < 2:
        return []
    jumps = IndependenceSampler(
        sampler, np.full((len(sampler.chains), 2 + 2 * size), np.nan), modes
    )
    jumps.repeat_for(0.5)
    return [jumps.move]
