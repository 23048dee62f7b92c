"""Advancing the solution of an ODE: the method and size of each step, and the outputs.

Each step is written to a tape, from which `ode` finds the gradient.
"""

from __future__ import annotations

from math import inf

from ppl.routines.abi import Doubles, at
from ppl.routines.dormand_prince import ERROR_ORDER as EXPLICIT_ORDER
from ppl.routines.dormand_prince import explicit_step, interpolate
from ppl.routines.functions import SOLVED
from ppl.routines.ode_excursions import has_excursion
from ppl.routines.ode_switches import NONE, first_changed, is_too_long, note_sides, switches_by
from ppl.routines.ode_system import (
    CROSSES,
    DEBT,
    END_OUTPUT,
    ERROR,
    EXPLICIT,
    FASTEST_RATE,
    FIRST_OUTPUT,
    HOP,
    IMPLICIT,
    METHOD,
    NEXT_OUTPUT,
    PEAK,
    SLOPES,
    STAGES,
    START,
    STATE,
    STEP_NUMBERS,
    STEP_SIZE,
    STOP,
    TAPE_LENGTH,
    TIME,
    TOLERANCE,
    UNDERFLOW,
    OdeCells,
    fastest_rate,
    last_time,
    linearise,
    output_cell,
    output_time,
    slope,
    span,
    stage_state,
    vector,
)
from ppl.routines.radau import ERROR_ORDER as IMPLICIT_ORDER
from ppl.routines.radau import implicit_step
from ppl.routines.vectors import copy

STRICT_ARITHMETIC = True

UNDEFINED = 1.0
BLOWS_UP = 2.0

TAPE_STEPS = 500

STIFF = 1.0  # h times the fastest rate. An explicit step is inaccurate past this, and unstable at 3
STEPS_PER_JACOBIAN = 20  # explicit ones, which need only its rough size

SAFETY = 0.9  # times the size at which the error would be just allowed
MIN_FACTOR = 0.2  # from one size to the next
MAX_FACTOR = 5.0
# A state at rest has no error to hold the steps back, but its derivatives have transients. So a
# step is at most this share of the time so far, plus the shortest time scale.
MAX_SHARE = 0.25

# An instant is the least time that is resolved.
INSTANT_OF_TIME = 1e-15  # a few roundings
INSTANT_OF_SPAN = 1e-20  # for times near 0
SHORTEST_STEP = 4  # instants
SUSPECT_STEP = 1e-9  # of the time. In a shorter one, what passes for noise may be a singularity
# A step across a jump is taken whatever its error, if it is this share of the span. No length would
# satisfy a state that the jump starts from 0, and in a shorter one the others may not move at all.
BRIEF_SHARE = 1e-12
HUGE = 1e150  # past this, the product of two states overflows


def taped_step(state: Doubles, cells: OdeCells, number: int) -> Doubles:
    return at(state, cells.scratch + cells.tape + number * (STEP_NUMBERS + STAGES * cells.size))


def instant(state: Doubles, cells: OdeCells, t: float) -> float:
    return INSTANT_OF_TIME * abs(t) + INSTANT_OF_SPAN * span(state, cells) + UNDERFLOW


def is_finished(state: Doubles, cells: OdeCells) -> bool:
    return state[cells.scratch + NEXT_OUTPUT] == cells.time_count


def is_in_debt(state: Doubles, cells: OdeCells) -> bool:
    """The shortest steps are taken whatever their error. That is harmless as a state leaves zero,
    or f jumps: the errors soon vanish beside the state. At a singularity they do not."""
    debt = vector(state, cells, DEBT)
    peak = vector(state, cells, PEAK)
    excess = 0.0
    for i in range(cells.size):
        excess = max(excess, debt[i] - TOLERANCE * peak[i])
    return excess > UNDERFLOW


def cause_of_nan(state: Doubles, cells: OdeCells) -> float:
    """A state may run away to 0 as well as to infinity, as in y log(y)."""
    largest = 0.0
    for i in range(cells.size):
        peak = vector(state, cells, PEAK)[i]
        largest = max(largest, peak)
        if 0 < abs(vector(state, cells, STATE)[i]) < peak / HUGE:
            return BLOWS_UP
    return BLOWS_UP if largest > HUGE or is_in_debt(state, cells) else UNDEFINED


def stop_before_switch(state: Doubles, adjoint: Doubles, cells: OdeCells, stop: float) -> float:
    """How far time can go towards `stop` with no switch in time changing. It is the present
    time if one changes within the shortest step."""
    t = state[cells.scratch + TIME]
    if not switches_by(state, adjoint, cells, stop):
        return stop
    before = t + SHORTEST_STEP * instant(state, cells, t)
    if stop <= before or switches_by(state, adjoint, cells, before):
        return t
    after = stop
    while after - before > instant(state, cells, before):
        middle = before + (after - before) / 2
        if switches_by(state, adjoint, cells, middle):
            after = middle
        else:
            before = middle
    return before - instant(state, cells, before)  # f may round its own test another way


