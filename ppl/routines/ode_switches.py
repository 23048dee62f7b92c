"""The places where the right-hand side of an ODE jumps, bends or peaks, which no step may span.

`passes.switches` makes a second function of t and y. Its value is the side of each switch on which
a point lies. Its gradient is that of the level g(t, y) whose crossing changes the side.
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
    STOP,
    OdeCells,
    move_to,
    slope,
    stage_state,
    vector,
)
from ppl.routines.vectors import add_multiple, copy

STRICT_ARITHMETIC = True

NONE = -1


def note_sides(state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles) -> None:
    g = cells.switches
    move_to(g, state, t, y)
    evaluate(g, state, adjoint)
    copy(at(state, cells.scratch + cells.sides), at(state, g.outputs), g.output_count)


def first_changed(state: Doubles, adjoint: Doubles, cells: OdeCells, t: float, y: Doubles) -> int:
    """The first switch on another side than was noted, or NONE. Later ones may only follow it."""
    g = cells.switches
    if g.output_count == 0:
        return NONE
    move_to(g, state, t, y)
    evaluate(g, state, adjoint)
    for k in range(g.output_count):
        side = state[g.outputs + k]
        noted = state[cells.scratch + cells.sides + k]
        if side != noted and not (isnan(side) and isnan(noted)):
            return k
    return NONE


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
    for k in range(g.output_count):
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
