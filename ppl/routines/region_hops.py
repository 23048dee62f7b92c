"""Metropolis-Hastings between separated regions, on the cells in which they differ.

The proposal is an equal mixture with a component for each region, and is independent of the state.
In a component the cells are independent: a continuous one is Gaussian, a discrete one has a table.
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    Ints,
    at,
    random_standard_normal,
    random_standard_uniform,
    routine,
)
from ppl.routines.log_probabilities import accepts, log_add
from ppl.routines.structs import Struct, Structs
from ppl.routines.vectors import log_density, pick


class CellProposal(Struct):
    """The distribution of one cell in one region."""

    location: float  # the Gaussian's mean, or the table's least value
    scale: float  # 0 for a table
    table_start: int
    table_length: int


class HopClosure(Closure):
    density: Callee
    cells: Ints
    count: int  # of the cells
    lower: Doubles  # the bounds of each cell
    upper: Doubles
    regions: int
    proposals: Structs[CellProposal]  # [region][cell]
    tables: Doubles  # of probabilities, end to end
    tries: int  # proposals in one step
    saved: Doubles  # room for the cells' values


def log_proposal(hops: HopClosure, state: Doubles) -> float:
    """Up to a constant."""
    total = -inf
    for region in range(hops.regions):
        in_region = 0.0
        for k in range(hops.count):
            proposal = hops.proposals[region * hops.count + k]
            offset = state[hops.cells[k]] - proposal.location
            if proposal.scale:
                in_region -= 0.5 * (offset / proposal.scale) ** 2 + log(proposal.scale)
            elif 0 <= offset < proposal.table_length:
                in_region += log(hops.tables[proposal.table_start + int(offset)])
            else:
                in_region = -inf
        total = log_add(total, in_region)
    return total


def propose(hops: HopClosure, state: Doubles, rng: int) -> bool:
    """Put a proposal in the cells. False if it is outside their bounds."""
    region = int(hops.regions * random_standard_uniform(rng))
    within_bounds = True
    for k in range(hops.count):
        proposal = hops.proposals[region * hops.count + k]
        if proposal.scale:
            value = proposal.location + proposal.scale * random_standard_normal(rng)
        else:
            table = at(hops.tables, proposal.table_start)
            value = proposal.location + pick(table, proposal.table_length, rng)
        state[hops.cells[k]] = value
        within_bounds &= hops.lower[k] <= value <= hops.upper[k]
    return within_bounds


def log_weight(hops: HopClosure, chain: ChainMemory) -> float:
    """log(target density / proposal density)"""
    return log_density(hops.density, chain, 0) - log_proposal(hops, chain.state)


@routine
def hop(hops: HopClosure, chain: ChainMemory, adapting: int) -> float:
    state = chain.state
    current = log_weight(hops, chain)
    for _ in range(hops.tries):
        for k in range(hops.count):
            hops.saved[k] = state[hops.cells[k]]
        proposed = log_weight(hops, chain) if propose(hops, state, chain.rng) else -inf
        if accepts(proposed - current, chain.rng):
            current = proposed
        else:
            for k in range(hops.count):
                state[hops.cells[k]] = hops.saved[k]
    return 0.0
