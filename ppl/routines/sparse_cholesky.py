"""The Cholesky factorisation Q = L D L' of a sparse precision, and its adjoint.

Row by row, with U[i, j] = L[i, j] D[j]:

    U[i, j] = Q[i, j] - sum over k < j of U[i, k] L[j, k]
    D[i]    = Q[i, i] - sum over j < i of U[i, j] L[i, j]

On a chain this is the Kalman filter and smoother in information form; on random effects, the usual
elimination of each group.

`givens` finds the same factor with no loss of digits. This one stays for speed: the observations
are summed into Q by vectorised code, or once and for all, where rotations visit each of them in
every gradient. By rotations, a whole gradient measured 4.5 times as long for an AR(2) chain of
3,000 steps, and 7 times for a regression with 30 random effects (compare with `--off cholesky`).
"""

from __future__ import annotations

from math import log, nan, pi

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.skyline import SkylineFactor, place_mean

MIN_PIVOT = 1e-14  # as a part of Q[i, i]; anything less is rounding error
# Pivots are multiplied within this range, to save a log for each.
MIN_PRODUCT = 1e-100
MAX_PRODUCT = 1e100


@routine
def solve(state: Doubles, adjoint: Doubles, rng: int, factor: SkylineFactor) -> float:
    """Overwrite Q with its factor, and Q m with the mean m, which also goes in the variables.

    Returns n/2 log(2 pi) - 1/2 log det Q, or NaN if Q is singular.
    """
    n = factor.size
    firsts, rows = factor.firsts, factor.rows
    matrix = at(state, factor.matrix)
    vector = at(state, factor.vector)
    log_det = 0.0
    product = 1.0  # of the pivots that are not yet in the log
    for i in range(n):
        row = at(matrix, rows[i])
        first = firsts[i]
        for j in range(first + 1, i):
            earlier_row = at(matrix, rows[j])
            overlap = 0.0
            for k in range(max(first, firsts[j]), j):
                overlap += row[k] * earlier_row[k]
            row[j] -= overlap

        pivot = row[i]
        right_side = vector[i]  # forward substitution goes along with the factorisation
        for j in range(first, i):
            entry = row[j] * matrix[rows[j] + j]
            pivot -= entry * row[j]
            right_side -= entry * vector[j]
            row[j] = entry
        if not pivot > MIN_PIVOT * row[i]:
            return nan
        row[i] = 1 / pivot
        vector[i] = right_side

        product *= pivot
        if not MIN_PRODUCT < product < MAX_PRODUCT:
            log_det += log(product)
            product = 1.0
    for i in range(n):
        vector[i] *= matrix[rows[i] + i]
    place_mean(state, factor)
    return 0.5 * (n * log(2 * pi) - log_det - log(product))


@routine
def solve_adjoint(state: Doubles, adjoint: Doubles, rng: int, factor: SkylineFactor) -> float:
    """The factorisation backwards. It leaves -Cov[i,j] below the diagonal and -Var[i] / 2 on it.

    The mean needs no adjoint, since the density is flat there; those cells hold D meanwhile.
    """
    n = factor.size
    firsts, rows = factor.firsts, factor.rows
    matrix = at(state, factor.matrix)
    d_matrix = at(adjoint, factor.matrix)
    pivots = at(adjoint, factor.vector)
    for i in range(n):
        pivots[i] = 1 / matrix[rows[i] + i]
    for i in range(n - 1, -1, -1):
        row = at(matrix, rows[i])
        d_row = at(d_matrix, rows[i])
        first = firsts[i]
        d_row[i] -= 0.5 * row[i]
        for j in range(first, i):
            scaled = d_row[j] * matrix[rows[j] + j]
            d_matrix[rows[j] + j] += row[j] * (d_row[i] * row[j] - scaled)
            d_row[j] = scaled - 2 * d_row[i] * row[j]
        for j in range(i - 1, first, -1):
            earlier_row = at(matrix, rows[j])
            d_earlier_row = at(d_matrix, rows[j])
            d_entry = d_row[j]
            for k in range(max(first, firsts[j]), j):
                d_row[k] -= d_entry * earlier_row[k]
                d_earlier_row[k] -= d_entry * row[k] * pivots[k]
    return 0.0
