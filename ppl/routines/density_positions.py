"""A quantile of a density, and its mode."""

from __future__ import annotations

from math import inf, isfinite, log

from ppl.routines.abi import Doubles, at, on_stack, routine, stack_doubles
from ppl.routines.functions import SOLVED, add_gradient, fail, pull_back
from ppl.routines.lobatto import LAST, NODES
from ppl.routines.panel_covers import (
    LOWER,
    SHARE,
    UPPER,
    Cover,
    DensityCells,
    cut_panel,
    new_panel,
    start_cover,
)
from ppl.routines.panel_gradients import (
    pull_back_panel,
    pull_back_point,
    pull_back_points,
    pull_back_zero,
)
from ppl.routines.panel_levels import NOWHERE
from ppl.routines.panel_refinement import cover_range, in_turn
from ppl.routines.panels import (
    AT_START,
    AT_STOP,
    COEFFICIENTS,
    EPSILON,
    NEITHER,
    SHIFT,
    Extent,
    PanelSampler,
    cut_short,
    distance_at,
    integrand,
    logs_of,
    measure,
    sample,
)
from ppl.routines.quadrature import UNDEFINED
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

EMPTY = 5.0  # a status, after those of the quadrature

MAX_NEWTON_STEPS = 60  # enough for bisection alone
MASS_TOLERANCE = 1e-6  # relative; the step that follows it squares the error

MAX_ZOOMS = 14  # each narrows the search at least 12 times
LEVEL = 1e-6  # a fall in the log density over which it is a parabola, to 7 digits of its width
LEVEL_AT_AN_END = 1e-12  # where no parabola can be fitted
STENCIL_SHARE = 1e-3  # of a panel that resolves the mode, for a step of a finite difference
STENCIL_CLEARANCE = 50.0  # steps to the nearest sharp point

# The results of `mode`. If it lies at a sharp point, they give that, and any level of that.
POSITION, STEP, HEIGHT, POINT, ZERO_OF, MODE_WORDS = range(6)


def guessed_share(sampler: PanelSampler, panel: Extent, mass: float, from_left: bool) -> float:
    """Of the way along, that holds a mass, if each node's part were spread over its weight."""
    sample(sampler, panel)
    share = 0.0
    for step in range(NODES):
        k = step if from_left else LAST - step
        weight, height = sampler.rule.weights[k], integrand(sampler, 0)[k] * sampler.stretches[k]
        if mass <= weight * height:
            return share + mass / height
        share += weight
        mass -= weight * height
    return 0.5


def invert_panel(cover: Cover, place: int, mass: float, from_left: bool) -> float:
    """The x that has this much of the panel's mass to one side, by Newton's method on its share of
    the way along, and by bisection where that fails."""
    sampler = cover.sampler
    part = new_panel(cover, place)
    whole = cover.panels[place + 1]
    low, high = 0.0, 1.0
    share = max(guessed_share(sampler, whole, mass, from_left), sampler.rule.weights[0])
    for _ in range(MAX_NEWTON_STEPS):
        if from_left:
            cut_short(part, AT_STOP, distance_at(whole, share))
        else:
            cut_short(part, AT_START, distance_at(whole, 1 - share))
        measure(sampler, part, inf)
        excess = part.integrals[0].value - mass
        low, high = (low, share) if excess > 0 else (share, high)
        edge = LAST if from_left else 0
        step = excess * share / (integrand(sampler, 0)[edge] * sampler.stretches[edge])
        is_close = abs(excess) <= MASS_TOLERANCE * mass
        if low <= share - step <= high and share - step > 0:
            share -= step
        elif not is_close:
            share = low / 2 + high / 2 if low > 0 else high / 16
        if is_close or high - low < 4 * EPSILON * high:
            break
    return whole.anchor + distance_at(whole, share if from_left else 1 - share)


