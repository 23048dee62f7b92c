"""A function of the model as two kernels, which a solver calls by address."""

from __future__ import annotations

from ppl.ir.schedule import Block, supporting
from ppl.ir.statements import Cells, ModelFunction, Table
from ppl.native.kernel import Kernel
from ppl.routines.functions import CompiledFunction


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
