"""Cholesky factors of small matrices, and their adjoints.

An adjoint passes nothing on from a failure, which may lie in a branch that is not taken.
"""

from __future__ import annotations

from math import nan, sqrt

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.matrix_cells import MatrixCells, add_lower
from ppl.routines.vectors import add_multiple, dot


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
