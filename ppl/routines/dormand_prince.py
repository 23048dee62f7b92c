"""One explicit step of order 5, its interpolant, and their adjoint.

    Y[s] = y + h sum over j < s of A[s, j] k[j],    k[s] = f(t + C[s] h, Y[s])

The last stage is the end of the step. The pair is that of Dormand and Prince (1980), and the
interpolant of order 4 is Shampine's (1986). Where a step has trends, all this is of the z of
`ode_trends`, though the stages are kept as y.
"""

from __future__ import annotations

import numpy as np

from ppl.routines.abi import Doubles, at, inline, stack_doubles
from ppl.routines.functions import add_gradient, evaluate, pull_back
from ppl.routines.ode_system import (
    STAGES,
    Ode,
    OdeStep,
    end_state,
    error_ratio,
    output_cell,
    output_time,
    stage_state,
)
from ppl.routines.ode_trends import detrended_slope, pull_back_detrended, with_trends
from ppl.routines.vectors import add_multiple, copy

STRICT_ARITHMETIC = True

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
def fill_stage(ode: Ode, step: OdeStep, s: int) -> None:
    """Given the slope of the stage before, in the outputs of f. Its own is left there."""
    f = ode.cells.function
    n = ode.size
    h = step.stop - step.start
    k = ode.slopes
    stages = step.stages
    latest = at(ode.state, f.outputs)
    point = at(ode.state, f.variables)
    point[0] = step.start + C[s] * h
    for i in range(n):
        earlier = 0.0
        for j in range(s - 1):
            earlier += A[s, j] * k[j * n + i]
        k[(s - 1) * n + i] = rate = latest[i]
        # The latest slope comes last, since the processor waits for it.
        stages[s * n + i] = point[1 + i] = stages[i] + h * earlier + h * A[s, s - 1] * rate
    if step.is_detrended:
        detrended_slope(ode, step, at(stages, s * n))
    else:
        evaluate(f, ode.state, ode.adjoint)


def explicit_step(ode: Ode, step: OdeStep) -> float:
    """Fill the later stages and their slopes. Returns the error over what is allowed."""
    n = ode.size
    h = step.stop - step.start
    k = ode.slopes
    latest = at(ode.state, ode.cells.function.outputs)
    step.is_detrended = ode.fastest_trend > 0
    copy(latest, ode.slope, n)
    if step.is_detrended:
        for i in range(n):
            step.trends[i] = ode.trends[i]
            latest[i] -= ode.trends[i] * ode.y[i]
    # Written out, so that each stage is compiled with its own coefficients.
    fill_stage(ode, step, 1)
    fill_stage(ode, step, 2)
    fill_stage(ode, step, 3)
    fill_stage(ode, step, 4)
    fill_stage(ode, step, 5)
    fill_stage(ode, step, 6)

    error = ode.error
    for i in range(n):
        earlier = 0.0
        for j in range(LAST):
            earlier += E[j] * k[j * n + i]
        k[LAST * n + i] = ode.end_slope[i] = rate = latest[i]
        error[i] = h * (earlier + E[LAST] * rate)
    end = end_state(ode, step)
    if step.is_detrended:
        for i in range(n):
            ode.end_slope[i] = ode.factors[i] * latest[i] + step.trends[i] * end[i]
            ode.spare[i] = end[i] / ode.factors[i]
        end = ode.spare
    return error_ratio(ode, error, end, h)


def interpolation_weights(step: OdeStep, t: float, weights: Doubles) -> None:
    """y(t) = y + sum of weights[j] k[j]"""
    h = step.stop - step.start
    done = (t - step.start) / h
    left = 1 - done
    for j in range(STAGES):
        b = A[LAST, j]
        first = 1.0 if j == 0 else 0.0
        last = 1.0 if j == LAST else 0.0
        curve = first - b + done * (2 * b - first - last + left * D[j])
        weights[j] = h * done * (b + left * curve)


def interpolate(ode: Ode, step: OdeStep, t: float, result: Doubles) -> None:
    """The state at a time within the step that has just been taken."""
    n = ode.size
    k = ode.slopes
    weights = stack_doubles(STAGES)
    interpolation_weights(step, t, weights)
    for i in range(n):
        change = 0.0
        for j in range(STAGES):
            change += weights[j] * k[j * n + i]
        result[i] = step.stages[i] + change
    if step.is_detrended:
        with_trends(ode, step, t, result)


@inline
def pull_back_stage(ode: Ode, step: OdeStep, s: int) -> None:
    f = ode.cells.function
    n = ode.size
    h = step.stop - step.start
    d_k = ode.slopes
    costate = ode.costate
    y = stage_state(ode, step, s)
    point = at(ode.state, f.variables)
    weights = at(ode.state, f.weights)
    d_point = at(ode.adjoint, f.variables)
    point[0] = step.start + C[s] * h
    for i in range(n):
        point[1 + i] = y[i]
        weights[i] = d_k[s * n + i]
    if step.is_detrended:
        pull_back_detrended(ode, step)
    else:
        pull_back(f, ode.state, ode.adjoint)
    for i in range(n):
        d_stage = d_point[1 + i]
        costate[i] += d_stage
        for j in range(s):
            d_k[j * n + i] += h * A[s, j] * d_stage
    add_gradient(f, ode.adjoint, ode.cells.parameters, 1.0)


def explicit_adjoint(ode: Ode, step: OdeStep) -> None:
    """Carry the costate from the end of a step to its start, with the outputs that lie within."""
    n = ode.size
    h = step.stop - step.start
    costate = ode.costate
    d_k = ode.slopes
    if step.is_detrended:
        with_trends(ode, step, step.stop, costate)
    for j in range(STAGES):
        for i in range(n):
            d_k[j * n + i] = h * A[LAST, j] * costate[i]

    weights = stack_doubles(STAGES)
    d_output = ode.spare
    for rank in range(step.first_output, step.end_output):
        t = output_time(ode, rank)
        copy(d_output, at(ode.adjoint, output_cell(ode, rank)), n)
        if step.is_detrended:
            with_trends(ode, step, t, d_output)
        interpolation_weights(step, t, weights)
        add_multiple(costate, d_output, 1.0, n)
        for j in range(STAGES):
            add_multiple(at(d_k, j * n), d_output, weights[j], n)

    if step.end_output > step.first_output:  # only they read the last slope
        pull_back_stage(ode, step, 6)
    pull_back_stage(ode, step, 5)
    pull_back_stage(ode, step, 4)
    pull_back_stage(ode, step, 3)
    pull_back_stage(ode, step, 2)
    pull_back_stage(ode, step, 1)
    pull_back_stage(ode, step, 0)
