"""How a solver calls a function of the model: one that a `def` gives, compiled to two kernels.

A solver writes the function's variables, calls `evaluate`, and reads its outputs. For derivatives
it writes a weight for each output and calls `pull_back`. All addresses are cells of the caller.
"""

from __future__ import annotations

from math import copysign, nan

from ppl.routines.abi import Callee, Doubles, at, inline, run
from ppl.routines.structs import Struct
from ppl.routines.vectors import add_multiple, copy

SOLVED = 0.0  # a solver's status; each names its own failures, from 1
STOOD_IN = -1.0  # it ran away, and the result is a stand-in that has no gradient
RUN_AWAY = 1e150  # the stand-in for infinity, whose square is still a double


class CompiledFunction(Struct):
    """outputs = f(variables, parameters). Each of these begins at the cell that is given."""

    value: Callee
    gradient: Callee
    first: int  # the kernels count their cells from here
    variables: int
    variable_count: int
    parameters: int
    parameter_count: int
    unknown_count: int  # the first parameters are unknowns, and only they have derivatives
    outputs: int
    weights: int
    output_count: int


class SolverCells(Struct):
    """One row of a solver's call."""

    function: CompiledFunction
    operands: int  # the solver's own arguments, end to end
    parameters: int  # those that it passes on
    result: int
    result_count: int
    status: int
    scratch: int  # shared by all rows


@inline
def pass_parameters(f: CompiledFunction, state: Doubles, first: int) -> None:
    """Give the function the parameters of one row, which begin at the cell `first`."""
    copy(at(state, f.parameters), at(state, first), f.parameter_count)


@inline
def evaluate(f: CompiledFunction, state: Doubles, adjoint: Doubles) -> None:
    """Fill the outputs. They are NaN if a check within the function fails."""
    if run(f.value, at(state, f.first), at(adjoint, f.first)) != 0:
        for k in range(f.output_count):
            state[f.outputs + k] = nan


@inline
def evaluate_at(f: CompiledFunction, state: Doubles, adjoint: Doubles, x: float) -> float:
    """Of a function from one number to one number."""
    state[f.variables] = x
    evaluate(f, state, adjoint)
    return state[f.outputs]


@inline
def pull_back(f: CompiledFunction, state: Doubles, adjoint: Doubles) -> float:
    """Return weights . f, and set the adjoints of the variables and unknowns to its gradient."""
    return run(f.gradient, at(state, f.first), at(adjoint, f.first))


@inline
def add_gradient(f: CompiledFunction, adjoint: Doubles, first: int, factor: float) -> None:
    """Add a multiple of the last gradient by the unknowns to the adjoints of one row's."""
    add_multiple(at(adjoint, first), at(adjoint, f.parameters), factor, f.unknown_count)


@inline
def held_finite(value: float) -> float:
    return value if abs(value) < RUN_AWAY else copysign(RUN_AWAY, value)


@inline
def fail(cells: SolverCells, state: Doubles, status: float) -> float:
    """Leave NaN for the result. It returns the nothing that a solver adds to the log density."""
    for k in range(cells.result_count):
        state[cells.result + k] = nan
    state[cells.status] = status
    return 0.0
