"""The emissions of discrete chains: each step's log weight for each state, and its exponential.

Those of short chains are all computed before the recursion. Those of long chains would fill the
memory and miss its caches, so the recursion has them computed a block of steps at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.ir.consecutive import are_equal, is_increasing, shifted
from ppl.ir.expr import LOOPS, Expr, address, cell, data, indexed
from ppl.ir.maths import MINUS_INF, ZERO, exp, select, stop_gradient, total, weigh
from ppl.ir.statements import Cells, Origin, Table, read_of
from ppl.ir.walk import nodes, rewrite, substitute, take
from ppl.native.kernel import Kernel
from ppl.passes.finite_domains import Domains
from ppl.passes.potentials import MAX_SETTINGS_APART, Potential
from ppl.routines.emission_blocks import EmissionBlocks

LOWEST_MAXIMUM = -1e308  # finite, so that log - maximum is not NaN where no state is possible

MIN_ENTRIES_IN_BLOCKS = 200_000  # steps x states; fewer fit a cache, and need no more kernels
BLOCK_STEPS = 1000  # not a power of two, or the rows of the states would share their cache sets
MAX_BLOCK_TERMS = 4  # each is computed at every step, whether it applies there or not
MAX_COPIED_UNKNOWNS = 4 * BLOCK_STEPS  # they are copied for every block


class ChainSteps:
    """`order` lists the cells chain by chain. Shorter ranges are padded with impossible states."""

    def __init__(self, order: np.ndarray, domains: Domains, origin: Origin) -> None:
        self.order = order
        self.domains = domains
        self.origin = origin
        self.steps = len(order)
        self.low, self.size = domains.ranges(order)
        self.states = int(self.size.high)

    @cached_property
    def _steps_by_cell(self) -> np.ndarray | None:
        """None if the steps are consecutive cells."""
        order = self.order
        if order[-1] - order[0] == self.steps - 1 and is_increasing(order):
            return None
        steps = np.zeros(int(order.max()) + 1, np.int64)
        steps[order] = np.arange(self.steps)
        return steps

    def step_of(self, cells: np.ndarray) -> np.ndarray:
        steps = self._steps_by_cell
        return shifted(cells, -self.order[0]) if steps is None else steps[cells]

    def steps_of(self, cells: np.ndarray) -> np.ndarray | None:
        """None if they are all the steps, in order."""
        return None if are_equal(cells, self.order) else self.step_of(cells)


class Emissions(NamedTuple):
    """The fields of `hmm.HiddenChains` that concern them, and what its call needs."""

    block: int
    logs: int
    maxima: int
    weights: int
    inputs: np.ndarray  # the cells that the call reads
    tables: Sequence[Table] = ()  # that run before it
    blocks: EmissionBlocks | None = None
    probabilities: int = 0
    work: float = 0.0  # that it does for them


def all_emissions(terms: Sequence[Potential], chains: ChainSteps) -> Emissions:
    """The first table sets the logs, and the others add to them."""
    cells, origin = chains.domains.cells, chains.origin
    logs = cells.allocate(chains.states * chains.steps).reshape(chains.states, -1)
    first_sets_all = (
        bool(terms)
        and not chains.size.varying
        and np.array_equal(np.sort(terms[0].cells[:, 0]), np.sort(chains.order))
    )
    tables = []
    if not first_sets_all:
        is_padding = np.arange(chains.states)[:, None] >= chains.size.column(chains.steps)
        start = data(np.where(is_padding, -np.inf, 0).ravel())
        tables.append(Table(logs.size, start, origin, logs.ravel()))
    for number, term in enumerate(terms):
        steps = chains.steps_of(term.cells[:, 0])
        targets = logs if steps is None else logs[:, :1] + steps
        tables += _writing(term, chains, targets, adds=number > 0 or not first_sets_all)
    maxima, weights, scaling = _scaled_weights(logs, cells, origin)
    return Emissions(chains.steps, logs[0, 0], maxima, weights, logs.ravel(), [*tables, *scaling])


def _writing(term: Potential, chains: ChainSteps, targets: np.ndarray, adds: bool) -> list[Table]:
    """`targets` are the cells of its values, as [state, row]."""
    tables = []
    for states, expr in term.entries(chains.domains, [chains.states], term.table.count):
        target = targets[states[0] : states[-1] + 1].ravel()
        tables.append(Table(len(target), expr, term.table.origin, target, adds))
    return tables


def _scaled_weights(logs: np.ndarray, cells: Cells, origin: Origin) -> tuple[int, int, list[Table]]:
    """The first cells of each step's greatest log and of exp(log - maximum), and their tables.

    As tables these are vectorised, unlike the routine's loop. A NaN marks an impossible state.
    """
    states, steps = logs.shape
    maxima = cells.allocate(steps)
    weights = cells.allocate(logs.size).reshape(logs.shape)
    maximum = data(LOWEST_MAXIMUM)
    for of_state in logs:
        maximum = select(cell(of_state) > maximum, cell(of_state), maximum)
    tables = [Table(steps, stop_gradient(maximum), origin, maxima)]

    def exponentials(logs: np.ndarray, maxima: np.ndarray, weights: np.ndarray) -> Table:
        weight = select(cell(logs) > MINUS_INF, exp(cell(logs) - cell(maxima)), ZERO)
        return Table(len(weights), stop_gradient(weight), origin, weights)

    if states <= MAX_SETTINGS_APART:
        tables += [exponentials(row, maxima, target) for row, target in zip(logs, weights)]
    else:
        tables.append(exponentials(logs.ravel(), np.tile(maxima, states), weights.ravel()))
    return maxima[0], weights[0, 0], tables


def emissions_in_blocks(terms: Sequence[Potential], chains: ChainSteps) -> Emissions | None:
    """None if the chains are short, or their steps differ in more than their data."""
    is_long = chains.steps * chains.states >= MIN_ENTRIES_IN_BLOCKS and chains.steps > BLOCK_STEPS
    if not is_long or chains.low.varying or chains.size.varying:
        return None
    if not 0 < len(terms) <= MAX_BLOCK_TERMS:
        return None
    (slot,) = terms[0].slots
    parts = [_at_every_step(term, chains, slot) for term in terms]
    if any(part is None for part in parts):
        return None
    expr = total(part for part in parts if part is not None)
    unknowns = _shared_unknowns(expr)
    if unknowns is None:
        return None

    own = Cells()
    copies = own.allocate(len(unknowns))
    first_column = own.size
    on_a_block, columns = _on_a_block(expr, own, unknowns, copies)
    logs = own.allocate(chains.states * BLOCK_STEPS).reshape(chains.states, -1)
    table = Table(BLOCK_STEPS, on_a_block, terms[0].table.origin)
    term = replace(terms[0], table=table, cells=chains.order[:BLOCK_STEPS, None])
    writing = _writing(term, chains, logs, adds=False)
    maxima, weights, scaling = _scaled_weights(logs, own, chains.origin)
    probabilities = own.allocate(logs.size)
    expected = Table(logs.size, weigh(cell(probabilities), cell(logs.ravel())), chains.origin)

    to_weights = Kernel([*writing, *scaling])
    first = chains.domains.cells.include(own)
    blocks = EmissionBlocks(
        steps=chains.steps,
        length=BLOCK_STEPS,
        logs=Kernel(writing),
        weights=to_weights,
        gradient=Kernel([*writing, expected], own.mask([copies])) if len(copies) else to_weights,
        data=columns[0] if len(columns) == 1 else np.array(columns),
        column_count=len(columns),
        unknowns=unknowns,
        unknown_count=len(unknowns),
        first=first,
        columns=first + first_column,
        copies=first + first_column - len(copies),
    )
    return Emissions(
        BLOCK_STEPS,
        logs=first + logs[0, 0],
        maxima=first + maxima,
        weights=first + weights,
        inputs=unknowns,
        blocks=blocks,
        probabilities=first + probabilities[0],
        work=to_weights.work * chains.steps / BLOCK_STEPS,
    )


def _at_every_step(term: Potential, chains: ChainSteps, slot: Expr) -> Expr | None:
    """The term with a row for each step, and 0 where it has none. None if a step has several."""
    expr = substitute(term.table.expr, {term.slots[0]: slot})
    steps = chains.steps_of(term.cells[:, 0])
    if steps is None:
        return expr
    has_row = np.zeros(chains.steps, bool)
    has_row[steps] = True
    if np.count_nonzero(has_row) < len(steps):
        return None
    if len(steps) > 1:
        rows = np.zeros(chains.steps, np.int64)
        rows[steps] = np.arange(len(steps))
        expr = take(expr, rows)
    return select(data(has_row), expr, ZERO)


def _shared_unknowns(expr: Expr) -> np.ndarray | None:
    """The cells that it reads, in order; None unless a copy of them can serve every block.

    A gather's cells come with those between them, so that the copy has the same strides.
    """
    spans = [np.empty(0, np.int64)]
    for x in nodes([expr]):
        if x.op in ("fault", *LOOPS) or (x.op == "cell" and x.varying):
            return None
        if x.op in ("cell", "gather"):
            read = read_of(x)
            spread = 0 if read.spread is None else read.spread
            first = np.min(read.base) + np.min(spread)
            last = np.max(read.base) + np.max(spread)
            if last - first >= MAX_COPIED_UNKNOWNS:
                return None
            spans.append(np.arange(first, last + 1))
    unknowns = np.unique(np.concatenate(spans))
    return unknowns if len(unknowns) <= MAX_COPIED_UNKNOWNS else None


def _on_a_block(
    expr: Expr, own: Cells, unknowns: np.ndarray, copies: np.ndarray
) -> tuple[Expr, list[np.ndarray]]:
    """The expression on a block's own cells, and the columns of data that some of those hold."""
    columns = []
    moved: dict[Expr, Expr] = {}

    def streamed(column: Expr) -> Expr:
        columns.append(column.value)
        return cell(own.allocate(BLOCK_STEPS), column.bounds)

    def copy_of(unknown: int) -> int:
        return int(copies[np.searchsorted(unknowns, unknown)])

    for x in nodes([expr]):
        if x.is_data and x.varying:
            moved[x] = streamed(x)
        elif x.op == "cell":
            moved[x] = cell(copy_of(x.value), x.bounds)
        elif x.op in ("gather", "lookup"):
            base = x.args[0].value
            indices = rewrite(x.args[1:], moved.get, lambda y: y not in moved)
            axes, table = x.value
            first = int(np.min(base))
            if x.args[0].varying:  # as in P[z, y[t]]: the part that data choose becomes an index
                offsets = data(base - first + 1)
                indices, axes = [*indices, streamed(offsets)], (*axes, (1, int(offsets.high)))
            start = address(first if table is not None else copy_of(first))
            moved[x] = indexed(start, indices, axes, x.bounds, table)
    return rewrite([expr], moved.get, lambda x: x not in moved)[0], columns
