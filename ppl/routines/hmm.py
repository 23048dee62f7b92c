"""Sums over discrete chains: the forward pass, its adjoint (the smoothed marginals) and draws.

Chains lie end to end, and a lone label is a chain of one. The pass multiplies plain weights while
every transition weight is moderate, since nothing lost to underflow can then matter later;
otherwise it starts again in logs.
"""

from __future__ import annotations

from math import exp, inf, log

from ppl.routines.abi import Doubles, Ints, at, doubles, inline, ints, routine, stack_doubles
from ppl.routines.vectors import pick

# Arguments. LOGS and WEIGHTS are cells laid out [state][step]; each step's weights are
# exp(log - top), with the tops at TOPS. EDGES gives each step's row of PAIRS, or -1 where a chain
# begins; a row is (cell of logs, cell of weights, stride of the earlier state, of the later one).
# FILTER is [step][state]. SCRATCH begins with a cell that says whether FILTER holds logs.
STATES, STEPS, LOGS, WEIGHTS, TOPS, EDGES, PAIRS, FILTER, SCRATCH, CELLS, LOWS, MAXIMISE = range(12)


@inline
def load_pair(
    state: Doubles, arguments: Ints, edge: int, logs: int, size: int, matrix: Doubles
) -> bool:
    """Copy a transition matrix; true if its weights are moderate."""
    row, moderate = at(ints(arguments[PAIRS]), 4 * edge), True
    for j in range(size):
        for k in range(size):
            value = state[row[1 - logs] + j * row[2] + k * row[3]]
            matrix[j * size + k] = value
            moderate &= (value > 1e-60) & (value < 1e60)
    return moderate


@inline
def scaled_pass(
    state: Doubles, arguments: Ints, size: int, matrix: Doubles, old: Doubles, new: Doubles
) -> float:
    """The log of the sum, or +inf if it must be done in logs."""
    steps, edges, loaded = arguments[STEPS], ints(arguments[EDGES]), -1
    weights, filtered = at(state, arguments[WEIGHTS]), at(state, arguments[FILTER])
    total, mass = 0.0, 1.0
    for t in range(steps):
        total += state[arguments[TOPS] + t]
    for k in range(size):
        old[k] = 0.0
    for t in range(steps):
        edge = edges[t]
        for k in range(size):
            new[k] = mass if edge < 0 else 0.0
        if edge >= 0:
            if edge != loaded and not load_pair(state, arguments, edge, 0, size, matrix):
                return inf
            loaded = edge
            for j in range(size):
                for k in range(size):
                    new[k] += old[j] * matrix[j * size + k]
        mass = 0.0
        for k in range(size):
            old[k] = filtered[t * size + k] = new[k] * weights[k * steps + t]
            mass += old[k]
        if not 1e-50 < mass < 1e50:
            if not mass > 0:
                return -inf
            for k in range(size):
                old[k] /= mass
            total, mass = total + log(mass), 1.0
    return total + log(mass)


def conditional(
    filtered: Doubles, column: Doubles, stride: int, size: int, out: Doubles, maximise: int
) -> float:
    """From logs: out = the weights of the earlier state, at most 1. Returns the log of their
    sum."""
    top, best, total = -inf, 0, 0.0
    for j in range(size):
        out[j] = filtered[j] + (column[j * stride] if stride else 0.0)
        if out[j] > top:
            top, best = out[j], j
    for j in range(size):
        out[j] = (
            1.0 if j == best else 0.0 if maximise or not out[j] > top - 745 else exp(out[j] - top)
        )
        total += out[j]
    return top if total == 1 else top + log(total)


def pass_in_logs(state: Doubles, arguments: Ints, matrix: Doubles, scratch: Doubles) -> float:
    size, steps, edges = arguments[STATES], arguments[STEPS], ints(arguments[EDGES])
    total, loaded, maximise = 0.0, -1, arguments[MAXIMISE]
    for t in range(steps):
        here, edge, top = at(state, arguments[FILTER] + t * size), edges[t], -inf
        if edge >= 0 and edge != loaded:
            load_pair(state, arguments, edge, 1, size, matrix)
            loaded = edge
        for k in range(size):
            here[k] = state[arguments[LOGS] + k * steps + t]
            if edge >= 0:
                here[k] += conditional(
                    at(here, -size), at(matrix, k), size, size, scratch, maximise
                )
            top = max(top, here[k])
        if top == -inf:
            return -inf
        for k in range(size):
            here[k] -= top
        total += top
        if t == steps - 1 or edges[t + 1] < 0:
            total += conditional(here, matrix, 0, size, scratch, maximise)
    return total