@routine
def quantile(state: Doubles, adjoint: Doubles, rng: int, cells: DensityCells) -> float:
    """It counts from the nearer end, so that a far tail keeps its digits."""
    cover, sampler = on_stack(Cover), on_stack(PanelSampler)
    start_cover(cover, sampler, cells, state, adjoint)
    p = cover.operands[SHARE]
    if not 0 <= p <= 1:
        return fail(cells, state, UNDEFINED)
    from_left, share = p <= 0.5, min(p, 1 - p)
    status = cover_range(cover, share if share > 0 else 1.0, from_left)
    if status != SOLVED or not cover.totals[0].value > 0:
        return fail(cells, state, EMPTY if status == SOLVED else status)

    mass = share * cover.totals[0].value
    x = cover.operands[LOWER if from_left else UPPER]
    for k in range(cover.count if share > 0 else 0):
        place = in_turn(cover, k, from_left)
        own = cover.panels[place].integrals[0].value
        if mass <= own:
            x = invert_panel(cover, place, mass, from_left)
            break
        mass -= own
    state[cells.result] = x
    state[cells.status] = SOLVED
    return 0.0


@routine
def quantile_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: DensityCells) -> float:
    """The quantile x has F(x) = p, so dx = (dp - dF) / f(x) by the implicit function theorem."""
    x, d_x = state[cells.result], adjoint[cells.result]
    if state[cells.status] != SOLVED or d_x == 0:
        return 0.0
    cover, sampler = on_stack(Cover), on_stack(PanelSampler)
    start_cover(cover, sampler, cells, state, adjoint)
    p = cover.operands[SHARE]
    if p == 0 or p == 1:
        adjoint[cells.operands + (LOWER if p == 0 else UPPER)] += d_x
        return 0.0
    cover_range(cover, min(p, 1 - p), p <= 0.5)
    sampler.shift += log(cover.totals[0].value)
    place = 0
    while place < cover.count - 1 and cover.panels[place].anchor + cover.panels[place].stop < x:
        place += 1
    cut_panel(cover, place, x - cover.panels[place].anchor)
    pull_back_point(cover, cover.panels[place], x, d_x)  # F is taken up to a point that moves
    sample(sampler, cover.panels[place])
    d_p = d_x / integrand(sampler, 0)[LAST]
    if not isfinite(d_p):
        return 0.0
    adjoint[cells.operands + SHARE] += d_p
    for k in range(cover.count):
        cover.coefficients[0] = d_p * (p - (k <= place))
        pull_back_panel(cover, cover.panels[k])
    pull_back_points(cover)
    return 0.0


def highest_node(logs: Doubles) -> int:
    best = 0
    for k in range(NODES):
        if logs[k] > logs[best] or logs[best] != logs[best]:
            best = k
    return best


def climb(cover: Cover, around: Extent, found: Doubles) -> float:
    """Close in on the top of the peak in an extent. Returns its log density."""
    sampler = cover.sampler
    xs, logs = sampler.xs, logs_of(sampler)
    k = 0
    for _ in range(MAX_ZOOMS):
        sample(sampler, around)
        k = highest_node(logs)
        before, after = max(k - 1, 0), min(k + 1, LAST)
        fall = logs[k] - min(logs[before], logs[after])
        level = LEVEL if 0 < k < LAST else LEVEL_AT_AN_END
        is_level = not fall > level + 64 * EPSILON * abs(logs[k])
        if is_level or xs[after] - xs[before] < NODES * NODES * EPSILON * abs(xs[k]):
            break
        narrow(around, xs, k)

    found[POSITION], found[POINT] = xs[k], NOWHERE
    if (k == 0 and around.meets_left) or (k == LAST and around.meets_right):
        point = around.left if k == 0 else around.right
        found[POSITION], found[POINT] = cover.points[point].x, point
        found[ZERO_OF] = cover.points[point].level
    elif 0 < k < LAST:  # the vertex of the parabola through three nodes
        rise = (logs[k] - logs[k - 1]) / (xs[k] - xs[k - 1])
        descent = (logs[k] - logs[k + 1]) / (xs[k + 1] - xs[k])
        vertex = (xs[k - 1] + xs[k] + (xs[k + 1] - xs[k - 1]) * rise / (rise + descent)) / 2
        found[POSITION] = vertex if isfinite(vertex) else xs[k]
    return logs[k]


