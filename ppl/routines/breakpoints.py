"""The points at which an integrand steps, bends or peaks, between which it is smooth.

No rule that only samples an integrand can find a narrow peak or window: it is 0 at every node.
But the values within its formula, such as the exponent of a bell, show the way from afar. These
are its landmarks. They are scanned on a coarse grid, and what they show is then closed in on.

A list of points is sorted, and holds a position and a tag for each.
"""

from __future__ import annotations

from math import inf, isfinite, isnan, nan

from numpy import floor

from ppl.routines.abi import Doubles, at, inline, stack_doubles
from ppl.routines.functions import CompiledFunction, evaluate_at
from ppl.routines.root_finding import F_A, F_B, TOLERANCE, A, B, close_in, nearer_end
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

POSITION, TAG, POINT = range(3)  # the fields of a point, and their number
# A tag is the number of the landmark that crosses there, and with which it moves; or one of these.
FIXED = -1.0
SCANNED = -2.0  # of the grid alone

EVEN_CELLS = 8  # of the grid, over a finite range
RUNG_RATIO = 16.0  # a wide range also gets the points 1, 16, 256, ... on each side of 0
RUNGS = 26  # up to 1e30
GRID_POINTS = EVEN_CELLS + 2 + 2 * RUNGS

STEEP = 8.0  # a fall in an exponent: over less than this, the quadrature's own nodes see a peak
FAINT = 0.01  # a peak that stands out by less may be rounding
POLE_GAIN = 0.125  # halfway to a peak lies half the climb; to the log of a pole, less than this
MAX_CLIMB = 200  # bisections towards a peak
MAX_STAIRS = 256  # in one cell of the grid; more lie in a far tail, or are too many to integrate
NEAR_ZERO = 1e-150  # its square and its reciprocal's are still doubles


class LandmarkKinds(Struct):
    """Landmarks come in this order: stairs, switches, and then exponents."""

    stairs: int  # how many make a step at each whole number
    sharp: int  # how many are stairs or switches; a switch makes a step, kink or pole at 0
    capacity: int  # of a list of points


def scratch_for_breakpoints(landmarks: int, capacity: int) -> int:
    return POINT * (GRID_POINTS + capacity) + GRID_POINTS * landmarks


@inline
def margin(x: float) -> float:
    """A distance that takes a point clear of a step that was located at x."""
    return 2 * TOLERANCE * abs(x) + NEAR_ZERO


@inline
def position(points: Doubles, k: int) -> float:
    return points[POINT * k + POSITION]


def insert(points: Doubles, count: int, x: float, tag: float) -> int:
    """Add a point between the first and the last, and return the new count.

    Of two that only rounding tells apart, that with the higher tag stays.
    """
    if not position(points, 0) < x < position(points, count - 1):
        return count
    after = count - 1
    while position(points, after - 1) > x:
        after -= 1
    for k in (after - 1, after):
        if abs(position(points, k) - x) <= 2 * margin(x):
            if 0 < k < count - 1 and tag > points[POINT * k + TAG]:
                points[POINT * k + POSITION], points[POINT * k + TAG] = x, tag
            return count
    for k in range(POINT * count - 1, POINT * after - 1, -1):
        points[k + POINT] = points[k]
    points[POINT * after + POSITION], points[POINT * after + TAG] = x, tag
    return count + 1


def start_list(points: Doubles, lower: float, upper: float, tag: float) -> int:
    points[POSITION], points[TAG] = lower, tag
    points[POINT + POSITION], points[POINT + TAG] = upper, tag
    return 2


def lay_grid(grid: Doubles, lower: float, upper: float) -> int:
    """Its ends are finite and just inside the range. Returns its count."""
    top = RUNG_RATIO ** (RUNGS - 1)
    first = lower + margin(lower) if isfinite(lower) else min(-top, 2 * upper)
    last = upper - margin(upper) if isfinite(upper) else max(top, 2 * lower)
    if not first < last:
        return 0
    count = insert(grid, start_list(grid, first, last, SCANNED), 0.0, SCANNED)
    cell = upper / EVEN_CELLS - lower / EVEN_CELLS
    for k in range(1, EVEN_CELLS):
        count = insert(grid, count, lower + k * cell, SCANNED)
    rung = 1.0
    while rung < min(cell, top):
        count = insert(grid, count, -rung, SCANNED)
        count = insert(grid, count, rung, SCANNED)
        rung *= RUNG_RATIO
    return count


