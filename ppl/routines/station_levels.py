"""The landmarks of a solver's function at its stations, which `passes.stations` explains."""

from __future__ import annotations

from math import inf, isfinite, isnan, nan

from ppl.routines.abi import Doubles, at, on_stack, routine, structs_on_stack
from ppl.routines.curves import CurveSample, FunctionCurve, crosses, place, start_curve, value_at
from ppl.routines.functions import SolverCells, add_gradient, evaluate, pass_parameters, pull_back
from ppl.routines.peaks import climb, height, place_around
from ppl.routines.point_lists import (
    GRID_POINTS,
    POINT_WORDS,
    TOP_RUNG,
    PointList,
    give_room,
    lay_grid,
)
from ppl.routines.root_finding import close_in, nearer_end
from ppl.routines.vectors import add_multiple, copy

STRICT_ARITHMETIC = True

NUDGE = 1e-11  # relative; more than the error of a root or a fixed point
TRUSTED = 1e-3  # what a nudge may do to an exponent, or to each unit of a large one


class StationCells(SolverCells):
    """The operands are the function's variables at each station, and the result is its outputs.

    Those come in this order: jumps, bends, and then exponents.
    """

    first_bend: int
    first_exponent: int


class LocatorCells(SolverCells):
    """The operands are those of an `integral` or an `ode`: any state, and then bounds or times."""

    zero_count: int  # the first landmarks, of which a zero is wanted. Of the rest it is the top


def scratch_for_locating(landmark_count: int) -> int:
    return GRID_POINTS * (POINT_WORDS + landmark_count)


@routine
def levels_at(state: Doubles, adjoint: Doubles, rng: int, cells: StationCells) -> float:
    """Rounding errors would look like crossings and peaks, so each station is also nudged.

    A bend's level that this could take to zero is given as 0: it may be zero all along, as x - a is
    at the root of (x - a)^5. An exponent that this changes is given as NaN.
    """
    f = cells.function
    size, width = f.variable_count, f.output_count
    pass_parameters(f, state, cells.parameters)
    for station in range(cells.result_count // width):
        variables = at(state, cells.operands + station * size)
        levels = at(state, cells.result + station * width)
        copy(at(state, f.variables), variables, size)
        evaluate(f, state, adjoint)
        copy(levels, at(state, f.outputs), width)

        for nudge in (NUDGE, -NUDGE):
            for k in range(size):  # each by its own share, so that a tie between two is broken
                state[f.variables + k] = variables[k] * (1 + nudge * (1 + k))
            evaluate(f, state, adjoint)
            for k in range(cells.first_bend, width):
                change, level = abs(state[f.outputs + k] - levels[k]), abs(levels[k])
                if k < cells.first_exponent and level < change < inf:
                    levels[k] = 0.0
                if k >= cells.first_exponent and TRUSTED * max(1.0, level) < change < inf:
                    levels[k] = nan
    return 0.0


@routine
def levels_at_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: StationCells) -> float:
    f = cells.function
    size, width = f.variable_count, f.output_count
    pass_parameters(f, state, cells.parameters)
    for station in range(cells.result_count // width):
        variables = cells.operands + station * size
        copy(at(state, f.variables), at(state, variables), size)
        copy(at(state, f.weights), at(adjoint, cells.result + station * width), width)
        pull_back(f, state, adjoint)
        add_multiple(at(adjoint, variables), at(adjoint, f.variables), 1.0, size)
        add_gradient(f, adjoint, cells.parameters, 1.0)
    return 0.0


def first_zero(level: FunctionCurve, grid: PointList, values: Doubles) -> float:
    """Given its values on the grid. NaN if they show none."""
    ends = structs_on_stack(CurveSample, 2)
    for k in range(grid.count - 1):
        if crosses(values[k], values[k + 1]):
            place(ends[0], grid.points[k].x, values[k])
            place(ends[1], grid.points[k + 1].x, values[k + 1])
            close_in(level, 0.0, ends)
            return nearer_end(ends)
    return nan


def highest_top(exponent: FunctionCurve, grid: PointList, values: Doubles) -> float:
    """Given its values on the grid. NaN if it has none, or still rises at the last rung.

    The place must move smoothly with the parameters, so the last step is by a parabola.
    """
    best = 0
    for k in range(grid.count):
        if height(values[k]) > height(values[best]):
            best = k
    if not isfinite(values[best]) or abs(grid.points[best].x) >= TOP_RUNG:
        return nan
    around = structs_on_stack(CurveSample, 3)
    place_around(around, grid, best, values, 1)
    climb(exponent, around)

    left, top, right = around[0], around[1], around[2]
    left_run, right_run = top.x - left.x, right.x - top.x
    left_slope, right_slope = (top.y - left.y) / left_run, (top.y - right.y) / right_run
    shift = (left_slope * right_run - right_slope * left_run) / (2 * (left_slope + right_slope))
    return top.x if isnan(shift) else top.x + shift


@routine
def locate(state: Doubles, adjoint: Doubles, rng: int, cells: LocatorCells) -> float:
    """The result is a place for each landmark, or NaN."""
    f = cells.function
    pass_parameters(f, state, cells.parameters)
    first_end = cells.operands + f.variable_count - 1  # the bounds or times follow any state
    lower = upper = state[first_end]
    for k in range(first_end, cells.parameters):
        lower, upper = min(lower, state[k]), max(upper, state[k])

    landmarks, grid = on_stack(FunctionCurve), on_stack(PointList)
    start_curve(landmarks, f, state, adjoint)
    values = give_room(grid, at(state, cells.scratch), GRID_POINTS)  # a row for each landmark
    lay_grid(grid, lower, upper)
    for k in range(grid.count):
        value_at(landmarks, grid.points[k].x)
        for mark in range(f.output_count):
            values[mark * GRID_POINTS + k] = state[f.outputs + mark]

    for mark in range(f.output_count):
        landmarks.output = mark
        row = at(values, mark * GRID_POINTS)
        if not grid.count:
            state[cells.result + mark] = nan
        elif mark < cells.zero_count:
            state[cells.result + mark] = first_zero(landmarks, grid, row)
        else:
            state[cells.result + mark] = highest_top(landmarks, grid, row)
    return 0.0
