"""Finding a state-space model in the graph: steps that each read only the few before them.

A latent cell's step is its depth in the graph of the prior. Separate chains are laid end to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.geometry import Geometry
from ppl.ir.grouping import components
from ppl.ir.schedule import Recurrence, schedule
from ppl.ir.statements import Role, Table, rows_reading, where
from ppl.native.repeated_tables import BySite
from ppl.passes.joint import Joint
from ppl.quick_dataclass import dataclass

MAX_LAG = 8  # a cell that is read for longer is a parameter, which resampling would exhaust
MAX_STEP_WIDTH = 8  # cells; the particles that a step needs grow exponentially with them


@dataclass(frozen=True, eq=False)
class StateSpace:
    cells: np.ndarray  # step by step
    starts: np.ndarray  # of each step among the cells, and then their end
    lag: int  # how many steps back a step may read
    propose: list[BySite]  # draws a step, and gives the log probability of its evidence
    transition: list[BySite]  # the terms of a step that read earlier steps
    constants: list[Table]  # the terms that read no latent cell

    @property
    def steps(self) -> int:
        return len(self.starts) - 1


class _StepsRead(NamedTuple):
    """For each row of a table, the first and the last step that it reads."""

    first: np.ndarray
    last: np.ndarray


def state_space(joint: Joint) -> StateSpace | None:
    """None if the model has no such form."""
    is_scalar = [
        random.geometry in (Geometry.INTERVAL, Geometry.CIRCLE) for random in joint.randoms
    ]
    if not joint.randoms or not all(is_scalar):
        return None
    latent = joint.mask(joint.randoms)
    draws = _inlined(joint, [random.drawing for random in joint.randoms])
    if not any(isinstance(block, Recurrence) for block in schedule(draws, joint.cells.size)):
        return None
    priors = _inlined(joint, [random.density for random in joint.randoms])
    evidence, constants = _evidence_and_constants(joint, latent)
    defined = joint.cells.mask(statement.writes for statement in joint.definitions)
    if any(rows_reading(table, defined).any() for table in (*draws, *priors, *evidence)):
        return None  # a deterministic recurrence, say, whose steps have no density

    step_of, longest_chain = _steps_of_cells(draws, evidence, latent)
    steps_read = {table: _steps_read(table, latent, step_of) for table in (*priors, *evidence)}
    lag = max(int((last - first).max()) for first, last in steps_read.values())
    widths = np.bincount(step_of[latent])
    is_short = longest_chain < 2 * lag + 3  # nearly all of it would be in reach of a single step
    if is_short or lag > MAX_LAG or widths.max() > MAX_STEP_WIDTH:
        return None

    count = len(widths)
    propose = _draws_by_step(draws, latent, step_of, count)
    for table in evidence:
        propose += _by_step(table, steps_read[table].last, np.ones(table.count, bool), count)
    transition: list[BySite] = []
    for table in (*priors, *evidence):
        first, last = steps_read[table]
        transition += _by_step(table, last, first < last, count)
    cells = np.flatnonzero(latent)[np.argsort(step_of[latent], kind="stable")]
    return StateSpace(cells, np.append(0, np.cumsum(widths)), lag, propose, transition, constants)


def _inlined(joint: Joint, tables: Sequence[Table]) -> list[Table]:
    return [table.having(joint.inliner.inline(table.expr, table.count)) for table in tables]


def _evidence_and_constants(joint: Joint, latent: np.ndarray) -> tuple[list[Table], list[Table]]:
    """The rows of the evidence that depend on a latent cell, and those that do not."""
    descendants = joint.flow.downstream(latent)
    evidence: list[Table] = []
    constants: list[Table] = []
    for table in joint.terms:
        if table.origin.role != Role.PRIOR:
            depends = rows_reading(table, descendants)
            evidence += where(table, depends)
            constants += where(table, ~depends)
    return _inlined(joint, evidence), constants


def _draws_by_step(
    draws: Sequence[Table], latent: np.ndarray, step_of: np.ndarray, count: int
) -> list[BySite]:
    """Cells with no parents come first, since they may be read in their own step."""
    blocks: list[BySite] = []
    for has_parents in (False, True):
        for table in draws:
            chosen = rows_reading(table, latent) == has_parents
            blocks += _by_step(table, step_of[table.writes[:, 0]], chosen, count)
    return blocks


def _by_step(table: Table, step_of_row: np.ndarray, chosen: np.ndarray, count: int) -> list[BySite]:
    """The chosen rows, if any, with each of `count` steps as a site."""
    rows = np.flatnonzero(chosen)[np.argsort(step_of_row[chosen], kind="stable")]
    if not len(rows):
        return []
    offsets = np.searchsorted(step_of_row[rows], np.arange(count + 1))
    return [BySite(table.take(rows), offsets)]


def _latent_reads(table: Table, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row and a latent cell that it reads."""
    rows = cells = np.empty(0, np.int64)
    for read in table.reads:
        if latent[read.cells()].any():
            more_rows, more_cells = read.pairs(table.count)
            rows = np.append(rows, more_rows)
            cells = np.append(cells, more_cells)
    return rows[latent[cells]], cells[latent[cells]]


