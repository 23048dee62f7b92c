"""The zero of a function between two bounds, by the method of Chandrupatla (1997).

It keeps a bracket over which f changes sign, and shrinks it by inverse quadratic interpolation
where the last three points make that safe, and otherwise by bisection.
"""

from __future__ import annotations

from math import isfinite, isnan

from ppl.routines.abi import Doubles, routine
from ppl.routines.functions import (
    SOLVED,
    SolverCells,
    add_gradient,
    evaluate_at,
    fail,
    pass_parameters,
    pull_back,
)

STRICT_ARITHMETIC = True

UNDEFINED = 1.0
SAME_SIGN = 2.0
JUMPS = 3.0

TOLERANCE = 1e-14  # relative to the zero
SMALLEST_STEP = 1e-307  # so that a bracket round 0 closes too

# A sign also changes at a step or a pole. Only at a zero does f's rise shrink with the bracket.
NARROW = 1e-4  # relative width from which the rise must at least halve ...
ROUNDING_RISE = 1e-9  # ... unless it is this small beside f at the bounds


def interpolated(a: float, b: float, c: float, f_a: float, f_b: float, f_c: float) -> float:
    """Where to look next, as a fraction of the way from a to b. The point c was dropped last."""
    xi = (a - b) / (c - b)
    phi = (f_a - f_b) / (f_c - f_b)
    if not (phi * phi < xi and (1 - phi) * (1 - phi) < 1 - xi):
        return 0.5
    through_b = f_a / (f_b - f_a) * f_c / (f_b - f_c)
    through_c = f_a / (f_c - f_a) * f_b / (f_c - f_b)
    return through_b + (c - a) / (b - a) * through_c


@routine
def root(state: Doubles, adjoint: Doubles, rng: int, cells: SolverCells) -> float:
    """The operands are the two bounds."""
    f = cells.function
    pass_parameters(f, state, cells.parameters)
    a = state[cells.operands]
    b = state[cells.operands + 1]
    f_a = evaluate_at(f, state, adjoint, a)
    f_b = evaluate_at(f, state, adjoint, b)
    if isnan(f_a) or isnan(f_b) or not isfinite(b - a):
        return fail(cells, state, UNDEFINED)
    if min(f_a, f_b) > 0 or max(f_a, f_b) < 0:
        return fail(cells, state, SAME_SIGN)

    rounding = ROUNDING_RISE * min(abs(f_a), abs(f_b))
    wide_rise = abs(f_b - f_a)
    fraction = 0.5
    while f_a != 0 and f_b != 0:
        size = max(abs(a), abs(b))
        least_fraction = (TOLERANCE * min(abs(a), abs(b)) / 2 + SMALLEST_STEP) / abs(b - a)
        if least_fraction >= 0.5:
            if not abs(f_b - f_a) <= max(wide_rise / 2, rounding):
                return fail(cells, state, JUMPS)
            break
        if abs(b - a) > NARROW * size:
            wide_rise = abs(f_b - f_a)

        x = a + min(max(fraction, least_fraction), 1 - least_fraction) * (b - a)
        if not min(a, b) < x < max(a, b):  # the step was lost beside the larger bound
            x = a + (b - a) / 2
        f_x = evaluate_at(f, state, adjoint, x)
        if isnan(f_x):
            return fail(cells, state, UNDEFINED)
        if (f_x > 0) == (f_a > 0):
            dropped, f_dropped = a, f_a
        else:
            dropped, f_dropped = b, f_b
            b, f_b = a, f_a
        a, f_a = x, f_x
        fraction = interpolated(a, b, dropped, f_a, f_b, f_dropped)

    state[cells.result] = a if abs(f_a) <= abs(f_b) else b
    state[cells.status] = SOLVED
    return 0.0


@routine
def root_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: SolverCells) -> float:
    """By the implicit function theorem, dx / d theta = -(df / d theta) / (df / dx)."""
    f = cells.function
    d_root = adjoint[cells.result]
    if state[cells.status] == SOLVED and d_root != 0:
        pass_parameters(f, state, cells.parameters)
        state[f.variables] = state[cells.result]
        state[f.weights] = 1.0
        pull_back(f, state, adjoint)
        add_gradient(f, adjoint, cells.parameters, -d_root / adjoint[f.variables])
    return 0.0
