"""Running results: total[k] = total[k - 1] + x[k], and likewise for any other reduction.

NumPy scans data. A scan of unknowns is one table whose rows each read the one before, which is a
recurrence like any other, so its adjoint is the same loop backwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.algebra import IDENTITY, linear_form
from ppl.ir.expr import UNBOUNDED, Bounds, Expr, cell, data, make
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, select
from ppl.ir.ops import OPS
from ppl.ir.statements import Statement, Table, read_of
from ppl.ir.walk import take

MAX_PADDED_SHARE = 4  # of a matrix with a row for each list, to the terms


def scan_backwards(op: str, frame: Frame, begins: np.ndarray, values: Expr) -> Expr:
    """As `scan`, but from the end of each list."""
    ends = np.roll(begins, -1)
    if values.is_data:
        return data(_scan_numbers(op, ends[::-1], values.column(frame.count)[::-1])[::-1])
    backwards = np.arange(frame.count)[::-1]
    return take(scan(op, frame, ends[::-1], take(values, backwards)), backwards)


def scan(op: str, frame: Frame, begins: np.ndarray, values: Expr) -> Expr:
    """Lists lie end to end on the frame's rows. `begins` is a mask of the first of each."""
    if values.is_data:
        return data(_scan_numbers(op, begins, values.column(frame.count)))

    # The recurrence is in the cells that `store` is about to allocate.
    bounds = _bounds_of_scan(op, values)
    targets = frame.builder.cells.size + np.arange(frame.count)
    previous = select(data(~begins), cell(targets - 1, bounds), data(IDENTITY[op]))
    return cell(frame.store(make(op, previous, values)), bounds)


@np.errstate(all="ignore")
def _scan_numbers(op: str, begins: np.ndarray, values: np.ndarray) -> np.ndarray:
    ufunc: Any = OPS[op].compute
    starts = np.flatnonzero(begins)
    if len(starts) <= 1:
        return ufunc.accumulate(values)
    lengths = np.diff(starts, append=len(values))
    if (lengths[1:-1] == lengths[1]).all():  # as blocks are, but for the first or last
        running = np.empty(len(values))
        cuts = starts[[1, -1]]
        parts = zip(np.split(values, cuts), np.split(running, cuts), lengths[[0, 1, -1]])
        for terms, out, width in parts:
            ufunc.accumulate(terms.reshape(-1, width), axis=1, out=out.reshape(-1, width))
        return running
    if len(lengths) * lengths.max() > MAX_PADDED_SHARE * len(values):
        return np.concatenate(list(map(ufunc.accumulate, np.split(values, starts[1:]))))
    is_term = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.zeros(is_term.shape)
    matrix[is_term] = values
    return ufunc.accumulate(matrix, axis=1)[is_term]


def _bounds_of_scan(op: str, values: Expr) -> Bounds:
    if op == "add":
        return values.low if values.low >= 0 else -math.inf, math.inf, values.is_integer
    if op == "mul":
        return (0, 1 if values.high <= 1 else math.inf, False) if values.low >= 0 else UNBOUNDED
    return values.bounds


class RunningSum(NamedTuple):
    """A recurrence that only adds: each cell is its term, plus the cell before if it `goes_on`."""

    terms: Table  # in the order of their cells
    goes_on: np.ndarray

    @classmethod
    def of(cls, recurrence: Sequence[Statement]) -> RunningSum | None:
        table, *others = recurrence
        if others or not isinstance(table, Table):
            return None
        table = table.take(np.argsort(table.writes[:, 0]))
        cells = table.writes[:, 0]

        def reads_itself(x: Expr) -> bool:
            return x.op in ("cell", "gather") and bool(np.isin(read_of(x).cells(), cells).any())

        form = linear_form(table.expr, reads_itself)
        if form is None or len(form) != 2:
            return None
        terms = form.pop(ONE)
        ((previous, weight),) = form.items()
        if previous.op != "cell" or not weight.is_data:
            return None
        goes_on = weight.column(table.count) != 0
        adds_last = (weight.value == 1) & (previous.value == np.append(-1, cells[:-1]))
        return cls(table.having(terms), goes_on) if adds_last[goes_on].all() else None

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Given the terms' values, which are integers, so that no digits are lost."""
        running = np.cumsum(terms)
        starts = np.flatnonzero(~self.goes_on)
        return running - (running - terms)[starts][np.cumsum(~self.goes_on) - 1]
