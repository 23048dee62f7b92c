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
    STAGES,
    Ode,
    OdeStep,
    end_state,
    error_ratio,
    find_slope,
    linearise,
    pull_back_slope,
    stage_state,
)
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

NODES = 3
FIRST = STAGES - NODES
PESSIMISM = 10  # the estimate of the error goes as h^4 and the error as h^6: the least ratio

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


def fill_columns(ode: Ode, h: float, r: int) -> None:
    """Those of stage r, in the derivative of the equations: I - h A[s, r] J."""
    n = ode.size
    jacobian = ode.jacobian
    for i in range(n):
        for s in range(NODES):
            row = at(ode.matrix, (NODES * i + s) * NODES * n)
            for j in range(n):
                row[NODES * j + r] = -h * A[s, r] * jacobian[i * n + j]
            if s == r:
                row[NODES * i + r] += 1


def newton_iteration(ode: Ode, step: OdeStep) -> float:
    """Correct the stages. Returns the largest correction over the error that is allowed."""
    n = ode.size
    h = step.stop - step.start
    y = step.stages
    k = at(ode.slopes, FIRST * n)
    correction = ode.slopes  # in the place of stages that this method lacks
    for s in range(NODES):
        t = step.start + C[s] * h
        find_slope(ode, t, stage_state(ode, step, FIRST + s), at(k, s * n))
    for i in range(n):
        for s in range(NODES):
            residual = y[i] - stage_state(ode, step, FIRST + s)[i]
            for r in range(NODES):
                residual += h * A[s, r] * k[r * n + i]
            correction[NODES * i + s] = residual
    lu_solve(ode.matrix, NODES * n, correction)

    of_stage = ode.error
    largest = 0.0
    for s in range(NODES):
        stage = stage_state(ode, step, FIRST + s)
        for i in range(n):
            of_stage[i] = correction[NODES * i + s]
            stage[i] += of_stage[i]
        largest = max(largest, error_ratio(ode, of_stage, stage, h))
    return largest


def estimated_error(ode: Ode, step: OdeStep) -> float:
    """(I - GAMMA h J)^-1 GAMMA (h f(t, y) + sum of E[s] (Y[s] - y)), over what is allowed."""
    n = ode.size
    h = step.stop - step.start
    y = step.stages
    jacobian = ode.jacobian
    matrix = ode.matrix
    error = ode.error
    for i in range(n):
        difference = h * ode.slope[i]
        for s in range(NODES):
            difference += E[s] * (stage_state(ode, step, FIRST + s)[i] - y[i])
        error[i] = GAMMA * difference / PESSIMISM
        for j in range(n):
            matrix[i * n + j] = -GAMMA * h * jacobian[i * n + j]
        matrix[i * n + i] += 1
    lu_factor(matrix, n)
    lu_solve(matrix, n, error)
    return error_ratio(ode, error, end_state(ode, step), h)


def implicit_step(ode: Ode, step: OdeStep) -> float:
    """Fill the stages and the end's slope, given the Jacobian at the start. Returns the error over
    what is allowed, which is infinite if Newton's method fails."""
    n = ode.size
    for r in range(NODES):
        fill_columns(ode, step.stop - step.start, r)
        copy(stage_state(ode, step, FIRST + r), step.stages, n)
    lu_factor(ode.matrix, NODES * n)

    for _ in range(MAX_ITERATIONS):
        correction = newton_iteration(ode, step)
        if correction <= CONVERGED:
            end = end_state(ode, step)
            find_slope(ode, step.stop, end, ode.end_slope)
            return estimated_error(ode, step)
        if correction == inf:
            break
    return inf


def collocate(ode: Ode, step: OdeStep, share: float, result: Doubles) -> None:
    """The state at a share of a step, on the cubic through its start and its stages."""
    n = ode.size
    y = step.stages
    copy(result, y, n)
    for s in range(NODES):
        weight = share / C[s]
        for r in range(NODES):
            if r != s:
                weight *= (share - C[r]) / (C[s] - C[r])
        for i in range(n):
            result[i] += weight * (stage_state(ode, step, FIRST + s)[i] - y[i])


def implicit_adjoint(ode: Ode, step: OdeStep) -> None:
    """Carry the costate from the end of a step to its start, by the implicit function theorem."""
    f = ode.cells.function
    n = ode.size
    h = step.stop - step.start
    matrix = ode.matrix
    for r in range(NODES):
        linearise(ode, step.start + C[r] * h, stage_state(ode, step, FIRST + r))
        fill_columns(ode, h, r)
    lu_factor(matrix, NODES * n)

    costate = ode.costate
    d_equations = ode.slopes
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
            ode.state[f.weights + i] = d_slope
        t = step.start + C[r] * h
        pull_back_slope(ode, t, stage_state(ode, step, FIRST + r))
