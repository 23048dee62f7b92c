"""The solution of dy/dt = f(t, y) at given times, and its gradient.

The gradient is the discrete adjoint: the steps that were taken, differentiated in reverse. Its cost
does not grow with the number of parameters. Each row's last segment of steps stays on the tape
while there is room, and the others are solved again from checkpoints.
"""

from __future__ import annotations

from math import isfinite

from ppl.routines.abi import Doubles, at, on_stack, routine, structs_at
from ppl.routines.dormand_prince import explicit_adjoint
from ppl.routines.functions import SOLVED, fail, pass_parameters
from ppl.routines.ode_stepping import BLOWS_UP, SEGMENT_STEPS, is_finished, solve_segment
from ppl.routines.ode_switches import jump_adjoint
from ppl.routines.ode_system import (
    EXPLICIT,
    HOP,
    IMPLICIT,
    TOLERANCE,
    Checkpoint,
    Ode,
    OdeCells,
    OdeStep,
    Segment,
    Tape,
    find_slope,
    linearise,
    output_cell,
    output_time,
    taped_step,
)
from ppl.routines.radau import implicit_adjoint
from ppl.routines.vectors import add_multiple, copy, dot

STRICT_ARITHMETIC = True
SHORT_LOOPS = True

# Besides the failures of a step
BAD_START = 3.0
EARLY_TIME = 4.0
TOO_MANY_STEPS = 5.0
SLIDES = 6.0

MAX_SEGMENTS = 400  # a solution that fails this way has then cost some hundredths of a second
SAVED_VECTORS = 3  # at a checkpoint: y, peak and debt, which lie end to end
FIRST_STEP = 0.01  # of the span
MAX_RUNAWAY = 0.01  # the share by which a state may grow in the time that the tolerance blurs
SLIDING_SHARE = 0.1  # of steps that cross a switch; a lone crossing takes dozens to locate
SLIDING_PACE = 1e-5  # of the span, in a segment; steps across a jump are at most 1e-9 of it
GAP_RATIO = 3  # of Shell's sort


def lay_out(ode: Ode, state: Doubles, adjoint: Doubles, cells: OdeCells) -> None:
    scratch = at(state, cells.scratch)
    regions = cells.regions
    ode.state = state
    ode.adjoint = adjoint
    ode.cells = cells
    ode.size = cells.size
    ode.times = at(state, cells.operands + cells.size)
    ode.order = at(scratch, regions.order)
    ode.y = at(scratch, regions.y)
    ode.peak = at(scratch, regions.peak)
    ode.debt = at(scratch, regions.debt)
    ode.slope = at(scratch, regions.slope)
    ode.end_slope = at(scratch, regions.end_slope)
    ode.trends = at(scratch, regions.trends)
    ode.factors = at(scratch, regions.factors)
    ode.slopes = at(scratch, regions.slopes)
    ode.error = at(scratch, regions.error)
    ode.noise = at(scratch, regions.noise)
    ode.jacobian = at(scratch, regions.jacobian)
    ode.matrix = at(scratch, regions.matrix)
    ode.sides = at(scratch, regions.sides)
    ode.levels = at(scratch, regions.levels)
    ode.costate = at(scratch, regions.costate)
    ode.spare = at(scratch, regions.spare)
    ode.tape = structs_at(Tape, at(scratch, regions.tape))[0]
    ode.segment = structs_at(Segment, at(scratch, cells.segment))[0]
    ode.steps = structs_at(OdeStep, at(scratch, regions.steps))
    ode.vectors = at(scratch, regions.vectors)
    ode.checkpoints = structs_at(Checkpoint, at(scratch, regions.checkpoints))
    ode.saved = at(scratch, regions.saved)


def sort_times(times: Doubles, order: Doubles, count: int) -> None:
    """By Shell's sort, since the times may be unknowns. Equal ones stay in any order."""
    is_sorted = True
    for k in range(count):
        order[k] = k
        is_sorted &= times[max(k - 1, 0)] <= times[k]
    gap = 1 if is_sorted else count
    while gap > 1:
        gap = gap // GAP_RATIO + 1
        for k in range(gap, count):
            place = k
            while place >= gap and times[int(order[place - gap])] > times[int(order[place])]:
                order[place - gap], order[place] = order[place], order[place - gap]
                place -= gap


def prepare(ode: Ode) -> float:
    """Take up the row's parameters and times. Returns a status."""
    cells = ode.cells
    for k in range(ode.size + cells.time_count):
        if not isfinite(ode.state[cells.operands + k]):
            return BAD_START
    pass_parameters(cells.function, ode.state, cells.parameters)
    pass_parameters(cells.switches, ode.state, cells.parameters)
    sort_times(ode.times, ode.order, cells.time_count)
    ode.last_time = output_time(ode, cells.time_count - 1)
    ode.span = ode.last_time - ode.times[0]
    return EARLY_TIME if output_time(ode, 0) < ode.times[0] else SOLVED


def outputs_at_the_start(ode: Ode) -> int:
    count = 0
    while count < ode.cells.time_count and output_time(ode, count) <= ode.times[0]:
        count += 1
    return count


def begin(ode: Ode) -> None:
    y0 = at(ode.state, ode.cells.operands)
    ode.time = ode.times[0]
    ode.step_size = FIRST_STEP * ode.span
    ode.next_output = outputs_at_the_start(ode)
    for rank in range(ode.next_output):
        copy(at(ode.state, output_cell(ode, rank)), y0, ode.size)
    for i in range(ode.size):
        ode.y[i] = y0[i]
        ode.peak[i] = abs(y0[i])
        ode.debt[i] = 0.0


