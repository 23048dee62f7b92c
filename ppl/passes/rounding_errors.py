"""How much of an integrand's value may be rounding error.

Far out, (2 log x - x) + x is a smooth function that has nothing to do with 2 log x, so no sample
shows the fault. The formula does, by running error analysis (Wilkinson): each operation y adds
u |y| to the errors of its arguments, each weighted by |dy / d argument|.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.ir.derivative import backpropagate, differentiable
from ppl.ir.expr import LOOPS, Expr, cell
from ppl.ir.maths import ONE, ZERO, absolute, expm1, select, total, weigh
from ppl.ir.statements import ModelFunction, Table, is_read_of, reads_any
from ppl.ir.walk import nodes, rewrite
from ppl.passes.called_functions import extensible, function_statements, moving_cells
from ppl.passes.landmarks import with_outputs
from ppl.routines.integral_doubts import UNIT_ROUNDOFF


def with_expm1(f: ModelFunction) -> ModelFunction:
    """With expm1(x) for exp(x) - 1, which rounds to 0 where an integrand over it may have mass."""

    def exact_near_zero(x: Expr) -> Expr | None:
        match x.op, x.args:
            case ("sub", [a, b]) if a.op == "exp" and b.low == b.high == 1:
                return expm1(a.args[0])
            case ("add", [a, b]) if a.op == "exp" and b.low == b.high == -1:
                return expm1(a.args[0])
        return None

    def rewritten(table: Table) -> Table:
        return replace(table, expr=rewrite([table.expr], exact_near_zero)[0])

    return replace(
        f,
        definitions=[rewritten(x) if isinstance(x, Table) else x for x in f.definitions],
        results=[rewritten(x) for x in f.results],
        weighted_sum=rewritten(f.weighted_sum),
    )


def rounding_error_of(integrand: ModelFunction) -> ModelFunction:
    """A function of the same arguments. Loops, recurrences and solvers count as exact."""
    f = extensible(integrand)
    assert isinstance(f.definitions, list)
    moving = moving_cells(f, f.cells.mask([f.variables]))
    exact = f.cells.allocate(1)
    f.cells.preset(exact, 0.0)
    error_cells = np.full(len(moving), exact[0])  # for each cell, that which holds its error
    *statements, result = function_statements(integrand)
    for table in statements:
        if not isinstance(table, Table) or table.target is None or table.adds:
            continue
        if reads_any(moving, table.expr):
            error = _error(table.expr, moving, error_cells)
            error_cells[table.target] = target = f.cells.allocate(table.count)
            f.definitions.append(Table(table.count, error, table.origin, target))
    assert isinstance(result, Table)
    return with_outputs(f, [(_error(result.expr, moving, error_cells), 1)], differentiated=0)


def _error(expr: Expr, moving: np.ndarray, error_cells: np.ndarray) -> Expr:
    """What does not move with x is only a slightly different parameter, and has no error."""
    changing = differentiable([expr], lambda leaf: is_read_of(moving, leaf))
    errors: dict[Expr, Expr] = {}
    for x in nodes([expr], lambda x: x in changing and x.op not in LOOPS):
        if x not in changing or x.is_integer or x.op in (*LOOPS, "gather"):
            continue
        if x.op == "cell":
            errors[x] = cell(error_cells[x.value])
        elif x.op == "select":
            errors[x] = select(x.args[0], *(errors.get(arg, ZERO) for arg in x.args[1:]))
        else:
            errors[x] = UNIT_ROUNDOFF * absolute(x) + _inherited(x, errors)
    return errors.get(expr, ZERO)


def _inherited(x: Expr, errors: dict[Expr, Expr]) -> Expr:
    """A slope of 0 wins over an error that has overflowed, and an exact value over any slope."""
    inexact = [arg for arg in x.args if arg in errors]
    slopes = backpropagate({x: ONE}, {x, *inexact}, stop_at=lambda node: node is not x)
    shares = ((absolute(slope), errors[arg]) for arg, slope in slopes.items())
    return total(select(slope > 0, weigh(error, slope), ZERO) for slope, error in shares)
