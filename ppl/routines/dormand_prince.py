"""One explicit step of order 5, its interpolant, and their adjoint.

    Y[s] = y + h sum over j < s of A[s, j] k[j],    k[s] = f(t + C[s] h, Y[s])

The last stage is the end of the step. The pair is that of Dormand and Prince (1980), and the
interpolant of order 4 is Shampine's (1986).
"""

from __future__ import annotations

import numpy as np

from ppl.routines.abi import Doubles, at, inline, stack_doubles
from ppl.routines.functions import evaluate, pull_back
from ppl.routines.ode_system import (
    COSTATE,
    END_OUTPUT,
    ERROR,
    FIRST_OUTPUT,
    SLOPES,
    STAGES,
    START,
    STOP,
    OdeCells,
    error_ratio,
    output_cell,
    output_time,
    stage_state,
    vector,
)
from ppl.routines.vectors import add_multiple

STRICT_ARITHMETIC = True

ERROR_ORDER = 5  # the estimate of the error goes as this power of h
LAST = STAGES - 1

C = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
A = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
# The weights of order 5, less those of order 4
E = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
# What the interpolant adds to a cubic Hermite one
D = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)


@inline
def fill_stage(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles, s: int) -> None:
    f = cells.function
    n = cells.size
    h = step[STOP] - step[START]
    k = vector(state, cells, SLOPES)
    for i in range(n):
        k[(s - 1) * n + i] = latest = state[f.outputs + i]
        y = stage_state(step, n, 0)[i]
        for j in range(s - 1):
            y += h * A[s, j] * k[j * n + i]
        stage_state(step, n, s)[i] = state[f.variables + 1 + i] = y + h * A[s, s - 1] * latest
    state[f.variables] = step[START] + C[s] * h
    evaluate(f, state, adjoint)


def explicit_step(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> float:
    """Fill the later stages and their slopes. Returns the error over what is allowed."""
    f = cells.function
    n = cells.size
    h = step[STOP] - step[START]
    k = vector(state, cells, SLOPES)
    for i in range(n):
        state[f.outputs + i] = k[i]
    # Written out, so that each stage is compiled with its own coefficients.
    fill_stage(state, adjoint, cells, step, 1)
    fill_stage(state, adjoint, cells, step, 2)
    fill_stage(state, adjoint, cells, step, 3)
    fill_stage(state, adjoint, cells, step, 4)
    fill_stage(state, adjoint, cells, step, 5)
    fill_stage(state, adjoint, cells, step, 6)

    error = vector(state, cells, ERROR)
    for i in range(n):
        k[LAST * n + i] = state[f.outputs + i]
        difference = 0.0
        for j in range(STAGES):
            difference += E[j] * k[j * n + i]
        error[i] = h * difference
    return error_ratio(state, cells, error, stage_state(step, n, LAST), h)


def interpolation_weights(step: Doubles, t: float, weights: Doubles) -> None:
    """y(t) = y + sum of weights[j] k[j]"""
    h = step[STOP] - step[START]
    done = (t - step[START]) / h
    left = 1 - done
    for j in range(STAGES):
        b = A[LAST, j]
        first = 1.0 if j == 0 else 0.0
        last = 1.0 if j == LAST else 0.0
        curve = first - b + done * (2 * b - first - last + left * D[j])
        weights[j] = h * done * (b + left * curve)


def interpolate(state: Doubles, cells: OdeCells, step: Doubles, t: float, result: Doubles) -> None:
    """The state at a time within the step that has just been taken."""
    n = cells.size
    k = vector(state, cells, SLOPES)
    weights = stack_doubles(STAGES)
    interpolation_weights(step, t, weights)
    for i in range(n):
        change = 0.0
        for j in range(STAGES):
            change += weights[j] * k[j * n + i]
        result[i] = stage_state(step, n, 0)[i] + change


@inline
def pull_back_stage(
    state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles, s: int
) -> None:
    f = cells.function
    n = cells.size
    h = step[STOP] - step[START]
    d_k = vector(state, cells, SLOPES)
    state[f.variables] = step[START] + C[s] * h
    for i in range(n):
        state[f.variables + 1 + i] = stage_state(step, n, s)[i]
        state[f.weights + i] = d_k[s * n + i]
    pull_back(f, state, adjoint)
    for i in range(n):
        d_stage = adjoint[f.variables + 1 + i]
        vector(state, cells, COSTATE)[i] += d_stage
        for j in range(s):
            d_k[j * n + i] += h * A[s, j] * d_stage
    for i in range(f.unknown_count):
        adjoint[cells.parameters + i] += adjoint[f.parameters + i]


def explicit_adjoint(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> None:
    """Carry the costate from the end of a step to its start, with the outputs that lie within."""
    n = cells.size
    h = step[STOP] - step[START]
    costate = vector(state, cells, COSTATE)
    d_k = vector(state, cells, SLOPES)
    for j in range(STAGES):
        for i in range(n):
            d_k[j * n + i] = h * A[LAST, j] * costate[i]

    weights = stack_doubles(STAGES)
    for rank in range(int(step[FIRST_OUTPUT]), int(step[END_OUTPUT])):
        d_output = at(adjoint, output_cell(state, cells, rank))
        interpolation_weights(step, output_time(state, cells, rank), weights)
        add_multiple(costate, d_output, 1.0, n)
        for j in range(STAGES):
            add_multiple(at(d_k, j * n), d_output, weights[j], n)

    if step[END_OUTPUT] > step[FIRST_OUTPUT]:  # only they read the last slope
        pull_back_stage(state, adjoint, cells, step, 6)
    pull_back_stage(state, adjoint, cells, step, 5)
    pull_back_stage(state, adjoint, cells, step, 4)
    pull_back_stage(state, adjoint, cells, step, 3)
    pull_back_stage(state, adjoint, cells, step, 2)
    pull_back_stage(state, adjoint, cells, step, 1)
    pull_back_stage(state, adjoint, cells, step, 0)
