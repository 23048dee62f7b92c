"""The zeros of a level in a range, where one panel's nodes are enough to be sure of them.

The function has no density. Its outputs are the level, and then the levels within that one, which
must show nothing. There is no gradient, since the caller can take one from each zero's slope.
"""

from __future__ import annotations

from math import inf, isfinite

from ppl.routines.abi import Doubles, at, on_stack, routine, stack_doubles
from ppl.routines.curves import crosses
from ppl.routines.functions import SOLVED, SolverCells, evaluate, fail, pass_parameters
from ppl.routines.lobatto import LAST, NODES, LobattoRule
from ppl.routines.panel_levels import (
    NOWHERE,
    LevelWatch,
    LevelZero,
    crossing_gap,
    doubtful_gap,
    locate_zero,
    spread_nodes,
)
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

PRECISION = 1e-7  # of a zero, in gaps. The mass that this misplaces is well below the tolerance
MAX_ZEROS = 3  # as a boundary with the shape of an S has
# The results. CLEARANCE is how near to zero the level turns. NaN follows the last zero.
IS_SURE, CLEARANCE, FIRST_ZERO = range(3)
FIRST_SLOPE = FIRST_ZERO + MAX_ZEROS
RESULT_WORDS = FIRST_SLOPE + MAX_ZEROS


class ZeroCells(SolverCells):
    """The operands are the two bounds."""

    rule: LobattoRule
    level_count: int
    sharp_count: int


def nearest_turn(values: Doubles) -> int:
    """The node at which they come nearest to zero and turn back without crossing it."""
    nearest, least = NOWHERE, inf
    for k in range(1, LAST):
        sign = -1.0 if values[k] < 0 else 1.0
        size = sign * values[k]
        if size < least and size < sign * values[k - 1] and size <= sign * values[k + 1]:
            nearest, least = k, size
    return nearest


def clearance(xs: Doubles, values: Doubles) -> float:
    """At their nearest turn, by the parabola through it. Zeros elsewhere do not count, since an
    island may lie beside another boundary."""
    k = nearest_turn(values)
    if k == NOWHERE:
        has_zero = crossing_gap(values, 0.0) != NOWHERE
        return 0.0 if has_zero else min(abs(values[0]), abs(values[LAST]))
    before = (abs(values[k]) - abs(values[k - 1])) / (xs[k] - xs[k - 1])
    after = (abs(values[k + 1]) - abs(values[k])) / (xs[k + 1] - xs[k])
    bend = (after - before) / (xs[k + 1] - xs[k - 1])
    slope = before + bend * (xs[k] - xs[k - 1])
    return max(abs(values[k]) - (slope * slope / (4 * bend) if bend > 0 else 0.0), 0.0)


def is_plain(watch: LevelWatch) -> bool:
    """Whether the first level is a number that only crosses zero, and the others show nothing."""
    size = 0.0
    for k in range(NODES):
        size += abs(watch.levels[k])
    for level in range(watch.level_count):
        if doubtful_gap(watch, level) != NOWHERE:
            return False
        is_inner = 0 < level < watch.sharp_count
        if is_inner and crossing_gap(at(watch.levels, NODES * level), 0.0) != NOWHERE:
            return False
    return isfinite(size)


@routine
def zeros(state: Doubles, adjoint: Doubles, rng: int, cells: ZeroCells) -> float:
    lower, upper = state[cells.operands], state[cells.operands + 1]
    fail(cells, state, SOLVED)  # for its NaN in every result: doubt is no failure here
    result = at(state, cells.result)
    result[IS_SURE] = 0.0
    if not (lower < upper and isfinite(upper - lower)):
        return 0.0
    f = cells.function
    pass_parameters(f, state, cells.parameters)
    watch, zero = on_stack(LevelWatch), on_stack(LevelZero)
    watch.function, watch.state, watch.adjoint, watch.rule = f, state, adjoint, cells.rule
    watch.xs, watch.levels = at(state, f.variables), at(state, f.outputs)
    watch.level_count, watch.sharp_count = cells.level_count, cells.sharp_count

    xs, values, nodes = stack_doubles(NODES), stack_doubles(NODES), cells.rule.nodes
    for k in range(NODES):
        xs[k] = lower + (upper - lower) * nodes[k]
    copy(watch.xs, xs, NODES)
    evaluate(f, state, adjoint)
    copy(values, watch.levels, NODES)
    first = crossing_gap(values, 0.0)
    result[CLEARANCE] = clearance(xs, values)
    if not is_plain(watch):
        turn = nearest_turn(values)
        if turn != NOWHERE:  # it may all but touch zero, which the parabola is too rough to show
            spread_nodes(watch.xs, xs[turn - 1], xs[turn + 1])
            evaluate(f, state, adjoint)
            result[CLEARANCE] = clearance(watch.xs, watch.levels)
        return 0.0

    count = 0
    for gap in range(LAST if first == NOWHERE else first, LAST):
        if not crosses(values[gap], values[gap + 1]):
            continue
        if count == MAX_ZEROS:
            return 0.0
        if count:
            copy(watch.xs, xs, NODES)
            copy(watch.levels, values, NODES)
        locate_zero(watch, 0, gap, PRECISION, zero)
        result[FIRST_ZERO + count], result[FIRST_SLOPE + count] = zero.x, zero.slope
        count += 1
    result[IS_SURE] = 1.0
    return 0.0