@inline
def height(value: float) -> float:
    return -inf if isnan(value) else value


def climb(
    marks: CompiledFunction, state: Doubles, adjoint: Doubles, mark: int, xs: Doubles, ys: Doubles
) -> bool:
    """Bring the outer two of three points in, to the shoulders of the peak that the middle one
    stands for. Returns whether they moved.

    At an end of the range it may be a pole instead. Points close to one would spoil its quadrature,
    so the shoulder goes back to where the climb last looked like that of a peak.
    """
    side = 0
    moves = 0
    before_pole = nan
    for _ in range(MAX_CLIMB):
        least = 2 * margin(xs[1])
        left_steep = ys[1] - ys[0] > STEEP and xs[1] - xs[0] > least
        right_steep = ys[1] - ys[2] > STEEP and xs[2] - xs[1] > least
        goes_left = left_steep if left_steep != right_steep else xs[1] - xs[0] > xs[2] - xs[1]
        side = 0 if goes_left else 2
        x = xs[1] / 2 + xs[side] / 2
        evaluate_at(marks, state, adjoint, x)
        y = height(state[marks.outputs + mark])
        is_at_end = xs[1] == xs[2 - side]
        if not (is_at_end and y - ys[side] < POLE_GAIN * (ys[1] - ys[side])):
            before_pole = nan
        elif isnan(before_pole):
            before_pole = xs[side]
        # Two points are also level if the peak lies midway between them.
        if y == inf or not (left_steep or right_steep or y > ys[1] + 1):
            break
        if y > ys[1]:
            xs[2 - side], ys[2 - side] = xs[1], ys[1]
            xs[1], ys[1] = x, y
        else:
            xs[side], ys[side] = x, y
        moves += 1
    if not isnan(before_pole):
        xs[side] = before_pole
    return moves > 0


def mark_peaks(
    marks: CompiledFunction,
    kinds: LandmarkKinds,
    state: Doubles,
    adjoint: Doubles,
    grid: Doubles,
    count: int,
    values: Doubles,
    stops: Doubles,
) -> int:
    """Make `stops` the grid, with the top and the shoulders of each narrow peak of an exponent.

    Returns their count, or 0 if there is no room.
    """
    copy(stops, grid, POINT * count)
    stop_count = count
    width = marks.output_count
    if kinds.sharp == width:
        return stop_count
    for k in range(count):
        evaluate_at(marks, state, adjoint, position(grid, k))
        copy(at(values, k * width), at(state, marks.outputs), width)

    xs, ys = stack_doubles(3), stack_doubles(3)
    for mark in range(kinds.sharp, width):
        for k in range(count):
            for j in range(3):
                neighbour = min(max(k + j - 1, 0), count - 1)
                xs[j], ys[j] = position(grid, neighbour), height(values[neighbour * width + mark])
            is_top = (k == 0 or ys[1] > ys[0]) and ys[1] >= ys[2] and isfinite(ys[1])
            is_clear = ys[1] - min(ys[0], ys[2]) > FAINT or k == 0 or k == count - 1
            if not (is_top and is_clear) or abs(xs[1]) >= RUNG_RATIO ** (RUNGS - 1):
                continue
            # Among the rungs, even a broad peak is narrow beside the whole range.
            is_narrow = EVEN_CELLS * (xs[2] - xs[0]) < position(grid, count - 1) - position(grid, 0)
            if climb(marks, state, adjoint, mark, xs, ys) or is_narrow:
                if stop_count + 3 > kinds.capacity:
                    return 0
                for j in range(3):
                    stop_count = insert(stops, stop_count, xs[j], SCANNED if j == 1 else FIXED)
    return stop_count


