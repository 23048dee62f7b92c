"""Inverses of small matrices by Gauss-Jordan elimination, and their adjoints.

The adjoint passes nothing on from a singular matrix, which may lie in a branch that is not taken.
"""

from __future__ import annotations

from math import isfinite

from ppl.routines.abi import Doubles, at, inline, routine
from ppl.routines.matrix_cells import MatrixCells
from ppl.routines.vectors import add_multiple, copy, dot


def pivot_row(work: Doubles, n: int, column: int) -> int:
    """The row, from the diagonal down, whose entry in the column is largest."""
    best = column
    for i in range(column + 1, n):
        if abs(work[i * n + column]) > abs(work[best * n + column]):
            best = i
    return best


def swap_and_scale(matrix: Doubles, n: int, source: int, target: int, scale: float) -> None:
    """Exchange two rows, and scale the one that ends up at `target`."""
    for k in range(n):
        moved = matrix[source * n + k]
        matrix[source * n + k] = matrix[target * n + k]
        matrix[target * n + k] = moved * scale


@routine
def inverse(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """With partial pivoting unless the matrix is triangular."""
    result = at(state, cells.result)
    work = at(state, cells.scratch)
    n = cells.n
    lower = cells.lower
    copy(work, at(state, cells.matrix), n * n)
    for k in range(n * n):
        result[k] = 0.0
    for k in range(n):
        result[k * n + k] = 1.0

    for j in range(n):
        pivot = j if lower else pivot_row(work, n, j)
        scale = 1 / work[pivot * n + j]
        swap_and_scale(work, n, pivot, j, scale)
        swap_and_scale(result, n, pivot, j, scale)
        for i in range(j + 1 if lower else 0, n):
            if i == j:
                continue
            factor = -work[i * n + j]
            if not lower:  # the rest of a triangle's row j is zero
                add_multiple(at(work, i * n), at(work, j * n), factor, n)
            add_multiple(at(result, i * n), at(result, j * n), factor, row_length(cells, j))
    return 0.0


@inline
def row_length(cells: MatrixCells, row: int) -> int:
    """How many entries of a row may be other than zero."""
    return row + 1 if cells.lower else cells.n


@routine
def inverse_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """For Y = inverse(X): dX = -Y' dY Y'."""
    result = at(state, cells.result)
    work = at(state, cells.scratch)  # dY Y'
    d_matrix = at(adjoint, cells.matrix)
    d_result = at(adjoint, cells.result)
    n = cells.n
    if not isfinite(result[n * n - 1]):
        return 0.0
    for i in range(n):
        for j in range(row_length(cells, i)):
            work[i * n + j] = dot(at(d_result, i * n), at(result, j * n), row_length(cells, j))
    for k in range(n):
        for i in range(row_length(cells, k)):
            factor = -result[k * n + i]
            add_multiple(at(d_matrix, i * n), at(work, k * n), factor, row_length(cells, i))
    return 0.0
