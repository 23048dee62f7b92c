"""Exchanging the labels of a mixture or a hidden Markov model: as a move, and in a draw."""

from __future__ import annotations

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    Ints,
    at,
    call,
    random_standard_uniform,
    routine,
)
from ppl.routines.log_probabilities import accepts
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy, log_density


class LabelCells(Struct):
    """The cells that change when two labels are exchanged."""

    count: int  # of labels
    members: Ints  # [label][width]: the cells that belong to each label
    width: int
    parameters: int  # how many of those belong to no other label; they come first
    assignments: Ints  # the cells whose values are labels
    assignment_count: int
    first_label: int  # the value that stands for the first
    flips: Ints  # with two labels, the probabilities of one of them: p becomes 1 - p
    flip_count: int


@routine
def exchange(labels: LabelCells, state: Doubles, a: int, b: int) -> None:
    for m in range(labels.width):
        of_a = labels.members[a * labels.width + m]
        of_b = labels.members[b * labels.width + m]
        state[of_a], state[of_b] = state[of_b], state[of_a]
    for k in range(labels.flip_count):
        state[labels.flips[k]] = 1 - state[labels.flips[k]]
    for k in range(labels.assignment_count):
        cell = labels.assignments[k]
        label = state[cell] - labels.first_label
        state[cell] += (b - a) * ((label == a) - (label == b))  # a to b, b to a, without a branch


class SwapClosure(Closure):
    labels: LabelCells
    density: Callee
    constrain: Callee  # this and the next return the log Jacobian
    unconstrain: Callee
    first: int  # the cell of the first coordinate
    size: int
    saved: Doubles  # room for the coordinates


@routine
def swap(swaps: SwapClosure, chain: ChainMemory, adapting: int) -> float:
    """Metropolis on an exchange of two labels. It permutes values, not coordinates, so the ratio
    is of densities without the Jacobian."""
    a = int(swaps.labels.count * random_standard_uniform(chain.rng))
    b = int(swaps.labels.count * random_standard_uniform(chain.rng))
    if a == b:
        return 0.0
    coordinates = at(chain.state, swaps.first)
    copy(swaps.saved, coordinates, swaps.size)
    before = log_density(swaps.density, chain, 0) - call(swaps.constrain, chain, 0)
    exchange(swaps.labels, chain.state, a, b)
    log_jacobian = call(swaps.unconstrain, chain, 0)
    after = log_density(swaps.density, chain, 0) - log_jacobian
    if not accepts(after - before, chain.rng):
        exchange(swaps.labels, chain.state, a, b)
        copy(coordinates, swaps.saved, swaps.size)
    return 0.0


class RelabelClosure(Closure):
    labels: LabelCells
    pivot: Doubles  # [label][parameter]: the reference that draws are matched to
    weights: Doubles  # of each parameter in the distance from it


def distance(relabel: RelabelClosure, state: Doubles, label: int, pivot_label: int) -> float:
    labels = relabel.labels
    cells = at(labels.members, label * labels.width)
    pivot = at(relabel.pivot, pivot_label * labels.parameters)
    total = 0.0
    for m in range(labels.parameters):
        total += relabel.weights[m] * (state[cells[m]] - pivot[m]) ** 2
    return total


@routine
def align(relabel: RelabelClosure, chain: ChainMemory, site: int) -> float:
    """Exchange pairs of labels for as long as that brings the values nearer to the pivot."""
    state = chain.state
    count = relabel.labels.count
    exchanges = 0
    improved = True
    while improved and exchanges < count * count:
        improved = False
        for a in range(count):
            for b in range(a):
                as_it_is = distance(relabel, state, a, a) + distance(relabel, state, b, b)
                exchanged = distance(relabel, state, a, b) + distance(relabel, state, b, a)
                if exchanged < as_it_is:
                    exchange(relabel.labels, state, a, b)
                    exchanges += 1
                    improved = True
    return 0.0


@routine
def shuffle(relabel: RelabelClosure, chain: ChainMemory, site: int) -> float:
    """A uniform permutation of the labels (Fisher & Yates)."""
    for a in range(relabel.labels.count):
        b = int((a + 1) * random_standard_uniform(chain.rng))
        if a != b:
            exchange(relabel.labels, chain.state, a, b)
    return 0.0
