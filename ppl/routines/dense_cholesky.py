"""Cholesky factors and inverses of small matrices, and their adjoints.

An adjoint passes nothing on from a failure, which may lie in a branch that is not taken.
"""

from __future__ import annotations

from math import isfinite, nan, sqrt

from ppl.routines.abi import Doubles, at, inline, routine
from ppl.routines.matrix_cells import MatrixCells, add_lower
from ppl.routines.vectors import add_multiple, copy, dot


@routine
def cholesky(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """L[i,j] = (A[i,j] - sum over k < j of L[i,k] L[j,k]) / L[j,j], with a root on the diagonal."""
    matrix = at(state, cells.matrix)
    factor = at(state, cells.result)
    n = cells.n
    for i in range(n):
        row = at(factor, i * n)
        for j in range(i):
            other = at(factor, j * n)
            row[j] = (matrix[i * n + j] - dot(row, other, j)) / other[j]
        pivot = matrix[i * n + i] - dot(row, row, i)
        row[i] = sqrt(pivot) if pivot > 0 else nan
    return 0.0


def reverse_factorisation(factor: Doubles, d: Doubles, n: int, row_step: int) -> None:
    """The loop above in reverse mode: `d` goes from the adjoint of L to that of A.

    With s = A[i,j] - sum over k < j of L[i,k] L[j,k], an entry is s / L[j,j] or sqrt(s).
    """
    for i in range(n - 1, -1, -1):
        row, d_row = at(factor, i * row_step), at(d, i * row_step)
        for j in range(i, -1, -1):
            other, d_other = at(factor, j * row_step), at(d, j * row_step)
            d_s = d_row[j] / other[j]
            if j < i:
                d_other[j] -= d_s * row[j]
            else:
                d_s *= 0.5
            d_row[j] = d_s
            add_multiple(d_row, other, -d_s, j)
            add_multiple(d_other, row, -d_s, j)


@routine
def cholesky_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """It uses up the adjoint of the factor."""
    factor = at(state, cells.result)
    d_factor = at(adjoint, cells.result)
    n = cells.n
    if factor[n * n - 1] > 0:
        reverse_factorisation(factor, d_factor, n, n)
        add_lower(at(adjoint, cells.matrix), d_factor, n)
    return 0.0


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
    """Gauss-Jordan elimination, with partial pivoting unless the matrix is triangular."""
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
