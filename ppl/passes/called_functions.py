"""Looking inside the function that a solver calls."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.ir.derivative import backpropagate, differentiable
from ppl.ir.expr import Expr, data
from ppl.ir.maths import ONE
from ppl.ir.schedule import Flow, statements_of, supporting
from ppl.ir.statements import ModelFunction, RoutineCall, Statement, Table, is_read_of
from ppl.ir.walk import containing, substitute, take


def function_statements(f: ModelFunction) -> list[Statement]:
    """Those that its value needs, in running order."""
    return statements_of([*supporting(f.definitions, f.results, f.cells.size), *f.results])


def calls_solver(f: ModelFunction) -> bool:
    return any(isinstance(x, RoutineCall) and x.function for x in function_statements(f))


def operand_cells(call: RoutineCall) -> np.ndarray:
    """The caller's cells that hold the solver's own arguments on each row."""
    assert call.function is not None
    return call.inputs[:, : call.inputs.shape[1] - len(call.function.parameters)]


def passed_cells(call: RoutineCall) -> np.ndarray:
    """The rest of its inputs, which fill the function's parameters."""
    return call.inputs[:, operand_cells(call).shape[1] :]


def extensible(f: ModelFunction) -> ModelFunction:
    """A copy to which cells and definitions may be added."""
    return replace(f, cells=f.cells.branch(), definitions=list(f.definitions))


def moving_cells(f: ModelFunction, sources: np.ndarray) -> np.ndarray:
    """A mask of the function's cells that depend on those of another mask."""
    return Flow(f.definitions, len(sources)).downstream(sources)


def marked_parameters(call: RoutineCall, marked: np.ndarray) -> np.ndarray:
    """A mask of the function's cells: the parameters that some row fills from marked cells."""
    f = call.function
    assert f is not None
    inside = f.cells.mask()
    inside[f.parameters] = marked[passed_cells(call)].any(0)
    return inside


def row_for_each_term(table: Table) -> Table:
    """Of a long sum. Any other table is returned as it is."""
    if table.expr.op != "sum":
        return table
    length, body = table.expr.args
    rows, terms = np.nonzero(np.arange(length.high) < length.column(table.count)[:, None])
    expr = substitute(take(body, rows), {table.expr.value: data(terms + 1.0)})
    return Table(len(rows), expr, table.origin)


def nodes_reading(expr: Expr, marked: np.ndarray) -> set[Expr]:
    """Those that depend on a mask of cells."""
    return containing([expr], lambda x: is_read_of(marked, x))


def slopes(expr: Expr, marked: np.ndarray) -> list[Expr]:
    """Its derivative by each marked cell that it reads."""
    active = differentiable([expr], lambda leaf: is_read_of(marked, leaf))
    return list(backpropagate({expr: ONE}, active).values())