def narrow(around: Extent, xs: Doubles, k: int) -> None:
    """To the gaps beside a node."""
    if k > 1 or not around.meets_left:
        cut_short(around, AT_START, xs[max(k - 1, 0)])
    if k < LAST - 1 or not around.meets_right:
        cut_short(around, AT_STOP, xs[min(k + 1, LAST)])


@routine
def mode(state: Doubles, adjoint: Doubles, rng: int, cells: DensityCells) -> float:
    """The panels of the integral resolve each peak, and any that may be the highest is climbed."""
    cover, sampler, around = on_stack(Cover), on_stack(PanelSampler), on_stack(Extent)
    start_cover(cover, sampler, cells, state, adjoint)
    status = cover_range(cover, 1.0, True)
    if status != SOLVED or not cover.totals[0].value > 0:
        return fail(cells, state, EMPTY if status == SOLVED else status)

    xs, logs, stretches = stack_doubles(NODES), stack_doubles(NODES), stack_doubles(NODES)
    found, best = stack_doubles(MODE_WORDS), -inf
    for place in range(cover.count):
        panel = cover.panels[place]
        sample(sampler, panel)
        copy(xs, sampler.xs, NODES)
        copy(logs, logs_of(sampler), NODES)
        copy(stretches, sampler.stretches, NODES)
        a, b = cover.points[panel.left].x, cover.points[panel.right].x
        for k in range(NODES):
            before, after = logs[max(k - 1, 0)], logs[min(k + 1, LAST)]
            is_top = (k == 0 or not logs[k] <= before) and not logs[k] < after and isfinite(logs[k])
            is_at_point = (k == 0 and panel.meets_left) or (k == LAST and panel.meets_right)
            ceiling = inf if is_at_point else 3 * logs[k] - 2 * min(before, after)
            if not is_top or ceiling < sampler.top - LEVEL:
                continue
            around.anchor, around.is_logarithmic, around.start, around.stop = 0.0, False, a, b
            around.open_end = NEITHER
            around.left, around.meets_left = panel.left, panel.meets_left and a > -inf
            around.right, around.meets_right = panel.right, panel.meets_right and b < inf
            narrow(around, xs, k)
            height = climb(cover, around, found)
            if height > best:
                best = found[HEIGHT] = height
                clearance = min(found[POSITION] - a, b - found[POSITION]) / STENCIL_CLEARANCE
                found[STEP] = min(STENCIL_SHARE * stretches[k], clearance)
                copy(at(state, cells.result), found, MODE_WORDS)
    state[cells.status] = SOLVED
    return 0.0 if best > -inf else fail(cells, state, UNDEFINED)


@routine
def mode_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: DensityCells) -> float:
    """At a sharp point it moves with the point. Elsewhere f' = 0, so that by the implicit function
    theorem dx / d theta = -(df' / d theta) / f''. A difference at four nodes stands for f'."""
    result, d_mode = at(state, cells.result), adjoint[cells.result + POSITION]
    if state[cells.status] != SOLVED or d_mode == 0:
        return 0.0
    cover, sampler = on_stack(Cover), on_stack(PanelSampler)
    start_cover(cover, sampler, cells, state, adjoint)
    if result[POINT] >= cells.first_window:
        pull_back_zero(sampler, cells.parameters, result[POSITION], int(result[ZERO_OF]), d_mode)
        return 0.0
    if result[POINT] != NOWHERE:
        adjoint[cells.operands + int(result[POINT])] += d_mode
        return 0.0
    f, xs = cells.function, sampler.xs
    weights = at(state, f.weights)
    for k in range(NODES):
        xs[k], weights[k] = result[POSITION], 0.0
    for k in range(4):
        offset = k - 2 + k // 2  # -2, -1, 1, 2
        xs[k] += offset * result[STEP]
        weights[k] = 8 * offset if abs(offset) == 1 else -offset / 2
    weights[SHIFT], weights[COEFFICIENTS] = result[HEIGHT], 1.0
    pull_back(f, state, adjoint)
    curvature = 0.0
    for k in range(4):
        curvature += adjoint[f.variables + k]
    add_gradient(f, adjoint, cells.parameters, -d_mode / curvature if curvature < 0 else 0.0)
    return 0.0
