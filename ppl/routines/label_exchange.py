"""Exchanging the labels of a mixture or a hidden Markov model."""

from __future__ import annotations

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

# Arguments. MEMBERS is [label][WIDTH]: the cells that belong to each label, of which the first
# OWN belong to no other. HOLDERS are the cells whose values are labels, counted from LOW.
# With two labels, FLIPS are the probabilities of one of them.
LABELS, WIDTH, OWN, MEMBERS, HOLDERS, HOLDER_COUNT, LOW, FLIPS, FLIP_COUNT, SCRATCH = range(1, 11)
DENSITY, CONSTRAIN, UNCONSTRAIN, FIRST, SIZE = range(11, 16)  # for `swap`
PIVOT, WEIGHTS = range(11, 13)  # for `align`


@routine
def exchange(handle: Ints, state: Doubles, a: int, b: int) -> None:
    members, width, holders = ints(handle[MEMBERS]), handle[WIDTH], ints(handle[HOLDERS])
    for m in range(width):
        one, other = members[a * width + m], members[b * width + m]
        state[one], state[other] = state[other], state[one]
    for k in range(handle[FLIP_COUNT]):
        state[ints(handle[FLIPS])[k]] = 1 - state[ints(handle[FLIPS])[k]]
    for k in range(handle[HOLDER_COUNT]):
        label = state[holders[k]] - handle[LOW]
        state[holders[k]] += (b - a) * ((label == a) - (label == b))


@routine
def swap(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """A Metropolis move. The two kernels that change coordinates return the log Jacobian."""
    state, rng, saved = chain.state, chain.rng, doubles(handle[SCRATCH])
    a = int(handle[LABELS] * random_standard_uniform(rng))
    b = int(handle[LABELS] * random_standard_uniform(rng))
    if a != b:
        copy(saved, at(state, handle[FIRST]), handle[SIZE])
        before = log_density(handle[DENSITY], chain, 0) - call(handle[CONSTRAIN], chain, 0)
        exchange(handle, state, a, b)
        jacobian = call(handle[UNCONSTRAIN], chain, 0)
        if not before - log_density(
            handle[DENSITY], chain, 0
        ) + jacobian < random_standard_exponential(rng):
            exchange(handle, state, a, b)
            copy(at(state, handle[FIRST]), saved, handle[SIZE])
    return 0.0


def distance(handle: Ints, state: Doubles, label: int, place: int) -> float:
    cells, total = at(ints(handle[MEMBERS]), label * handle[WIDTH]), 0.0
    pivot, weights = at(doubles(handle[PIVOT]), place * handle[OWN]), doubles(handle[WEIGHTS])
    for m in range(handle[OWN]):
        total += weights[m] * (state[cells[m]] - pivot[m]) ** 2
    return total


@routine
def align(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """Exchange labels until the state is nearest to the pivot, noting each exchange for
    `restore`."""
    state, notes, labels = chain.state, doubles(handle[SCRATCH]), handle[LABELS]
    count, before = 0, -1
    while before < count < labels * labels:
        before = count
        for a in range(labels):
            for b in range(a):
                kept = distance(handle, state, a, a) + distance(handle, state, b, b)
                if distance(handle, state, a, b) + distance(handle, state, b, a) < kept:
                    exchange(handle, state, a, b)
                    notes[1 + 2 * count], notes[2 + 2 * count], count = a, b, count + 1
    notes[0] = count
    return 0.0


@routine
def shuffle(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """A uniform permutation (Fisher & Yates), noted for `restore`."""
    state, notes = chain.state, doubles(handle[SCRATCH])
    for a in range(handle[LABELS]):
        b = int((a + 1) * random_standard_uniform(chain.rng))
        if a != b:
            exchange(handle, state, a, b)
        notes[1 + 2 * a], notes[2 + 2 * a] = a, b
    notes[0] = handle[LABELS]
    return 0.0


@routine
def restore(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    notes = doubles(handle[SCRATCH])
    for k in range(int(notes[0]) - 1, -1, -1):
        a, b = int(notes[1 + 2 * k]), int(notes[2 + 2 * k])
        if a != b:
            exchange(handle, chain.state, a, b)
    return 0.0
