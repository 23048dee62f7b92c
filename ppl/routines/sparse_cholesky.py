"""A Gaussian block by its sparse precision: Q = L D L', stored by rows from their first nonzero.

On a chain this is the Kalman filter and smoother in information form; on random effects, the
usual elimination of each group.
"""

from __future__ import annotations

from math import log, nan, pi, sqrt

from ppl.routines.abi import Doubles, Ints, at, ints, random_standard_normal, routine

# Arguments. Row i holds columns FIRSTS[i]..i, with column j at cell MATRIX + ROWS[i] + j. The
# factor overwrites the matrix, with 1 / D on its diagonal. VECTOR holds Q times the mean, and is
# left holding the mean. NOISE is two vectors of cells.
SIZE, FIRSTS, ROWS, MATRIX, VECTOR, CELLS, NOISE = range(7)


def back_substitute(state: Doubles, arguments: Ints, x: Doubles) -> None:
    """x becomes the solution of L' y = x."""
    firsts, rows = ints(arguments[FIRSTS]), ints(arguments[ROWS])
    for i in range(arguments[SIZE] - 1, -1, -1):
        row, value = at(state, arguments[MATRIX] + rows[i]), x[i]
        for j in range(firsts[i], i):
            x[j] -= row[j] * value


def place_in_cells(state: Doubles, arguments: Ints) -> None:
    for i in range(arguments[SIZE]):
        state[ints(arguments[CELLS])[i]] = state[arguments[VECTOR] + i]


@routine
def solve(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """Put the mean in the block's cells. Returns n/2 log(2 pi) - 1/2 log det Q."""
    n, firsts, rows = arguments[SIZE], ints(arguments[FIRSTS]), ints(arguments[ROWS])
    matrix, x = at(state, arguments[MATRIX]), at(state, arguments[VECTOR])
    log_det, product = 0.0, 1.0
    for i in range(n):
        row, first = at(matrix, rows[i]), firsts[i]
        for j in range(first + 1, i):
            other, overlap = at(matrix, rows[j]), 0.0
            for k in range(max(first, firsts[j]), j):
                overlap += row[k] * other[k]
            row[j] -= overlap
        pivot, rest = row[i], x[i]
        for j in range(first, i):
            entry = row[j] * matrix[rows[j] + j]
            pivot -= entry * row[j]
            rest -= entry * x[j]
            row[j] = entry
        if not pivot > 1e-14 * row[i]:
            return nan
        row[i], x[i] = 1 / pivot, rest
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_det, product = log_det + log(product), 1.0
    for i in range(n):
        x[i] *= matrix[rows[i] + i]
    back_substitute(state, arguments, x)
    place_in_cells(state, arguments)
    return 0.5 * (n * log(2 * pi) - log_det - log(product))


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """After a `solve`: put mean + L'^-1 D^-1/2 z in the cells, and z at NOISE."""
    n, rows = arguments[SIZE], ints(arguments[ROWS])
    z, deviation = at(state, arguments[NOISE]), at(state, arguments[NOISE] + n)
    for i in range(n):
        z[i] = random_standard_normal(rng)
        deviation[i] = z[i] * sqrt(state[arguments[MATRIX] + rows[i] + i])
    back_substitute(state, arguments, deviation)
    for i in range(n):
        state[ints(arguments[CELLS])[i]] = state[arguments[VECTOR] + i] + deviation[i]
    return 0.0


@routine
def variance(state: Doubles, arguments: Ints, a: Doubles) -> float:
    """After a `solve`: Var(a . x) = sum of y^2 / D, where L y = a. It leaves y in `a`."""
    firsts, rows, total = ints(arguments[FIRSTS]), ints(arguments[ROWS]), 0.0
    for i in range(arguments[SIZE]):
        row = at(state, arguments[MATRIX] + rows[i])
        for j in range(firsts[i], i):
            a[i] -= row[j] * a[j]
        total += a[i] * a[i] * row[i]
    return total


@routine
def solve_adjoint(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """The factorisation backwards. It leaves -Cov[i,j] below the diagonal and -Var[i] / 2 on it.

    The mean needs no adjoint: the density is flat there.
    """
    n, firsts, rows = arguments[SIZE], ints(arguments[FIRSTS]), ints(arguments[ROWS])
    matrix, bars, pivots = (
        at(state, arguments[MATRIX]),
        at(adjoint, arguments[MATRIX]),
        at(adjoint, arguments[VECTOR]),
    )
    for i in range(n):
        pivots[i] = 1 / matrix[rows[i] + i]
    for i in range(n - 1, -1, -1):
        row, bar, first = at(matrix, rows[i]), at(bars, rows[i]), firsts[i]
        bar[i] -= 0.5 * row[i]
        for j in range(first, i):
            scaled = bar[j] * matrix[rows[j] + j]
            bars[rows[j] + j] += row[j] * (bar[i] * row[j] - scaled)
            bar[j] = scaled - 2 * bar[i] * row[j]
        for j in range(i - 1, first, -1):
            other, other_bar, factor = at(matrix, rows[j]), at(bars, rows[j]), bar[j]
            for k in range(max(first, firsts[j]), j):
                bar[k] -= factor * other[k]
                other_bar[k] -= factor * row[k] * pivots[k]
    return 0.0
