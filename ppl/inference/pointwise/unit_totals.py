"""The log density of a draw, split into a total for each unit and one for everything else."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.generated_quantities import replay
from ppl.inference.pointwise.integrand import summing_tables
from ppl.inference.pointwise.ownership import NONE, UnitGraph
from ppl.ir.schedule import supporting
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.stable_shares import with_stable_shares

Summands = Sequence[tuple[Table, np.ndarray]]  # tables, and the total that each row goes to


def density_by_unit(graph: UnitGraph) -> Summands:
    """Each unit's log likelihood with the priors of its own unknowns, then all the other terms."""
    last = graph.units.count
    summands = [(term.table, term.units) for term in graph.observations if term.units is not None]
    for random, prior in zip(graph.randoms, graph.priors):
        owner = graph.owner[random.target]
        totals = np.where(owner == NONE, last, owner)
        summands.append((prior.table, np.where(graph.has_evidence[random.target], totals, NONE)))
    return summands + [(term.table, np.full(term.table.count, last)) for term in graph.constraints]


class UnitTotals:
    """Maps values of the `inputs` cells, (draws, cells), to totals shaped (draws, units + 1)."""

    def __init__(
        self, bound: Bound, graph: UnitGraph, inputs: np.ndarray, summands: Summands
    ) -> None:
        cells = bound.branch().builder.cells
        self.inputs = inputs
        self.outputs = cells.allocate(graph.units.count + 1)
        sums = summing_tables(summands, self.outputs)
        program = [*supporting(graph.definitions, sums, cells.size), *sums]
        self.kernel = Kernel(with_stable_shares(program, cells))
        self.chain = Chain(cells.state(), np.random.SeedSequence(0))  # it draws nothing

    def __call__(self, values: np.ndarray) -> np.ndarray:
        _, totals = replay(self.kernel, self.chain, self.inputs, values, self.outputs)
        return totals
