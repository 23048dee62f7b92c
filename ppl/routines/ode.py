"""The solution of dy/dt = f(t, y) at given times, and its gradient.

The gradient is the discrete adjoint: the steps that were taken, differentiated in reverse. Its cost
does not grow with the number of parameters. The tape holds one segment of steps, and earlier
segments are solved again from checkpoints.
"""

from __future__ import annotations

from math import isfinite

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.dormand_prince import explicit_adjoint
from ppl.routines.functions import SOLVED, fail, pass_parameters
from ppl.routines.ode_stepping import (
    BLOWS_UP,
    TAPE_STEPS,
    fill_tape,
    is_finished,
    taped_step,
)
from ppl.routines.ode_switches import jump_adjoint
from ppl.routines.ode_system import (
    COSTATE,
    CROSSES,
    DEBT,
    END_OUTPUT,
    EXPLICIT,
    FIRST_OUTPUT,
    HOP,
    IMPLICIT,
    METHOD,
    NEXT_OUTPUT,
    NUMBERS,
    PEAK,
    PROGRESS_VECTORS,
    SEGMENT,
    SLOPES,
    SOLVED_ROW,
    SPARE,
    START,
    STATE,
    STEP_SIZE,
    TAPE_LENGTH,
    TIME,
    TOLERANCE,
    OdeCells,
    last_time,
    linearise,
    output_cell,
    output_time,
    slope,
    span,
    vector,
)
from ppl.routines.radau import implicit_adjoint
from ppl.routines.vectors import add_multiple, copy, dot

STRICT_ARITHMETIC = True

# Besides the failures of a step
BAD_START = 3.0
EARLY_TIME = 4.0
TOO_MANY_STEPS = 5.0
SLIDES = 6.0

MAX_SEGMENTS = 400  # a solution that fails this way has then cost some hundredths of a second
FIRST_STEP = 0.01  # of the span
MAX_RUNAWAY = 0.01  # the share by which a state may grow in the time that the tolerance blurs
SLIDING_SHARE = 0.1  # of steps that cross a switch; a lone crossing takes dozens to locate
SLIDING_PACE = 1e-5  # of the span, in a tape; steps across a jump are at most 1e-9 of it
GAP_RATIO = 3  # of Shell's sort


def sort_times(state: Doubles, cells: OdeCells) -> None:
    """By Shell's sort, since the times may be unknowns. Equal ones stay in any order."""
    times = at(state, cells.operands + cells.size)
    order = at(state, cells.scratch + cells.order)
    is_sorted = True
    for k in range(cells.time_count):
        order[k] = k
        is_sorted &= times[max(k - 1, 0)] <= times[k]
    gap = 1 if is_sorted else cells.time_count
    while gap > 1:
        gap = gap // GAP_RATIO + 1
        for k in range(gap, cells.time_count):
            place = k
            while place >= gap and times[int(order[place - gap])] > times[int(order[place])]:
                order[place - gap], order[place] = order[place], order[place - gap]
                place -= gap


def begin(state: Doubles, cells: OdeCells) -> float:
    """Set the progress to the initial state. Returns a status."""
    n = cells.size
    y0 = at(state, cells.operands)
    t0 = state[cells.operands + n]
    for k in range(n + cells.time_count):
        if not isfinite(state[cells.operands + k]):
            return BAD_START
    sort_times(state, cells)
    if output_time(state, cells, 0) < t0:
        return EARLY_TIME

    rank = 0
    while rank < cells.time_count and output_time(state, cells, rank) == t0:
        copy(at(state, output_cell(state, cells, rank)), y0, n)
        rank += 1
    solution = at(state, cells.scratch)
    solution[TIME] = t0
    solution[STEP_SIZE] = FIRST_STEP * span(state, cells)
    solution[NEXT_OUTPUT] = rank
    for i in range(n):
        vector(state, cells, STATE)[i] = y0[i]
        vector(state, cells, PEAK)[i] = abs(y0[i])
        vector(state, cells, DEBT)[i] = 0.0
    return SOLVED


def progress_size(cells: OdeCells) -> int:
    return NUMBERS + PROGRESS_VECTORS * cells.size


def checkpoint(state: Doubles, cells: OdeCells, segment: int) -> Doubles:
    return at(state, cells.scratch + cells.checkpoints + segment * progress_size(cells))


def ends_at_a_pole(state: Doubles, adjoint: Doubles, cells: OdeCells) -> bool:
    """Errors shift a pole a little, so a solution that is infinite at the last time may come out
    finite. It then grows very fast, and more than in proportion to itself."""
    n = cells.size
    y = vector(state, cells, STATE)
    blur = TOLERANCE * span(state, cells)
    for i in range(n):
        rate = vector(state, cells, SLOPES)[i]
        if rate * y[i] > 0 and abs(rate) * blur > MAX_RUNAWAY * vector(state, cells, PEAK)[i]:
            linearise(state, adjoint, cells, last_time(state, cells), y)
            if dot(at(state, cells.scratch + cells.jacobian + i * n), y, n) / rate > 1:
                return True
    return False


