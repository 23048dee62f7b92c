"""The integral of a function between two bounds: quadrature between its breakpoints."""

from __future__ import annotations

from math import isfinite, isnan

from ppl.routines.abi import Doubles, at, inline, routine, stack_doubles
from ppl.routines.breakpoints import POINT, TAG, LandmarkKinds, find_breakpoints, position
from ppl.routines.functions import (
    SOLVED,
    CompiledFunction,
    SolverCells,
    add_gradient,
    evaluate_at,
    fail,
    pass_parameters,
    pull_back,
)
from ppl.routines.quadrature import (
    ANCHOR,
    DIRECTION,
    FAR,
    FS,
    NEAR,
    NODES,
    PIECE,
    REACH,
    SAMPLES,
    TOO_ROUGH,
    UNDEFINED,
    VALUE,
    WEIGHTS,
    XS,
    Quadrature,
    integrate,
    measure,
    status_of,
    total,
)

STRICT_ARITHMETIC = True

# The share of a side that moves with its anchor, in the gradient. It is wide enough to hold what
# is steep about a singular end, and so narrow that it seldom holds a step that was not located.
MOVING_SHARE = 0.005


class IntegralCells(SolverCells):
    """The operands are the two bounds. The scratch holds the points, a slope for each, and then
    the work of finding the points or of integrating."""

    landmarks: CompiledFunction
    kinds: LandmarkKinds
    rule: Quadrature


@inline
def slopes_of(cells: IntegralCells, state: Doubles) -> Doubles:
    return at(state, cells.scratch + POINT * cells.kinds.capacity)


@inline
def work_area(cells: IntegralCells, state: Doubles) -> Doubles:
    return at(slopes_of(cells, state), cells.kinds.capacity)


def list_points(cells: IntegralCells, state: Doubles, adjoint: Doubles) -> int:
    a, b = state[cells.operands], state[cells.operands + 1]
    pass_parameters(cells.landmarks, state, cells.parameters)
    points, work = at(state, cells.scratch), work_area(cells, state)
    marks = cells.landmarks
    return find_breakpoints(marks, cells.kinds, state, adjoint, min(a, b), max(a, b), points, work)


@routine
def integral(state: Doubles, adjoint: Doubles, rng: int, cells: IntegralCells) -> float:
    a, b = state[cells.operands], state[cells.operands + 1]
    if isnan(a) or isnan(b):
        return fail(cells, state, UNDEFINED)
    value = 0.0
    if a != b:
        point_count = list_points(cells, state, adjoint)
        if not point_count:
            return fail(cells, state, TOO_ROUGH)
        pass_parameters(cells.function, state, cells.parameters)
        points, pieces = at(state, cells.scratch), work_area(cells, state)
        count = integrate(cells.rule, cells.function, state, adjoint, points, point_count, pieces)
        status = status_of(cells.rule, pieces, count)
        if status != SOLVED:
            return fail(cells, state, status)
        value = total(pieces, count, VALUE)
    state[cells.result] = value if a <= b else -value
    state[cells.status] = SOLVED
    return 0.0


def has_finite_gradient(f: CompiledFunction, adjoint: Doubles) -> bool:
    sum_of_all = adjoint[f.variables]
    for k in range(f.unknown_count):
        sum_of_all += adjoint[f.parameters + k]
    return isfinite(sum_of_all)


def pull_back_piece(
    cells: IntegralCells, state: Doubles, adjoint: Doubles, piece: Doubles, factor: float
) -> float:
    """Add a multiple of its gradient to the unknowns', and return its slope by the anchor.

    Leibniz's rule gives that slope as f at the anchor, which is infinite at a singular end. So the
    nearest pieces move with the anchor instead: their slope is the integral of df / dx, less what
    the fixed pieces beyond them lose.
    """
    f = cells.function
    samples = stack_doubles(SAMPLES)
    measure(cells.rule, f, state, adjoint, piece, at(state, cells.scratch), samples)
    slope = 0.0
    for k in range(NODES):
        weight = samples[WEIGHTS + k]
        if weight == 0:
            continue
        state[f.variables] = samples[XS + k]
        pull_back(f, state, adjoint)
        if samples[FS + k] != 0 or has_finite_gradient(f, adjoint):  # else it has underflowed
            add_gradient(f, adjoint, cells.parameters, factor * weight)
            slope += weight * adjoint[f.variables]
    if piece[NEAR] == 0:
        return slope - piece[DIRECTION] * samples[FS]
    if piece[FAR] <= MOVING_SHARE * piece[REACH]:
        return slope - piece[DIRECTION] * (samples[FS] - samples[FS + NODES - 1])
    return 0.0


def pull_back_point(
    cells: IntegralCells, state: Doubles, adjoint: Doubles, mark: int, x: float, d_x: float
) -> None:
    """Where a landmark g crosses a level, dx / d theta = -(dg / d theta) / (dg / dx)."""
    marks = cells.landmarks
    for k in range(marks.output_count):
        state[marks.weights + k] = k == mark
    state[marks.variables] = x
    pull_back(marks, state, adjoint)
    factor = -d_x / adjoint[marks.variables]
    if isfinite(factor) and has_finite_gradient(marks, adjoint):
        add_gradient(marks, adjoint, cells.parameters, factor)


@routine
def integral_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: IntegralCells) -> float:
    """The integral of df / d theta, plus a term for each bound or step that moves."""
    f = cells.function
    d_integral = adjoint[cells.result]
    if state[cells.status] != SOLVED or d_integral == 0:
        return 0.0
    pass_parameters(f, state, cells.parameters)
    a, b = state[cells.operands], state[cells.operands + 1]
    if a == b:
        d_upper = d_integral * evaluate_at(f, state, adjoint, a)
        adjoint[cells.operands] -= d_upper
        adjoint[cells.operands + 1] += d_upper
        return 0.0

    # Other rows have used the scratch since, so the pieces are made again.
    points, pieces = at(state, cells.scratch), work_area(cells, state)
    point_count = list_points(cells, state, adjoint)
    count = integrate(cells.rule, f, state, adjoint, points, point_count, pieces)
    is_reversed = int(a > b)
    factor = -d_integral if is_reversed else d_integral
    slopes = slopes_of(cells, state)
    for k in range(point_count):
        slopes[k] = 0.0
    state[f.weights] = 1.0
    for k in range(count):
        piece = at(pieces, PIECE * k)
        slopes[int(piece[ANCHOR])] += factor * pull_back_piece(cells, state, adjoint, piece, factor)

    adjoint[cells.operands + is_reversed] += slopes[0]
    adjoint[cells.operands + 1 - is_reversed] += slopes[point_count - 1]
    for k in range(1, point_count - 1):
        mark = int(points[POINT * k + TAG])
        if mark >= 0:
            pull_back_point(cells, state, adjoint, mark, position(points, k), slopes[k])
    return 0.0