@routine
def forward(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    size, scratch = arguments[STATES], at(state, arguments[SCRATCH])
    matrix, old, new = stack_doubles(9), stack_doubles(3), stack_doubles(3)
    if arguments[MAXIMISE]:
        total = inf
    elif size == 2:  # with a constant size the loops unroll and the vectors stay in registers
        total = scaled_pass(state, arguments, 2, matrix, old, new)
    elif size == 3:
        total = scaled_pass(state, arguments, 3, matrix, old, new)
    else:
        total = scaled_pass(
            state, arguments, size, at(scratch, 1 + 3 * size), at(scratch, 1), at(scratch, 1 + size)
        )
    scratch[0] = total == inf
    return (
        pass_in_logs(state, arguments, at(scratch, 1 + 3 * size), at(scratch, 1))
        if scratch[0]
        else total
    )


@inline
def earlier(
    here: Doubles, matrix: Doubles, k: int, size: int, logs: int, maximise: int, out: Doubles
) -> float:
    """The weights of a state given that the next is k (or that none follows, if k < 0); their
    sum."""
    if logs:
        conditional(here, at(matrix, k), size if k >= 0 else 0, size, out, maximise)
    else:
        for j in range(size):
            out[j] = here[j] * matrix[j * size + k] if k >= 0 else here[j]
    total = 0.0
    for j in range(size):
        total += out[j]
    return total


@inline
def step_back(here: Doubles, matrix: Doubles, size: int, room: Doubles) -> None:
    """`room` is laid out as in `smooth`."""
    later, now, ratios, counts = room, at(room, size), at(room, 2 * size), at(matrix, size * size)
    for k in range(size):
        ratios[k] = 0.0
    for j in range(size):
        for k in range(size):
            ratios[k] += here[j] * matrix[j * size + k]
    for k in range(size):
        ratios[k] = later[k] * (1 / ratios[k])
    for j in range(size):
        total = 0.0
        for k in range(size):
            share = here[j] * matrix[j * size + k] * ratios[k]
            counts[j * size + k] += share
            total += share
        now[j] = total


def step_back_in_logs(here: Doubles, matrix: Doubles, size: int, room: Doubles) -> None:
    later, now, weights, counts = room, at(room, size), at(room, 2 * size), at(matrix, size * size)
    for j in range(size):
        now[j] = 0.0
    for k in range(size):
        scale = later[k] / earlier(here, matrix, k, size, 1, 0, weights)
        for j in range(size):
            now[j] += weights[j] * scale
            counts[j * size + k] += weights[j] * scale


@inline
def smooth(
    state: Doubles, adjoint: Doubles, arguments: Ints, size: int, logs: int, room: Doubles
) -> None:
    """P(z[t] = j, z[t+1] = k) = P(z[t+1] = k) filter[t, j] A[j, k] / sum over j."""
    later, now, matrix = room, at(room, size), at(room, 3 * size)
    counts, steps, edges, loaded = (
        at(matrix, size * size),
        arguments[STEPS],
        ints(arguments[EDGES]),
        -1,
    )
    for t in range(steps - 1, -2, -1):
        edge = edges[t + 1] if t + 1 < steps else -1
        if loaded >= 0 and (t < 0 or (edge >= 0 and edge != loaded)):
            row = at(ints(arguments[PAIRS]), 4 * loaded)
            for j in range(size):
                for k in range(size):
                    adjoint[row[0] + j * row[2] + k * row[3]] += counts[j * size + k]
        if t < 0:
            break
        here = at(state, arguments[FILTER] + t * size)
        if edge < 0:
            scale = 1 / earlier(here, matrix, -1, size, logs, 0, now)
            for j in range(size):
                now[j] *= scale
        else:
            if edge != loaded:
                load_pair(state, arguments, edge, logs, size, matrix)
                for k in range(size * size):
                    counts[k] = 0.0
                loaded = edge
            if logs:
                step_back_in_logs(here, matrix, size, room)
            else:
                step_back(here, matrix, size, room)
        for j in range(size):
            later[j] = now[j]
            adjoint[arguments[LOGS] + j * steps + t] += now[j]


@routine
def backward(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    size, scratch, room = arguments[STATES], at(state, arguments[SCRATCH]), stack_doubles(27)
    if size == 2 and not scratch[0]:
        smooth(state, adjoint, arguments, 2, 0, room)
    elif size == 3 and not scratch[0]:
        smooth(state, adjoint, arguments, 3, 0, room)
    else:
        smooth(state, adjoint, arguments, size, int(scratch[0]), at(scratch, 1))
    return 0.0


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """After `forward`: sample backwards, or trace the most probable path.

    Returns the log probability of the draw.
    """
    log_chance, chance = 0.0, 1.0
    size, steps, edges = arguments[STATES], arguments[STEPS], ints(arguments[EDGES])
    scratch, loaded, chosen = at(state, arguments[SCRATCH]), -1, 0
    logs, weights, matrix = int(scratch[0]), at(scratch, 1), at(scratch, 1 + 3 * size)
    for t in range(steps - 1, -1, -1):
        edge = edges[t + 1] if t + 1 < steps else -1
        if edge >= 0 and edge != loaded:
            load_pair(state, arguments, edge, logs, size, matrix)
            loaded = edge
        here = at(state, arguments[FILTER] + t * size)
        following = chosen if edge >= 0 else -1
        total = earlier(here, matrix, following, size, logs, arguments[MAXIMISE], weights)
        chosen = pick(weights, size, rng)
        state[ints(arguments[CELLS])[t]] = doubles(arguments[LOWS])[t] + chosen
        chance *= weights[chosen] / total
        if chance < 1e-200:
            log_chance, chance = log_chance + log(chance), 1.0
    return log_chance + log(chance)
