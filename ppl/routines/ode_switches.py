"""The places where the right-hand side of an ODE jumps, bends or peaks, which no step may span.

`passes.switches` makes a second function of t and y. It gives the level g(t, y) of each switch,
and the side on which a point lies, which changes as the level crosses zero or a whole number.
"""

from __future__ import annotations

from math import isfinite, isnan

from ppl.routines.abi import Doubles, at
from ppl.routines.functions import add_gradient, evaluate, pull_back
from ppl.routines.ode_system import (
    COSTATE,
    SPARE,
    STAGES,
    START,
    STATE,
    STOP,
    OdeCells,
    move_to,
    slope,
    span,
    stage_state,
    vector,
)
from ppl.routines.vectors import add_multiple, copy

STRICT_ARITHMETIC = True

NONE = -1

# The longest step in which the state may cross a switch, as a share of the span
JUMP_SHARE = 1e-9
BEND_SHARE = 1e-5  # the error goes as its square


def is_too_long(state: Doubles, cells: OdeCells, h: float, switch: int) -> bool:
    """Whether a step must be shorter, given the first switch that changes in it."""
    share = JUMP_SHARE if switch < cells.jump_count else BEND_SHARE
    return switch != NONE and h > share * span(state, cells)


def note_sides(state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles) -> None:
    g = cells.switches
    move_to(g, state, t, y)
    evaluate(g, state, adjoint)
    sides = at(state, g.outputs + cells.level_count)
    copy(at(state, cells.scratch + cells.sides), sides, cells.switch_count)


def first_among(state: Doubles, cells: OdeCells, first: int, end: int) -> int:
    """The first of some switches that was last found on another side than was noted, or NONE."""
    for k in range(first, end):
        side = state[cells.switches.outputs + cells.level_count + k]
        noted = state[cells.scratch + cells.sides + k]
        if side != noted and not (isnan(side) and isnan(noted)):
            return k
    return NONE


def first_changed(state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles) -> int:
    """Of all the switches, at a point. Later ones may only follow it."""
    g = cells.switches
    if g.output_count == 0:
        return NONE
    move_to(g, state, t, y)
    evaluate(g, state, adjoint)
    return first_among(state, cells, 0, cells.switch_count)


def switches_by(state: Doubles, adjoint: Doubles, cells: OdeCells, t: float) -> bool:
    """Whether a switch that reads time alone has changed by then."""
    if cells.end_of_state - cells.first_of_state == cells.switch_count:
        return False
    switch = first_changed(state, adjoint, cells, t, vector(state, cells, STATE))
    if cells.first_of_state <= switch < cells.end_of_state:
        switch = first_among(state, cells, cells.end_of_state, cells.switch_count)
    return switch != NONE


def jump_adjoint(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> None:
    """Add the effect of moving the time of a jump, which lies within a very short step.

    A delay d adds (f before - f after) d to the state, and d = -dg / (dg/dt + dg/dy . f before).
    """
    g = cells.switches
    n = cells.size
    y_before = stage_state(step, n, 0)
    y_after = stage_state(step, n, STAGES - 1)
    note_sides(state, adjoint, cells, step[START], y_before)
    switch = first_changed(state, adjoint, cells, step[STOP], y_after)
    if not 0 <= switch < cells.jump_count:
        return

    costate = vector(state, cells, COSTATE)
    before = vector(state, cells, SPARE)
    after = at(before, n)
    slope(state, adjoint, cells, step[START], y_before, before)
    slope(state, adjoint, cells, step[STOP], y_after, after)
    for k in range(cells.jump_count):
        state[g.weights + k] = 1.0 if k == switch else 0.0
    move_to(g, state, step[START], y_before)
    pull_back(g, state, adjoint)

    d_delay = 0.0
    speed = adjoint[g.variables]
    for i in range(n):
        d_delay += costate[i] * (before[i] - after[i])
        speed += adjoint[g.variables + 1 + i] * before[i]
    d_level = -d_delay / speed
    if isfinite(d_level):  # else the solution only touches the switch, or ends on it
        add_multiple(costate, at(adjoint, g.variables + 1), d_level, n)
        add_gradient(g, adjoint, cells.parameters, d_level)
