"""Looking inside the function that a solver calls."""

from __future__ import annotations

import numpy as np

from ppl.ir.derivative import backpropagate, differentiable
from ppl.ir.expr import Expr, cell, data
from ppl.ir.maths import ONE
from ppl.ir.schedule import statements_of, supporting
from ppl.ir.statements import ModelFunction, RoutineCall, Statement, Table, is_read_of
from ppl.ir.walk import containing, nodes, substitute, take


def function_statements(f: ModelFunction) -> list[Statement]:
    """Those that its value needs, in running order."""
    return statements_of([*supporting(f.definitions, f.results, f.cells.size), *f.results])


def passed_cells(call: RoutineCall) -> np.ndarray:
    """The caller's cells that fill the function's parameters on each row. The operands go first."""
    assert call.function is not None
    return call.inputs[:, call.inputs.shape[1] - len(call.function.parameters) :]


def in_caller(call: RoutineCall, value: Expr, at: Expr | None = None) -> Expr | None:
    """A value within the function, if it reads only what the call passes on.

    `at` stands for the first variable.
    """
    f = call.function
    assert f is not None
    passed = dict(zip(f.parameters, map(cell, passed_cells(call).T)))
    if at is not None:
        passed[f.variables[0]] = at
    reads = [x for x in nodes([value]) if x.op in ("cell", "gather")]
    if value.varying and call.count > 1:
        return None
    if not all(x.op == "cell" and not x.varying and x.value in passed for x in reads):
        return None
    return substitute(value, {x: passed[x.value] for x in reads})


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
