"""The zero of a function between two bounds, by the method of Chandrupatla (1997).

It keeps a bracket over which f changes sign, and shrinks it by inverse quadratic interpolation
where the last three points make that safe, and otherwise by bisection.
"""

from __future__ import annotations

from math import copysign, isfinite, isnan, nan

from ppl.routines.abi import Doubles, at, inline, routine, stack_doubles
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

STRICT_ARITHMETIC = True

UNDEFINED = 1.0
SAME_SIGN = 2.0
JUMPS = 3.0
FLAT = 4.0

TOLERANCE = 1e-15  # relative to the zero: a few of its last bits
SMALLEST_STEP = 1e-307  # so that a bracket round 0 closes too

# A sign also changes at a step or a pole. Only at a zero does f's rise shrink with the bracket.
NARROW = 1e-4  # relative width from which the rise must at least halve ...
ROUNDING_RISE = 1e-9  # ... unless it is this small beside f at the bounds

# A function that has underflowed is 0 far from any zero. So f may be 0 only within NARROW of its
# zero; or, since that is nothing at the origin, within this share of the range.
ZERO_STRETCH = 1e-9

A, B, F_A, F_B = range(4)  # a bracket: its ends, and the function at each


def interpolated(a: float, b: float, c: float, f_a: float, f_b: float, f_c: float) -> float:
    """Where to look next, as a fraction of the way from a to b. The point c was dropped last."""
    xi = (a - b) / (c - b)
    phi = (f_a - f_b) / (f_c - f_b)
    if not (phi * phi < xi and (1 - phi) * (1 - phi) < 1 - xi):
        return 0.5
    through_b = f_a / (f_b - f_a) * f_c / (f_b - f_c)
    through_c = f_a / (f_c - f_a) * f_b / (f_c - f_b)
    return through_b + (c - a) / (b - a) * through_c


def close_in(
    f: CompiledFunction, state: Doubles, adjoint: Doubles, output: int, level: float, ends: Doubles
) -> float:
    """Shrink a bracket at just one end of which an output, less the level, is negative.

    Returns its rise over the last bracket that was not narrow, or NaN if it met a NaN.
    """
    wide_rise = abs(ends[F_B] - ends[F_A])
    fraction = 0.5
    while True:
        a, b, f_a, f_b = ends[A], ends[B], ends[F_A], ends[F_B]
        least_fraction = (TOLERANCE * min(abs(a), abs(b)) / 2 + SMALLEST_STEP) / abs(b - a)
        if least_fraction >= 0.5:
            return wide_rise
        if abs(b - a) > NARROW * max(abs(a), abs(b)):
            wide_rise = abs(f_b - f_a)

        x = a + min(max(fraction, least_fraction), 1 - least_fraction) * (b - a)
        if not min(a, b) < x < max(a, b):  # the step was lost beside the larger bound
            x = a + (b - a) / 2
        evaluate_at(f, state, adjoint, x)
        f_x = state[f.outputs + output] - level
        if isnan(f_x):
            return nan
        if (f_x < 0) == (f_a < 0):
            fraction = interpolated(x, b, a, f_x, f_b, f_a)
        else:
            fraction = interpolated(x, a, b, f_x, f_a, f_b)
            ends[B], ends[F_B] = a, f_a
        ends[A], ends[F_A] = x, f_x


@inline
def nearer_end(ends: Doubles) -> float:
    return ends[A] if abs(ends[F_A]) <= abs(ends[F_B]) else ends[B]


def beside(x: float, towards: float, width: float) -> float:
    """The point at which f must have left a zero at x."""
    step = NARROW * min(abs(x), width) + ZERO_STRETCH * width
    return x + copysign(min(step, abs(towards - x)), towards - x)


@routine
def root(state: Doubles, adjoint: Doubles, rng: int, cells: SolverCells) -> float:
    """The operands are the two bounds."""
    f = cells.function
    pass_parameters(f, state, cells.parameters)
    bounds = at(state, cells.operands)
    width = abs(bounds[B] - bounds[A])
    if not isfinite(width):
        return fail(cells, state, UNDEFINED)

    # A zero on a bound is the answer only if the signs show none between them.
    zero = nan
    ends = stack_doubles(4)
    for k in (A, B):
        ends[k] = bounds[k]
        ends[F_A + k] = evaluate_at(f, state, adjoint, ends[k])
        if ends[F_A + k] == 0:
            zero = bounds[k]
            ends[k] = beside(zero, bounds[1 - k], width)
            ends[F_A + k] = evaluate_at(f, state, adjoint, ends[k])
        if isnan(ends[F_A + k]):
            return fail(cells, state, UNDEFINED)
        if ends[F_A + k] == 0 and width > 0:
            return fail(cells, state, FLAT)

    if (ends[F_A] < 0) != (ends[F_B] < 0):
        rounding = ROUNDING_RISE * min(abs(ends[F_A]), abs(ends[F_B]))
        wide_rise = close_in(f, state, adjoint, 0, 0.0, ends)
        if isnan(wide_rise):
            return fail(cells, state, UNDEFINED)
        zero = nearer_end(ends)
        if ends[F_A] == 0 or ends[F_B] == 0:
            for k in (A, B):
                if evaluate_at(f, state, adjoint, beside(zero, bounds[k], width)) == 0:
                    return fail(cells, state, FLAT)
        elif not abs(ends[F_B] - ends[F_A]) < max(wide_rise / 2, rounding):
            return fail(cells, state, JUMPS)
    elif isnan(zero):
        return fail(cells, state, SAME_SIGN)
    state[cells.result] = zero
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
