"""M = L U without pivoting, in place, for the matrices I - h J of implicit steps.

These are near the identity, or have a heavy diagonal. An exchange of rows would mix the rounding
errors of large states into tiny ones, and would fill in the zeros that make a banded system cheap.
"""

from __future__ import annotations

from ppl.routines.abi import LANES, Doubles, at, lanes_add_multiple
from ppl.routines.vectors import add_multiple, dot


def eliminate_below(matrix: Doubles, n: int, k: int) -> None:
    """Column k below the diagonal becomes that of L."""
    pivot_row = at(matrix, k * n)
    for i in range(k + 1, n):
        row = at(matrix, i * n)
        row[k] /= pivot_row[k]
        if row[k] == 0:
            continue
        rest = n - (n - k - 1) % LANES  # by vectors up to here, even in a module of short loops
        for j in range(k + 1, rest, LANES):
            lanes_add_multiple(at(row, j), at(pivot_row, j), -row[k])
        add_multiple(at(row, rest), at(pivot_row, rest), -row[k], n - rest)


def lu_factor(matrix: Doubles, n: int) -> None:
    for k in range(n):
        eliminate_below(matrix, n, k)


def lu_solve(factor: Doubles, n: int, x: Doubles) -> None:
    """x becomes M^-1 x."""
    for i in range(n):
        x[i] -= dot(at(factor, i * n), x, i)
    for i in range(n - 1, -1, -1):
        row = at(factor, i * n)
        x[i] = (x[i] - dot(at(row, i + 1), at(x, i + 1), n - i - 1)) / row[i]


def lu_solve_transposed(factor: Doubles, n: int, x: Doubles) -> None:
    """x becomes M^-T x."""
    for i in range(n):
        row = at(factor, i * n)
        x[i] /= row[i]
        add_multiple(at(x, i + 1), at(row, i + 1), -x[i], n - i - 1)
    for i in range(n - 1, -1, -1):
        add_multiple(x, at(factor, i * n), -x[i], i)
