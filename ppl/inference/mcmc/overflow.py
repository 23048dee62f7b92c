"""A test for a posterior that is cut short where its formula overflows.

exp(a) / (exp(a) + exp(b)) is a probability at every a and b, but past 709 it is not a number in
doubles. Chains take that for the edge of the support, and agree on what lies within it.

So each edge near the draws is found by bisection. It is a fault if some value leaves the range of
doubles exactly there. A term that is merely tiny, at one of the model's own constraints, is not.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.inference.certificate import InterpretedProgram
from ppl.inference.mcmc.sampler import Sampler
from ppl.ir.expr import LOOPS, Expr
from ppl.ir.interpreter import evaluate
from ppl.ir.ops import HUGE, OPS
from ppl.ir.schedule import statements_of
from ppl.ir.statements import Table
from ppl.ir.walk import nodes

OUTER_SHARE = 0.005  # of the draws; an edge far beyond so many cuts off next to nothing
REACH = 0.15  # beyond a draw, as a share of its distance from the median
MAX_COLUMNS = 24  # that are followed outwards singly; small arrays come first
RAYS = 64  # draws that are followed outwards whole; they find an edge that 5% are near, 96 in 100
BISECTIONS = 30  # which leave a harmless exponent about 1e-7 in which to cross its limit by chance
MAX_FALL = 100.0  # in log density, from a draw to an edge; a density that underflows falls by 700


def overflow_faults(sampler: Sampler, trace: np.ndarray) -> list[str]:
    if not (trace.size and sampler.size):
        return []
    inside, outside = _edges(sampler, np.concatenate(trace))
    if not len(inside):
        return []
    blocks = sampler.plan.density()
    density = InterpretedProgram(blocks)
    tables = [table for table in statements_of(blocks) if isinstance(table, Table)]
    chains = sampler.scratch_chain(), sampler.scratch_chain()
    for points in zip(inside, outside):
        for chain, point in zip(chains, points):
            chain.state[sampler.position.cells] = point
            density(chain)
        for table in tables:
            if _leaves_the_doubles(table, *(chain.state for chain in chains)):
                return [
                    "the posterior is cut short where an exponential, a power or a product in "
                    f"`{table.origin.name}` leaves the range of doubles. Write it with `sigmoid`, "
                    "`softmax` or `logsumexp`, or narrow the priors"
                ]
    return []


def _edges(sampler: Sampler, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of points, one on each side of a place near the draws where the density ends."""
    with np.errstate(all="ignore"):  # a chain may have run off to infinity
        inside, outside = _steps_outwards(sampler, points)
        is_edge = ~np.isfinite(sampler.log_densities(outside))
        inside, outside = inside[is_edge], outside[is_edge]
        if not len(inside):
            return inside, outside
        at_draws = sampler.log_densities(inside)
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            is_possible = np.isfinite(sampler.log_densities(middle))
            inside[is_possible] = middle[is_possible]
            outside[~is_possible] = middle[~is_possible]
        # Along a whole draw's ray, a Gaussian falls by REACH in each dimension.
        cuts_off_mass = at_draws - sampler.log_densities(inside) < MAX_FALL + REACH * sampler.size
    return inside[cuts_off_mass], outside[cuts_off_mass]


def _steps_outwards(sampler: Sampler, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draws, each with a point just beyond it: in one coordinate, in which the draw is outlying.
    If there are too many to take singly, other draws are moved in all their coordinates."""
    size = sampler.size
    columns = sampler.position.scannable_columns(np.random.default_rng(0))
    columns = columns[columns < size][:MAX_COLUMNS]
    rank = int(OUTER_SHARE * len(points))
    rows = np.argsort(points[:, columns], axis=0)[[rank, -1 - rank]].ravel()
    is_moved = np.tile(columns, 2)[:, None] == np.arange(size)  # low draws, and then high ones
    if size > MAX_COLUMNS:
        rows = np.append(rows, np.linspace(0, len(points) - 1, RAYS, dtype=int))
        is_moved = np.vstack([is_moved, np.ones((RAYS, size), bool)])
    draws = points[rows]
    medians = np.median(points[:, :size], axis=0)
    beyond = draws.copy()
    beyond[:, :size] += np.where(is_moved, REACH * (draws[:, :size] - medians), 0)
    return draws, beyond


def _leaves_the_doubles(table: Table, inside: np.ndarray, outside: np.ndarray) -> bool:
    """Whether some value is huge in one state and infinite in the other, or tiny and zero."""
    for before, after in zip(_sizes(table, inside), _sizes(table, outside)):
        overflows = (before > HUGE) & (before < np.inf) & (after == np.inf)
        underflows = (before > 0) & (before < 1 / HUGE) & (after == 0)
        if (overflows | underflows).any():
            return True
    return False


def _sizes(table: Table, state: np.ndarray) -> Iterator[np.ndarray]:
    """The absolute value of each part of its formula."""
    values: dict[Expr, np.ndarray] = {}
    for x in nodes([table.expr], lambda x: x.op not in LOOPS):
        if x.op in OPS:
            with np.errstate(all="ignore"):
                values[x] = np.asarray(OPS[x.op].compute(*map(values.get, x.args)), float)
        else:
            values[x] = evaluate(x, state, table.count)
        yield abs(values[x])
