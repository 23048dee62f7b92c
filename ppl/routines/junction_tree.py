"""Variable elimination on a tree of cliques, driven by a table; its adjoint is the outward pass.

A clique is a record of integers: its number of axes and of inputs, the cells of its table and of
its message; (size, cell, least value) for each axis, the last being the variable it sums out; and
(cell, a stride for each axis) for each input. Inputs and messages hold logs. The table is left
holding the probability of the last axis given the others.
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import Doubles, Ints, at, ints, routine
from ppl.routines.hmm import conditional
from ppl.routines.vectors import pick

RECORDS, STARTS, CLIQUES, SCRATCH, MAXIMISE = range(5)


def clique_at(arguments: Ints, number: int) -> Ints:
    return at(ints(arguments[RECORDS]), ints(arguments[STARTS])[number])


def separator_size(clique: Ints) -> int:
    size = 1
    for axis in range(clique[0] - 1):
        size *= clique[4 + 3 * axis]
    return size


def addresses(clique: Ints, number: int, out: Doubles) -> int:
    """Where an input is read for each setting of the separator. Returns its last axis's stride."""
    entry, filled = at(clique, 4 + 3 * clique[0] + number * (1 + clique[0])), 1
    out[0] = entry[0]
    for axis in range(clique[0] - 2, -1, -1):
        for k in range(1, clique[4 + 3 * axis]):
            for i in range(filled):
                out[k * filled + i] = out[i] + k * entry[1 + axis]
        filled *= clique[4 + 3 * axis]
    return entry[clique[0]]


@routine
def collect(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    places, total = at(state, arguments[SCRATCH]), 0.0
    for number in range(arguments[CLIQUES]):
        clique = clique_at(arguments, number)
        table, rows, size = at(state, clique[2]), separator_size(clique), clique[1 + 3 * clique[0]]
        for i in range(rows * size):
            table[i] = 0.0
        for source in range(clique[1]):
            stride = addresses(clique, source, places)
            for i in range(rows):
                for k in range(size):
                    table[i * size + k] += state[int(places[i]) + k * stride]
        for i in range(rows):
            row, mass = at(table, i * size), 0.0
            state[clique[3] + i] = conditional(row, row, 0, size, row, arguments[MAXIMISE])
            for k in range(size):
                mass += row[k]
            for k in range(size):
                row[k] /= mass
        if clique[0] == 1:
            total += state[clique[3]]
    return total if total < inf else -inf


@routine
def distribute(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """The adjoint of a log potential is the marginal probability of its entry."""
    places = at(state, arguments[SCRATCH])
    for number in range(arguments[CLIQUES] - 1, -1, -1):
        clique = clique_at(arguments, number)
        table, rows, size = at(state, clique[2]), separator_size(clique), clique[1 + 3 * clique[0]]
        if clique[0] == 1:
            adjoint[clique[3]] = 1.0
        for source in range(clique[1]):
            stride = addresses(clique, source, places)
            for i in range(rows):
                for k in range(size):
                    adjoint[int(places[i]) + k * stride] += (
                        adjoint[clique[3] + i] * table[i * size + k]
                    )
    return 0.0


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """After `collect`: draw each variable given those that were summed out after it.

    Returns the log probability of the draw.
    """
    log_chance = 0.0
    for number in range(arguments[CLIQUES] - 1, -1, -1):
        clique, row = clique_at(arguments, number), 0
        for axis in range(clique[0] - 1):
            size, cell, low = clique[4 + 3 * axis], clique[5 + 3 * axis], clique[6 + 3 * axis]
            row = row * size + int(state[cell]) - low
        last = at(clique, 1 + 3 * clique[0])
        chances = at(state, clique[2] + row * last[0])
        chosen = pick(chances, last[0], rng)
        state[last[1]] = last[2] + chosen
        log_chance += log(chances[chosen])
    return log_chance
