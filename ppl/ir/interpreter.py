"""Run the IR with NumPy, for work done once: exact answers, certificates and explaining faults.

It gives every operation the meaning that a kernel gives it, and raises on one that it lacks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ir.consecutive import as_index
from ppl.ir.dense_products import DenseProduct
from ppl.ir.expr import COLUMNS, LOOPS, Expr, position
from ppl.ir.ops import OPS
from ppl.ir.schedule import Block, Recurrence
from ppl.ir.statements import RoutineCall, Statement, Table
from ppl.ir.walk import loop_parts, nodes

Selection = int | slice | None  # of a table's rows; None is all of them
TERMS_AT_A_TIME = 500_000  # of long reductions, so that their columns stay small
ROWS_AT_ONCE = 32_000  # of a long table, so that its intermediate columns stay in a cache


class Uninterpretable(NotImplementedError):
    """An operation that has no value outside a kernel, such as a random draw."""


def evaluate(expr: Expr, state: np.ndarray, count: int) -> np.ndarray:
    """Its value on each of `count` rows, given the cells."""
    return np.broadcast_to(_value(_order(expr), state, None, {}), count)


def evaluate_at(expr: Expr, symbols: Mapping[Expr, np.ndarray]) -> Any:
    """Of an expression of data and symbols. Their values broadcast against its rows."""
    return _value(_order(expr), np.empty(0), None, symbols)


def _order(expr: Expr) -> list[Expr]:
    """A loop evaluates its own arguments, since its body needs a value for the symbol."""
    return nodes([expr], lambda x: x.op not in LOOPS)


def _value(
    order: Sequence[Expr], state: np.ndarray, rows: Selection, known: Mapping[Expr, Any]
) -> Any:
    """Of the last node in `order`."""
    values = dict(known)
    last_use = {arg: x for x in order for arg in x.args}  # after which a column is freed
    with np.errstate(all="ignore"):
        for x in order:
            if x in known:
                continue
            if x.op in LOOPS:
                values[x] = _loop(x, state, rows, known)
                continue
            values[x] = _operation(x, [values[arg] for arg in x.args], state, rows)
            for arg in x.args:
                if last_use[arg] is x:
                    values.pop(arg, None)
    return values[order[-1]]


def _operation(x: Expr, args: Sequence[Any], state: np.ndarray, rows: Selection) -> Any:
    if x.op in OPS:
        return np.asarray(OPS[x.op].compute(*args), np.float64)
    if x.op in COLUMNS:
        column = x.value[rows] if x.varying and rows is not None else x.value
        return _read(state, column) if x.op == "cell" else column
    if x.op == "gather":
        return state[_addresses(x, args)]
    if x.op == "lookup":
        _, table = x.value
        return table.array[_addresses(x, args)]
    if x.op == "fault":
        return np.where(args[0], -np.inf, 0.0)
    raise Uninterpretable(f"the interpreter cannot evaluate `{x.op}`")


def _read(state: np.ndarray, cells: Any) -> Any:
    """A copy, since the cells may be written while it is in use."""
    index = as_index(cells)
    return state[index].copy() if isinstance(index, slice) else state[index]


def _addresses(x: Expr, args: Sequence[Any]) -> Any:
    """Where a gather or lookup reads."""
    base, *indices = args
    axes, _ = x.value
    for index, (stride, size) in zip(indices, axes):
        steps = position(index, size) if stride == 1 else stride * position(index, size)
        base = steps if np.ndim(base) == 0 and base == 0 else base + steps
    return base


def _loop(x: Expr, state: np.ndarray, rows: Selection, known: Mapping[Expr, Any]) -> Any:
    """A loop evaluates its last argument at many values of a symbol."""
    *plain, body = x.args
    moving, invariant = loop_parts(x, [body])
    fixed = dict(known)
    for part in [*plain, *invariant]:
        fixed[part] = _value(_order(part), state, rows, known)

    def body_at(value: Any) -> Any:
        return _value([*invariant, *moving], state, rows, {**fixed, x.value: value})

    operands = [fixed[arg] for arg in plain]
    if x.op == "sum":
        (length,) = operands
        return _sum(body_at, length, max(map(np.size, fixed.values())))
    run = _pick if x.op == "pick" else _bisect
    return run(body_at, *operands)


def _sum(term_at: Callable[[Any], Any], length: Any, rows: int) -> Any:
    """Several values of k at a time, along a new first axis."""
    positions = np.arange(1.0, np.max(length) + 1)[:, None]
    step = max(1, TERMS_AT_A_TIME // rows)
    total = np.zeros(1)
    for first in range(0, len(positions), step):
        k = positions[first : first + step]
        total = total + np.where(k <= length, term_at(k), 0.0).sum(0)
    return total if rows > 1 else total[0]


def _pick(mass_at: Callable[[Any], Any], u: Any, size: Any) -> Any:
    """Invert a discrete CDF: the last k of positive mass such that P(K < k) <= u."""
    below: Any = 0.0
    chosen: Any = 1.0
    for k in range(1, int(np.max(size)) + 1):
        mass = np.where(k <= size, mass_at(float(k)), 0.0)
        chosen = np.where((below <= u) & (mass > 0), k, chosen)
        below = below + mass
    return chosen


def _bisect(holds_at: Callable[[Any], Any], needed: Any, lower: Any, upper: Any) -> Any:
    return np.where(needed, least_double(holds_at, lower, upper), upper)


def least_double(holds_at: Callable[[np.ndarray], Any], lower: Any, upper: Any) -> np.ndarray:
    """The least double above `lower` at which a monotone test holds, or else `upper`.

    Doubles are ordered like integers once negative ones are flipped, so 64 halvings do.
    """

    def flipped(bits: np.ndarray) -> np.ndarray:
        return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)

    low = flipped(np.asarray(lower, np.float64).view(np.int64))
    high = flipped(np.asarray(upper, np.float64).view(np.int64))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # the mean, without overflow
        holds = holds_at(flipped(middle).view(np.float64)) != 0
        low = np.where(holds, low, middle)
        high = np.where(holds, middle, high)
    return flipped(high).view(np.float64)


def _sum_in_pieces(table: Table, order: Sequence[Expr], state: np.ndarray) -> float:
    total = 0.0
    with np.errstate(all="ignore"):
        for first in range(0, table.count, ROWS_AT_ONCE):
            last = min(first + ROWS_AT_ONCE, table.count)
            value = _value(order, state, slice(first, last), {})
            total += float(np.broadcast_to(value, last - first).sum())
    return total


def _run_table(table: Table, order: Sequence[Expr], state: np.ndarray, rows: Selection) -> float:
    """Return what it adds to the log density."""
    if rows is None and (product := DenseProduct.of(table)) is not None:
        with np.errstate(all="ignore"):
            state[table.target] = (product.left.values(state) @ product.right.values(state)).ravel()
        return 0.0
    if table.target is None and table.scatter is None and table.count > ROWS_AT_ONCE:
        return _sum_in_pieces(table, order, state)
    value = _value(order, state, rows, {})
    if table.scatter is not None:
        place = [evaluate(arg, state, table.count) for arg in table.scatter.args]
        target = _addresses(table.scatter, place)
    elif table.target is not None:
        target = table.target
    else:
        with np.errstate(all="ignore"):
            return float(np.broadcast_to(value, table.count).sum())
    target = target if rows is None else target[rows]
    if table.adds:
        np.add.at(state, target, value)
    else:
        state[target] = value
    return 0.0


def _run(statement: Statement, order: Sequence[Expr], state: np.ndarray, row: int | None) -> float:
    if isinstance(statement, Table):
        return _run_table(statement, order, state, row)
    rows = statement.arguments if row is None else [statement.arguments[row]]
    forward = statement.interpreted or statement.forward  # only pure routines run as Python
    adjoint = state if statement.function is None else np.zeros(len(state))  # for its derivatives
    with np.errstate(all="ignore"):
        return sum(forward(state, adjoint, 0, arguments) for arguments in rows)


def interpret(blocks: Iterable[Block], state: np.ndarray) -> float:
    """Run blocks on a state, and return their log density. They must draw no variates."""
    total = 0.0
    for block in blocks:
        if not isinstance(block, Recurrence):
            total += _run(block, _order_of(block), state, None)
        elif block.fronts is not None:
            (table,) = block.statements
            assert isinstance(table, Table)
            order = _order_of(table)
            for first, last in itertools.pairwise(block.fronts.tolist()):
                _run_table(table, order, state, slice(first, last))
        else:
            orders = list(map(_order_of, block.statements))
            next_row = [0] * len(block.statements)
            for turn in block.turns.tolist():
                total += _run(block.statements[turn], orders[turn], state, next_row[turn])
                next_row[turn] += 1
    return total


def _order_of(statement: Statement) -> list[Expr]:
    return [] if isinstance(statement, RoutineCall) else _order(statement.expr)
