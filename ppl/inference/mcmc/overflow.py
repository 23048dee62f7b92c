"""A test for a posterior that is cut short where its formula overflows.

exp(a) / (exp(a) + exp(b)) is a probability at every a and b, but past 709 it is not a number in
doubles. Chains take that for the edge of the support, and agree on what lies within it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ppl.inference.certificate import InterpretedProgram
from ppl.inference.mcmc.sampler import Sampler
from ppl.ir.interpreter import evaluate
from ppl.ir.schedule import statements_of
from ppl.ir.statements import Table
from ppl.ir.walk import has_free_symbol, nodes

OUTER_SHARE = 0.005  # of the draws; an edge far beyond so many cuts off next to nothing
REACH = 0.15  # beyond such a draw, as a share of its distance from the median
MAX_COLUMNS = 24  # that are followed outwards; small arrays come first
MAX_EDGES = 4  # that are examined, since most are the model's own constraints
BISECTIONS = 20  # which bring an exponent to within 1e-3 of its value at the edge
HUGE = 1e300  # near the greatest double, as its reciprocal is near the least


def overflow_faults(sampler: Sampler, trace: np.ndarray) -> list[str]:
    if not (trace.size and sampler.size):
        return []
    for inside, outside in itertools.islice(_edges(sampler, np.concatenate(trace)), MAX_EDGES):
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            is_possible = np.isfinite(sampler.log_densities(middle[None])[0])
            inside, outside = (middle, outside) if is_possible else (inside, middle)
        if table := _about_to_overflow(sampler, inside):
            return [
                "the posterior is cut short where an exponential or a power in "
                f"`{table.origin.name}` leaves the range of doubles. Write it with `sigmoid`, "
                "`softmax` or `logsumexp`, or narrow the priors"
            ]
    return []


def _edges(sampler: Sampler, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Outlying draws, each with a point just beyond it that has no density."""
    columns = sampler.position.scannable_columns(np.random.default_rng(0))
    columns = columns[columns < sampler.size][:MAX_COLUMNS]
    rank = int(OUTER_SHARE * len(points))
    outlying = np.argsort(points[:, columns], axis=0)[[rank, -1 - rank]].ravel()
    both_sides = np.tile(columns, 2)  # for the low draws, and then for the high
    inside = points[outlying]
    outside = inside.copy()
    moved = np.arange(len(inside)), both_sides
    with np.errstate(all="ignore"):  # a chain may have run off to infinity
        outside[moved] += REACH * (inside[moved] - np.median(points[:, both_sides], axis=0))
    is_edge = ~np.isfinite(sampler.log_densities(outside))
    return zip(inside[is_edge], outside[is_edge])


def _about_to_overflow(sampler: Sampler, point: np.ndarray) -> Table | None:
    """A statement with an exponential or a power near either end of the range of doubles."""
    chain = sampler.scratch_chain()
    chain.state[sampler.position.cells] = point
    blocks = sampler.plan.density()
    InterpretedProgram(blocks)(chain)
    for table in statements_of(blocks):
        if not isinstance(table, Table):
            continue
        for node in nodes([table.expr]):
            if node.op in ("exp", "pow") and not has_free_symbol(node):
                sizes = abs(evaluate(node, chain.state, table.count))
                is_huge = (sizes > HUGE) & (sizes < np.inf)
                is_tiny = (sizes > 0) & (sizes < 1 / HUGE)
                if (is_huge | is_tiny).any():
                    return table
    return None
