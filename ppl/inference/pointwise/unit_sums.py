"""Each unit's likelihood given the other data, with all finite unknowns summed out together.

Let Z be the sum over the finite unknowns, and Z_i the same without unit i's likelihood f_i. The
answer is Z / Z_i. If each f_i is replaced by f_i + exp(a_i), with a floor a_i too low to matter,

    d log Z / d a_i = exp(a_i) Z_i / Z,

so one gradient of the forward algorithm or junction tree gives the answer for every unit, even
where f_i is zero for some values, which no draw could then show.

A cluster's rows lie in many terms, which no one floor covers. Each cluster has a weight on its log
likelihood instead, and a pass of its own with that weight at 0.
"""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound, Observation
from ppl.inference.answer import Draws
from ppl.inference.generated_quantities import replay
from ppl.inference.pointwise.ownership import NONE, UnitGraph
from ppl.inference.pointwise.units import first_rows
from ppl.inference.threads import slices
from ppl.ir.expr import cell
from ppl.ir.frames import Builder, Frame
from ppl.ir.maths import logsumexp, weigh
from ppl.ir.reductions import fold
from ppl.ir.rows import Rows
from ppl.ir.statements import Table, rows_reading, where
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import marginalise
from ppl.passes.stable_shares import joint_with_stable_shares
from ppl.passes.table_fusion import merge_if_many

FLOOR_DEPTH = 300.0  # a_i lies this far below a typical log f_i: well clear of underflow, at -708
MIN_CLEARANCE = 30.0  # of every answer above its a_i, which then changes it by under 1e-13
CLIQUE_ENTRIES_PER_TERM = 3000  # the most that a sum may cost, for each term that it covers
MAX_CLIQUE_ENTRIES = 2e6  # in all; each draw takes a pass over them


def _row_for_each_unit(observation: Observation, builder: Builder) -> Table:
    """The observation's table, with the rows of each vector added up."""
    table = observation.table
    if not observation.joint:
        return table
    starts = first_rows(observation)
    owner = np.repeat(np.arange(len(starts)), np.diff(starts, append=table.count))
    units = Frame(builder, Rows(len(starts)))
    return Table(units.count, fold("add", units, units.subset(owner), table.expr), table.origin)


def _floored_likelihoods(
    bound: Bound, graph: UnitGraph, builder: Builder, units: np.ndarray, floor_cells: np.ndarray
) -> list[Table]:
    """log(f_i + exp(a_i)) for these units, whose a_i are in `floor_cells`; log f_i for the rest.

    For clusters those cells hold the weights.
    """
    floor_of = np.full(graph.units.count, NONE)
    floor_of[units] = floor_cells
    terms = []
    for observation in bound.observations:
        table = _row_for_each_unit(observation, builder)
        floors = floor_of[graph.units.of_rows[observation][first_rows(observation)]]
        has_floor = floors != NONE
        terms += where(table, ~has_floor)
        for part in where(table, has_floor):
            floor = cell(floors[has_floor])
            if graph.units.are_clusters:
                terms.append(part.having(weigh(floor, part.expr)))
            else:
                terms.append(part.having(logsumexp([part.expr, floor])))
    return terms


class FiniteSum:
    """log(Z / Z_i) for some units, given the typical log likelihood of every unit.

    `is_summed` marks the cells that the planner could afford to sum over.
    """

    def __init__(
        self, bound: Bound, graph: UnitGraph, units: np.ndarray, typical: np.ndarray
    ) -> None:
        builder = bound.branch().builder
        builder.definitions = list(graph.definitions)
        cells = builder.cells
        self.units = units
        self._are_clusters = graph.units.are_clusters
        self._floors = np.ones(len(units)) if self._are_clusters else typical[units] - FLOOR_DEPTH
        self._floor_cells = cells.allocate(len(units))
        cells.preset(self._floor_cells, self._floors)

        terms = _floored_likelihoods(bound, graph, builder, units, self._floor_cells)
        randoms = [part for r in graph.randoms for part in where(r, graph.has_evidence[r.target])]
        terms += [random.density for random in randoms]
        terms += [term.table for term in graph.constraints]
        predicted = graph.reaches(np.flatnonzero(graph.is_predicted))
        for guard in graph.guards:
            terms += where(guard.table, ~predicted[guard.nodes])

        joint = Joint(cells, builder.definitions, randoms, merge_if_many(terms))
        joint = joint_with_stable_shares(joint)
        summed, remaining = marginalise(joint, CLIQUE_ENTRIES_PER_TERM, total=MAX_CLIQUE_ENTRIES)
        self.is_summed = graph.mask(summed.randoms if summed else [])
        self.work = 0.0  # for a draw
        if summed is None:
            return
        is_floor = cells.mask([self._floor_cells])
        outside = [part for t in remaining.terms for part in where(t, rows_reading(t, is_floor))]
        program = joint.program([*summed.statements, *outside])
        self._kernel = Kernel(program) if self._are_clusters else Kernel(program, is_floor)
        self._chain = Chain(cells.state(), np.random.SeedSequence(0))  # it draws nothing
        self.work = self._kernel.work * (1 + len(units) if self._are_clusters else 1)

    @np.errstate(all="ignore")
    def __call__(self, draws: Draws) -> tuple[np.ndarray, bool]:
        """The logs, shaped (draws, units), and whether the floors were too low to matter."""
        values = draws.values.reshape(-1, len(draws.cells))
        if self._are_clusters:
            return self._without_each(draws.cells, values), True
        logs = np.empty((len(values), len(self.units)))
        for first, last in slices(len(values), self.work):
            rows = values[first:last]
            _, slopes = replay(
                self._kernel, self._chain, draws.cells, rows, self._floor_cells, adjoints=True
            )
            logs[first:last] = self._floors - np.log(slopes)
        return logs, bool((logs.min(0) > self._floors + MIN_CLEARANCE).all())

    def _without_each(self, inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        def log_sum(left_out: int) -> np.ndarray:
            self._chain.state[self._floor_cells] = self._floor_cells != left_out
            return replay(self._kernel, self._chain, inputs, values, inputs[:0])[0]

        whole = log_sum(NONE)
        return np.transpose([whole - log_sum(weight) for weight in self._floor_cells])
