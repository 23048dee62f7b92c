"""Discrete chains and lone labels, laid out for the forward algorithm of `routines.hmm`.

A potential over one variable is an emission, and one over two is a transition.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import cell, data
from ppl.ir.maths import MINUS_INF, ZERO, exp, logsumexp, select, stop_gradient
from ppl.ir.statements import Origin, RoutineCall, Table
from ppl.ir.walk import substitute
from ppl.passes.finite_domains import Domains
from ppl.passes.potentials import MAX_SETTINGS_APART, CliqueMarginal, Potential, tabulate
from ppl.routines import hmm
from ppl.routines.structs import Structs

MAX_WRITTEN_OUT = 16  # values of a label whose sum is one expression, with a copy for each value
STATES_PER_MAXIMUM = 32  # that one expression compares; this bounds the size of its code
LOWEST_MAXIMUM = -1e308  # finite, so that log - maximum is not NaN where no state is possible


def off_chains(potentials: Sequence[Potential], size: int) -> np.ndarray:
    """A mask of the cells that cannot be steps of a chain.

    A step is linked to at most one earlier cell and one later one, each by a single transition.
    """
    irregular = np.zeros(size, bool)
    earlier, later = [], []
    for potential in potentials:
        cells = potential.cells
        is_pair = len(potential.slots) == 2
        if len(potential.slots) > 2 or not cells.all() or (is_pair and potential.is_query):
            irregular[cells] = True
        elif is_pair:
            irregular[cells[cells[:, 0] == cells[:, 1]]] = True
            earlier.append(np.minimum(*cells.T))
            later.append(np.maximum(*cells.T))
    if earlier:
        irregular |= np.bincount(np.concatenate(earlier), minlength=size) > 1
        irregular |= np.bincount(np.concatenate(later), minlength=size) > 1
    return irregular


def _added_up(emissions: Sequence[Potential]) -> list[Potential]:
    """Add the emissions of the same cells, so that one loop serves them. Longest first."""
    sums: list[Potential] = []
    for emission in emissions:
        for number, other in enumerate(sums):
            if np.array_equal(emission.cells, other.cells):
                term = substitute(emission.table.expr, {emission.slots[0]: other.slots[0]})
                sums[number] = replace(other, table=other.table.having(other.table.expr + term))
                break
        else:
            sums.append(emission)
    return sorted(sums, key=lambda emission: -emission.table.count)


def as_one_term(
    cells: np.ndarray, potentials: Sequence[Potential], domains: Domains
) -> Table | None:
    """The sum as a plain logsumexp, if these are lone labels whose terms line up row by row.

    That is an ordinary term of the density, so its repeated rows can be counted once.
    """
    size, *other_sizes = np.unique(domains.size[cells])
    if not potentials or other_sizes or size > MAX_WRITTEN_OUT:
        return None
    if any(len(potential.slots) > 1 or potential.is_query for potential in potentials):
        return None
    emission, *others = _added_up(potentials)
    if others or emission.table.count != len(cells):
        return None
    low = data(domains.low[emission.cells[:, 0]])
    logs = [substitute(emission.table.expr, {emission.slots[0]: low + k}) for k in range(size)]
    without_nan = [select(x > MINUS_INF, x, MINUS_INF) for x in logs]
    return emission.table.having(logsumexp(without_nan))


class LaidOutChains(NamedTuple):
    tables: list[Table]  # that write the call's inputs
    call: RoutineCall
    marginals: list[CliqueMarginal]


class _Transitions(NamedTuple):
    tables: list[Table]
    log_cells: list[np.ndarray]
    records: Structs[hmm.TransitionCells]
    into_step: np.ndarray


class _ChainLayout:
    """`order` lists the cells chain by chain. Shorter ranges are padded with impossible states."""

    def __init__(self, order: np.ndarray, domains: Domains, origin: Origin) -> None:
        self.order = order
        self.domains = domains
        self.origin = origin
        self.steps = len(order)
        self.states = int(domains.size[order].max())
        self.step_of = np.zeros(int(order.max()) + 1, np.int64)
        self.step_of[order] = np.arange(self.steps)
        self.logs = self._by_state_and_step()
        self.weights = self._by_state_and_step()

    def _by_state_and_step(self) -> np.ndarray:
        return self.domains.cells.allocate(self.states * self.steps).reshape(self.states, -1)

    def marginal(self, query: Potential) -> CliqueMarginal:
        first = self.logs[0, self.step_of[query.cells[:, 0]]]
        return CliqueMarginal(query, [self.states], first, self.steps)

    def emissions(self, potentials: Sequence[Potential]) -> list[Table]:
        """The first table sets the logs, and the others add to them."""
        emissions = _added_up(potentials)
        is_padding = np.arange(self.states)[:, None] >= self.domains.size[self.order]
        first_sets_all = (
            bool(emissions)
            and not is_padding.any()
            and np.array_equal(np.sort(emissions[0].cells[:, 0]), np.sort(self.order))
        )
        tables = []
        if not first_sets_all:
            start = data(np.where(is_padding, -np.inf, 0).ravel())
            tables.append(Table(self.logs.size, start, self.origin, self.logs.ravel()))
        for number, emission in enumerate(emissions):
            adds = number > 0 or not first_sets_all
            steps = self.step_of[emission.cells[:, 0]]
            in_order = np.array_equal(steps, np.arange(self.steps))  # then no cells are copied
            for states, expr in emission.entries(self.domains, [self.states], len(steps)):
                logs = self.logs[states[0] : states[-1] + 1]
                target = (logs if in_order else logs[:, :1] + steps).ravel()
                tables.append(Table(len(target), expr, emission.table.origin, target, adds))
        return tables

    def transitions(self, potentials: Sequence[Potential]) -> _Transitions:
        size = self.states
        tables, log_cells = [], []
        into_step = np.full(self.steps, hmm.NO_TRANSITION)
        fields = [np.empty((4, 0), np.int64)]
        count = 0
        for pair in potentials:
            logs = tabulate(pair, self.domains, [size, size])
            weights = self.domains.cells.allocate(len(logs.cells))
            exponentials = stop_gradient(exp(cell(logs.cells)))
            tables += [*logs.tables, Table(len(weights), exponentials, self.origin, weights)]
            log_cells.append(logs.cells)

            first = logs.first
            runs_forward = pair.cells[:, 0] < pair.cells[:, 1]
            if logs.stride == 1 and runs_forward.all() == runs_forward.any():
                first, runs_forward = first[:1], runs_forward[:1]  # one record serves every row
            from_stride = logs.stride * np.where(runs_forward, size, 1)
            to_stride = logs.stride * np.where(runs_forward, 1, size)
            first_weight = first - logs.cells[0] + weights[0]
            fields.append(np.array([first, first_weight, from_stride, to_stride]))
            into_step[self.step_of[np.maximum(*pair.cells.T)]] = count + np.arange(len(first))
            count += len(first)
        columns = zip(("logs", "weights", "from_stride", "to_stride"), np.concatenate(fields, 1))
        records = Structs(hmm.TransitionCells, count, **dict(columns))
        return _Transitions(tables, log_cells, records, into_step)

    def maxima(self, cells: np.ndarray) -> list[Table]:
        """Each step's greatest log. A NaN marks an impossible state, and is passed over."""
        tables = []
        maximum = data(LOWEST_MAXIMUM)
        for first in range(0, self.states, STATES_PER_MAXIMUM):
            for logs in self.logs[first : first + STATES_PER_MAXIMUM]:
                maximum = select(cell(logs) > maximum, cell(logs), maximum)
            tables.append(Table(self.steps, stop_gradient(maximum), self.origin, cells))
            maximum = cell(cells)
        return tables

    def exponentials(self, maxima: np.ndarray) -> list[Table]:
        """exp(log - maximum). As tables these are vectorised, which the routine's loop is not."""

        def table(logs: np.ndarray, maxima: np.ndarray, weights: np.ndarray) -> Table:
            weight = select(cell(logs) > MINUS_INF, exp(cell(logs) - cell(maxima)), ZERO)
            return Table(len(weights), stop_gradient(weight), self.origin, weights)

        if self.states <= MAX_SETTINGS_APART:
            return [table(logs, maxima, weights) for logs, weights in zip(self.logs, self.weights)]
        return [table(self.logs.ravel(), np.tile(maxima, self.states), self.weights.ravel())]


