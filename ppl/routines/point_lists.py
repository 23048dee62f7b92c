"""Sorted lists of points in a range, and the coarse grid from which every search of it starts."""

from __future__ import annotations

from math import isfinite

from ppl.routines.abi import Doubles, at, inline, structs_at
from ppl.routines.root_finding import TOLERANCE
from ppl.routines.structs import Struct, Structs

STRICT_ARITHMETIC = True

# A point's tag is the number of the landmark that crosses there, and with which it moves; or one
# of these.
FIXED = -1  # a bound, or the shoulder of a peak
SUMMIT = -2  # the top of a peak, which only guides the search
SCANNED = -3  # of the grid alone

EVEN_CELLS = 8  # of the grid, over a finite range
RUNG_RATIO = 16.0  # a wide range also gets the points 1, 16, 256, ... on each side of 0
RUNGS = 26
TOP_RUNG = RUNG_RATIO ** (RUNGS - 1)  # 1e30, which stands for infinity
GRID_POINTS = EVEN_CELLS + 2 + 2 * RUNGS

NEAR_ZERO = 1e-150  # its square and its reciprocal's are still doubles


class TaggedPoint(Struct):
    x: float
    tag: int


POINT_WORDS = len(TaggedPoint.fields)


class PointList(Struct):
    points: Structs[TaggedPoint]
    count: int
    capacity: int
    has_overflowed: bool


@inline
def margin(x: float) -> float:
    """A distance that takes a point clear of a step that was located at x."""
    return 2 * TOLERANCE * abs(x) + NEAR_ZERO


def give_room(listed: PointList, words: Doubles, capacity: int) -> Doubles:
    """Keep its points in some scratch cells. Returns the first that it leaves free."""
    listed.points = structs_at(TaggedPoint, words)
    listed.capacity = capacity
    return at(words, POINT_WORDS * capacity)


def start_list(listed: PointList, lower: float, upper: float, tag: int) -> None:
    first, last = listed.points[0], listed.points[1]
    first.x, first.tag = lower, tag
    last.x, last.tag = upper, tag
    listed.count = 2
    listed.has_overflowed = False


def insert(listed: PointList, x: float, tag: int) -> None:
    """Add a point between the first and the last.

    Of two that only rounding tells apart, that with the higher tag stays.
    """
    points, last = listed.points, listed.count - 1
    if not points[0].x < x < points[last].x:
        return
    after = last
    while points[after - 1].x > x:
        after -= 1
    for k in range(after - 1, after + 1):
        if abs(points[k].x - x) <= 2 * margin(x):
            if 0 < k < last and tag > points[k].tag:
                points[k].x, points[k].tag = x, tag
            return
    if listed.count == listed.capacity:
        listed.has_overflowed = True
        return
    for k in range(last, after - 1, -1):
        points[k + 1].x, points[k + 1].tag = points[k].x, points[k].tag
    points[after].x, points[after].tag = x, tag
    listed.count += 1


def lay_grid(grid: PointList, lower: float, upper: float) -> None:
    """Its ends are finite and just inside the range. It is empty if they have no room."""
    first = lower + margin(lower) if isfinite(lower) else min(-TOP_RUNG, 2 * upper)
    last = upper - margin(upper) if isfinite(upper) else max(TOP_RUNG, 2 * lower)
    start_list(grid, first, last, SCANNED)
    if not first < last:
        grid.count = 0
        return
    insert(grid, 0.0, SCANNED)
    cell = upper / EVEN_CELLS - lower / EVEN_CELLS
    for k in range(1, EVEN_CELLS):
        insert(grid, lower + k * cell, SCANNED)
    rung = 1.0
    while rung < min(cell, TOP_RUNG):
        insert(grid, -rung, SCANNED)
        insert(grid, rung, SCANNED)
        rung *= RUNG_RATIO