def level_crossed(kinds: LandmarkKinds, mark: int, before: float, after: float) -> float:
    """The first level that matters on a landmark's way between two values, or else infinity."""
    if mark < kinds.stairs:
        has_steps = 0 < abs(floor(after) - floor(before)) <= MAX_STAIRS
        return floor(before) + (after > before) if has_steps else inf
    changes_sign = before < 0 <= after or after < 0 <= before
    matters = mark < kinds.sharp or abs(after - before) > 2 * STEEP
    return 0.0 if changes_sign and matters else inf


def first_crossing(
    marks: CompiledFunction,
    kinds: LandmarkKinds,
    state: Doubles,
    adjoint: Doubles,
    start: float,
    stop: float,
    at_start: Doubles,
    ends: Doubles,
) -> int:
    """The landmark that first crosses a level after `start`, or -1. `ends` then bracket that.

    Each crossing brings the stop nearer, which shows those that cross twice around it: the edges
    of the window |x - c| < w appear once x - c has led to c.
    """
    found = -1
    mark = 0
    evaluate_at(marks, state, adjoint, stop)
    while mark < marks.output_count:
        at_stop = state[marks.outputs + mark]
        level = level_crossed(kinds, mark, at_start[mark], at_stop)
        if level == inf:
            mark += 1
            continue
        ends[A], ends[F_A] = start, at_start[mark] - level
        ends[B], ends[F_B] = stop, at_stop - level
        close_in(marks, state, adjoint, mark, level, ends)
        found, mark = mark, 0
        stop = min(ends[A], ends[B])
        evaluate_at(marks, state, adjoint, stop)
    return found


def scan(
    marks: CompiledFunction,
    kinds: LandmarkKinds,
    state: Doubles,
    adjoint: Doubles,
    lower: float,
    upper: float,
    points: Doubles,
    count: int,
    scratch: Doubles,
) -> int:
    """Add the points of a range to a list. Returns its new count, or 0 if there is no room."""
    grid = scratch
    stops = at(grid, POINT * GRID_POINTS)
    values = at(stops, POINT * kinds.capacity)
    grid_count = lay_grid(grid, lower, upper) if marks.output_count else 0
    if not grid_count:
        return count
    stop_count = mark_peaks(marks, kinds, state, adjoint, grid, grid_count, values, stops)
    if not stop_count:
        return 0

    ends = stack_doubles(4)
    start = position(stops, 0)
    evaluate_at(marks, state, adjoint, start)
    k = 1
    for _ in range(2 * kinds.capacity):  # each turn passes a stop or a crossing
        if k == stop_count:
            return count
        if count == kinds.capacity:
            break
        copy(values, at(state, marks.outputs), marks.output_count)  # those at the start
        stop = position(stops, k)
        mark = first_crossing(marks, kinds, state, adjoint, start, stop, values, ends)
        if mark >= 0:
            count = insert(points, count, nearer_end(ends), mark if mark < kinds.sharp else FIXED)
            start = max(ends[A], ends[B])
            evaluate_at(marks, state, adjoint, start)
            continue
        if stops[POINT * k + TAG] == FIXED:
            count = insert(points, count, stop, FIXED)
        start = stop
        k += 1
    return 0


def find_breakpoints(
    marks: CompiledFunction,
    kinds: LandmarkKinds,
    state: Doubles,
    adjoint: Doubles,
    lower: float,
    upper: float,
    points: Doubles,
    scratch: Doubles,
) -> int:
    """List the bounds and the points between. Returns their count, or 0 if there is no room."""
    count = insert(points, start_list(points, lower, upper, FIXED), 0.0, FIXED)
    count = scan(marks, kinds, state, adjoint, lower, upper, points, count, scratch)
    if kinds.sharp == marks.output_count:
        return count
    # An exponent may show its peak only between two steps, as a log density does in its support.
    start = lower
    k = 1
    while k < count:
        stop = position(points, k)
        if stop > start and (points[POINT * k + TAG] >= 0 or (k == count - 1 and start > lower)):
            count = scan(marks, kinds, state, adjoint, start, stop, points, count, scratch)
            start = stop
        k += 1
    return count
