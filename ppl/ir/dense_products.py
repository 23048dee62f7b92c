"""Sees that a table of `sum` loops is a whole matrix product, which BLAS does many times faster.

A product stays such a table through every pass, so that proofs can see its terms, and any of its
rows can be taken alone. Only what runs it looks for the whole.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.ir.expr import Content, Expr
from ppl.ir.statements import Table
from ppl.ir.views import is_view, stride_of, window

MIN_SIDE = 4  # of the result; a narrower one is as quick by loops, which need no library


class DenseMatrix(NamedTuple):
    """Element [i, j], from 0, is at first + i * row_step + j * column_step."""

    table: Content | None  # None if it is in the cells
    first: int
    rows: int
    columns: int
    row_step: int
    column_step: int

    def transposed(self) -> DenseMatrix:
        table, first, rows, columns, row_step, column_step = self
        return DenseMatrix(table, first, columns, rows, column_step, row_step)

    @property
    def is_by_rows(self) -> bool:
        return self.column_step == 1 and self.row_step >= self.columns

    def values(self, state: np.ndarray) -> np.ndarray:
        source = state if self.table is None else self.table.array
        steps = (self.row_step, self.column_step)
        return window(source, self.first, (self.rows, self.columns), steps)


class DenseProduct(NamedTuple):
    """result = left @ right. Each lies by rows or by columns."""

    left: DenseMatrix
    right: DenseMatrix
    result: DenseMatrix

    @classmethod
    def of(cls, table: Table) -> DenseProduct | None:
        if table.expr.op != "sum" or table.target is None or table.adds:
            return None
        length, body = table.expr.args
        if length.varying or body.op != "mul" or not all(map(is_view, body.args)):
            return None
        a, b = body.args
        firsts = a.args[0].column(table.count)
        width = int(np.argmax(firsts != firsts[0]))  # the rows that read the first row of `a`
        if width < MIN_SIDE or table.count % width or table.count < MIN_SIDE * width:
            return None

        left = _factor(a, int(length.value), firsts.reshape(-1, width))
        right = _factor(b, int(length.value), b.args[0].column(table.count).reshape(-1, width).T)
        if left is None or right is None or (np.diff(table.target) != 1).any():
            return None
        result = DenseMatrix(None, int(table.target[0]), left.rows, width, width, 1)
        return cls(left, right.transposed(), result)


def _factor(view: Expr, length: int, firsts: np.ndarray) -> DenseMatrix | None:
    """The matrix whose row i is the view that begins at firsts[i, j], whatever j is."""
    first = int(firsts[0, 0])
    step = int(firsts[1, 0]) - first
    if (firsts != first + step * np.arange(len(firsts))[:, None]).any():
        return None
    _, table = view.value
    matrix = DenseMatrix(table, first, len(firsts), length, step, stride_of(view))
    return matrix if matrix.is_by_rows or matrix.transposed().is_by_rows else None
