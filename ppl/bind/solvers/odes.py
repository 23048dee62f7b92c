"""ode(f, y0, times, ...)"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.bind.builtin_calls import Invocation
from ppl.bind.solvers.function_arguments import (
    FunctionArgument,
    FunctionVariable,
    RowElements,
    shape_in_words,
)
from ppl.bind.solvers.solver_calls import NOT_A_NUMBER, SolverFailure, SolverJob, solve
from ppl.errors import LimitError, ModelError
from ppl.ir.arrays import Array, span_out
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import minimum
from ppl.passes.switches import Switches, switches_of
from ppl.routines import ode as routines
from ppl.routines import ode_excursions, ode_stepping, ode_system, radau

MAX_STATES = 500  # an implicit step factors a dense matrix of three times this order
TYPICAL_EVALUATIONS = 1000
# If a row's steps have left the tape when its gradient is wanted, it is solved again.
MAX_TAPE_CELLS = 500_000  # 4 MB a chain; a longer tape would be slow to read back


def ode(call: Invocation, f: FunctionArgument) -> Expr | Array:
    frame = call.frame
    initial = RowElements.of(call.args[0], frame)
    _require_size(call, initial.size)
    times = call.array(1, rank=1)
    (length,) = times.sizes(frame)
    hint = "the first is the time at which the initial state holds"
    frame.require(length >= 1, call.node.args[1].span, "ode needs at least one time", hint=hint)
    padded = _padded(times, frame)

    closed = f.close(frame, [FunctionVariable(), FunctionVariable(initial.shape)], "t, y")
    if closed.shape != initial.shape and (len(closed.function.outputs), initial.size) != (1, 1):
        wanted, given = shape_in_words(initial.shape), shape_in_words(closed.shape)
        raise ModelError(
            f"`{f.definition.name}` must give a derivative for each element of the state",
            call.node.span,
            [f"the state is {wanted}, but it gives {given}"],
        )
    switches = switches_of(closed.function)
    scratch, places = _scratch(frame.count, initial.size, padded.size, switches)
    job = SolverJob(
        routines.solve_ode,
        routines.ode_adjoint,
        closed._replace(function=replace(closed.function, swept_count=1)),
        operands=[initial, padded],
        shape=(padded.size, *initial.shape),
        failures=_failures(f"`{f.definition.name}`"),
        evaluations=TYPICAL_EVALUATIONS + padded.size,
        scratch=scratch,
        struct=ode_system.OdeCells,
        functions={"switches": switches.function},
        fields={
            "switch_count": switches.switch_count,
            "jump_count": switches.jump_count,
            "first_of_state": switches.of_state.start,
            "end_of_state": switches.of_state.stop,
            "level_count": switches.level_count,
            "steps_may_hide": switches.may_hide,
            "size": initial.size,
            "time_count": padded.size,
            "times_are_unknown": not padded.elements.is_data,
            **places,
        },
    )
    solution = solve(call, job)
    assert isinstance(solution, Array)
    axes = (*(times.axes or [None]), *_axes_of(call.args[0]))
    return replace(solution, shape=(length, *solution.shape[1:]), axes=axes)


def _axes_of(initial: Expr | Array) -> tuple[object, ...]:
    return (initial.axes or (None,) * len(initial.shape)) if isinstance(initial, Array) else ()


def _require_size(call: Invocation, size: int) -> None:
    span = call.node.args[0].span
    if size == 0:
        raise ModelError("the initial state of ode is empty", span)
    if size > MAX_STATES:
        message = f"this ode has {size:,} states, past the limit of {MAX_STATES}"
        hint = "solve independent systems, such as each subject's, one by one in a loop"
        raise LimitError(message, span, hint=hint)


def _padded(times: Array, frame: Frame) -> RowElements:
    """Where rows differ in their number of times, the shorter ones repeat their last."""
    (length,) = times.sizes(frame)
    longest = max(int(length.high), 1)
    child, (index,) = span_out(frame, [data(longest)])
    elements = times.at(child, [minimum(index, child.lift(length, frame))])
    return RowElements(elements, (longest,))


def _scratch(
    rows: int, size: int, time_count: int, switches: Switches
) -> tuple[int, dict[str, Any]]:
    """How many scratch cells there are, and the fields of `OdeCells` that divide them."""
    vectors = ode_system.STEP_VECTORS * size
    step = len(ode_system.OdeStep.fields)
    segment = len(ode_system.Segment.fields)
    affordable = MAX_TAPE_CELLS // (step + vectors)
    capacity = max(ode_stepping.SEGMENT_STEPS, min(rows * ode_stepping.SEGMENT_STEPS, affordable))
    lengths = {
        **dict.fromkeys(("y", "peak", "debt"), size),  # end to end, as a checkpoint saves them
        **dict.fromkeys(("noise", "error", "costate"), size),
        **dict.fromkeys(("slope", "end_slope", "trends", "factors"), size),
        "spare": 2 * size,
        "slopes": ode_system.STAGES * size,
        "jacobian": size**2,
        "matrix": (radau.NODES * size) ** 2,
        "order": time_count,
        "sides": switches.switch_count,
        "levels": ode_excursions.SAMPLES * switches.level_count,
        "tape": len(ode_system.Tape.fields),
        "steps": capacity * step,
        "vectors": capacity * vectors,
        "checkpoints": routines.MAX_SEGMENTS * len(ode_system.Checkpoint.fields),
        "saved": routines.MAX_SEGMENTS * routines.SAVED_VECTORS * size,
    }
    *starts, end = itertools.accumulate(lengths.values(), initial=0)
    return end + rows * segment, {
        "regions": ode_system.Regions(**dict(zip(lengths, starts))),
        "tape_capacity": capacity,
        "segment": end + segment * np.arange(rows),
    }


def _failures(name: str) -> dict[float, SolverFailure]:
    max_steps = routines.MAX_SEGMENTS * ode_stepping.SEGMENT_STEPS
    return {
        routines.BAD_START: SolverFailure(
            "the initial state and the times of ode must be finite numbers",
            "look for a missing value, or one that overflows",
            runs_away=True,
        ),
        routines.EARLY_TIME: SolverFailure(
            "no time of ode may be earlier than the first",
            "the initial state holds at the first time, so put the earliest first",
        ),
        ode_stepping.UNDEFINED: SolverFailure(
            f"{name} must be a finite number all along the solution of ode",
            NOT_A_NUMBER,
        ),
        ode_stepping.BLOWS_UP: SolverFailure(
            "the solution of ode, and its slope, must stay finite up to the last time",
            f"check the signs in {name}, and keep the priors from values at which it explodes",
            runs_away=True,
        ),
        routines.TOO_MANY_STEPS: SolverFailure(
            f"ode must reach its last time within {max_steps:,} steps",
            "look for very fast oscillation, and keep the priors from rates that cause it",
        ),
        routines.SLIDES: SolverFailure(
            f"the solution of ode must not slide along a threshold in {name}",
            "each side drives the state back to the other, so smooth the step with sigmoid",
        ),
    }
