"""fixed_point(f, x0, ...)"""

from __future__ import annotations

from dataclasses import replace

from ppl.bind.builtin_calls import Invocation
from ppl.bind.solvers.function_arguments import (
    FunctionArgument,
    FunctionVariable,
    RowElements,
    shape_in_words,
)
from ppl.bind.solvers.solver_calls import NOT_A_NUMBER, SolverFailure, SolverJob, solve
from ppl.errors import ModelError
from ppl.ir.arrays import Array
from ppl.ir.expr import Expr
from ppl.routines import fixed_point_iteration as iteration

TYPICAL_EVALUATIONS = 150  # at a rate of 0.8


def fixed_point(call: Invocation, f: FunctionArgument) -> Expr | Array:
    (x0,) = call.args
    start = RowElements.of(x0, call.frame)
    closed = f.close(call.frame, [FunctionVariable(start.shape)], "x")
    name = f"`{f.definition.name}`"
    if closed.shape != start.shape:
        raise ModelError(
            f"{name} gives {shape_in_words(closed.shape)}, "
            f"but fixed_point starts from {shape_in_words(start.shape)}",
            call.node.span,
            hint="its value is the next x, so the two must have one shape",
        )
    job = SolverJob(
        iteration.fixed_point,
        iteration.fixed_point_adjoint,
        closed,
        operands=[start],
        shape=start.shape,
        failures=_failures(name),
        evaluations=TYPICAL_EVALUATIONS,
        scratch=iteration.SCRATCH_VECTORS * start.size,
    )
    result = solve(call, job)
    return replace(result, axes=x0.axes) if isinstance(result, Array) else result


def _failures(name: str) -> dict[float, SolverFailure]:
    return {
        iteration.UNDEFINED: SolverFailure(
            f"the start of fixed_point must be finite, and {name} must give numbers on the way",
            NOT_A_NUMBER,
        ),
        iteration.DIVERGES: SolverFailure(
            f"the iteration of {name} in fixed_point must settle, not run away",
            "keep its slope below 1, as a discount below 1 does, or start nearer",
            runs_away=True,
        ),
        iteration.OSCILLATES: SolverFailure(
            f"the iteration of {name} in fixed_point must settle, not oscillate",
            "damp it: give the mean of x and the new value, which has the same fixed points",
        ),
        iteration.TOO_SLOW: SolverFailure(
            f"the iteration of {name} in fixed_point must settle "
            f"within {iteration.MAX_ITERATIONS:,} steps",
            "keep its slope further from 1; for one number, use root",
        ),
    }
