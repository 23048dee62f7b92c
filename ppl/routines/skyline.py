"""The factor Q = L D L' of a Gaussian's precision, and all that is computed from it.

L is unit lower triangular. Each row is stored from its first nonzero column, which is called
skyline or envelope storage: a factorisation fills nothing outside it. `sparse_cholesky`, `givens`
and `kalman` all leave their factor in this form.
"""

from __future__ import annotations

from math import sqrt

from ppl.routines.abi import Doubles, Ints, at, random_standard_normal, routine
from ppl.routines.structs import Struct


class SkylineFactor(Struct):
    """L[i, j] is the cell matrix + rows[i] + j, for firsts[i] <= j < i. At j = i is 1 / D[i]."""

    size: int
    firsts: Ints
    rows: Ints
    cells: Ints  # of the variable in each row
    # The first cells of:
    matrix: int
    vector: int  # the right side of the equations, and then the mean
    variates: int  # a draw's standard normals, and then its deviation from the mean


def back_substitute(state: Doubles, factor: SkylineFactor, size: int, x: Doubles) -> None:
    """x becomes the solution y of L' y = x, in the first `size` rows and columns."""
    firsts, rows = factor.firsts, factor.rows
    matrix = at(state, factor.matrix)
    for i in range(size - 1, -1, -1):
        row = at(matrix, rows[i])
        solved = x[i]
        for j in range(firsts[i], i):
            x[j] -= row[j] * solved


def place_mean(state: Doubles, factor: SkylineFactor) -> None:
    """Finish solving Q m = b, given D^-1 L^-1 b in the vector, and put m in the variables."""
    mean = at(state, factor.vector)
    cells = factor.cells
    back_substitute(state, factor, factor.size, mean)
    for i in range(factor.size):
        state[cells[i]] = mean[i]


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, factor: SkylineFactor) -> float:
    """Put mean + L'^-1 D^-1/2 z in the variables, for standard normal z."""
    n = factor.size
    rows, cells = factor.rows, factor.cells
    matrix = at(state, factor.matrix)
    mean = at(state, factor.vector)
    z = at(state, factor.variates)
    deviation = at(z, n)
    for i in range(n):
        z[i] = random_standard_normal(rng)
        deviation[i] = z[i] * sqrt(matrix[rows[i] + i])
    back_substitute(state, factor, n, deviation)
    for i in range(n):
        state[cells[i]] = mean[i] + deviation[i]
    return 0.0


@routine
def variance(state: Doubles, factor: SkylineFactor, a: Doubles) -> float:
    """Var(a . x) = sum of y^2 / D, where L y = a. It leaves y in `a`."""
    firsts, rows = factor.firsts, factor.rows
    matrix = at(state, factor.matrix)
    total = 0.0
    for i in range(factor.size):
        row = at(matrix, rows[i])
        for j in range(firsts[i], i):
            a[i] -= row[j] * a[j]
        total += a[i] * a[i] * row[i]
    return total
