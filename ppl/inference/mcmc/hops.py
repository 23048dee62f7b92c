"""Hops: Metropolis-Hastings moves between separated regions, with proposals fitted to their draws.

They leave the posterior as it is, so a chain that has them weighs the regions by itself.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.inference.mcmc.gibbs_moves import Move
from ppl.inference.mcmc.independence import IndependenceSampler, gaussian_of
from ppl.inference.mcmc.nuts_move import new_block
from ppl.inference.mcmc.regions import MAX_TABLE_WIDTH, Region, differing
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.modes import MAX_DIMENSIONS, Mode
from ppl.native.library import BoundStep
from ppl.routines.region_hops import CellProposal, HopClosure, hop
from ppl.routines.structs import Structs

JOINT_TRIES = 4  # proposals in a sweep for all the cells at once
PART_TRIES = 2  # and for each part of them
MAX_PARTS_PER_SWEEP = 64  # more run less often
INFLATION = 1.05  # of a scale that comes from a few hundred draws
CELL_WORK = 20  # of one cell's proposal density in one region
MIN_DRAWS_PER_DIMENSION = 5  # of each region, for a full covariance
ASSUMED_ACCEPTANCE = 0.5  # of proposals from those
DRAWS_OF_A_MODE = 100  # give its scales to 7%, which is enough for a proposal


def hops_between(sampler: Sampler, regions: Sequence[Region]) -> list[Move]:
    """One move on all the cells that differ, one on each unit of them, and one on each alone.

    The last two reach every combination when many units have modes of their own.
    """
    discrete = regions[0].discrete
    fits_a_table = np.max([np.ptp(r.points, axis=0) for r in regions], 0) < MAX_TABLE_WIDTH
    has_spread = np.min([region.scale for region in regions], 0) > 0
    proposable = sampler.position.free & np.where(discrete, fits_a_table, has_spread)
    columns = np.flatnonzero(differing(regions) & proposable)
    if not len(columns):
        return []
    moves = [_hop(sampler, regions, columns, JOINT_TRIES)]
    units = [unit for unit in sampler.position.units(columns) if len(unit) > 1]
    parts = [part for part in (*units, *columns[:, None]) if len(part) < len(columns)]
    for part in parts:
        move = _hop(sampler, regions, part, PART_TRIES)
        move.period = 1 + len(parts) // MAX_PARTS_PER_SWEEP
        moves.append(move)
    if (~discrete[columns]).sum() > 1:
        moves += _correlated_jumps(sampler, regions)
    return moves


def _cell_proposals(
    regions: Sequence[Region], columns: np.ndarray
) -> tuple[Structs[CellProposal], np.ndarray]:
    """For each region and column; and the tables of the discrete ones, end to end."""
    locations = np.array([region.centre[columns] for region in regions])
    scales = np.array([INFLATION * region.scale[columns] for region in regions])
    lengths = np.zeros(locations.shape, np.int64)
    tables = [np.empty(0)]
    for r, region in enumerate(regions):
        for k in np.flatnonzero(region.discrete[columns]):
            locations[r, k], probabilities = region.table(columns[k])
            scales[r, k] = 0
            lengths[r, k] = len(probabilities)
            tables.append(probabilities)
    proposals = Structs(
        CellProposal,
        locations.size,
        location=locations.ravel(),
        scale=scales.ravel(),
        table_start=lengths.cumsum() - lengths.ravel(),
        table_length=lengths.ravel(),
    )
    return proposals, np.concatenate(tables)


def _hop(sampler: Sampler, regions: Sequence[Region], columns: np.ndarray, tries: int) -> Move:
    proposals, tables = _cell_proposals(regions, columns)
    lower, upper = sampler.position.limits[columns].T
    closures = [
        HopClosure(
            density=sampler.value,
            cells=sampler.position.cells[columns],
            count=len(columns),
            lower=lower,
            upper=upper,
            regions=len(regions),
            proposals=proposals,
            tables=tables,
            tries=tries,
            saved=np.zeros(len(columns)),
        )
        for _ in sampler.chains
    ]
    work = (1 + tries) * (sampler.value.work + CELL_WORK * len(proposals))
    return Move([BoundStep(hop, closure) for closure in closures], work)


def _correlated_jumps(sampler: Sampler, regions: Sequence[Region]) -> list[Move]:
    """Jumps of the whole block from full covariances, where there are draws enough for them."""
    size = sampler.size
    fewest_draws = min(len(region.points) for region in regions)
    if not 1 < size <= min(MAX_DIMENSIONS, fewest_draws // MIN_DRAWS_PER_DIMENSION):
        return []
    gaussians = [gaussian_of(region.points[:, :size]) for region in regions]
    modes = [mode.with_mass(0.0) for mode in gaussians if mode is not None]
    if len(modes) < 2:
        return []
    jumps = IndependenceSampler(sampler, [new_block(sampler) for _ in sampler.chains], modes)
    jumps.repeat_for(ASSUMED_ACCEPTANCE)
    return [jumps.move]


def region_of_mode(sampler: Sampler, mode: Mode) -> Region:
    """Draws of a mode's Gaussian, to propose from."""
    z = sampler.chains[0].rng.standard_normal((DRAWS_OF_A_MODE, sampler.size))
    points = mode.centre + z @ mode.factor.T
    log_densities = mode.value - np.square(z).sum(1) / 2
    return Region(points, sampler.position.discrete, log_densities, cellwise=True)


def differing_names(sampler: Sampler, regions: Sequence[Region]) -> tuple[str, ...]:
    """The variables in which regions differ."""
    cells = sampler.cells.mask([sampler.position.cells[differing(regions)]])
    for transform in sampler.plan.block:
        cells[transform.random.target] = cells[transform.coordinates].any()
    return sampler.plan.bound.names_of(cells)
