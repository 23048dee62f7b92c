"""Cover the range of a density with panels, and split them until its integrals are accurate.

The caller says where the integrands may not be smooth, and where they may change quickly: the sharp
points, and the windows. The first panels lie between those. Then the panel with the largest error
is split, until each integral's errors sum to TOLERANCE of the integral of its absolute value.
"""

from __future__ import annotations

from math import exp, inf, isfinite, isinf, isnan, log

from ppl.routines.abi import Doubles, Ints, at, inline, structs_at
from ppl.routines.functions import SOLVED, SolverCells, pass_parameters
from ppl.routines.lobatto import NODES, Integral, LobattoRule
from ppl.routines.panels import (
    AT_START,
    EPSILON,
    NEITHER,
    Extent,
    Panel,
    PanelSampler,
    distance_at,
    measure,
)
from ppl.routines.quadrature import (
    CEILING,
    DIVERGES,
    FLOOR,
    TOO_ROUGH,
    UNDEFINED,
    floor_at,
    unit_at,
)
from ppl.routines.structs import Struct, Structs
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

TOLERANCE = 1e-6
ACCEPTABLE = 1e-5  # where rounding, or the number of panels, allows no better
MAX_SPLITS = 400

WINDOW_REACH = 6.0  # widths to each side of its centre; beyond that lies 2e-9 of a bell
MAX_WIDTHS = 16.0  # of a window, in one panel; the nodes of a longer panel might straddle it
POLE_SHARE = 0.25  # of a panel with a singular end, which is then measured in log distance

# The first operands. The caller may know that all but exp(LOG_OUTSIDE) of the mass lies in a core.
LOWER, UPPER, CORE_LOWER, CORE_UPPER, LOG_OUTSIDE, SHARE, FIRST_POINT = range(7)
SOFT = -1  # in place of an operand, for a cut at which the density is smooth


class DensityCells(SolverCells):
    """After the first operands come the sharp points, and then each window's centre and width.
    Any of those may be NaN."""

    rule: LobattoRule
    width: int  # the number of integrands
    first_window: int  # among the operands
    moves: Ints  # whether each operand up to there reads unknowns
    cut_capacity: int


class RangeCut(Struct):
    x: float
    operand: int


class Cover(Struct):
    sampler: PanelSampler
    cells: DensityCells
    operands: Doubles
    cuts: Structs[RangeCut]
    cut_count: int
    panels: Structs[Panel]  # from left to right
    panel_words: Doubles  # the same memory
    count: int
    pool: Doubles  # holds the panels' integrals
    totals: Structs[Integral]
    coefficients: Doubles  # of the integrals, in a gradient


CUT_WORDS = len(RangeCut.fields)
EXTENT_WORDS = len(Extent.fields)
PANEL_WORDS = len(Panel.fields)
INTEGRAL_WORDS = len(Integral.fields)
SPARE_PANELS = 4  # two tails; and the last split, or one to work in


def cuts_needed(points: int, windows: int) -> int:
    return points + 2 * windows + 5


def scratch_for_cover(cuts: int, width: int) -> int:
    panels = cuts + MAX_SPLITS + SPARE_PANELS
    integrals = INTEGRAL_WORDS * width * (panels + 1)
    return NODES + width + CUT_WORDS * cuts + PANEL_WORDS * panels + integrals


def start_cover(
    cover: Cover, sampler: PanelSampler, cells: DensityCells, state: Doubles, adjoint: Doubles
) -> None:
    pass_parameters(cells.function, state, cells.parameters)
    sampler.function, sampler.rule, sampler.width = cells.function, cells.rule, cells.width
    sampler.state, sampler.adjoint = state, adjoint
    cover.sampler, cover.cells, cover.operands = sampler, cells, at(state, cells.operands)
    sampler.stretches = at(state, cells.scratch)
    cover.coefficients = at(sampler.stretches, NODES)
    cut_words = at(cover.coefficients, cells.width)
    cover.panel_words = at(cut_words, CUT_WORDS * cells.cut_capacity)
    total_words = at(
        cover.panel_words, PANEL_WORDS * (cells.cut_capacity + MAX_SPLITS + SPARE_PANELS)
    )
    cover.pool = at(total_words, INTEGRAL_WORDS * cells.width)
    cover.cuts = structs_at(RangeCut, cut_words)
    cover.panels = structs_at(Panel, cover.panel_words)
    cover.totals = structs_at(Integral, total_words)