def lay_out_chains(
    order: np.ndarray, potentials: Sequence[Potential], domains: Domains, origin: Origin
) -> LaidOutChains:
    """`order` lists the cells chain by chain."""
    layout = _ChainLayout(order, domains, origin)
    states, steps = layout.states, layout.steps
    singles = [potential for potential in potentials if len(potential.slots) == 1]
    pairs = [potential for potential in potentials if len(potential.slots) == 2]
    marginals = [layout.marginal(single) for single in singles if single.is_query]
    tables = layout.emissions([single for single in singles if not single.is_query])
    transitions = layout.transitions(pairs)
    maxima = domains.cells.allocate(steps)
    tables += [*transitions.tables, *layout.maxima(maxima), *layout.exponentials(maxima)]

    chains = Structs(
        hmm.HiddenChains,
        1,
        states=states,
        steps=steps,
        transitions=transitions.records,
        transition_into=transitions.into_step,
        cells=order,
        lows=domains.low[order],
        logs=layout.logs[0, 0],
        maxima=maxima[0],
        weights=layout.weights[0, 0],
        filtered=domains.cells.reserve(states * steps),
        in_logs=domains.cells.reserve(1),
        scratch=domains.cells.reserve(hmm.scratch_size(states)),
    )
    work_per_step = 3 + states * states / 4 if pairs else 1.0 + states  # four products at a time
    call = RoutineCall(
        hmm.forward,
        hmm.backward,
        chains,
        inputs=np.concatenate([layout.logs.ravel(), *transitions.log_cells])[None],
        writes=np.array([[chains[0].in_logs]]),
        origin=origin,
        work=steps * work_per_step,
    )
    return LaidOutChains(tables, call, marginals)
