"""root(f, lower, upper, ...)"""

from __future__ import annotations

from ppl.bind.builtin_calls import Invocation
from ppl.bind.solvers.function_arguments import FunctionArgument, RowElements
from ppl.bind.solvers.solver_calls import NOT_A_NUMBER, SolverFailure, SolverJob, solve
from ppl.ir.arrays import Array
from ppl.ir.expr import Expr
from ppl.routines import root_finding

TYPICAL_EVALUATIONS = 12


def root(call: Invocation, f: FunctionArgument) -> Expr | Array:
    lower, upper = call.number(0), call.number(1)
    hint = (
        "for a vector of parameters, loop: [root(f, lower, upper, a[i]) for i in 1..size(a)]; "
        "for a system of equations, use fixed_point"
    )
    closed, between = f.close_between(call.frame, lower, upper, hint)
    name = f"`{f.definition.name}`"
    failures = {
        root_finding.UNDEFINED: SolverFailure(
            f"the bounds of root must be finite, and {name} must be a number at and between them",
            f"move a bound off any point where it is 0 / 0, or else {NOT_A_NUMBER}",
        ),
        root_finding.SAME_SIGN: SolverFailure(
            f"{name} must have opposite signs at the bounds of root",
            "choose bounds with exactly one zero between them: two give equal signs, as none does",
        ),
        root_finding.JUMPS: SolverFailure(
            f"{name} must pass through zero between the bounds of root, not jump across it",
            "keep its steps and poles outside the bounds",
        ),
        root_finding.FLAT: SolverFailure(
            f"{name} must be zero at one point between the bounds of root, not over a stretch",
            "if it underflows there, narrow the bounds or compare logs",
        ),
    }
    job = SolverJob(
        root_finding.root,
        root_finding.root_adjoint,
        closed,
        operands=[RowElements.of(lower, call.frame), RowElements.of(upper, call.frame)],
        shape=(),
        failures=failures,
        evaluations=TYPICAL_EVALUATIONS,
        bounds=between,
    )
    return solve(call, job)
