"""Metropolis-Hastings between separated regions, on the cells in which they differ.

The proposal is a mixture with a component for each region, and is independent of the state. In a
component the cells are independent: a continuous one is Gaussian, a discrete one has a table.
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import (
    ChainMemory,
    Doubles,
    Ints,
    at,
    doubles,
    ints,
    random_standard_exponential,
    random_standard_normal,
    routine,
)
from ppl.routines.nuts import log_add
from ppl.routines.vectors import log_density, pick

# Arguments. PARTS is [region][cell][field]. A continuous cell has a CENTRE and a SCALE. For a
# discrete one SCALE is 0, and TABLES holds LENGTH probabilities from START, of the values from
# CENTRE up. LIMITS is [cell][least value, greatest value]. SAVED has room for the cells.
KERNEL, CELLS, COUNT, REGIONS, WEIGHTS, PARTS, TABLES, LIMITS, SAVED, TRIES = range(1, 11)
CENTRE, SCALE, START, LENGTH = range(4)


def part_of(handle: Ints, region: int, k: int) -> Doubles:
    return at(doubles(handle[PARTS]), 4 * (region * handle[COUNT] + k))


def log_proposal(handle: Ints, state: Doubles) -> float:
    cells, tables, total = ints(handle[CELLS]), doubles(handle[TABLES]), -inf
    for region in range(handle[REGIONS]):
        own = log(doubles(handle[WEIGHTS])[region])
        for k in range(handle[COUNT]):
            part = part_of(handle, region, k)
            offset = state[cells[k]] - part[CENTRE]
            if part[SCALE]:
                own -= 0.5 * (offset / part[SCALE]) ** 2 + log(part[SCALE])
            elif 0 <= offset < part[LENGTH]:
                own += log(tables[int(part[START] + offset)])
            else:
                own = -inf
        if own > -inf:
            total = log_add(total, own)
    return total


def propose(handle: Ints, state: Doubles, rng: int) -> bool:
    """Put a proposal in the cells. False if it is outside their limits."""
    region, inside = pick(doubles(handle[WEIGHTS]), handle[REGIONS], rng), True
    for k in range(handle[COUNT]):
        part, limits = part_of(handle, region, k), at(doubles(handle[LIMITS]), 2 * k)
        if part[SCALE]:
            value = part[CENTRE] + part[SCALE] * random_standard_normal(rng)
        else:
            table = at(doubles(handle[TABLES]), int(part[START]))
            value = part[CENTRE] + pick(table, int(part[LENGTH]), rng)
        state[ints(handle[CELLS])[k]] = value
        inside &= limits[0] <= value <= limits[1]
    return inside


@routine
def hop(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    state, rng = chain.state, chain.rng
    cells, saved = ints(handle[CELLS]), doubles(handle[SAVED])
    excess = log_density(handle[KERNEL], chain, 0) - log_proposal(handle, state)
    for _ in range(handle[TRIES]):
        for k in range(handle[COUNT]):
            saved[k] = state[cells[k]]
        proposed = -inf
        if propose(handle, state, rng):
            proposed = log_density(handle[KERNEL], chain, 0) - log_proposal(handle, state)
        if excess - proposed < random_standard_exponential(rng):
            excess = proposed
        else:
            for k in range(handle[COUNT]):
                state[cells[k]] = saved[k]
    return 0.0
