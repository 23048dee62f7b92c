"""Looking inside the function that a solver calls."""

from __future__ import annotations

import numpy as np

from ppl.ir.schedule import statements_of, supporting
from ppl.ir.statements import ModelFunction, RoutineCall, Statement


def function_statements(f: ModelFunction) -> list[Statement]:
    """Those that its value needs, in running order."""
    return statements_of([*supporting(f.definitions, f.results, f.cells.size), *f.results])


def marked_parameters(call: RoutineCall, marked: np.ndarray) -> np.ndarray:
    """A mask of the function's cells: the parameters that some row fills from marked cells."""
    f = call.function
    assert f is not None
    passed = call.inputs[:, call.inputs.shape[1] - len(f.parameters) :]  # after the operands
    inside = f.cells.mask()
    inside[f.parameters] = marked[passed].any(0)
    return inside
