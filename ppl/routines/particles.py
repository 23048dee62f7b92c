"""The inner loops of sequential Monte Carlo: filtering, smoothing and tempered moves."""

from __future__ import annotations

from math import exp, inf, log

from ppl.routines.abi import (
    ChainMemory,
    Doubles,
    Ints,
    at,
    call,
    doubles,
    ints,
    random_standard_exponential,
    random_standard_uniform,
    routine,
)
from ppl.routines.vectors import copy, log_density

# Arguments of `advance` and `retrace`, whose kernels take the step as their site. Step t draws
# CELLS[STARTS[t]] up to CELLS[STARTS[t + 1]], and reads at most LAG steps back. VALUES is
# [cell][particle]. KEPT is [step][j]: the particle that resampling made the parent of the next
# step's particle j. PATHS is [path][cell], and CURSORS holds each path's present particle.
PROPOSE, LINK, CELLS, STARTS, STEPS, LAG, COUNT, VALUES, KEPT, WEIGHTS = range(1, 11)
PATHS, PATH_COUNT, CURSORS = range(11, 14)
TRIES = 2  # of each path, at each step, to change its past


def load_past(handle: Ints, state: Doubles, t: int, particle: int) -> None:
    """Set the cells of step t, and of those before it that later steps read."""
    starts, count = ints(handle[STARTS]), handle[COUNT]
    for s in range(t, max(t - handle[LAG], -1), -1):
        if s < t:
            particle = ints(handle[KEPT])[s * count + particle]
        for k in range(starts[s], starts[s + 1]):
            state[ints(handle[CELLS])[k]] = doubles(handle[VALUES])[k * count + particle]


@routine
def advance(handle: Ints, chain: ChainMemory, first: int, last: int, evidence: float) -> float:
    """The bootstrap filter, with systematic resampling. Returns the log evidence so far."""
    state, weights = chain.state, doubles(handle[WEIGHTS])
    starts, count = ints(handle[STARTS]), handle[COUNT]
    for t in range(first, last):
        kept, top, total = at(ints(handle[KEPT]), t * count), -inf, 0.0
        for j in range(count):
            if t:
                load_past(handle, state, t - 1, at(kept, -count)[j])
            weights[j] = log_density(handle[PROPOSE], chain, t)
            top = max(top, weights[j])
            for k in range(starts[t], starts[t + 1]):
                doubles(handle[VALUES])[k * count + j] = state[ints(handle[CELLS])[k]]
        if top == -inf:
            return -inf
        for j in range(count):
            total += exp(weights[j] - top)
            weights[j] = total
        evidence += top + log(total / count)
        offset, parent = 1 - random_standard_uniform(chain.rng), 0
        for j in range(count):
            while weights[parent] < total * ((j + offset) / count):
                parent += 1
            kept[j] = parent
    return evidence


def linking(handle: Ints, chain: ChainMemory, t: int, particle: int) -> float:
    """The log density of the future that is in the cells, given a particle's past."""
    load_past(handle, chain.state, t, particle)
    total = 0.0
    for s in range(t + 1, min(t + 1 + handle[LAG], handle[STEPS])):
        total += log_density(handle[LINK], chain, s)
    return total


@routine
def retrace(handle: Ints, chain: ChainMemory, first: int, last: int) -> None:
    """Backward sampling, with steps counted from the end.

    Each path starts from its true parent, and Metropolis offers it others from the filter. That
    costs the same for any number of particles, where exact backward sampling weighs them all.
    """
    state, starts, cursors = chain.state, ints(handle[STARTS]), ints(handle[CURSORS])
    steps, count, rng = handle[STEPS], handle[COUNT], chain.rng
    for t in range(steps - 1 - first, steps - 1 - last, -1):
        kept = at(ints(handle[KEPT]), t * count)
        for j in range(handle[PATH_COUNT]):
            path, particle = at(doubles(handle[PATHS]), j * starts[steps]), kept[cursors[j]]
            for k in range(starts[t + 1], starts[min(t + 1 + handle[LAG], steps)]):
                state[ints(handle[CELLS])[k]] = path[k]
            score = linking(handle, chain, t, particle)
            for _ in range(TRIES if t + 1 < steps else 0):
                rival = kept[int(count * random_standard_uniform(rng))]
                offered = linking(handle, chain, t, rival)
                if score - offered < random_standard_exponential(rng):
                    particle, score = rival, offered
            cursors[j] = particle
            for k in range(starts[t], starts[t + 1]):
                path[k] = doubles(handle[VALUES])[k * count + particle]


@routine
def blend(handle: Ints, chain: ChainMemory, site: int) -> float:
    """(1 - power) * one kernel + power * another, and its gradient.

    Arguments: the two kernels, the cell of the power, the first coordinate, their count, and the
    first of as many spare cells.
    """
    state, count = chain.state, handle[5]
    power, gradient = state[handle[3]], at(chain.adjoint, handle[4])
    if power == 0 or power == 1:
        return call(handle[1 + int(power)], chain, site)
    value, spare = (1 - power) * call(handle[1], chain, site), at(state, handle[6])
    copy(spare, gradient, count)
    value += power * call(handle[2], chain, site)
    for k in range(count):
        gradient[k] = (1 - power) * spare[k] + power * gradient[k]
    return value


@routine
def in_turn(handle: Ints, chain: ChainMemory, site: int) -> float:
    """Several steps as one. Arguments: their handles, their count, and whether they adapt."""
    for k in range(handle[2]):
        call(ints(handle[1])[k], chain, handle[3])
    return 0.0