def _steps_read(table: Table, latent: np.ndarray, step_of: np.ndarray) -> _StepsRead:
    rows, cells = _latent_reads(table, latent)
    last = np.zeros(table.count, np.int64)
    np.maximum.at(last, rows, step_of[cells])
    first = last.copy()
    np.minimum.at(first, rows, step_of[cells])
    return _StepsRead(first, last)


def _depths(
    draws: Sequence[Table], children: np.ndarray, parents: np.ndarray, size: int
) -> np.ndarray:
    """The length of the longest line of ancestors above each cell."""
    rank = np.zeros(size, np.int64)  # in the order in which the cells are drawn
    drawn = 0
    for block in schedule(draws, size):
        if isinstance(block, Recurrence):
            for number, statement in enumerate(block.statements):
                rank[statement.writes[:, 0]] = drawn + np.flatnonzero(block.turns == number)
            drawn += len(block.turns)
        else:
            rank[block.writes] = drawn
            drawn += 1
    order = np.argsort(rank[children], kind="stable")
    depths = [0] * size
    for child, parent in zip(children[order].tolist(), parents[order].tolist()):
        depths[child] = max(depths[child], depths[parent] + 1)
    return np.array(depths)


def _steps_of_cells(
    draws: Sequence[Table], evidence: Sequence[Table], latent: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each latent cell's step, and the length of the longest chain."""
    size = len(latent)
    reads = [_latent_reads(table, latent) for table in draws]
    children = np.concatenate([table.writes[rows, 0] for table, (rows, _) in zip(draws, reads)])
    parents = np.concatenate([cells for _, cells in reads])
    depths = _depths(draws, children, parents, size)

    # A row of evidence counts as the latest cell that it reads.
    for table in evidence:
        rows, cells = _latent_reads(table, latent)
        latest = np.zeros(table.count, np.int64)  # depth * size + cell, which sorts by depth
        np.maximum.at(latest, rows, depths[cells] * size + cells)
        children = np.append(children, latest[rows] % size)
        parents = np.append(parents, cells)

    # A cell with no parents waits until it is read.
    first_read = np.full(size, depths.max())
    np.minimum.at(first_read, parents, depths[children])
    depths = np.where(depths == 0, first_read, depths)

    chain_of = components(size, children, parents).astype(np.int64)
    by_chain_and_depth = chain_of * (depths.max() + 1) + depths
    step_of = np.zeros(size, np.int64)
    step_of[latent] = np.unique(by_chain_and_depth[latent], return_inverse=True)[1]
    return step_of, int(depths[latent].max()) + 1
