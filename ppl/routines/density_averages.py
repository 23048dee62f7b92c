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
    Cover,
    DensityCells,
    cover_range,
    start_cover,
)
from ppl.routines.panel_gradients import pull_back_panel
from ppl.routines.panels import Extent, PanelSampler
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

# After its results each row keeps the number of panels that matter, and their extents, so that the
# gradient need not find them again. A row with more than this many does find them again.
KEPT_PANELS = 8
KEPT_WORDS = 1 + KEPT_PANELS * EXTENT_WORDS
NEGLIGIBLE = 1e-13  # a panel's share of every integral


@inline
def matters(cover: Cover, place: int) -> bool:
    for number in range(cover.sampler.width):
        if cover.panels[place].integrals[number].size > NEGLIGIBLE * cover.totals[number].size:
            return True
    return False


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

    count = 0
    for place in range(cover.count):
        if matters(cover, place):
            if count < KEPT_PANELS:
                extent = at(cover.panel_words, PANEL_WORDS * place)
                copy(at(result, cells.width + 1 + EXTENT_WORDS * count), extent, EXTENT_WORDS)
            count += 1
    result[cells.width] = count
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
    count = int(state[cells.result + cells.width])
    if count <= KEPT_PANELS:
        sampler.shift = log_mass
        kept = structs_at(Extent, at(state, cells.result + cells.width + 1))
        for k in range(count):
            pull_back_panel(cover, kept[k])
        return 0.0
    cover_range(cover, 1.0, True)
    sampler.shift = log_mass
    for place in range(cover.count):
        if matters(cover, place):
            pull_back_panel(cover, cover.panels[place])
    return 0.0
