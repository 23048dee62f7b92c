"""A function of the model as two kernels, which a solver calls by address."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.ir.schedule import Block, supporting
from ppl.ir.statements import Cells, ModelFunction, Origin, Routine, RoutineCall, Table
from ppl.native.kernel import Kernel
from ppl.native.library import native
from ppl.routines.functions import CompiledFunction, SolverCells
from ppl.routines.structs import Structs


def compiled(function: ModelFunction, caller: Cells) -> CompiledFunction:
    """Its own cells become a stretch of the caller's, so that each chain has a copy."""

    def program(*tail: Table) -> list[Block]:
        statements = [*function.definitions, *function.results]  # the sum may read the outputs
        return [*supporting(statements, tail, function.cells.size), *tail]

    differentiated = [function.variables, function.parameters[: function.unknown_count]]
    first = caller.include(function.cells)
    return CompiledFunction(
        value=Kernel(program(*function.guards, *function.results)),
        gradient=Kernel(program(function.weighted_sum), function.cells.mask(differentiated)),
        first=first,
        variables=first + function.variables.start,
        variable_count=len(function.variables),
        parameters=first + function.parameters.start,
        parameter_count=len(function.parameters),
        unknown_count=function.unknown_count,
        outputs=first + function.outputs.start,
        weights=first + function.weights.start,
        output_count=len(function.outputs),
    )


def solver_call(
    cells: Cells,
    routines: tuple[Routine, Routine | None],
    function: ModelFunction,
    inputs: np.ndarray,
    result_count: int,
    evaluations: int,
    origin: Origin,
    scratch: int = 0,
    struct: type[SolverCells] = SolverCells,
    fields: Mapping[str, Any] | None = None,
) -> RoutineCall:
    """The call of a routine, which has an adjoint or None, on a function.

    Each row of `inputs` is consecutive cells: the operands, and then the function's parameters.
    Each row writes its result, and then a status. `fields` are those that the struct adds.
    """
    rows, width = inputs.shape
    written = cells.allocate(rows * (result_count + 1)).reshape(rows, result_count + 1)
    kernels = compiled(function, cells)
    arguments = Structs(
        struct,
        rows,
        function=kernels,
        operands=inputs[:, 0],
        parameters=inputs[:, 0] + width - len(function.parameters),
        result=written[:, 0],
        result_count=result_count,
        status=written[:, -1],
        scratch=cells.reserve(scratch),
        **(fields or {}),
    )
    forward, backward = routines
    work = evaluations * kernels.targets["value"].work
    return RoutineCall(
        forward, backward, arguments, inputs, written, origin, work, function, native(forward)
    )
