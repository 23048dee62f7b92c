"""Run the IR with NumPy, for work done once: exact answers and the explanation of faults."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.ir.expr import COLUMNS, Expr, position
from ppl.ir.ops import OPS
from ppl.ir.schedule import Block, Recurrence
from ppl.ir.tables import Call, Statement
from ppl.ir.walk import nodes


def evaluate(expr: Expr, state: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(_value(nodes([expr]), state, None), count)


def _value(order: Sequence[Expr], state: np.ndarray, row: Any) -> Any:
    values: dict[Expr, Any] = {}
    last_use = {arg: x for x in order for arg in x.args}
    with np.errstate(all="ignore"):
        for x in order:
            args = [values[arg] for arg in x.args]
            if x.op in COLUMNS:
                column = x.value[row] if x.varying and row is not None else x.value
                values[x] = state[column] if x.op == "cell" else column
            elif x.op in ("gather", "lookup"):
                axes, table = x.value
                steps = (stride * position(i, size) for i, (stride, size) in zip(args[1:], axes))
                values[x] = (state if table is None else table.array)[args[0] + sum(steps)]
            elif x.op == "fault":
                values[x] = np.where(args[0], -np.inf, 0.0)
            else:
                values[x] = np.asarray(OPS[x.op].compute(*args), np.float64)
            for arg in x.args:
                if last_use[arg] is x:
                    values.pop(arg, None)
    return values[order[-1]]


def _run(statement: Statement, order: Sequence[Expr], state: np.ndarray, row: Any) -> float:
    if isinstance(statement, Call):  # only pure routines run as Python
        rows = statement.arguments if row is None else statement.arguments[row : row + 1]
        with np.errstate(all="ignore"):
            return sum(statement.forward(state, state, 0, arguments) for arguments in rows)
    value = _value(order, state, row)
    if statement.target is None:
        with np.errstate(all="ignore"):
            return float(np.broadcast_to(value, statement.count).sum())
    if statement.adds:
        np.add.at(state, statement.target, value)
    else:
        state[statement.target if row is None else statement.target[row]] = value
    return 0.0


def interpret(blocks: Iterable[Block], state: np.ndarray) -> float:
    """Run blocks that draw no noise on a state, and return their log density."""

    def order_of(statement: Statement) -> list[Expr]:
        return [] if isinstance(statement, Call) else nodes([statement.expr])

    total = 0.0
    for block in blocks:
        if isinstance(block, Recurrence) and block.fronts is not None:
            order = order_of(block.statements[0])
            for first, last in itertools.pairwise(block.fronts.tolist()):
                _run(block.statements[0], order, state, slice(first, last))
        elif isinstance(block, Recurrence):
            orders, rows = list(map(order_of, block.statements)), [0] * len(block.statements)
            for turn in block.turns.tolist():
                total += _run(block.statements[turn], orders[turn], state, rows[turn])
                rows[turn] += 1
        else:
            total += _run(block, order_of(block), state, None)
    return total
