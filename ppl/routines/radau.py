"""One implicit step of order 5 for stiff systems, and its adjoint.

    Y[s] = y + h sum over r of A[s, r] f(t + C[r] h, Y[r])

This is Radau IIA, with the estimate of the error of Hairer and Wanner (1996, section IV.8). The
three stages are the last three of the step on the tape. In the equations, unknown 3 i + s is state
i of stage s, so that a banded Jacobian gives a banded matrix.
"""

from __future__ import annotations

from math import inf, sqrt

import numpy as np

from ppl.routines.abi import Doubles, at
from ppl.routines.dense_lu import lu_factor, lu_solve, lu_solve_transposed
from ppl.routines.ode_system import (
    COSTATE,
    ERROR,
    SLOPES,
    STAGES,
    START,
    STOP,
    OdeCells,
    error_ratio,
    linearise,
    pull_back_slope,
    slope,
    stage_state,
    vector,
)
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

NODES = 3
FIRST = STAGES - NODES
ERROR_ORDER = 4  # the estimate of the error goes as this power of h ...
PESSIMISM = 10  # ... and the error as the sixth, so the estimate is at least this much too large

MAX_ITERATIONS = 10  # of Newton's method; a shorter step is then the quicker way
CONVERGED = 0.03  # a correction, over the error that is allowed

ROOT_6 = sqrt(6)
C = np.array([(4 - ROOT_6) / 10, (4 + ROOT_6) / 10, 1])
A = np.array(
    [
        [(88 - 7 * ROOT_6) / 360, (296 - 169 * ROOT_6) / 1800, (-2 + 3 * ROOT_6) / 225],
        [(296 + 169 * ROOT_6) / 1800, (88 + 7 * ROOT_6) / 360, (-2 - 3 * ROOT_6) / 225],
        [(16 - ROOT_6) / 36, (16 + ROOT_6) / 36, 1 / 9],
    ]
)
E = np.array([-(13 + 7 * ROOT_6) / 3, (-13 + 7 * ROOT_6) / 3, -1 / 3])
GAMMA = 1 / (3 + 3 ** (2 / 3) - 3 ** (1 / 3))  # the real eigenvalue of A


def fill_columns(state: Doubles, cells: OdeCells, h: float, r: int) -> None:
    """Those of stage r, in the derivative of the equations: I - h A[s, r] J."""
    n = cells.size
    jacobian = at(state, cells.scratch + cells.jacobian)
    for i in range(n):
        for s in range(NODES):
            row = at(state, cells.scratch + cells.matrix + (NODES * i + s) * NODES * n)
            for j in range(n):
                row[NODES * j + r] = -h * A[s, r] * jacobian[i * n + j]
            if s == r:
                row[NODES * i + r] += 1


def newton_iteration(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> float:
    """Correct the stages. Returns the largest correction over the error that is allowed."""
    n = cells.size
    h = step[STOP] - step[START]
    y = stage_state(step, n, 0)
    k = vector(state, cells, SLOPES + FIRST)
    correction = vector(state, cells, SLOPES + 1)
    for s in range(NODES):
        t = step[START] + C[s] * h
        slope(state, adjoint, cells, t, stage_state(step, n, FIRST + s), at(k, s * n))
    for i in range(n):
        for s in range(NODES):
            residual = y[i] - stage_state(step, n, FIRST + s)[i]
            for r in range(NODES):
                residual += h * A[s, r] * k[r * n + i]
            correction[NODES * i + s] = residual
    lu_solve(at(state, cells.scratch + cells.matrix), NODES * n, correction)

    of_stage = vector(state, cells, ERROR)
    largest = 0.0
    for s in range(NODES):
        stage = stage_state(step, n, FIRST + s)
        for i in range(n):
            of_stage[i] = correction[NODES * i + s]
            stage[i] += of_stage[i]
        largest = max(largest, error_ratio(state, cells, of_stage, stage, h))
    return largest


def estimated_error(state: Doubles, cells: OdeCells, step: Doubles) -> float:
    """(I - GAMMA h J)^-1 GAMMA (h f(t, y) + sum of E[s] (Y[s] - y)), over what is allowed."""
    n = cells.size
    h = step[STOP] - step[START]
    y = stage_state(step, n, 0)
    jacobian = at(state, cells.scratch + cells.jacobian)
    matrix = at(state, cells.scratch + cells.matrix)
    error = vector(state, cells, ERROR)
    for i in range(n):
        difference = h * vector(state, cells, SLOPES)[i]
        for s in range(NODES):
            difference += E[s] * (stage_state(step, n, FIRST + s)[i] - y[i])
        error[i] = GAMMA * difference / PESSIMISM
        for j in range(n):
            matrix[i * n + j] = -GAMMA * h * jacobian[i * n + j]
        matrix[i * n + i] += 1
    lu_factor(matrix, n)
    lu_solve(matrix, n, error)
    return error_ratio(state, cells, error, stage_state(step, n, STAGES - 1), h)


def implicit_step(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> float:
    """Fill the stages and the last slope, given the Jacobian at the start. Returns the error over
    what is allowed, which is infinite if Newton's method fails."""
    n = cells.size
    for r in range(NODES):
        fill_columns(state, cells, step[STOP] - step[START], r)
        copy(stage_state(step, n, FIRST + r), stage_state(step, n, 0), n)
    lu_factor(at(state, cells.scratch + cells.matrix), NODES * n)

    for _ in range(MAX_ITERATIONS):
        correction = newton_iteration(state, adjoint, cells, step)
        if correction <= CONVERGED:
            end = stage_state(step, n, STAGES - 1)
            slope(state, adjoint, cells, step[STOP], end, vector(state, cells, SLOPES + STAGES - 1))
            return estimated_error(state, cells, step)
        if correction == inf:
            break
    return inf


def collocate(cells: OdeCells, step: Doubles, share: float, result: Doubles) -> None:
    """The state at a share of a step, on the cubic through its start and its stages."""
    n = cells.size
    y = stage_state(step, n, 0)
    copy(result, y, n)
    for s in range(NODES):
        weight = share / C[s]
        for r in range(NODES):
            if r != s:
                weight *= (share - C[r]) / (C[s] - C[r])
        for i in range(n):
            result[i] += weight * (stage_state(step, n, FIRST + s)[i] - y[i])


def implicit_adjoint(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> None:
    """Carry the costate from the end of a step to its start, by the implicit function theorem."""
    f = cells.function
    n = cells.size
    h = step[STOP] - step[START]
    matrix = at(state, cells.scratch + cells.matrix)
    for r in range(NODES):
        linearise(state, adjoint, cells, step[START] + C[r] * h, stage_state(step, n, FIRST + r))
        fill_columns(state, cells, h, r)
    lu_factor(matrix, NODES * n)

    costate = vector(state, cells, COSTATE)
    d_equations = vector(state, cells, SLOPES)
    for i in range(n):
        for s in range(NODES):
            d_equations[NODES * i + s] = costate[i] if s == NODES - 1 else 0.0
        costate[i] = 0.0
    lu_solve_transposed(matrix, NODES * n, d_equations)

    for r in range(NODES):
        for i in range(n):
            costate[i] += d_equations[NODES * i + r]
            d_slope = 0.0
            for s in range(NODES):
                d_slope += h * A[s, r] * d_equations[NODES * i + s]
            state[f.weights + i] = d_slope
        t = step[START] + C[r] * h
        pull_back_slope(state, adjoint, cells, t, stage_state(step, n, FIRST + r))
