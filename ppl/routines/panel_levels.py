"""What a density may hide between a panel's nodes, where algebra could not say in advance.

Its function also gives some levels, as g(x) - c is the level of the step g(x) > c. They are smooth
where the density is not, so the nodes show where one crosses zero, or turns and may have done so.

- At the zero of a sharp level the density may step, bend or have a pole. The panel is cut there.
- A smooth level changes by 1 across a peak or a front. Panels close in until they resolve that.
"""

from __future__ import annotations

from math import nan

from ppl.routines.abi import Doubles, at, inline, stack_doubles
from ppl.routines.curves import crosses
from ppl.routines.functions import CompiledFunction, evaluate
from ppl.routines.lobatto import CLEAR_RISE, EPSILON, LAST, NODES, LobattoRule, chord_ceilings
from ppl.routines.structs import Struct

STRICT_ARITHMETIC = True

NOWHERE = -1  # in place of a gap between two nodes, or of a level

STEEP = 4.0  # a smooth level's change over one gap, in which the nodes could miss most of a bell
MAX_TURNS = 12  # of a level that the nodes can follow; waves or noise that they cannot give 26
NOISE = 1e-9  # a relative change in a level that may be rounding

MAX_ROUNDS = 24  # every other one narrows the bracket 39 times
CLUSTER_RATIO = 0.25  # of the distances of successive nodes from a guess
# Beside a double zero, two interpolations agree only because both stay by one node. They must also
# agree to this share of their distance from it.
SAME_SLOPE = 0.01
SLOPE_REACH = 1e-5  # a share of the first bracket, over which a chord has the slope to 5 digits


class LevelWatch(Struct):
    function: CompiledFunction
    state: Doubles
    adjoint: Doubles
    rule: LobattoRule
    xs: Doubles  # the function's variables
    levels: Doubles  # among its outputs: one for each node, of each level in turn
    level_count: int
    sharp_count: int  # the first levels. One that is within another comes before it


class LevelZero(Struct):
    x: float
    level: int
    slope: float


@inline
def crossing_gap(values: Doubles, least_change: float) -> int:
    """The first in which they change sign, and by at least so much."""
    first = NODES
    for k in range(LAST):
        is_found = crosses(values[k], values[k + 1])
        is_found &= abs(values[k + 1] - values[k]) >= least_change
        first = min(first, k if is_found else NODES)
    return first if first < NODES else NOWHERE


def last_crossing_gap(values: Doubles) -> int:
    last = NOWHERE
    for k in range(LAST):
        last = max(last, k if crosses(values[k], values[k + 1]) else NOWHERE)
    return last


def doubtful_gap(watch: LevelWatch, level: int) -> int:
    """The first in which a sharp level may dip to zero and come back; or in which a smooth one
    crosses zero steeply, or may dip much nearer to it."""
    values, is_sharp = at(watch.levels, NODES * level), level < watch.sharp_count
    first = NOWHERE if is_sharp else crossing_gap(values, STEEP)
    if first != NOWHERE:
        return first
    ceilings = stack_doubles(NODES)
    chord_ceilings(watch.rule, values, True, ceilings)
    first = NODES
    for k in range(LAST):
        before, after = abs(values[k]), abs(values[k + 1])
        nearer = before if before < after else after
        is_found = ceilings[k] > (0.0 if is_sharp else CLEAR_RISE - nearer)
        first = min(first, k if is_found & (values[k] * values[k + 1] > 0) else NODES)
    return first if first < NODES else NOWHERE


def is_crowded(values: Doubles) -> bool:
    turns = 0
    for k in range(1, LAST):
        before, after = values[k] - values[k - 1], values[k + 1] - values[k]
        turns += (before * after < 0) & (abs(after) > NOISE * abs(values[k]))
    return turns > MAX_TURNS


@inline
def interpolated_zero(xs: Doubles, values: Doubles, gap: int, count: int) -> float:
    """By the polynomial x(value) through a few nodes about a gap, in Lagrange's form."""
    first = min(max(gap + 1 - count // 2, 0), NODES - count)
    offset = 0.0
    for j in range(count):
        above, below = xs[first + j] - xs[gap], 1.0
        for k in range(count):
            if k != j:
                above *= values[first + k]
                below *= values[first + k] - values[first + j]
        offset += above / below
    return xs[gap] + offset


def slope_at(xs: Doubles, values: Doubles, x: float, gap: int, reach: float) -> float:
    """By the parabola through three nodes that are far enough apart for rounding not to matter."""
    left, right = gap, gap + 1
    while left > 0 and x - xs[left] < reach:
        left -= 1
    while right < LAST and xs[right] - x < reach:
        right += 1
    before, after = x - xs[left], xs[right] - x
    if not (before > 0 and after > 0):
        return (values[right] - values[left]) / (before + after)
    return (values[right] * before / after - values[left] * after / before) / (before + after)


def cluster_nodes(xs: Doubles, lower: float, guess: float, upper: float) -> None:
    share = 1.0
    for k in range(NODES // 2):
        xs[k], xs[LAST - k] = guess - share * (guess - lower), guess + share * (upper - guess)
        share *= CLUSTER_RATIO
    xs[0], xs[LAST] = lower, upper


def spread_nodes(xs: Doubles, lower: float, upper: float) -> None:
    for k in range(LAST):
        xs[k] = lower + (upper - lower) * (k / LAST)
    xs[LAST] = upper


def locate_zero(watch: LevelWatch, level: int, gap: int, precision: float, zero: LevelZero) -> None:
    """Close in on the zero of a level in a gap, to a share of that gap.

    Nodes that crowd about a guess bracket it about as closely as the guess was right. So a smooth
    level takes one round, after which two interpolations agree.
    """
    xs, width = watch.xs, watch.xs[gap + 1] - watch.xs[gap]
    zero.slope = nan
    # Beside a zero at the panel's start, rounding may give many more. The last one clears them.
    takes_last = gap == 0
    for attempt in range(MAX_ROUNDS):
        values = at(watch.levels, NODES * level)
        lower, upper = xs[gap], xs[gap + 1]
        guess = interpolated_zero(xs, values, gap, 4)
        doubt = upper - lower
        if not lower <= guess <= upper:
            guess = lower / 2 + upper / 2
        elif attempt:
            change = abs(guess - interpolated_zero(xs, values, gap, 3))
            if change <= SAME_SLOPE * min(guess - lower, upper - guess):
                doubt = change
        zero.x, zero.level = guess, level
        if attempt <= 1 or xs[LAST] - xs[0] > SLOPE_REACH * width:
            zero.slope = slope_at(xs, values, guess, gap, SLOPE_REACH * width)
        if doubt <= precision * width + 2 * EPSILON * abs(guess):
            return
        if attempt % 2 == 0:
            cluster_nodes(xs, lower, guess, upper)
        else:
            spread_nodes(xs, lower, upper)
        evaluate(watch.function, watch.state, watch.adjoint)
        gap = last_crossing_gap(values) if takes_last else crossing_gap(values, 0.0)
        if gap == NOWHERE:
            return
        # A level may jump across zero, at the zero of one within it.
        for inner in range(level - 1 if attempt > 1 else -1, -1, -1):
            if crosses(watch.levels[NODES * inner + gap], watch.levels[NODES * inner + gap + 1]):
                level = inner
