"""Mass that doubles cannot place or measure, though the quadrature is content with what it saw."""

from __future__ import annotations

from math import isfinite, log, sqrt

from ppl.routines.curves import FunctionCurve, value_at
from ppl.routines.point_lists import PointList, margin
from ppl.routines.quadrature import ACCEPTABLE, CLEARANCE, TOLERANCE, RangePiece
from ppl.routines.structs import Structs

STRICT_ARITHMETIC = True

UNIT_ROUNDOFF = 2.0**-53  # relative; at least half of the gap between two doubles
SLIVER = 10 * UNIT_ROUNDOFF / ACCEPTABLE  # relative; a wider one has digits enough
OVERSTATED = 10.0  # by so much, a bound that adds every rounding exceeds the error that they make
POLE_RISE = 1e4  # times its rise over the clearance before: more than any pole that converges gains


def is_rounding_noise(
    error: FunctionCurve, pieces: Structs[RangePiece], count: int, size: float
) -> bool:
    """Whether too much of the mass is rounding error of f, judged in the middle of each piece."""
    doubt = 0.0
    for k in range(count):
        piece = pieces[k]
        if piece.size <= TOLERANCE * size or piece.is_power:
            continue
        distance, length = piece.far / 2, piece.far
        if piece.near > 0:
            distance = piece.near * sqrt(piece.far / piece.near)
            length = distance * log(piece.far / piece.near)
        mass = length * value_at(error, piece.anchor + piece.direction * distance)
        if mass > piece.slack * piece.size:
            doubt += min(mass, piece.size)
    return doubt > OVERSTATED * ACCEPTABLE * size


def only_touches(landmarks: FunctionCurve, switch_count: int, x: float) -> bool:
    """Whether x is on an edge, as where two closed intervals touch, and within no window: no level
    has a sign here that it has on neither side."""
    clear = CLEARANCE * margin(x)
    is_on_edge = False
    for mark in range(switch_count):
        landmarks.output = mark
        here = value_at(landmarks, x)
        left, right = value_at(landmarks, x - clear), value_at(landmarks, x + clear)
        if here < 0 < min(left, right) or max(left, right) < 0 < here:
            return False
        is_on_edge |= here == 0
    return is_on_edge


def mass_at_edge(f: FunctionCurve, landmarks: FunctionCurve, switch_count: int, x: float) -> float:
    """What the last bit of a step's place is worth, or a window within which no node can lie."""
    clear = CLEARANCE * margin(x)
    left, right = value_at(f, x - clear), value_at(f, x + clear)
    low, high = min(left, right), max(left, right)
    width = UNIT_ROUNDOFF * abs(x)
    for k in range(-2, 3):
        beside = x + 1.5 * k * UNIT_ROUNDOFF * abs(x)  # the doubles next to x
        y = value_at(f, beside)
        if not isfinite(y) or low <= y <= high:
            continue
        if not only_touches(landmarks, switch_count, beside):
            low, high, width = min(low, y), max(high, y), margin(x)
    return (high - low) * width


def is_sliver(listed: PointList, k: int) -> bool:
    """Whether a point lies just inside a bound, whose own last bit is as uncertain as the step."""
    x, points = listed.points[k].x, listed.points
    return min(x - points[0].x, points[listed.count - 1].x - x) < SLIVER * abs(x)


def is_pole(f: FunctionCurve, x: float, mass: float) -> bool:
    """Whether f is already steep on the way to x, so that the quadrature has allowed for it."""
    rise = 0.0
    for direction in (-1, 1):
        clear = direction * CLEARANCE * margin(x)
        rise += abs(value_at(f, x + clear) - value_at(f, x + 2 * clear))
    return not mass > POLE_RISE * rise * UNIT_ROUNDOFF * abs(x)


def has_thin_window(
    f: FunctionCurve, landmarks: FunctionCurve, switch_count: int, listed: PointList, size: float
) -> bool:
    """Whether too much of the mass hangs on the last bits of where f steps."""
    for k in range(1, listed.count - 1):
        x = listed.points[k].x
        if listed.points[k].tag < 0:  # no landmark crosses there
            continue
        mass = mass_at_edge(f, landmarks, switch_count, x)
        if mass > ACCEPTABLE * size and not is_pole(f, x, mass) and not is_sliver(listed, k):
            return True
    return False
