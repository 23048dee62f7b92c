"""Inverses, solutions and log determinants of large matrices by LAPACK, and their adjoints.

They mean what those of `gauss_jordan` and `pivoted_lu` do. LAPACK sees, and factors, A'.
"""

from __future__ import annotations

from math import isfinite, nan

from ppl.routines.abi import Doubles, at, fortran_int, routine
from ppl.routines.lapack import PLAIN, TRANSPOSED, dgemm, dgetrf, dgetri, dgetrs
from ppl.routines.matrix_cells import MatrixCells, fill, is_unused
from ppl.routines.pivoted_lu import log_of_pivots, sign_of_pivots
from ppl.routines.vectors import add_multiple, copy


@routine
def inverse(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    n = cells.n
    result = at(state, cells.result)
    pivots = at(state, cells.scratch)
    copy(result, at(state, cells.matrix), n * n)
    if dgetrf(n, n, result, n, pivots) == 0:
        dgetri(n, result, n, pivots, at(pivots, n), n * n - n)
    else:
        fill(result, nan, n * n)
    return 0.0


@routine
def inverse_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """For Y = inverse(X): dX = -Y' dY Y'."""
    n = cells.n
    y = at(state, cells.result)
    if not isfinite(y[n * n - 1]) or is_unused(at(adjoint, cells.result), n * n):
        return 0.0
    work = at(state, cells.scratch)  # dY Y'
    dgemm(TRANSPOSED, PLAIN, n, n, n, 1.0, y, n, at(adjoint, cells.result), n, 0.0, work, n)
    dgemm(PLAIN, TRANSPOSED, n, n, n, -1.0, work, n, y, n, 1.0, at(adjoint, cells.matrix), n)
    return 0.0


def factorise(state: Doubles, cells: MatrixCells) -> float:
    """Returns the sign."""
    n = cells.n
    lu = at(state, cells.kept)
    pivots = at(lu, n * n)
    copy(lu, at(state, cells.matrix), n * n)
    dgetrf(n, n, lu, n, pivots)
    sign = sign_of_pivots(lu, n)
    for k in range(n):
        sign = sign if fortran_int(pivots, k) == k + 1 else -sign
    state[cells.sign] = sign
    return sign


@routine
def solve(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    n = cells.n
    lu = at(state, cells.kept)
    result = at(state, cells.result)
    if factorise(state, cells) == 0:
        fill(result, nan, cells.count * n)
        return 0.0
    copy(result, at(state, cells.vectors), cells.count * n)
    dgetrs(TRANSPOSED, n, cells.count, lu, n, at(lu, n * n), result, n)
    return 0.0


@routine
def solve_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """db = A^-T dx, and dA = -db x'. It uses up dx."""
    if state[cells.sign] == 0:
        return 0.0
    n, count = cells.n, cells.count
    lu = at(state, cells.kept)
    x = at(state, cells.scratch)
    d_b = at(adjoint, cells.result)
    copy(x, at(state, cells.result), count * n)
    for v in range(count):
        if is_unused(at(d_b, v * n), n):
            fill(at(x, v * n), 0.0, n)
    dgetrs(PLAIN, n, count, lu, n, at(lu, n * n), d_b, n)
    add_multiple(at(adjoint, cells.vectors), d_b, 1.0, count * n)
    dgemm(PLAIN, TRANSPOSED, n, n, count, -1.0, x, n, d_b, n, 1.0, at(adjoint, cells.matrix), n)
    return 0.0


@routine
def logdet(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    is_positive = factorise(state, cells) > 0
    state[cells.result] = log_of_pivots(at(state, cells.kept), cells.n) if is_positive else nan
    return 0.0


@routine
def logdet_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """dA = A^-T d(logdet)"""
    if state[cells.sign] <= 0 or adjoint[cells.result] == 0:
        return 0.0
    n = cells.n
    inverted = at(state, cells.kept)
    dgetri(n, inverted, n, at(inverted, n * n), at(state, cells.scratch), n * n)
    d_matrix = at(adjoint, cells.matrix)
    d_result = adjoint[cells.result]
    for i in range(n):
        for j in range(n):
            d_matrix[i * n + j] += d_result * inverted[j * n + i]
    return 0.0