def plan_step(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> None:
    """Choose the method and the end of a step."""
    solution = at(state, cells.scratch)
    t = solution[TIME]
    h = solution[STEP_SIZE]
    if h * solution[FASTEST_RATE] > STIFF:
        # The interpolant of an implicit step is poor, so it ends at the next output.
        step[METHOD] = IMPLICIT
        stop = min(t + h, output_time(state, cells, int(solution[NEXT_OUTPUT])))
    else:
        step[METHOD] = EXPLICIT
        stop = min(t + h, last_time(state, cells))
    step[STOP] = stop_before_switch(state, adjoint, cells, stop)
    if step[STOP] == t:
        step[METHOD] = HOP
        step[STOP] = t + (SHORTEST_STEP + 1) * instant(state, cells, t)


def take_step(state: Doubles, adjoint: Doubles, cells: OdeCells, step: Doubles) -> float:
    """Try shorter and shorter steps until one will do. Returns a status."""
    n = cells.size
    solution = at(state, cells.scratch)
    t = step[START] = solution[TIME]
    y = vector(state, cells, STATE)
    y_end = stage_state(step, n, STAGES - 1)
    copy(stage_state(step, n, 0), y, n)

    longest = MAX_SHARE * (t - output_time(state, cells, 0) + 1 / solution[FASTEST_RATE])
    shortest = SHORTEST_STEP * instant(state, cells, t)
    max_factor = MAX_FACTOR
    while True:
        wanted = solution[STEP_SIZE] = max(min(solution[STEP_SIZE], longest), shortest)
        plan_step(state, adjoint, cells, step)
        if step[METHOD] == HOP:
            copy(y_end, y, n)
            step[CROSSES] = 1.0
            return SOLVED

        h = step[STOP] - t
        if step[METHOD] == EXPLICIT:
            error = explicit_step(state, adjoint, cells, step)
            factor = SAFETY * error ** (-1 / EXPLICIT_ORDER)
        else:
            error = implicit_step(state, adjoint, cells, step)
            factor = SAFETY * error ** (-1 / IMPLICIT_ORDER)
        switch = first_changed(state, adjoint, cells, step[STOP], y_end)
        step[CROSSES] = 0.0 if switch == NONE else 1.0
        overshoots = is_too_long(state, cells, h, switch)
        if cells.steps_may_hide and error <= 1 and not overshoots:
            overshoots = has_excursion(state, adjoint, cells, step)

        if 0 <= switch < cells.jump_count and h <= BRIEF_SHARE * span(state, cells) and error < inf:
            return SOLVED
        if (error <= 1 and not overshoots) or wanted == shortest:
            break
        solution[STEP_SIZE] = h * max(min(factor, 0.5 if overshoots else 1.0), MIN_FACTOR)
        max_factor = 1.0

    if error == inf:
        return cause_of_nan(state, cells)
    if error > 1 or h < SUSPECT_STEP * abs(t):
        for i in range(n):
            allowed = TOLERANCE * max(abs(y[i]), abs(y_end[i]))
            vector(state, cells, DEBT)[i] += max(abs(vector(state, cells, ERROR)[i]) - allowed, 0)
    if step[STOP] == t + wanted or factor < 1:  # a step that was cut short says nothing of more
        solution[STEP_SIZE] = h * min(factor, max_factor)
    return SOLVED


def write_outputs(state: Doubles, cells: OdeCells, step: Doubles) -> None:
    n = cells.size
    rank = int(state[cells.scratch + NEXT_OUTPUT])
    step[FIRST_OUTPUT] = rank
    while rank < cells.time_count and output_time(state, cells, rank) <= step[STOP]:
        output = at(state, output_cell(state, cells, rank))
        if step[METHOD] == EXPLICIT:
            interpolate(state, cells, step, output_time(state, cells, rank), output)
        else:
            copy(output, stage_state(step, n, STAGES - 1), n)
        rank += 1
    step[END_OUTPUT] = state[cells.scratch + NEXT_OUTPUT] = rank


def start_afresh(state: Doubles, adjoint: Doubles, cells: OdeCells) -> None:
    """Work out the slope and the sides of the switches from the progress alone."""
    t = state[cells.scratch + TIME]
    y = vector(state, cells, STATE)
    slope(state, adjoint, cells, t, y, vector(state, cells, SLOPES))
    note_sides(state, adjoint, cells, t, y)


def fill_tape(state: Doubles, adjoint: Doubles, cells: OdeCells) -> float:
    """Step on until the last time, or until the tape is full. Returns a status.

    The same progress always leads to the same steps.
    """
    n = cells.size
    solution = at(state, cells.scratch)
    y = vector(state, cells, STATE)
    peak = vector(state, cells, PEAK)
    start_afresh(state, adjoint, cells)
    jacobian_due = 0
    count = 0
    while count < TAPE_STEPS and not is_finished(state, cells):
        if count >= jacobian_due or solution[STEP_SIZE] * solution[FASTEST_RATE] > STIFF:
            linearise(state, adjoint, cells, solution[TIME], y)
            solution[FASTEST_RATE] = fastest_rate(state, cells)
            jacobian_due = count + STEPS_PER_JACOBIAN

        step = taped_step(state, cells, count)
        status = take_step(state, adjoint, cells, step)
        if status != SOLVED:
            return status
        count += 1

        write_outputs(state, cells, step)
        solution[TIME] = step[STOP]
        for i in range(n):
            y[i] = stage_state(step, n, STAGES - 1)[i]
            peak[i] = max(peak[i], abs(y[i]))
            vector(state, cells, SLOPES)[i] = vector(state, cells, SLOPES + STAGES - 1)[i]
        if step[END_OUTPUT] > step[FIRST_OUTPUT] and is_in_debt(state, cells):
            return BLOWS_UP
        if step[CROSSES]:
            start_afresh(state, adjoint, cells)
            jacobian_due = count
    solution[TAPE_LENGTH] = count
    return SOLVED
