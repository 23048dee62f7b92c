"""Solutions and log determinants of small matrices, from P A = L U, and their adjoints.

Each routine keeps L and U, and then the row that was exchanged with each. It writes the sign of the
determinant, which is 0 if the matrix is singular. The adjoints are those of Giles (2008).
"""

from __future__ import annotations

from math import inf, log, nan

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.dense_lu import eliminate_below, lu_solve, lu_solve_transposed
from ppl.routines.gauss_jordan import pivot_row, swap_and_scale
from ppl.routines.matrix_cells import MatrixCells, fill
from ppl.routines.vectors import add_multiple, copy

# A pivot that is a smaller share of the terms that cancel in it may be nothing but their rounding.
MIN_PIVOT_SHARE = 1e-13


def sign_of_pivots(lu: Doubles, n: int) -> float:
    """Of their product; 0 if one is lost in rounding. No scaling of rows or columns alters that."""
    sign = 1.0
    for k in range(n):
        pivot = lu[k * n + k]
        cancelled = 0.0
        for j in range(k):
            cancelled += abs(lu[k * n + j] * lu[j * n + k])
        if not MIN_PIVOT_SHARE * cancelled < abs(pivot) < inf:
            return 0.0
        sign = sign if pivot > 0 else -sign
    return sign


def log_of_pivots(lu: Doubles, n: int) -> float:
    """Of the size of their product."""
    total = 0.0
    for k in range(n):
        total += log(abs(lu[k * n + k]))
    return total


def factorise(state: Doubles, cells: MatrixCells) -> float:
    """Returns the sign."""
    n = cells.n
    lu = at(state, cells.kept)
    exchanged = at(lu, n * n)
    copy(lu, at(state, cells.matrix), n * n)
    sign = 1.0
    for k in range(n):
        row = pivot_row(lu, n, k)
        exchanged[k] = row
        if row != k:
            swap_and_scale(lu, n, row, k, 1.0)
            sign = -sign
        eliminate_below(lu, n, k)
    state[cells.sign] = sign * sign_of_pivots(lu, n)
    return state[cells.sign]


def solve_in_place(lu: Doubles, n: int, x: Doubles) -> None:
    """x becomes A^-1 x = (L U)^-1 P x."""
    for k in range(n):
        row = int(lu[n * n + k])
        x[k], x[row] = x[row], x[k]
    lu_solve(lu, n, x)


def solve_transposed_in_place(lu: Doubles, n: int, x: Doubles) -> None:
    """x becomes A^-T x = P' (L U)^-T x."""
    lu_solve_transposed(lu, n, x)
    for k in range(n - 1, -1, -1):
        row = int(lu[n * n + k])
        x[k], x[row] = x[row], x[k]


@routine
def solve(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """x = A^-1 b, for each vector b."""
    n = cells.n
    result = at(state, cells.result)
    if factorise(state, cells) == 0:
        fill(result, nan, cells.count * n)
        return 0.0
    copy(result, at(state, cells.vectors), cells.count * n)
    for v in range(cells.count):
        solve_in_place(at(state, cells.kept), n, at(result, v * n))
    return 0.0


@routine
def solve_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """db = A^-T dx, and dA = -db x'. It uses up dx."""
    if state[cells.sign] == 0:
        return 0.0
    n = cells.n
    for v in range(cells.count):
        x = at(state, cells.result + v * n)
        d_b = at(adjoint, cells.result + v * n)
        solve_transposed_in_place(at(state, cells.kept), n, d_b)
        add_multiple(at(adjoint, cells.vectors + v * n), d_b, 1.0, n)
        for i in range(n):
            add_multiple(at(adjoint, cells.matrix + i * n), x, -d_b[i], n)
    return 0.0


@routine
def logdet(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    is_positive = factorise(state, cells) > 0
    state[cells.result] = log_of_pivots(at(state, cells.kept), cells.n) if is_positive else nan
    return 0.0


@routine
def logdet_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """dA = A^-T d(logdet), whose row i is column i of the inverse."""
    if state[cells.sign] <= 0:
        return 0.0
    n = cells.n
    column = at(state, cells.scratch)
    for i in range(n):
        fill(column, 0.0, n)
        column[i] = 1.0
        solve_in_place(at(state, cells.kept), n, column)
        add_multiple(at(adjoint, cells.matrix + i * n), column, adjoint[cells.result], n)
    return 0.0
