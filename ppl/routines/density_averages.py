"""The log of a density's integral Z, and the mean m of each quantity q, with their gradient.

For adjoints a of log Z and b of the means, the gradient is that of one integral, with Z and m held:

    the integral of f (a + sum of b (q - m)) / Z
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import Doubles, at, inline, on_stack, routine, structs_at
from ppl.routines.functions import SOLVED, fail
from ppl.routines.panel_covers import (
    EXTENT_WORDS,
    PANEL_WORDS,
    SHARP_WORDS,
    Cover,
    DensityCells,
    SharpPoint,
    add_point,
    start_cover,
)
from ppl.routines.panel_gradients import pull_back_panel, pull_back_points
from ppl.routines.panel_refinement import cover_range
from ppl.routines.panels import Extent, PanelSampler
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

# After its results each row keeps the extents of the panels that matter, and the zeros that it
# found, so that the gradient need not find them again. A row with more than this does.
KEPT_PANELS = 8
KEPT_ZEROS = 4
PANEL_COUNT, ZERO_COUNT, ZEROS = range(3)
EXTENTS = ZEROS + KEPT_ZEROS * SHARP_WORDS
KEPT_WORDS = EXTENTS + KEPT_PANELS * EXTENT_WORDS
NEGLIGIBLE = 1e-13  # a panel's share of every integral


@inline
def matters(cover: Cover, place: int) -> bool:
    for number in range(cover.sampler.width):
        if cover.panels[place].integrals[number].size > NEGLIGIBLE * cover.totals[number].size:
            return True
    return False


def keep(cover: Cover, kept: Doubles) -> None:
    count = 0
    for place in range(cover.count):
        if matters(cover, place):
            if count < KEPT_PANELS:
                extent = at(cover.panel_words, PANEL_WORDS * place)
                copy(at(kept, EXTENTS + EXTENT_WORDS * count), extent, EXTENT_WORDS)
            count += 1
    first = cover.cells.first_window
    kept[PANEL_COUNT], kept[ZERO_COUNT] = count, cover.point_count - first
    zeros = structs_at(SharpPoint, at(kept, ZEROS))
    for k in range(min(cover.point_count - first, KEPT_ZEROS)):
        zeros[k].x, zeros[k].level = cover.points[first + k].x, cover.points[first + k].level


@routine
def averages(state: Doubles, adjoint: Doubles, rng: int, cells: DensityCells) -> float:
    cover, sampler = on_stack(Cover), on_stack(PanelSampler)
    start_cover(cover, sampler, cells, state, adjoint)
    status = cover_range(cover, 1.0, True)
    if status != SOLVED:
        return fail(cells, state, status)
    result, mass = at(state, cells.result), cover.totals[0].value
    result[0] = sampler.shift + log(mass)
    for number in range(1, cells.width):
        result[number] = cover.totals[number].value / mass
    keep(cover, at(result, cells.width))
    state[cells.status] = SOLVED
    return 0.0


@routine
def averages_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: DensityCells) -> float:
    is_wanted = False
    for number in range(cells.width):
        is_wanted |= adjoint[cells.result + number] != 0
    log_mass = state[cells.result]
    if not (is_wanted and state[cells.status] == SOLVED and log_mass > -inf):
        return 0.0
    cover, sampler = on_stack(Cover), on_stack(PanelSampler)
    start_cover(cover, sampler, cells, state, adjoint)
    copy(cover.coefficients, at(adjoint, cells.result), cells.width)
    for number in range(1, cells.width):
        cover.coefficients[0] -= cover.coefficients[number] * state[cells.result + number]
    kept = at(state, cells.result + cells.width)
    if kept[PANEL_COUNT] <= KEPT_PANELS and kept[ZERO_COUNT] <= KEPT_ZEROS:
        sampler.shift = log_mass
        zeros = structs_at(SharpPoint, at(kept, ZEROS))
        for k in range(int(kept[ZERO_COUNT])):
            add_point(cover, zeros[k].x, zeros[k].level)
        for k in range(int(kept[PANEL_COUNT])):
            pull_back_panel(cover, structs_at(Extent, at(kept, EXTENTS))[k])
    else:
        cover_range(cover, 1.0, True)
        sampler.shift = log_mass
        for place in range(cover.count):
            if matters(cover, place):
                pull_back_panel(cover, cover.panels[place])
    pull_back_points(cover)
    return 0.0
