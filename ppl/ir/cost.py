"""Counted work, in units of about a nanosecond. Plans and budgets use it in place of the clock."""

from __future__ import annotations

import math

from ppl.ir.dense_products import DenseProduct
from ppl.ir.expr import Expr
from ppl.ir.schedule import Block, Recurrence
from ppl.ir.statements import RoutineCall
from ppl.ir.views import is_contiguous_view
from ppl.ir.walk import loop_parts, nodes

LANES = 8  # rows in a vector
LANES_IN_A_FRONT = 4  # a front is short, so its vectors are often part empty
MULTIPLICATION = 0.15  # on a vector; also the cost of any operation that is not listed below
TABLE_OVERHEAD = 2.0  # of entering a table's loop
LOOP_OVERHEAD = 3.0  # of entering a `sum` loop on one row
BLAS_OVERHEAD = 200  # of a call
BLAS_TERM = 0.04  # a multiplication and an addition in a matrix product
FRONT_OVERHEAD = 20  # of entering each front of a recurrence
TURN_OVERHEAD = 4  # of a row of a recurrence, which waits for the row before

# Operations that run on one row at a time.
_SCALAR = {
    **dict.fromkeys(
        ("sin", "cos", "tan", "atan2", "pow", "mod", "erf", "ndtr", "variate", "pick"), 12.0
    ),
    **dict.fromkeys(("lgamma", "log_rising", "digamma", "log_ndtr", "log_bessel"), 25.0),
    **dict.fromkeys(("ndtri", "log_gamma_tail", "log_beta_tail"), 200.0),
    "log_von_mises_arc": 2000.0,
    "log_skew_ndtr": 1500.0,
    "log_wiener_tail": 400.0,
    "log_poisson": 25.0,
    "bisect": 3000.0,
    "gather": 1.0,
    "lookup": 1.0,
}
# Operations that run on a vector of rows at once.
_VECTOR = {
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "mean_excess"), 3.0),
    **dict.fromkeys(("div", "sqrt", "cell"), 1.2),
    "softplus": 7.0,
    "data": 0.8,
}


def work_of(block: Block, lanes: int = LANES) -> float:
    """Of one run of a block, without its gradient."""
    if isinstance(block, Recurrence):
        return _work_of_recurrence(block)
    if isinstance(block, RoutineCall):
        return block.count * block.work
    if (product := DenseProduct.of(block)) is not None:
        return BLAS_OVERHEAD + block.count * product.left.columns * BLAS_TERM
    order = nodes([block.expr])
    total = TABLE_OVERHEAD
    for loop in (x for x in order if x.op == "sum"):
        length, body = loop.args
        moving, _ = loop_parts(loop, [body])
        terms = int(length.column(block.count).sum())
        total += block.count * LOOP_OVERHEAD + sum(_work_in_loop(x, terms) for x in moving)
        order = [x for x in order if x not in moving]
    return total + sum(_work_on(x.op, block.count if x.varying else 1, lanes) for x in order)


def _work_on(op: str, rows: int, lanes: int) -> float:
    if op in _SCALAR:
        return rows * _SCALAR[op]
    return math.ceil(rows / lanes) * _VECTOR.get(op, MULTIPLICATION)


def _work_in_loop(x: Expr, terms: int) -> float:
    return _work_on("cell" if is_contiguous_view(x) else x.op, terms, LANES)


def _work_of_recurrence(recurrence: Recurrence) -> float:
    if recurrence.fronts is not None:
        (table,) = recurrence.statements
        return work_of(table, LANES_IN_A_FRONT) + FRONT_OVERHEAD * len(recurrence.fronts)
    return sum(work_of(s, lanes=1) + TURN_OVERHEAD * s.count for s in recurrence.statements)
