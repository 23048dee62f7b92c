"""Discrete chains and lone labels, laid out for the forward algorithm of `routines.hmm`.

A potential over one variable is an emission, and one over two is a transition.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ppl.ir.consecutive import are_equal, as_index, constant_gap, is_increasing
from ppl.ir.expr import cell
from ppl.ir.maths import MINUS_INF, exp, logsumexp, select, stop_gradient
from ppl.ir.statements import Origin, RoutineCall, Table
from ppl.ir.walk import substitute
from ppl.passes.chain_emissions import ChainSteps, all_emissions, emissions_in_blocks
from ppl.passes.finite_domains import Domains
from ppl.passes.potentials import CliqueMarginal, Potential, tabulate
from ppl.routines import hmm, hmm_checkpoints, hmm_forward, hmm_smoothing
from ppl.routines.structs import Structs

MAX_WRITTEN_OUT = 16  # values of a label whose sum is one expression, with a copy for each value
MIN_CHECKPOINTED_ENTRIES = 2_000_000  # steps x states: 16 MB in every copy of the state


class Storage(Enum):
    """What long chains keep for all their steps."""

    WHOLE = auto()  # the emissions too, each in a cell
    FILTERED = auto()  # the forward probabilities, for a caller that goes back often or reads them
    LEAST = auto()  # not even those, if they are many


def off_chains(potentials: Sequence[Potential], size: int) -> np.ndarray:
    """A mask of the cells that cannot be steps of a chain.

    A step is linked to at most one earlier cell and one later one, each by a single transition.
    """
    irregular = np.zeros(size, bool)
    earlier, later = [], []
    for potential in potentials:
        cells = potential.cells
        is_pair = len(potential.slots) == 2
        if (
            len(potential.slots) > 2
            or not potential.fills_every_slot
            or (is_pair and potential.is_query)
        ):
            irregular[cells] = True
        elif is_pair:
            link = _Links.of(potential)
            if np.ndim(link.runs_forward):
                irregular[cells[link.earlier == link.later]] = True
            earlier.append(link.earlier)
            later.append(link.later)
    for ends in (earlier, later):
        if len(ends) > 1 or not all(map(is_increasing, ends)):
            irregular |= np.bincount(np.concatenate(ends), minlength=size) > 1
    return irregular


class _Links(NamedTuple):
    """The two cells on each row of a pair, in order."""

    earlier: np.ndarray
    later: np.ndarray
    runs_forward: np.ndarray | bool  # is the first slot the earlier? A bool if so, or not, on all

    @classmethod
    def of(cls, pair: Potential) -> _Links:
        one, other = pair.cells.T
        gap = constant_gap(one, other)
        gaps = other - one if gap is None else gap
        if np.all(gaps > 0):
            return cls(one, other, True)
        if np.all(gaps < 0):
            return cls(other, one, False)
        return cls(np.minimum(one, other), np.maximum(one, other), one < other)


def _added_up(emissions: Sequence[Potential]) -> list[Potential]:
    """Add the emissions of the same cells, so that one loop serves them. Longest first."""
    sums: list[Potential] = []
    for emission in emissions:
        for number, other in enumerate(sums):
            if are_equal(emission.cells[:, 0], other.cells[:, 0]):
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
    _, sizes = domains.ranges(cells)
    size = int(sizes.high)
    if not potentials or sizes.varying or size > MAX_WRITTEN_OUT:
        return None
    if any(len(potential.slots) > 1 or potential.is_query for potential in potentials):
        return None
    emission, *others = _added_up(potentials)
    if others or emission.table.count != len(cells):
        return None
    low, _ = domains.ranges(emission.cells[:, 0])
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


def _transitions(potentials: Sequence[Potential], layout: ChainSteps) -> _Transitions:
    size = layout.states
    tables, log_cells = [], []
    into_step = np.full(layout.steps, hmm.NO_TRANSITION)
    fields = [np.empty((4, 0), np.int64)]
    count = 0
    for pair in potentials:
        logs = tabulate(pair, layout.domains, [size, size])
        weights = layout.domains.cells.allocate(len(logs.cells))
        exponentials = stop_gradient(exp(cell(logs.cells)))
        tables += [*logs.tables, Table(len(weights), exponentials, layout.origin, weights)]
        log_cells.append(logs.cells)

        links = _Links.of(pair)
        shares_one_record = logs.stride == 1 and not np.ndim(links.runs_forward)
        first = logs.first[:1] if shares_one_record else logs.first
        runs_forward = np.broadcast_to(links.runs_forward, len(first))
        from_stride = logs.stride * np.where(runs_forward, size, 1)
        to_stride = logs.stride * np.where(runs_forward, 1, size)
        first_weight = first - logs.cells[0] + weights[0]
        fields.append(np.array([first, first_weight, from_stride, to_stride]))
        numbers = count if len(first) == 1 else count + np.arange(len(first))
        into_step[as_index(layout.step_of(links.later))] = numbers
        count += len(first)
    columns = zip(("logs", "weights", "from_stride", "to_stride"), np.concatenate(fields, 1))
    records = Structs(hmm.TransitionCells, count, **dict(columns))
    return _Transitions(tables, log_cells, records, into_step)


def lay_out_chains(
    order: np.ndarray,
    potentials: Sequence[Potential],
    domains: Domains,
    origin: Origin,
    storage: Storage,
) -> LaidOutChains:
    """`order` lists the cells chain by chain."""
    layout = ChainSteps(order, domains, origin)
    states, steps = layout.states, layout.steps
    singles = [potential for potential in potentials if len(potential.slots) == 1]
    pairs = [potential for potential in potentials if len(potential.slots) == 2]
    queries = [single for single in singles if single.is_query]
    terms = _added_up([single for single in singles if not single.is_query])
    emissions = emissions_in_blocks(terms, layout) if storage is not Storage.WHOLE else None
    emissions = emissions or all_emissions(terms, layout)
    transitions = _transitions(pairs, layout)

    is_long = states * steps >= MIN_CHECKPOINTED_ENTRIES and emissions.blocks is not None
    has_checkpoints = is_long and storage is Storage.LEAST and not queries
    filtered = domains.cells.reserve(states * (emissions.block if has_checkpoints else steps))
    block_count = math.ceil(steps / emissions.block)
    chains = Structs(
        hmm.HiddenChains,
        1,
        states=states,
        steps=steps,
        block=emissions.block,
        emissions=emissions.blocks,
        transitions=transitions.records,
        transition_into=transitions.into_step,
        cells=order,
        lows=np.atleast_1d(layout.low.value),
        low_stride=layout.low.varying,
        logs=emissions.logs,
        maxima=emissions.maxima,
        weights=emissions.weights,
        probabilities=emissions.probabilities,
        filtered=filtered,
        checkpoints=domains.cells.reserve(states * block_count) if has_checkpoints else 0,
        in_logs=domains.cells.reserve(1),
        scratch=domains.cells.reserve(hmm.scratch_size(states)),
        forward_scratch=domains.cells.reserve(hmm.scratch_size(states)),
        only_marginals=bool(queries),
    )
    work_per_step = 3 + states * states / 4 if pairs else 1.0 + states  # four products at a time
    call = RoutineCall(
        hmm_forward.forward,
        hmm_checkpoints.backward if has_checkpoints else hmm_smoothing.backward,
        chains,
        inputs=np.concatenate([emissions.inputs, *transitions.log_cells])[None],
        writes=np.array([[chains[0].in_logs]]),
        origin=origin,
        work=steps * work_per_step + emissions.work,
    )

    def marginal(query: Potential) -> CliqueMarginal:
        at_steps = layout.steps_of(query.cells[:, 0])
        every_step = range(filtered, filtered + states * steps, states)
        first = every_step if at_steps is None else filtered + states * at_steps
        return CliqueMarginal(query, [states], first, 1)

    tables = [*emissions.tables, *transitions.tables]
    return LaidOutChains(tables, call, list(map(marginal, queries)))