def add_cut(cover: Cover, x: float, operand: int, clearance: float, min_gap: float) -> None:
    """Unless it lies outside, or within `clearance` of another, or in a short enough gap."""
    cuts, last = cover.cuts, cover.cut_count - 1
    if not cuts[0].x < x < cuts[last].x:
        return
    after = last
    while cuts[after - 1].x > x:
        after -= 1
    before, beyond = cuts[after - 1].x, cuts[after].x
    if (
        min(x - before, beyond - x) <= clearance + 64 * EPSILON * abs(x)
        or beyond - before < min_gap
    ):
        return
    for k in range(last, after - 1, -1):
        cuts[k + 1].x, cuts[k + 1].operand = cuts[k].x, cuts[k].operand
    cuts[after].x, cuts[after].operand = x, operand
    cover.cut_count += 1


def lay_cuts(cover: Cover, lower: int, upper: int) -> None:
    """Between two operands. An infinite end is left with a soft cut before it."""
    cells, operands, cuts = cover.cells, cover.operands, cover.cuts
    cuts[0].x, cuts[0].operand = operands[lower], lower
    cuts[1].x, cuts[1].operand = operands[upper], upper
    cover.cut_count = 2
    for k in range(FIRST_POINT, cells.first_window):
        add_cut(cover, operands[k], k, 0.0, 0.0)
    for k in range(cells.first_window, cells.parameters - cells.operands, 2):
        centre, width = operands[k], operands[k + 1]
        for side in range(-1, 2, 2):
            add_cut(cover, centre + side * WINDOW_REACH * width, SOFT, width, MAX_WIDTHS * width)
    if cover.cut_count == 2 and cuts[0].x == -inf and cuts[1].x == inf:
        add_cut(cover, -WINDOW_REACH, SOFT, 0.0, 0.0)
        add_cut(cover, WINDOW_REACH, SOFT, 0.0, 0.0)
    for side in range(-1, 2, 2):
        end = 0 if side < 0 else cover.cut_count - 1
        last = cuts[end - side]
        if isinf(cuts[end].x) and (last.operand != SOFT or isinf(cuts[end - 2 * side].x)):
            add_cut(cover, last.x + side * WINDOW_REACH * unit_at(last.x), SOFT, 0.0, 0.0)


def new_panel(cover: Cover, place: int) -> Panel:
    """It goes before the panel that is in that place, as a copy of it."""
    words = cover.panel_words
    for k in range(cover.count - 1, place - 1, -1):
        copy(at(words, PANEL_WORDS * (k + 1)), at(words, PANEL_WORDS * k), PANEL_WORDS)
    panel = cover.panels[place]
    integrals = at(cover.pool, INTEGRAL_WORDS * cover.sampler.width * cover.count)
    panel.integrals = structs_at(Integral, integrals)
    cover.count += 1
    return panel


def lay_panels(cover: Cover) -> None:
    """One between each cut and the next. A tail's anchor is the middle of its neighbour."""
    cuts = cover.cuts
    cover.count = 0
    left = cuts[0].operand
    for k in range(cover.cut_count - 1):
        panel = new_panel(cover, k)
        panel.anchor, panel.start, panel.stop = 0.0, cuts[k].x, cuts[k + 1].x
        panel.is_logarithmic = not isfinite(panel.stop - panel.start)
        if panel.start == -inf:
            panel.anchor = cuts[1].x / 2 + cuts[2].x / 2
            panel.stop -= panel.anchor
            panel.start = -CEILING * max(-panel.stop, 1.0)
        elif panel.stop == inf:
            panel.anchor = cuts[k - 1].x / 2 + cuts[k].x / 2
            panel.start -= panel.anchor
            panel.stop = CEILING * max(panel.start, 1.0)
        panel.meets_left, panel.meets_right = cuts[k].operand != SOFT, cuts[k + 1].operand != SOFT
        left = cuts[k].operand if panel.meets_left else left
        panel.left = left
    right = left
    for k in range(cover.count - 1, -1, -1):
        right = cuts[k + 1].operand if cover.panels[k].meets_right else right
        cover.panels[k].right = right


def measure_panels(cover: Cover, first: int, count: int, unmeasured: int) -> None:
    """Those from `unmeasured` on are still to come. The rest follow any change of the shift."""
    sampler = cover.sampler
    for place in range(first, first + count):
        shift, top = sampler.shift, sampler.top
        measure(sampler, cover.panels[place], TOLERANCE)
        if sampler.shift != shift and top > -inf:
            factor = exp(shift - sampler.shift)
            for k in range(max(unmeasured, place)):
                for number in range(sampler.width if k != place else 0):
                    integral = cover.panels[k].integrals[number]
                    integral.value *= factor
                    integral.size *= factor
                    integral.error *= factor


def cut_panel(cover: Cover, place: int, distance: float) -> None:
    before = new_panel(cover, place)
    after = cover.panels[place + 1]
    before.stop = after.start = distance
    before.meets_right = after.meets_left = False


