"""Finding a state-space model in the graph: steps that each read only the few before them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.ir.grouping import components
from ppl.ir.schedule import Recurrence, schedule
from ppl.ir.statements import Table, rows_reading, where
from ppl.native.kernel import BySite
from ppl.passes.joint import Joint

LONGEST_LAG = 8  # a cell that is read for longer is a parameter, which resampling would exhaust
WIDEST_STEP = 8  # cells; the particles that a step needs grow exponentially with them
Links = tuple[np.ndarray, np.ndarray]  # rows, and the latent cells that they read


@dataclass(frozen=True, eq=False)
class StateSpace:
    """Separate chains lie end to end."""

    cells: np.ndarray  # step by step
    starts: np.ndarray  # of each step among the cells, and then their end
    lag: int
    propose: list[BySite]  # draws a step, and gives the log probability of its evidence
    link: list[BySite]  # the terms of a step that read earlier steps
    constants: list[Table]  # the terms that read no latent cell


def state_space(joint: Joint) -> StateSpace | None:
    if not joint.randoms or any(r.geometry not in ("interval", "circle") for r in joint.randoms):
        return None
    latent, size = joint.mask(joint.randoms), joint.cells.size
    affected = joint.flow.downstream(latent)

    def opened(tables: Sequence[Table]) -> list[Table]:
        return [t.having(joint.inliner.inline(t.expr, t.count)) for t in tables]

    draws = opened([random.drawing for random in joint.randoms])
    if not any(isinstance(block, Recurrence) for block in schedule(draws, size)):
        return None
    priors = opened([random.density for random in joint.randoms])
    evidence = [table for table in joint.terms if table.origin.role != "prior"]
    constants = [part for t in evidence for part in where(t, ~rows_reading(t, affected))]
    evidence = opened([part for t in evidence for part in where(t, rows_reading(t, affected))])
    defined = joint.cells.mask(statement.writes for statement in joint.definitions)
    if any(rows_reading(table, defined).any() for table in (*draws, *priors, *evidence)):
        return None  # a deterministic recurrence, say, whose steps have no density
    steps, longest = _steps(draws, evidence, latent)
    spans = [_span(table, latent, steps) for table in (*priors, *evidence)]
    lag = max(int((last - first).max()) for first, last in spans)
    widths = np.bincount(steps[latent])
    if lag > LONGEST_LAG or longest < 2 * lag + 3 or widths.max() > WIDEST_STEP:
        return None

    def by_step(table: Table, when: np.ndarray, chosen: np.ndarray) -> list[BySite]:
        rows = np.flatnonzero(chosen)[np.argsort(when[chosen], kind="stable")]
        offsets = np.searchsorted(when[rows], np.arange(len(widths) + 1))
        return [BySite(table.take(rows), offsets)] if len(rows) else []

    propose, link = list[BySite](), list[BySite]()
    for has_parents in (False, True):  # a cell with no parents may be read in its own step
        for table in draws:
            chosen = rows_reading(table, latent) == has_parents
            propose += by_step(table, steps[table.writes[:, 0]], chosen)
    for table, (_, last) in zip(evidence, spans[len(priors) :]):
        propose += by_step(table, last, last >= 0)
    for table, (first, last) in zip((*priors, *evidence), spans):
        link += by_step(table, last, first < last)
    cells = np.flatnonzero(latent)[np.argsort(steps[latent], kind="stable")]
    return StateSpace(cells, np.append(0, np.cumsum(widths)), lag, propose, link, constants)


def _links(table: Table, latent: np.ndarray) -> Links:
    pairs = [read.pairs(table.count) for read in table.reads if latent[read.cells()].any()]
    rows, cells = (np.concatenate([np.empty(0, np.int64), *(p[k] for p in pairs)]) for k in (0, 1))
    return rows[latent[cells]], cells[latent[cells]]


def _span(table: Table, latent: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the first and the last step that it reads."""
    (rows, cells), last = _links(table, latent), np.zeros(table.count, np.int64)
    np.maximum.at(last, rows, steps[cells])
    first = last.copy()
    np.minimum.at(first, rows, steps[cells])
    return first, last


def _depths(
    draws: Sequence[Table], children: np.ndarray, parents: np.ndarray, size: int
) -> np.ndarray:
    """The length of the longest line of ancestors above each cell."""
    rank, done = np.zeros(size, np.int64), 0
    for block in schedule(draws, size):
        if isinstance(block, Recurrence):
            for number, statement in enumerate(block.statements):
                rank[statement.writes[:, 0]] = done + np.flatnonzero(block.turns == number)
            done += len(block.turns)
        else:
            rank[block.writes], done = done, done + 1
    order, depths = np.argsort(rank[children], kind="stable"), [0] * size
    for child, parent in zip(children[order].tolist(), parents[order].tolist()):
        depths[child] = max(depths[child], depths[parent] + 1)
    return np.array(depths)


def _steps(
    draws: Sequence[Table], evidence: Sequence[Table], latent: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each latent cell's step, and the length of the longest chain."""
    size, links = len(latent), [_links(table, latent) for table in draws]
    children = np.concatenate([t.writes[rows, 0] for t, (rows, _) in zip(draws, links)])
    parents = np.concatenate([cells for _, cells in links])
    depths = _depths(draws, children, parents, size)
    for table in evidence:  # a row of evidence counts as the deepest cell that it reads
        (rows, cells), deepest = _links(table, latent), np.zeros(table.count, np.int64)
        np.maximum.at(deepest, rows, depths[cells] * size + cells)
        children, parents = np.append(children, deepest[rows] % size), np.append(parents, cells)
    needed = np.full(size, depths.max())
    np.minimum.at(needed, parents, depths[children])
    depths = np.where(depths == 0, needed, depths)  # a cell with no parents waits until it is read
    keys = components(size, children, parents).astype(np.int64) * (depths.max() + 1) + depths
    steps = np.zeros(size, np.int64)
    steps[latent] = np.unique(keys[latent], return_inverse=True)[1]
    return steps, int(depths[latent].max()) + 1