def is_sliding(state: Doubles, cells: OdeCells) -> bool:
    """Whether a full tape goes to and fro across a threshold, at a pace that would never finish."""
    advance = state[cells.scratch + TIME] - taped_step(state, cells, 0)[START]
    if advance > SLIDING_PACE * span(state, cells):
        return False
    crossings = 0
    for number in range(TAPE_STEPS):
        step = taped_step(state, cells, number)
        if step[CROSSES] and step[METHOD] != HOP:
            crossings += 1
    return crossings > SLIDING_SHARE * TAPE_STEPS


def solve(state: Doubles, adjoint: Doubles, cells: OdeCells) -> float:
    """Returns a status."""
    solution = at(state, cells.scratch)
    solution[SOLVED_ROW] = 0.0
    status = begin(state, cells)
    if status != SOLVED:
        return status
    for segment in range(MAX_SEGMENTS):
        solution[SEGMENT] = segment
        copy(checkpoint(state, cells, segment), solution, progress_size(cells))
        status = fill_tape(state, adjoint, cells)
        if status != SOLVED:
            return status
        if is_finished(state, cells):
            solution[SOLVED_ROW] = cells.result
            return BLOWS_UP if ends_at_a_pole(state, adjoint, cells) else SOLVED
        if is_sliding(state, cells):
            return SLIDES
    return TOO_MANY_STEPS


@routine
def ode(state: Doubles, adjoint: Doubles, rng: int, cells: OdeCells) -> float:
    pass_parameters(cells.function, state, cells.parameters)
    pass_parameters(cells.switches, state, cells.parameters)
    status = solve(state, adjoint, cells)
    if status != SOLVED:
        return fail(cells, state, status)
    state[cells.status] = SOLVED
    return 0.0


def add_outputs(state: Doubles, adjoint: Doubles, cells: OdeCells, first: int, end: int) -> None:
    """Add to the costate the adjoints of outputs that are the state itself."""
    for rank in range(first, end):
        d_output = at(adjoint, output_cell(state, cells, rank))
        add_multiple(vector(state, cells, COSTATE), d_output, 1.0, cells.size)


def unwind_tape(state: Doubles, adjoint: Doubles, cells: OdeCells) -> None:
    for number in range(int(state[cells.scratch + TAPE_LENGTH]) - 1, -1, -1):
        step = taped_step(state, cells, number)
        if step[CROSSES]:
            jump_adjoint(state, adjoint, cells, step)
        if step[METHOD] == EXPLICIT:
            explicit_adjoint(state, adjoint, cells, step)
            continue
        add_outputs(state, adjoint, cells, int(step[FIRST_OUTPUT]), int(step[END_OUTPUT]))
        if step[METHOD] == IMPLICIT:
            implicit_adjoint(state, adjoint, cells, step)


def add_time_gradient(state: Doubles, adjoint: Doubles, cells: OdeCells) -> None:
    """An output moves with its time at the rate f. To start later is to start from y0 - f dt."""
    n = cells.size
    first_time = cells.operands + n
    rate = vector(state, cells, SPARE)
    for row in range(cells.time_count):
        output = cells.result + row * n
        slope(state, adjoint, cells, state[first_time + row], at(state, output), rate)
        adjoint[first_time + row] += dot(at(adjoint, output), rate, n)
        if row == 0:
            adjoint[first_time] -= dot(vector(state, cells, COSTATE), rate, n)


@routine
def ode_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: OdeCells) -> float:
    if state[cells.status] != SOLVED:
        return 0.0
    solution = at(state, cells.scratch)
    pass_parameters(cells.function, state, cells.parameters)
    pass_parameters(cells.switches, state, cells.parameters)
    if solution[SOLVED_ROW] != cells.result:  # another row has used the tape since
        solve(state, adjoint, cells)

    costate = vector(state, cells, COSTATE)
    for i in range(cells.size):
        costate[i] = 0.0
    unwind_tape(state, adjoint, cells)
    for segment in range(int(solution[SEGMENT]) - 1, -1, -1):
        copy(solution, checkpoint(state, cells, segment), progress_size(cells))
        fill_tape(state, adjoint, cells)
        unwind_tape(state, adjoint, cells)
    add_outputs(state, adjoint, cells, 0, int(checkpoint(state, cells, 0)[NEXT_OUTPUT]))

    add_multiple(at(adjoint, cells.operands), costate, 1.0, cells.size)
    if cells.times_are_unknown:
        add_time_gradient(state, adjoint, cells)
    return 0.0