def split(cover: Cover, place: int) -> None:
    panel, count = cover.panels[place], cover.count
    at_start = panel.singular_end == AT_START
    pole = panel.start if at_start else panel.stop
    length = POLE_SHARE * (panel.stop - panel.start)
    floor = floor_at(pole)
    if pole == 0 and cover.cells.moves[panel.left if at_start else panel.right]:
        floor = FLOOR * length  # any nearer, the slopes by x and by the pole would cancel to noise
    if panel.singular_end != NEITHER and floor < length / NODES:
        cut_panel(cover, place, pole + length if at_start else pole - length)
        near = cover.panels[place if at_start else place + 1]
        near.anchor, near.is_logarithmic = pole, True
        near.start, near.stop = (
            (floor, near.stop - pole) if at_start else (near.start - pole, -floor)
        )
    else:
        first, second = panel.first_cut, panel.second_cut
        at_first, at_second = distance_at(panel, first), distance_at(panel, second)
        if second < 1:
            cut_panel(cover, place, at_second)
        if first > 0:
            cut_panel(cover, place, at_first)
    measure_panels(cover, place, cover.count - count + 1, cover.count)


def add_up(cover: Cover) -> float:
    """Fill in the totals' values and sizes. Returns the status that those show."""
    status = SOLVED
    for number in range(cover.sampler.width):
        value = size = 0.0
        for k in range(cover.count):
            value += cover.panels[k].integrals[number].value
            size += cover.panels[k].integrals[number].size
        cover.totals[number].value, cover.totals[number].size = value, size
        if isnan(size):
            return UNDEFINED
        if size == inf:
            status = DIVERGES
    return status


def relative_error(cover: Cover, panel: Panel) -> float:
    error = 0.0
    if panel.log_hidden > -inf:
        error = exp(panel.log_hidden - cover.sampler.shift) / cover.totals[0].size
    for number in range(cover.sampler.width):
        if panel.integrals[number].error > 0:
            error = max(error, panel.integrals[number].error / cover.totals[number].size)
    return error


@inline
def in_turn(cover: Cover, k: int, from_left: bool) -> int:
    return k if from_left else cover.count - 1 - k


def refine(cover: Cover, share: float, from_left: bool) -> float:
    """Make accurate the integrals over the first share of the mass. Returns the status."""
    while True:
        status = add_up(cover)
        if status != SOLVED:
            return status
        mass = error = final_error = worst_error = 0.0
        worst = 0
        culprit, culprit_error = cover.panels[0], 0.0
        for k in range(cover.count):
            panel = cover.panels[in_turn(cover, k, from_left)]
            own = relative_error(cover, panel)
            if panel.runs_away:
                return DIVERGES
            if own > culprit_error:
                culprit, culprit_error = panel, own
            if panel.is_final:
                final_error += own
            else:
                error += own
                if own > worst_error:
                    worst, worst_error = in_turn(cover, k, from_left), own
            mass += panel.integrals[0].value
            if share < 1 and mass > share * cover.totals[0].value:
                break
        if error > TOLERANCE * share and cover.count < cover.cut_count + MAX_SPLITS:
            split(cover, worst)
            continue
        # With no quantity to average, the log of the integral need not be better than its rounding.
        rounding = 64 * EPSILON * abs(cover.sampler.shift) if cover.sampler.width == 1 else 0.0
        if error + final_error <= max(ACCEPTABLE, rounding):
            return SOLVED
        return UNDEFINED if culprit.is_undefined else TOO_ROUGH


def cover_range(cover: Cover, share: float, from_left: bool) -> float:
    """Returns the status. It tries the core first, which will do if little enough lies outside."""
    operands, sampler = cover.operands, cover.sampler
    if isnan(operands[LOWER]) or isnan(operands[UPPER]):
        return UNDEFINED
    has_core = operands[LOG_OUTSIDE] < inf and operands[CORE_LOWER] < operands[CORE_UPPER]
    for lower in range(CORE_LOWER if has_core else LOWER, -1, LOWER - CORE_LOWER):
        sampler.top, sampler.shift = -inf, 0.0
        cover.count = cover.cut_count = 0
        if operands[lower] < operands[lower + 1]:
            lay_cuts(cover, lower, lower + 1)
            lay_panels(cover)
            measure_panels(cover, 0, cover.count, 0)
        status = refine(cover, 1.0, True)
        if status == SOLVED and share < 1:
            status = refine(cover, share, from_left)
        if status != SOLVED or lower == LOWER:
            return status
        if operands[LOG_OUTSIDE] < sampler.shift + log(TOLERANCE * share * cover.totals[0].value):
            break
    return SOLVED
