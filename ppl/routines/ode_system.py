"""The system dy/dt = f(t, y) that `ode` solves, its working memory, and the error that it allows.

The scratch cells begin with the progress of a solution: the numbers and vectors from which it can
be taken up again. More vectors follow, and then the regions that `OdeCells` places.
"""

from __future__ import annotations

from math import inf, isfinite

from ppl.routines.abi import Doubles, at
from ppl.routines.functions import CompiledFunction, SolverCells, add_gradient, evaluate, pull_back
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

TOLERANCE = 1e-7  # on the error of a step, relative to each state
UNDERFLOW = 1e-290  # an absolute error that is always allowed, since doubles end soon after
ROUNDING = 1e-13  # of a slope, relative to the terms that may have cancelled in it
POWER_ITERATIONS = 4  # to settle, and as many again to measure

# The numbers of the progress
TIME = 0
STEP_SIZE = 1  # the next to try
NEXT_OUTPUT = 2  # how many of the times have been passed
# Other numbers
FASTEST_RATE = 3  # a bound on the eigenvalues of the Jacobian
TAPE_LENGTH = 4  # steps
SEGMENT = 5  # how many full tapes came before
SOLVED_ROW = 6  # the first cell of the result that the tape leads to
NUMBERS = 7

# The vectors of the progress
STATE = 0
PEAK = 1  # the greatest size of each state so far
DEBT = 2  # the errors of steps that were too short to be refused
PROGRESS_VECTORS = 3
# Other vectors
NOISE = 3  # the rounding error of each slope
ERROR = 4  # of the step in hand
COSTATE = 5  # the adjoint of the state
SPARE = 6  # two, for use within one function
SLOPES = 8  # one for each stage of a step. The first is f at the present state
STAGES = 7
VECTORS = SLOPES + STAGES

# A step on the tape is these numbers, and then the state at each stage
START = 0
STOP = 1
METHOD = 2
CROSSES = 3  # 1 if a switch of f changes during it
FIRST_OUTPUT = 4
END_OUTPUT = 5
STEP_NUMBERS = 6

# The methods of a step
EXPLICIT = 0.0
IMPLICIT = 1.0
HOP = 2.0  # over a switch in time, in a few instants during which the state stands still


class OdeCells(SolverCells):
    """The operands are the initial state and the times. f's variables are t and then y."""

    switches: CompiledFunction  # see `ode_switches`
    switch_count: int
    jump_count: int  # f may jump at the first switches, and only bends at the rest
    first_of_state: int  # these switches read the state, and the others time alone
    end_of_state: int
    level_count: int  # those of the switches, and then the exponents
    steps_may_hide: bool  # see `ode_excursions`
    size: int  # of the state
    time_count: int
    times_are_unknown: bool
    # Where each region begins, within the scratch cells
    order: int  # the rows of the result, by time
    sides: int  # of the switches, at present
    levels: int  # at a few points of the step in hand
    jacobian: int
    matrix: int  # of an implicit step
    checkpoints: int  # the progress at the start of each tape
    tape: int


def vector(state: Doubles, cells: OdeCells, which: int) -> Doubles:
    return at(state, cells.scratch + NUMBERS + which * cells.size)


def stage_state(step: Doubles, size: int, stage: int) -> Doubles:
    """The first stage is the start of the step, and the last is its end."""
    return at(step, STEP_NUMBERS + stage * size)


def output_row(state: Doubles, cells: OdeCells, rank: int) -> int:
    return int(state[cells.scratch + cells.order + rank])


def output_time(state: Doubles, cells: OdeCells, rank: int) -> float:
    """The times in increasing order."""
    return state[cells.operands + cells.size + output_row(state, cells, rank)]


def last_time(state: Doubles, cells: OdeCells) -> float:
    return output_time(state, cells, cells.time_count - 1)


def span(state: Doubles, cells: OdeCells) -> float:
    return last_time(state, cells) - output_time(state, cells, 0)


def output_cell(state: Doubles, cells: OdeCells, rank: int) -> int:
    return cells.result + cells.size * output_row(state, cells, rank)


def move_to(f: CompiledFunction, state: Doubles, t: float, y: Doubles) -> None:
    state[f.variables] = t
    copy(at(state, f.variables + 1), y, f.variable_count - 1)


def slope(
    state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles, result: Doubles
) -> None:
    f = cells.function
    move_to(f, state, t, y)
    evaluate(f, state, adjoint)
    copy(result, at(state, f.outputs), cells.size)


def pull_back_slope(
    state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles
) -> None:
    """Pass f's weights back to the row's parameters, and to the adjoints of f's variables."""
    f = cells.function
    move_to(f, state, t, y)
    pull_back(f, state, adjoint)
    add_gradient(f, adjoint, cells.parameters, 1.0)


def linearise(state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles) -> None:
    """Fill the Jacobian df/dy, and the noise that rounding t and y puts into each slope."""
    f = cells.function
    n = cells.size
    jacobian = at(state, cells.scratch + cells.jacobian)
    noise = vector(state, cells, NOISE)
    move_to(f, state, t, y)
    for i in range(n):
        for j in range(n):
            state[f.weights + j] = 1.0 if j == i else 0.0
        pull_back(f, state, adjoint)
        noise[i] = 0.0
        for j in range(n + 1):
            partial = adjoint[f.variables + j]
            partial = partial if isfinite(partial) else 0.0  # as at the tip of a root
            noise[i] += ROUNDING * abs(partial * state[f.variables + j])
            if j > 0:
                jacobian[i * n + j - 1] = partial


def fastest_rate(state: Doubles, cells: OdeCells) -> float:
    """The spectral radius of |J| by power iteration. It bounds J's, whatever the states' units."""
    n = cells.size
    jacobian = at(state, cells.scratch + cells.jacobian)
    v = vector(state, cells, SPARE)
    product = at(v, n)
    for i in range(n):
        v[i] = 1.0
    growth = 1.0
    for iteration in range(2 * POWER_ITERATIONS):
        largest = 0.0
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += abs(jacobian[i * n + j]) * v[j]
            product[i] = total
            largest = max(largest, total)
        if largest == 0:
            return 0.0
        for i in range(n):
            v[i] = product[i] / largest
        if iteration >= POWER_ITERATIONS:
            growth *= largest
    return growth ** (1 / POWER_ITERATIONS)


def error_ratio(state: Doubles, cells: OdeCells, error: Doubles, y_end: Doubles, h: float) -> float:
    """The worst error over what is allowed in a step from the present state; inf if it is NaN.

    The tolerance is relative, however small a state becomes. But no state can be known better than
    the noise of its slope, over the step or over the time in which the state forgets.
    """
    n = cells.size
    y = vector(state, cells, STATE)
    noise = vector(state, cells, NOISE)
    jacobian = at(state, cells.scratch + cells.jacobian)
    worst = 0.0
    for i in range(n):
        if not (isfinite(error[i]) and isfinite(y_end[i])):
            return inf
        memory = h / (1 + h * abs(jacobian[i * n + i]))
        allowed = TOLERANCE * max(abs(y[i]), abs(y_end[i])) + noise[i] * memory + UNDERFLOW
        worst = max(worst, abs(error[i]) / allowed)
    return min(worst, 1 / UNDERFLOW)
