"""What a landmark does within a cell of the grid, and neither end of the cell shows.

It may cross a level and cross back, or rise to a second peak. But it cannot turn without its slope
changing unevenly some way off. So a cell is halved until its five samples are steady, as those of
a line, a power or an exponential are; or until they swing too little for a turn to matter.
"""

from __future__ import annotations

from math import inf, isfinite

from numpy import floor

from ppl.routines.abi import structs_on_stack
from ppl.routines.curves import CurveSample, FunctionCurve, midway, place, value_at
from ppl.routines.peaks import STEEP, height, mark_peak
from ppl.routines.point_lists import SCANNED, SUMMIT, PointList, insert, margin
from ppl.routines.structs import Structs

STRICT_ARITHMETIC = True

# What is looked for in a landmark
WHOLE_NUMBERS, ZERO, PEAK = range(3)  # a peak is of an exponent, whose zero counts if it is steep

# The outcomes of a search
LISTED, NO_ROOM, THIN_PEAK, TOO_MANY_TURNS = range(4)

SAMPLES = 5  # of a cell, evenly spaced
LAST = SAMPLES - 1
UNSTEADY = 1.25  # a change in the ratio of successive rises. From a parabola's top it is 1.8
MAX_OPEN_CELLS = 64  # at one time. More are waves, rounding noise, or too many to follow
RING_SAMPLES = MAX_OPEN_CELLS * SAMPLES
MIN_SHARE = 2.0**-40  # of a cell of the grid; nothing finer is looked for
FINE_SHARE = 2.0**-16  # of an open cell: true turns are smooth over it, and noise is not
MAX_STAIRS = 512  # in one cell of the grid; more lie in a far tail, or are too many to integrate


def is_steady(cell: Structs[CurveSample]) -> bool:
    """Whether the rises from sample to sample are close to a geometric progression."""
    last_ratio = 0.0
    for k in range(1, LAST):
        ratio = (cell[k + 1].y - cell[k].y) / (cell[k].y - cell[k - 1].y)
        if not ratio > 0 or (k > 1 and not 1 / UNSTEADY < ratio / last_ratio < UNSTEADY):
            return False
        last_ratio = ratio
    return True


def swing(cell: Structs[CurveSample], first: int, last: int) -> float:
    """The highest less the lowest of some samples. It is 0 if one is not finite."""
    low, high = inf, -inf
    for k in range(first, last + 1):
        if not isfinite(cell[k].y):
            return 0.0
        low, high = min(low, cell[k].y), max(high, cell[k].y)
    return high - low


def swings_enough(cell: Structs[CurveSample], search: int) -> bool:
    """Whether a turn of the size that the samples suggest could matter."""
    if search == PEAK:  # one end may lie on the pole of a log, where no halving would help
        return min(swing(cell, 0, LAST - 1), swing(cell, 1, LAST)) > STEEP
    reach = swing(cell, 0, LAST)
    if search == WHOLE_NUMBERS and reach > MAX_STAIRS:
        return False
    for k in range(SAMPLES):
        nearest = floor(cell[k].y + 0.5) if search == WHOLE_NUMBERS else 0.0
        if abs(cell[k].y - nearest) < reach:
            return True
    return False


def crosses_back(cell: Structs[CurveSample], search: int) -> bool:
    """To touch 0 is not to cross it: a level that is lost in rounding flickers to 0 and back."""
    rises = falls = False
    before = cell[0].y
    for k in range(1, SAMPLES):
        after = cell[k].y
        if search == WHOLE_NUMBERS:
            rises |= floor(before) < floor(after)
            falls |= floor(after) < floor(before)
        elif after == 0:
            continue
        else:
            rises |= before < 0 < after
            falls |= after < 0 < before
        before = after
    return rises and falls and (search != PEAK or swing(cell, 0, LAST) > 2 * STEEP)


def mark_new_peak(exponent: FunctionCurve, cell: Structs[CurveSample], stops: PointList) -> bool:
    """That of a cell which is no longer steep, if it has one. Returns what `mark_peak` does."""
    top = cell[0]
    for k in range(1, SAMPLES):
        if cell[k].y > top.y:
            top = cell[k]
    spacing = (cell[LAST].x - cell[0].x) / LAST
    left, right = top.x - 2 * spacing, top.x + 2 * spacing
    if not stops.points[0].x < left < right < stops.points[stops.count - 1].x:
        return True
    for k in range(stops.count):
        if stops.points[k].tag == SUMMIT and left <= stops.points[k].x <= right:
            return True
    if max(height(value_at(exponent, left)), height(value_at(exponent, right))) < top.y:
        return mark_peak(exponent, left, top, right, stops)
    return True


def fill_between(level: FunctionCurve, cell: Structs[CurveSample]) -> None:
    """The odd samples, given the even ones."""
    for k in range(1, SAMPLES, 2):
        x = midway(cell[k - 1].x, cell[k + 1].x)
        place(cell[k], x, value_at(level, x))


def is_smooth_within(level: FunctionCurve, cell: Structs[CurveSample]) -> bool:
    """Whether it is steady over a very short stretch after each sample but the last."""
    fine = structs_on_stack(CurveSample, SAMPLES)
    spacing = FINE_SHARE * (cell[LAST].x - cell[0].x)
    for first in range(LAST):
        for k in range(SAMPLES):
            x = cell[first].x + (SAMPLES**2 + k) * spacing  # clear of a turn on the sample itself
            place(fine[k], x, value_at(level, x))
        if not is_steady(fine):
            return False
    return True


def mark_hidden_turns(
    level: FunctionCurve, search: int, whole: Structs[CurveSample], stops: PointList
) -> int:
    """Add the stops that show what a cell of the grid hides, and return the outcome.

    The cells that are still open wait in a ring, so that the widest are halved first.
    """
    ring = structs_on_stack(CurveSample, RING_SAMPLES)
    cell = structs_on_stack(CurveSample, SAMPLES)
    least = max(MIN_SHARE * (whole[LAST].x - whole[0].x), SAMPLES * margin(whole[0].x))
    for k in range(SAMPLES):
        place(cell[k], whole[k].x, whole[k].y)
    halves_taken = cells_opened = 0
    while True:
        if crosses_back(cell, search):
            for k in range(SAMPLES):
                insert(stops, cell[k].x, SCANNED)
        is_unsteady = not is_steady(cell)
        seeks_top = search == PEAK and halves_taken > 0
        if is_unsteady and swings_enough(cell, search):
            if cells_opened - halves_taken // 2 == MAX_OPEN_CELLS:
                return TOO_MANY_TURNS if is_smooth_within(level, cell) else LISTED
            if cell[LAST].x - cell[0].x > least:
                for k in range(SAMPLES):
                    place(ring[(SAMPLES * cells_opened + k) % RING_SAMPLES], cell[k].x, cell[k].y)
                cells_opened += 1
        elif is_unsteady and seeks_top and not mark_new_peak(level, cell, stops):
            return THIN_PEAK

        if halves_taken == 2 * cells_opened:
            return LISTED
        # The next half, whose even samples are three of its parent's.
        first = SAMPLES * (halves_taken // 2) % RING_SAMPLES + 2 * (halves_taken % 2)
        for k in range(3):
            place(cell[2 * k], ring[first + k].x, ring[first + k].y)
        fill_between(level, cell)
        halves_taken += 1
