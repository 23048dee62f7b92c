"""Closing in on a narrow peak of an integrand, by way of the exponent that makes it.

A peak is marked by its top, and by a shoulder on each side, where the exponent has fallen a little.
"""

from __future__ import annotations

from math import inf, isnan, nan

from ppl.routines.abi import Doubles, inline
from ppl.routines.curves import CurveSample, FunctionCurve, midway, place, value_at
from ppl.routines.point_lists import FIXED, SUMMIT, PointList, insert, margin
from ppl.routines.structs import Structs

STRICT_ARITHMETIC = True

STEEP = 8.0  # a fall in an exponent: over less than this, the quadrature's own nodes see a peak
POLE_GAIN = 0.125  # halfway to a peak lies half the climb; to the log of a pole, less than this
CLEAR_GAIN = 0.125  # of STEEP; a point so far above the top shows that more lies ahead
MAX_CLIMB = 200  # bisections towards a peak
LOG_UNDERFLOW = 745.0  # exp of minus this is 0

# A peak this narrow, beside its distance from 0, spans too few doubles for six digits.
MIN_WIDTH = 1e-10
ONE_SD_FALL = 0.5  # in the exponent of a bell
FAR_OUT = 1000.0  # times that width, where a true peak has fallen further and noise has not


@inline
def height(value: float) -> float:
    return -inf if isnan(value) else value


def place_around(
    around: Structs[CurveSample], grid: PointList, k: int, values: Doubles, stride: int
) -> None:
    """The heights at a point of the grid and at its neighbours. An end is its own neighbour."""
    for j in range(3):
        near = min(max(k + j - 1, 0), grid.count - 1)
        place(around[j], grid.points[near].x, height(values[near * stride]))


def climb(exponent: FunctionCurve, around: Structs[CurveSample]) -> bool:
    """Bring the outer two of three samples in, until they lie less than STEEP below the middle
    one, which is the highest. Returns whether they moved.

    At an end of the range it may be a pole instead. Points close to one would spoil its quadrature,
    so the shoulder goes back to where the climb last looked like that of a peak.
    """
    left, top, right = around[0], around[1], around[2]
    shoulder = left
    has_moved = False
    before_pole = nan
    for _ in range(MAX_CLIMB):
        least = 2 * margin(top.x)
        left_steep = top.y - left.y > STEEP and top.x - left.x > least
        right_steep = top.y - right.y > STEEP and right.x - top.x > least
        goes_left = left_steep if left_steep != right_steep else top.x - left.x > right.x - top.x
        shoulder, opposite = (left, right) if goes_left else (right, left)
        x = midway(top.x, shoulder.x)
        y = height(value_at(exponent, x))

        is_at_end = top.x == opposite.x
        if not (is_at_end and y - shoulder.y < POLE_GAIN * (top.y - shoulder.y)):
            before_pole = nan
        elif isnan(before_pole):
            before_pole = shoulder.x
        # Two points are also level if the peak lies midway between them.
        if y == inf or not (left_steep or right_steep or y > top.y + CLEAR_GAIN * STEEP):
            break
        if y > top.y:
            place(opposite, top.x, top.y)
            place(top, x, y)
        else:
            place(shoulder, x, y)
        has_moved = True
    if not isnan(before_pole):
        shoulder.x = before_pole
    return has_moved


def is_too_narrow(exponent: FunctionCurve, top: CurveSample, stops: PointList) -> bool:
    """Whether the peak falls away within MIN_WIDTH on each side that lies in the range."""
    width = MIN_WIDTH * abs(top.x)
    sides = 0
    for direction in (-1, 1):
        far_out = top.x + direction * FAR_OUT * width
        if stops.points[0].x < far_out < stops.points[stops.count - 1].x:
            fall = top.y - value_at(exponent, top.x + direction * width)
            keeps_falling = top.y - value_at(exponent, far_out) > FAR_OUT / 2 * fall
            # A top that no double stands on may seem to be far below its true height.
            if not (fall > ONE_SD_FALL and keeps_falling and abs(top.y) < LOG_UNDERFLOW + fall):
                return False
            sides += 1
    return sides > 0


def mark_peak(
    exponent: FunctionCurve, left: float, top: CurveSample, right: float, stops: PointList
) -> bool:
    """Add its shoulders and its top to a list. Returns False if it is too narrow to integrate."""
    if right - left < FAR_OUT * MIN_WIDTH * abs(top.x) and is_too_narrow(exponent, top, stops):
        return False
    insert(stops, left, FIXED)
    insert(stops, top.x, SUMMIT)
    insert(stops, right, FIXED)
    return True