def copy_checkpoint(to: Checkpoint, source: Checkpoint) -> None:
    to.time = source.time
    to.step_size = source.step_size
    to.next_output = source.next_output


def save(ode: Ode, number: int) -> None:
    length = SAVED_VECTORS * ode.size
    copy_checkpoint(ode.checkpoints[number], ode)
    copy(at(ode.saved, number * length), ode.y, length)


def restore(ode: Ode, number: int) -> None:
    length = SAVED_VECTORS * ode.size
    copy_checkpoint(ode, ode.checkpoints[number])
    copy(ode.y, at(ode.saved, number * length), length)


def ends_at_a_pole(ode: Ode) -> bool:
    """Errors shift a pole a little, so a solution that is infinite at the last time may come out
    finite. It then grows very fast, and more than in proportion to itself."""
    n = ode.size
    blur = TOLERANCE * ode.span
    for i in range(n):
        rate = ode.slope[i]
        if rate * ode.y[i] > 0 and abs(rate) * blur > MAX_RUNAWAY * ode.peak[i]:
            linearise(ode, ode.last_time, ode.y)
            if dot(at(ode.jacobian, i * n), ode.y, n) / rate > 1:
                return True
    return False


def is_sliding(ode: Ode) -> bool:
    """Whether a full segment goes to and fro across a threshold, at a pace that would never end."""
    segment = ode.segment
    if ode.time - ode.checkpoints[segment.number].time > SLIDING_PACE * ode.span:
        return False
    crossings = 0
    for number in range(segment.first, segment.end):
        step = taped_step(ode, number)
        if step.crosses and step.method != HOP:
            crossings += 1
    return crossings > SLIDING_SHARE * SEGMENT_STEPS


def solve(ode: Ode) -> float:
    """Returns a status."""
    begin(ode)
    ode.tape.checkpointed = ode.cells.result
    for number in range(MAX_SEGMENTS):
        ode.segment.number = number
        save(ode, number)
        status = solve_segment(ode)
        if status != SOLVED:
            return status
        if is_finished(ode):
            return BLOWS_UP if ends_at_a_pole(ode) else SOLVED
        if is_sliding(ode):
            return SLIDES
    return TOO_MANY_STEPS


@routine
def solve_ode(state: Doubles, adjoint: Doubles, rng: int, cells: OdeCells) -> float:
    ode = on_stack(Ode)
    lay_out(ode, state, adjoint, cells)
    status = prepare(ode)
    if status == SOLVED:
        status = solve(ode)
    if status != SOLVED:
        return fail(cells, state, status)
    state[cells.status] = SOLVED
    return 0.0


@routine
def solve_or_hold(state: Doubles, adjoint: Doubles, rng: int, cells: OdeCells) -> float:
    """A stand-in, whose state stands still before the start and once it has run away."""
    ode = on_stack(Ode)
    lay_out(ode, state, adjoint, cells)
    status = prepare(ode)
    if status != BAD_START:
        status = solve(ode)
    if status != SOLVED and status != BLOWS_UP:
        return fail(cells, state, status)
    for rank in range(ode.next_output, cells.time_count):
        copy(at(state, output_cell(ode, rank)), ode.y, ode.size)
    state[cells.status] = SOLVED
    return 0.0


def add_outputs(ode: Ode, first: int, end: int) -> None:
    """Add to the costate the adjoints of outputs that are the state itself."""
    for rank in range(first, end):
        add_multiple(ode.costate, at(ode.adjoint, output_cell(ode, rank)), 1.0, ode.size)


def unwind_segment(ode: Ode) -> None:
    for number in range(ode.segment.end - 1, ode.segment.first - 1, -1):
        step = taped_step(ode, number)
        if step.crosses:
            jump_adjoint(ode, step)
        if step.method == EXPLICIT:
            explicit_adjoint(ode, step)
            continue
        add_outputs(ode, step.first_output, step.end_output)
        if step.method == IMPLICIT:
            implicit_adjoint(ode, step)


def add_time_gradient(ode: Ode) -> None:
    """An output moves with its time at the rate f. To start later is to start from y0 - f dt."""
    cells = ode.cells
    n = ode.size
    d_times = at(ode.adjoint, cells.operands + n)
    rate = ode.spare
    for row in range(cells.time_count):
        output = cells.result + row * n
        find_slope(ode, ode.times[row], at(ode.state, output), rate)
        d_times[row] += dot(at(ode.adjoint, output), rate, n)
        if row == 0:
            d_times[0] -= dot(ode.costate, rate, n)


def is_on_tape(ode: Ode) -> bool:
    """Whether other rows have left this one's last segment, and any checkpoints that it needs."""
    has_checkpoints = ode.segment.number == 0 or ode.tape.checkpointed == ode.cells.result
    return has_checkpoints and ode.tape.written - ode.segment.first <= ode.cells.tape_capacity


@routine
def ode_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: OdeCells) -> float:
    if state[cells.status] != SOLVED:
        return 0.0
    ode = on_stack(Ode)
    lay_out(ode, state, adjoint, cells)
    prepare(ode)
    if not is_on_tape(ode):
        solve(ode)

    for i in range(ode.size):
        ode.costate[i] = 0.0
    for number in range(ode.segment.number, -1, -1):
        if number < ode.segment.number:
            restore(ode, number)
            solve_segment(ode)
        unwind_segment(ode)
    add_outputs(ode, 0, outputs_at_the_start(ode))

    add_multiple(at(adjoint, cells.operands), ode.costate, 1.0, ode.size)
    if cells.times_are_unknown:
        add_time_gradient(ode)
    return 0.0
